# R-CNN: fine-tuning on 32 positive and 96 background windows, then SVMs and ridge regression.
preset: fast_rcnn_vgg16
pooling:
  method: warp
head:
  negative_min_iou: 0
  classifier: svm
optimizer:
  drops: [0.286, 0.571, 0.857]  # every 20,000 steps
train:
  steps: 70000
