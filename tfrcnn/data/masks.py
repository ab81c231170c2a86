"""Decodes the instance masks of a record into small box-relative ones, inside a graph."""

import tensorflow as tf

from tfrcnn.data.records import schema

MASK_SIZE = 56  # twice the resolution of the mask head's output


def decode_masks(
    record: tf.Tensor, mask_indices: tf.Tensor, boxes: tf.Tensor, image_size: tf.Tensor
) -> tf.Tensor:
    """Samples each object's mask on a regular grid over its box.

    Memory does not depend on the image size for run lengths, and holds one PNG at a time.

    Args:
        record: A serialized `tf.train.Example`, with run lengths or PNG masks.
        mask_indices: The index [G] of each object's mask in the record, or -1 if it has none.
        boxes: The objects' boxes [G, 4], in pixels.
        image_size: The height and width [2] of the image.

    Returns:
        uint8 [G, MASK_SIZE, MASK_SIZE]: 255 inside an object and 0 elsewhere.
    """
    dtypes = {
        schema.MASK_RUN_LENGTHS: tf.int64,
        schema.MASK_RUN_COUNTS: tf.int64,
        schema.OBJECT_MASK: tf.string,
    }
    features = {
        key: tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)
        for key, dtype in dtypes.items()
    }
    parsed = tf.io.parse_single_example(record, features)
    run_lengths, run_counts, pngs = (parsed[key] for key in dtypes)

    masked_objects = tf.where(mask_indices >= 0)
    indices = tf.gather_nd(mask_indices, masked_objects)
    rows, columns = _compute_sampling_grid(tf.gather_nd(boxes, masked_objects), image_size)
    is_inside = tf.cond(
        tf.size(run_lengths) > 0,
        lambda: _sample_runs(run_lengths, run_counts, indices, rows, columns, image_size[0]),
        lambda: _sample_pngs(tf.gather(pngs, indices), rows, columns),
    )
    shape = [tf.shape(boxes, tf.int64)[0], MASK_SIZE, MASK_SIZE]
    masks = tf.scatter_nd(masked_objects, 255 * tf.cast(is_inside, tf.int32), shape)
    return tf.ensure_shape(tf.cast(masks, tf.uint8), [None, MASK_SIZE, MASK_SIZE])


def _compute_sampling_grid(boxes: tf.Tensor, image_size: tf.Tensor) -> list[tf.Tensor]:
    """Returns the rows and the columns, each [G, MASK_SIZE], of the pixels at the bin centers."""
    centers = (tf.range(MASK_SIZE, dtype=tf.float32) + 0.5) / MASK_SIZE
    starts, ends = boxes[:, :2, None], boxes[:, 2:, None]
    pixels = tf.cast(starts + centers * (ends - starts), tf.int32)
    return tf.unstack(tf.cast(tf.minimum(pixels, image_size[:, None] - 1), tf.int64), 2, axis=1)


def _sample_runs(
    run_lengths: tf.Tensor,
    run_counts: tf.Tensor,
    indices: tf.Tensor,
    rows: tf.Tensor,
    columns: tf.Tensor,
    height: tf.Tensor,
) -> tf.Tensor:
    """Finds each pixel's run by binary search. Runs are column-major, and the odd ones are 1."""
    run_starts = tf.cumsum(run_lengths, exclusive=True)
    first_runs = tf.gather(tf.cumsum(run_counts, exclusive=True), indices)[:, None, None]
    positions = rows[:, :, None] + columns[:, None, :] * tf.cast(height, tf.int64)
    positions += tf.gather(run_starts, first_runs)
    runs = tf.searchsorted(run_starts, tf.reshape(positions, [-1]), "right", tf.int64) - 1
    return (tf.reshape(runs, tf.shape(positions)) - first_runs) % 2 == 1


def _sample_pngs(pngs: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    def sample_png(arguments: tuple[tf.Tensor, ...]) -> tf.Tensor:
        png, png_rows, png_columns = arguments
        pixels = tf.io.decode_png(png, channels=1, dtype=tf.uint16)[..., 0]
        return tf.cast(tf.gather(tf.gather(pixels, png_rows), png_columns, axis=1), tf.bool)

    signature = tf.TensorSpec([MASK_SIZE, MASK_SIZE], tf.bool)
    return tf.map_fn(
        sample_png, (pngs, rows, columns), fn_output_signature=signature, parallel_iterations=1
    )
