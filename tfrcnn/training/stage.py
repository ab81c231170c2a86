"""One run of gradient descent in one directory: started or resumed, and trained to its end."""

import dataclasses
import logging
import os
import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import keras
import tensorflow as tf

from tfrcnn.backbones.base import Backbone
from tfrcnn.checkpoint.model_directory import ModelSource
from tfrcnn.config import Config
from tfrcnn.config.loading import format_config
from tfrcnn.data import statistics
from tfrcnn.data.records.reader import Records
from tfrcnn.data.records.schema import shorten_image_hash
from tfrcnn.data.user_transform import Transform
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.models.builder import restore_model
from tfrcnn.models.precision import get_compute_dtype, uses_xla
from tfrcnn.models.serialization import deserialize_part
from tfrcnn.training import distribution, resumption
from tfrcnn.training.callbacks import Callback
from tfrcnn.training.callbacks.checkpointing import BestModelSaver, Checkpointer
from tfrcnn.training.callbacks.early_stopping import EarlyStopping
from tfrcnn.training.callbacks.metrics_logger import MetricsLogger
from tfrcnn.training.callbacks.progress_logger import ProgressLogger
from tfrcnn.training.checkpoints import Checkpoint, CheckpointStore, restore_variables
from tfrcnn.training.feature_cache import create_feature_cache
from tfrcnn.training.lr_schedule import compute_total_steps
from tfrcnn.training.optimizer import OptimizerWrapper
from tfrcnn.training.state import TrainerState, TrainingResult
from tfrcnn.training.trainer import Trainer
from tfrcnn.training.validation_loop import ValidationLoop
from tfrcnn.utils.errors import TrainingError
from tfrcnn.utils.outputs import write_atomically

logger = logging.getLogger(__name__)

CONFIG_FILE = "settings_used.yaml"
LOW_ANCHOR_RECALL = 0.8
PYTHON_EXCEPTION = re.compile(r"Traceback \(most recent call last\):\n(?:(?: .*)?\n)*(.+)")
LOST_WORKER_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """What the stages of a recipe share. `tfrcnn.train` documents the user's parts.

    Attributes:
        build: `tfrcnn.build`, which creates a model with its initial weights.
        start_time: the `time.monotonic()` from which `train.minutes` counts.
    """

    strategy: tf.distribute.Strategy
    records: Records
    validation: Records | None
    fingerprints: resumption.Fingerprints
    build: Callable[..., GeneralizedRCNN]
    start_time: float
    init_from: ModelSource | None
    backbone: Backbone | None
    roi_heads: type | None
    callbacks: Sequence[Callback]
    transform: Transform | None

    def run_stage(self, config: Config, model_dir: str) -> TrainingResult:
        checkpoint, state = CheckpointStore(model_dir).read_latest(), TrainerState()
        run_metadata = resumption.create_run_metadata(self.fingerprints, checkpoint)
        if checkpoint:
            config = resumption.restore_adapted_values(config, checkpoint)
            resumption.check_resumable(checkpoint, config, run_metadata, model_dir)
            state = resumption.restore_state(checkpoint, config, self.fingerprints.validation)
            logger.info("Resuming at step %d.", state.step)
        if len(distribution.gather_distinct(self.strategy, state.step)) > 1:
            raise TrainingError(
                f"the workers see different checkpoints. Put {model_dir} on a shared file system."
            )
        with self.strategy.scope():
            model = self._create_model(config, checkpoint)
            scales_loss = get_compute_dtype(model.config) == tf.float16
            optimizer = OptimizerWrapper(model, config.optimizer, scales_loss)
        if checkpoint:
            restore_variables(checkpoint, model, optimizer, model_dir)
        self._log_run_summary(model, state.step)
        try:
            return self._train(model, optimizer, state, model_dir, run_metadata)
        except tf.errors.OpError as error:
            raise TrainingError(format_error(error, config, state.step)) from error

    def _create_model(self, config: Config, checkpoint: Checkpoint | None) -> GeneralizedRCNN:
        records = self.records
        with _seed_initializers(config.train.seed):
            backbone = self.backbone and _copy_backbone(self.backbone)
            parts: dict[str, Any] = {"backbone": backbone, "roi_heads": self.roi_heads}
            if checkpoint:
                metadata = checkpoint.metadata | {"class_ids": records.class_ids}
                model = restore_model(metadata, config, **parts)
            else:
                parts |= {"init_from": self.init_from, "class_ids": records.class_ids}
                model = self.build(config, records.class_names, **parts)
        model.trained_images |= set(map(shorten_image_hash, records.image_hashes))
        return model

    def _train(
        self,
        model: GeneralizedRCNN,
        optimizer: OptimizerWrapper,
        state: TrainerState,
        model_dir: str,
        run_metadata: dict[str, Any],
    ) -> TrainingResult:
        validation = metrics_logger = None
        record_sets = [self.records, *filter(None, [self.validation])]
        feature_cache = create_feature_cache(model, record_sets, has_transform=bool(self.transform))
        if self.validation:
            validation = ValidationLoop(
                model, self.validation, self.strategy, len(self.records), feature_cache
            )
        saver = BestModelSaver(model_dir, optimizer, validation, self.fingerprints.validation)
        callbacks: list[Callback] = [saver]
        with ExitStack() as stack:
            if distribution.is_chief(self.strategy):
                write_config_file(model.config, model_dir)
                metrics_logger = stack.enter_context(closing(MetricsLogger(model_dir, validation)))
                progress_logger = stack.enter_context(closing(ProgressLogger()))
                checkpointer = Checkpointer(model_dir, optimizer, run_metadata)
                callbacks = [checkpointer, saver, metrics_logger, progress_logger]
            if rounds := model.config.train.early_stopping_rounds:
                callbacks.append(EarlyStopping(rounds))
            Trainer(
                model,
                optimizer,
                self.records,
                state,
                validation=validation,
                callbacks=[*callbacks, *self.callbacks],
                transform=self.transform,
                feature_cache=feature_cache,
                overlap_steps=not self.callbacks,
            ).train(self.start_time)
        return TrainingResult(
            model_dir=model_dir,
            steps=state.step,
            best_step=saver.best_step,
            map=saver.best_map,
            stopped_early=state.progress < 1,
            config=model.config,
            history=metrics_logger.rows if metrics_logger else [],
        )

    def _log_run_summary(self, model: GeneralizedRCNN, step: int) -> None:
        config, records = model.config, self.records
        if config.backbone.weights == "none" and not (self.init_from or self.backbone or step):
            logger.info("No pretrained weights: %s trains from scratch.", config.backbone.name)
        steps = compute_total_steps(config.train, len(records))
        logger.info(
            "Training %s on %d images of %d classes for %s, on %d %s device(s) in %s.",
            config.backbone.name,
            len(records),
            len(records.class_names),
            f"{steps} steps" if steps else f"{config.train.minutes:g} minutes",
            self.strategy.num_replicas_in_sync,
            distribution.get_device_type(self.strategy),
            get_compute_dtype(config).name,
        )
        if not config.uses_precomputed_proposals:
            _log_anchor_recall(model, records)
        if uses_xla(config):
            logger.info("Compiling the step with XLA, once for each of at most 4 batch shapes.")


