"""A detector that runs an exported SavedModel in this process."""

import logging
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from tfrcnn.inference import export_layout, interface
from tfrcnn.inference.detector import DecodedImage, Detector, get_first_row
from tfrcnn.ops.kernels import onednn
from tfrcnn.structures.detections import Detections
from tfrcnn.utils.errors import InputError

logger = logging.getLogger(__name__)


class SavedModelDetector(Detector):
    """Runs one version of an export through its default signature, as a server does."""

    class_names: tuple[str, ...]

    def __init__(self, version_directory: str) -> None:
        metadata = export_layout.read_metadata(version_directory)
        metadata.apply_to(self)
        if metadata.format_version == 1 and metadata.device == "gpu":
            _warn_if_slow_on_cpu(version_directory)
        self.saved_model = load_saved_model(version_directory)
        signature = self.saved_model.signatures[interface.PIXELS_SIGNATURE]
        _, input_specs = signature.structured_input_signature
        self.uses_precomputed_proposals = interface.PROPOSALS in input_specs

    def call_signature(self, name: str, *inputs: Any) -> dict[str, tf.Tensor]:
        """Calls a signature with the images and, for a model without an RPN, the proposals."""
        tensors = map(tf.convert_to_tensor, inputs)
        return self.saved_model.signatures[name](
            **dict(zip(interface.INPUTS, tensors, strict=False))
        )

    def _detect_batch(self, images: Sequence[DecodedImage]) -> list[Detections]:
        (image,) = images
        inputs = [image.rgb[None]]
        if image.proposals is not None:
            inputs.append(interface.normalize_boxes(image.proposals, image.rgb)[None])
        outputs = get_first_row(self.call_signature(interface.PIXELS_SIGNATURE, *inputs))
        return [interface.parse_signature_outputs(outputs, *image.rgb.shape[:2])]


def load_saved_model(directory: str) -> Any:
    """Returns `tf.saved_model.load(directory)`, or raises InputError with the cause."""
    export_layout.require_loadable_path(directory)
    try:
        return tf.saved_model.load(directory)
    except (tf.errors.OpError, OSError, ValueError, RuntimeError, DecodeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{directory}: could not load it ({cause}). Export it again.") from None


def _warn_if_slow_on_cpu(version_directory: str) -> None:
    if not tf.config.get_visible_devices("GPU") and onednn.is_slow_on_single_images():
        logger.warning(
            "%s: a GPU export of tfrcnn 0.2 can take minutes per image on this processor. "
            "Export the model again, or set TF_ENABLE_ONEDNN_OPTS=0.",
            version_directory,
        )
