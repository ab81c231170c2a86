"""The state of a run while it trains, and its result."""

from dataclasses import dataclass, field
from typing import Any

from tfrcnn.config import Config


@dataclass
class TrainerState:
    """The position of a run. The data order and all sampling follow from `step`.

    Attributes:
        step: the number of completed steps.
        progress: the completed fraction of the schedule, from 0 to 1.
        seconds: the training time so far, over all resumptions, without XLA compilation.
        validated_step: `step` at the latest validation, or 0.
        validated_progress: `progress` at the latest validation, or 0.
        validation_maps: the mAP of each validation so far on the current validation set.
        stop_training: a callback sets it to end the run after the current step.
    """

    step: int = 0
    progress: float = 0
    seconds: float = 0
    validated_step: int = 0
    validated_progress: float = 0
    validation_maps: list[float] = field(default_factory=list)
    stop_training: bool = False


@dataclass(frozen=True)
class TrainingResult:
    """What `tfrcnn.train` returns. For a recipe of several stages, it describes the last one.

    Attributes:
        model_dir: the model directory, for `load`, `load_model`, `evaluate` and `export`.
        steps: the number of completed steps.
        best_step: the step whose weights are in `model.npz`.
        map: their validation mAP by `train.metric`, from 0 to 1, or None without validation.
        stopped_early: whether early stopping or a callback ended the run.
        config: the config, with the values that were adapted to the data and the devices.
        history: the rows of `metrics.jsonl`. Empty on workers other than the chief.
    """

    model_dir: str
    steps: int
    best_step: int
    map: float | None
    stopped_early: bool
    config: Config = field(repr=False)
    history: list[dict[str, Any]] = field(repr=False)
