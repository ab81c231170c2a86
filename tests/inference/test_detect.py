"""`tfrcnn detect` on image files."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tfrcnn
from tests.images import create_exif, create_image, encode_image
from tests.inference.fakes import ColorDetector, draw_rectangles, read_json_lines
from tfrcnn.cli.__main__ import main

PHOTOS = ["photos/a.jpg", "photos/a.png", "photos/more/a.jpg", "photos/кіт [1].JPG"]
COLORS = draw_rectangles(
    red=([2, 4, 20, 30], 0.8), green=([30, 4, 50, 30], 0.6), blue=([52, 4, 70, 30], 0.4)
)


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos/more").mkdir(parents=True)
    for seed, name in enumerate(PHOTOS):
        Path(name).write_bytes(encode_image(create_image(seed), "JPEG", exif=create_exif(6)))
    Path("photos/notes.txt").write_text("not an image")
    Path("photos/._a.jpg").write_text("macOS metadata")
    Path("colors.png").write_bytes(encode_image(COLORS))


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def read_labels(path):
    (line,) = read_json_lines(path)
    return [detection["label"] for detection in line["detections"]]


def test_command_prints_writes_and_draws(url, export, capsys):
    flags = ["--min_score", "0", "--json", "new/out.jsonl", "--draw", "drawn"]
    assert main(["detect", "--model", url, *flags, "photos"]) == 0
    lines, stdout = read_json_lines("new/out.jsonl"), capsys.readouterr().out
    assert [line["image"] for line in lines] == PHOTOS
    for line, expected in zip(lines, export.detect(PHOTOS), strict=True):
        assert (line["width"], line["height"]) == (48, 72)
        rows = line["detections"]
        assert list(rows[0]) == ["label", "score", "box"]
        assert [row["label"] for row in rows] == expected.labels
        np.testing.assert_allclose([row["box"] for row in rows], expected.boxes, atol=0.05)
        np.testing.assert_allclose([row["score"] for row in rows], expected.scores, atol=1e-4)
        assert f"{line['image']}: {len(expected)} found" in stdout
        assert Image.open(line["image"].replace("photos", "drawn")).size == (48, 72)


def test_unreadable_images_do_not_affect_the_others(run_detect, capsys):
    Path("photos/a.png").write_bytes(b"truncated")
    assert run_detect("--json", "out.jsonl", "--draw", "drawn", "photos", "absent.jpg") == 1
    assert [line["image"] for line in read_json_lines("out.jsonl")] == [PHOTOS[0], *PHOTOS[2:]]
    stderr = capsys.readouterr().err
    assert "a.png: not an image" in stderr and "absent.jpg" in stderr and "2 of 5" in stderr


def test_files_with_one_base_name_get_separate_drawings(run_detect):
    assert run_detect("--draw", "drawn", "photos/a.jpg", "photos/more/a.jpg", "./photos/a.jpg") == 0
    assert Path("drawn/a.jpg").read_bytes() != Path("drawn/more/a.jpg").read_bytes()


@pytest.mark.parametrize(
    "suffix", ["jpg", "png", "bmp", "gif", "tif", "webp", "avif", "jp2", "ppm", "jpe", "tga", "pcx"]
)
def test_rerun_replaces_its_outputs_and_does_not_read_them(run_detect, suffix, capsys):
    Path("one").mkdir()
    Image.fromarray(COLORS).save(f"one/a.{suffix}")
    for _ in range(2):
        assert run_detect("--json", "out.jsonl", "--draw", "one/drawn", "one") == 0
        assert [line["image"] for line in read_json_lines("out.jsonl")] == [f"one/a.{suffix}"]
    assert capsys.readouterr().err == ""
    with Image.open(f"one/drawn/a.{suffix}") as drawing:
        assert np.asarray(drawing.convert("RGB")).shape == COLORS.shape


@pytest.mark.parametrize(
    "arguments",
    [
        ["--draw", "photos", "photos"],
        ["--draw", "link", *PHOTOS],
        ["--draw", "photos", "photos/more"],
        ["--draw", "photos/more", "photos"],
        ["--draw", "colors.png", "photos"],
        ["--json", "photos/a.jpg", "photos"],
        ["--json", "colors.png", "photos"],
        ["--json", "model.npz", "photos"],
        ["--json", "a.xml", "photos"],
        ["--json", "metrics.jsonl", "photos"],
        ["--json", "thresholds.json", "--thresholds", "thresholds.json", "photos"],
        ["--draw", "drawn", "--json", "drawn/a.jpg", "photos"],
        ["--write_annotations", "photos", "colors.png"],
    ],
)
def test_outputs_never_replace_other_files(run_detect, arguments, capsys):
    Path("link").symlink_to("photos")
    np.savez("model.npz", weight=np.ones(3))
    Path("a.xml").write_text("<annotation/>")
    Path("metrics.jsonl").write_text('{"step": 1}\n')
    Path("thresholds.json").write_text('{"red": 0.5}')
    expected = read_files()
    assert run_detect(*arguments) == 1
    assert arguments[0] in capsys.readouterr().err
    assert read_files() == expected


def test_linked_directories_are_searched_and_extra_pages_reported(run_detect, capsys):
    Path("scans").mkdir()
    Path("scans/linked").symlink_to("../photos/more")
    page = Image.fromarray(COLORS)
    page.save("scans/book.tif", save_all=True, append_images=[page] * 11)
    Path("scans/clip.mp4").write_bytes(b"video")
    assert run_detect("--json", "out.jsonl", "scans") == 0
    paths = [line["image"] for line in read_json_lines("out.jsonl")]
    assert paths == ["scans/book.tif", "scans/linked/a.jpg"]
    stderr = capsys.readouterr().err
    assert "book.tif: only the first of its 12 pages" in stderr and "1 video" in stderr


@pytest.mark.parametrize("raw_name", [b"caf\xe9", b"\x1b[2Ja\nb.png", "a\u2028b\x9b.png".encode()])
def test_file_names_are_escaped_in_the_terminal_and_kept_in_json(run_detect, raw_name, capsys):
    name = os.fsdecode(raw_name)
    Path(name).write_bytes(encode_image(COLORS))
    Path(f"bad{name}").write_bytes(b"not an image")
    assert run_detect("--json", "out.jsonl", "--draw", "drawn", name, f"bad{name}") == 1
    assert [line["image"] for line in read_json_lines("out.jsonl")] == [name]
    assert Image.open(Path("drawn", name)).size == (72, 48)
    stdout, stderr = capsys.readouterr()
    assert (stdout.count("\n"), stderr.count("\n")) == (3, 2)
    assert (stdout + stderr).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        ({"map": 50, "thresholds": {"red": 0.9, "blue": 0.4}}, [], ["green", "blue"]),
        ({"red": 0.8, "green": 0.7}, ["--min_score", "0.1"], ["red", "blue"]),
        ({"Blue": 0.1, "pink": 0.2}, ["--classes", "blue,green"], ["green", "blue"]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_thresholds_by_class(run_detect, content, flags, expected, encoding):
    Path("thresholds.json").write_text(json.dumps(content), encoding)
    flags = [*flags, "--thresholds", "thresholds.json", "--json", "out.jsonl"]
    assert run_detect(*flags, "colors.png") == 0
    assert read_labels("out.jsonl") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("red: 0.5", "thresholds.json: Expecting value"),
        ("[0.5]", "holds no thresholds"),
        ('{"thresholds": {}}', "holds no thresholds"),
        ('{"red": 50}', "'red'=50"),
        ('{"red": "0,5"}', "'red'='0,5'"),
        ('{"red": NaN}', "'red'=nan"),
        ('{"cat": 0.5}', "the model's classes are 'red'"),
    ],
)
def test_invalid_thresholds_are_rejected(run_detect, content, message, capsys):
    Path("thresholds.json").write_text(content)
    assert run_detect("--thresholds", "thresholds.json", "colors.png") == 1
    assert message in capsys.readouterr().err


def test_misspelled_class_gets_a_suggestion(run_detect, capsys):
    assert run_detect("--classes", "gren", "colors.png") == 1
    assert "Did you mean 'green'?" in capsys.readouterr().err


def test_masks_are_written_as_rle():
    from pycocotools import mask as coco_mask

    tfrcnn.detect(ColorDetector(with_masks=True), "colors.png", json_path="out.jsonl")
    rle = read_json_lines("out.jsonl")[0]["detections"][0]["segmentation"]
    np.testing.assert_allclose(coco_mask.toBbox(rle), [2, 4, 18, 26], atol=1)


def test_function_takes_only_paths():
    with pytest.raises(tfrcnn.InputError, match="images in memory"):
        tfrcnn.detect(ColorDetector(), [Image.fromarray(COLORS)])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "at least one image"),
        (["--min_score", "50", "photos"], 2, "min_score"),
        (["absent.jpg"], 1, "'absent.jpg': no such file"),
        (["empty"], 1, "empty: it holds no image files"),
        (["--track", "photos"], 1, "--track needs a video"),
        (["--annotation_format", "yolo", "photos"], 1, "needs --write_annotations"),
        (["photos"], 1, "no model there"),
    ],
)
def test_invalid_arguments_keep_earlier_results(arguments, status, message, capsys):
    Path("empty").mkdir()
    tfrcnn.detect(ColorDetector(), "colors.png", json_path="out.jsonl")
    assert main(["detect", "--model", "nowhere", "--json", "out.jsonl", *arguments]) == status
    assert message in capsys.readouterr().err
    assert read_labels("out.jsonl") == ["red", "green"]
