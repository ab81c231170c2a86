"""Runs a model on images of any sizes: one by one, or in compiled batches of a few shapes."""

import functools
import itertools
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrcnn.config import Config, ImageConfig
from tfrcnn.data import resizing
from tfrcnn.inference.detector import get_first_row
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.models.compilation_cache import align_function_names
from tfrcnn.models.precision import has_gpu, uses_xla
from tfrcnn.ops.kernels.target import get_kernel_target, use_kernel_target

logger = logging.getLogger(__name__)

type Outputs = dict[str, np.ndarray]  # of one image, as `GeneralizedRCNN.detect` names them
type Size = tuple[int, int]

BATCH_SIZE = 8
# Callers pass this many images at once, so that each padded size gets mostly full batches.
CHUNK_SIZE = 4 * BATCH_SIZE
# With train.xla="auto", fewer images than this do not pay back a compilation.
MIN_IMAGES_TO_COMPILE = 256
COMMON_ASPECT_RATIO = 4 / 3

_FILLER_IMAGE = np.zeros([1, 1, 3], np.uint8)


class Input(NamedTuple):
    image: np.ndarray  # uint8 [H, W, 3]
    proposals: np.ndarray | None = None  # [R, 4] as y1, x1, y2, x2, for a model without an RPN


class BatchShape(NamedTuple):
    batch_size: int
    padded_size: Size


class SequentialRunner:
    """Runs a function like `GeneralizedRCNN.detect` on one image at a time.

    Attributes:
        chunk_size: the number of inputs for each call of `run` that gives the best throughput.
        compile_seconds: the time spent on compilation so far.
    """

    chunk_size = 1
    compile_seconds = 0.0

    def __init__(self, detect: Callable[..., Mapping[str, Any]]) -> None:
        self._detect = detect

    def expect_images(self, image_count: int) -> None:
        """Announces a job of `image_count` images."""

    def run(self, inputs: Sequence[Input]) -> list[Outputs]:
        """Returns the outputs for each input, in its own pixels."""
        return [
            get_first_row(self._detect(*(tf.constant(x[None]) for x in arrays if x is not None)))
            for arrays in inputs
        ]


