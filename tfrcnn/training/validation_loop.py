"""When a run validates, and the metrics of a validation."""

import math
import time
from typing import Any

import tensorflow as tf

from tfrcnn.data.records.reader import Records
from tfrcnn.evaluation.metrics import score_detections
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.structures.detections import Detections
from tfrcnn.training.feature_cache import FeatureCache
from tfrcnn.training.state import TrainerState
from tfrcnn.training.validation import CachedFeatureValidator, Validator

VALIDATIONS_PER_RUN = 4
MIN_STEPS_BETWEEN_VALIDATIONS = 200
SAMPLE_IMAGE_COUNT = 4


class ValidationLoop:
    """Scores the model on `records`, with the same result on every worker.

    Attributes:
        sample_detections: the latest detections in the first few records.
    """

    def __init__(
        self,
        model: GeneralizedRCNN,
        records: Records,
        strategy: tf.distribute.Strategy,
        training_image_count: int,
        feature_cache: FeatureCache | None = None,
    ) -> None:
        self.records = records
        self.sample_detections: list[Detections] = []
        self._config = config = model.config.train
        self._validator = (
            CachedFeatureValidator(model, records, strategy, feature_cache)
            if feature_cache
            else Validator(model, records, strategy)
        )
        # Detection costs about half as much as training, and as much if the backbone is cached.
        self._relative_cost = 1 if feature_cache else 0.5
        self._latest_seconds: float | None = None
        self._interval = config.validate_every
        if config.early_stopping_rounds and not self._interval:
            self._interval = math.ceil(training_image_count / config.batch_size)

    @property
    def compile_seconds(self) -> float:
        return self._validator.compile_seconds

    def is_due(self, state: TrainerState, step: int) -> bool:
        """Returns whether to validate after `step`, which may be one ahead of `state`."""
        steps_since_validation = step - state.validated_step
        if self._interval:
            return steps_since_validation >= self._interval
        period = int(state.progress * VALIDATIONS_PER_RUN)
        is_new_period = period > int(state.validated_progress * VALIDATIONS_PER_RUN)
        return is_new_period and steps_since_validation >= MIN_STEPS_BETWEEN_VALIDATIONS

    def run(self) -> dict[str, Any]:
        """Returns "map", and "ap/NAME" for each class: None for one without objects."""
        start_time, records = time.monotonic() - self.compile_seconds, self.records
        detections = self._validator.detect()
        metrics = score_detections(
            records.annotations,
            records.class_names,
            detections,
            self._config.metric,
            records.read_masks,
        )
        self.sample_detections = detections[:SAMPLE_IMAGE_COUNT]
        self._latest_seconds = time.monotonic() - self.compile_seconds - start_time
        class_aps = {f"ap/{name}": ap for name, ap in metrics.classes.items()}
        return {"map": metrics.map or 0.0} | class_aps

    def estimate_seconds(self, step_seconds: float) -> float:
        """Returns the duration of a validation."""
        batch_count = len(self.records) / self._config.batch_size
        return self._latest_seconds or batch_count * step_seconds * self._relative_cost
