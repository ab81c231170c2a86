"""Renames the keys that other libraries give a network to those that its importer reads."""

import re
from collections.abc import Callable, Mapping

import numpy as np

type Tensors = dict[str, np.ndarray]
# Regular expressions and their replacements, which apply in order.
type Renames = Mapping[str, str | Callable[[re.Match[str]], str]]

DETR_BACKBONE = re.compile(r"backbone\.(?:conv_encoder\.)?model\.(.+)")

RESNET_FROM_TRANSFORMERS: Renames = {
    r"^resnet\.": "",
    r"^embedder\.embedder\.": "layer.0.",
    r"^encoder\.stages\.(\d)\.layers\.": lambda match: f"layer{int(match[1]) + 1}.",
    r"layer\.(\d)\.convolution": lambda match: f"conv{int(match[1]) + 1}",
    r"layer\.(\d)\.normalization": lambda match: f"bn{int(match[1]) + 1}",
    r"shortcut\.convolution": "downsample.0",
    r"shortcut\.normalization": "downsample.1",
}
CONVNEXT_FROM_TRANSFORMERS: Renames = {
    r"^(convnext\.)?(encoder\.)?": "",
    r"^embeddings\.patch_embeddings": "stem.0",
    r"^embeddings\.layernorm": "stem.1",
    r"^layernorm": "head.norm",
    r"downsampling_layer": "downsample",
    r"\.layers\.": ".blocks.",
    r"dwconv": "conv_dw",
    r"layernorm": "norm",
    r"pwconv": "mlp.fc",
    r"layer_scale_parameter": "gamma",
}
CONVNEXT_FROM_TORCHVISION: Renames = {
    r"^features\.0": "stem",
    r"^features\.([1357])": lambda match: f"stages.{int(match[1]) // 2}.blocks",
    r"^features\.([246])": lambda match: f"stages.{int(match[1]) // 2}.downsample",
    r"\.block\.0": ".conv_dw",
    r"\.block\.2": ".norm",
    r"\.block\.3": ".mlp.fc1",
    r"\.block\.5": ".mlp.fc2",
    r"layer_scale$": "gamma",
}
DINOV2_FROM_TRANSFORMERS: Renames = {
    r"^(dinov2\.)?(embeddings\.)?": "",
    r"^patch_embeddings\.projection": "patch_embed.proj",
    r"^position_embeddings": "pos_embed",
    r"^encoder\.layer\.": "blocks.",
    r"^layernorm": "norm",
    r"attention\.(?:attention\.)?([qkv])(?:uery|ey|alue|_proj)": r"attn.\1",
    r"attention\.(output\.dense|o_proj)": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}


def rename_keys(tensors: Tensors, renames: Renames) -> Tensors:
    for pattern, replacement in renames.items():
        tensors = {re.sub(pattern, replacement, key): tensor for key, tensor in tensors.items()}
    return tensors


def rename_resnet_keys(tensors: Tensors) -> Tensors:
    """Returns torchvision's keys for a ResNet of transformers, or for the one inside a DETR."""
    detr_backbone = {
        match[1]: tensor
        for key, tensor in tensors.items()
        if (match := DETR_BACKBONE.fullmatch(key))
    }
    return rename_keys(detr_backbone or tensors, RESNET_FROM_TRANSFORMERS)


def rename_convnext_keys(tensors: Tensors) -> Tensors:
    """Returns timm's keys for a ConvNeXt of transformers or torchvision."""
    return rename_keys(rename_keys(tensors, CONVNEXT_FROM_TRANSFORMERS), CONVNEXT_FROM_TORCHVISION)


def rename_dinov2_keys(tensors: Tensors) -> Tensors:
    """Returns the original keys, which are timm's too, for a DINOv2 of transformers."""
    tensors = rename_keys(tensors, DINOV2_FROM_TRANSFORMERS)
    for query_key in [key for key in tensors if ".attn.q." in key]:
        keys = [query_key.replace(".q.", f".{part}.") for part in "qkv"]
        if all(key in tensors and tensors[key].shape == tensors[query_key].shape for key in keys):
            parts = [tensors.pop(key) for key in keys]
            tensors[query_key.replace(".q.", ".qkv.")] = np.concatenate(parts)
    return tensors
