import logging

import pytest

import tfrcnn
from tfrcnn.config.loading import PRESETS
from tfrcnn.utils.errors import ConfigError

FASTER_RCNN = r"""# Waschbären
model {
  faster_rcnn {
    num_classes: 1
    image_resizer {
      keep_aspect_ratio_resizer { min_dimension: 600 max_dimension: 1024 }
    }
    feature_extractor { type: 'faster_rcnn_resnet101_keras' batch_norm_trainable: true }
    first_stage_anchor_generator {
      grid_anchor_generator {
        scales: [0.25, 0.5]
        scales: 2.0
        aspect_ratios: [1.0, 4]  # wide
      }
    }
    first_stage_box_predictor_conv_hyperparams { op: CONV regularizer { l2_regularizer {} } }
    first_stage_nms_iou_threshold: 0.65
    first_stage_max_proposals: 150
    initial_crop_size: 10
    maxpool_kernel_size: 2
    maxpool_stride: 2
    second_stage_box_predictor {
      mask_rcnn_box_predictor { use_dropout: true, dropout_keep_probability: 0.8 }
    }
    second_stage_post_processing {
      batch_non_max_suppression { score_threshold: 0.0 max_total_detections: 30 }
    }
  }
}
train_config: {
  batch_size: 3;
  num_steps: 2000
  optimizer {
    momentum_optimizer: {
      learning_rate: {
        manual_step_learning_rate {
          initial_learning_rate: 3e-4
          schedule { step: 1500 learning_rate: .00003 }
          schedule { step: 9000 learning_rate: .000003 }
        }
      }
    }
    use_moving_average: false
  }
  gradient_clipping_by_norm: 10.0
  fine_tune_checkpoint: "C:\Users\x\model.ckpt"
  data_augmentation_options { random_vertical_flip { probability: 0.1 } }
  data_augmentation_options { random_black_patches {} }
}
train_input_reader: { tf_record_input_reader { input_path: ["a.record", "b.record"] } }
eval_config: { metrics_set: "coco_detection_metrics" }
"""
MASK_RCNN = """
model { faster_rcnn {
  image_resizer { fixed_shape_resizer { height: 720 width: 1280 } }
  feature_extractor { type: "faster_rcnn_resnet152_fpn_keras" fpn { min_level: 3 max_level: 6 } }
  first_stage_anchor_generator {
    multiscale_anchor_generator { anchor_scale: 4.0 aspect_ratios: [1, 2] scales_per_octave: 2 }
  }
  initial_crop_size: 17 maxpool_kernel_size: 1 maxpool_stride: 1
  second_stage_box_predictor { mask_rcnn_box_predictor { predict_instance_masks: true } }
  second_stage_post_processing { batch_non_max_suppression { soft_nms_sigma: 0.25 } }
} }
train_config <
  optimizer { adam_optimizer { learning_rate {
    cosine_decay_learning_rate { learning_rate_base: 0.001f warmup_steps: 50 }
  } } }
  data_augmentation_options: [{ random_horizontal_flip {} }, { random_adjust_contrast {} }]
>
eval_config { metrics_set: "coco_detection_metrics" metrics_set: "coco_mask_metrics" }
"""


@pytest.fixture
def read_config(tmp_path):
    def read(text, encoding="utf-8", overrides=None):
        path = tmp_path / "pipeline.config"
        path.write_bytes(text.encode(encoding))
        return tfrcnn.load_config(path, overrides)

    return read


def assert_has_values(config, expected):
    actual = config.to_flat_dict()
    assert {key: actual[key] for key in expected} == expected


def test_faster_rcnn_fields_are_carried_over(read_config):
    config = read_config(FASTER_RCNN)
    expected = {
        "image.min_size": 600,
        "image.max_size": 1024,
        "backbone.name": "resnet101",
        "anchors.sizes": (64, 128, 512),
        "anchors.ratios": (0.25, 1),
        "proposals.nms_iou": 0.65,
        "proposals.train_after_nms": 150,
        "proposals.test_after_nms": 150,
        "pooling.method": "crop_max",
        "pooling.size": 5,
        "head.dropout": 0.2,
        "detections.min_score": 0,
        "detections.max_per_image": 30,
        "train.batch_size": 3,
        "train.steps": 2000,
        "train.metric": "coco",
        "optimizer.name": "sgd",
        "optimizer.learning_rate": 3e-4,
        "optimizer.reference_batch": 3,
        "optimizer.drops": (0.75,),
        "optimizer.clip_norm": 10,
        "augment.vertical_flip": True,
    }
    defaults = {"pyramid.enabled": False, "head.samples": 64, "augment.flip": False}
    assert_has_values(config, expected | defaults)
    assert config.explicit_keys >= expected.keys() and config.explicit_keys.isdisjoint(defaults)


