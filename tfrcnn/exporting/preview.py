"""A detector that gives the results of a SavedModel without the time to save and load it."""

from collections.abc import Sequence

from tfrcnn.exporting.options import ExportOptions
from tfrcnn.exporting.runners import create_runner
from tfrcnn.exporting.signatures import ServingModule
from tfrcnn.inference import interface
from tfrcnn.inference.detector import DecodedImage, Detector, get_first_row
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.structures.detections import Detections


class PreviewDetector(Detector):
    """Runs the graph that a SavedModel of `model` with `options` would hold."""

    def __init__(self, model: GeneralizedRCNN, options: ExportOptions) -> None:
        self.class_names, self.class_ids = model.class_names, model.class_ids
        self.high_bit_depth = model.config.image.high_bit_depth
        self.uses_precomputed_proposals = model.config.uses_precomputed_proposals
        self._module = ServingModule(create_runner(model, options))
        self._detect = self._module.detect_with_proposals.get_concrete_function()

    def _detect_batch(self, images: Sequence[DecodedImage]) -> list[Detections]:
        (image,) = images
        inputs = [image.rgb[None]]
        if image.proposals is not None:
            inputs.append(interface.normalize_boxes(image.proposals, image.rgb)[None])
        outputs = get_first_row(self._detect(*inputs))
        return [interface.parse_signature_outputs(outputs, *image.rgb.shape[:2])]
