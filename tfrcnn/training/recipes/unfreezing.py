"""Trains the heads on a frozen backbone first, and then the backbone with them."""

import dataclasses
import logging
import math
import time

from tfrcnn.checkpoint import model_directory
from tfrcnn.config import Config
from tfrcnn.config.loading import adapt, override
from tfrcnn.config.schema import DURATION_KEYS
from tfrcnn.models.precision import has_gpu
from tfrcnn.training import distribution
from tfrcnn.training.checkpoints import CheckpointStore
from tfrcnn.training.lr_schedule import compute_total_steps
from tfrcnn.training.recipes.stages import claim_directory, get_stage_directory, read_final_config
from tfrcnn.training.stage import TrainingJob
from tfrcnn.training.state import TrainingResult

logger = logging.getLogger(__name__)

MIN_MINUTES_TO_UNFREEZE_ON_CPU = 60
# A user who sets one of these keys has chosen what trains.
RECIPE_KEYS = ("backbone.frozen_stages", "train.learns", "train.alternating", "head.classifier")
FROZEN_FRACTION = 0.25  # of the duration
# The second stage trains all but the stem. It runs on pixels, so it can also crop them.
UNFROZEN_VALUES = {"backbone.frozen_stages": 1}
UNFROZEN_DEFAULTS = {"augment.min_crop": 0.7}


def resolve_unfreezing(config: Config) -> Config:
    """Replaces `train.unfreeze="auto"` by whether the device or the time budget allows it."""
    if config.train.unfreeze != "auto":
        return config
    is_affordable = has_gpu() or (config.train.minutes or 0) >= MIN_MINUTES_TO_UNFREEZE_ON_CPU
    is_frozen_by_preset = config.backbone.weights != "none" and config.explicit_keys.isdisjoint(
        RECIPE_KEYS
    )
    unfreeze = is_affordable and is_frozen_by_preset
    return override(config, {"train.unfreeze": unfreeze}).with_explicit_keys(config.explicit_keys)


def train_with_unfreezing(job: TrainingJob, config: Config, model_dir: str) -> TrainingResult:
    """Runs both stages, and keeps the model with the higher validation mAP."""
    claim_directory(job, config, model_dir)
    frozen_dir, unfrozen_dir = (get_stage_directory(model_dir, number) for number in (1, 2))
    frozen_config, unfrozen_config = _create_stage_configs(config, len(job.records))
    if not CheckpointStore(unfrozen_dir).has_checkpoint():
        logger.info("Stage 1 of 2: the heads, on the frozen backbone.")
        job.run_stage(frozen_config, frozen_dir)
        distribution.wait_for_workers(job.strategy)  # the chief has saved the model
        job = dataclasses.replace(job, start_time=time.monotonic())

    logger.info("Stage 2 of 2: the backbone and the heads.")
    result = dataclasses.replace(job, init_from=frozen_dir).run_stage(unfrozen_config, unfrozen_dir)

    weights, metadata = model_directory.read_model(frozen_dir)
    is_comparable = job.validation and metadata.get("validation") == job.fingerprints.validation
    if is_comparable and metadata["map"] > result.map:
        logger.info("Keeping the model of stage 1, whose validation mAP is higher.")
        result = dataclasses.replace(result, map=metadata["map"], best_step=metadata["step"])
    elif distribution.is_chief(job.strategy):
        weights, metadata = model_directory.read_model(unfrozen_dir)
    stage_keys = [f"train.{name}" for name in ("unfreeze", *DURATION_KEYS)]
    config = read_final_config(frozen_dir, config, stage_keys)
    if distribution.is_chief(job.strategy):
        metadata["config"] = config.model_dump(mode="json")
        model_directory.write_model(model_dir, weights, metadata)
    return dataclasses.replace(result, model_dir=model_dir, config=config)


def _create_stage_configs(config: Config, image_count: int) -> tuple[Config, Config]:
    minutes, steps = config.train.minutes, compute_total_steps(config.train, image_count)

    def scale_duration(fraction: float) -> Config:
        duration = {
            "train.minutes": minutes and fraction * minutes,
            "train.steps": steps and math.ceil(fraction * steps),
        }
        return override(config, duration | {"train.unfreeze": False})

    unfrozen_config = adapt(scale_duration(1 - FROZEN_FRACTION), UNFROZEN_DEFAULTS)
    return scale_duration(FROZEN_FRACTION), override(unfrozen_config, UNFROZEN_VALUES)
