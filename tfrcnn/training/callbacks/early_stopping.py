"""Early stopping on the validation mAP."""

import logging

from tfrcnn.training.callbacks.base import Callback, Logs
from tfrcnn.training.state import TrainerState

logger = logging.getLogger(__name__)


class EarlyStopping(Callback):
    """Stops the run after `rounds` consecutive validations that do not raise the best mAP."""

    def __init__(self, rounds: int) -> None:
        self._rounds = rounds

    def on_validation_end(self, state: TrainerState, logs: Logs) -> None:
        maps = state.validation_maps
        rounds_since_best = len(maps) - 1 - maps.index(max(maps))
        if rounds_since_best >= self._rounds and state.progress < 1:
            logger.info("Early stopping: no higher mAP in %d validation(s).", rounds_since_best)
            state.stop_training = True
