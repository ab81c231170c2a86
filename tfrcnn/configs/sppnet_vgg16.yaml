# SPPnet at one scale. For its five, set pooling.scales to [0.698, 0.837, 1, 1.256, 1.744].
preset: fast_rcnn_vgg16
image:
  min_size: 688
  max_size: 1200
pooling:
  method: pyramid
head:
  classifier: svm
svm:
  ridge_iou: 0.5
optimizer:
  learning_rate: 0.0001
  drops: [0.833]
train:
  learns: head
  steps: 300000
