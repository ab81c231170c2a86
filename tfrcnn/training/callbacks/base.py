"""The base class of callbacks."""

from typing import Any

from tfrcnn.models import GeneralizedRCNN
from tfrcnn.training.state import TrainerState

type Logs = dict[str, Any]


class Callback:
    """Hooks that `tfrcnn.train` calls, on every worker and in every stage of a recipe.

    Each takes the run's `TrainerState` and a dict of logs. Setting `state.stop_training` ends the
    run as if its schedule were complete: it saves, validates and returns.

    Attributes:
        model: the model in training, set before `on_train_begin`.
    """

    model: GeneralizedRCNN

    def on_train_begin(self, state: TrainerState, logs: Logs) -> None:
        """Called before the first step. `state.step` is above 0 if the run resumes."""

    def on_train_batch_end(self, state: TrainerState, logs: Logs) -> None:
        """Called after each step, with "loss", its terms, "learning_rate" and "step_seconds"."""

    def on_checkpoint(self, state: TrainerState, logs: Logs) -> None:
        """Called every `train.checkpoint_every` steps, before each validation, and at the end."""

    def on_validation_end(self, state: TrainerState, logs: Logs) -> None:
        """Called with "map", and "ap/NAME" for each class. The model has its EMA weights."""

    def on_train_end(self, state: TrainerState, logs: Logs) -> None:
        """Called with the latest logs once the run is complete, but not after an interrupt."""
