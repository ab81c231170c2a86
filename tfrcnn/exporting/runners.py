"""Runs a model inside an exported graph, a few images at a time so that memory is bounded."""

from collections.abc import Callable

import tensorflow as tf

from tfrcnn.config import ImageConfig
from tfrcnn.data import resizing
from tfrcnn.exporting.options import ExportOptions, create_inference_model
from tfrcnn.exporting.outputs import Outputs, RowSpecs, convert_outputs, get_row_specs
from tfrcnn.inference.batching import BATCH_SIZE, compute_bucket_size
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.ops.boxes import to_box_coordinates
from tfrcnn.ops.kernels.target import use_kernel_target

# Takes the indices [N] of images of one size in a request, and returns uint8 [N, H, W, 3].
type ImageReader = Callable[[tf.Tensor], tf.Tensor]


class Runner(tf.Module):
    """Runs the model uncompiled, on each image at its own size."""

    def __init__(self, model: GeneralizedRCNN, options: ExportOptions) -> None:
        super().__init__()
        self.inference = create_inference_model(model, options, options.device)
        self._device = options.device

    def get_batch_size(self, is_same_size: bool) -> int:
        """Returns the most `indices` that `detect` takes, for images of one size or of any."""
        return BATCH_SIZE if is_same_size and self._device == "gpu" else 1

    def detect(
        self, read_images: ImageReader, indices: tf.Tensor, *proposals: tf.Tensor
    ) -> Outputs:
        """Returns the outputs for the images at `indices`, and their normalized `proposals`."""
        images = read_images(indices)
        size = tf.shape(images)[1:3]
        pixel_boxes = (tf.gather(boxes, indices) * to_box_coordinates(size) for boxes in proposals)
        outputs = self.inference.detect(images, *pixel_boxes)
        return convert_outputs(self.inference.model, outputs, size[None])


class CompiledRunner(Runner):
    """Runs the model under XLA, on batches of the images that share a padded size."""

    def __init__(self, model: GeneralizedRCNN, options: ExportOptions) -> None:
        super().__init__(model, options)
        fused_model = self.inference.model

        def detect_padded(images: tf.Tensor, image_sizes: tf.Tensor) -> Outputs:
            with use_kernel_target("xla", gradients=False):
                outputs = fused_model.detect_padded(images, image_sizes, dtype=options.dtype)
            return convert_outputs(fused_model, outputs, image_sizes)

        self._detect_padded = tf.function(
            detect_padded,
            input_signature=[
                tf.TensorSpec([None, None, None, 3]),
                tf.TensorSpec([None, 2], "int32"),
            ],
            jit_compile=True,
            autograph=False,
        )

    def get_batch_size(self, is_same_size: bool) -> int:
        return BATCH_SIZE

    def detect(
        self, read_images: ImageReader, indices: tf.Tensor, *proposals: tf.Tensor
    ) -> Outputs:
        images, image_sizes, bucket_sizes = self._resize_images(read_images, indices)

        def detect_group(members: tf.Tensor) -> Outputs:
            count, (height, width) = tf.size(members), tf.unstack(bucket_sizes[members[0]])
            # Each batch size is a compilation, so a partial batch repeats its images.
            members = tf.gather(members, tf.range(tf.where(count > 1, BATCH_SIZE, 1)) % count)
            outputs = self._detect_padded(
                tf.gather(images[:, :height, :width], members), tf.gather(image_sizes, members)
            )
            return {name: rows[:count] for name, rows in outputs.items()}

        _, group_ids = tf.raw_ops.UniqueV2(x=bucket_sizes, axis=[0])
        row_specs = get_row_specs(self.inference.model, with_proposals=True)
        return map_groups(detect_group, group_ids, row_specs)

    def _resize_images(
        self, read_images: ImageReader, indices: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the padded images [N, S, S, 3], their sizes [N, 2] and their bucket sizes."""
        config = self.inference.model.config.image
        max_size = tf.reduce_max(compute_bucket_size(tf.constant([1, config.max_size]), config))

        def resize_image(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            padded, sizes = resize_to_bucket(read_images(index[None]), config)
            return resizing.pad_to(padded[0], max_size), sizes[0], tf.shape(padded)[1:3]

        dtypes = tf.float32, tf.int32, tf.int32
        return tf.map_fn(resize_image, indices, fn_output_signature=dtypes, parallel_iterations=1)


def create_runner(model: GeneralizedRCNN, options: ExportOptions) -> Runner:
    return (CompiledRunner if options.xla else Runner)(model, options)


def resize_to_bucket(images: tf.Tensor, config: ImageConfig) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns one image [1, H, W, 3] resized and padded to its bucket, and its size [1, 2]."""
    size = resizing.compute_resized_size(tf.shape(images)[1:3], config)
    resized = resizing.resize(images, size, config)
    return resizing.pad_to(resized, compute_bucket_size(size, config)), size[None]


def map_groups(
    function: Callable[[tf.Tensor], Outputs], group_ids: tf.Tensor, row_specs: RowSpecs
) -> Outputs:
    """Calls `function` on the indices of one group after the other, and merges its rows.

    Args:
        function: returns one row of each output for each index.
        group_ids: [N], the group of each row, counted from 0 without gaps. N may be 0.
        row_specs: the outputs to keep.
    """
    arrays = {
        name: tf.TensorArray(spec.dtype, tf.size(group_ids), element_shape=spec.shape)
        for name, spec in row_specs.items()
    }

    def run_group(group_id: tf.Tensor, arrays: dict[str, tf.TensorArray]) -> tuple:
        indices = tf.cast(tf.where(group_ids == group_id)[:, 0], tf.int32)
        outputs = function(indices)
        return group_id + 1, {name: arrays[name].scatter(indices, outputs[name]) for name in arrays}

    _, arrays = tf.while_loop(
        lambda group_id, _: tf.reduce_any(group_ids == group_id),
        run_group,
        (0, arrays),
        parallel_iterations=1,
    )
    return {
        name: tf.ensure_shape(arrays[name].stack(), [None, *spec.shape])
        for name, spec in row_specs.items()
    }
