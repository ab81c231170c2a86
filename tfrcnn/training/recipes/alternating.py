"""Faster R-CNN's four-step alternating training."""

import dataclasses
import logging
import math
import time
from typing import Any

from tfrcnn.checkpoint import model_directory
from tfrcnn.config import Config, TrainConfig
from tfrcnn.config.loading import override
from tfrcnn.data.images.pil_io import open_rgb
from tfrcnn.data.records.reader import Records
from tfrcnn.models.fusion import create_rpn_proposer
from tfrcnn.training import distribution
from tfrcnn.training.checkpoints import CheckpointStore
from tfrcnn.training.recipes.stages import claim_directory, get_stage_directory, read_final_config
from tfrcnn.training.stage import TrainingJob
from tfrcnn.training.state import TrainingResult
from tfrcnn.utils.progress import track_progress

logger = logging.getLogger(__name__)

# Each stage's description, its overrides, and the stage whose weights it starts from.
STAGES: dict[int, tuple[str, dict[str, Any], int | None]] = {
    1: ("the RPN", {"train.learns": "rpn_and_backbone"}, None),
    2: ("a detector on its proposals", {"proposals.source": "given"}, None),
    3: ("the RPN on the detector's frozen backbone", {"train.learns": "rpn"}, 2),
    4: ("the RoI heads", {"train.learns": "head"}, 3),
}


def train_alternating(job: TrainingJob, config: Config, model_dir: str) -> TrainingResult:
    """Runs four stages of equal duration. Only the last one validates."""
    claim_directory(job, config, model_dir)
    directories = {number: get_stage_directory(model_dir, number) for number in STAGES}
    started_stages = [n for n in STAGES if CheckpointStore(directories[n]).has_checkpoint()]
    for number in range(max(started_stages, default=1), len(STAGES) + 1):
        description, overrides, source_stage = STAGES[number]
        logger.info("Stage %d of %d: %s.", number, len(STAGES), description)
        overrides = overrides | _divide_duration(config.train) | {"train.alternating": False}
        stage_config = override(config, overrides)
        distribution.wait_for_workers(job.strategy)  # the chief has saved the previous stage
        stage_job = dataclasses.replace(
            job,
            records=_add_rpn_proposals(job.records, directories[1])
            if stage_config.uses_precomputed_proposals
            else job.records,
            validation=job.validation if number == len(STAGES) else None,
            init_from=directories[source_stage] if source_stage else job.init_from,
            start_time=time.monotonic(),
        )
        result = stage_job.run_stage(stage_config, directories[number])

    if distribution.is_chief(job.strategy):
        config = read_final_config(result.model_dir, config, overrides)
        weights, metadata = model_directory.read_model(result.model_dir)
        metadata["config"] = config.model_dump(mode="json")
        model_directory.write_model(model_dir, weights, metadata)
    return dataclasses.replace(result, model_dir=model_dir, config=config)


def _divide_duration(config: TrainConfig) -> dict[str, Any]:
    """Returns the override that gives each stage an equal part of the duration."""
    if config.steps:
        return {"train.steps": math.ceil(config.steps / len(STAGES))}
    durations = {"train.epochs": config.epochs, "train.minutes": config.minutes}
    return {key: duration / len(STAGES) for key, duration in durations.items() if duration}


def _add_rpn_proposals(records: Records, rpn_dir: str) -> Records:
    """Returns `records` with as many proposals of that model's RPN as training uses."""
    config = model_directory.read_config(rpn_dir)
    training_limits = {
        "proposals.test_before_nms": config.proposals.train_before_nms,
        "proposals.test_after_nms": config.proposals.train_after_nms,
    }
    propose = create_rpn_proposer(model_directory.load_model(rpn_dir, training_limits))
    high_bit_depth = config.image.high_bit_depth
    return records.with_proposals(
        propose(open_rgb(records.read_image(index), upright=False, high_bit_depth=high_bit_depth))
        for index in track_progress(range(len(records)), "Generating proposals")
    )
