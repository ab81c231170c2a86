"""With the same weights, each backbone's features equal those of a reference implementation."""

import json

import numpy as np
import pytest
import safetensors.torch
import tensorflow as tf
from numpy.testing import assert_allclose

import tfrcnn
from tests.peer import calibrate_batch_norm, torch, torchvision
from tests.tiny import tiny_config
from tfrcnn.backbones.registry import get_backbone_class
from tfrcnn.checkpoint import hub
from tfrcnn.checkpoint.model_directory import save_model
from tfrcnn.checkpoint.pretrained import DEFAULT_WEIGHTS, adapt_pixel_statistics, load_pretrained
from tfrcnn.config import BackboneConfig
from tfrcnn.utils.errors import InputError

timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")

IMAGES = np.random.default_rng(0).normal(size=(2, 64, 96, 3)).astype(np.float32)
TORCH_IMAGES = torch.tensor(IMAGES).permute(0, 3, 1, 2)
# What DINOv2's patches of 14 pixels have to see, to give the features of patches of 16.
DINOV2_IMAGES = torch.nn.functional.interpolate(TORCH_IMAGES, (56, 84), mode="bilinear")


def compute_features(name, weights, strides=(32,)):
    backbone = get_backbone_class(name)(strides)
    backbone(IMAGES)
    load_pretrained(BackboneConfig(name=name, weights=str(weights)), backbone)
    return list(backbone(IMAGES).values())


def build_model(name, weights, overrides=None):
    values = {"backbone.name": name, "backbone.weights": weights}
    return tfrcnn.build(tiny_config(values | (overrides or {})), ["a"])


def assert_close(actual, expected):
    expected = (expected.permute(0, 2, 3, 1) if expected.ndim == 4 else expected).detach().numpy()
    assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def standardize(features):
    return torch.layer_norm(features.transpose(1, 3), features.shape[1:2], eps=1e-6).transpose(1, 3)


def to_feature_map(tokens):
    return tokens[:, 1:].reshape(2, 4, 6, -1).permute(0, 3, 1, 2)


def randomize_vectors(network):
    """Replaces the initial ones and zeros, which would hide swapped or omitted weights."""
    for parameter in network.parameters():
        if parameter.squeeze().ndim == 1:
            torch.nn.init.uniform_(parameter, -0.5, 0.5)
    return network.eval()


def save_state_dict(network, directory):
    torch.save(network.state_dict(), path := directory / "weights.pth")
    return path


def download_weights(repository):
    try:
        return hub.locate_weights(repository)
    except InputError as error:
        pytest.skip(f"needs {repository} from the model hub: {error}")


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def resnet18_state_dict():
    return torchvision.models.resnet18().state_dict()


@pytest.fixture
def resnet18_directory(resnet18_state_dict, tmp_path):
    safetensors.torch.save_file(resnet18_state_dict, tmp_path / "model.safetensors")
    return tmp_path


@pytest.mark.parametrize(
    "name", ["resnet18", "resnet34", "resnet50", "resnet101", "mobilenet_v3_large"]
)
def test_features_match_torchvision(name, tmp_path):
    network = calibrate_batch_norm(torchvision.models.get_model(name), torch.randn(4, 3, 96, 96))
    [features] = compute_features(name, save_state_dict(network, tmp_path))
    assert_close(features, torch.nn.Sequential(*[*network.children()][:-2])(TORCH_IMAGES))


def test_vgg16_also_fills_fc6_and_fc7(tmp_path):
    network = torchvision.models.vgg16().eval()
    safetensors.torch.save_file(network.state_dict(), path := tmp_path / "weights.safetensors")
    model = tfrcnn.build(tfrcnn.load_config("faster_rcnn_vgg16", {"backbone.weights": path}), ["a"])
    path.unlink()
    assert_close(*model.backbone(IMAGES).values(), network.features[:-1](TORCH_IMAGES))

    pooled = torch.rand(3, 512, 7, 7)
    _, hidden = model.roi_heads.box_head.compute_features(
        tf.constant(pooled.permute(0, 2, 3, 1).numpy()[None])
    )
    assert_close(hidden, network.classifier[:-1](pooled.flatten(1)))
    frozen = {name.split("/")[1] for name, w in model.named_weights().items() if not w.trainable}
    assert frozen == {"conv1_1", "conv1_2", "conv2_1", "conv2_2"}


