"""The directories of a recipe with several stages."""

import os
from collections.abc import Iterable

from tfrcnn.checkpoint.model_directory import read_config
from tfrcnn.config import Config
from tfrcnn.config.loading import override
from tfrcnn.training import distribution
from tfrcnn.training.checkpoints import CheckpointStore
from tfrcnn.training.resumption import check_resumable, create_run_metadata
from tfrcnn.training.stage import TrainingJob, write_config_file
from tfrcnn.training.state import TrainerState


def get_stage_directory(model_dir: str, stage_number: int) -> str:
    return os.path.join(model_dir, f"stage-{stage_number}")


def claim_directory(job: TrainingJob, config: Config, model_dir: str) -> None:
    """Writes a checkpoint without arrays, so that only the same recipe can resume there."""
    store = CheckpointStore(model_dir)
    checkpoint = store.read_latest()
    run_metadata = create_run_metadata(job.fingerprints, checkpoint)
    if checkpoint:
        # A longer early stage would replace the weights that the later stages started from.
        check_resumable(checkpoint, config, run_metadata, model_dir, is_duration_mutable=False)
    elif distribution.is_chief(job.strategy):
        class_names, class_ids = job.records.class_names, job.records.class_ids
        metadata = {"config": config.model_dump(mode="json"), "class_names": class_names}
        store.save({}, metadata | {"class_ids": class_ids} | run_metadata, TrainerState())
        write_config_file(config, model_dir)


def read_final_config(stage_dir: str, config: Config, overridden_keys: Iterable[str]) -> Config:
    """Returns the config of a stage's model, with the recipe's values for `overridden_keys`."""
    values = config.to_flat_dict()
    return override(read_config(stage_dir), {key: values[key] for key in overridden_keys})
