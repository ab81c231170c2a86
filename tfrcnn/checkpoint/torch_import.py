"""Copies the state dict of torchvision's Faster R-CNN or Mask R-CNN into a model."""

import hashlib
from pathlib import Path

import numpy as np

from tfrcnn.backbones.base import Backbone
from tfrcnn.checkpoint.key_renaming import Renames, rename_keys
from tfrcnn.checkpoint.state_dict import StateDict
from tfrcnn.checkpoint.weights_file import read_weights_file
from tfrcnn.config import Config
from tfrcnn.layers import BoxHead, FeaturePyramid, MaskHead, RPNHead
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.structures.boxes import swap_box_axes
from tfrcnn.utils.errors import ConfigError, DataError

PRESETS = (
    "faster_rcnn_resnet50_fpn",
    "faster_rcnn_mobilenet_fpn",
    "faster_rcnn_mobilenet_320_fpn",
    "mask_rcnn_resnet50_fpn",
)
SCORES_KEY = "roi_heads.box_predictor.cls_score"
# torchvision runs its COCO weights of fasterrcnn_resnet50_fpn and maskrcnn_resnet50_fpn, and no
# others, with an epsilon of 0 in batch normalization. These begin the SHA-256 of the two files.
ZERO_EPSILON_DIGESTS = ("258fb6c6", "bf2d0c1e")
# Before torchvision 0.13 these convolutions were not wrapped in a Sequential.
LEGACY_KEYS: Renames = {
    r"^(backbone\.fpn\.\w+\.\d+)\.(weight|bias)$": r"\1.0.\2",
    r"^rpn\.head\.conv\.(weight|bias)$": r"rpn.head.conv.0.0.\1",
    r"mask_head\.mask_fcn(\d+)": lambda match: f"mask_head.{int(match[1]) - 1}.0",
}


def check_torchvision_config(config: Config) -> None:
    """Raises ConfigError if `config` has a part that no detector of torchvision has."""
    is_compatible = {
        "backbone.name": config.backbone.name.startswith(("resnet", "mobilenet", "vgg16")),
        "pyramid.enabled": config.pyramid.enabled,
        "proposals.source": not config.uses_precomputed_proposals,
        "head.kind": config.head.kind == "fc",
        "head.cascade_ious": not config.head.cascade_ious,
        "group_norm": not config.group_norm,
    }
    for key, value in config.to_flat_dict().items():
        if not is_compatible.get(key, True):
            raise ConfigError(
                f"torchvision has no detector with {key}={value}. "
                f"Start from one of the presets {', '.join(PRESETS)}."
            )


def read_detector_state(path: Path) -> StateDict:
    """Returns the state dict in `path` under torchvision's current keys."""
    state = StateDict(path, rename_keys(read_weights_file(path), LEGACY_KEYS))
    if f"{SCORES_KEY}.bias" not in state.tensors:
        raise DataError(
            f"{path} has no {SCORES_KEY}.bias, so it is not torchvision's Faster R-CNN or Mask "
            "R-CNN. ImageNet weights go to `--set backbone.weights=FILE` of `tfrcnn train`."
        )
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest().startswith(ZERO_EPSILON_DIGESTS):
            state.epsilon = 0
    return state


def get_class_count(state: StateDict) -> int:
    """Returns the number of classes that the detector predicts, without background."""
    return state.tensors[f"{SCORES_KEY}.bias"].size - 1


def import_detector(state: StateDict, model: GeneralizedRCNN) -> None:
    """Moves every tensor of `state` into `model`, or raises DataError."""
    config, roi_heads = model.config, model.roi_heads
    has_mask_head = any(key.startswith("roi_heads.mask_") for key in state.tensors)
    if has_mask_head != config.mask.enabled:
        raise DataError(
            f"{state.path} has {'a' if has_mask_head else 'no'} mask head, but the config has "
            f"mask.enabled={str(config.mask.enabled).lower()}. Use a preset such as "
            f"{'mask' if has_mask_head else 'faster'}_rcnn_resnet50_fpn."
        )
    assert isinstance(model.neck, FeaturePyramid)  # see `check_torchvision_config`
    _copy_backbone(state, model.backbone)
    _copy_pyramid(state, model.neck)
    _copy_rpn_head(state, model.proposal_generator.head)
    _copy_box_head(state, roi_heads.box_head, config.pooling.size)
    if has_mask_head:
        _copy_mask_head(state, roi_heads.mask_branch.head)
    state.check_complete(
        f"this config ({config.backbone.name})",
        "Give --config the file's network. torchvision's v2 detectors are not supported.",
    )


def _copy_backbone(state: StateDict, backbone: Backbone) -> None:
    def to_detector_key(imagenet_key: str) -> str:
        return f"backbone.body.{imagenet_key.removeprefix('features.')}"

    for layer, key, norm_key in backbone.list_state_dict_keys("torchvision"):
        state.copy_conv(layer, to_detector_key(key), norm_key and to_detector_key(norm_key))


def _copy_pyramid(state: StateDict, pyramid: FeaturePyramid) -> None:
    for name, convs in (("inner", pyramid.lateral_convs), ("layer", pyramid.output_convs)):
        for level, conv in enumerate(convs):
            state.copy_conv(conv, f"backbone.fpn.{name}_blocks.{level}.0")


def _copy_rpn_head(state: StateDict, head: RPNHead) -> None:
    state.copy_conv(head.conv, "rpn.head.conv.0.0")
    state.copy_conv(head.objectness, "rpn.head.cls_logits")
    state.copy_conv(head.deltas, "rpn.head.bbox_pred", order=_get_delta_order(head.deltas.filters))


def _copy_box_head(state: StateDict, head: BoxHead, pool_size: int) -> None:
    state.copy_dense(head.hidden[0], "roi_heads.box_head.fc6", pool_size)
    state.copy_dense(head.hidden[1], "roi_heads.box_head.fc7")
    state.copy_dense(head.scores, SCORES_KEY)
    order = _get_delta_order(head.deltas.units)
    state.copy_dense(head.deltas, "roi_heads.box_predictor.bbox_pred", order=order)


def _copy_mask_head(state: StateDict, head: MaskHead) -> None:
    for index, conv in enumerate(head.convs):
        state.copy_conv(conv, f"roi_heads.mask_head.{index}.0")
    key = "roi_heads.mask_predictor.conv5_mask"
    channels, height, width, filters = head.upsample.kernel.shape
    kernel = state.pop(f"{key}.weight", channels, filters, height, width)
    head.upsample.kernel.assign(kernel.transpose(0, 2, 3, 1))
    head.upsample.bias.assign(state.pop(f"{key}.bias", filters))
    state.copy_dense(head.logits, "roi_heads.mask_predictor.mask_fcn_logits")


def _get_delta_order(output_count: int) -> np.ndarray:
    """Returns the indices that turn torchvision's dx, dy, dw, dh into dy, dx, dh, dw."""
    return swap_box_axes(np.arange(output_count).reshape(-1, 4)).ravel()
