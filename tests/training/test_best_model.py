"""Which weights `model.npz` keeps, and early stopping."""

import shutil

import pytest
from numpy.testing import assert_array_equal

import tfrcnn
from tests.training import runs
from tests.training.runs import SHALLOW
from tfrcnn.checkpoint.model_directory import read_model

OVERRIDES = SHALLOW | {"train.validate_every": 2}
KERNEL = "rpn/conv/kernel"


@pytest.fixture(scope="module")
def best_at_step_4(shapes, tmp_path_factory):
    with runs.mock_validation(0.2, 0.6, 0.4):
        return runs.train(shapes, tmp_path_factory.mktemp("best_at_step_4"), OVERRIDES)


@pytest.fixture
def model_dir(best_at_step_4, tmp_path):
    return shutil.copytree(best_at_step_4.model_dir, tmp_path / "run")


def test_result_describes_the_best_model(best_at_step_4):
    result, metadata = best_at_step_4, read_model(best_at_step_4.model_dir)[1]
    assert (result.steps, result.best_step, result.map, result.stopped_early) == (6, 4, 0.6, False)
    assert (metadata["step"], metadata["map"]) == (4, 0.6)
    assert [row["map"] for row in result.history if "map" in row] == [0.2, 0.6, 0.4]


def test_saved_model_has_ema_weights(reference_run):
    arrays, (weights, _) = runs.read_latest_arrays(reference_run), read_model(reference_run)
    assert_array_equal(weights[KERNEL], arrays[f"average/{KERNEL}"])
    assert (weights[KERNEL] != arrays[f"model/{KERNEL}"]).any()


@pytest.mark.parametrize(
    "overrides, options, maps, expected_step",
    [
        ({}, {"val_split": "train"}, (0.3, 0.1), 4),
        ({}, {"val_split": "train"}, (0.1, 0.3), 6),
        ({"train.metric": "voc12"}, {}, (0.3, 0.1), 4),
    ],
)
def test_best_model_is_revalidated_after_validation_changes(
    overrides, options, maps, expected_step, shapes, best_at_step_4, model_dir
):
    with runs.mock_validation(*maps):
        result = runs.train(shapes, model_dir, OVERRIDES | overrides, **options)
    weights, metadata = read_model(model_dir)
    assert (result.best_step, metadata["step"], metadata["map"]) == (*[expected_step] * 2, 0.3)
    expected = read_model(best_at_step_4.model_dir)[0][KERNEL]
    if expected_step == 6:
        expected = runs.read_latest_arrays(model_dir)[f"average/{KERNEL}"]
    assert_array_equal(weights[KERNEL], expected)
    runs.assert_equal_checkpoints(model_dir, best_at_step_4.model_dir)


def test_best_model_is_kept_without_validation(shapes, model_dir, caplog):
    expected = (model_dir / "model.npz").read_bytes()
    runs.train(shapes, model_dir, OVERRIDES, val_split=[])
    assert (model_dir / "model.npz").read_bytes() == expected
    assert read_model(model_dir / "latest")[1]["step"] == 6
    assert "keeps its validated model of step 4" in caplog.text


def test_early_stopping_counts_across_resumptions_on_a_remote_file_system(shapes):
    overrides = OVERRIDES | {"train.steps": 100, "train.early_stopping_rounds": 2}
    for maps in [(0.2, 0.6, 0.6, 0.5), (0.5,)]:  # a tie is no improvement
        with runs.mock_validation(*maps):
            result = runs.train(shapes, "ram://early_stopping", overrides)
        assert (result.steps, result.map, result.stopped_early) == (8, 0.6, True)


def test_early_stopping_requires_validation(shapes, tmp_path):
    with pytest.raises(tfrcnn.ConfigError, match="early_stopping_rounds needs validation"):
        runs.train(shapes, tmp_path, {"train.early_stopping_rounds": 2}, val_split=[])
