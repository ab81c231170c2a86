"""Detectors on narrow, shallow versions of the two networks train, compile and export."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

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
from tfrcnn.backbones.convnext import ConvNeXtTiny
from tfrcnn.backbones.dinov2 import DINOv2Small
from tfrcnn.layers.base import FeatureSpec
from tfrcnn.layers.simple_pyramid import SimpleFeaturePyramid
from tfrcnn.layers.transformer import PatchEmbedding

PIXELS = np.random.default_rng(0).normal(size=(1, 32, 64, 3)).astype(np.float32)


@pytest.fixture(scope="module", autouse=True)
def shrink_networks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DINOv2Small, "channels", 128)
        patch.setattr(DINOv2Small, "block_count", 4)
        patch.setattr(ConvNeXtTiny, "stem_channels", 8)
        patch.setattr(ConvNeXtTiny, "depths", (1, 1, 2, 1))
        yield


@pytest.fixture(scope="module", params=["dinov2_small", "convnext_tiny"])
def model(request):
    values = {"backbone.name": request.param, "backbone.drop_path": 0.5, "pyramid.outputs": None}
    return tiny_model(values | {"pyramid.strides": [8, 32]}, SHAPE_CLASSES)


def test_training_step_has_a_gradient_for_every_backbone_weight(model, shapes):
    batch = get_first_batch(model, shapes)
    losses, gradients = compute_losses_and_gradients(model, batch)
    assert all(np.isfinite(loss).all() for loss in losses.values())
    for weight, gradient in zip(model.trainable_weights, gradients, strict=True):
        assert np.any(gradient) or "backbone/" not in weight.path, weight.path


def test_features_and_gradients_are_the_same_under_xla(model):
    weights = model.backbone.weights + model.neck.weights

    @tf.function(autograph=False)
    def run_backbone_and_neck(images):
        features = model.neck(model.backbone(images, training=True))
        loss = sum(tf.reduce_sum(tf.sin(level)) for level in features.values())
        return features, tf.gradients(loss, [weight.value for weight in weights])

    compiled = tf.function(run_backbone_and_neck, jit_compile=True, autograph=False)
    assert_close_in_norm(compiled(PIXELS), run_backbone_and_neck(PIXELS), 1e-3)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_half_precision_features_are_close(model, dtype):
    expected = model.neck(model.backbone(PIXELS))
    for name, features in model.neck(model.backbone(tf.cast(PIXELS, dtype))).items():
        assert features.dtype == dtype
        assert_close_in_norm(tf.cast(features, tf.float32), expected[name], 0.05)


def test_export_matches_the_model(model, tmp_path):
    # One format each, for speed. ONNX has the fewest operations, and DINOv2 needs the most.
    export_format = "onnx" if isinstance(model.backbone, DINOv2Small) else "saved_model"
    if export_format == "onnx":
        pytest.importorskip("tf2onnx")
    tfrcnn.export(model, tmp_path, format=export_format)
    images = [IMAGES[0], IMAGES[1, :, :50]]
    results = (tfrcnn.load(source).detect(images, min_score=0) for source in (tmp_path, model))
    for actual, expected in zip(*results, strict=True):
        assert len(expected) and actual.labels == expected.labels
        assert_allclose(actual.boxes, expected.boxes, atol=0.05)
        assert_allclose(actual.scores, expected.scores, atol=2e-4)


def test_keras_file_restores_the_model(model, tmp_path):
    model.save(path := tmp_path / "model.keras")
    assert_same_detections(keras.saving.load_model(path)(IMAGES), model(IMAGES))


@pytest.mark.parametrize("backbone_class", [DINOv2Small, ConvNeXtTiny])
def test_stochastic_depth_depends_on_each_images_seed_only(backbone_class):
    backbone = backbone_class([16], drop_path=0.5)
    images, seeds = np.repeat(PIXELS, 6, axis=0), tf.constant([[3, i] for i in range(6)], tf.int64)

    def compute_features(rows=slice(None), training=True):
        [features] = backbone(images[rows], training=training, seeds=seeds[rows]).values()
        return features.numpy()

    features = compute_features()
    assert np.ptp(features, axis=0).max() > 0.01
    assert_allclose(compute_features(slice(4, 6)), features[4:], atol=1e-5)
    backbone.freeze(5)
    assert_array_equal(compute_features(), compute_features(training=False))


def test_stochastic_depth_rates_rise_linearly_and_keep_the_expected_value():
    seeds = tf.constant([[0, i] for i in range(1000)], tf.int64)
    factors = np.array([*DINOv2Small([16], drop_path=0.6)._draw_image_factors(seeds).values()])
    assert_allclose(np.mean(factors == 0, axis=1), [0, 0.2, 0.4, 0.6], atol=0.05)
    assert_allclose(factors.mean(axis=1), 1, atol=0.1)


def test_layer_depths_rise_from_the_input_to_the_output(model):
    names = [name for name in model.named_weights() if name.startswith("backbone/")]
    depths = [model.backbone.get_layer_depth(name) for name in names]
    assert depths == sorted(depths)
    assert set(depths) == set(range(model.backbone.depth_count))


@pytest.mark.parametrize("height, width", [(1, 2), (5, 5), (4, 13), (17, 6)])
def test_position_embedding_is_resized_as_in_torch(height, width):
    torch = pytest.importorskip("torch")
    embedding = PatchEmbedding(channels=3, patch_size=1, grid_size=5)
    _, [actual] = embedding(tf.zeros([1, height, width, 3]))
    grid = torch.tensor(embedding.positions.numpy()).permute(2, 0, 1)[None]
    [expected] = torch.nn.functional.interpolate(grid, (height, width), mode="bicubic")
    assert_allclose(actual, expected.permute(1, 2, 0), atol=1e-6)


def test_simple_pyramid_returns_each_stride():
    pyramid = SimpleFeaturePyramid("input", 16, [4, 8, 16, 32], channels=5, extra_level=True)
    outputs = pyramid({"input": tf.ones([1, 8, 12, 7])})
    assert [*pyramid.output_specs.values()] == [FeatureSpec(5, 4 * 2**i) for i in range(5)]
    for name, (channels, stride) in pyramid.output_specs.items():
        assert outputs[name].shape == (1, 128 // stride, 192 // stride, channels)


@pytest.mark.parametrize("strides", [[14], [16, 8], [32, 32]])
def test_simple_pyramid_refuses_other_strides(strides):
    with pytest.raises(tfrcnn.InputError, match=r"pyramid.strides cannot be .* \[4, 8, 16, 32\]"):
        SimpleFeaturePyramid("input", 16, strides)
