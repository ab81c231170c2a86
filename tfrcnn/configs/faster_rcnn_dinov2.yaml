# Small heads on the cached features of DINOv2-S, which trains too on a GPU or with a long budget.
preset: faster_rcnn_small
image:  # 520 tokens for a 4:3 image; the backbone's cost grows with their number
  min_size: 320
  max_size: 416
  canvas: tight
backbone:
  name: dinov2_small
  frozen_stages: 5  # all of them
  drop_path: 0.1
  channel_dropout: 0.2  # cached features have no other augmentation than a flip
pyramid:
  strides: [16]
  outputs: null
head:
  kind: fc
  fc_width: 512
augment:
  scales: [1]
  min_crop: 1
optimizer:
  learning_rate: 0.001
  reference_batch: 8
  backbone_rate_factor: 0.1
  layer_decay: 0.8
train:
  batch_size: 8
  unfreeze: auto
  feature_cache_gb: 10
