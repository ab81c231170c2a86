"""Fine-tunes the bundled detector on a GPU, and evaluates it through each inference path."""

import pytest

import tfrcnn
from tfrcnn.data.synthetic_shapes import generate_dataset

pytestmark = pytest.mark.gpu

OVERRIDES = {
    "image.min_size": 256,
    "image.max_size": 256,
    "augment.scales": [1],
    "train.steps": 300,
    "train.batch_size": 8,
    "train.validate_every": 300,
    "train.xla": True,
}
MAP_TOLERANCE = 0.03


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shapes")
    generate_dataset(directory / "voc", {"train": 96, "val": 40})
    tfrcnn.prepare(directory / "voc", directory / "records")
    return directory / "records"


@pytest.fixture(scope="module")
def result(records, tmp_path_factory):
    model_dir = tmp_path_factory.mktemp("run")
    options = {"overrides": OVERRIDES, "init_from": "voc", "strategy": "one_device"}
    return tfrcnn.train(None, records, model_dir, **options)


def test_training_learns(result):
    assert result.map > 0.7


@pytest.mark.parametrize("overrides", [{}, {"train.xla": False, "precision": "float32"}])
def test_evaluation_equals_validation(records, result, overrides):
    evaluation = tfrcnn.evaluate(records, result.model_dir, overrides=overrides)
    assert evaluation.map == pytest.approx(result.map, abs=MAP_TOLERANCE)


@pytest.mark.parametrize("options", [{}, {"xla": True, "float16": True}])
def test_export_equals_validation(records, result, tmp_path, options):
    version = tfrcnn.export(result.model_dir, tmp_path / "export", device="gpu", **options)
    assert tfrcnn.evaluate(records, version).map == pytest.approx(result.map, abs=MAP_TOLERANCE)
