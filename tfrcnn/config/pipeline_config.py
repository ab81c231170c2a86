"""Converts a Faster R-CNN or Mask R-CNN `pipeline.config` of the Object Detection API."""

import json
import logging
import math
import re
from pathlib import Path
from typing import Any

from tfrcnn.config.loading import MAX_FILE_BYTES, adapt, load_config, override
from tfrcnn.config.schema import ANCHOR_REFERENCE_STRIDE, Config
from tfrcnn.config.text_proto import TextProto
from tfrcnn.utils.errors import ConfigError
from tfrcnn.utils.text import escape_text

logger = logging.getLogger(__name__)

BASE_PRESET = "faster_rcnn_resnet50_fpn"
# The API's defaults and fixed choices, where they differ from the preset's.
API_DEFAULTS = {
    "image.min_size": 600,
    "image.max_size": 1024,
    "pyramid.enabled": False,
    "anchors.sizes": "auto",
    "anchors.ratios": "auto",
    "anchors.style": "centred",
    "rpn.channels": 512,
    "rpn.ignore_border_anchors": True,
    "proposals.train_before_nms": 6000,
    "proposals.test_before_nms": 6000,
    "proposals.train_after_nms": 300,
    "proposals.test_after_nms": 300,
    "head.samples": 64,
    "detections.nms_iou": 0.6,
    "augment.flip": False,
}
DEFAULT_LEARNING_RATE = 0.002

MODEL = "model.faster_rcnn"
NMS = f"{MODEL}.second_stage_post_processing.batch_non_max_suppression"
PREDICTOR = f"{MODEL}.second_stage_box_predictor.mask_rcnn_box_predictor"
OPTIMIZER = "train_config.optimizer"

# The field of each key whose value is copied.
EQUIVALENT_FIELDS = {
    "image.min_size": f"{MODEL}.image_resizer.keep_aspect_ratio_resizer.min_dimension",
    "image.max_size": f"{MODEL}.image_resizer.keep_aspect_ratio_resizer.max_dimension",
    "rpn.channels": f"{MODEL}.first_stage_box_predictor_depth",
    "rpn.samples": f"{MODEL}.first_stage_minibatch_size",
    "rpn.positive_share": f"{MODEL}.first_stage_positive_balance_fraction",
    "proposals.min_score": f"{MODEL}.first_stage_nms_score_threshold",
    "proposals.nms_iou": f"{MODEL}.first_stage_nms_iou_threshold",
    "proposals.train_after_nms": f"{MODEL}.first_stage_max_proposals",
    "proposals.test_after_nms": f"{MODEL}.first_stage_max_proposals",
    "head.samples": f"{MODEL}.second_stage_batch_size",
    "head.positive_share": f"{MODEL}.second_stage_balance_fraction",
    "detections.min_score": f"{NMS}.score_threshold",
    "detections.nms_iou": f"{NMS}.iou_threshold",
    "detections.max_per_image": f"{NMS}.max_total_detections",
    "train.batch_size": "train_config.batch_size",
    "optimizer.reference_batch": "train_config.batch_size",
    "optimizer.momentum": f"{OPTIMIZER}.momentum_optimizer.momentum_optimizer_value",
}
# The same, for fields in which 0 means "not set".
OPTIONAL_FIELDS = {
    "train.steps": "train_config.num_steps",
    "optimizer.clip_norm": "train_config.gradient_clipping_by_norm",
}
# By a part of the feature extractor's name. The first match counts.
BACKBONES = {
    "resnet50": "resnet50",
    "resnet101": "resnet101",
    "resnet152": "resnet101",
    "mobilenet": "mobilenet_v3_large",
    "": "resnet50",
}
EQUIVALENT_AUGMENTATIONS = {
    "random_horizontal_flip": "augment.flip",
    "random_vertical_flip": "augment.vertical_flip",
    "random_rotation90": "augment.quarter_turns",
}
SIMILAR_AUGMENTATIONS = {
    "random_adjust_brightness": ("augment.color", 0.2),
    "random_adjust_contrast": ("augment.color", 0.2),
    "random_adjust_saturation": ("augment.color", 0.2),
    "random_distort_color": ("augment.color", 0.2),
    "random_crop_image": ("augment.min_crop", 0.7),
    "random_square_crop_by_scale": ("augment.min_crop", 0.7),
}
METRICS = {"coco_detection_metrics": "coco", "pascal_voc_detection_metrics": "voc12"}
IGNORED_FIELD_HINTS = {
    f"{MODEL}.num_classes": "the label map has the classes",
    "train_config.fine_tune_checkpoint": "training starts from ImageNet, or from --init_from",
    "train_input_reader": "pass --data and --labels",
    "eval_input_reader": "pass --val_data",
}

