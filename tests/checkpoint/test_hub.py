"""Locating weights on disk and on the hub, whose client is replaced here."""

from unittest import mock

import huggingface_hub
import pytest
from huggingface_hub import errors

from tfrcnn.checkpoint import hub
from tfrcnn.utils.errors import InputError


@pytest.fixture
def download(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download := mock.Mock())
    return download


def create_http_error(error_class):
    return error_class("404 Client Error", response=mock.MagicMock())


def create_cache_miss(cause):
    error = errors.LocalEntryNotFoundError("An error happened while trying to locate the file")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error, cause",
    [
        (create_cache_miss(errors.OfflineModeIsEnabled()), "HF_HUB_OFFLINE is set"),
        (create_cache_miss(OSError("Name or service not known")), "Name or service not known"),
        (create_http_error(errors.RepositoryNotFoundError), "no such public repository"),
        (create_http_error(errors.GatedRepoError), "set HF_TOKEN"),
        (OSError(28, "No space left on device", "/cache/blob"), "No space left.*/cache/blob"),
    ],
)
def test_download_error_names_the_cause(error, cause, download):
    download.side_effect = error
    with pytest.raises(InputError, match=f"model.safetensors of owner/name .*{cause}"):
        hub.locate_weights("owner/name")


def test_repository_may_lack_safetensors_and_a_config(download, tmp_path):
    missing = create_http_error(errors.RemoteEntryNotFoundError)
    download.side_effect = [missing, tmp_path / "pytorch_model.bin", missing]
    assert hub.locate_weights("owner/name") == tmp_path / "pytorch_model.bin"
    assert hub.read_json("owner/name", "config.json") == {}


def test_local_file_or_directory_needs_no_download(download, tmp_path):
    with pytest.raises(InputError, match="has no model.safetensors or pytorch_model.bin"):
        hub.locate_weights(str(tmp_path))
    (weights := tmp_path / "model.safetensors").touch()
    (tmp_path / "config.json").write_text('{"depth": 18}', encoding="utf-8-sig")
    for source in (str(tmp_path), str(weights)):
        assert hub.locate_weights(source) == weights
        assert hub.read_json(source, "config.json") == {"depth": 18}
    download.assert_not_called()


def test_mistyped_keyword_gets_a_suggestion():
    with pytest.raises(InputError, match="neither a file nor a hub name.*Did you mean 'imagenet'"):
        hub.locate_weights("imagnet")
