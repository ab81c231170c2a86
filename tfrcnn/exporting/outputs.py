"""Converts a model's outputs to those of the Object Detection API."""

import tensorflow as tf

from tfrcnn.inference import interface
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.ops.boxes import to_box_coordinates

type Outputs = dict[str, tf.Tensor]
type RowSpecs = dict[str, tf.TensorSpec]  # the outputs for one image, without the batch axis

OUTPUT_PREFIX = "detection_"  # a model's "masks" become "detection_masks"


def get_row_specs(model: GeneralizedRCNN, with_proposals: bool = False) -> RowSpecs:
    """Returns the specs of the numeric outputs, all of which are float32."""
    max_count = model.config.detections.max_per_image
    shapes: dict[str, list[int | None]] = {
        OUTPUT_PREFIX + name: [max_count, *spec.shape] for name, spec in model.output_specs.items()
    }
    shapes[interface.COUNT] = []
    if with_proposals:
        shapes |= {interface.PROPOSALS: [None, 4], interface.PROPOSAL_COUNT: []}
    return {name: tf.TensorSpec(shape) for name, shape in shapes.items()}


def convert_outputs(model: GeneralizedRCNN, outputs: Outputs, image_sizes: tf.Tensor) -> Outputs:
    """Returns the outputs of `get_row_specs`, proposals included.

    Args:
        model: the model that computed `outputs`.
        outputs: with boxes in pixels and classes from 1 to K.
        image_sizes: [B or 1, 2], the heights and widths by which to normalize the boxes.
    """
    extent = to_box_coordinates(image_sizes)[:, None]
    converted = {OUTPUT_PREFIX + name: outputs[name] for name in model.output_specs} | {
        interface.BOXES: tf.clip_by_value(outputs["boxes"] / extent, 0.0, 1.0),
        interface.CLASSES: tf.gather([0, *model.class_ids], outputs["classes"]),
        interface.COUNT: outputs["count"],
        interface.PROPOSALS: outputs["proposals"] / extent,
        interface.PROPOSAL_COUNT: outputs["proposal_count"],
    }
    return {name: tf.cast(values, tf.float32) for name, values in converted.items()}


def add_class_names(model: GeneralizedRCNN, outputs: Outputs) -> Outputs:
    """Adds the name of each class id in `outputs`, and "" in the padding."""
    class_ids, names = zip(
        (0, ""), *sorted(zip(model.class_ids, model.class_names, strict=True)), strict=True
    )
    detected_ids = outputs[interface.CLASSES]
    index = tf.searchsorted(tf.constant(class_ids, tf.float32), tf.reshape(detected_ids, [-1]))
    detected_names = tf.reshape(tf.gather(names, index), tf.shape(detected_ids))
    return outputs | {interface.CLASS_NAMES: tf.ensure_shape(detected_names, detected_ids.shape)}
