"""`Detections` and its masks."""

import dataclasses
import io
import json
import pickle
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import tfrcnn
from tests.images import encode_image
from tests.inference.fakes import ColorDetector, draw_rectangles
from tfrcnn.structures.masks import InstanceMasks

RGB = draw_rectangles(
    red=([2, 24, 20, 40], 0.8), green=([30, 24, 50, 40], 0.6), blue=([52, 24, 70, 40], 0.4)
)


@pytest.fixture
def detections():
    return ColorDetector(with_masks=True).detect([RGB])[0]


def create_masks(seed, count, height, width):
    """Returns random masks in boxes that are tiny, large or partly outside the image."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-0.2, 0.9, (count, 2))
    sizes = 0.2 * (corners < 0) + rng.uniform(0, 1.2, (count, 2)) ** 3
    boxes = np.hstack([corners, corners + sizes]) * [width, height, width, height]
    probabilities = rng.random((count, 7, 7), np.float32)
    return InstanceMasks(probabilities, boxes.astype(np.float32), height, width)


@pytest.mark.parametrize(
    ("index", "expected_rows"),
    [
        (1, [1]),
        (np.int64(-1), [2]),
        (slice(2), [0, 1]),
        ([2, 0], [2, 0]),
        ([], []),
        (np.array([True, False, True]), [0, 2]),
    ],
)
def test_indexing_selects_every_field(detections, index, expected_rows):
    detections = dataclasses.replace(detections, track_ids=np.array([4, 5, 6]))
    actual = detections[index]
    assert len(actual) == len(expected_rows)
    assert actual.labels == [detections.labels[row] for row in expected_rows]
    for name in ("boxes", "scores", "class_ids", "masks", "track_ids"):
        expected = np.asarray(getattr(detections, name))[expected_rows]
        np.testing.assert_array_equal(getattr(actual, name), expected)


def test_iteration_repr_and_dict(detections):
    assert [row.class_ids.item() for row in detections] == [1, 2, 7]
    assert repr(detections) == "<Detections in a 72x48 image: 1 red, 1 green, 1 blue>"
    assert "no objects" in repr(detections[[]])
    content = json.loads(json.dumps(detections.to_dict()))
    first = content["detections"][0]
    assert (content["width"], content["height"]) == (72, 48)
    assert (first["label"], first["score"], first["box"]) == ("red", 0.8, [2, 24, 20, 40])


def test_draw_and_notebook_display_use_the_source_image(detections, tmp_path):
    (tmp_path / "a.png").write_bytes(encode_image(RGB))
    expected = np.asarray(detections.draw(RGB))
    for source in (RGB, tmp_path / "a.png", encode_image(RGB), Image.fromarray(RGB)):
        (actual,) = pickle.loads(pickle.dumps(ColorDetector(with_masks=True).detect([source])))
        np.testing.assert_array_equal(actual.draw(), expected)
        np.testing.assert_array_equal(Image.open(io.BytesIO(actual._repr_png_())), expected)
    with pytest.raises(tfrcnn.InputError, match=r"size \(72, 48\)"):
        detections.draw(RGB[1:])


def test_results_of_an_iterator_do_not_keep_their_frames():
    (detections,) = ColorDetector().detect(iter([RGB]))
    assert detections._repr_png_() is None
    with pytest.raises(tfrcnn.InputError, match="image=None"):
        detections.draw()


def test_conversion_to_supervision(detections):
    supervision = pytest.importorskip("supervision")
    converted = detections.to_supervision()
    assert converted.class_id.tolist() == [1, 2, 7]
    assert converted["class_name"].tolist() == detections.labels
    np.testing.assert_allclose(supervision.mask_to_xyxy(converted.mask), converted.xyxy, atol=1)
    assert len(detections[[]].to_supervision()) == 0


def test_masks_match_torchvision():
    torch = pytest.importorskip("torch")
    roi_heads = pytest.importorskip("torchvision.models.detection.roi_heads")
    masks = create_masks(0, 200, 61, 83)
    expected = roi_heads.paste_masks_in_image(
        torch.tensor(masks.probabilities[:, None]), torch.tensor(masks.boxes), (61, 83)
    )[:, 0].numpy()
    is_decided = np.abs(expected - 0.5) > 1e-5
    np.testing.assert_array_equal(np.asarray(masks)[is_decided], expected[is_decided] > 0.5)


@pytest.mark.parametrize("fill_value", [None, 0, 1])
def test_rle_matches_pycocotools(fill_value):
    masks = create_masks(1, 200, 31, 43)
    masks.boxes[:2] = [[-9, -9, 60, 60], [50, 50, 60, 60]]  # the whole image, and none of it
    if fill_value is not None:
        masks.probabilities[:] = fill_value
    expected = coco_mask.encode(np.asfortranarray(np.asarray(masks, np.uint8).transpose(1, 2, 0)))
    assert masks.to_rle() == [rle | {"counts": rle["counts"].decode()} for rle in expected]


def test_memory_is_bounded_for_300_masks_in_12_megapixels():
    boxes = np.array([[10 * index, 0, 10 * index + 99, 99] for index in range(300)], np.float32)
    boxes[0] = [0, 0, 4000, 3000]
    masks = InstanceMasks(np.ones((300, 28, 28), np.float32), boxes, 3000, 4000)
    tracemalloc.start()
    rles = masks.to_rle()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(rles) == 300 and peak_bytes < 100e6
