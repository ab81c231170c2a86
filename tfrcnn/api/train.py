"""Trains a detector: opens the data, completes the config, and runs its recipe."""

import logging
import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import tensorflow as tf

from tfrcnn.api.build import build
from tfrcnn.api.load_config import ConfigSource, load_config
from tfrcnn.backbones.base import Backbone
from tfrcnn.checkpoint.model_directory import ModelSource, read_config, read_model
from tfrcnn.config import Config
from tfrcnn.config.loading import DEFAULT_PRESET, adapt, override
from tfrcnn.data import statistics
from tfrcnn.data.records.reader import Records, Source
from tfrcnn.data.user_transform import Transform
from tfrcnn.models.builder import adapt_config_to_backbone
from tfrcnn.models.compilation_cache import enable_compilation_cache
from tfrcnn.models.precision import get_gpu_memory_bytes
from tfrcnn.training import batch_size, datasets, distribution, resumption
from tfrcnn.training.callbacks import Callback
from tfrcnn.training.callbacks.metrics_logger import METRICS_FILE
from tfrcnn.training.checkpoints import Checkpoint, CheckpointStore, lock_model_directory
from tfrcnn.training.class_ids import inherit_class_ids
from tfrcnn.training.datasets import Sources, Splits
from tfrcnn.training.recipes import run_recipe
from tfrcnn.training.recipes.unfreezing import resolve_unfreezing
from tfrcnn.training.stage import CONFIG_FILE, TrainingJob
from tfrcnn.training.state import TrainingResult
from tfrcnn.utils.errors import ConfigError
from tfrcnn.utils.outputs import OutputGuard

logger = logging.getLogger(__name__)

# Fine-tuning resets these keys, since the source model's values suited its own data.
DATA_SPECIFIC_KEYS = (
    "image.high_bit_depth",
    "train.steps",
    "train.early_stopping_rounds",
    "train.unfreeze",
)
OWN_FILE_PATTERNS = {
    CONFIG_FILE: re.compile(rb"format_version: \d"),
    METRICS_FILE: re.compile(rb'\A{"step": \d+, "seconds": '),
}


def train(
    config: ConfigSource | None = None,
    data: Sources | None = None,
    model_dir: Source | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    split: Splits = "train",
    val_data: Sources | None = None,
    val_split: Splits | None = None,
    labels: Source | None = None,
    init_from: ModelSource | None = None,
    strategy: str | tf.distribute.Strategy = "auto",
    backbone: Backbone | None = None,
    roi_heads: type | None = None,
    callbacks: Sequence[Callback] = (),
    transform: Transform | None = None,
) -> TrainingResult:
    """Trains a detector into `model_dir`, or resumes the run that is there.

    Args:
        config: a `Config`, a preset's name, a YAML file or a pipeline.config. The default is the
            config of `init_from`, or else faster_rcnn_small.
        data: the records: one or several directories, files or patterns. Required.
        model_dir: the directory for the model, the checkpoints and the logs. Required.
        overrides: changes to the config, such as `{"train.minutes": 10}`.
        split: the splits of `data` to train on.
        val_data: the validation records, if they are not in `data`.
        val_split: the splits to validate on. The default is "val"; `[]` turns validation off.
        labels: a label map or a list of class names, to replace the one beside the records.
        init_from: a model to fine-tune: a directory, "voc", a .keras file or a model object.
        strategy: "auto", "one_device", "mirrored", "multi_worker" or a strategy object.
        backbone: replaces the config's backbone. A copy of it is trained.
        roi_heads: a subclass that replaces the config's RoI heads.
        callbacks: instances of `Callback`, called after the built-in ones.
        transform: an augmentation, `transform(example, rng) -> example`, on a dict of the NumPy
            arrays "image" [H, W, 3], "boxes" [G, 4] as x1, y1, x2, y2, "classes" and "ignored" [G].

    Returns:
        The number of steps, the best validation mAP and the history of the metrics.

    Raises:
        KeyboardInterrupt: after Ctrl-C or SIGTERM, once a checkpoint is saved.
    """
    start_time = time.monotonic()
    if not data or not model_dir:
        raise ConfigError(
            "Expected data and model_dir, as in train(data='records', model_dir='run'). "
            f"Received: data={data!r}, model_dir={model_dir!r}"
        )
    _check_callbacks(callbacks)
    model_dir = os.fspath(model_dir)
    config = adapt_config_to_backbone(select_config(config, overrides, init_from), backbone)
    _check_model_directory(model_dir)
    if config.train.xla:
        enable_compilation_cache(on_cpu=config.train.xla is True)
    if isinstance(strategy, str):
        strategy = distribution.create_strategy(strategy)

    records = datasets.open_training_records(config, data, split, labels)
    validation = datasets.open_validation_records(
        config, records, data, val_data, val_split, labels
    )
    _check_early_stopping(config, validation)
    fingerprints = resumption.Fingerprints.from_records(config, records, validation)

    with lock_model_directory(model_dir) if distribution.is_chief(strategy) else nullcontext():
        checkpoint = CheckpointStore(model_dir).read_latest(with_arrays=False)
        config = _adapt_config(config, records, checkpoint, strategy.num_replicas_in_sync)
        class_ids = _choose_class_ids(records, checkpoint, init_from)
        job = TrainingJob(
            strategy=strategy,
            records=datasets.remap_classes(records, class_ids),
            validation=datasets.remap_classes(validation, class_ids) if validation else None,
            fingerprints=fingerprints,
            build=build,
            start_time=start_time,
            init_from=init_from,
            backbone=backbone,
            roi_heads=roi_heads,
            callbacks=callbacks,
            transform=transform,
        )
        result = run_recipe(job, config, model_dir)
    logger.info("Done. The model is in %s", model_dir)
    return result


