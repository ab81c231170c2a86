import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfrcnn
from tests.models.helpers import (
    IMAGES,
    SHAPE_CLASSES,
    assert_close_in_norm,
    assert_same_detections,
    compute_losses_and_gradients,
    get_first_batch,
)
from tests.tiny import tiny_model
from tfrcnn.models import fusion
from tfrcnn.models.fusion import InferenceModel
from tfrcnn.ops.kernels import convolution
from tfrcnn.ops.kernels.target import use_kernel_target

VARIANTS = {
    "paper": {
        "backbone.name": "vgg16",
        "pyramid.enabled": False,
        "anchors.style": "caffe",
        "rpn.ignore_border_anchors": True,
        "head.kind": "fc",
    },
    "ablations": {
        "pyramid.strides": [4, 8],
        "pyramid.outputs": None,
        "pyramid.extra_level": True,
        "pooling.method": "align",
        "detections.nms": "soft",
        "detections.class_agnostic": True,
        "head.hard_mining": True,
        "head.box_loss": "giou",
        "group_norm": True,
        "tiles.size": 64,
    },
    "cascade_with_masks": {
        "pyramid.strides": [4],
        "head.cascade_ious": [0.5, 0.6],
        "mask.enabled": True,
        "mask.channels": 8,
        "mask.conv_count": 1,
    },
}


@pytest.fixture(scope="module")
def model():
    return tiny_model(class_names=SHAPE_CLASSES)


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (500, 20), (64, 64)])
def test_boxes_are_inside_an_image_of_any_size(model, size):
    boxes = model(np.full((1, *size, 3), 99, np.uint8))["boxes"]
    assert boxes.shape == (1, 10, 4)
    assert np.all((boxes >= 0) & (boxes <= size * 2))


def test_result_does_not_depend_on_the_batch(model):
    assert_same_detections(model(IMAGES[1:]), {key: x[1:] for key, x in model(IMAGES).items()})


@pytest.mark.parametrize("variant", VARIANTS)
def test_xla_matches_the_uncompiled_model(variant, shapes):
    model = tiny_model(VARIANTS[variant], SHAPE_CLASSES)
    compiled = tf.function(model.detect, jit_compile=True, autograph=False)
    assert_same_detections(compiled(IMAGES), model(IMAGES))
    batch = get_first_batch(model, shapes)
    expected = compute_losses_and_gradients(model, batch)
    assert_close_in_norm(compute_losses_and_gradients(model, batch, xla=True), expected, 2e-2)


def test_compiled_step_has_no_data_dependent_shape(shapes):
    # XLA would try to infer such a shape by running the backbone in its interpreter.
    model = tiny_model({"pyramid.strides": [4, 8], "pyramid.outputs": None})
    batch = get_first_batch(model, shapes)
    outer = tf.function(lambda: compute_losses_and_gradients(model, batch, xla=True))
    functions = outer.get_concrete_function().graph.as_graph_def().library.function
    ops = {node.op for function in functions for node in function.node_def}
    assert "Conv2DBackpropFilter" in ops and "Where" not in ops


