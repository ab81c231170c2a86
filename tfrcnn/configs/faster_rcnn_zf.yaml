# No ImageNet weights are known: give backbone.weights a file, or train from scratch.
preset: faster_rcnn_vgg16
backbone:
  name: zf
  weights: none
  frozen_stages: 0
rpn:
  channels: 256
pooling:
  size: 6
