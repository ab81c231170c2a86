"""The tf.data pipeline. It reads records by their offsets, so it needs no shuffle buffer.

A batch is a dict of padded tensors. Boxes are y1, x1, y2, x2 in the pixels of "images".

    images      [B, H, W, 3] uint8
    sizes       [B, 2]       height and width without the padding
    boxes       [B, G, 4]
    classes     [B, G]       0 in padding rows
    ignored     [B, G]       neither foreground nor background
    proposals   [B, R, 4]    R is 0 without precomputed proposals
    seeds       [B, 2]       for stateless random ops
    indices     [B]          of the records

With `mask.enabled` it also has:

    masks       [B, G, M, M] uint8 from 0 to 255, each covering its mask box
    mask_boxes  [B, G, 4]    not clipped by a crop
    has_mask    [B, G]

With cached features, "images" has no channels, and each of the backbone's outputs is added:

    features/NAME  [B, H / stride, W / stride, C] float16
"""

import hashlib
import json
from collections.abc import Sequence

import tensorflow as tf

from tfrcnn.config import AugmentConfig, Config
from tfrcnn.data import resizing
from tfrcnn.data.batch_shapes import MAX_COMPILED_SHAPES, BatchPlanner, ExamplePlan
from tfrcnn.data.cached_features import FeatureSource, align_with_features, pad_features
from tfrcnn.data.readers import ExampleReader
from tfrcnn.data.records.reader import Records
from tfrcnn.data.transforms import Example, apply_if, augment_example, rotate_90
from tfrcnn.data.user_transform import Transform, apply_user_transform
from tfrcnn.ops import boxes as box_ops

type Batch = dict[str, tf.Tensor]

PREFETCHED_BATCH_COUNT = 4  # for each replica


def create_training_dataset(
    records: Records,
    config: Config,
    first_step: int = 0,
    input_context: tf.distribute.InputContext | None = None,
    *,
    size_divisor: int = resizing.DEFAULT_SIZE_DIVISOR,
    compiled: bool = False,
    transform: Transform | None = None,
    feature_source: FeatureSource | None = None,
) -> tf.data.Dataset:
    """Creates an infinite data set of shuffled and augmented batches.

    Args:
        records: The training images.
        config: The detector's config.
        first_step: The step of the first batch.
        input_context: Selects one worker's part of each global batch, as a batch per replica.
        size_divisor: The backbone's divisor of the padded height and width.
        compiled: Whether XLA compiles the step, which limits the number of batch shapes.
        transform: A user's augmentation, which runs before the built-in one.
        feature_source: Gives features instead of pixels. Their only augmentation is a flip.
    """
    context = input_context or tf.distribute.InputContext()
    max_shape_count = MAX_COMPILED_SHAPES if compiled else None
    planner = BatchPlanner(records.annotations, config, size_divisor, max_shape_count)
    worker_batch_size = config.train.batch_size // context.num_input_pipelines
    plans = (
        planner.plan_training_batches(first_step)
        .rebatch(worker_batch_size)
        .shard(context.num_input_pipelines, context.input_pipeline_id)
    )
    if feature_source:
        examples = _load_feature_examples(plans, records, config, feature_source)
    else:
        examples = _load_examples(plans, records, config, transform)
    replica_batch_size = context.get_per_replica_batch_size(config.train.batch_size)
    batches = examples.batch(replica_batch_size, drop_remainder=True)
    # tf.distribute would otherwise prepare for a partial last batch, and drop the static size.
    batches = batches.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
    local_replica_count = context.num_replicas_in_sync // context.num_input_pipelines
    return batches.prefetch(PREFETCHED_BATCH_COUNT * local_replica_count)


def create_evaluation_dataset(
    records: Records,
    config: Config,
    *,
    size_divisor: int = resizing.DEFAULT_SIZE_DIVISOR,
    compiled: bool = False,
    transform: Transform | None = None,
) -> tf.data.Dataset:
    """Creates batches that hold each image once, in order, without the built-in augmentation.

    The last batch may be smaller. With `tiles.size`, an image is one tile at a fixed position.
    The arguments are those of `create_training_dataset`.
    """
    config = config.model_copy(update={"augment": AugmentConfig(flip=False)})
    planner = BatchPlanner(records.annotations, config, size_divisor, 1 if compiled else None)
    examples = _load_examples(planner.plan_evaluation_batches(), records, config, transform)
    examples = examples.apply(tf.data.experimental.assert_cardinality(len(records)))
    return examples.batch(config.train.batch_size).prefetch(PREFETCHED_BATCH_COUNT)


def compute_class_fingerprint(class_names: Sequence[str]) -> int:
    """Returns a hash of the class names and their order that fits in an int64."""
    digest = hashlib.sha256(json.dumps(list(class_names)).encode()).digest()
    return int.from_bytes(digest[:8], signed=True)


def _load_examples(
    batch_plans: tf.data.Dataset, records: Records, config: Config, transform: Transform | None
) -> tf.data.Dataset:
    read_example = ExampleReader(records, config)
    if transform:  # a first call outside tf.data, which would replace an exception by its own
        apply_user_transform(transform, read_example(0), tf.zeros(2, tf.int64))

    @tf.autograph.experimental.do_not_convert
    def load_example(plan: ExamplePlan) -> Batch:
        example = read_example(plan.record_index)
        if transform:
            example = apply_user_transform(transform, example, plan.seed)
        if config.augment.quarter_turns:
            example = apply_if(plan.is_rotated, rotate_90, example)
        example = augment_example(example, plan.size, plan.seed, config)
        return _pad_example(example, plan, config.mask.enabled)

    return batch_plans.unbatch().map(load_example, num_parallel_calls=tf.data.AUTOTUNE)


def _load_feature_examples(
    batch_plans: tf.data.Dataset, records: Records, config: Config, source: FeatureSource
) -> tf.data.Dataset:
    read_example = ExampleReader(records, config, reads_pixels=False)
    read_features = source.create_reader(records)

    @tf.autograph.experimental.do_not_convert
    def load_example(plan: ExamplePlan) -> Batch:
        index, size, strides = plan.record_index, plan.size, source.strides
        is_flipped = (tf.random.stateless_uniform([], plan.seed) < 0.5) & config.augment.flip
        example = align_with_features(read_example(index), size, is_flipped, strides)
        features = pad_features(read_features(index), size, plan.padded_size, is_flipped, strides)
        plan = plan._replace(size=tf.shape(example.image)[:2])
        return _pad_example(example, plan, config.mask.enabled) | features

    return batch_plans.unbatch().map(load_example, num_parallel_calls=tf.data.AUTOTUNE)


def _pad_example(example: Example, plan: ExamplePlan, has_masks: bool) -> Batch:
    objects = {"boxes": example.boxes, "classes": example.classes, "ignored": example.ignored}
    if has_masks:
        objects |= {
            "masks": example.masks,
            "mask_boxes": example.mask_boxes,
            "has_mask": box_ops.area(example.mask_boxes) > 0,
        }
    row_padding = [0, plan.padded_box_count - tf.size(example.classes)]
    return {
        "images": resizing.pad_to(example.image, plan.padded_size),
        "sizes": plan.size,
        "proposals": example.proposals,
        "seeds": plan.seed,
        "indices": plan.record_index,
    } | {
        key: tf.pad(tensor, [row_padding] + [[0, 0]] * (tensor.shape.rank - 1))
        for key, tensor in objects.items()
    }
