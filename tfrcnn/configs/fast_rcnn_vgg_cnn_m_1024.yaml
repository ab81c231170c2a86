# No ImageNet weights are known: give backbone.weights a file, or train from scratch.
preset: fast_rcnn_vgg16
backbone:
  name: vgg_cnn_m_1024
  weights: none
  frozen_stages: 1
pooling:
  size: 6
head:
  fc7_width: 1024
