import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from numpy.testing import assert_allclose

import tfrcnn
from tfrcnn.backbones.caffe import LocalResponseNorm
from tfrcnn.backbones.registry import get_backbone_class
from tfrcnn.layers import Conv


def build_caffenet(weights):
    overrides = {"head.fc_width": 8, "backbone.weights": weights}
    return tfrcnn.build(tfrcnn.load_config("fast_rcnn_caffenet", overrides), ["a"])


@pytest.mark.parametrize(
    "name, shape, parameter_count",
    [
        ("zf", (39, 64, 256), 3_726_464),
        ("caffenet", (39, 64, 256), 2_334_080),
        ("vgg_cnn_m_1024", (36, 61, 512), 6_528_640),
    ],
)
def test_shapes_match_the_published_networks(name, shape, parameter_count):
    backbone = get_backbone_class(name)([16])
    [features] = backbone(tf.zeros([1, 600, 1000, 3])).values()
    assert features.shape == (1, *shape)
    assert backbone.count_params() == parameter_count


def test_zf_anchor_count_matches_the_paper():
    model = tfrcnn.build(tfrcnn.load_config("faster_rcnn_zf", {"head.fc_width": 8}), ["a"])
    features = list(model.backbone(tf.zeros([1, 600, 1000, 3])).values())
    [anchors] = model.proposal_generator.anchor_generator(features, tf.constant([600, 1000]))
    logits, _ = model.proposal_generator.head(*features)
    assert logits.shape[1] == len(anchors) == 39 * 64 * 9
    is_inside = np.all((anchors >= 0) & (anchors <= [600, 1000, 600, 1000]), axis=1)
    assert 6000 <= is_inside.sum() < 9000  # the paper: about 20,000, and 6,000 inside the image


def test_response_norm_matches_its_formula():
    values = np.float32(np.random.default_rng(0).uniform(0, 99, (1, 4, 4, 7)))
    across = LocalResponseNorm(5e-4, bias=2)(values)
    within = LocalResponseNorm(5e-5, within_channel=True)(values)
    divisor = (2 + 5e-4 / 5 * np.square(values[0, 0, 1, :4]).sum()) ** 0.75
    assert_allclose(across[0, 0, 1, 1], values[0, 0, 1, 1] / divisor, rtol=1e-4)
    divisor = (1 + 5e-5 / 9 * np.square(values[0, :2, :3, 1]).sum()) ** 0.75
    assert_allclose(within[0, 0, 1, 1], values[0, 0, 1, 1] / divisor, rtol=1e-4)


def test_grouped_convolution_matches_torch():
    torch = pytest.importorskip("torch")
    conv, values = Conv(6, 3, groups=2), np.float32(np.random.default_rng(0).random((1, 5, 5, 4)))
    actual, kernel = conv(values), torch.tensor(conv.kernel.numpy()).permute(3, 2, 0, 1)
    expected = torch.conv2d(torch.tensor(values).permute(0, 3, 1, 2), kernel, padding=1, groups=2)
    assert_allclose(actual, expected.permute(0, 2, 3, 1), atol=1e-5)


def test_loads_weights_by_their_caffe_names(tmp_path):
    shapes = {
        "conv1": (96, 3, 11, 11),
        "conv2": (256, 48, 5, 5),
        "conv3": (384, 256, 3, 3),
        "conv4": (384, 192, 3, 3),
        "conv5": (256, 192, 3, 3),
        "fc8": (1000, 8),
    }
    tensors = {}
    for value, (name, shape) in enumerate(shapes.items(), start=1):
        tensors[f"{name}.weight"] = np.full(shape, value, np.float32)
        tensors[f"{name}.bias"] = np.zeros(shape[0], np.float32)
    safetensors.numpy.save_file(tensors, path := tmp_path / "caffenet.safetensors")
    assert np.all(build_caffenet(path).named_weights()["backbone/conv4/kernel"] == 4)


@pytest.mark.parametrize(
    "weights, message",
    [
        ("imagenet", "no ImageNet weights are known for caffenet"),
        ("nnoe", "neither a file nor a hub name .* Did you mean 'none'"),
    ],
)
def test_refuses_unavailable_weights(weights, message):
    with pytest.raises(tfrcnn.InputError, match=message):
        build_caffenet(weights)
