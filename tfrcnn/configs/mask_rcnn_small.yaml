# faster_rcnn_small with narrow heads on a feature map at stride 4, which resolves object outlines.
preset: faster_rcnn_small
pyramid:
  strides: [4, 8, 16]
  channels: 48
rpn:
  channels: 32
pooling:
  method: align
head:
  light_channels: 24
  light_width: 256
  samples: 96
  positive_share: 0.5
mask:
  enabled: true
  channels: 32
  conv_count: 2
optimizer:
  learning_rate: 0.002
train:
  batch_size: 2
  metric: coco_segm
