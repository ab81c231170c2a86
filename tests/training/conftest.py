import shutil

import pytest

from tests.training import runs


@pytest.fixture(scope="package")
def reference_run(shapes, tmp_path_factory):
    """The model directory of an uninterrupted run on one device."""
    model_dir = tmp_path_factory.mktemp("reference_run")
    runs.train(shapes, model_dir, runs.SHALLOW)
    return model_dir


@pytest.fixture
def completed_run(reference_run, tmp_path):
    """A copy of the reference run that a test may change."""
    return shutil.copytree(reference_run, tmp_path / "run")


@pytest.fixture
def info_log(caplog):
    caplog.set_level("INFO", "tfrcnn")
    return caplog
