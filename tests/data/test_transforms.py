import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.tiny import tiny_config
from tfrcnn.data.transforms import Example, augment_example, rotate_90

SIZE = tf.constant([60, 80])


def create_example():
    """One white object whose mask is its top left corner, and which is red there."""
    image, mask = np.zeros((90, 120, 3), np.uint8), np.zeros((1, 30, 30), np.uint8)
    image[20:50, 10:70] = 255
    image[20:30, 10:40, 1:], mask[0, :10, :15] = 0, 255
    boxes = [[20.0, 10, 50, 70]]
    return Example(*map(tf.constant, (image, boxes, [1], [False], boxes, mask, boxes)))


def compute_bounding_box(mask):
    pixels = np.argwhere(mask)
    return np.concatenate([pixels.min(axis=0), pixels.max(axis=0) + 1])


def assert_annotations_match_pixels(example):
    image, boxes = example.image.numpy(), example.boxes.numpy()
    is_object, is_masked = image[..., 0] > 127, (image[..., 0] > 127) & (image[..., 1] < 127)
    if not is_object.any():
        assert not example.classes[0] or example.ignored[0]
        return
    assert_allclose(boxes[0], compute_bounding_box(is_object), atol=1.5)
    assert_array_equal(example.proposals, boxes)
    if is_masked.sum() > 20:
        start, end = example.mask_boxes.numpy().reshape(2, 2)
        corners = start + (end - start) * compute_bounding_box(example.masks[0]).reshape(2, 2) / 30
        expected = compute_bounding_box(is_masked)
        assert_allclose(corners.clip(0, image.shape[:2]).ravel(), expected, atol=1.5)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"augment.min_crop": 0.5, "augment.color": 0.1, "augment.vertical_flip": True},
        {"augment.object_crop": 0.6},
        {"tiles.size": 64, "augment.quarter_turns": True},
    ],
)
def test_boxes_proposals_and_masks_follow_the_pixels(overrides):
    config = tiny_config(overrides)
    for seed in range(12):
        example = rotate_90(create_example()) if seed % 2 else create_example()
        assert_annotations_match_pixels(augment_example(example, SIZE, [seed, 0], config))


@pytest.mark.parametrize(
    ("key", "flipped_axes"), [("flip", 1), ("vertical_flip", 0), ("quarter_turns", (0, 1))]
)
def test_each_flip_is_applied_to_some_examples(key, flipped_axes):
    config, example = tiny_config({"augment.flip": False, f"augment.{key}": True}), create_example()
    size = tf.shape(example.image)[:2]
    images = [augment_example(example, size, [seed, 0], config).image for seed in range(12)]
    expected = [example.image.numpy(), np.flip(example.image.numpy(), flipped_axes)]
    assert {image.numpy().tobytes() for image in images} == {image.tobytes() for image in expected}


def test_object_crops_show_each_class_equally_often():
    # Nine objects of class 1 in one corner, one of class 2 in another, and a crowd in a third.
    boxes = np.float32([[10, 10, 14, 14]] * 9 + [[380, 380, 384, 384], [10, 380, 14, 384]])
    classes, ignored = np.int32([1] * 9 + [2, 3]), np.arange(11) == 10
    image, masks = np.zeros((400, 400, 3), np.uint8), np.zeros((11, 0, 0), np.uint8)
    example = Example(*map(tf.constant, (image, boxes, classes, ignored, boxes, masks, boxes)))
    config = tiny_config({"augment.object_crop": 0.1, "augment.min_crop": 1})
    augment = tf.function(lambda seed: augment_example(example, SIZE // 2, seed, config))
    crops = [augment(tf.constant([seed, 0], tf.int64)) for seed in range(400)]
    is_visible = np.array([crop.classes.numpy()[[0, 9, 10]] > 0 for crop in crops])
    assert_allclose(is_visible.mean(axis=0), [0.425, 0.425, 0], atol=0.07)


def test_object_crop_of_an_image_without_objects_is_random():
    example = create_example()
    example = example._replace(**{key: getattr(example, key)[:0] for key in example._fields[1:]})
    config = tiny_config({"augment.object_crop": 0.5, "augment.flip": False})
    images = [augment_example(example, SIZE, [seed, 0], config).image for seed in range(6)]
    assert len({image.numpy().tobytes() for image in images}) > 3


def test_rotation_does_not_mirror():
    example = create_example()
    assert_array_equal(rotate_90(example).image, np.rot90(example.image, -1))
