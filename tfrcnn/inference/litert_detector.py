"""A detector that runs a LiteRT export, without TensorFlow."""

import os
import threading
from collections.abc import Sequence

import numpy as np
from PIL import Image

from tfrcnn.config.loading import parse_config
from tfrcnn.inference import export_layout, interface
from tfrcnn.inference.detector import DecodedImage, Detector, get_first_row
from tfrcnn.structures.detections import Detections
from tfrcnn.utils import storage
from tfrcnn.utils.errors import InputError
from tfrcnn.utils.optional import import_optional


class LiteRtDetector(Detector):
    """Runs the model.tflite of one version directory."""

    def __init__(self, version_directory: str) -> None:
        litert = import_optional("ai_edge_litert.interpreter", extra="litert")
        metadata = export_layout.read_metadata(version_directory)
        metadata.apply_to(self)
        self._names_by_id = metadata.names_by_id
        model_bytes, config_bytes = (
            storage.read_bytes(os.path.join(version_directory, name), export_layout.MAX_MODEL_BYTES)
            for name in (export_layout.MODEL_FILES["litert"], export_layout.CONFIG)
        )
        try:
            self._image_config = parse_config(config_bytes).image
            interpreter = litert.Interpreter(
                model_content=model_bytes, num_threads=os.process_cpu_count()
            )
        except ValueError as error:
            raise InputError(
                f"{version_directory}: could not load it ({error}). Export it again."
            ) from None
        self._run_signature = interpreter.get_signature_runner()
        self._lock = threading.Lock()

    def _detect_batch(self, images: Sequence[DecodedImage]) -> list[Detections]:
        (image,) = images
        inputs = {interface.INPUT: self._downscale_by_area(image.rgb)[None]}
        with self._lock:
            outputs = get_first_row(self._run_signature(**inputs))
        outputs = interface.add_class_names(outputs, self._names_by_id)
        return [interface.parse_signature_outputs(outputs, *image.rgb.shape[:2])]

    def _downscale_by_area(self, rgb: np.ndarray) -> np.ndarray:
        """Applies `image.antialias`, for which LiteRT has no operation."""
        config, size = self._image_config, rgb.shape[:2]
        scale = min(config.min_size / min(size), config.max_size / max(size))
        if not config.antialias or scale >= 1 / 2:
            return rgb
        height, width = (max(int(side * scale), 1) for side in size)
        return np.asarray(Image.fromarray(rgb).resize((width, height), Image.Resampling.BOX))
