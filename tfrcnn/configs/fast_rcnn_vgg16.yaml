# Fast R-CNN's recipe for VOC 2007.
preset: none
proposals:
  source: given
  test_after_nms: 2000
pooling:
  method: max
head:
  negative_min_iou: 0.1
  samples: 64
optimizer:
  drops: [0.75]
train:
  steps: 40000
