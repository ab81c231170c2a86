import json
import subprocess
import sys

import pytest

from tfrcnn.cli.__main__ import COMMANDS, main


@pytest.mark.parametrize("command", COMMANDS)
def test_help_needs_no_tensorflow(command):
    arguments = [sys.executable, "-X", "importtime", "-m", f"tfrcnn.cli.{command}", "--help"]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert f"tfrcnn {command}" in process.stdout and "--logtostderr" not in process.stdout
    assert "tensorflow" not in process.stderr


@pytest.mark.parametrize(
    "command_line, status, message",
    [
        ("trian", 2, "Did you mean 'train'"),
        ("train --data x", 2, "--model_dir"),
        ("train --data x --model_dir y --set oops", 2, "KEY=VALUE"),
        ("train --data x --model_dir y --set train.step=1", 1, "Did you mean 'train.steps'"),
        ("train --data x --model_dir y --set backbone.name=a\x1b[2J", 1, "a\\x1b[2j"),
        ("train --data missing --model_dir y", 1, "missing"),
    ],
)
def test_exit_status_and_message(command_line, status, message, capsys):
    assert main(command_line.split()) == status
    assert message in capsys.readouterr().err


def test_demo_trains_exports_and_detects(tmp_path, monkeypatch):
    monkeypatch.setattr("tfrcnn.api.demo.TRAIN_IMAGES", 20)
    monkeypatch.setattr("tfrcnn.api.demo.VAL_IMAGES", 8)
    assert main(["demo", f"--output={tmp_path}", "--minutes=0.1"]) == 0
    assert set(json.loads((tmp_path / "score.json").read_text())["classes"]) == {
        "circle",
        "square",
        "triangle",
    }
    assert (tmp_path / "export/1/saved_model.pb").exists()
    assert len(list((tmp_path / "pictures").iterdir())) == 8
