import json
from pathlib import Path

import pytest

import tfrcnn
from tests.shared_data import shared_data
from tests.tiny import tiny_model
from tfrcnn import bundled
from tfrcnn.api.train import select_config
from tfrcnn.checkpoint.model_directory import read_config, save_model
from tfrcnn.cli.__main__ import main
from tfrcnn.training.lr_schedule import compute_total_steps


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.delattr("tfrcnn.checkpoint.hub.download_file")
    monkeypatch.chdir(tmp_path)


def test_file_is_at_most_15_megabytes():
    assert Path(bundled.DIRECTORY, "model.npz").stat().st_size <= 15e6


def test_detect_needs_no_model():
    image = shared_data("voc2007") / "JPEGImages/000012.jpg"  # one car, at 156 97 351 270
    assert main(["detect", "--json=detections.jsonl", str(image)]) == 0
    [detection] = json.loads(Path("detections.jsonl").read_text())["detections"]
    assert detection["label"] == "car" and detection["box"] == pytest.approx(
        [155, 96, 351, 270], abs=20
    )


def test_map_matches_the_model_card():
    tfrcnn.prepare(shared_data("voc2007"), "records")
    actual = 100 * tfrcnn.evaluate("records", tfrcnn.load()).map
    card = Path(bundled.DIRECTORY, "README.md").read_text()
    assert actual == pytest.approx(float(card.split(" mAP")[0].split("*")[-1]), abs=0.2)


def test_local_model_named_voc_takes_precedence_but_a_data_set_does_not():
    Path("voc").mkdir()
    assert "aeroplane" in tfrcnn.load("voc").class_names
    save_model(tiny_model(), "voc")
    assert tfrcnn.load("voc").class_names == ("cat", "dog")
    assert "aeroplane" in tfrcnn.load().class_names


def test_fine_tuning_takes_its_config_but_not_its_duration():
    config = select_config(None, None, init_from="voc")
    assert config.anchors == read_config("voc").anchors
    assert compute_total_steps(config.train, 50) < compute_total_steps(config.train, 50_000)


def test_high_bit_depth_images_are_stretched():
    assert read_config("voc").image.high_bit_depth == "stretch"
