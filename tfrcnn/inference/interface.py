"""The inputs and outputs of an export. The names are those of the Object Detection API."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrcnn.structures.detections import Detections, create_detections

PIXELS_SIGNATURE = "serving_default"
ENCODED_SIGNATURE = "encoded_image"
EXAMPLE_SIGNATURE = "tf_example"
SIGNATURES = (PIXELS_SIGNATURE, ENCODED_SIGNATURE, EXAMPLE_SIGNATURE)
MAX_BATCH_SIZE = 1024  # images in one call of a signature

INPUT = "input_tensor"
PROPOSALS = "proposal_boxes"  # [B, R, 4] like BOXES: the second input of a model without an RPN
INPUTS = (INPUT, PROPOSALS)

BOXES = "detection_boxes"  # [B, D, 4]: ymin, xmin, ymax, xmax from 0 to 1
SCORES = "detection_scores"  # [B, D]
CLASSES = "detection_classes"  # [B, D]: the ids of the label map
CLASS_NAMES = "detection_class_names"  # [B, D]
MASKS = "detection_masks"  # [B, D, M, M]: probabilities within each box
COUNT = "num_detections"  # [B]: the rows after this count are padding
PROPOSAL_COUNT = "num_proposals"  # [B]: with PROPOSALS, an additional output of an ONNX export


def parse_signature_outputs(outputs: Mapping[str, Any], height: int, width: int) -> Detections:
    """Converts the outputs for one image of `height` x `width`, given as arrays or as JSON."""
    count = int(outputs[COUNT])
    scale = np.array([height, width] * 2, np.float32)
    model_outputs = {
        "boxes": np.asarray(outputs[BOXES], np.float32) * scale,
        "scores": outputs[SCORES],
        "classes": np.arange(1, count + 1),  # each row brings its own class name and id
        "count": count,
    }
    if MASKS in outputs:
        model_outputs["masks"] = outputs[MASKS]
    if PROPOSALS in outputs and PROPOSAL_COUNT in outputs:
        model_outputs["proposals"] = np.asarray(outputs[PROPOSALS], np.float32) * scale
        model_outputs["proposal_count"] = outputs[PROPOSAL_COUNT]
    names = [name.decode() if isinstance(name, bytes) else name for name in outputs[CLASS_NAMES]]
    class_ids = [int(class_id) for class_id in outputs[CLASSES]]
    return create_detections(model_outputs, names, class_ids, height, width)


def add_class_names(outputs: Mapping[str, Any], names_by_id: Mapping[int, str]) -> dict[str, Any]:
    """Returns the outputs for one image with CLASS_NAMES, for a format that has no such output."""
    class_ids = outputs[CLASSES][: int(outputs[COUNT])]
    return {**outputs, CLASS_NAMES: [names_by_id[int(class_id)] for class_id in class_ids]}


def normalize_boxes(boxes: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """Divides boxes [N, 4] (y1, x1, y2, x2) by the size of the image `rgb`."""
    return boxes / np.array(rgb.shape[:2] * 2, np.float32)
