"""One model, one export and one server for all tests of this directory."""

from pathlib import Path

import pytest

import tfrcnn
from tests.inference.fakes import ColorDetector
from tests.tiny import tiny_model
from tfrcnn.checkpoint.model_directory import save_model
from tfrcnn.cli.__main__ import main


@pytest.fixture(scope="session")
def keras_model():
    return tiny_model(class_names=("cat", 'the "dog"', "кіт"))


@pytest.fixture(scope="session")
def model_dir(keras_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    save_model(keras_model, str(directory))
    return directory


@pytest.fixture(scope="session")
def version(model_dir, tmp_path_factory):
    """Version 10 of an export, beside an older version and an unrelated directory."""
    base_directory = tmp_path_factory.mktemp("exports") / "it's my $base"
    (base_directory / "9").mkdir(parents=True)
    (base_directory / "2027-notes").mkdir()
    return Path(tfrcnn.export(model_dir, base_directory))


@pytest.fixture(scope="session")
def checkpoint(model_dir):
    return tfrcnn.load(model_dir)


@pytest.fixture(scope="session")
def export(version):
    return tfrcnn.load(version.parent)


@pytest.fixture(scope="session")
def url(export):
    with tfrcnn.serve(export, port=0) as server:
        yield server.url


@pytest.fixture(scope="session")
def client(url):
    return tfrcnn.load(url)


@pytest.fixture
def run_detect(tmp_path, monkeypatch):
    """Runs `tfrcnn detect` with a ColorDetector in an empty directory, and returns its status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tfrcnn.api.detect.load", lambda *_, **__: ColorDetector())
    return lambda *arguments: main(["detect", *map(str, arguments)])
