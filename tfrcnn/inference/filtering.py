"""Selection of detections by confidence threshold and by class."""

import json
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from numbers import Real

import numpy as np

from tfrcnn.structures.detections import Detections
from tfrcnn.utils import storage
from tfrcnn.utils.errors import ConfigError, DataError, format_suggestion
from tfrcnn.utils.text import format_names, get_match_key

logger = logging.getLogger(__name__)

# One confidence threshold, or one for each class name.
type MinScore = float | Mapping[str, float]

DEFAULT_MIN_SCORE = 0.5


class DetectionFilter:
    """Keeps the detections of the requested classes that reach their class's threshold.

    Args:
        min_score: a threshold, or thresholds by class name.
        classes: the class names to keep, or None for all.
        default_min_score: the threshold of a class that a mapping `min_score` lacks.
    """

    def __init__(
        self,
        min_score: MinScore = 0.0,
        classes: str | Collection[str] | None = None,
        default_min_score: float = DEFAULT_MIN_SCORE,
    ) -> None:
        if isinstance(min_score, Mapping):
            thresholds = min_score
        else:
            thresholds, default_min_score = {}, min_score
        self._default_threshold = _check_threshold("min_score", default_min_score)
        self._thresholds = {
            name: _check_threshold(f"min_score[{name!r}]", threshold)
            for name, threshold in thresholds.items()
        }
        # `evaluate` spells a class as the data does, which may differ from the model in case.
        self._thresholds_by_key = {
            get_match_key(str(name)): threshold for name, threshold in self._thresholds.items()
        }
        self._classes = [classes] if isinstance(classes, str) else classes

    def check_class_names(self, class_names: Sequence[str] | None) -> None:
        """Reports the requested names that the model's `class_names` lack, if those are known."""
        if class_names is None:
            return
        for name in self._classes or ():
            if name not in class_names:
                hint = format_suggestion(name, class_names)
                raise ConfigError(f"classes: the model has no class {name!r}. {hint}")
        known_keys = set(map(get_match_key, class_names))
        unknown = [name for name in self._thresholds if get_match_key(str(name)) not in known_keys]
        if unknown and len(unknown) == len(self._thresholds):
            raise ConfigError(
                f"The thresholds are for {format_names(unknown)}, but the model's classes are "
                f"{format_names(class_names)}."
            )
        if unknown:
            logger.warning("Ignoring thresholds for unknown classes: %s", format_names(unknown))

    def get_threshold(self, label: str) -> float:
        if label in self._thresholds:
            return self._thresholds[label]
        return self._thresholds_by_key.get(get_match_key(label), self._default_threshold)

    def select_classes(self, detections: Detections) -> Detections:
        """Returns the detections of the requested classes, whatever their scores."""
        if self._classes is None:
            return detections
        return detections[np.array([label in self._classes for label in detections.labels], bool)]

    def apply(self, detections: Detections) -> Detections:
        detections = self.select_classes(detections)
        thresholds = np.array(list(map(self.get_threshold, detections.labels)), np.float32)
        return detections[detections.scores >= thresholds]


def read_thresholds(path: str | os.PathLike[str]) -> dict[str, float]:
    """Reads the thresholds of `evaluate --json`, or a JSON object from class name to threshold."""
    hint = 'Give the file of `tfrcnn evaluate --json`, or write {"dog": 0.7, "cat": 0.4}.'
    try:
        content = json.loads(storage.read_bytes(path))
        if isinstance(content, dict) and isinstance(content.get("thresholds"), dict):
            content = content["thresholds"]
        if not content or not isinstance(content, dict):
            raise ConfigError("it holds no thresholds")
        return {name: _check_threshold(repr(name), value) for name, value in content.items()}
    except (ConfigError, OSError, ValueError, OverflowError, RecursionError) as error:
        raise DataError(f"{os.fspath(path)}: {error}. {hint}") from None


def _check_threshold(name: str, threshold: object) -> float:
    if isinstance(threshold, bool) or not (
        isinstance(threshold, Real) and 0 <= float(threshold) <= 1
    ):
        raise ConfigError(f"Expected a threshold from 0 to 1. Received: {name}={threshold!r:.40}")
    return float(threshold)
