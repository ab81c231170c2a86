"""The recipe of R-CNN and SPPnet: fine-tuning with softmax, then linear models on the features."""

import dataclasses
import logging

from tfrcnn.checkpoint import model_directory
from tfrcnn.config import Config
from tfrcnn.config.loading import override
from tfrcnn.data.records.reader import Records
from tfrcnn.models.builder import restore_model
from tfrcnn.training import distribution
from tfrcnn.training.recipes.linear_layers import fit_linear_layers
from tfrcnn.training.recipes.stages import claim_directory, get_stage_directory, read_final_config
from tfrcnn.training.stage import TrainingJob
from tfrcnn.training.state import TrainingResult
from tfrcnn.training.validation_loop import ValidationLoop
from tfrcnn.utils.optional import import_optional

logger = logging.getLogger(__name__)

FINE_TUNING_OVERRIDES = {
    "head.classifier": "softmax",
    "head.box_loss": "none",
    "detections.regress": False,
}


def train_fine_tune_then_svm(job: TrainingJob, config: Config, model_dir: str) -> TrainingResult:
    """All workers fine-tune. The chief alone fits the linear models, and validates."""
    import_optional("sklearn", extra="family")
    claim_directory(job, config, model_dir)
    stage_dir = get_stage_directory(model_dir, 1)
    stage_job = dataclasses.replace(job, validation=None)
    result = stage_job.run_stage(override(config, FINE_TUNING_OVERRIDES), stage_dir)
    result = dataclasses.replace(result, model_dir=model_dir, config=config)
    if not distribution.is_chief(job.strategy):
        return result
    if not model_directory.is_model_directory(model_dir):
        final_config = read_final_config(stage_dir, config, FINE_TUNING_OVERRIDES)
        _fit_and_save(job.records, final_config, stage_dir, model_dir)
    if job.validation is None:
        return result
    model = model_directory.load_model(model_dir)
    strategy = distribution.create_strategy("one_device")
    mean_ap = ValidationLoop(model, job.validation, strategy, len(job.records)).run()["map"]
    logger.info("Validation mAP %.1f%% (%s)", 100 * mean_ap, config.train.metric)
    return dataclasses.replace(result, map=mean_ap)


def _fit_and_save(records: Records, config: Config, stage_dir: str, model_dir: str) -> None:
    weights, metadata = model_directory.read_model(stage_dir)
    model = restore_model(metadata, config)
    for name, weight in model.named_weights().items():
        if not name.startswith("head/deltas"):  # they read other features after fine-tuning
            weight.assign(weights.pop(name))
    fit_linear_layers(model, records)
    model_directory.save_model(model, model_dir)
