"""The progress of a run, from 0 to 1, and the learning rate as a function of it."""

import math
import statistics
from collections import deque

import tensorflow as tf

from tfrcnn.config import Config, TrainConfig

DEFAULT_EPOCHS, DEFAULT_MIN_STEPS = 12, 1000
MAX_WARMUP_FRACTION = 0.1
STEP_DECAY_FACTOR = 0.1
COSINE_FINAL_FACTOR = 0.01
STEP_TIME_WINDOW = 25


def compute_learning_rate(config: Config, step: tf.Tensor, progress: tf.Tensor) -> tf.Tensor:
    """Scales linearly with the batch size for SGD, and with its square root for AdamW."""
    optimizer = config.optimizer
    batch_ratio = config.train.batch_size / optimizer.reference_batch
    peak = optimizer.learning_rate * batch_ratio ** (0.5 if optimizer.name == "adamw" else 1)
    warmup_by_step = (tf.cast(step, tf.float32) + 1) / max(optimizer.warmup_steps, 1)
    warmup = tf.minimum(tf.maximum(warmup_by_step, progress / MAX_WARMUP_FRACTION), 1.0)
    if optimizer.schedule == "cosine":
        cosine = 1 + tf.cos(math.pi * progress)
        decay = COSINE_FINAL_FACTOR + (1 - COSINE_FINAL_FACTOR) * cosine / 2
    else:
        is_milestone_passed = tf.constant(optimizer.drops, tf.float32) <= progress
        decay = STEP_DECAY_FACTOR ** tf.reduce_sum(tf.cast(is_milestone_passed, tf.float32))
    return peak * warmup * decay


def compute_total_steps(config: TrainConfig, image_count: int) -> int | None:
    """Returns None if the duration is `train.minutes`."""
    if config.steps or config.minutes:
        return config.steps
    steps = math.ceil((config.epochs or DEFAULT_EPOCHS) * image_count / config.batch_size)
    return steps if config.epochs else max(steps, DEFAULT_MIN_STEPS)


class TimeBudgetSchedule:
    """The progress of a run whose duration is a time.

    Each step advances by its fraction of the remaining time, so a pause for validation or saving
    compresses the rest of the schedule and never truncates it.
    """

    def __init__(self, progress: float) -> None:
        self.progress = progress
        self._step_seconds: deque[float] = deque(maxlen=STEP_TIME_WINDOW)

    @property
    def median_step_seconds(self) -> float:
        """0 for the first steps, of which tracing and new shapes make some very long."""
        return statistics.median(self._step_seconds) if len(self._step_seconds) > 4 else 0

    def advance(self, step_seconds: float, remaining_seconds: float) -> None:
        self._step_seconds.append(step_seconds)
        remaining_seconds = max(remaining_seconds, 0)
        step_seconds = min(step_seconds, 3 * self.median_step_seconds) + 1e-9
        remaining_fraction = remaining_seconds / (remaining_seconds + step_seconds)
        self.progress = 1 - (1 - self.progress) * remaining_fraction
