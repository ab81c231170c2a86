import functools
import hashlib
import http.server
import tarfile
import threading

import pytest

from data_prep import download
from tests.data_prep.sources import add_voc_layout, write_file
from tfrcnn import prepare
from tfrcnn.utils.errors import InputError


@pytest.fixture
def serve_archive(tmp_path, monkeypatch):
    """Two archives on a loopback server, instead of the official ones."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    directory = tmp_path / "served"
    directory.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        archives = {}
        monkeypatch.setattr(download, "ARCHIVES", {"voc2007": archives})

        def serve(name, content, arcname="VOCdevkit/VOC2007"):
            with tarfile.open(directory / name, "w") as tar:
                tar.add(content, arcname)
            checksum = hashlib.sha256((directory / name).read_bytes()).hexdigest()
            archives[f"http://127.0.0.1:{server.server_port}/{name}"] = checksum

        for split, stem in [("trainval", "a"), ("test", "b")]:
            add_voc_layout(tmp_path / split, stem, **{split: stem})
            serve(f"{split}.tar", tmp_path / split)
        yield serve
        server.shutdown()


def prepare_voc2007(tmp_path):
    return prepare("voc2007", tmp_path / "records", download_dir=tmp_path / "cache")


def test_archives_are_downloaded_once_and_merged(serve_archive, tmp_path):
    assert list(prepare_voc2007(tmp_path).splits) == ["trainval", "test"]
    (tmp_path / "served/test.tar").unlink()
    assert list(prepare_voc2007(tmp_path).splits) == ["trainval", "test"]


def test_wrong_checksum_keeps_only_valid_archive(serve_archive, tmp_path):
    write_file(tmp_path / "served/test.tar", "a login page")
    with pytest.raises(InputError, match="test.tar: wrong checksum"):
        prepare_voc2007(tmp_path)
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["trainval.tar"]


def test_mirror_copy_replaces_failed_download(serve_archive, tmp_path):
    (tmp_path / "served/test.tar").rename(tmp_path / "mirror.tar")
    with pytest.raises(InputError, match="404.*mirror"):
        prepare_voc2007(tmp_path)
    (tmp_path / "mirror.tar").rename(tmp_path / "cache/test.tar")
    assert "test" in prepare_voc2007(tmp_path).splits


def test_archive_member_outside_directory_is_refused(serve_archive, tmp_path):
    serve_archive("extra.tar", write_file(tmp_path / "note", "text"), "../../escaped")
    with pytest.raises(InputError, match="cannot be unpacked safely"):
        prepare_voc2007(tmp_path)
    assert not list(tmp_path.rglob("escaped")) and not (tmp_path / "cache/voc2007").exists()
