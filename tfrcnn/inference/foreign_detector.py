"""A detector for any SavedModel with the signature of the Object Detection API."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from tfrcnn.data.records.label_files import read_label_file
from tfrcnn.inference import interface
from tfrcnn.inference.detector import DecodedImage, Detector, get_first_row
from tfrcnn.inference.inputs import ImageError
from tfrcnn.inference.payloads import encode_example, encode_png
from tfrcnn.inference.saved_model_detector import load_saved_model
from tfrcnn.structures.detections import Detections
from tfrcnn.utils import storage
from tfrcnn.utils.errors import InputError
from tfrcnn.utils.text import format_names

logger = logging.getLogger(__name__)

_REQUIRED_OUTPUTS = (interface.BOXES, interface.SCORES, interface.CLASSES, interface.COUNT)
_EXAMPLE_PARSING_OPS = {"ParseExample", "ParseExampleV2", "ParseSingleExample"}


class ForeignDetector(Detector):
    """Runs a TF1 or TF2 export of the Object Detection API, with any of its input types.

    Args:
        directory: the directory that holds saved_model.pb.
        label_map_path: the model's label map. By default, the one that is stored with the model.
    """

    def __init__(self, directory: str, label_map_path: str | os.PathLike[str] | None) -> None:
        self._label_map_path = os.fspath(label_map_path or _find_label_map(directory))
        self._names_by_id = read_label_file(self._label_map_path)
        self.class_ids = tuple(self._names_by_id)
        self.class_names = tuple(self._names_by_id.values())
        self._unknown_ids: set[int] = set()
        self._saved_model = load_saved_model(directory)  # owns the signature's variables
        self._signature = _get_detection_signature(self._saved_model, directory)
        _, input_specs = self._signature.structured_input_signature
        ((self._input_name, self._input_spec),) = input_specs.items()
        is_string = self._input_spec.dtype == tf.string
        self._takes_examples = is_string and _parses_examples(self._signature)

    def _detect_batch(self, images: Sequence[DecodedImage]) -> list[Detections]:
        (image,) = images
        try:
            batch = self._signature(**{self._input_name: self._create_input(image.rgb)})
        except tf.errors.InvalidArgumentError as error:
            cause = error.message.strip().rpartition("\n\n")[2]
            raise ImageError(f"{image.name}: the model rejected it ({cause}).") from None
        keys = batch.keys() & {*_REQUIRED_OUTPUTS, interface.MASKS}
        outputs = self._select_rows(get_first_row({key: batch[key] for key in keys}))
        outputs = interface.add_class_names(outputs, self._names_by_id)
        return [interface.parse_signature_outputs(outputs, *image.rgb.shape[:2])]

    def _create_input(self, rgb: np.ndarray) -> tf.Tensor:
        if self._input_spec.dtype == tf.string:
            encoded = encode_png(rgb)
            return tf.constant([encode_example(encoded) if self._takes_examples else encoded])
        _, height, width, _ = self._input_spec.shape.with_rank(4)
        size = width or rgb.shape[1], height or rgb.shape[0]
        resized = np.asarray(Image.fromarray(rgb).resize(size, Image.Resampling.BILINEAR))
        return tf.cast(resized[None], self._input_spec.dtype)

    def _select_rows(self, outputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Returns the rows whose class is in the label map, by descending score."""
        count = int(outputs[interface.COUNT])
        order = np.argsort(-outputs[interface.SCORES][:count], stable=True)
        class_ids = outputs[interface.CLASSES][order].astype(int)
        is_known = np.isin(class_ids, list(self._names_by_id))
        if new_ids := set(class_ids[~is_known].tolist()) - self._unknown_ids:
            self._unknown_ids |= new_ids
            logger.warning(
                "Dropping the detections with class ids %s, which are not in %s.",
                sorted(new_ids),
                self._label_map_path,
            )
        rows = order[is_known]
        return {
            key: len(rows) if key == interface.COUNT else values[rows]
            for key, values in outputs.items()
        }


def _find_label_map(directory: str) -> str:
    """Returns the only .pbtxt file in the SavedModel's directory, its assets or its parent."""
    directory = directory.rstrip("/")
    parent = os.path.dirname(directory) or os.curdir
    for location in (directory, f"{directory}/assets.extra", f"{directory}/assets", parent):
        names = [
            name
            for name in storage.list_directory(location)
            if name.lower().endswith(".pbtxt") and name not in ("saved_model.pbtxt", "graph.pbtxt")
        ]
        if len(names) > 1:
            raise InputError(
                f"{location} has several label maps: {format_names(names)}. Choose with --labels."
            )
        if names:
            return os.path.join(location, names[0])
    raise InputError(
        f"{directory}: a SavedModel without class names. Give its label map with --labels, or "
        "copy label_map.pbtxt there. A `tfrcnn export` needs its directory assets.extra."
    )


def _get_detection_signature(saved_model: Any, directory: str) -> Any:
    signature = saved_model.signatures.get(interface.PIXELS_SIGNATURE)
    inputs = signature.structured_input_signature[1] if signature else {}
    outputs = signature.structured_outputs if signature else {}
    if len(inputs) != 1 or not set(_REQUIRED_OUTPUTS) <= set(outputs):
        raise InputError(
            f"{directory}: Expected a signature {interface.PIXELS_SIGNATURE} with one input and "
            f"the outputs {', '.join(_REQUIRED_OUTPUTS)}. "
            f"Received: inputs={sorted(inputs)}, outputs={sorted(outputs)}"
        )
    return signature


def _parses_examples(signature: Any) -> bool:
    """The API's two string inputs have the same name and shape. Only the graph differs."""
    graph = signature.graph.as_graph_def()
    node_lists = [graph.node, *(function.node_def for function in graph.library.function)]
    return any(node.op in _EXAMPLE_PARSING_OPS for nodes in node_lists for node in nodes)