def test_default_mobilenet_matches_timm():
    path = download_weights(DEFAULT_WEIGHTS["mobilenet_v3_large"])
    network = timm.create_model("mobilenetv3_large_100", checkpoint_path=path).eval()
    [features] = compute_features("mobilenet_v3_large", "imagenet")
    assert_close(features, network.forward_features(TORCH_IMAGES))


def test_default_convnext_matches_timm():
    path = download_weights(DEFAULT_WEIGHTS["convnext_tiny"])
    network = timm.create_model("convnext_tiny", checkpoint_path=path).eval()
    expected = network.forward_intermediates(TORCH_IMAGES, intermediates_only=True)
    actual = compute_features("convnext_tiny", "imagenet", (4, 8, 16, 32))
    for features, raw_features in zip(actual, expected, strict=True):
        assert_close(features, standardize(raw_features))


def test_convnext_matches_torchvision(tmp_path):
    network = randomize_vectors(torchvision.models.convnext_tiny())
    [features] = compute_features("convnext_tiny", save_state_dict(network, tmp_path), [16])
    assert_close(features, standardize(network.features[:6](TORCH_IMAGES)))


def test_convnext_matches_transformers(tmp_path):
    network = transformers.ConvNextForImageClassification(transformers.ConvNextConfig())
    randomize_vectors(network).save_pretrained(tmp_path)
    [features] = compute_features("convnext_tiny", tmp_path)
    assert_close(features, standardize(network.convnext(TORCH_IMAGES).last_hidden_state))


def test_default_dinov2_matches_transformers(tmp_path):
    download_weights(repository := DEFAULT_WEIGHTS["dinov2_small"])
    network = transformers.Dinov2Model.from_pretrained(repository)
    expected = to_feature_map(network(DINOV2_IMAGES).last_hidden_state)
    # The keys of the hub's file differ from those of the state dict.
    for weights in ("imagenet", save_state_dict(network, tmp_path)):
        assert_close(*compute_features("dinov2_small", weights, [16]), expected)


def test_dinov2_matches_timm(tmp_path):
    network = randomize_vectors(timm.create_model("vit_small_patch14_dinov2"))
    [features] = compute_features("dinov2_small", save_state_dict(network, tmp_path), [16])
    # timm would resize the position embedding with antialiasing, unlike the original.
    class_position, grid = network.pos_embed[:, :1], network.pos_embed[:, 1:]
    grid = grid.reshape(1, 37, 37, -1).permute(0, 3, 1, 2)
    grid = torch.nn.functional.interpolate(grid, (4, 6), mode="bicubic").flatten(2).mT
    network.set_input_size((56, 84))
    network.pos_embed.data = torch.cat([class_position, grid], dim=1)
    assert_close(features, to_feature_map(network.forward_features(DINOV2_IMAGES)))


@pytest.mark.parametrize(
    "name, timm_name",
    [
        ("convnext_small", "convnext_small"),
        ("convnext_base", "convnext_base"),
        ("dinov2_base", "vit_base_patch14_dinov2"),
        ("dinov2_large", "vit_large_patch14_dinov2"),
    ],
)
def test_larger_networks_have_the_modules_and_width_of_timm(name, timm_name):
    with torch.device("meta"):
        network = timm.create_model(timm_name, num_classes=0)
    backbone = get_backbone_class(name)([32 if "convnext" in name else 16])
    modules = {key.rpartition(".")[0] for key in network.state_dict()} - {"", "head.norm"}
    assert {keys[1] for keys in backbone.list_state_dict_keys("timm")} == modules
    assert [spec.channels for spec in backbone.output_specs.values()] == [network.num_features]


