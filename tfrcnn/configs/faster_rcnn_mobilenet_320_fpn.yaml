# torchvision's fasterrcnn_mobilenet_v3_large_320_fpn.
preset: faster_rcnn_mobilenet_fpn
image:
  min_size: 320
  max_size: 640
proposals:
  test_before_nms: 150
  test_after_nms: 150
