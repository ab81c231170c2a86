import numpy as np
import pytest

import tfrcnn
from tests.images import create_exif, create_image, encode_image
from tests.server.stubs import StubDetector

DROP_FILE = """bytes => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "a.png", {type: "image/png"}));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
GET_CORNER_ALPHAS = """canvas => [[20, 200], [200, 20]].map(
    ([x, y]) => canvas.getContext("2d").getImageData(x, y, 1, 1).data[3])"""


@pytest.fixture(scope="module")
def page_url():
    with tfrcnn.serve(StubDetector(has_masks=True), port=0) as server:
        yield server.page_url


def choose_file(page, content, name="a.jpg"):
    page.set_input_files("#file", {"name": name, "mimeType": "image/jpeg", "buffer": content})


@pytest.mark.parametrize("width", [360, 1280])
def test_boxes_align_with_upright_image(page_url, open_page, width):
    page = open_page(page_url)
    page.set_viewport_size({"width": width, "height": 800})
    choose_file(page, encode_image(create_image(0, 900, 1500), "JPEG", exif=create_exif(6)))
    box = page.locator(".outline:visible").bounding_box()
    image = page.locator("#result img").bounding_box()
    assert image["width"] / image["height"] == pytest.approx(900 / 1500, abs=0.01)
    assert box == pytest.approx(image | {"width": image["width"] / 2}, abs=1)
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_dropped_image_shows_masks_and_follows_threshold(page_url, open_page):
    page = open_page(page_url)
    page.evaluate(DROP_FILE, list(encode_image(np.full((300, 400, 3), 128, np.uint8))))
    inside, outside = page.locator(".outline:visible canvas").evaluate(GET_CORNER_ALPHAS)
    assert inside > 0 == outside
    labels = page.locator(".outline:visible bdi")
    assert labels.all_inner_texts() == ["<b>cat</b> 0.75"]
    page.fill("#threshold", "0.25")
    assert labels.all_inner_texts() == ["кіт 0.25", "<b>cat</b> 0.75"]
    assert page.inner_text("#status") == "2 of 2 detections"


def test_file_that_is_no_image_shows_error(page_url, open_page):
    page = open_page(page_url)
    choose_file(page, b"text", "<i>notes.jpg")
    assert page.inner_text("#status.error").startswith("<i>notes.jpg: the browser cannot show")
