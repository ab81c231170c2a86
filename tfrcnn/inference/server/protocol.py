"""The JSON bodies of TF Serving's REST API, for the signatures of an export."""

import base64
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrcnn.data.images import pil_io
from tfrcnn.data.records.schema import parse_example
from tfrcnn.inference import interface
from tfrcnn.inference.inputs import ImageInput
from tfrcnn.inference.server.versions import Servable
from tfrcnn.structures.boxes import swap_box_axes
from tfrcnn.structures.detections import Detections
from tfrcnn.utils.errors import DataError

# Masks make a response about 100 times larger.
MAX_BATCH_SIZE_WITH_MASKS = 32
MAX_PROPOSAL_COUNT = 10_000

_SIGNATURE_INPUTS = {
    interface.PIXELS_SIGNATURE: ("DT_UINT8", [-1, -1, -1, 3]),
    interface.ENCODED_SIGNATURE: ("DT_STRING", [-1]),
    interface.EXAMPLE_SIGNATURE: ("DT_STRING", [-1]),
}
_MASK_DECIMALS = 6


def format_status(servable: Servable) -> dict[str, Any]:
    status = {"error_code": "OK", "error_message": ""}
    version_status = {"version": str(servable.version), "state": "AVAILABLE", "status": status}
    return {"model_version_status": [version_status]}


def format_metadata(servable: Servable, model_name: str) -> dict[str, Any]:
    outputs = {
        interface.BOXES: ("DT_FLOAT", [-1, -1, 4]),
        interface.SCORES: ("DT_FLOAT", [-1, -1]),
        interface.CLASSES: ("DT_FLOAT", [-1, -1]),
        interface.CLASS_NAMES: ("DT_STRING", [-1, -1]),
        interface.COUNT: ("DT_FLOAT", [-1]),
    }
    if size := servable.mask_size:
        outputs[interface.MASKS] = ("DT_FLOAT", [-1, -1, size, size])
    uses_proposals = servable.detector.uses_precomputed_proposals
    extra_inputs = {interface.PROPOSALS: ("DT_FLOAT", [-1, -1, 4])} if uses_proposals else {}
    signatures = {
        name: {
            "inputs": _format_tensor_specs({interface.INPUT: spec, **extra_inputs}),
            "outputs": _format_tensor_specs(outputs),
            "method_name": "tensorflow/serving/predict",
        }
        for name, spec in _SIGNATURE_INPUTS.items()
    }
    return {
        "model_spec": {"name": model_name, "signature_name": "", "version": str(servable.version)},
        "metadata": {"signature_def": {"signature_def": signatures}},
    }


def run_prediction(servable: Servable, body: bytes) -> str:
    """Returns the response to a predict request, or raises DataError for an invalid request."""
    request = _parse_request(body)
    instances = request["instances"] if "instances" in request else _to_rows(request["inputs"])
    max_batch_size = MAX_BATCH_SIZE_WITH_MASKS if servable.mask_size else interface.MAX_BATCH_SIZE
    if not isinstance(instances, list) or not 0 < len(instances) <= max_batch_size:
        raise DataError(f"Expected a list of 1 to {max_batch_size} images in one request.")
    signature = request.get("signature_name") or interface.PIXELS_SIGNATURE
    if signature not in [*_SIGNATURE_INPUTS]:
        raise DataError(f"Expected signature_name to be one of {', '.join(_SIGNATURE_INPUTS)}.")
    input_names = interface.INPUTS[: 1 + servable.detector.uses_precomputed_proposals]
    images = [
        _parse_instance(instance, signature, input_names, f"instance {index}")
        for index, instance in enumerate(instances)
    ]
    results = servable.detector.detect_inputs(images)
    row_count = max(1, *map(len, results))
    rows = [_format_outputs(detections, row_count) for detections in results]
    if "instances" in request:
        return json.dumps({"predictions": rows})
    return json.dumps({"outputs": {name: [row[name] for row in rows] for name in rows[0]}})


def _format_tensor_specs(specs: dict[str, tuple[str, list[int]]]) -> dict[str, Any]:
    return {
        name: {
            "dtype": dtype,
            "tensor_shape": {
                "dim": [{"size": str(size), "name": ""} for size in shape],
                "unknown_rank": False,
            },
            "name": f"{name}:0",
        }
        for name, (dtype, shape) in specs.items()
    }


def _parse_request(body: bytes) -> dict[str, Any]:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise DataError(f"The request body is not JSON: {error}") from None
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise DataError("Expected a JSON object with either 'instances' or 'inputs'.")
    return request


