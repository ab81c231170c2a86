# torchvision's fasterrcnn_resnet50_fpn and its training recipe.
preset: none
image:
  min_size: 800
  max_size: 1333
  canvas: tight
  antialias: false
backbone:
  name: resnet50
pyramid:
  enabled: true
anchors:
  sizes: [128]  # at stride 16, so 32 to 512 over the five levels
  style: torchvision
rpn:
  channels: 256
  ignore_border_anchors: false
proposals:
  train_before_nms: 2000
  train_after_nms: 2000
  test_before_nms: 1000
  test_after_nms: 1000
  min_side: 0.001
pooling:
  method: align_legacy
head:
  fc_width: 1024
  dropout: 0
  samples: 512
  smooth_l1_knee: 0.1111111
detections:
  nms_iou: 0.5
optimizer:
  learning_rate: 0.02
  reference_batch: 16
  bias_rate_factor: 1
  weight_decay: 0.0001
  drops: [0.615, 0.846]  # after 16 and 22 of the 26 epochs
  warmup_steps: 1000
train:
  epochs: 26
