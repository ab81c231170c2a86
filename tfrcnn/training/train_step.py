"""One training step on all replicas."""

import logging
import time
from collections.abc import Iterator
from typing import NamedTuple

import tensorflow as tf

from tfrcnn.models import GeneralizedRCNN
from tfrcnn.models.compilation_cache import align_function_names
from tfrcnn.models.precision import uses_xla
from tfrcnn.models.train_step import compute_gradients
from tfrcnn.training.distribution import gather
from tfrcnn.training.lr_schedule import compute_learning_rate
from tfrcnn.training.optimizer import OptimizerWrapper

logger = logging.getLogger(__name__)

type Batch = dict[str, tf.Tensor]
type GradientsAndLosses = tuple[list[tf.Tensor], tf.Tensor]


class StepResult(NamedTuple):
    """Equal on every worker, so that all of them make the same decisions from it."""

    losses: tf.Tensor  # [global B, len(TrainStep.loss_names)]
    record_indices: tf.Tensor  # [global B]
    progress: tf.Tensor
    is_stop_requested: tf.Tensor
    learning_rate: tf.Tensor
    gradient_norm: tf.Tensor


class TrainStep:
    """Computes the gradients of a batch, sums them over the replicas and applies them.

    Attributes:
        loss_names: the keys of the model's losses, known after the first call.
        compile_seconds: the total duration of the calls in which XLA compiled a new shape.
    """

    def __init__(self, model: GeneralizedRCNN, optimizer: OptimizerWrapper) -> None:
        self.loss_names: list[str] = []
        self.compile_seconds = 0.0
        self._model, self._config, self._optimizer = model, model.config, optimizer
        self._strategy = optimizer.strategy
        self._variables = [weight.value for weight in optimizer.weights.values()]
        self._uses_xla = uses_xla(self._config)
        self._compiled_shapes: set[tuple[int, ...]] = set()

        # Compiled, the update reads each weight once instead of a dozen times, on a CPU too.
        compiles_update = self._config.train.xla and self._strategy.num_replicas_in_sync == 1
        self._apply_gradients = optimizer.apply_gradients
        if compiles_update:
            self._apply_gradients = tf.function(
                optimizer.apply_gradients, jit_compile=True, autograph=False
            )
        self._compute_gradients = tf.function(
            self._compute_micro_batch_gradients, jit_compile=self._uses_xla, autograph=False
        )
        self._run = tf.function(self._run_distributed, autograph=False)

    def __call__(
        self, batches: Iterator, step: int, progress: float, is_stop_requested: bool
    ) -> StepResult:
        """Trains on the next batch. The result has the maximum of the workers' last two values."""
        start_time = time.monotonic()
        if self._uses_xla and not self._compiled_shapes:
            align_function_names()
        worker_values = tf.constant([progress, is_stop_requested], tf.float32)
        result, batch_shape = self._run(batches, tf.constant(step, tf.int64), worker_values)
        if self._uses_xla:
            self._record_shape(tuple(batch_shape.numpy()), time.monotonic() - start_time)
        return result

    def _record_shape(self, batch_shape: tuple[int, ...], seconds: float) -> None:
        if batch_shape not in self._compiled_shapes:
            self._compiled_shapes.add(batch_shape)
            self.compile_seconds += seconds
            logger.info(
                "Compiled the step for %d x %d pixels and %d boxes in %.0f s.",
                *batch_shape,
                seconds,
            )

    def _run_distributed(
        self, batches: Iterator, step: tf.Tensor, worker_values: tf.Tensor
    ) -> tuple[StepResult, tf.Tensor]:
        """Also returns the height, width and box count of the batch, in host memory."""
        strategy, batch = self._strategy, next(batches)
        gradients, rows = strategy.run(self._run_replica, (batch, worker_values))
        gradients = strategy.extended.batch_reduce_to(
            "SUM", list(zip(gradients, self._variables, strict=True))
        )
        losses, record_indices, progress, stop_flags = tf.split(
            gather(strategy, rows), [len(self.loss_names), 1, 1, 1], axis=1
        )
        progress = tf.reduce_max(progress)
        learning_rate = compute_learning_rate(self._config, step, progress)
        result = StepResult(
            losses=losses,
            record_indices=record_indices[:, 0],
            progress=progress,
            is_stop_requested=tf.reduce_max(stop_flags),
            learning_rate=learning_rate,
            gradient_norm=self._apply_gradients(gradients, learning_rate),
        )
        local_batch = strategy.experimental_local_results(batch)[0]
        image_shape, box_shape = tf.shape(local_batch["images"]), tf.shape(local_batch["boxes"])
        return result, tf.concat([image_shape[1:3], box_shape[1:2]], axis=0)

    def _run_replica(self, batch: Batch, worker_values: tf.Tensor) -> GradientsAndLosses:
        """Returns the gradients, and one row per image, so that one collective gathers the rest."""
        gradients, losses = self._accumulate_gradients(batch)
        indices = tf.cast(batch["indices"], tf.float32)[:, None]
        rows = tf.concat([losses, indices, tf.ones_like(indices) * worker_values], axis=1)
        return gradients, rows

    def _accumulate_gradients(self, batch: Batch) -> GradientsAndLosses:
        """Sums the gradients of `train.accumulate` micro-batches, with one in memory at a time."""
        count = self._config.train.accumulate
        if count == 1:
            return self._compute_gradients(batch)
        size = batch["indices"].shape[0] // count

        def add_micro_batch(
            index: tf.Tensor, sums: list[tf.Tensor], losses: tf.TensorArray
        ) -> tuple[tf.Tensor, list[tf.Tensor], tf.TensorArray]:
            rows = index * size + tf.range(size)
            micro_batch = {key: tf.gather(value, rows) for key, value in batch.items()}
            gradients, micro_batch_losses = self._compute_gradients(micro_batch)
            sums = [tf.add(*pair) for pair in zip(sums, gradients, strict=True)]
            return index + 1, sums, losses.write(index, micro_batch_losses)

        zeros = [tf.zeros(variable.shape) for variable in self._variables]
        _, sums, losses = tf.while_loop(
            lambda index, *_: index < count,
            add_micro_batch,
            (0, zeros, tf.TensorArray(tf.float32, count)),
            parallel_iterations=1,
        )
        return sums, tf.reshape(losses.stack(), [-1, len(self.loss_names)])

    def _compute_micro_batch_gradients(self, batch: Batch) -> GradientsAndLosses:
        loss_scale = self._optimizer.loss_scale / self._config.train.batch_size
        gradients, losses = compute_gradients(self._model, batch, self._variables, loss_scale)
        self.loss_names = list(losses)
        return gradients, tf.stack(list(losses.values()), axis=1)
