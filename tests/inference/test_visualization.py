import numpy as np

from tfrcnn.structures.detections import Detections
from tfrcnn.structures.masks import InstanceMasks

BLACK = np.zeros((120, 200, 3), np.uint8)


def draw_box(box, label="dog", **fields):
    detections = Detections(
        np.array([box], np.float32), np.array([0.9]), [label], 200, 120, **fields
    )
    return np.array(detections.draw(BLACK))


def test_box_is_outlined_with_a_caption_above():
    is_drawn = draw_box([30, 50, 150, 100]).any(axis=-1)
    assert is_drawn[50:101, [30, 150]].all() and is_drawn[[50, 100], 30:151].all()
    assert is_drawn[40:50, 32:60].any()
    assert not is_drawn[52:99, 32:149].any() and not is_drawn[102:].any()
    assert not BLACK.any()


def test_mask_is_tinted():
    box, left_half = [30, 50, 150, 100], np.tile(np.arange(28) < 14, (1, 28, 1))
    masks = InstanceMasks(left_half, np.array([box]), 120, 200)
    is_drawn = draw_box(box, masks=masks).any(axis=-1)
    assert is_drawn[53:98, 33:87].all() and not is_drawn[53:98, 93:148].any()


def test_mask_outside_the_image_is_ignored():
    box = [300, 50, 350, 100]
    masks = InstanceMasks(np.ones((1, 28, 28)), np.array([box]), 120, 200)
    np.testing.assert_array_equal(draw_box(box, masks=masks), draw_box(box))


def test_caption_in_a_corner_stays_inside_the_image():
    assert draw_box([198, 0, 200, 2], "bicycle")[:10, 160:190].any()


def test_captions_do_not_cover_a_crowded_image():
    corners = np.mgrid[0:200:20, 20:120:20].reshape(2, -1).T
    boxes = np.hstack([corners, corners + 2]).astype(np.float32)
    detections = Detections(boxes, np.ones(len(boxes)), ["nucleus"] * len(boxes), 200, 120)
    assert np.asarray(detections.draw(BLACK)).any(axis=-1).mean() < 0.25


def test_labels_in_any_script_are_distinguishable():
    labels = ["猫", "犬", "каша", "суп!"]
    glyphs = [(draw_box([5, 50, 150, 100], label)[:49] < 60).all(axis=-1) for label in labels]
    assert len({mask.tobytes() for mask in glyphs}) == len(labels)
