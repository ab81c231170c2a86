"""A detector as a Keras model, and a Keras model as a backbone."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfrcnn
from tests.models.helpers import IMAGES, SHAPE_CLASSES, assert_same_detections, get_first_batch
from tests.tiny import tiny_config, tiny_model
from tfrcnn.checkpoint.model_directory import save_model
from tfrcnn.models.fusion import InferenceModel

SHALLOW = {"pyramid.strides": [4, 8]}


@pytest.fixture(scope="module")
def model():
    return tiny_model(SHALLOW, SHAPE_CLASSES)


def create_keras_model(input_size=None, dtype=None):
    layers = [keras.Input((input_size, input_size, 3))]
    for name in ("c2", "c3"):
        strides = 4 if name == "c2" else 2
        layers += [
            keras.layers.Conv2D(8, 3, strides, kernel_regularizer="l2", dtype=dtype),
            keras.layers.BatchNormalization(momentum=0.5, dtype=dtype),
            keras.layers.ReLU(name=name, dtype=dtype),
        ]
    return keras.Sequential([*layers, keras.layers.GlobalAveragePooling2D()])


def test_fit_starts_from_the_training_losses_and_learns(shapes):
    model = tiny_model(class_names=SHAPE_CLASSES)
    batch = get_first_batch(model, shapes)
    initial_loss = np.mean(sum(model.compute_losses(batch).values()))
    model.compile(keras.optimizers.Adam(3e-4))
    batches = tf.data.Dataset.from_tensors(batch)
    history = model.fit(batches, epochs=12, shuffle=False, verbose=0).history["loss"]
    assert_allclose(history[0], initial_loss, rtol=1e-4)
    assert model.evaluate(batches, verbose=0) < 0.7 * initial_loss


def test_fit_in_float16_scales_the_loss():
    model = tiny_model(SHALLOW | {"precision": "mixed_float16"})
    model.compile("sgd")
    assert model.optimizer.scale_loss(tf.constant(1.0)) == 2**15


def test_fit_refuses_data_of_other_classes(shapes):
    model = tiny_model(SHALLOW, SHAPE_CLASSES[::-1])
    model.compile("sgd")
    with pytest.raises(tfrcnn.DataError, match="'triangle', 'square', 'circle'.*differ"):
        model.fit(tfrcnn.dataset(model.config, shapes), steps_per_epoch=1)


def test_summary_predict_and_export(model, shapes, tmp_path):
    lines = []
    model.summary(print_fn=lambda text, **_: lines.append(text))
    count = sum(np.prod(weight.shape) for weight in model.named_weights().values())
    assert f"Total params: {count:,}" in "".join(lines) and "unbuilt" not in "".join(lines)
    outputs = model.predict(tfrcnn.dataset(model.config, shapes, "val"), verbose=0)
    assert outputs["boxes"].shape == (5, 10, 4)
    with pytest.raises(tfrcnn.InputError, match=r"tfrcnn\.export\(model"):
        model.export(tmp_path)


def test_keras_file_round_trip(model, tmp_path):
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (loaded.config, loaded.class_names) == (model.config, model.class_names)
    assert_same_detections(loaded.predict(IMAGES, verbose=0), model(IMAGES))
    initialized = tfrcnn.build(model.config, SHAPE_CLASSES, init_from=tmp_path / "model.keras")
    assert_same_detections(initialized(IMAGES), model(IMAGES))


def test_each_part_is_serializable(model):
    for layer in model.layers:
        serialized = keras.layers.serialize(layer)
        copy = keras.layers.deserialize(serialized)
        assert keras.layers.serialize(copy)["config"].keys() == serialized["config"].keys()
    assert copy.matcher == layer.matcher


def test_model_directory_round_trip_takes_only_inference_overrides(model, tmp_path):
    save_model(model, tmp_path)
    assert_same_detections(tfrcnn.load_model(tmp_path)(IMAGES), model(IMAGES))
    for source in (tmp_path, model):
        limited = tfrcnn.load_model(source, {"detections.max_per_image": 3})
        assert_allclose(limited(IMAGES)["scores"], model(IMAGES)["scores"][:, :3], atol=1e-6)
        with pytest.raises(tfrcnn.ConfigError, match="anchors.ratios is fixed once a model is"):
            tfrcnn.load_model(source, {"anchors.ratios": [1, 2, 3]})


@pytest.mark.parametrize("content", [b"", b"not a zip file"])
def test_corrupt_keras_file_is_named(content, tmp_path):
    (tmp_path / "model.keras").write_bytes(content)
    with pytest.raises(tfrcnn.InputError, match="model.keras cannot be loaded"):
        tfrcnn.load_model(tmp_path / "model.keras")


def test_keras_backbone_honors_training_and_survives_storage(shapes, tmp_path):
    keras_model = create_keras_model(input_size=32)
    backbone = tfrcnn.KerasBackbone(keras_model, ["c3", "c2"], pixel_mean=128, pixel_std=64)
    assert list(backbone.output_specs.values()) == [(8, 4), (8, 8)]
    model = tfrcnn.build(tiny_config(), SHAPE_CLASSES, backbone=backbone)
    batch, moving_mean = get_first_batch(model, shapes), keras_model.layers[1].moving_mean
    losses = model.compute_losses(batch, training=False)
    assert not np.any(moving_mean.numpy())
    assert_allclose(losses["regularization"], [sum(keras_model.losses)] * 4, rtol=1e-6)
    model.compute_losses(batch, training=True)
    assert np.all(moving_mean.numpy())

    expected = model(IMAGES[:1])
    save_model(model, tmp_path)
    model.save(tmp_path / "model.keras")
    for source in (tmp_path, tmp_path / "model.keras"):
        assert_same_detections(tfrcnn.load_model(source)(IMAGES[:1]), expected)
    assert_same_detections(InferenceModel(model).detect(IMAGES[:1]), expected)


def test_keras_backbone_keeps_its_dtype_policy_and_frozen_layers():
    keras_model = create_keras_model(dtype="mixed_bfloat16")
    keras_model.layers[0].trainable = False
    backbone = tfrcnn.KerasBackbone(keras_model, "c2")
    images = tf.random.stateless_normal([2, 64, 64, 3], [0, 0])
    [actual] = backbone(images).values()
    expected = keras.Sequential(keras_model.layers[:3])(images)
    assert (expected.dtype, actual.dtype) == (tf.bfloat16, tf.float32)
    assert_array_equal(actual, tf.cast(expected, tf.float32))
    assert len(backbone.trainable_weights) == 2


def test_keras_application_with_its_own_rescaling_gets_raw_pixels():
    application = keras.applications.MobileNetV3Small(
        (96, 96, 3), minimalistic=True, include_top=False, weights=None
    )
    backbone = tfrcnn.KerasBackbone(application, ["expanded_conv_2_add", "expanded_conv_5_add"])
    assert (backbone.pixel_mean, backbone.pixel_std) == ((0, 0, 0), (1, 1, 1))
    features = backbone(tf.zeros([2, 64, 128, 3]))
    assert [level.shape for level in features.values()] == [(2, 8, 16, 24), (2, 4, 8, 40)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_layers": ["c22"]}, "no layer 'c22'. Did you mean 'c2'"),
        ({}, r"Received an output of shape \(1, 8\)"),
        ({"output_layers": "c2", "pixel_std": [1, 2]}, r"pixel_std=\[1, 2\]"),
    ],
)
def test_keras_backbone_names_a_wrong_argument(options, message):
    with pytest.raises(tfrcnn.ConfigError, match=message):
        tfrcnn.KerasBackbone(create_keras_model(), **options)


class CountingRoIHeads(tfrcnn.models.StandardRoIHeads):
    """Adds a fifth loss, for a layer that predicts the number of objects."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.counter = keras.layers.Dense(1)

    def compute_losses(self, images, features, proposals, ground_truth, seeds, training=True):
        losses = super().compute_losses(images, features, proposals, ground_truth, seeds, training)
        count = self.counter(tf.reduce_mean(features[self.in_features[0]], axis=[1, 2]))[:, 0]
        expected_count = tf.reduce_sum(tf.cast(ground_truth.is_foreground, tf.float32), axis=1)
        return losses | {"count": tf.square(count - expected_count)}


