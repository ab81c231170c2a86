import os

import pytest
import tensorflow as tf

from tfrcnn import InputError
from tfrcnn.utils.outputs import OutputGuard, open_atomically, write_atomically
from tfrcnn.utils.text import escape_text


def is_own_output(header):
    return header.startswith(b"ours")


@pytest.mark.parametrize("content", [None, b"", b"ours, from an earlier run"])
def test_guard_accepts_a_new_an_empty_and_an_earlier_output(content, tmp_path):
    path = tmp_path / "output"
    if content is not None:
        path.write_bytes(content)
    OutputGuard().check_file(path, "--json", is_own_output)
    write_atomically(path, "new")
    assert path.read_text() == "new" and os.listdir(tmp_path) == ["output"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("photo.jpg", "would overwrite"),
        ("symlink", "also an input"),
        ("hard_link", "also an input"),
        ("other_output", "another output"),
        (".", "is a directory"),
        ("photo.jpg/output", "is a file"),
    ],
)
def test_guard_refuses_other_files_under_any_name(name, message, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(b"\xff\xd8")
    (source := tmp_path / "input").write_bytes(b"ours, but an input now")
    (tmp_path / "symlink").symlink_to(source)
    (tmp_path / "hard_link").hardlink_to(source)
    guard = OutputGuard([source])
    guard.check_file(tmp_path / "other_output", "--report", is_own_output)
    with pytest.raises(InputError, match=f"--json.*{message}"):
        guard.check_file(tmp_path / name, "--json", is_own_output)


def test_failed_write_names_the_path_and_keeps_the_old_file(tmp_path):
    write_atomically(path := tmp_path / "output", "old")
    with pytest.raises(InputError, match="output: No space"), open_atomically(path) as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["output"]


def test_atomic_write_to_a_remote_file_system():
    write_atomically("ram://directory/output", "text")
    assert tf.io.read_file("ram://directory/output") == b"text"


def test_control_characters_and_undecodable_bytes_are_escaped():
    assert escape_text(os.fsdecode(b"\x1b[2J\n\xe9 ") + "кіт") == "\\x1b[2J\\n\\udce9 кіт"