_TOP_LEVEL_FIELD = re.compile(r"(^|\r)[ \t]*(model|train_config)\s*:?\s*[{<]", re.MULTILINE)


def is_pipeline_config(path: Path) -> bool:
    """Whether the file's content, whatever its name, is that of a `pipeline.config`."""
    return path.is_file() and bool(_TOP_LEVEL_FIELD.search(_read_text(path)))


def read_pipeline_config(path: Path) -> Config:
    """Returns the nearest config, and logs what was carried over, approximated and ignored.

    Values from the file count as set by the user, so they do not adapt to the data or the device.
    """
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigError(f"a config has at most {MAX_FILE_BYTES} bytes. Is it the right file?")
        proto = TextProto(_read_text(path))
        converter = _Converter(proto)
        config = override(adapt(load_config(BASE_PRESET), API_DEFAULTS), converter.convert())
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None

    ignored = [
        f"{field} ({hint})" if (hint := IGNORED_FIELD_HINTS.get(field)) else field
        for field in proto.find_unused_fields()
    ]
    _log_list(logging.INFO, f"Carried over from {path.name}", converter.carried_over)
    _log_list(logging.WARNING, f"approximated from {path.name}", converter.approximated)
    _log_list(logging.WARNING, f"ignored in {path.name}", ignored)
    return config


