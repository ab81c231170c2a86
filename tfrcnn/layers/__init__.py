"""The parts of a detector. Each layer computes in the dtype of its input."""

from tfrcnn.layers.anchors import AnchorGenerator
from tfrcnn.layers.base import Features, FeatureSpec, Layer
from tfrcnn.layers.box_coder import BoxCoder
from tfrcnn.layers.box_head import BoxHead
from tfrcnn.layers.convolution import Conv, FrozenBatchNormConv, GroupNormConv
from tfrcnn.layers.dense import Dense
from tfrcnn.layers.detection_generator import DetectionGenerator
from tfrcnn.layers.losses import BoxHeadLoss, RPNLoss, masked_mean
from tfrcnn.layers.mask_head import MaskHead
from tfrcnn.layers.matcher import Matcher, SampledRoIs
from tfrcnn.layers.pooling import RoIPooler
from tfrcnn.layers.proposals import ProposalBatch, ProposalLayer
from tfrcnn.layers.pyramid import FeaturePyramid
from tfrcnn.layers.rpn import RPNHead
from tfrcnn.layers.samplers import BalancedSampler, HardExampleSampler
from tfrcnn.ops.losses import giou_loss, smooth_l1
from tfrcnn.ops.matching import GroundTruth

__all__ = [
    "AnchorGenerator",
    "BalancedSampler",
    "BoxCoder",
    "BoxHead",
    "BoxHeadLoss",
    "Conv",
    "Dense",
    "DetectionGenerator",
    "FeaturePyramid",
    "FeatureSpec",
    "Features",
    "FrozenBatchNormConv",
    "GroundTruth",
    "GroupNormConv",
    "HardExampleSampler",
    "Layer",
    "MaskHead",
    "Matcher",
    "ProposalBatch",
    "ProposalLayer",
    "RPNHead",
    "RPNLoss",
    "RoIPooler",
    "SampledRoIs",
    "giou_loss",
    "masked_mean",
    "smooth_l1",
]
