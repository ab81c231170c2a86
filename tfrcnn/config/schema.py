"""Every config key, frozen and validated. The defaults are the paper's joint recipe on VGG16."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, field_validator, model_validator

Count = Annotated[int, Field(gt=0)]
NonNegativeInt = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
PositiveFloats = Annotated[tuple[Positive, ...], Field(min_length=1)]
ImageSize = Annotated[int, Field(ge=32, le=8192)]
Auto = Literal["auto"]

ANCHOR_REFERENCE_STRIDE = 16  # the stride that `anchors.sizes` are given for
DURATION_KEYS = ("steps", "epochs", "minutes")


class ConfigSection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ImageConfig(ConfigSection):
    min_size: ImageSize = 600
    max_size: ImageSize = 1000
    canvas: Literal["buckets", "tight"] = "buckets"
    antialias: bool = True
    adapt_to_objects: bool = False
    high_bit_depth: Literal["stretch", "high_byte"] = "stretch"

    @model_validator(mode="after")
    def _check_size_order(self) -> Self:
        if self.max_size < self.min_size:
            raise ValueError(f"max_size ({self.max_size}) has to be at least min_size")
        return self


class BackboneConfig(ConfigSection):
    name: str = "vgg16"  # `backbones.registry` has the choices
    weights: str = "imagenet"
    frozen_stages: NonNegativeInt = 2
    pixel_mean: tuple[float, float, float] | None = None
    pixel_std: tuple[Positive, Positive, Positive] | None = None
    drop_path: BelowOne = 0
    channel_dropout: BelowOne = 0

    @field_validator("name")
    @classmethod
    def _normalize_name(cls, name: str) -> str:
        return re.sub(r"[ -]+", "_", name.strip().casefold())


class PyramidConfig(ConfigSection):
    enabled: bool = False
    strides: Annotated[tuple[Count, ...], Field(min_length=1)] = (4, 8, 16, 32)
    channels: Count = 256
    outputs: Count | None = None
    extra_level: bool = True


class AnchorConfig(ConfigSection):
    sizes: PositiveFloats | Auto = (128, 256, 512)
    ratios: PositiveFloats | Auto = (0.5, 1, 2)
    grow_with_stride: bool = True
    style: Literal["caffe", "centred", "torchvision"] = "caffe"


class RPNConfig(ConfigSection):
    channels: Count = 512
    positive_iou: Fraction = 0.7
    negative_iou: Fraction = 0.3
    best_anchors: Count = 1
    ignore_border_anchors: bool = True
    samples: Count = 256
    positive_share: Fraction = 0.5
    loss_normalization: Literal["code", "paper"] = "code"


class ProposalConfig(ConfigSection):
    source: Literal["rpn", "given"] = "rpn"
    train_before_nms: Count = 12000
    train_after_nms: Count = 2000
    test_before_nms: Count = 6000
    test_after_nms: Count = 300
    nms_iou: Fraction = 0.7
    min_side: Positive = 16
    min_score: BelowOne = 0


class PoolingConfig(ConfigSection):
    method: Literal["crop_max", "align", "align_legacy", "max", "pyramid", "warp"] = "crop_max"
    size: Count = 7
    scales: PositiveFloats = (1,)
    warp_size: ImageSize = 224
    warp_context: NonNegativeInt = 16
    legacy_levels: bool = False


class HeadConfig(ConfigSection):
    kind: Literal["fc", "light"] = "fc"
    fc_width: Count = 4096
    fc7_width: Count | None = None
    light_width: Count = 512
    light_channels: Count = 32
    dropout: BelowOne = 0.5
    positive_iou: Fraction = 0.5
    negative_min_iou: Fraction = 0
    samples: Count = 128
    positive_share: Fraction = 0.25
    hard_mining: bool = False
    box_loss: Literal["smooth_l1", "giou", "none"] = "smooth_l1"
    smooth_l1_knee: Positive = 1
    classifier: Literal["softmax", "svm"] = "softmax"
    cascade_ious: Annotated[tuple[BelowOne, ...], Field(max_length=8)] = ()


class MaskConfig(ConfigSection):
    enabled: bool = False
    channels: Count = 256
    conv_count: NonNegativeInt = 4
    pool_size: Count = 14


class SVMConfig(ConfigSection):
    cost: Positive = 1e-3
    ridge_lambda: Positive = 1000
    ridge_iou: BelowOne = 0.6


class DetectionConfig(ConfigSection):
    min_score: BelowOne = 0.05
    max_per_image: Count = 100
    nms: Literal["hard", "soft"] = "hard"
    nms_iou: Fraction = 0.3
    soft_sigma: Positive = 0.5
    class_agnostic: bool = False
    regress: bool = True
    objectness_power: NonNegative = 0


class TileConfig(ConfigSection):
    size: ImageSize | None = None
    overlap: Annotated[float, Field(ge=0, le=0.75)] = 0.25


class AugmentConfig(ConfigSection):
    flip: bool = True
    vertical_flip: bool = False
    quarter_turns: bool = False
    scales: PositiveFloats = (1,)
    min_crop: Annotated[float, Field(gt=0, le=1)] = 1
    object_crop: Annotated[float, Field(ge=0.05, le=1)] = 1
    color: BelowOne = 0

    @property
    def size_factors(self) -> tuple[float, ...]:
        """The size of a training example relative to a resized image, for each of `scales`."""
        return tuple(scale * self.object_crop for scale in self.scales)


class OptimizerConfig(ConfigSection):
    name: Literal["sgd", "sgdw", "adamw"] = "sgd"
    learning_rate: Positive = 1e-3
    reference_batch: Count = 2
    bias_rate_factor: Positive = 2
    backbone_rate_factor: Positive = 1
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1
    momentum: BelowOne = 0.9
    weight_decay: NonNegative = 5e-4
    clip_norm: Positive | None = None
    average_decay: BelowOne = 0
    schedule: Literal["step", "cosine"] = "step"
    drops: tuple[Fraction, ...] = (5 / 7,)
    warmup_steps: NonNegativeInt = 0


class TrainConfig(ConfigSection):
    steps: Count | None = None
    epochs: Positive | None = None
    minutes: Positive | None = None
    batch_size: Count = 2
    accumulate: Count = 1
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 3
    checkpoint_every: Count = 1000
    validate_every: Count | None = None
    metric: Literal["voc07", "voc12", "coco", "coco_segm"] = "voc07"
    early_stopping_rounds: Count | None = None
    repeat_threshold: Fraction = 0
    use_difficult: bool = False
    xla: bool | Auto = "auto"
    learns: Literal["all", "rpn_and_backbone", "rpn", "head"] = "all"
    alternating: bool = False
    unfreeze: bool | Auto = False
    feature_cache_gb: NonNegative = 0

    @model_validator(mode="after")
    def _check_single_duration(self) -> Self:
        durations = [name for name in DURATION_KEYS if getattr(self, name) is not None]
        if len(durations) > 1:
            raise ValueError(f"{' and '.join(durations)} each set the duration; keep one of them")
        return self


class Config(ConfigSection):
    """A detector and its training recipe. docs/settings.md explains each key."""

    image: ImageConfig = ImageConfig()
    backbone: BackboneConfig = BackboneConfig()
    pyramid: PyramidConfig = PyramidConfig()
    anchors: AnchorConfig = AnchorConfig()
    rpn: RPNConfig = RPNConfig()
    proposals: ProposalConfig = ProposalConfig()
    pooling: PoolingConfig = PoolingConfig()
    head: HeadConfig = HeadConfig()
    mask: MaskConfig = MaskConfig()
    svm: SVMConfig = SVMConfig()
    detections: DetectionConfig = DetectionConfig()
    tiles: TileConfig = TileConfig()
    augment: AugmentConfig = AugmentConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    train: TrainConfig = TrainConfig()
    group_norm: bool = False
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "auto"

    _explicit_keys: frozenset[str] = PrivateAttr(frozenset())

    def __eq__(self, other: object) -> bool:
        """Compares the values only, not which of them are explicit."""
        return isinstance(other, Config) and self.to_flat_dict() == other.to_flat_dict()

    @property
    def explicit_keys(self) -> frozenset[str]:
        """The dotted keys that the user set. They never adapt to the data or the device."""
        return self._explicit_keys

    def with_explicit_keys(self, keys: frozenset[str]) -> Self:
        copy = self.model_copy()
        copy._explicit_keys = keys
        return copy

    @property
    def uses_precomputed_proposals(self) -> bool:
        return self.proposals.source == "given"

    @model_validator(mode="after")
    def _check_conflicts(self) -> Self:
        pooling, head = self.pooling, self.head
        is_precomputed, has_pyramid = self.uses_precomputed_proposals, self.pyramid.enabled
        uses_warp, is_early_variant = (
            pooling.method == "warp",
            pooling.method in ("warp", "pyramid"),
        )
        conflicts = {
            "pooling.method warp and pyramid need proposals.source=given and no feature pyramid": (
                is_early_variant and (has_pyramid or not is_precomputed)
            ),
            "pooling.scales needs pooling.method=pyramid": (
                pooling.scales != (1,) and pooling.method != "pyramid"
            ),
            "pooling.method=warp needs head.kind=fc and a warp_size over twice the warp_context": (
                uses_warp and (head.kind != "fc" or pooling.warp_size <= 2 * pooling.warp_context)
            ),
            "head.classifier=svm needs proposals.source=given": (
                head.classifier == "svm" and not is_precomputed
            ),
            "tiles.size, train.alternating and training an RPN need proposals.source=rpn": (
                is_precomputed
                and (self.tiles.size or self.train.alternating or "rpn" in self.train.learns)
            ),
            "train.unfreeze needs train.learns=all, a softmax head and no train.alternating": (
                self.train.unfreeze is True
                and (
                    self.train.learns != "all" or self.train.alternating or head.classifier == "svm"
                )
            ),
            "train.alternating cannot train on tiles": self.train.alternating and self.tiles.size,
            "head.cascade_ious and mask.enabled need a softmax head on pooled RoIs": (
                (head.cascade_ious or self.mask.enabled)
                and (is_early_variant or head.classifier == "svm")
            ),
            "head.cascade_ious has to ascend, and needs a box loss and no hard mining": (
                head.cascade_ious != tuple(sorted(head.cascade_ious))
                or (head.cascade_ious and (head.box_loss == "none" or head.hard_mining))
            ),
            "train.metric=coco_segm needs mask.enabled=true": (
                self.train.metric == "coco_segm" and not self.mask.enabled
            ),
        }
        for message, applies in conflicts.items():
            if applies:
                raise ValueError(message)
        return self

    def to_flat_dict(self) -> dict[str, Any]:
        """Returns the values by their dotted keys."""
        flat: dict[str, Any] = {}
        for name, value in self:
            if isinstance(value, ConfigSection):
                flat.update({f"{name}.{key}": inner for key, inner in value})
            else:
                flat[name] = value
        return flat
