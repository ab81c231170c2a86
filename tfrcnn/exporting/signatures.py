"""The entry points of a SavedModel."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfrcnn.data.images.orientation import apply_orientation, read_exif_orientation
from tfrcnn.data.images.pil_io import MAX_PIXELS
from tfrcnn.data.images.size_limit import decode_within_limit
from tfrcnn.data.records.schema import IMAGE_ENCODED
from tfrcnn.exporting.outputs import Outputs, add_class_names, get_row_specs
from tfrcnn.exporting.runners import ImageReader, Runner, map_groups
from tfrcnn.inference import interface

_PIXELS = tf.TensorSpec([None, None, None, 3], tf.uint8, interface.INPUT)
_ANY_PIXELS = tf.TensorSpec(None, tf.uint8, interface.INPUT)
_STRINGS = tf.TensorSpec([None], tf.string, interface.INPUT)
_PROPOSALS = tf.TensorSpec([None, None, 4], tf.float32, interface.PROPOSALS)


class ServingModule(tf.Module):
    """The root object of a SavedModel. Once loaded, it is callable like `serving_default`.

    Attributes:
        detect_with_proposals: takes one image [1, H, W, 3] and also returns the proposals, for
            the verification.
    """

    def __init__(self, runner: Runner) -> None:
        super().__init__()
        self.runner = runner
        high_bit_depth = runner.inference.model.config.image.high_bit_depth
        self._decode = tf.function(
            lambda encoded: decode_within_limit(encoded, high_bit_depth=high_bit_depth),
            input_signature=[tf.TensorSpec([], tf.string)],
            autograph=False,
        )
        # With a static rank, a wrong one would fail in TensorFlow's own, unreadable, words.
        self.__call__ = self._create_function(self._detect_in_pixels, _ANY_PIXELS)
        self.detect_with_proposals = self._create_function(self._detect_in_first_image, _PIXELS)

    def create_signatures(self) -> dict[str, Any]:
        # Saving traces the model again, so an earlier trace would store a second copy of it.
        return {
            interface.PIXELS_SIGNATURE: self._create_function(self._detect_in_pixels, _PIXELS),
            interface.ENCODED_SIGNATURE: self._create_function(self._detect_in_files, _STRINGS),
            interface.EXAMPLE_SIGNATURE: self._create_function(self._detect_in_examples, _STRINGS),
        }

    def _create_function(self, method: Callable[..., Outputs], input_spec: tf.TensorSpec) -> Any:
        """Wraps `method` so that its parameters have the names and the number of the inputs."""
        if self.runner.inference.model.config.uses_precomputed_proposals:
            return tf.function(
                lambda input_tensor, proposal_boxes: method(input_tensor, proposal_boxes),
                input_signature=[input_spec, _PROPOSALS],
                autograph=False,
            )
        return tf.function(
            lambda input_tensor: method(input_tensor), input_signature=[input_spec], autograph=False
        )

    def _detect_in_pixels(self, images: tf.Tensor, *proposals: tf.Tensor) -> Outputs:
        images = _check_pixels(images)
        read_images = functools.partial(tf.gather, images)
        return self._detect(read_images, tf.shape(images)[0], proposals, is_same_size=True)

    def _detect_in_files(self, files: tf.Tensor, *proposals: tf.Tensor) -> Outputs:
        def read_image(indices: tf.Tensor) -> tf.Tensor:
            encoded = files[indices[0]]
            return apply_orientation(self._decode(encoded), read_exif_orientation(encoded))[None]

        return self._detect(read_image, tf.size(files), proposals)

    def _detect_in_examples(self, examples: tf.Tensor, *proposals: tf.Tensor) -> Outputs:
        """Ignores the EXIF orientation, since an Example's boxes refer to the stored pixels."""
        features = {IMAGE_ENCODED: tf.io.FixedLenFeature([], tf.string)}
        files = tf.io.parse_example(examples, features)[IMAGE_ENCODED]
        return self._detect(
            lambda indices: self._decode(files[indices[0]])[None], tf.size(files), proposals
        )

    def _detect_in_first_image(self, images: tf.Tensor, *proposals: tf.Tensor) -> Outputs:
        read_images = functools.partial(tf.gather, images)
        outputs = self.runner.detect(read_images, tf.constant([0]), *proposals)
        return add_class_names(self.runner.inference.model, outputs)

    def _detect(
        self,
        read_images: ImageReader,
        image_count: tf.Tensor,
        proposals: Sequence[tf.Tensor],
        is_same_size: bool = False,
    ) -> Outputs:
        image_count = _require(
            image_count <= interface.MAX_BATCH_SIZE,
            image_count,
            f"Expected at most {interface.MAX_BATCH_SIZE} images in one request. Received:",
            image_count,
        )
        model = self.runner.inference.model
        outputs = map_groups(
            lambda indices: self.runner.detect(read_images, indices, *proposals),
            tf.range(image_count) // self.runner.get_batch_size(is_same_size),
            get_row_specs(model),
        )
        return add_class_names(model, outputs)


def _check_pixels(images: tf.Tensor) -> tf.Tensor:
    # `tf.shape` would trust the static shape, which neither a server nor a signature enforces.
    shape = tf.raw_ops.Shape(input=images, out_type=tf.int64)
    batch_size, height, width, channels = tf.unstack(tf.pad(shape, [[0, 4]])[:4], 4)
    has_valid_size = (height * width > 0) & (height * width <= MAX_PIXELS)
    images = _require(
        (tf.size(shape) == 4) & (channels == 3) & (has_valid_size | (batch_size == 0)),
        images,
        f"Expected {interface.INPUT} of shape [batch, height, width, 3], with 1 to "
        f"{MAX_PIXELS:,} pixels in an image. Received shape:",
        shape,
    )
    return tf.ensure_shape(images, _PIXELS.shape)


def _require(condition: tf.Tensor, value: tf.Tensor, *message: str | tf.Tensor) -> tf.Tensor:
    """Returns `value` if `condition` holds, and fails with INVALID_ARGUMENT otherwise."""
    with tf.control_dependencies([tf.debugging.Assert(condition, message, summarize=-1)]):
        return tf.identity(value)
