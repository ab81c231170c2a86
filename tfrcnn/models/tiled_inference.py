"""Detection on images far larger than the training size, one overlapping tile at a time."""

from collections.abc import Callable, Mapping

import tensorflow as tf

from tfrcnn.config import TileConfig
from tfrcnn.layers import DetectionGenerator
from tfrcnn.layers.proposals import count_valid
from tfrcnn.models.roi_heads.base import OutputSpec
from tfrcnn.ops import boxes as box_ops
from tfrcnn.ops import nms
from tfrcnn.ops.sampling import top_k

type Tensors = dict[str, tf.Tensor]

BORDER_MARGIN = 0.01  # a box within this fraction of a tile's inner border counts as truncated
MIN_MERGE_IOU = 0.5


def detect_in_tiles(
    detect: Callable[[tf.Tensor], Tensors],
    images: tf.Tensor,
    config: TileConfig,
    detection_generator: DetectionGenerator,
    output_specs: Mapping[str, OutputSpec],
) -> Tensors:
    """Merges the outputs of `detect` on the tiles of images [B, H, W, 3] and on the full images.

    An object smaller than the overlap is complete in some tile. A larger one may be truncated in
    all of them, so those are taken from the full image too.
    """
    image_size = tf.shape(images)[1:3]
    tile_size = tf.minimum(image_size, config.size)
    overlap = config.overlap * tf.cast(config.size, tf.float32)
    dtypes = {name: spec.dtype for name, spec in output_specs.items()} | {"proposals": tf.float32}

    def detect_in_tile(origin: tf.Tensor) -> Tensors:
        tile = tf.slice(images, [0, origin[0], origin[1], 0], [-1, tile_size[0], tile_size[1], 3])
        outputs = detect(tile)
        boxes, extent = outputs["boxes"], box_ops.to_box_coordinates(tile_size)
        distances = tf.concat([boxes[..., :2], extent[2:] - boxes[..., 2:]], axis=-1)
        is_inner_border = tf.concat([origin > 0, origin + tile_size < image_size], axis=0)
        is_truncated = tf.reduce_any(is_inner_border & (distances < BORDER_MARGIN * extent), -1)
        offset = box_ops.to_box_coordinates(origin)
        return {name: outputs[name] for name in dtypes} | {
            "boxes": boxes + offset,
            "scores": tf.where(is_truncated, 0.0, outputs["scores"]),
            "proposals": outputs["proposals"] + offset,
        }

    origins = _compute_tile_origins(image_size, tile_size, overlap)
    tiled = tf.map_fn(detect_in_tile, origins, fn_output_signature=dtypes, parallel_iterations=1)
    full = detect(images)
    longest_side = tf.reduce_max(box_ops.get_box_sizes(full["boxes"]), axis=-1)
    is_large = longest_side > overlap - 2 * BORDER_MARGIN * tf.cast(config.size, tf.float32)
    full["scores"] = tf.where(is_large, full["scores"], 0.0)
    passes = {name: tf.concat([tiled[name], full[name][None]], axis=0) for name in dtypes}

    merged = {name: _merge_passes(passes[name], [1, 0, 2]) for name in output_specs}
    result = nms.nms(
        detection_generator.offset_boxes_by_class(merged["boxes"], merged["classes"]),
        tf.where(merged["scores"] > 0, merged["scores"], nms.PADDING_SCORE),
        max(MIN_MERGE_IOU, detection_generator.nms_iou),
        detection_generator.max_per_image,
    )
    detections = {name: result.gather(values) for name, values in merged.items()}
    return detections | {"count": count_valid(result.is_valid)} | _merge_proposals(passes)


def _compute_tile_origins(
    image_size: tf.Tensor, tile_size: tf.Tensor, overlap: tf.Tensor
) -> tf.Tensor:
    """Returns the top left corners [T, 2] of the fewest evenly spaced tiles that overlap enough."""
    last_origin = image_size - tile_size
    max_step = tf.maximum(tf.cast(tile_size, tf.float32) - overlap, 1.0)
    counts = tf.cast(tf.math.ceil(tf.cast(last_origin, tf.float32) / max_step), tf.int32) + 1
    starts = [
        tf.range(counts[axis]) * last_origin[axis] // tf.maximum(counts[axis] - 1, 1)
        for axis in (0, 1)
    ]
    return tf.reshape(tf.stack(tf.meshgrid(*starts, indexing="ij"), axis=-1), [-1, 2])


def _merge_passes(values: tf.Tensor, axis_order: list[int]) -> tf.Tensor:
    """[T, B, N, ...] -> [B, T * N, ...], with the first three axes in `axis_order` first."""
    row_shape = values.shape[3:].as_list()
    values = tf.transpose(values, [*axis_order, *range(3, 3 + len(row_shape))])
    return tf.reshape(values, [tf.shape(values)[0], -1, *row_shape])


def _merge_proposals(passes: Tensors) -> Tensors:
    """Interleaves the proposals of all passes by rank, with the padding last."""
    boxes = _merge_passes(passes["proposals"], [1, 2, 0])
    flags = tf.where(box_ops.area(boxes) > 0, 0.0, nms.PADDING_SCORE)
    flags, index = top_k(flags, tf.shape(flags)[1])
    result = nms.NMSResult(index, flags)
    return {"proposals": result.gather(boxes), "proposal_count": count_valid(result.is_valid)}
