import hashlib
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from data_prep import shards
from data_prep.output import open_staging_directory
from tests.data_prep.sources import (
    DOG,
    add_sample,
    add_voc_layout,
    create_noise_image,
    encode_image,
    format_voc_xml,
    write_file,
)
from tfrcnn import prepare
from tfrcnn.cli.prepare import main
from tfrcnn.data.records.reader import open_records
from tfrcnn.utils.errors import InputError


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out [1]"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_tensorflow_reads_the_shards(source, output, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 5000)
    add_voc_layout(source, "abcde", train="a\nb\nc\nd\ne")
    prepare(source, output)
    paths = sorted(output.glob("*.tfrecord"))
    assert [path.name for path in paths] == [f"train-0000{k}-of-00003.tfrecord" for k in range(3)]
    records = list(tf.data.TFRecordDataset(paths).as_numpy_iterator())
    assert len(records) == 5
    features = tf.train.Example.FromString(records[0]).features.feature
    image = (source / "JPEGImages/a.jpg").read_bytes()
    assert {key: getattr(f, f.WhichOneof("kind")).value[0] for key, f in features.items()} == {
        "image/encoded": image,
        "image/format": b"jpeg",
        "image/key/sha256": hashlib.sha256(image).hexdigest().encode(),
        "image/filename": b"JPEGImages/a.jpg",
        "image/source_id": b"a",
        "image/height": 40,
        "image/width": 60,
        "image/object/bbox/xmin": pytest.approx(10 / 60),
        "image/object/bbox/ymin": 5 / 40,
        "image/object/bbox/xmax": 30 / 60,
        "image/object/bbox/ymax": 20 / 40,
        "image/object/class/label": 1,
        "image/object/class/text": b"dog",
        "image/object/difficult": 0,
        "image/object/is_crowd": 0,
    }


def test_rerun_removes_only_its_stale_shards(source, output, tmp_path):
    add_voc_layout(source, "ab", train="a", val="b")
    prepare(source, output)
    foreign = {"notes.txt": b"mine", "test-00000-of-00001.tfrecord": b"user data"}
    for name, content in foreign.items():
        write_file(output / name, content)
    (source / "ImageSets/Main/val.txt").unlink()
    prepare(source, output)
    assert read_files(output) == read_files(prepare(source, tmp_path / "fresh").output) | foreign


@pytest.mark.parametrize(
    "name", ["label_map.pbtxt", "manifest.json", "train-00000-of-00001.tfrecord"]
)
def test_foreign_files_are_not_replaced(source, output, name):
    add_sample(source, "a")
    write_file(output / name, "{}")
    with pytest.raises(InputError, match=f"{name}.*not written by"):
        prepare(source, output)
    assert read_files(output) == {name: b"{}"}


def test_write_failure_leaves_output_unchanged(source, output, tmp_path, monkeypatch):
    add_sample(source, "a")
    before = read_files(prepare(source, output).output)

    def fail_write(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(shards, "frame_record", fail_write)
    for directory in (output, tmp_path / "new"):
        with pytest.raises(InputError, match=f"{re.escape(str(directory))}: No space"):
            prepare(source, directory)
    assert read_files(output) == before
    assert set(tmp_path.iterdir()) == {source, output}


def test_interrupted_swap_is_refused_until_rerun(source, output, monkeypatch):
    add_sample(source / "test", "a")
    prepare(source, output)
    (source / "test").rename(source / "train")

    def interrupt(path, missing_ok=False):
        if path.suffix == ".tfrecord":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", interrupt)
        prepare(source, output)
    with pytest.raises(InputError, match="did not finish"):
        open_records(output, "train")
    prepare(source, output)
    assert [path.name[:5] for path in output.glob("*.tfrecord")] == ["train"]


def test_concurrent_run_on_same_output_is_refused(source, output):
    add_sample(source, "a")
    with open_staging_directory(output), pytest.raises(InputError, match="another run"):
        prepare(source, output)


def test_label_map_of_earlier_output_does_not_restrict_classes(source):
    add_sample(source, "a")
    prepare(source, source)
    add_sample(source, "b", format_voc_xml([("cat", *DOG[1:])]))
    assert prepare(source, source).class_names == ["dog", "cat"]


def test_command_escapes_class_names_in_terminal_and_report(source, output, tmp_path, capsys):
    add_sample(source, "a", format_voc_xml([("[bold]&lt;script&gt;", *DOG[1:])]))
    report = tmp_path / "pages/report.html"
    assert main([f"--source={source}", f"--output={output}", f"--report={report}"]) == 0
    assert "[bold]<script>   1 (1)" in capsys.readouterr().out
    page = report.read_text()
    assert "<script>" not in page and "[bold]&lt;script&gt;" in page
    assert "inset: 12.5% 50.0% 50.0% 16.7%" in page


@pytest.mark.parametrize("flag", ["--val_share=20", "--report=a.xml", "--output=gs://b/c"])
def test_invalid_flag_is_named(source, output, flag, capsys):
    add_sample(source, "a")
    assert main([f"--source={source}", f"--output={output}", flag]) == 1
    assert flag.partition("=")[0] in capsys.readouterr().err


def test_help_does_not_import_tensorflow():
    command = [sys.executable, "-X", "importtime", "-m", "data_prep", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--skip_bad" in result.stdout and "tensorflow" not in result.stderr


def test_report_replaces_only_an_earlier_report(source, output, tmp_path):
    thin_image = encode_image(create_noise_image(width=4096, height=8))
    add_sample(source, "a", format_voc_xml([("dog", 1, 1, 99, 8)], (4096, 8)), thin_image)
    for _ in range(2):
        prepare(source, output, report=tmp_path / "report.html")
    with pytest.raises(InputError, match="would overwrite"):
        prepare(source, output, report=write_file(tmp_path / "index.html", "<!doctype html>"))
