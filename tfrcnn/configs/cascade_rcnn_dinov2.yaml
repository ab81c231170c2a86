# Three box heads in sequence, for more accurate boxes.
preset: faster_rcnn_dinov2
head:
  cascade_ious: [0.5, 0.6, 0.7]
