"""Loads the model that is served, and replaces it when a new version is exported."""

import gc
import logging
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from etils import epath

from tfrcnn.inference import export_layout
from tfrcnn.inference.detector import Detector
from tfrcnn.inference.inputs import ImageInput
from tfrcnn.inference.loading import ModelSource

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 1.0
_MAX_RETRY_INTERVAL_SECONDS = 30.0
_WARMUP_IMAGE_SIZE = 64


@dataclass(frozen=True)
class Servable:
    """One version of a model, loaded and warmed up."""

    version: int
    detector: Detector
    mask_size: int | None  # the side of `detection_masks`, or None without a mask head


class VersionManager:
    """Holds the latest version that could be loaded.

    Args:
        model: anything that `load_detector` takes. Only an export's base directory has versions.
        load_detector: loads `model`, or one of its version directories.

    Attributes:
        servable: the current version. A request keeps its reference, so a swap cannot fail it.
    """

    def __init__(
        self, model: ModelSource, load_detector: Callable[[ModelSource], Detector]
    ) -> None:
        self._model, self._load_detector = model, load_detector
        self._version_directory = self._find_latest_version()
        self.servable = self._load_servable(self._version_directory)

    def watch_versions(self, stop: threading.Event) -> None:
        """Polls for new versions until `stop` is set."""
        interval = POLL_INTERVAL_SECONDS
        while self._version_directory and not stop.wait(interval):
            try:
                self._load_latest_version()
                interval = POLL_INTERVAL_SECONDS
            except Exception as error:  # such as a version that is still being copied
                logger.warning("still serving version %d: %s", self.servable.version, error)
                interval = min(2 * interval, _MAX_RETRY_INTERVAL_SECONDS)

    def _load_latest_version(self) -> None:
        directory = self._find_latest_version()
        if directory and directory != self._version_directory:
            self.servable, self._version_directory = self._load_servable(directory), directory
            logger.info("serving version %d", self.servable.version)
            gc.collect()  # A loaded graph has reference cycles.

    def _find_latest_version(self) -> str | None:
        if isinstance(self._model, str | os.PathLike) and epath.Path(self._model).is_dir():
            return export_layout.find_version(os.fspath(self._model))
        return None

    def _load_servable(self, version_directory: str | None) -> Servable:
        detector = self._load_detector(version_directory or self._model)
        size = _WARMUP_IMAGE_SIZE
        proposals = np.array([[0, 0, size, size]], np.float32)
        image = ImageInput("the warm-up image", np.zeros((size, size, 3), np.uint8), proposals)
        masks = detector.detect_inputs([image])[0].masks
        name = epath.Path(version_directory or "").name
        return Servable(
            version=int(name) if name.isdecimal() else 1,
            detector=detector,
            mask_size=None if masks is None else masks.probabilities.shape[-1],
        )
