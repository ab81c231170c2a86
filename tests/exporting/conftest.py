"""One model and one SavedModel for all tests here."""

from pathlib import Path

import pytest

import tfrcnn
from tests.exporting.models import CASCADE_WITH_MASKS, EagerDetector, create_model


@pytest.fixture(scope="session")
def model():
    return create_model()


@pytest.fixture(scope="session")
def model_detector(model):
    return EagerDetector(model)


@pytest.fixture(scope="session")
def mask_model():
    return create_model(CASCADE_WITH_MASKS)


@pytest.fixture(scope="session")
def mask_model_detector(mask_model):
    return EagerDetector(mask_model)


@pytest.fixture(scope="session")
def version_directory(model, tmp_path_factory):
    """Version 10, beside an older version and a directory that is not a version."""
    base_directory = tmp_path_factory.mktemp("exports") / "it's my $base"
    (base_directory / "9").mkdir(parents=True)
    (base_directory / "2027-notes").mkdir()
    return Path(tfrcnn.export(model, base_directory))


@pytest.fixture(scope="session")
def export_detector(version_directory):
    return tfrcnn.load(version_directory.parent)
