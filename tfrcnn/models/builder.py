"""Builds the model that a config describes. No other module here reads the whole config."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfrcnn import layers
from tfrcnn.backbones.base import Backbone
from tfrcnn.backbones.registry import CUSTOM_BACKBONE, get_backbone_class
from tfrcnn.config import Config
from tfrcnn.config.loading import override
from tfrcnn.config.migrations import migrate_config
from tfrcnn.layers.base import FeatureSpec, Layer
from tfrcnn.layers.pyramid import EXTRA_LEVEL
from tfrcnn.layers.simple_pyramid import SimpleFeaturePyramid
from tfrcnn.models.generalized_rcnn import GeneralizedRCNN
from tfrcnn.models.proposal_generators.base import ProposalGenerator
from tfrcnn.models.proposal_generators.precomputed import PrecomputedProposals
from tfrcnn.models.proposal_generators.rpn import RegionProposalNetwork
from tfrcnn.models.roi_heads import extractors
from tfrcnn.models.roi_heads.base import RoIHeads
from tfrcnn.models.roi_heads.cascade import CascadeRoIHeads
from tfrcnn.models.roi_heads.mask import MaskBranch
from tfrcnn.models.roi_heads.standard import StandardRoIHeads
from tfrcnn.models.serialization import deserialize_part
from tfrcnn.models.weight_creation import create_weights
from tfrcnn.ops.boxes import HEAD_WEIGHTS
from tfrcnn.utils.errors import ConfigError

type FeatureSpecs = Mapping[str, FeatureSpec]

SINGLE_LEVEL_STRIDE = 16  # of the one feature map that is read without a pyramid
ANCHOR_STREAM, ROI_STREAM = 1, 2
# The parts that each value of `train.learns` freezes.
FROZEN_PARTS = {
    "all": (),
    "rpn_and_backbone": ("roi_heads",),
    "rpn": ("backbone", "neck", "roi_heads"),
    "head": ("backbone", "neck", "proposal_generator"),
}


def build_model(
    config: Config,
    class_names: Sequence[str],
    class_ids: Sequence[int] | None = None,
    *,
    backbone: Backbone | None = None,
    proposal_generator: type[ProposalGenerator] | None = None,
    roi_heads: type[RoIHeads] | None = None,
) -> GeneralizedRCNN:
    """Returns the detector that `config` describes, with random weights.

    Args:
        config: with numbers for the anchors, not "auto".
        class_names: without background.
        class_ids: the data set's own id of each class. The default counts from 1.
        backbone: replaces the one of `backbone.name`, and keeps its weights.
        proposal_generator: a class that is called with the arguments of the built-in one.
        roi_heads: likewise.
    """
    config = adapt_config_to_backbone(config, backbone)
    backbone = backbone or _build_backbone(config)
    neck = _build_neck(config, backbone)
    specs = (neck or backbone).output_specs
    model = GeneralizedRCNN(
        backbone,
        neck,
        _build_proposal_generator(config, specs, proposal_generator),
        _build_roi_heads(config, len(class_names), backbone, specs, roi_heads),
        config,
        class_names,
        class_ids,
    )
    create_weights(model, run_losses=bool(proposal_generator or roi_heads))
    if config.backbone.weights != "none":
        backbone.freeze(config.backbone.frozen_stages)
    for name in FROZEN_PARTS[config.train.learns]:
        if part := getattr(model, name):
            part.trainable = False
    return model


def restore_model(
    metadata: Mapping[str, Any], config: Config | None = None, **parts: Any
) -> GeneralizedRCNN:
    """Rebuilds a model from `get_model_metadata`, without its weights.

    Args:
        metadata: from any release.
        config: replaces the stored one.
        parts: arguments of `build_model` that replace the stored ones, unless they are None.
    """
    for name, stored in metadata.get("custom_parts", {}).items():
        parts[name] = parts.get(name) or deserialize_part(name, stored)
    config = config or migrate_config(metadata["config"])
    model = build_model(config, metadata["class_names"], metadata.get("class_ids"), **parts)
    model.trained_images = frozenset(metadata.get("trained_images", ()))
    return model


def adapt_config_to_backbone(config: Config, backbone: Backbone | None) -> Config:
    """Returns `config` with the name and the strides of a backbone object, if there is one."""
    if backbone is None:
        return config
    if not isinstance(backbone, Backbone):
        raise ConfigError(
            f"Expected a tfrcnn.Backbone. Wrap a Keras model in tfrcnn.KerasBackbone. "
            f"Received: backbone={backbone!r}"
        )
    strides = [spec.stride for spec in backbone.output_specs.values()]
    values: dict[str, Any] = {"backbone.name": CUSTOM_BACKBONE, "backbone.weights": "none"}
    if config.pyramid.enabled or len(strides) > 1:
        values |= {"pyramid.enabled": True, "pyramid.strides": strides}
    return override(config, values).with_explicit_keys(config.explicit_keys | {"pyramid.strides"})


def _build_backbone(config: Config) -> Backbone:
    backbone_class = get_backbone_class(config.backbone.name)
    if config.pyramid.enabled and not backbone_class.supports_pyramid:
        raise ConfigError(
            f"{config.backbone.name} has no stages for a pyramid; set pyramid.enabled=false."
        )
    is_multi_scale = config.pyramid.enabled and not backbone_class.is_single_scale
    strides = config.pyramid.strides if is_multi_scale else (SINGLE_LEVEL_STRIDE,)
    if config.backbone.drop_path and not backbone_class.uses_seeds:
        raise ConfigError(
            f"{config.backbone.name} has no stochastic depth; set backbone.drop_path=0."
        )
    options = {"drop_path": config.backbone.drop_path} if backbone_class.uses_seeds else {}
    return backbone_class(strides, name="backbone", **options)  # type: ignore[call-arg]


def _build_neck(config: Config, backbone: Backbone) -> Layer | None:
    pyramid = config.pyramid
    if not pyramid.enabled:
        return None
    if backbone.is_single_scale:
        [(name, spec)] = backbone.output_specs.items()
        strides = pyramid.strides[: pyramid.outputs]
        return SimpleFeaturePyramid(
            name, spec.stride, strides, pyramid.channels, pyramid.extra_level, name="pyramid"
        )
    return layers.FeaturePyramid(
        list(backbone.output_specs),
        [spec.stride for spec in backbone.output_specs.values()],
        pyramid.channels,
        pyramid.outputs,
        pyramid.extra_level,
        config.group_norm,
        name="pyramid",
    )


def _build_proposal_generator(
    config: Config, specs: FeatureSpecs, generator_class: Any
) -> ProposalGenerator:
    anchors, rpn, proposals = config.anchors, config.rpn, config.proposals
    post_nms_counts = (proposals.train_after_nms, proposals.test_after_nms)
    if config.uses_precomputed_proposals:
        generator_class = generator_class or PrecomputedProposals
        return generator_class(counts=post_nms_counts, name="proposal_generator")
    if anchors.sizes == "auto" or anchors.ratios == "auto":
        raise ConfigError("Expected numbers for the anchors. `tfrcnn.build` resolves 'auto'.")
    strides = [spec.stride for spec in specs.values()]
    anchor_generator = layers.AnchorGenerator(
        anchors.sizes, anchors.ratios, strides, anchors.grow_with_stride, anchors.style
    )
    return (generator_class or RegionProposalNetwork)(
        in_features=list(specs),
        anchor_generator=anchor_generator,
        head=layers.RPNHead(
            rpn.channels, anchor_generator.anchors_per_location, config.group_norm, name="rpn"
        ),
        proposal_layer=layers.ProposalLayer(
            (proposals.train_before_nms, proposals.test_before_nms),
            post_nms_counts,
            proposals.nms_iou,
            proposals.min_side,
            proposals.min_score,
        ),
        matcher=layers.Matcher(
            rpn.positive_iou, rpn.negative_iou, low_quality_match_count=rpn.best_anchors
        ),
        sampler=layers.BalancedSampler(rpn.samples, rpn.positive_share, ANCHOR_STREAM),
        rpn_loss=layers.RPNLoss(rpn.loss_normalization, rpn.samples),
        ignore_border_anchors=rpn.ignore_border_anchors,
        mask_padding=anchors.style != "torchvision",
        name="proposal_generator",
    )


def _build_roi_heads(
    config: Config, class_count: int, backbone: Backbone, specs: FeatureSpecs, heads_class: Any
) -> RoIHeads:
    head, is_svm = config.head, config.head.classifier == "svm"
    specs = {name: spec for name, spec in specs.items() if name != EXTRA_LEVEL}
    ious = head.cascade_ious or (head.positive_iou,)
    matchers = [layers.Matcher(iou, negative_min_iou=head.negative_min_iou) for iou in ious]
    # Later stages see smaller deltas, which larger weights bring back to unit variance.
    stages = range(1, len(ious) + 1)
    coders = [layers.BoxCoder(tuple(stage * w for w in HEAD_WEIGHTS)) for stage in stages]
    widths = [head.fc_width, head.fc7_width or head.fc_width]
    box_heads = [
        layers.BoxHead(
            class_count,
            [head.light_width] if head.kind == "light" else widths,
            head.dropout,
            config.group_norm,
            boxes_from_pooled=is_svm,
            class_agnostic=bool(head.cascade_ious),
            name="head" if stage == 1 else f"head{stage}",
        )
        for stage in stages
    ]
    sampler = (
        layers.HardExampleSampler(head.samples)
        if head.hard_mining
        else layers.BalancedSampler(head.samples, head.positive_share, ROI_STREAM)
    )
    cascade: dict[str, Any] = {}
    if head.cascade_ious:
        cascade = {
            "later_heads": box_heads[1:],
            "later_coders": coders[1:],
            "later_matchers": matchers[1:],
        }
    return (heads_class or (CascadeRoIHeads if cascade else StandardRoIHeads))(
        roi_extractor=_build_roi_extractor(config, backbone, specs),
        box_head=box_heads[0],
        box_coder=coders[0],
        matcher=matchers[0],
        sampler=sampler,
        box_loss=layers.BoxHeadLoss(head.box_loss, head.smooth_l1_knee),
        detection_generator=_build_detection_generator(config, coders[-1]),
        mask_branch=_build_mask_branch(config, class_count, specs) if config.mask.enabled else None,
        sigmoid_scores=is_svm,
        name="roi_heads",
        **cascade,
    )


def _build_roi_extractor(
    config: Config, backbone: Backbone, specs: FeatureSpecs
) -> extractors.RoIExtractor:
    pooling = config.pooling
    if pooling.method == "warp":
        return extractors.WarpRoIExtractor(
            backbone, pooling.warp_size, pooling.warp_context, pooling.size
        )
    pooler = layers.RoIPooler(
        [spec.stride / scale for spec in specs.values() for scale in pooling.scales],
        pooling.method,
        pooling.size,
        max_roi_size=config.image.max_size * max(1, *config.augment.scales),
        legacy_levels=pooling.legacy_levels,
    )
    is_light = config.head.kind == "light"
    thin_map = layers.Conv(config.head.light_channels, name="thin_map") if is_light else None
    if pooling.scales != (1,):
        return extractors.MultiScaleRoIExtractor(backbone, pooling.scales, pooler, thin_map)
    return extractors.RoIExtractor(list(specs), pooler, thin_map)


def _build_mask_branch(config: Config, class_count: int, specs: FeatureSpecs) -> MaskBranch:
    mask = config.mask
    method = "align_legacy" if config.pooling.method == "align_legacy" else "align"
    pooler = layers.RoIPooler([spec.stride for spec in specs.values()], method, mask.pool_size)
    head = layers.MaskHead(
        class_count, mask.channels, mask.conv_count, config.group_norm, name="mask_head"
    )
    return MaskBranch(extractors.RoIExtractor(list(specs), pooler), head)


def _build_detection_generator(config: Config, coder: layers.BoxCoder) -> layers.DetectionGenerator:
    detections = config.detections
    return layers.DetectionGenerator(
        coder if detections.regress else None,
        detections.min_score,
        detections.max_per_image,
        detections.nms_iou,
        detections.soft_sigma if detections.nms == "soft" else None,
        detections.class_agnostic,
        exclusive_classes=config.head.classifier == "softmax",
        objectness_power=detections.objectness_power,
    )
