"""A detector that runs an ONNX export in ONNX Runtime, without TensorFlow."""

import os
from collections.abc import Sequence
from typing import Any

from tfrcnn.inference import export_layout, interface
from tfrcnn.inference.detector import DecodedImage, Detector, get_first_row
from tfrcnn.structures.detections import Detections
from tfrcnn.utils import storage
from tfrcnn.utils.errors import InputError
from tfrcnn.utils.optional import import_optional

_LOG_FATAL_ONLY = 4  # errors are raised as exceptions anyway


class OnnxDetector(Detector):
    """Runs a version directory's model.onnx, or a copy of that file on its own."""

    def __init__(self, path: str) -> None:
        if export_layout.is_onnx_file(path):
            self._session = _create_session(path)
            metadata = self._read_embedded_metadata(path)
        else:
            self._session = _create_session(os.path.join(path, export_layout.MODEL_FILES["onnx"]))
            metadata = export_layout.read_metadata(path)
        metadata.apply_to(self)
        self._names_by_id = metadata.names_by_id
        self._output_names = [output.name for output in self._session.get_outputs()]

    def _detect_batch(self, images: Sequence[DecodedImage]) -> list[Detections]:
        (image,) = images
        values = self._session.run(self._output_names, {interface.INPUT: image.rgb[None]})
        outputs = get_first_row(dict(zip(self._output_names, values, strict=True)))
        outputs = interface.add_class_names(outputs, self._names_by_id)
        return [interface.parse_signature_outputs(outputs, *image.rgb.shape[:2])]

    def _read_embedded_metadata(self, path: str) -> export_layout.ExportMetadata:
        properties = self._session.get_modelmeta().custom_metadata_map
        if export_layout.ONNX_METADATA_KEY not in properties:
            raise InputError(f"{path}: Expected a file from `tfrcnn export --format onnx`.")
        text = properties[export_layout.ONNX_METADATA_KEY]
        return export_layout.ExportMetadata.from_json(text, path)


def _create_session(model_path: str) -> Any:
    onnxruntime = import_optional("onnxruntime", extra="onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.process_cpu_count()  # the default ignores the CPU affinity
    options.log_severity_level = _LOG_FATAL_ONLY
    available = onnxruntime.get_available_providers()
    providers = [p for p in ("CUDAExecutionProvider", "CPUExecutionProvider") if p in available]
    model_bytes = storage.read_bytes(model_path, export_layout.MAX_MODEL_BYTES)
    try:
        return onnxruntime.InferenceSession(model_bytes, options, providers)
    except Exception as error:  # ONNX Runtime's errors have no narrower base class
        raise InputError(f"{model_path}: could not load it ({error}). Export it again.") from None
