import gc
import logging
import os
from pathlib import Path

import pytest

import tfrcnn
from tfrcnn.data.synthetic_shapes import generate_dataset

GPU_TEST_DIRECTORY = Path(__file__).parent / "gpu"
LOGICAL_GPU_MEGABYTES = 2048


def pytest_configure(config):
    """Sets up two devices, for the tests of distribution, before TensorFlow's first operation.

    The library chooses its kernels by the visible devices, so one process cannot test both kinds.
    It gets the GPU only if it runs nothing but the GPU tests.
    """
    config.addinivalue_line("markers", "gpu: needs a GPU; run with `pytest -m gpu`")
    paths = [Path(argument.partition("::")[0]).resolve() for argument in config.args]
    is_gpu_directory = paths and all(path.is_relative_to(GPU_TEST_DIRECTORY) for path in paths)
    if config.option.markexpr != "gpu" and not is_gpu_directory:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # for subprocesses too
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if hasattr(config, "workerinput"):  # each xdist worker has a core, on which more threads spin
        for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            os.environ.setdefault(name, "1")
    import tensorflow as tf

    [cpu], gpus = map(tf.config.list_physical_devices, ("CPU", "GPU"))
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    if len(gpus) == 1:
        halves = [tf.config.LogicalDeviceConfiguration(LOGICAL_GPU_MEGABYTES)] * 2
        tf.config.set_logical_device_configuration(gpus[0], halves)


def pytest_collection_modifyitems(items):
    import tensorflow as tf

    if not tf.config.get_visible_devices("GPU"):
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a GPU and `pytest -m gpu`"))


def pytest_collection_finish():
    """Tracing allocates many objects, and each garbage collection would scan all the imports."""
    gc.freeze()
    gc.set_threshold(200_000)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Records of drawn shapes: 14 images in `train` and 5 in `val`."""
    directory = tmp_path_factory.mktemp("shapes")
    generate_dataset(directory / "voc", {"train": 14, "val": 5})
    tfrcnn.prepare(directory / "voc", directory / "records")
    return directory / "records"


@pytest.fixture(autouse=True)
def reset_loggers():
    """Undoes what a command that ran in this process did to logging, so that `caplog` works."""
    yield
    for package in ("tfrcnn", "data_prep"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def proposed(shapes, tmp_path_factory):
    """The same records with proposals from Selective Search."""
    directory = tmp_path_factory.mktemp("proposed") / "records"
    tfrcnn.propose(shapes, directory)
    return directory
