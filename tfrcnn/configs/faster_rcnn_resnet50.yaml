# The small recipe on a stronger backbone: better, and some three times as slow.
preset: faster_rcnn_small
backbone:
  name: resnet50
  weights: timm/resnet50.a1_in1k
optimizer:
  backbone_rate_factor: 0.06  # a ResNet forgets its ImageNet features at MobileNet's rate