def select_config(
    config: ConfigSource | None,
    overrides: Mapping[str, Any] | None,
    init_from: ModelSource | None,
) -> Config:
    """Returns the config that these arguments of `train` select."""
    if isinstance(config, Config):
        return override(config, overrides)
    if config is None and init_from is not None:
        defaults = Config().to_flat_dict()
        source_config = read_config(init_from).with_explicit_keys(frozenset())
        reset_values = {key: defaults[key] for key in DATA_SPECIFIC_KEYS}
        return override(adapt(source_config, reset_values), overrides)
    if not isinstance(config, str | os.PathLike | None):
        raise ConfigError(
            "Expected a Config, a preset's name or a file; changes go into `overrides`. "
            f"Received: config={config!r}"
        )
    return load_config(config or DEFAULT_PRESET, overrides)


def _adapt_config(
    config: Config, records: Records, checkpoint: Checkpoint | None, replica_count: int
) -> Config:
    """Chooses the values that the user left open. A resumed run keeps those that it chose."""
    preset_batch_size = config.train.batch_size
    if checkpoint:
        config = resumption.restore_adapted_values(config, checkpoint)
    else:
        config = resolve_unfreezing(statistics.adapt_config(config, records))
        gpu_memory_bytes = get_gpu_memory_bytes()
        config = batch_size.adapt_batch_size(config, len(records), replica_count, gpu_memory_bytes)
    batch_size.check_batch_size(config, replica_count)
    return batch_size.scale_preset_steps(config, preset_batch_size)


def _choose_class_ids(
    records: Records, checkpoint: Checkpoint | None, init_from: ModelSource | None
) -> dict[str, int]:
    """Returns the id of each class of the model, in the order of its outputs."""
    data_ids = dict(zip(records.class_names, records.class_ids, strict=True))
    if checkpoint:
        stored_names = checkpoint.metadata.get("class_names", ())
        stored_ids = dict(zip(stored_names, checkpoint.metadata.get("class_ids", ()), strict=False))
        return stored_ids if stored_ids.keys() == data_ids.keys() else data_ids
    if init_from is None:
        return data_ids
    _, metadata = read_model(init_from, with_weights=False)
    source_names = metadata["class_names"]
    source_ids = metadata.get("class_ids") or range(1, len(source_names) + 1)
    return inherit_class_ids(records, dict(zip(source_names, source_ids, strict=True)))


def _check_callbacks(callbacks: object) -> None:
    if not isinstance(callbacks, Sequence) or not all(isinstance(c, Callback) for c in callbacks):
        raise ConfigError(
            "Expected a list of tfrcnn.Callback instances; Keras's callbacks are for `model.fit`. "
            f"Received: callbacks={callbacks!r}"
        )


def _check_early_stopping(config: Config, validation: Records | None) -> None:
    if config.train.early_stopping_rounds and (not validation or config.head.classifier == "svm"):
        raise ConfigError(
            "train.early_stopping_rounds needs validation records and head.classifier=softmax. "
            "Give --val_split or --val_data, or unset it."
        )


def _check_model_directory(model_dir: str) -> None:
    """Refuses a directory in which another program's files have the names of this one's logs."""
    if "://" in model_dir:
        return
    guard, flag = OutputGuard(), "--model_dir"
    guard.check_directory(model_dir, flag)
    for name, pattern in OWN_FILE_PATTERNS.items():
        guard.check_file(os.path.join(model_dir, name), flag, pattern.search)
