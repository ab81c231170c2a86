"""Shows a run: a progress bar in a terminal or a notebook, and log lines elsewhere."""

import logging
from datetime import timedelta

from rich.progress import BarColumn, TaskProgressColumn, TextColumn

from tfrcnn.training.callbacks.base import Callback, Logs
from tfrcnn.training.callbacks.step_window import StepWindow
from tfrcnn.training.state import TrainerState
from tfrcnn.utils.progress import create_progress

logger = logging.getLogger(__name__)

BAR_WIDTH = 12


class ProgressLogger(Callback):
    """Reports the step, the loss, the speed, the remaining time and the latest mAP."""

    def __init__(self) -> None:
        description = TextColumn("{task.description}", markup=False)
        self._bar = create_progress(
            BarColumn(BAR_WIDTH), TaskProgressColumn(), description, transient=False
        )
        self._task = self._bar.add_task("starting", total=1)
        self._window = StepWindow()
        self._status = ""
        self._first_step: tuple[float, float] | None = None  # seconds and progress at its end

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def on_train_begin(self, state: TrainerState, logs: Logs) -> None:
        self._status = f"step {state.step}"
        self._bar.start()

    def on_train_batch_end(self, state: TrainerState, logs: Logs) -> None:
        self._first_step = self._first_step or (state.seconds, state.progress)
        self._window.add(logs)
        loss = self._window.compute_mean_losses()["loss"]
        speed = self._window.compute_images_per_second(self.model.config.train.batch_size)
        self._status = f"step {state.step}  loss {loss:.3f}  {speed:.1f} images/s"
        if remaining_seconds := round(self._estimate_remaining_seconds(state)):
            self._status += f"  {timedelta(seconds=remaining_seconds)} left"
        self._update_bar(state)
        if self._window.is_full:
            self.on_checkpoint(state, logs)

    def on_checkpoint(self, state: TrainerState, logs: Logs) -> None:
        if self._window and self._bar.disable:
            _total, *terms = self._window.compute_mean_losses().items()
            formatted_terms = ", ".join(f"{name} {value:.2f}" for name, value in terms)
            logger.info("%3.0f%% %s  (%s)", 100 * state.progress, self._status, formatted_terms)
        self._window.clear()

    def on_validation_end(self, state: TrainerState, logs: Logs) -> None:
        self._update_bar(state)

    def _update_bar(self, state: TrainerState) -> None:
        latest_map = f"  mAP {state.validation_maps[-1]:.1%}" if state.validation_maps else ""
        description = self._status + latest_map
        self._bar.update(self._task, completed=state.progress, description=description)

    def _estimate_remaining_seconds(self, state: TrainerState) -> float:
        """Extrapolates from the end of the first step, since that one includes tracing."""
        if minutes := self.model.config.train.minutes:
            return max(60 * minutes - state.seconds, 0)
        seconds, progress = self._first_step or (0, 0)
        if state.progress <= progress:
            return 0
        return (state.seconds - seconds) / (state.progress - progress) * (1 - state.progress)