class BatchedRunner:
    """`SequentialRunner`'s interface on batches that XLA compiles. It is thread-safe.

    An image's padded size is one of four and depends on its own size only, so its result is the
    same, up to rounding, in any batch and whether or not it is compiled.
    """

    chunk_size = CHUNK_SIZE

    def __init__(self, model: GeneralizedRCNN, dtype: tf.DType) -> None:
        self._model, self._dtype, self._config = model, dtype, model.config
        self.compile_seconds = 0.0
        self.compiled_shapes: set[BatchShape] = set()
        self._processed_count = self._expected_count = 0
        self._lock = threading.Lock()
        self._get_sizes = functools.lru_cache(maxsize=4096)(self._compute_sizes)
        self._get_collate_function = functools.cache(self._trace_collate_function)
        self._get_detect_function = functools.cache(self._trace_detect_function)

    def expect_images(self, image_count: int) -> None:
        with self._lock:
            self._expected_count = self._processed_count + image_count
            if self._should_compile():
                self._get_detect_function(True)

    def run(self, inputs: Sequence[Input]) -> list[Outputs]:
        indices_by_size = defaultdict(list)
        for index, (image, _) in enumerate(inputs):
            indices_by_size[self._get_sizes(image.shape[:2])[1]].append(index)
        batch_size, is_compiled = self._prepare_batches([*indices_by_size], len(inputs))
        outputs: dict[int, Outputs] = {}
        for padded_size, indices in indices_by_size.items():
            shape = BatchShape(batch_size, padded_size)
            for batch in itertools.batched(indices, batch_size, strict=False):
                rows = self._run_batch([inputs[index] for index in batch], shape, is_compiled)
                outputs.update(zip(batch, rows, strict=True))
        return [outputs[index] for index in range(len(inputs))]

    def _prepare_batches(self, padded_sizes: list[Size], image_count: int) -> tuple[int, bool]:
        """Chooses the batch size and whether to compile, and compiles what is missing."""
        with self._lock:
            self._processed_count += image_count
            is_compiled = self._should_compile()
            self._get_detect_function(is_compiled)
            if not is_compiled:  # cuDNN would tune its kernels anew for each batch size
                return 1, False
            shapes = {BatchShape(BATCH_SIZE, size) for size in padded_sizes}
            if image_count == 1 and not shapes <= self.compiled_shapes:
                self._compile_shapes([BatchShape(1, *padded_sizes)])
                return 1, True
            self._compile_shapes(shapes)
            return BATCH_SIZE, True

    def _should_compile(self) -> bool:
        is_large_job = max(self._processed_count, self._expected_count) >= MIN_IMAGES_TO_COMPILE
        return is_large_job if self._config.train.xla == "auto" else self._config.train.xla

    def _compile_shapes(self, shapes: Iterable[BatchShape]) -> None:
        if not (shapes := sorted({*shapes} - self.compiled_shapes)):
            return
        names = [f"{count} x {height} x {width}" for count, (height, width) in shapes]
        logger.info("Compiling inference for batches of %s.", ", ".join(names))
        start_time = time.monotonic()
        self._get_collate_function(shapes[0].batch_size)
        with ThreadPoolExecutor(len(shapes)) as executor:
            list(executor.map(lambda shape: self._run_batch([], shape, is_compiled=True), shapes))
        self.compiled_shapes.update(shapes)
        self.compile_seconds += time.monotonic() - start_time

    def _run_batch(
        self, inputs: list[Input], shape: BatchShape, is_compiled: bool
    ) -> list[Outputs]:
        filler_count = shape.batch_size - len(inputs)
        images = [image for image, _ in inputs] + [_FILLER_IMAGE] * filler_count
        sizes = [self._get_sizes(image.shape[:2])[0] for image, _ in inputs]
        resized_sizes = np.array(sizes + [shape.padded_size] * filler_count, np.int32)
        original_sizes = np.tile(np.array([image.shape[:2] for image in images], np.float32), 2)
        scales = original_sizes / np.tile(resized_sizes, 2).astype(np.float32)

        max_count = self._config.proposals.test_after_nms
        proposals = np.zeros([shape.batch_size, max_count, 4], np.float32)
        for row, (_, boxes), scale in zip(proposals, inputs, scales, strict=False):
            if boxes is not None:
                row[: len(boxes)] = boxes[:max_count] / scale

        collate = self._get_collate_function(shape.batch_size)
        padded = collate(images, resized_sizes, np.array(shape.padded_size, np.int32))
        tensors = self._get_detect_function(is_compiled)(padded, resized_sizes, proposals)
        outputs = {name: tensor.numpy() for name, tensor in tensors.items()}
        outputs["boxes"] = np.minimum(outputs["boxes"] * scales[:, None], original_sizes[:, None])
        outputs["proposals"] *= scales[:, None]
        return [{name: rows[row] for name, rows in outputs.items()} for row in range(len(inputs))]

    def _compute_sizes(self, original_size: Size) -> tuple[Size, Size]:
        """Returns an image's resized size and its padded size."""
        with tf.device("CPU"):
            size = resizing.compute_resized_size(original_size, self._config.image)
            padded_size = compute_bucket_size(size, self._config.image)
        return tuple(size.numpy().tolist()), tuple(padded_size.numpy().tolist())

    def _trace_collate_function(self, batch_size: int) -> Callable[..., tf.Tensor]:
        def collate(images: list[tf.Tensor], sizes: tf.Tensor, padded_size: tf.Tensor) -> tf.Tensor:
            resized = (
                resizing.resize(image, size, self._config.image)
                for image, size in zip(images, tf.unstack(sizes), strict=True)
            )
            return tf.stack([resizing.pad_to(image, padded_size) for image in resized])

        return _trace_function(
            collate,
            [tf.TensorSpec([None, None, 3], tf.uint8)] * batch_size,
            tf.TensorSpec([batch_size, 2], tf.int32),
            tf.TensorSpec([2], tf.int32),
        )

    def _trace_detect_function(self, is_compiled: bool) -> Callable[..., dict[str, tf.Tensor]]:
        def detect(images: tf.Tensor, sizes: tf.Tensor, proposals: tf.Tensor) -> Any:
            with use_kernel_target(get_kernel_target(), gradients=False):
                return self._model.detect_padded(images, sizes, proposals, self._dtype)

        start_time = time.monotonic()
        if is_compiled:
            align_function_names()
        function = _trace_function(
            detect,
            tf.TensorSpec([None, None, None, 3]),
            tf.TensorSpec([None, 2], tf.int32),
            tf.TensorSpec([None, None, 4]),
            jit_compile=is_compiled,
        )
        self.compile_seconds += time.monotonic() - start_time
        return function


def compute_bucket_size(size: tf.Tensor, config: ImageConfig) -> tf.Tensor:
    """Returns one of four padded sizes [2] for a resized image: wide or 4:3, in its orientation."""
    short_side, common_side, long_side = (
        resizing.round_up(min(int(side), config.max_size), resizing.DEFAULT_SIZE_DIVISOR)
        for side in (config.min_size, config.min_size * COMMON_ASPECT_RATIO, config.max_size)
    )
    long_side = tf.where(tf.reduce_max(size) <= common_side, common_side, long_side)
    is_portrait = size[0] > size[1]
    return tf.where(tf.stack([is_portrait, ~is_portrait]), long_side, short_side)


def supports_batches(config: Config) -> bool:
    """Whether `BatchedRunner` suits this model and this host.

    A CPU gains nothing from batches. Tiles and R-CNN's crops make one image as large as a batch.
    """
    is_whole_image = not config.tiles.size and config.pooling.method != "warp"
    return is_whole_image and (has_gpu() or uses_xla(config))


def _trace_function(function: Callable, *signature: Any, jit_compile: bool = False) -> Callable:
    traced = tf.function(function, signature, autograph=False, jit_compile=jit_compile)
    traced.get_concrete_function()
    return traced
