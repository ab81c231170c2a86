"""The checkpoints of a model directory, and the lock on that directory."""

import dataclasses
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import filelock
import numpy as np
import tensorflow as tf

from tfrcnn.checkpoint.archive import CorruptArchiveError, read_archive, write_archive
from tfrcnn.checkpoint.model_directory import is_model_directory
from tfrcnn.config import Config
from tfrcnn.config.migrations import migrate_config
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.training.optimizer import OptimizerWrapper
from tfrcnn.training.state import TrainerState
from tfrcnn.utils.errors import TrainingError
from tfrcnn.utils.text import format_names

logger = logging.getLogger(__name__)

MAX_TO_KEEP = 2
_CHECKPOINT_NAME = re.compile(r"step-\d+\.npz")
# What a killed process leaves of an atomic write.
_PARTIAL_NAME = re.compile(r"(step-\d+|model)\.npz.*\.partial")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """The contents of a checkpoint file. `metadata` includes the model's."""

    arrays: dict[str, np.ndarray]
    metadata: dict[str, Any]

    @property
    def config(self) -> Config:
        return migrate_config(self.metadata["config"])

    @property
    def state(self) -> TrainerState:
        return TrainerState(**self.metadata["position"])


class CheckpointStore:
    """The files `checkpoints/step-N.npz` of a model directory."""

    def __init__(self, model_dir: str | os.PathLike[str]) -> None:
        self.model_dir = os.fspath(model_dir)
        self._directory = os.path.join(model_dir, "checkpoints")

    def has_checkpoint(self) -> bool:
        return bool(_list_files(self._directory, _CHECKPOINT_NAME))

    def save(
        self, arrays: Mapping[str, Any], metadata: dict[str, Any], state: TrainerState
    ) -> None:
        """Writes a checkpoint, and only then removes older ones."""
        path = os.path.join(self._directory, f"step-{state.step:09d}.npz")
        position = dataclasses.asdict(state) | {"stop_training": False}
        write_archive(path, arrays, metadata | {"position": position})
        paths = _list_files(self._directory, _CHECKPOINT_NAME)
        for stale_path in [
            *paths[: paths.index(path) + 1][:-MAX_TO_KEEP],
            *_list_files(self._directory, _PARTIAL_NAME),
            *_list_files(self.model_dir, _PARTIAL_NAME),
        ]:
            tf.io.gfile.remove(stale_path)

    def read_latest(self, with_arrays: bool = True) -> Checkpoint | None:
        """Returns the latest valid checkpoint, or None if the directory holds no run."""
        paths = _list_files(self._directory, _CHECKPOINT_NAME)
        for path in reversed(paths):
            try:
                return Checkpoint(*read_archive(path, with_arrays))
            except CorruptArchiveError:
                logger.warning("%s is corrupt; trying the previous checkpoint.", path)
        if paths or is_model_directory(self.model_dir):
            raise TrainingError(
                f"{self.model_dir} has no usable checkpoint to resume, and is left unchanged. "
                "Choose another --model_dir; --init_from transfers a model's weights."
            )
        return None


def get_checkpoint_variables(
    model: GeneralizedRCNN, optimizer: OptimizerWrapper
) -> dict[str, tf.Variable]:
    """Returns every variable of a run by its key in a checkpoint."""
    weights = {f"model/{name}": weight for name, weight in model.named_weights().items()}
    return weights | optimizer.named_variables()


def restore_variables(
    checkpoint: Checkpoint, model: GeneralizedRCNN, optimizer: OptimizerWrapper, model_dir: str
) -> None:
    """Moves the checkpoint's arrays into the variables, which frees their memory."""
    variables = get_checkpoint_variables(model, optimizer)
    checkpoint.arrays.pop("optimizer/learning_rate", None)  # version 1 stored it, unused
    shapes, stored_shapes = (
        {(key, tuple(value.shape)) for key, value in values.items()}
        for values in (variables, checkpoint.arrays)
    )
    if mismatches := sorted({key for key, _ in shapes ^ stored_shapes}):
        raise TrainingError(
            f"{model_dir} holds a run of another model, which differs in "
            f"{format_names(mismatches, max_count=3)}. Pass the backbone and the RoI heads that "
            "started it, or choose another --model_dir."
        )
    for key, variable in variables.items():
        variable.assign(checkpoint.arrays.pop(key))


@contextmanager
def lock_model_directory(model_dir: str) -> Iterator[None]:
    """Creates the directory and locks it. The lock ends with the process, even after SIGKILL."""
    try:
        tf.io.gfile.makedirs(model_dir)
    except tf.errors.OpError as error:
        raise TrainingError(f"cannot use {model_dir} as --model_dir: {error.message}") from None
    if "://" in model_dir:  # object stores have no locks
        yield
        return
    try:
        lock = filelock.FileLock(os.path.join(model_dir, ".lock")).acquire(blocking=False)
    except filelock.Timeout:
        raise TrainingError(
            f"another run is training in {model_dir}. Stop it, or choose another --model_dir."
        ) from None
    with lock:
        yield


def _list_files(directory: str, name_pattern: re.Pattern[str]) -> list[str]:
    names = tf.io.gfile.listdir(directory) if tf.io.gfile.isdir(directory) else []
    return [os.path.join(directory, name) for name in sorted(filter(name_pattern.fullmatch, names))]
