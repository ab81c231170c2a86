# No ImageNet weights are known: give backbone.weights a file, or train from scratch.
preset: fast_rcnn_vgg16
backbone:
  name: caffenet
  weights: none
  frozen_stages: 1
pooling:
  size: 6
