"""The images and tensor shapes of each batch, computed from the annotations alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrcnn.config import Config
from tfrcnn.data import resizing
from tfrcnn.data.readers import select_training_objects
from tfrcnn.data.records.reader import Records
from tfrcnn.data.sampler import compute_repeat_factors, create_batch_sampler
from tfrcnn.data.shape_buckets import assign_buckets
from tfrcnn.structures.annotation import Annotation

MAX_COMPILED_SHAPES = 4
BOX_COUNT_BUCKETS = 8 * 4 ** np.arange(10)


class ExamplePlan(NamedTuple):
    """How to load one example. In a batch, each field has a leading axis B."""

    record_index: tf.Tensor
    seed: tf.Tensor  # [2]
    is_rotated: tf.Tensor  # by 90 degrees; the sizes are those after the rotation
    size: tf.Tensor  # [2], after resizing
    padded_size: tf.Tensor  # [2]
    padded_box_count: tf.Tensor


class BatchShapeStatistics(NamedTuple):
    shapes: list[tuple[int, int, int]]  # the distinct padded heights, widths and box counts
    padding_fraction: float  # of all pixels


class BatchPlanner:
    """Chooses the images, the scale and the padding of each batch.

    A batch is padded to fit its own images, unless `max_shape_count` limits the number of shapes.
    Shapes are those of the global batch, so they do not depend on the number of devices.
    """

    def __init__(
        self,
        annotations: Sequence[Annotation],
        config: Config,
        size_divisor: int,
        max_shape_count: int | None = None,
    ) -> None:
        self._annotations, self._config = annotations, config
        scales = config.augment.size_factors
        stored_sizes = [(annotation.height, annotation.width) for annotation in annotations]
        windows = resizing.compute_window_size(stored_sizes, config.tiles)
        sizes = [resizing.compute_resized_size(windows, config.image, scale) for scale in scales]
        box_counts = [select_training_objects(image, config).sum() for image in annotations]
        self._sizes = np.stack(sizes)  # [scales, N, 2]
        if max_shape_count is None:
            self._pad_by_batch(np.maximum(box_counts, 1), size_divisor)
        else:
            self._pad_by_group(np.maximum(box_counts, 1), size_divisor, max_shape_count)

    def plan_training_batches(self, first_step: int = 0) -> tf.data.Dataset:
        """Returns an infinite, shuffled data set of batched `ExamplePlan`s."""
        train = self._config.train
        sampler = create_batch_sampler(
            self._groups,
            train.batch_size,
            train.seed,
            first_step,
            mix_groups=self._can_mix_groups,
            repeat_factors=compute_repeat_factors(self._annotations, train.repeat_threshold),
        )
        return sampler.enumerate(first_step).map(self._plan_batch)

    def plan_evaluation_batches(self) -> tf.data.Dataset:
        """Returns batched `ExamplePlan`s that hold each image once, in order."""
        indices = tf.data.Dataset.range(len(self._annotations), output_type=tf.int32)
        return indices.batch(self._config.train.batch_size).enumerate().map(self._plan_batch)

    def _pad_by_batch(self, box_counts: np.ndarray, size_divisor: int) -> None:
        self._padded_sizes = np.stack(
            [
                resizing.compute_padded_size(sizes, self._config.image, scale, size_divisor)
                for sizes, scale in zip(self._sizes, self._config.augment.size_factors, strict=True)
            ]
        )
        self._groups = np.unique(self._padded_sizes[0], axis=0, return_inverse=True)[1].ravel()
        buckets = BOX_COUNT_BUCKETS[np.searchsorted(BOX_COUNT_BUCKETS, box_counts)]
        self._padded_box_counts = np.minimum(buckets, box_counts.max()).astype(np.int32)
        self._can_mix_groups = True

    def _pad_by_group(self, box_counts: np.ndarray, size_divisor: int, max_shapes: int) -> None:
        config = self._config
        self._groups, self._padded_sizes = assign_buckets(
            resizing.round_up(self._sizes, size_divisor),
            config.augment.size_factors,
            config.train.batch_size,
            max_shapes // 2 if config.augment.quarter_turns else max_shapes,
        )
        max_counts = [box_counts[self._groups == group].max() for group in np.unique(self._groups)]
        self._padded_box_counts = np.array(max_counts, np.int32)[self._groups]
        self._can_mix_groups = len(max_counts) == 1

    @tf.autograph.experimental.do_not_convert
    def _plan_batch(self, step: tf.Tensor, indices: tf.Tensor) -> ExamplePlan:
        train, count = self._config.train, tf.size(indices)
        seed = tf.stack([train.seed, -1 - step])
        scale = tf.random.stateless_uniform([], seed, 0, len(self._sizes), tf.int32)
        is_rotated = tf.random.stateless_uniform([], tf.random.fold_in(seed, 1)) < 0.5
        is_rotated &= self._config.augment.quarter_turns

        def gather_sizes(table: np.ndarray) -> tf.Tensor:
            sizes = tf.gather(tf.gather(table, scale), indices)
            return tf.where(is_rotated, sizes[:, ::-1], sizes)

        positions = step * train.batch_size + tf.range(count, dtype=tf.int64)
        padded_size = tf.reduce_max(gather_sizes(self._padded_sizes), axis=0)
        padded_box_count = tf.reduce_max(tf.gather(self._padded_box_counts, indices))
        return ExamplePlan(
            record_index=indices,
            seed=tf.stack([positions, tf.ones_like(positions) * train.seed], axis=1),
            is_rotated=tf.fill([count], is_rotated),
            size=gather_sizes(self._sizes),
            padded_size=tf.tile([padded_size], [count, 1]),
            padded_box_count=tf.fill([count], padded_box_count),
        )


def measure_batch_shapes(
    records: Records,
    config: Config,
    size_divisor: int = resizing.DEFAULT_SIZE_DIVISOR,
    compiled: bool = True,
    step_count: int | None = None,
) -> BatchShapeStatistics:
    """Returns the shapes and padding of the first `step_count` batches, by default one epoch's."""
    max_shape_count = MAX_COMPILED_SHAPES if compiled else None
    planner = BatchPlanner(records.annotations, config, size_divisor, max_shape_count)
    example_count = step_count * config.train.batch_size if step_count else len(records)
    plans = next(planner.plan_training_batches().rebatch(example_count).as_numpy_iterator())
    shapes = np.column_stack([plans.padded_size, plans.padded_box_count])
    return BatchShapeStatistics(
        shapes=sorted(set(map(tuple, shapes.tolist()))),
        padding_fraction=1 - plans.size.prod(axis=1).sum() / plans.padded_size.prod(axis=1).sum(),
    )
