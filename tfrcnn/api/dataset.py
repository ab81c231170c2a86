"""Records as a `tf.data.Dataset` for Keras."""

from collections.abc import Sequence

import tensorflow as tf

from tfrcnn.config import Config
from tfrcnn.data import loader
from tfrcnn.data.records.files import normalize_split_name
from tfrcnn.data.records.reader import Records, Source, open_records
from tfrcnn.data.user_transform import Transform
from tfrcnn.models.precision import uses_xla

EVALUATION_SPLITS = {"val", "test"}


def dataset(
    config: Config,
    data: Source | Sequence[Source] | Records,
    split: str | Sequence[str] = "train",
    *,
    training: bool | None = None,
    transform: Transform | None = None,
) -> tf.data.Dataset:
    """Creates batches for a model's `fit`, `evaluate` and `predict`.

    Args:
        config: The model's config, which sets the batch size, image size and augmentation.
        data: A directory, file or pattern of records, or several of them.
        split: The split or splits to read.
        training: If true, the data set is infinite, shuffled and augmented, and `fit` needs
            `steps_per_epoch`. If false, it holds each image once, in order. By default it is
            false for the splits "val" and "test".
        transform: A function `transform(example, rng) -> example` that runs on each decoded image
            before the built-in augmentation. `rng` is a seeded `np.random.Generator`. `example`
            is a dict of NumPy arrays: "image" uint8 [H, W, 3], "boxes" [G, 4] as x1, y1, x2, y2
            in pixels, "classes" [G] and "ignored" [G]; with precomputed proposals, "proposals"
            [R, 4]; with a mask head, "masks" uint8 [G, 56, 56], each covering its box, and
            "has_mask" [G]. It may remove objects but not add any. Whatever size it returns, the
            image is then resized to the size that the original would have had.

    Returns:
        A data set of dicts of padded tensors, such as "images" uint8 [B, H, W, 3], "boxes"
        [B, G, 4] as y1, x1, y2, x2, and "classes" [B, G], which is 0 in padding rows.
    """
    records = data if isinstance(data, Records) else open_records(data, split)
    records.require_images()
    if config.uses_precomputed_proposals:
        records.require_proposals()
    if training is None:
        splits = [split] if isinstance(split, str) else split
        training = not EVALUATION_SPLITS.issuperset(map(normalize_split_name, splits))
    create = loader.create_training_dataset if training else loader.create_evaluation_dataset
    batches = create(records, config, compiled=uses_xla(config), transform=transform)
    fingerprint = tf.constant(loader.compute_class_fingerprint(records.class_names), tf.int64)

    @tf.autograph.experimental.do_not_convert
    def add_fingerprint(batch: loader.Batch) -> loader.Batch:
        return batch | {"class_fingerprint": tf.fill(tf.shape(batch["indices"]), fingerprint)}

    return batches.map(add_fingerprint)
