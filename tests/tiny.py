"""A detector that is quick to build and needs no download."""

import keras

import tfrcnn

TINY = {
    "backbone.name": "resnet18",
    "backbone.weights": "none",
    "image.min_size": 64,
    "image.max_size": 96,
    "image.adapt_to_objects": False,
    "pyramid.strides": [8, 16],
    "pyramid.channels": 16,
    "rpn.channels": 16,
    "rpn.samples": 32,
    "proposals.train_before_nms": 100,
    "proposals.train_after_nms": 30,
    "proposals.test_before_nms": 100,
    "proposals.test_after_nms": 20,
    "head.light_channels": 8,
    "head.light_width": 32,
    "head.fc_width": 32,
    "head.samples": 16,
    "detections.max_per_image": 10,
    "augment.scales": [1],
    "augment.min_crop": 1,
    "optimizer.warmup_steps": 2,
    "precision": "float32",
}


def tiny_config(overrides=None):
    return tfrcnn.load_config("faster_rcnn_small", TINY | (overrides or {}))


def tiny_model(overrides=None, class_names=("cat", "dog")):
    """Seeded random weights, with outputs spread so that the scores are not all alike."""
    keras.utils.set_random_seed(0)
    model = tfrcnn.build(tiny_config(overrides), class_names)
    for layer in (model.proposal_generator.head.objectness, model.roi_heads.box_head.scores):
        layer.kernel.assign(layer.kernel * 10)
    return model