def _to_rows(inputs: Any) -> Any:
    """Converts the columnar format, one tensor or several by name, to the row format."""
    if not isinstance(inputs, dict):
        return inputs
    columns = inputs.values()
    if not all(isinstance(column, list) for column in columns) or len(set(map(len, columns))) > 1:
        raise DataError("Expected 'inputs' to hold a list for each input, all of the same length.")
    return [dict(zip(inputs, row, strict=True)) for row in zip(*columns, strict=True)]


def _parse_instance(
    instance: Any, signature: str, input_names: Sequence[str], name: str
) -> ImageInput:
    is_named = isinstance(instance, dict) and "b64" not in instance
    inputs = instance if is_named else {interface.INPUT: instance}
    if interface.INPUT not in inputs or not inputs.keys() <= set(input_names):
        raise DataError(f"{name}: Expected the inputs {list(input_names)}.")
    source: np.ndarray | bytes
    if signature == interface.PIXELS_SIGNATURE:
        source = _parse_pixels(inputs[interface.INPUT], name)
    else:
        source = _parse_bytes(inputs[interface.INPUT], name)
        if signature == interface.EXAMPLE_SIGNATURE:
            source = _extract_image(source, name)
    image = ImageInput(name, source, is_upright=signature != interface.EXAMPLE_SIGNATURE)
    if interface.PROPOSALS not in inputs:
        return image
    boxes = _parse_proposals(inputs[interface.PROPOSALS], name)
    return image._replace(proposals=boxes * np.array(_get_image_size(image) * 2, np.float32))


def _parse_pixels(value: Any, name: str) -> np.ndarray:
    pixels = _to_float_array(value)
    if pixels.shape[2:] != (3,) or not np.array_equal(pixels, pixels.clip(0, 255).round()):
        raise DataError(
            f"{name}: Expected integers from 0 to 255 of shape [height, width, 3]. For an image "
            f"file, set signature_name to {interface.ENCODED_SIGNATURE!r}."
        )
    return pixels.astype(np.uint8)


def _parse_proposals(value: Any, name: str) -> np.ndarray:
    boxes = _to_float_array(value)
    if boxes.shape[1:] != (4,) or len(boxes) > MAX_PROPOSAL_COUNT or not np.isfinite(boxes).all():
        raise DataError(
            f"{name}: Expected {interface.PROPOSALS} of shape [1 to {MAX_PROPOSAL_COUNT}, 4]."
        )
    return boxes


def _to_float_array(value: Any) -> np.ndarray:
    """Returns an empty array for a value that is not a rectangular array of numbers."""
    try:
        return np.array(value, np.float32)
    except ValueError, TypeError, OverflowError:
        return np.empty(0, np.float32)


def _parse_bytes(value: Any, name: str) -> bytes:
    """A plain string is rejected, so that a request can never name a path or a URL."""
    try:
        return base64.b64decode(value["b64"])
    except ValueError, TypeError, KeyError:
        raise DataError(f'{name}: Expected {{"b64": "the content in base64"}}.') from None


def _extract_image(example: bytes, name: str) -> bytes:
    try:
        return parse_example(example).encoded
    except ValueError as error:
        raise DataError(f"{name}: {error}.") from None


def _get_image_size(image: ImageInput) -> tuple[int, int]:
    """Returns the height and the width, without decoding the pixels."""
    if isinstance(image.source, np.ndarray):
        return image.source.shape[0], image.source.shape[1]
    with pil_io.open_image(image.source, image.name) as header:
        is_transposed = image.is_upright and pil_io.swaps_axes(pil_io.get_exif_orientation(header))
        return (header.width, header.height) if is_transposed else (header.height, header.width)


def _format_outputs(detections: Detections, row_count: int) -> dict[str, Any]:
    """Returns an export's outputs for one image, padded with zeros to `row_count` rows."""
    padding = row_count - len(detections)

    def pad(rows: Any) -> list[Any]:
        return np.concatenate([rows, np.zeros((padding, *rows.shape[1:]))]).tolist()

    image_size = np.array([detections.height, detections.width] * 2, np.float32)
    outputs = {
        interface.BOXES: pad((swap_box_axes(detections.boxes) / image_size).clip(0, 1)),
        interface.SCORES: pad(detections.scores),
        interface.CLASSES: pad(detections.class_ids),
        interface.CLASS_NAMES: detections.labels + [""] * padding,
        interface.COUNT: float(len(detections)),
    }
    if detections.masks is not None:
        probabilities = detections.masks.probabilities.astype(float)
        outputs[interface.MASKS] = pad(probabilities.round(_MASK_DECIMALS))
    return outputs
