"""What release cfbf0e3 stored gives the detections that it gave then."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfrcnn
import tfrcnn.models
from tfrcnn.data.records.reader import open_records

FIXTURES = Path(__file__).with_name("version_1")
EXPECTED = json.loads((FIXTURES / "detections.json").read_text())
PROPOSALS = np.array([[4, 4, 60, 50], [30, 20, 120, 90], [0, 40, 70, 95]], np.float32)
KERAS_FILES = {
    "faster_rcnn.keras": "run",
    "fast_rcnn.keras": "svm_run",
    "repeated_stride.keras": "repeated_stride_model",
}


@pytest.mark.parametrize("name", [*EXPECTED, "faster_rcnn.keras"])
def test_stored_model_gives_its_detections(name):
    expected = EXPECTED[KERAS_FILES.get(name, name)]
    proposals = [PROPOSALS] * len(expected) if name == "svm_run" else ()
    paths = [FIXTURES / image for image in expected]
    results = tfrcnn.load(FIXTURES / name).detect(paths, proposals=proposals)
    for actual, stored in zip(results, expected.values(), strict=True):
        assert_allclose(actual.scores, stored["scores"], atol=1e-5)
        # Scores that are equal within rounding may change places.
        for box, label in zip(stored["boxes"], stored["labels"], strict=True):
            distances = np.abs(actual.boxes - box).max(axis=1)
            assert distances[np.array(actual.labels) == label].min() < 0.01


@pytest.mark.parametrize(("file_name", "directory"), KERAS_FILES.items())
def test_keras_loads_the_weights_of_a_stored_file(file_name, directory, tmp_path):
    model = keras.saving.load_model(FIXTURES / file_name)
    model.save(tmp_path / "new.keras")
    with np.load(FIXTURES / directory / "model.npz") as expected:
        for loaded in (model, keras.saving.load_model(tmp_path / "new.keras")):
            assert loaded.config.pooling.legacy_levels
            assert {*loaded.named_weights(), "facts.json"} == set(expected)
            for name, weight in loaded.named_weights().items():
                np.testing.assert_array_equal(weight, expected[name])


def test_stored_config_keeps_its_values_and_its_semantics():
    config = tfrcnn.load_config(FIXTURES / "config.yaml")
    assert (config.optimizer.average_decay, config.pyramid.strides) == (0.9, (4, 8))
    assert (config.image.high_bit_depth, config.pooling.legacy_levels) == ("high_byte", True)
    assert not config.image.adapt_to_objects


@pytest.mark.parametrize("name", ["records", "records_with_proposals"])
def test_stored_records_open_with_all_their_boxes(name):
    manifest = json.loads((FIXTURES / name / "manifest.json").read_text())
    for split, counts in manifest["splits"].items():
        records = open_records(FIXTURES / name, split)
        assert list(records.class_names) == manifest["classes"]
        assert len(records) == counts["images"]
        assert sum(len(annotation.boxes) for annotation in records.annotations) == counts["boxes"]