class _Converter:
    """Collects config values, and a line for each that names its source."""

    def __init__(self, proto: TextProto) -> None:
        self.carried_over: list[str] = []
        self.approximated: list[str] = []
        self._proto = proto
        self._values: dict[str, Any] = {}

    def convert(self) -> dict[str, Any]:
        if not self._proto.has_field(MODEL):
            model_type = ", ".join(self._proto.get_field_names("model")) or "missing"
            raise ConfigError(
                f"its model is {model_type}, and only faster_rcnn, with or without masks, can be "
                "converted. Omit --config to train the default preset on the same records."
            )
        self._copy_equivalent_fields()
        self._convert_image_resizer()
        self._convert_feature_extractor()
        self._convert_anchor_generator()
        self._convert_second_stage()
        self._convert_optimizer()
        self._convert_augmentation()
        self._convert_metrics()
        return self._values

    def _set(self, field: str, values: dict[str, Any], is_exact: bool = True) -> None:
        self._values |= values
        assignments = ", ".join(f"{key}={json.dumps(value)}" for key, value in values.items())
        lines = self.carried_over if is_exact else self.approximated
        lines.append(f"{field.rpartition('.')[2]} -> {assignments}".replace('"', ""))

    def _copy_equivalent_fields(self) -> None:
        for key, field in (EQUIVALENT_FIELDS | OPTIONAL_FIELDS).items():
            numbers = self._proto.get_numbers(field)
            if numbers and (numbers[-1] or key in EQUIVALENT_FIELDS):
                self._set(field, {key: numbers[-1]})

    def _convert_image_resizer(self) -> None:
        field = f"{MODEL}.image_resizer.fixed_shape_resizer"
        if self._proto.has_field(field):  # here images always keep their aspect ratio
            sides = [self._proto.get_number(f"{field}.{side}", 300) for side in ("height", "width")]
            values = {"image.min_size": min(sides), "image.max_size": max(sides)}
            self._set(field, values, is_exact=False)

    def _convert_feature_extractor(self) -> None:
        proto, field = self._proto, f"{MODEL}.feature_extractor"
        name = "".join(proto.get_strings(f"{field}.type")[-1:]).casefold()
        backbone = next(backbone for part, backbone in BACKBONES.items() if part in name)
        self._set(name or field, {"backbone.name": backbone}, is_exact=backbone in name)
        stride_field = f"{field}.first_stage_features_stride"
        if "fpn" in name:
            min_level = proto.get_number(f"{field}.fpn.min_level", 2)
            max_level = proto.get_number(f"{field}.fpn.max_level", 6)
            strides = [2**level for level in range(2, 6) if min_level <= level <= max_level]
            values = {
                "pyramid.enabled": True,
                "pyramid.strides": strides,
                "pyramid.extra_level": max_level > 5,
            }
            self._set(name, values, is_exact=min_level >= 2 and max_level <= 6)
        elif proto.get_number(stride_field, 16) == 8:  # a pyramid replaces the atrous convolutions
            values = {
                "pyramid.enabled": True,
                "pyramid.strides": [8, 16],
                "pyramid.outputs": 1,
                "pyramid.extra_level": False,
            }
            self._set(stride_field, values, is_exact=False)

    def _convert_anchor_generator(self) -> None:
        proto = self._proto
        grid = f"{MODEL}.first_stage_anchor_generator.grid_anchor_generator"
        multiscale = f"{MODEL}.first_stage_anchor_generator.multiscale_anchor_generator"
        if proto.has_field(grid):
            height = proto.get_number(f"{grid}.height", 256)
            width = proto.get_number(f"{grid}.width", 256)
            base_size = math.sqrt(height * width)
            sizes = [base_size * scale for scale in proto.get_numbers(f"{grid}.scales")]
            self._set_anchors(grid, sizes, height / (width or 1), grow_with_stride=False)
        elif proto.has_field(multiscale):
            base_size = ANCHOR_REFERENCE_STRIDE * proto.get_number(f"{multiscale}.anchor_scale", 4)
            count = min(int(proto.get_number(f"{multiscale}.scales_per_octave", 2)), 16)
            sizes = [base_size * 2 ** (index / count) for index in range(count)]
            self._set_anchors(multiscale, sizes, base_ratio=1, grow_with_stride=True)
        if proto.get_bool(field := f"{MODEL}.clip_anchors_to_image"):
            self._set(field, {"rpn.ignore_border_anchors": False})

    def _set_anchors(
        self, field: str, sizes: list[float], base_ratio: float, grow_with_stride: bool
    ) -> None:
        # The API's ratios are width over height, and ours are height over width.
        aspect_ratios = self._proto.get_numbers(f"{field}.aspect_ratios")
        if not (sizes and aspect_ratios and all(aspect_ratios)):
            raise ConfigError(f"{field} needs at least one scale, and aspect_ratios above 0.")
        values = {
            "anchors.sizes": [round(size, 2) for size in sizes],
            "anchors.ratios": sorted(round(base_ratio / ratio, 4) for ratio in aspect_ratios),
            "anchors.grow_with_stride": grow_with_stride,
        }
        self._set(field, values)

    def _convert_second_stage(self) -> None:
        proto = self._proto
        crop_size = proto.get_number(field := f"{MODEL}.initial_crop_size", 14)
        kernel_size = proto.get_number(f"{MODEL}.maxpool_kernel_size", 2)
        stride = proto.get_number(f"{MODEL}.maxpool_stride", 2)
        if kernel_size == stride == 2:
            self._set(field, {"pooling.method": "crop_max", "pooling.size": crop_size // 2})
        else:  # the API's head is convolutional, but the size of ours grows with the crop's area
            self._set(field, {"pooling.method": "align", "pooling.size": 7}, is_exact=False)
        if proto.get_bool(field := f"{PREDICTOR}.use_dropout"):
            keep_probability = proto.get_number(f"{PREDICTOR}.dropout_keep_probability", 0.5)
            self._set(field, {"head.dropout": round(1 - keep_probability, 6)})
        if proto.get_bool(field := f"{PREDICTOR}.predict_instance_masks"):
            self._set(field, {"mask.enabled": True})
        if proto.has_field(field := f"{MODEL}.hard_example_miner"):
            self._set(field, {"head.hard_mining": True})
        if sigma := proto.get_number(field := f"{NMS}.soft_nms_sigma", 0):
            # TensorFlow's sigma is half of the Soft-NMS paper's.
            self._set(field, {"detections.nms": "soft", "detections.soft_sigma": 2 * sigma})

    def _convert_optimizer(self) -> None:
        proto = self._proto
        if proto.has_field(field := f"{OPTIMIZER}.momentum_optimizer"):
            self._set(field, {"optimizer.name": "sgd"})
            self._convert_learning_rate(f"{field}.learning_rate")
        elif proto.has_field(field := f"{OPTIMIZER}.adam_optimizer"):
            self._set(field, {"optimizer.name": "adamw", "optimizer.weight_decay": 0})
            self._convert_learning_rate(f"{field}.learning_rate")
        if proto.get_bool(field := f"{OPTIMIZER}.use_moving_average"):
            decay = proto.get_number(f"{OPTIMIZER}.moving_average_decay", 0.9999)
            self._set(field, {"optimizer.average_decay": decay})

    def _convert_learning_rate(self, parent: str) -> None:
        proto = self._proto
        if proto.has_field(field := f"{parent}.constant_learning_rate"):
            rate = proto.get_number(f"{field}.learning_rate", DEFAULT_LEARNING_RATE)
            self._set(field, {"optimizer.learning_rate": rate, "optimizer.drops": []})
        elif proto.has_field(field := f"{parent}.cosine_decay_learning_rate"):
            rate = proto.get_number(f"{field}.learning_rate_base", DEFAULT_LEARNING_RATE)
            values = {
                "optimizer.learning_rate": rate,
                "optimizer.schedule": "cosine",
                "optimizer.warmup_steps": proto.get_number(f"{field}.warmup_steps", 10_000),
            }
            self._set(field, values)
        elif proto.has_field(field := f"{parent}.exponential_decay_learning_rate"):
            rate = proto.get_number(f"{field}.initial_learning_rate", DEFAULT_LEARNING_RATE)
            values = {"optimizer.learning_rate": rate, "optimizer.schedule": "cosine"}
            self._set(field, values, is_exact=False)
        elif proto.has_field(field := f"{parent}.manual_step_learning_rate"):
            self._convert_manual_steps(field)

    def _convert_manual_steps(self, field: str) -> None:
        """Our schedule divides the learning rate by 10 at fractions of the training duration."""
        proto = self._proto
        steps = proto.get_numbers(f"{field}.schedule.step")
        rates = proto.get_numbers(f"{field}.schedule.learning_rate")
        if len(steps) != len(rates):
            raise ConfigError(f"each schedule of {field} needs a step and a learning_rate.")
        initial_rate = proto.get_number(f"{field}.initial_learning_rate", DEFAULT_LEARNING_RATE)
        schedule = sorted(({0: initial_rate} | dict(zip(steps, rates, strict=True))).items())
        values: dict[str, Any] = {}
        if proto.get_bool(f"{field}.warmup") and len(schedule) > 1:
            schedule = schedule[1:]
            values["optimizer.warmup_steps"] = schedule[0][0]
        step_count = self._values.get("train.steps", 0)
        (_, rate), *milestones = schedule
        milestones = [(step, later_rate) for step, later_rate in milestones if step < step_count]
        values["optimizer.learning_rate"] = rate
        values["optimizer.drops"] = [round(step / step_count, 6) for step, _ in milestones]
        is_exact = bool(step_count) and all(
            math.isclose(later_rate, rate / 10**index)
            for index, (_, later_rate) in enumerate(milestones, 1)
        )
        self._set(field, values, is_exact)

    def _convert_augmentation(self) -> None:
        parent = "train_config.data_augmentation_options"
        for name, key in EQUIVALENT_AUGMENTATIONS.items():
            if self._proto.has_field(f"{parent}.{name}"):
                self._set(name, {key: True})
        for name, (key, value) in SIMILAR_AUGMENTATIONS.items():
            if self._proto.has_field(f"{parent}.{name}"):
                self._set(name, {key: value}, is_exact=False)

    def _convert_metrics(self) -> None:
        field = "eval_config.metrics_set"
        mask_metrics = {"coco_mask_metrics": "coco_segm"} if "mask.enabled" in self._values else {}
        names = self._proto.get_strings(field)
        metrics = [metric for name, metric in (mask_metrics | METRICS).items() if name in names]
        if names:
            self._set(field, {"train.metric": [*metrics, "voc12"][0]}, is_exact=bool(metrics))


def _read_text(path: Path) -> str:
    """Undecodable bytes can only be in comments and paths, which are not used."""
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES)
    return content.decode(json.detect_encoding(content), errors="replace")


def _log_list(level: int, title: str, lines: list[str]) -> None:
    if lines:
        logger.log(level, "%s", "\n  ".join(map(escape_text, [f"{title}:", *lines])))
