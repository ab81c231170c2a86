format_version: 1
preset: null
image:
  min_size: 64
  max_size: 96
  canvas: buckets
  antialias: true
backbone:
  name: mobilenet_v3_large
  weights: none
  frozen_stages: 3
pyramid:
  enabled: true
  strides:
  - 2
  - 4
  channels: 8
  outputs: 2
  extra_level: false
anchors:
  sizes:
  - 100.0
  - 142.0
  ratios:
  - 1.0
  grow_with_stride: true
  style: centred
rpn:
  channels: 8
  positive_iou: 0.7
  negative_iou: 0.3
  best_anchors: 8
  ignore_border_anchors: false
  samples: 32
  positive_share: 0.5
  loss_normalization: code
proposals:
  source: rpn
  train_before_nms: 315
  train_after_nms: 45
  test_before_nms: 315
  test_after_nms: 45
  nms_iou: 0.7
  min_side: 2.0
  min_score: 0.0
pooling:
  method: crop_max
  size: 3
  scales:
  - 1.0
  warp_size: 224
  warp_context: 16
head:
  kind: light
  fc_width: 16
  fc7_width: null
  light_width: 16
  light_channels: 4
  dropout: 0.0
  positive_iou: 0.5
  negative_min_iou: 0.0
  samples: 16
  positive_share: 0.4
  hard_mining: false
  box_loss: smooth_l1
  smooth_l1_knee: 0.111
  classifier: softmax
svm:
  cost: 0.001
  ridge_lambda: 1000.0
  ridge_iou: 0.6
detections:
  min_score: 0.01
  max_per_image: 10
  nms: hard
  nms_iou: 0.45
  soft_sigma: 0.5
  class_agnostic: false
  regress: true
tiles:
  size: null
  overlap: 0.25
augment:
  flip: true
  scales:
  - 0.8
  - 1.0
  min_crop: 0.7
  color: 0.0
optimizer:
  name: adamw
  learning_rate: 0.005
  reference_batch: 4
  bias_rate_factor: 1.0
  backbone_rate_factor: 0.2
  momentum: 0.9
  weight_decay: 0.05
  clip_norm: 10.0
  average_decay: 0.0
  schedule: cosine
  drops:
  - 0.7142857142857143
  warmup_steps: 2
train:
  steps: 2
  epochs: null
  minutes: null
  batch_size: 4
  accumulate: 1
  seed: 3
  checkpoint_every: 1000
  validate_every: null
  use_difficult: false
  xla: auto
  learns: rpn_and_backbone
  alternating: false
group_norm: false
precision: float32
