# ConvNeXt-T with a feature pyramid and AdamW. It is meant for a GPU.
preset: faster_rcnn_resnet50_fpn
image:
  min_size: 640
  max_size: 1024
  canvas: buckets
  antialias: true
backbone:
  name: convnext_tiny
  drop_path: 0.4
anchors:
  style: centred
pooling:
  method: align
augment:
  scales: [0.8, 1]
  min_crop: 0.7
optimizer:
  name: adamw
  learning_rate: 0.0001
  reference_batch: 4
  layer_decay: 0.95
  weight_decay: 0.05
  clip_norm: 10
  schedule: cosine
  warmup_steps: 200
train:
  epochs: 12
  batch_size: 4
