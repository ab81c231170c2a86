"""Creates a new model's weights by running it on a blank image."""

import math

import tensorflow as tf

from tfrcnn import layers
from tfrcnn.models.generalized_rcnn import GeneralizedRCNN
from tfrcnn.models.proposal_generators.rpn import RegionProposalNetwork
from tfrcnn.models.roi_heads.standard import StandardRoIHeads
from tfrcnn.utils.private_api import list_sublayers

IMAGE_SIZE = 64


def create_weights(model: GeneralizedRCNN, run_losses: bool) -> None:
    """Calls each layer that has weights.

    Args:
        model: whose layers are not built yet.
        run_losses: whether to run a whole step too, for the layers of a user's parts.
    """
    pixels, sizes = tf.zeros([2, IMAGE_SIZE, IMAGE_SIZE, 3]), tf.fill([2, 2], IMAGE_SIZE)
    images, boxes = model.preprocessor.normalize(pixels, sizes, tf.float32), tf.zeros([2, 1, 4])
    classes = tf.zeros([2, 1], tf.int32)
    features = model.extract_features(images)
    if isinstance(generator := model.proposal_generator, RegionProposalNetwork):
        generator.head(features[generator.in_features[0]])
    if isinstance(heads := model.roi_heads, StandardRoIHeads):
        pooled = heads.roi_extractor.extract(images, features, boxes, training=True)
        for box_head in (layer for layer in list_sublayers(heads) if type(layer) is layers.BoxHead):
            box_head(pooled)
        if heads.mask_branch:
            heads.mask_branch.predict_masks(images, features, boxes, classes)
    if run_losses:
        batch = {"images": pixels, "sizes": sizes, "seeds": tf.zeros([2, 2], tf.int64)}
        targets = {"boxes": boxes, "classes": classes, "ignored": classes > 0, "proposals": boxes}
        model.compute_losses(batch | targets, training=False)
        model.detect_padded(pixels, sizes, boxes)

    sublayers = list_sublayers(model, recursive=True)
    for layer in sublayers:
        if isinstance(layer, layers.Conv) and layer.built:
            input_size = layer.get_build_config()["input_shape"][1] or IMAGE_SIZE
            scale = model.config.image.min_size / images.pixels.shape[1]
            layer.expected_locations = (input_size * scale) ** 2
    if isinstance(heads, StandardRoIHeads) and heads.mask_branch:
        for conv in heads.mask_branch.head.convs:  # they run on many RoIs at once
            conv.expected_locations = math.inf
    for layer in [*sublayers, model]:  # `summary` counts only the weights of built layers
        if not layer.built and isinstance(layer, layers.Layer | GeneralizedRCNN):
            layer.build(None)
