import base64
import json

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

from data_prep import read_dataset
from tests.data_prep.sources import (
    add_voc_layout,
    encode_image,
    format_voc_xml,
    prepare_and_read,
    write_coco,
    write_file,
    write_image,
)
from tfrcnn.structures import rle

TRIANGLE, SQUARE = [12, 5, 30, 5, 18, 20], [42, 10, 48, 10, 48, 15, 42, 15]
ANNOTATION = {"image_id": 0, "category_id": 1, "bbox": [12, 5, 36, 15]}
BITMAP = np.array([[0, 1, 1], [1, 1, 0]], bool)


def rasterize(*polygons):
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(list(polygons), 40, 60)))


def decode_masks(dataset, index=0):
    return [mask and coco_mask.decode(mask).tolist() for mask in dataset.read_masks(index)]


def test_rle_matches_pycocotools():
    rng = np.random.default_rng(0)
    for density in (0, 0.002, 0.5, 0.998, 1):
        mask = np.asfortranarray(rng.random(rng.integers(1, 200, 2)) < density)
        expected = coco_mask.encode(mask.astype(np.uint8))
        assert rle.encode_mask(mask)["counts"] == expected["counts"].decode()
        np.testing.assert_array_equal(rle.decode_mask(expected), mask)


def test_coco_polygons_and_rles_reach_records(source):
    triangle = rasterize(TRIANGLE)
    compressed = {"size": [40, 60], "counts": coco_mask.encode(triangle)["counts"].decode()}
    segmentations = [[TRIANGLE, SQUARE], [], compressed, {"size": [40, 60], "counts": [40, 2360]}]
    annotations = [ANNOTATION | {"segmentation": segmentation} for segmentation in segmentations]
    write_coco(source / "train.json", ["a.jpg", "b.jpg"], annotations)
    write_image(source / "a.jpg")
    write_image(source / "b.jpg")
    all_but_first_column = np.ones((40, 60)) * (np.arange(60) > 0)
    expected = [rasterize(TRIANGLE, SQUARE), None, triangle, all_but_first_column]
    for dataset in (prepare_and_read(source)[1], read_dataset(source, "train")):
        assert dataset.has_masks and dataset.read_masks(1) == []
        assert decode_masks(dataset) == [
            mask if mask is None else mask.tolist() for mask in expected
        ]


@pytest.mark.parametrize(
    "segmentation",
    [
        [[1, 2, 3, 4]],
        [["x"] * 6],
        {"size": [40, 60], "counts": [5, 5]},
        {"size": [4, 6], "counts": [4, 20]},
        {"counts": "~" * 99},
    ],
)
def test_invalid_mask_is_reported_and_its_box_kept(source, segmentation):
    write_coco(source / "train.json", ["a.jpg"], [ANNOTATION | {"segmentation": segmentation}])
    write_image(source / "a.jpg")
    summary, records = prepare_and_read(source)
    assert "invalid masks" in summary
    assert not records.has_masks and records.read_masks(0) == [None]


@pytest.mark.parametrize("orientation", [2, 3, 6, 7])
def test_masks_follow_exif_orientation(source, orientation):
    write_coco(source / "train.json", ["a.jpg"], [ANNOTATION | {"segmentation": [TRIANGLE]}])
    write_image(source / "a.jpg", orientation=orientation)
    stored_mask = Image.fromarray(rasterize(TRIANGLE))
    stored_mask.getexif()[0x0112] = orientation
    _, records = prepare_and_read(source, exif_boxes="stored")
    assert decode_masks(records) == [np.asarray(ImageOps.exif_transpose(stored_mask)).tolist()]


@pytest.mark.parametrize("mode", ["P", "RGB"])
def test_voc_instance_image_gives_one_mask_per_object(source, mode):
    add_voc_layout(source, "ab", train="a\nb")
    objects = [("dog", 13, 6, 30, 20), ("cat", 43, 11, 48, 15), ("cat", 1, 1, 5, 5)]
    write_file(source / "Annotations/a.xml", format_voc_xml(objects))
    indices = rasterize(TRIANGLE) + 2 * rasterize(SQUARE)
    indices[30] = 255  # void
    indices[35] = 3  # outside the third box
    image = Image.fromarray(indices)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0, *[0] * 753, 224, 224, 192])
    write_file(source / "SegmentationObject/a.png", encode_image(image.convert(mode), "PNG"))
    summary, records = prepare_and_read(source)
    assert decode_masks(records) == [rasterize(TRIANGLE).tolist(), rasterize(SQUARE).tolist(), None]
    assert records.read_masks(1) == [None] and "instance 3 is not inside" in summary


def create_expected_masks():
    """Two polygons of one group, and BITMAP at x 4, y 30."""
    pasted = np.zeros((40, 60), int)
    pasted[30:32, 4:7] = BITMAP
    return [rasterize(TRIANGLE, SQUARE).tolist(), pasted.tolist()]


def test_labelme_groups_polygons_and_reads_bitmaps(source):
    shapes = [
        {"label": "cat", "points": np.reshape(polygon, (-1, 2)).tolist(), "group_id": 7}
        for polygon in (TRIANGLE, SQUARE)
    ]
    png = base64.b64encode(encode_image(Image.fromarray(BITMAP), "PNG")).decode()
    shapes.append({"label": "cat", "points": [[4, 30], [6, 31]], "shape_type": "mask", "mask": png})
    write_file(
        source / "a.json", json.dumps({"shapes": shapes, "imageHeight": 40, "imageWidth": 60})
    )
    dataset = read_dataset(source, "val")
    assert decode_masks(dataset) == create_expected_masks()
    assert dataset.annotations[0].boxes.tolist() == [[5, 12, 20, 48], [30, 4, 32, 7]]


def test_cvat_groups_polygons_and_reads_bitmaps(source):
    shapes = (
        '<polygon label="cat" group_id="1" points="12,5;30,5;18,20"/>'
        '<polygon label="cat" group_id="1" points="42,10;48,10;48,15;42,15"/>'
        '<mask label="cat" rle="1, 4, 1" left="4" top="30" width="3" height="2"/>'
    )
    image = f'<image name="a.jpg" width="60" height="40">{shapes}</image>'
    write_file(source / "annotations.xml", f"<annotations>{image}</annotations>")
    assert decode_masks(read_dataset(source, "val")) == create_expected_masks()


def test_yolo_polygon_gives_mask(source):
    write_image(source / "a.jpg")
    write_file(source / "classes.txt", "cat")
    write_file(source / "a.txt", "0 0.2 0.125 0.5 0.125 0.3 0.5")
    assert decode_masks(read_dataset(source, "val")) == [rasterize(TRIANGLE).tolist()]
