"""Means over the steps between two log entries."""

from collections import Counter

from tfrcnn.training.callbacks.base import Logs

LOG_INTERVAL_SECONDS = 15


class StepWindow:
    """Accumulates the logs of `on_train_batch_end`. Its length is the number of steps."""

    def __init__(self) -> None:
        self.learning_rate = 0.0
        self.clear()

    def __len__(self) -> int:
        return self._step_count

    @property
    def is_full(self) -> bool:
        return self._seconds >= LOG_INTERVAL_SECONDS

    def clear(self) -> None:
        self._loss_sums: Counter[str] = Counter()
        self._step_count, self._seconds = 0, 0.0

    def add(self, logs: Logs) -> None:
        losses = dict(logs)
        self.learning_rate = losses.pop("learning_rate")
        self._seconds += losses.pop("step_seconds")
        self._loss_sums.update(losses)
        self._step_count += 1

    def compute_mean_losses(self) -> dict[str, float]:
        """Returns "loss", then its terms."""
        return {name: total / self._step_count for name, total in self._loss_sums.items()}

    def compute_images_per_second(self, batch_size: int) -> float:
        return self._step_count * batch_size / self._seconds
