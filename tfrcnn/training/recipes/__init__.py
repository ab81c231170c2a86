"""A recipe is a list of stages, each an ordinary run in a directory of its own."""

from tfrcnn.config import Config
from tfrcnn.training.recipes.alternating import train_alternating
from tfrcnn.training.recipes.fine_tune_then_svm import train_fine_tune_then_svm
from tfrcnn.training.recipes.unfreezing import train_with_unfreezing
from tfrcnn.training.stage import TrainingJob
from tfrcnn.training.state import TrainingResult


def run_recipe(job: TrainingJob, config: Config, model_dir: str) -> TrainingResult:
    """Runs or resumes the recipe that `config` selects."""
    if config.train.alternating:
        return train_alternating(job, config, model_dir)
    if config.head.classifier == "svm":
        return train_fine_tune_then_svm(job, config, model_dir)
    if config.train.unfreeze:
        return train_with_unfreezing(job, config, model_dir)
    return job.run_stage(config, model_dir)
