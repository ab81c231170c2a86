"""The training loop."""

import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from tfrcnn.data.loader import create_training_dataset
from tfrcnn.data.records.reader import Records
from tfrcnn.data.user_transform import Transform
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.models.precision import uses_xla
from tfrcnn.training import distribution
from tfrcnn.training.callbacks import Callback, Logs
from tfrcnn.training.feature_cache import FeatureCache
from tfrcnn.training.interruption import defer_signals
from tfrcnn.training.lr_schedule import TimeBudgetSchedule, compute_total_steps
from tfrcnn.training.optimizer import OptimizerWrapper
from tfrcnn.training.state import TrainerState
from tfrcnn.training.train_step import StepResult, TrainStep
from tfrcnn.training.validation_loop import ValidationLoop
from tfrcnn.utils.errors import TrainingError
from tfrcnn.utils.text import format_names

logger = logging.getLogger(__name__)

ESTIMATED_SAVE_SECONDS = 2.0


class Trainer:
    """Trains a model from `state` to the end of its schedule, and calls the callbacks.

    Args:
        model: the model to train.
        optimizer: its optimizer, which also gives the distribution strategy.
        records: the training data.
        state: where to start. The trainer updates it.
        validation: the validation loop, if any.
        callbacks: called in this order.
        transform: a user's augmentation.
        feature_cache: gives the batches the frozen backbone's features instead of pixels.
        overlap_steps: launch each step before reading the result of the previous one, so that
            the device never idles. In `on_train_batch_end`, the weights are then a step ahead.
    """

    def __init__(
        self,
        model: GeneralizedRCNN,
        optimizer: OptimizerWrapper,
        records: Records,
        state: TrainerState,
        *,
        validation: ValidationLoop | None,
        callbacks: Sequence[Callback],
        transform: Transform | None,
        feature_cache: FeatureCache | None,
        overlap_steps: bool,
    ) -> None:
        self._model, self._optimizer, self._records, self._state = model, optimizer, records, state
        self._validation, self._callbacks = validation, callbacks
        self._feature_cache = feature_cache
        self._transform, self._max_pending_steps = transform, 1 if overlap_steps else 0
        self._config, self._strategy = model.config.train, optimizer.strategy
        self._train_step = TrainStep(model, optimizer)
        self._total_steps = compute_total_steps(self._config, len(records))
        if self._total_steps:
            state.progress = min(state.step / self._total_steps, 1)
        state.validated_progress = min(state.validated_progress, state.progress)
        self._time_budget = TimeBudgetSchedule(state.progress)
        self._latest_logs: Logs = {}
        for callback in callbacks:
            callback.model = model

    def train(self, start_time: float) -> None:
        """After SIGINT or SIGTERM, saves a checkpoint and raises KeyboardInterrupt.

        Args:
            start_time: the `time.monotonic()` from which this process adds to `state.seconds`.
        """
        state = self._state
        self._time_origin = start_time - state.seconds
        batches = self._create_batch_iterator()
        with defer_signals() as self._interrupted:
            self._call_hook("on_train_begin", {})
            if state.progress >= 1:
                logger.info("The training was already complete.")
            if self._is_complete():  # the process that completed it may have been killed in saving
                self._call_hook("on_checkpoint", {})
            while not self._is_complete():
                if self._is_true_on_any_worker(self._interrupted.is_set()):
                    logger.info("Saved at step %d. Run the same command to resume.", state.step)
                    raise KeyboardInterrupt
                if self._is_validation_due(state.step):
                    self._validate()
                else:
                    self._train_until_checkpoint(batches)
                    self._call_hook("on_checkpoint", {})
            if state.validated_step < state.step:
                self._validate()
            self._call_hook("on_train_end", self._latest_logs)

    def _create_batch_iterator(self) -> Iterator:
        config = self._model.config
        batches = distribution.distribute(
            self._strategy,
            lambda input_context: create_training_dataset(
                self._records,
                config,
                self._state.step,
                input_context,
                size_divisor=self._model.backbone.size_divisor,
                compiled=uses_xla(config),
                transform=self._transform,
                feature_source=self._feature_cache,
            ),
        )
        return iter(batches)

    def _train_until_checkpoint(self, batches: Iterator) -> None:
        pending_results: deque[StepResult] = deque()
        step, must_pause = self._state.step, False
        self._result_time = time.monotonic()
        while not must_pause:
            progress = step / self._total_steps if self._total_steps else self._time_budget.progress
            pending_results.append(
                self._train_step(batches, step, progress, self._has_local_stop_request())
            )
            step += 1
            if len(pending_results) > self._max_pending_steps:
                must_pause = self._record_step_result(pending_results.popleft())
            must_pause |= self._is_checkpoint_due(step)
        for result in pending_results:
            self._record_step_result(result)

    def _record_step_result(self, result: StepResult) -> bool:
        """Advances the state by one step. Returns whether all workers have to stop stepping."""
        state, losses = self._state, result.losses.numpy()
        state.step += 1
        self._check_finite(result, losses)
        state.seconds, now = self._get_elapsed_seconds(), time.monotonic()
        step_seconds, self._result_time = now - self._result_time, now
        if self._total_steps:
            state.progress = state.step / self._total_steps
        else:
            state.progress = float(result.progress)
            self._time_budget.advance(step_seconds, self._compute_remaining_seconds())

        terms = dict(zip(self._train_step.loss_names, losses.mean(axis=0).tolist(), strict=True))
        logs = {"loss": sum(terms.values()), **terms, "step_seconds": step_seconds}
        self._call_hook("on_train_batch_end", logs | {"learning_rate": float(result.learning_rate)})
        if distribution.is_multi_worker(self._strategy):
            # A worker that acted on its own request would leave the others in a collective.
            return state.progress >= 1 or bool(result.is_stop_requested)
        return state.progress >= 1 or self._has_local_stop_request()

    def _validate(self) -> None:
        if self._validation is None:
            return
        state = self._state
        with self._optimizer.use_ema_weights():
            logs = self._validation.run()
            state.validated_step, state.validated_progress = state.step, state.progress
            state.validation_maps.append(logs["map"])
            self._call_hook("on_validation_end", logs)

    def _call_hook(self, hook_name: str, logs: Logs) -> None:
        self._latest_logs = self._latest_logs | logs
        for callback in self._callbacks:
            getattr(callback, hook_name)(self._state, logs)

    def _is_complete(self) -> bool:
        self._state.stop_training = self._is_true_on_any_worker(self._state.stop_training)
        return self._state.progress >= 1 or self._state.stop_training

    def _is_checkpoint_due(self, step: int) -> bool:
        is_periodic = step % self._config.checkpoint_every == 0
        return is_periodic or step == self._total_steps or self._is_validation_due(step)

    def _is_validation_due(self, step: int) -> bool:
        return self._validation is not None and self._validation.is_due(self._state, step)

    def _has_local_stop_request(self) -> bool:
        return bool(self._state.stop_training) or self._interrupted.is_set()

    def _is_true_on_any_worker(self, flag: bool) -> bool:
        return any(distribution.gather_distinct(self._strategy, bool(flag)))

    def _get_elapsed_seconds(self) -> float:
        compile_seconds = self._train_step.compile_seconds
        if self._validation:
            compile_seconds += self._validation.compile_seconds
        return time.monotonic() - self._time_origin - compile_seconds

    def _compute_remaining_seconds(self) -> float:
        """Returns what `train.minutes` leaves for steps, before the last validation and save."""
        reserved_seconds = ESTIMATED_SAVE_SECONDS
        if self._validation:
            step_seconds = self._time_budget.median_step_seconds
            reserved_seconds += self._validation.estimate_seconds(step_seconds)
        return 60 * (self._config.minutes or 0) - self._state.seconds - reserved_seconds

    def _check_finite(self, result: StepResult, losses: np.ndarray) -> None:
        is_invalid = ~np.isfinite(losses)
        if is_invalid.any():
            loss_names = np.array(self._train_step.loss_names)[is_invalid.any(axis=0)]
            quantity, rows = f"{', '.join(loss_names)} loss", is_invalid.any(axis=1)
        elif self._optimizer.scales_loss or np.isfinite(result.gradient_norm):
            return
        else:
            quantity, rows = "gradient", np.ones(len(losses), bool)
        indices = result.record_indices.numpy().astype(int)[rows]
        filenames = format_names([self._records.annotations[index].filename for index in indices])
        raise TrainingError(
            f"at step {self._state.step} the {quantity} is not finite, on {filenames}. Nothing "
            "from this step was saved. Check the boxes of those images, or train in a new "
            "--model_dir with a lower optimizer.learning_rate or with optimizer.clip_norm=10."
        )