def test_fifth_loss_trains_its_layer_and_is_stored(shapes, tmp_path):
    model = tfrcnn.build(tiny_config(SHALLOW), SHAPE_CLASSES, roi_heads=CountingRoIHeads)
    model.compile(keras.optimizers.SGD(1e-4))
    model.fit(tfrcnn.dataset(model.config, shapes), steps_per_epoch=1, shuffle=False, verbose=0)
    assert np.any(model.roi_heads.counter.bias.numpy())
    save_model(model, tmp_path)
    assert_array_equal(
        tfrcnn.load_model(tmp_path).roi_heads.counter.bias, model.roi_heads.counter.bias
    )


def test_registered_backbone_is_chosen_by_name():
    class PatchBackbone(tfrcnn.Backbone):
        def __init__(self, strides, **kwargs):
            super().__init__(**kwargs)
            self.strides, self.conv = strides, keras.layers.Conv2D(4, 16, 16)
            self.output_specs = {"patches": tfrcnn.layers.FeatureSpec(4, 16)}

        def call(self, images, training=False):
            return {"patches": self.conv(images)}

    tfrcnn.register_backbone("patches", PatchBackbone)
    model = tiny_model({"backbone.name": "patches", "pyramid.enabled": False})
    assert model.named_weights()["backbone/conv2d/kernel"].shape == (16, 16, 3, 4)
    assert model(IMAGES)["boxes"].shape == (2, 10, 4)
