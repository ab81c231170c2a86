from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfrcnn
from tests.data.annotations import create_annotation, take_batches
from tests.tiny import tiny_config
from tfrcnn.data.loader import compute_class_fingerprint, create_training_dataset
from tfrcnn.data.readers import ImageReader
from tfrcnn.data.records import schema
from tfrcnn.data.records.protos import Example
from tfrcnn.data.records.reader import open_records
from tfrcnn.data.records.tfrecord import frame_record
from tfrcnn.structures.rle import encode_mask
from tfrcnn.training.distribution import create_strategy
from tfrcnn.utils.errors import ConfigError

ALL_AUGMENTATIONS = {
    "augment.scales": [1, 1.5],
    "augment.min_crop": 0.5,
    "augment.color": 0.3,
    "augment.vertical_flip": True,
    "augment.quarter_turns": True,
    "train.repeat_threshold": 1,
}


def encode_png(pixels):
    return tf.io.encode_png(np.atleast_3d(pixels)).numpy()


def write_record_file(directory, records):
    path = directory / "train.record"
    path.write_bytes(b"".join(map(frame_record, records)))
    return path


def assert_batches_equal(actual_batches, expected_batches):
    for actual, expected in zip(actual_batches, expected_batches, strict=True):
        np.testing.assert_equal(actual, expected)


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="needs Linux's count of bytes read")
def test_image_is_read_without_the_preceding_records(shapes, tmp_path):
    def count_read_bytes():
        return int(Path("/proc/self/io").read_text().split()[1])

    original = open_records(shapes, "train")
    first_record, last_record = (location.read() for location in original.locations[:2])
    records = open_records(
        write_record_file(tmp_path, [first_record] * 200 + [last_record]), "train"
    )
    read_image = tf.function(ImageReader(records), autograph=False)
    expected = ImageReader(original)(1)
    read_image(tf.constant(0))
    initial_count = count_read_bytes()
    assert_array_equal(read_image(tf.constant(200)), expected)
    assert count_read_bytes() - initial_count < 20 * len(first_record)


@pytest.mark.parametrize("compiled", [False, True])
def test_batches_do_not_depend_on_workers_or_restarts(shapes, compiled):
    records, config = open_records(shapes, "train"), tiny_config(ALL_AUGMENTATIONS)
    expected = take_batches(create_training_dataset(records, config, compiled=compiled), 8)[2:]
    contexts = [tf.distribute.InputContext(2, worker, 2) for worker in (0, 1)]
    worker_batches = [
        take_batches(create_training_dataset(records, config, 2, context, compiled=compiled), 6)
        for context in contexts
    ]
    actual = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *worker_batches)
    assert_batches_equal(actual, expected)


def test_distributed_batches_have_a_static_size(shapes):
    records, strategy = open_records(shapes, "train"), create_strategy("mirrored")
    dataset = strategy.distribute_datasets_from_function(
        lambda context: create_training_dataset(records, tiny_config(), 0, context)
    )

    @tf.function(autograph=False)
    def get_static_sizes(iterator):
        batches = strategy.experimental_local_results(next(iterator))
        return [batch["indices"].shape[0] for batch in batches]

    assert get_static_sizes(iter(dataset)) == [2, 2]


def test_evaluation_split_is_finite_ordered_and_not_augmented(shapes):
    records = open_records(shapes, "val")
    dataset = tfrcnn.dataset(tiny_config(ALL_AUGMENTATIONS), shapes, "val")
    assert len(dataset) == 2
    examples = list(dataset.unbatch().as_numpy_iterator())
    assert [example["indices"] for example in examples] == list(range(5))
    for example, annotation in zip(examples, records.annotations, strict=True):
        is_object = example["classes"] > 0
        assert_array_equal(example["classes"][is_object], annotation.classes)
        assert_allclose(example["boxes"][is_object], annotation.boxes * 64 / 240, rtol=0.01)
        assert example["class_fingerprint"] == compute_class_fingerprint(records.class_names)


def test_training_argument_overrides_the_split(shapes):
    assert len(tfrcnn.dataset(tiny_config(), shapes, training=False)) == 4
    assert len(take_batches(tfrcnn.dataset(tiny_config(), shapes, "val", training=True), 9)) == 9


def test_class_fingerprint_depends_on_names_and_order():
    class_lists = [["cat", "dog"], ["dog", "cat"], ["cat", "dogs"], ["catdog"], ["cat"]]
    assert len(set(map(compute_class_fingerprint, class_lists))) == len(class_lists)


def test_quarter_turns_rotate_images_with_their_boxes(tmp_path):
    pixels = np.zeros((64, 96, 3), np.uint8)
    pixels[4:14, 8:38] = 255
    annotation = create_annotation([4, 8, 14, 38], (64, 96))
    path = write_record_file(
        tmp_path, [schema.serialize_example(annotation, encode_png(pixels), ["a"])]
    )
    config = tiny_config({"augment.flip": False, "augment.quarter_turns": True})
    examples = take_batches(tfrcnn.dataset(config, path).unbatch(), 64)
    actual = {example["images"].tobytes() for example in examples}
    assert actual == {np.rot90(pixels, count).tobytes() for count in range(4)}
    for example in examples:
        y1, x1, y2, x2 = example["boxes"][0].astype(int)
        assert example["images"][y1:y2, x1:x2].all() and (y2 - y1) * (x2 - x1) == 300


