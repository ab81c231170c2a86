"""Callbacks that save checkpoints, and the model that the other commands load."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from tfrcnn.checkpoint import model_directory
from tfrcnn.checkpoint.archive import CorruptArchiveError
from tfrcnn.models.serialization import get_model_metadata
from tfrcnn.training.callbacks.base import Callback, Logs
from tfrcnn.training.checkpoints import CheckpointStore, get_checkpoint_variables
from tfrcnn.training.distribution import is_chief
from tfrcnn.training.optimizer import OptimizerWrapper
from tfrcnn.training.state import TrainerState
from tfrcnn.training.validation_loop import ValidationLoop

logger = logging.getLogger(__name__)

LATEST_MODEL_DIRECTORY = "latest"


class Checkpointer(Callback):
    """Saves all that a run needs to resume, with the `run_metadata` that identifies it."""

    def __init__(
        self, model_dir: str, optimizer: OptimizerWrapper, run_metadata: Mapping[str, Any]
    ) -> None:
        self._store = CheckpointStore(model_dir)
        self._optimizer, self._run_metadata = optimizer, run_metadata

    def on_checkpoint(self, state: TrainerState, logs: Logs) -> None:
        metadata = {**get_model_metadata(self.model), **self._run_metadata}
        self._store.save(get_checkpoint_variables(self.model, self._optimizer), metadata, state)


class BestModelSaver(Callback):
    """Keeps the weights with the best validation mAP in `model.npz`, or the latest until then.

    It runs on every worker, since validating a stored model needs them all. Only the chief writes.

    Attributes:
        best_step: the step of the weights in `model.npz`.
        best_map: their mAP, or None if they were never validated.
    """

    def __init__(
        self,
        model_dir: str,
        optimizer: OptimizerWrapper,
        validation: ValidationLoop | None,
        validation_fingerprint: str | None,
    ) -> None:
        self.best_step = 0
        self.best_map: float | None = None
        self._model_dir, self._optimizer = model_dir, optimizer
        self._validation, self._validation_fingerprint = validation, validation_fingerprint

    def on_train_begin(self, state: TrainerState, logs: Logs) -> None:
        if not model_directory.is_model_directory(self._model_dir):
            return
        try:
            weights, metadata = model_directory.read_model(self._model_dir)
        except CorruptArchiveError:
            path = model_directory.get_model_path(self._model_dir)
            logger.warning("%s is corrupt and will be replaced.", path)
            return
        self.best_step, self.best_map = metadata.get("step", 0), metadata.get("map")
        if self.best_map is None:
            return
        if self._validation is None:
            logger.warning(
                "this run has no validation, so %s keeps its validated model of step %d. The "
                "latest weights go to the model directory %s.",
                self._model_dir,
                self.best_step,
                os.path.join(self._model_dir, LATEST_MODEL_DIRECTORY),
            )
        elif metadata.get("validation") != self._validation_fingerprint:
            self._revalidate(self._validation, weights)

    def on_checkpoint(self, state: TrainerState, logs: Logs) -> None:
        if self.best_map is None:
            self.best_step, directory = state.step, self._model_dir
        elif self._validation is None:
            directory = os.path.join(self._model_dir, LATEST_MODEL_DIRECTORY)
        else:
            return
        with self._optimizer.use_ema_weights():
            self._save_model(directory, step=state.step)

    def on_validation_end(self, state: TrainerState, logs: Logs) -> None:
        if self.best_map is None or logs["map"] >= self.best_map:
            self._save_best_model(state.step, logs["map"])
        logger.info(
            "step %d  validation mAP %.1f%% (%s), %s",
            state.step,
            100 * logs["map"],
            self.model.config.train.metric,
            "the best so far"
            if self.best_step == state.step
            else f"keeping step {self.best_step} with {self.best_map:.1%}",
        )

    def _revalidate(self, validation: ValidationLoop, weights: Mapping[str, Any]) -> None:
        """Validates the stored `weights`, whose mAP is from other data or another metric."""
        training_weights = self.model.get_weights()
        for name, weight in self.model.named_weights().items():
            weight.assign(weights[name])
        best_map = validation.run()["map"]
        self._save_best_model(self.best_step, best_map)
        self.model.set_weights(training_weights)
        logger.info(
            "The validation data or the metric changed. The best model, of step %d, now has "
            "mAP %.1f%%.",
            self.best_step,
            100 * best_map,
        )

    def _save_best_model(self, step: int, best_map: float) -> None:
        self.best_step, self.best_map = step, best_map
        self._save_model(
            self._model_dir, step=step, map=best_map, validation=self._validation_fingerprint
        )

    def _save_model(self, directory: str, **metadata: Any) -> None:
        if is_chief(self._optimizer.strategy):
            model_directory.save_model(self.model, directory, **metadata)
