# The paper's four steps. Each sees 80,000 images.
preset: none
head:
  negative_min_iou: 0.1
  samples: 64
optimizer:
  drops: [0.75]
train:
  alternating: true
  steps: 160000
