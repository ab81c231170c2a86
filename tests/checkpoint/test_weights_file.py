"""Weights files give PyTorch's values without PyTorch, and never run code."""

import argparse
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.torch
from numpy.testing import assert_array_equal

from tests.peer import torch
from tfrcnn.checkpoint.weights_file import read_weights_file
from tfrcnn.utils.errors import DataError

SAVERS = {
    "zip": torch.save,
    "protocol_4": lambda content, path: torch.save(content, path, pickle_protocol=4),
    "legacy": lambda content, path: torch.save(content, path, _use_new_zipfile_serialization=False),
    "safetensors": safetensors.torch.save_file,
}
PICKLE_FORMATS = ["zip", "protocol_4", "legacy"]


def assert_reads_as(path, expected):
    actual = read_weights_file(path)
    assert actual.keys() == expected.keys()
    for key, tensor in expected.items():
        assert_array_equal(actual[key].astype(np.float64), tensor.detach().double(), strict=True)


@pytest.mark.parametrize("file_format", SAVERS)
def test_reads_each_dtype_whatever_the_suffix(file_format, tmp_path):
    values = torch.arange(-6, 6).reshape(3, 4) / 4
    dtypes = ["float64", "float32", "float16", "bfloat16", "int64", "int32", "int8", "bool"]
    tensors = {name: values.to(getattr(torch, name)) for name in dtypes}
    SAVERS[file_format](tensors, tmp_path / "weights.download")
    assert_reads_as(tmp_path / "weights.download", tensors)


@pytest.mark.parametrize("file_format", PICKLE_FORMATS)
def test_reads_views_of_shared_storage(file_format, tmp_path):
    values = torch.arange(120.0).reshape(2, 3, 4, 5)
    tensors = {
        "channels_last": values.to(memory_format=torch.channels_last),
        "transposed": values.transpose(0, 3),
        "sliced": values[1:, ::2, 1:3],
        "expanded": values[0, 0, 0].expand(3, 5),
        "scalar": values[1, 2, 3, 4],
        "empty": torch.zeros(0, 3),
        "parameter": torch.nn.Parameter(values),
    }
    SAVERS[file_format](tensors, tmp_path / "weights.pth")
    assert_reads_as(tmp_path / "weights.pth", tensors)


@pytest.mark.parametrize("file_format", PICKLE_FORMATS)
@pytest.mark.parametrize(
    "entry, prefix", [("model", "module."), ("state_dict", "model."), ("net", "_orig_mod.module.")]
)
def test_reads_the_state_dict_of_a_training_checkpoint(file_format, entry, prefix, tmp_path):
    network = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.SGD(network.parameters())
    checkpoint = {
        "model_state": "not a state dict",
        entry: network.state_dict(prefix=prefix),
        "optimizer": optimizer.state_dict(),
        "lr_scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 3]).state_dict(),
        "args": argparse.Namespace(output=tmp_path, device=torch.device("cpu")),
        "history": [np.float64(0.5), np.arange(3), {1, 2}],
    }
    SAVERS[file_format](checkpoint, tmp_path / "checkpoint.pth")
    assert_reads_as(tmp_path / "checkpoint.pth", network.state_dict())


@pytest.mark.parametrize("file_format", PICKLE_FORMATS)
def test_does_not_call_functions_that_the_pickle_names(file_format, tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    tensors = {"bias": torch.ones(2)}
    SAVERS[file_format]({"model": tensors, "hook": CreatesDirectory()}, tmp_path / "weights.pth")
    assert_reads_as(tmp_path / "weights.pth", tensors)
    assert not (tmp_path / "created").exists()


def test_does_not_import_torch(tmp_path):
    torch.save({"bias": torch.ones(2)}, path := tmp_path / "weights.pth")
    script = (
        "import pathlib, sys; from tfrcnn.checkpoint.weights_file import read_weights_file;"
        "read_weights_file(pathlib.Path(sys.argv[1])); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


@pytest.mark.parametrize("file_format", SAVERS)
def test_refuses_a_truncated_file(file_format, tmp_path):
    SAVERS[file_format]({"bias": torch.ones(50)}, path := tmp_path / "weights.pth")
    content = path.read_bytes()
    for length in [*range(0, len(content), 13), len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(DataError, match="weights.pth .* Download or save it again"):
            read_weights_file(path)


def write_other_archive(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", "{}")


@pytest.mark.parametrize(
    "write, message",
    [
        (lambda path: None, "is not a file"),
        (lambda path: path.write_text("<!DOCTYPE html>"), "starts with b'<!DOCTYPE html>'"),
        (lambda path: path.write_bytes(pickle.dumps({"a": 1})), "torch.save did not write"),
        (write_other_archive, "not a state dict"),
        (lambda path: torch.save(torch.nn.Linear(1, 1), path), "holds more than weights"),
        (lambda path: torch.save({"epoch": 3}, path), "is not a state dict"),
    ],
)
def test_refuses_other_content(write, message, tmp_path):
    write(tmp_path / "weights.pth")
    with pytest.raises(DataError, match=message):
        read_weights_file(tmp_path / "weights.pth")