@pytest.mark.parametrize("variant", VARIANTS)
def test_saved_fused_copy_matches_the_model(variant, tmp_path, monkeypatch):
    monkeypatch.setattr(convolution, "WINOGRAD_MIN_LOCATIONS", 1)
    monkeypatch.setattr(convolution, "WINOGRAD_MIN_FILTERS", 128)
    model = tiny_model(VARIANTS[variant])
    tf.saved_model.save(InferenceModel(model), str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    uses_winograd = any(variable.shape[0] == 36 for variable in loaded.used_variables)
    assert uses_winograd == (variant != "cascade_with_masks")
    with use_kernel_target("gpu"):
        assert_same_detections(loaded.detect(IMAGES), model(IMAGES))


def test_fusion_leaves_the_model_trainable_and_traces_once(model, shapes, monkeypatch):
    monkeypatch.setattr(convolution, "WINOGRAD_MIN_LOCATIONS", 1)
    inference = InferenceModel(model, "gpu")
    for height in (40, 70):
        inference.detect(IMAGES[:, :height])
    assert inference.detect.experimental_get_tracing_count() == 1
    assert all(variable.shape[0] != 36 for variable in inference.used_variables)
    _, gradients = compute_losses_and_gradients(model, get_first_batch(model, shapes))
    assert all(np.any(gradient) for gradient in gradients)


def test_winograd_matches_direct_convolution_in_losses_and_gradients(model, shapes, monkeypatch):
    monkeypatch.setattr(convolution, "WINOGRAD_MIN_LOCATIONS", 1)
    batch = get_first_batch(model, shapes)
    with use_kernel_target("gpu"):
        expected = compute_losses_and_gradients(model, batch)
    actual = compute_losses_and_gradients(model, batch)
    assert not all(map(np.array_equal, actual[1], expected[1], strict=True))
    assert_close_in_norm(actual, expected, 1e-2)


def test_rpn_on_sampled_windows_matches_the_dense_rpn(model):
    rng, head = np.random.default_rng(0), model.proposal_generator.head
    levels = [tf.constant(rng.normal(size=(2, *size, 16)), "float32") for size in [(5, 4), (1, 2)]]
    index = tf.constant(rng.integers(0, 22 * head.anchors_per_location, (2, 200)), "int32")

    def predict_densely(levels, index):
        by_level = zip(*map(head, levels), strict=True)
        return [tf.gather(tf.concat(outputs, 1), index, batch_dims=1) for outputs in by_level]

    def compute_values_and_gradients(predict):
        with tf.GradientTape() as tape:
            tape.watch(levels)
            outputs = predict(levels, index)
            loss = sum(tf.reduce_sum(tf.sin(output)) for output in outputs)
        return [*outputs, *tape.gradient(loss, [*levels, *head.trainable_weights])]

    results = map(compute_values_and_gradients, (head.predict_sampled_anchors, predict_densely))
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_truncated_svd_is_the_nearest_matrix_of_its_rank():
    kernel = np.float32(np.random.default_rng(0).normal(size=(40, 12)))
    left, values, right = np.linalg.svd(kernel, full_matrices=False)
    factors = fusion.truncated_svd(tf.constant(kernel), rank=5)
    assert_allclose(tf.matmul(*factors), left[:, :5] * values[:5] @ right[:5], atol=1e-4)


def test_trimming_padded_rois_changes_no_result(monkeypatch):
    model = tiny_model({"proposals.test_after_nms": 200})  # of 100 before NMS
    actual = model(IMAGES)
    monkeypatch.setattr("tfrcnn.models.roi_heads.standard.trim_padding", lambda *tensors: tensors)
    assert_same_detections(actual, model(IMAGES))


def test_images_without_objects_have_finite_losses(shapes):
    model = tiny_model(VARIANTS["cascade_with_masks"], SHAPE_CLASSES)
    batch = get_first_batch(model, shapes)
    empty = batch | {name: tf.zeros_like(batch[name]) for name in ("boxes", "classes")}
    losses, gradients = compute_losses_and_gradients(model, empty)
    assert not any(np.any(losses[name]) for name in ("rpn_box", "head_box", "mask"))
    assert np.all(losses["rpn_class"] > 0) and np.all(losses["head_class"] > 0)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_objects_without_a_mask_add_no_mask_loss(shapes):
    model = tiny_model(VARIANTS["cascade_with_masks"], SHAPE_CLASSES)
    batch = get_first_batch(model, shapes)
    has_mask = batch["has_mask"] & (tf.range(4) < 2)[:, None]
    expected, actual = (
        model.compute_losses(batch | {"has_mask": x}) for x in (batch["has_mask"], has_mask)
    )
    assert np.all(expected["mask"] > 0.1)
    assert_allclose(actual["mask"], expected["mask"] * [1, 1, 0, 0], rtol=1e-5)


def test_cascade_refines_the_boxes_of_each_stage_and_averages_the_scores():
    model = tiny_model({"pyramid.strides": [4], "head.cascade_ious": [0.5, 0.6, 0.7]})
    heads = model.roi_heads
    probabilities = np.float32([[0.1, 0.8, 0.1], [0.3, 0.6, 0.1], [0.5, 0.4, 0.1]])
    for head, row in zip([heads.box_head, *heads.later_heads], probabilities, strict=True):
        for layer, bias in [(head.scores, np.log(row)), (head.deltas, [0.0, 3.0, 0.0, 0.0])]:
            layer.kernel.assign(layer.kernel * 0)
            layer.bias.assign(bias)
    images, _ = model.preprocess_images(IMAGES[:1])
    proposals = tfrcnn.layers.ProposalBatch(
        tf.constant([[[10.0, 10, 30, 30]]]), tf.constant([[True]])
    )
    detections = heads.predict_detections(images, model.extract_features(images), proposals)
    shift = 20 * (3 / 10 + 3 / 20 + 3 / 30)
    assert_allclose(detections["boxes"][0, 0], [10, 10 + shift, 30, 30 + shift], rtol=1e-5)
    assert_allclose(detections["scores"][0, :2], [0.6, 0.1], rtol=1e-5)
