# torchvision's maskrcnn_resnet50_fpn and its training recipe.
preset: faster_rcnn_resnet50_fpn
mask:
  enabled: true
train:
  metric: coco_segm