@pytest.mark.parametrize(("mode", "expected"), [("stretch", 255), ("high_byte", 3)])
def test_16_bit_images_are_decoded_as_the_config_says(tmp_path, mode, expected):
    pixels = np.linspace(0, 1023, 64 * 64).reshape(64, 64).astype(np.uint16)
    record = schema.serialize_example(create_annotation([], (64, 64)), encode_png(pixels), ["a"])
    config = tiny_config({"image.high_bit_depth": mode})
    [batch] = take_batches(tfrcnn.dataset(config, write_record_file(tmp_path, [record])), 1)
    assert batch["images"].max() == expected and batch["boxes"].shape == (4, 1, 4)


def serialize_with_masks(annotation, masks, mask_format):
    image = encode_png(np.zeros((annotation.height, annotation.width, 3), np.uint8))
    if mask_format == "rle":
        rles = [None if mask is None else encode_mask(mask) for mask in masks]
        return schema.serialize_example(annotation, image, ["a"], masks=rles)
    example = Example.FromString(schema.serialize_example(annotation, image, ["a"]))
    pngs = [b"" if mask is None else encode_png(mask.astype(np.uint8)) for mask in masks]
    example.features.feature[schema.OBJECT_MASK].bytes_list.value.extend(pngs)
    return example.SerializeToString()


@pytest.mark.parametrize("mask_format", ["rle", "png"])
def test_masks_are_cropped_to_their_boxes(tmp_path, mask_format):
    masks = list(np.random.default_rng(0).random((4, 64, 96)) < 0.5)
    masks[2] = None
    empty_box = [5, 5, 5, 5]  # the reader drops it, so objects and masks have different indices
    boxes = [[0, 0, 56, 56], empty_box, [1, 2, 30, 40], [36, 82, 64, 96]]
    records = [
        serialize_with_masks(create_annotation(boxes, (64, 96)), masks, mask_format),
        serialize_with_masks(create_annotation(boxes[:1], (64, 96)), [None], mask_format),
        serialize_with_masks(create_annotation([], (64, 96)), [], mask_format),
    ]
    path, config = write_record_file(tmp_path, records), tiny_config({"mask.enabled": True})
    [batch] = tfrcnn.dataset(config, path, training=False).as_numpy_iterator()
    assert batch["has_mask"].tolist() == [[True, False, True], [False] * 3, [False] * 3]
    assert_array_equal(batch["mask_boxes"][0, [0, 2]], [boxes[0], boxes[3]])
    assert_array_equal(batch["masks"][0, 0], 255 * masks[0][:56, :56])
    assert_array_equal(batch["masks"][0, 2], 255 * masks[3][36:, 82:].repeat(2, 0).repeat(4, 1))
    assert not batch["masks"][~batch["has_mask"]].any()

    unchanged = tfrcnn.dataset(config, path, training=False, transform=lambda example, _: example)
    assert_batches_equal(unchanged.as_numpy_iterator(), [batch])


def test_transform_changes_pixels_and_objects_reproducibly(shapes):
    def keep_first_object(example, rng):
        example["image"][:] = rng.integers(256)
        first_object = {key: example[key][:1] for key in ("classes", "ignored")}
        return example | first_object | {"boxes": [[-15, 30, 60, 120]]}

    records, config = open_records(shapes, "train"), tiny_config({"augment.flip": False})
    batches = take_batches(create_training_dataset(records, config, transform=keep_first_object), 3)
    for batch in batches:
        assert_allclose(batch["boxes"][:, 0], [[8, 0, 32, 16]] * 4, rtol=0.01)
        assert not batch["classes"][:, 1:].any() and len(set(batch["images"][:, 0, 0, 0])) > 1
    resumed = create_training_dataset(records, config, 1, transform=keep_first_object)
    assert_batches_equal(take_batches(resumed, 2), batches[1:])


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda example, _: example["image"], "a dict with the keys"),
        (lambda example, _: example | {"image": example["image"] / 255}, "dtype=float64"),
        (lambda example, _: example | {"image": example["image"][..., 0]}, "image of shape"),
        (lambda example, _: example | {"boxes": []}, r"classes of shape \(0,\)"),
        (lambda example, _: example | {"boxes": np.ones((99, 4))}, "cannot add boxes"),
        (lambda example, _: example | {"boxes": -example["boxes"]}, "x1 <= x2"),
    ],
)
def test_invalid_transform_result_is_an_error(shapes, transform, message):
    with pytest.raises(ConfigError, match=message):
        tfrcnn.dataset(tiny_config(), shapes, transform=transform)