def write_config_file(config: Config, model_dir: str) -> None:
    write_atomically(os.path.join(model_dir, CONFIG_FILE), format_config(config))


def format_error(error: tf.errors.OpError, config: Config, step: int) -> str:
    """Returns the cause of a failure in TensorFlow, and its remedy."""
    cause = " ".join(error.message.strip().splitlines()[-2:])
    hint = "Run the same command again to resume from the last checkpoint."
    if exceptions := PYTHON_EXCEPTION.findall(error.message):  # only `transform` runs Python
        cause, hint = exceptions[-1], "It was raised in `transform`, or in checking its result."
    elif isinstance(error, LOST_WORKER_ERRORS):
        hint = "Another worker has probably exited. Start all of them again to resume."
    elif isinstance(error, tf.errors.ResourceExhaustedError):
        cause = f"out of memory at train.batch_size={config.train.batch_size}."
        hint = f"Train with a lower image.min_size than {config.image.min_size}."
        if config.train.batch_size % (accumulate := 2 * config.train.accumulate) == 0:
            hint = (
                f"Add --set train.accumulate={accumulate}, which gives the same weights and can "
                "resume this run. Or train with a lower train.batch_size or image.min_size."
            )
    return f"training failed after step {step}: {cause}\n{hint}"


def _log_anchor_recall(model: GeneralizedRCNN, records: Records) -> None:
    cell_anchors = model.proposal_generator.anchor_generator.get_cell_anchors()
    recall = statistics.compute_anchor_recall(model.config, cell_anchors, records.annotations)
    logger.info("The anchors can reach %.1f%% of the boxes after resizing.", 100 * recall)
    if recall < LOW_ANCHOR_RECALL:
        logger.warning(
            "the other boxes will be hard to learn. Try --set anchors=auto or, for small "
            "objects, a larger image.min_size, pyramid.enabled=true or tiles.size."
        )


def _copy_backbone(backbone: Backbone) -> Backbone:
    """Returns a copy in the current strategy, which also proves that a saved model will load."""
    copy = deserialize_part("backbone", keras.saving.serialize_keras_object(backbone))
    if backbone.weights:
        copy(tf.zeros([2, copy.size_divisor, copy.size_divisor, 3]))  # creates its weights
        # A new variable has the chief's value on every worker, even if theirs were random.
        copy.set_weights([tf.Variable(value).numpy() for value in backbone.get_weights()])
    return copy


@contextmanager
def _seed_initializers(seed: int) -> Iterator[None]:
    """Keras's initializers draw their seeds from `random`, whose state is restored afterward."""
    random_state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(random_state)
