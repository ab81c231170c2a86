# Learns in minutes on two cores. docs/accuracy.md has the measurements behind the choices.
preset: none
image:
  min_size: 320
  max_size: 512
  adapt_to_objects: true
backbone:
  name: mobilenet_v3_large
  frozen_stages: 3
pyramid:  # one map at stride 16 that also sees the last stage
  enabled: true
  strides: [16, 32]
  channels: 128
  outputs: 1
  extra_level: false
anchors:
  sizes: auto
  ratios: auto
  style: centred
rpn:
  channels: 128
  best_anchors: 8  # with one, small objects lose out to large ones
  ignore_border_anchors: false  # at this size most large anchors cross the border
proposals:
  train_before_nms: 1000
  train_after_nms: 200
  test_before_nms: 1000
  test_after_nms: 100
  min_side: 2
head:
  kind: light
  light_channels: 64
  dropout: 0
  samples: 64
  positive_share: 0.4
  smooth_l1_knee: 0.111
detections:
  min_score: 0.01
  nms_iou: 0.45
  objectness_power: 0.5
augment:
  scales: [0.8, 1]
  min_crop: 0.7
optimizer:
  name: adamw
  learning_rate: 0.0005
  reference_batch: 4
  bias_rate_factor: 1
  backbone_rate_factor: 0.2
  weight_decay: 0.05
  clip_norm: 10
  schedule: cosine
  warmup_steps: 100
train:
  batch_size: 4
