import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

import tfrcnn
from tests.evaluation.cases import (
    StubDetector,
    create_annotation,
    create_detections,
    generate_case,
    write_coco_dataset,
    write_json,
    write_records,
)
from tfrcnn.utils.html import create_thumbnail

NAMES = ["<b>x</b>", '"><img src=x>', "../x", "кошка", "猫", "قطة", "long" * 30]
PROPOSALS = np.array([[0, 0, 60, 60], [20, 20, 100, 100], [40, 0, 120, 80]], np.float32)


def write_report(directory, objects, detections):
    annotations = [
        create_annotation(*rows, image_id=f"<i>{index}", classes=NAMES)
        for index, rows in enumerate(objects)
    ]
    tfrcnn.evaluate(
        write_records(directory / "records", annotations, NAMES),
        StubDetector(NAMES, [create_detections(*rows, proposals=PROPOSALS) for rows in detections]),
        similar=[NAMES[:3]],
        json_path=directory / "report.json",
        report_path=directory / "report.html",
    )
    return directory / "report.html"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return write_report(tmp_path_factory.mktemp("report"), *generate_case(0, 120, classes=NAMES))


def test_size_is_bounded_with_incompressible_images(report):
    assert 3e6 < report.stat().st_size < 10e6


def test_page_shows_json_values_and_escapes_names(report, open_page):
    page, expected = open_page(report.as_uri()), json.loads(report.with_suffix(".json").read_text())
    diagnosis = expected["diagnosis"]

    def get_texts(selector):
        return page.locator(selector).all_inner_texts()

    assert get_texts("#classes bdi") == get_texts("#thresholds bdi") == NAMES
    assert page.locator("bdi *, option *, img[src=x], figcaption i").count() == 0
    assert get_texts("#summary p")[1:] == expected["findings"]
    for selector, fractions in [
        ("#map", [expected["map"]]),
        ("#classes strong", expected["classes"].values()),
        ("#gains td:nth-child(3)", diagnosis["gains"].values()),
    ]:
        assert get_texts(selector) == [f"{100 * fraction:.1f}" for fraction in fractions]
    thresholds = list(map(float, get_texts("#thresholds strong")))
    assert thresholds == pytest.approx(list(expected["thresholds"].values()), abs=0.001)
    cells = np.reshape([int(text or 0) for text in get_texts(".matrix td")], (len(NAMES) + 1, -1))
    assert cells[:-1, :-1].tolist() == diagnosis["confusion"]["counts"]
    assert page.locator("#proposals polyline").count() == 4
    assert page.locator("#thresholds .chart polyline").count() == 2


def test_gallery_filters_by_class_and_error_type(report, open_page):
    page = open_page(report.as_uri())
    figures = page.locator(".gallery figure:visible")
    initial_count = figures.count()
    page.click("#more")
    assert figures.count() > initial_count
    for error_type, style in [("similar", "false-positive"), ("missed", "ground-truth")]:
        page.select_option("[name=label]", label=NAMES[0])
        page.select_option("[name=type]", error_type)
        assert set(figures.locator(".key").all_inner_texts()) == {error_type}
        labels = figures.locator(f".outline.{style}").all_inner_texts()
        assert {label.split()[0] for label in labels} == {NAMES[0]}
    assert figures.locator("img").evaluate_all(
        "images => images.every(image => image.naturalWidth)"
    )


def test_page_has_no_horizontal_overflow(report, open_page):
    page = open_page(report.as_uri())
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_outline_is_at_object_position(tmp_path, open_page):
    page = open_page(write_report(tmp_path, [[("猫", [100, 30, 400, 270])]], [[]]).as_uri())
    image, box = (page.locator(selector).bounding_box() for selector in ("img", ".outline"))
    actual = [box["x"] - image["x"], box["y"] - image["y"], box["width"], box["height"]]
    assert np.multiply(actual, 400 / image["width"]) == pytest.approx([100, 30, 300, 240], abs=2)


def test_masks_are_blended_into_thumbnails(tmp_path):
    def render_thumbnail(name, **fields):
        row = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 400, 300], **fields}
        path = write_coco_dataset(tmp_path / name, {1: "a.jpg"}, {1: "cat"}, [row])
        detections, report = write_json(tmp_path / "none.json", []), tmp_path / "report.html"
        tfrcnn.evaluate(path.parent, detections=detections, report_path=report)
        encoded = report.read_text().partition("image/jpeg;base64,")[2].partition('"')[0]
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))), float)

    left_half = [[0, 0, 200, 0, 200, 300, 0, 300]]
    difference = abs(render_thumbnail("masks", segmentation=left_half) - render_thumbnail("boxes"))
    assert difference[:, :110].mean() > 10 and difference[:, 146:].mean() < 1


@pytest.mark.parametrize(("size", "expected"), [((4096, 4), (320, 1)), ((1, 900), (1, 320))])
def test_thumbnail_of_extreme_aspect_ratio(size, expected):
    thumbnail = create_thumbnail(Image.new("RGB", size), [])
    assert (thumbnail.width, thumbnail.height) == expected


@pytest.mark.parametrize(
    ("objects", "detections", "text"),
    [
        ([], [], "no objects to find"),
        ([], [("猫", 0.5, [900, 900, 901, 901])], "no objects to find"),
        ([("猫", [0, 0, 9, 9])], [("猫", 0.5, [0, 0, 9, 9])], "no error to show"),
    ],
)
def test_degenerate_evaluations_render(tmp_path, open_page, objects, detections, text):
    page = open_page(write_report(tmp_path, [objects], [detections]).as_uri())
    assert text in page.inner_text("main")
