# torchvision's fasterrcnn_mobilenet_v3_large_fpn.
preset: faster_rcnn_resnet50_fpn
backbone:
  name: mobilenet_v3_large
  frozen_stages: 3
pyramid:
  strides: [32, 32]  # the first block at that stride, and the last
anchors:
  sizes: [32, 64, 128, 256, 512]
  grow_with_stride: false
proposals:
  min_score: 0.05
