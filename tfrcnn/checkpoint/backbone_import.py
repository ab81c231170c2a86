"""Copies a pretrained network's state dict into a backbone, and its fc layers into box heads."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfrcnn.backbones.base import Backbone, StagedBackbone, StateDictKeys
from tfrcnn.backbones.convnext import ConvNeXt
from tfrcnn.backbones.dinov2 import PRETRAINED_PATCH_SIZE, DINOv2
from tfrcnn.backbones.mobilenet import MobileNetV3Large
from tfrcnn.backbones.resnet import ResNet
from tfrcnn.backbones.vgg import FC_KEYS, VGG16
from tfrcnn.checkpoint import key_renaming
from tfrcnn.checkpoint.state_dict import StateDict
from tfrcnn.checkpoint.weights_file import read_weights_file
from tfrcnn.layers.box_head import BoxHead
from tfrcnn.layers.convolution import Conv
from tfrcnn.layers.dense import Dense
from tfrcnn.layers.residual import LayerNorm, LayerScale
from tfrcnn.layers.transformer import PatchEmbedding
from tfrcnn.ops.roi_pooling import PYRAMID_BINS

# What only the pretraining task needs.
PRETRAINING_MODULES = (
    "classifier",
    "conv_head",
    "fc",
    "fc6",
    "fc7",
    "fc8",
    "head",
    "mask_token",
    "pre_logits",
)
# The size and the channels of pool5, and the units of fc6 and fc7.
FC_SHAPES = {
    "vgg16": (7, 512, (4096, 4096)),
    "zf": (6, 256, (4096, 4096)),
    "caffenet": (6, 256, (4096, 4096)),
    "vgg_cnn_m_1024": (6, 512, (4096, 1024)),
}
TORCHVISION_MOBILENET_EPSILON = 1e-3


def import_backbone(
    path: Path, name: str, backbone: Backbone, box_heads: Sequence[BoxHead] = ()
) -> None:
    """Fills `backbone`, which is the network `name`, from a state dict that holds no other.

    Each of `box_heads` that has the widths of that network's fc6 and fc7 gets their weights.
    """
    state = StateDict(path, _read_tensors(path, backbone))
    is_timm = any(key.startswith(("conv_stem.", "pre_logits.")) for key in state.tensors)
    library = "timm" if is_timm else "torchvision"
    if isinstance(backbone, MobileNetV3Large) and not is_timm:
        state.epsilon = TORCHVISION_MOBILENET_EPSILON
    for keys in backbone.list_state_dict_keys(library):
        _copy_layer(state, keys)

    if name in FC_SHAPES:
        grid_size, channels, widths = FC_SHAPES[name]
        if heads := [head for head in box_heads if head.widths == widths]:
            fc_keys = FC_KEYS[library] if isinstance(backbone, VGG16) else ("fc6", "fc7")
            _copy_fc_layers(state, heads, fc_keys, grid_size, channels)

    state.discard(*PRETRAINING_MODULES, *_list_omitted_modules(backbone, library))
    state.check_complete(name, "Set backbone.name to the network that these weights belong to.")


def _read_tensors(path: Path, backbone: Backbone) -> key_renaming.Tensors:
    tensors = read_weights_file(path)
    match backbone:
        case ResNet():
            return key_renaming.rename_resnet_keys(tensors)
        case ConvNeXt():
            return key_renaming.rename_convnext_keys(tensors)
        case DINOv2():
            return key_renaming.rename_dinov2_keys(tensors)
    return tensors


def _list_omitted_modules(backbone: Backbone, library: str) -> set[str]:
    """Returns the modules of the stages past the backbone's last output."""
    if not isinstance(backbone, StagedBackbone):
        return set()
    full_network = type(backbone)([backbone.create_stages()[-1].output_spec.stride])
    all_modules, used_modules = (
        {key for _, *keys in network.list_state_dict_keys(library) for key in keys if key}
        for network in (full_network, backbone)
    )
    return all_modules - used_modules


def _copy_layer(state: StateDict, keys: StateDictKeys) -> None:
    layer, key, norm_key = keys
    match layer:
        case Conv():
            state.copy_conv(layer, key, norm_key)
        case Dense():
            state.copy_dense(layer, key)
        case LayerNorm():
            layer.gamma.assign(state.pop(f"{key}.weight", *layer.gamma.shape))
            layer.beta.assign(state.pop(f"{key}.bias", *layer.beta.shape))
        case LayerScale():
            layer.gamma.assign(state.pop(f"{key}.gamma", *layer.gamma.shape))
        case PatchEmbedding():
            _copy_patch_embedding(state, layer, key)
        case _:
            raise TypeError(f"Cannot copy {key} into a layer of type {type(layer).__name__}.")


def _copy_patch_embedding(state: StateDict, layer: PatchEmbedding, key: str) -> None:
    size, channels = PRETRAINED_PATCH_SIZE, layer.channels
    # Bilinear downsampling stays within each patch, so its matrix folds into the kernel exactly.
    identity = tf.eye(layer.patch_size)[..., None]
    resize = tf.image.resize(identity, [size, layer.patch_size])[..., 0].numpy()
    kernel = resize.T @ state.pop(f"{key}.weight", channels, 3, size, size) @ resize
    layer.projection.kernel.assign(np.transpose(kernel, (2, 3, 1, 0)))
    layer.projection.bias.assign(state.pop(f"{key}.bias", channels))

    positions = state.pop("pos_embed", 1 + layer.grid_size**2, channels)
    layer.class_token.assign(state.pop("cls_token", channels) + positions[0])
    layer.positions.assign(positions[1:].reshape(layer.positions.shape))


def _copy_fc_layers(
    state: StateDict, heads: Sequence[BoxHead], keys: Sequence[str], grid_size: int, channels: int
) -> None:
    first_head, *later_heads = heads
    fc6, fc7 = first_head.hidden
    if fc6.kernel.shape[0] == grid_size**2 * channels:
        state.copy_dense(fc6, keys[0], grid_size)
    elif fc6.kernel.shape[0] == sum(bins**2 for bins in PYRAMID_BINS) * channels:
        _copy_fc6_to_finest_bins(state, fc6, keys[0], grid_size, channels)
    state.copy_dense(fc7, keys[1])
    for head in later_heads:
        for layer, source in zip(head.hidden, first_head.hidden, strict=True):
            layer.kernel.assign(source.kernel)
            layer.bias.assign(source.bias)


def _copy_fc6_to_finest_bins(
    state: StateDict, fc6: Dense, key: str, grid_size: int, channels: int
) -> None:
    """Resamples the kernel to SPPnet's 6x6 bins. The rows of the coarser bins start at zero."""
    pretrained, bins = Dense(fc6.units), PYRAMID_BINS[0]
    pretrained.build((None, grid_size**2 * channels))
    state.copy_dense(pretrained, key, grid_size)
    kernel = tf.reshape(pretrained.kernel, [grid_size, grid_size, -1])
    kernel = tf.image.resize(kernel, [bins, bins], "area") * (grid_size / bins) ** 2
    kernel = tf.reshape(kernel, [-1, fc6.units])
    fc6.kernel.assign(tf.pad(kernel, [[0, fc6.kernel.shape[0] - len(kernel)], [0, 0]]))
    fc6.bias.assign(pretrained.bias)