def test_microsoft_resnet50_matches_transformers():
    download_weights(repository := "microsoft/resnet-50")
    network = transformers.ResNetModel.from_pretrained(repository)
    assert_close(*compute_features("resnet50", repository), network(TORCH_IMAGES).last_hidden_state)


def test_resnet50_of_detr_matches_timm():
    tensors = safetensors.torch.load_file(download_weights(repository := "facebook/detr-resnet-50"))
    network = timm.create_model("resnet50", num_classes=0).eval()
    prefix = "model.backbone.conv_encoder.model."
    network.load_state_dict(
        {key.removeprefix(prefix): x for key, x in tensors.items() if key.startswith(prefix)}
    )
    assert_close(*compute_features("resnet50", repository), network.forward_features(TORCH_IMAGES))


@pytest.mark.parametrize(
    "name, file_network, mismatch",
    [
        ("resnet50", "resnet18", "layer1.0.conv1.weight: expected"),
        ("resnet18", "resnet34", "layer1.2.conv1.weight: unused"),
    ],
)
def test_refuses_weights_of_another_network(name, file_network, mismatch, tmp_path):
    path = save_state_dict(torchvision.models.get_model(file_network), tmp_path)
    with pytest.raises(InputError, match=f"(?s)weights.pth does not fit {name}.*{mismatch}"):
        compute_features(name, path, [8])


def test_refuses_weights_that_are_not_finite(resnet18_state_dict, tmp_path):
    diverged = resnet18_state_dict | {"bn1.bias": torch.full([64], torch.nan)}
    torch.save(diverged, tmp_path / "weights.pth")
    with pytest.raises(InputError, match="bn1.bias: .* NaN"):
        compute_features("resnet18", tmp_path / "weights.pth", [4])


def test_refuses_a_timm_variant_with_the_same_tensors(resnet18_directory):
    content = {"architecture": "resnetblur18", "pretrained_cfg": {}}
    (resnet18_directory / "config.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match="'resnetblur18', but backbone.name=resnet18"):
        compute_features("resnet18", resnet18_directory, [4])


@pytest.mark.parametrize(
    "model_config, processor_config, mean, std",
    [
        ({"pretrained_cfg": {"mean": [0, 0, 0], "std": [1, 1, 1]}}, {}, (0,) * 3, (255,) * 3),
        ({"pretrained_cfg": {"mean": [0.485, 0.456, 0.406]}}, {}, None, None),
        ({"model_type": "resnet"}, {"image_mean": [0.2, 0.4, 0.6]}, (51, 102, 153), None),
        ({"model_type": "resnet"}, {"do_normalize": False}, (0,) * 3, (255,) * 3),
        ({"mean": "of another program"}, {}, None, None),
    ],
)
def test_pixel_statistics_come_from_the_config_files(
    model_config, processor_config, mean, std, tmp_path
):
    (tmp_path / "config.json").write_text(json.dumps(model_config))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor_config))
    config = adapt_pixel_statistics(tiny_config({"backbone.weights": tmp_path / "weights.pth"}))
    assert (config.backbone.pixel_mean, config.backbone.pixel_std) == (mean, std)


def test_stored_model_normalizes_with_the_statistics_of_its_weights(resnet18_directory):
    content = {"pretrained_cfg": {"mean": [0.2] * 3, "std": [1] * 3}}
    (resnet18_directory / "config.json").write_text(json.dumps(content))
    model = build_model("resnet18", resnet18_directory, {"backbone.pixel_std": [2, 4, 5]})
    save_model(model, resnet18_directory / "model")
    restored = tfrcnn.load_model(resnet18_directory / "model")
    images, _ = restored.preprocess_images(tf.fill([1, 64, 64, 3], 151.0))
    assert_allclose(images.pixels[0, 0, 0], [50, 25, 20], rtol=1e-6)