def test_mask_rcnn_with_a_feature_pyramid(read_config, caplog):
    expected = {
        "image.min_size": 720,
        "image.max_size": 1280,
        "pyramid.enabled": True,
        "pyramid.strides": (8, 16, 32),
        "pyramid.extra_level": True,
        "anchors.sizes": (64, 90.51),
        "anchors.grow_with_stride": True,
        "pooling.size": 7,
        "mask.enabled": True,
        "detections.soft_sigma": 0.5,
        "optimizer.name": "adamw",
        "optimizer.schedule": "cosine",
        "optimizer.learning_rate": 0.001,
        "optimizer.warmup_steps": 50,
        "augment.flip": True,
        "train.metric": "coco_segm",
    }
    assert_has_values(read_config(MASK_RCNN), expected)
    [approximated] = caplog.messages
    assert "faster_rcnn_resnet152_fpn_keras -> backbone.name=resnet101" in approximated
    assert "fixed_shape_resizer" in approximated and "random_adjust_contrast" in approximated


def test_log_lists_carried_over_and_ignored_fields(read_config, caplog):
    caplog.set_level(logging.INFO)
    read_config(FASTER_RCNN)
    carried_over, ignored = caplog.messages
    assert "num_steps -> train.steps=2000" in carried_over
    assert [line.split()[0] for line in ignored.splitlines()[1:]] == [
        "model.faster_rcnn.num_classes",
        "model.faster_rcnn.feature_extractor.batch_norm_trainable",
        "model.faster_rcnn.first_stage_box_predictor_conv_hyperparams",
        "train_config.fine_tune_checkpoint",
        "train_config.data_augmentation_options.random_vertical_flip.probability",
        "train_config.data_augmentation_options.random_black_patches",
        "train_input_reader",
    ]


def test_manual_schedule_with_warmup(read_config):
    text = FASTER_RCNN.replace(
        "3e-4", "1e-6 warmup: true schedule { step: 50 learning_rate: 3e-4 }"
    )
    expected = {"learning_rate": 3e-4, "warmup_steps": 50, "drops": (0.75,)}
    assert read_config(text).optimizer.model_dump(include=set(expected)) == expected


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_encoding_and_line_endings_do_not_matter(read_config, encoding, newline):
    assert read_config(FASTER_RCNN.replace("\n", newline), encoding) == read_config(FASTER_RCNN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  faster_rcnn {", "  ssd {", "its model is ssd"),
        ("num_steps: 2000", "num_steps: many", "train_config.num_steps takes a number"),
        ("num_steps: 2000", "num_steps = 2000", "line 32:13"),
        ("num_steps: 2000", "num_steps: 2,000", "line 32"),
        ("threshold: 0.65", "threshold: 65", "proposals.nms_iou cannot be 65"),
        ("[1.0, 4]", "[0]", "aspect_ratios above 0"),
        ('metrics" }', 'metrics"', 'Expected "}" to close eval_config'),
        ("num_classes: 1", "a {" * 999, "nested"),
        ("num_classes: 1", "#" * 70_000, "at most 65536 bytes"),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_file_is_an_error_that_names_the_cause(read_config, old, new, message):
    with pytest.raises(ConfigError, match=f"pipeline.config: .*{message}"):
        read_config(FASTER_RCNN.replace(old, new))


def test_overrides_take_precedence_and_the_learning_rate_keeps_its_reference(read_config):
    config = read_config(FASTER_RCNN, overrides={"train.batch_size": 1, "train.minutes": 2})
    expected = {"train.batch_size": 1, "optimizer.reference_batch": 3, "train.steps": None}
    assert_has_values(config, expected)


def test_format_is_detected_by_content(read_config):
    yaml_text = PRESETS["faster_rcnn_small"].read_text()
    assert read_config(yaml_text) == tfrcnn.load_config("faster_rcnn_small")
