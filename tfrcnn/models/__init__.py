"""The detector and its parts. Importing this package lets Keras load their `.keras` files."""

from tfrcnn.models import migrations  # noqa: F401
from tfrcnn.models.builder import build_model
from tfrcnn.models.generalized_rcnn import GeneralizedRCNN
from tfrcnn.models.preprocessing import ImageBatch
from tfrcnn.models.proposal_generators.base import ProposalGenerator
from tfrcnn.models.proposal_generators.precomputed import PrecomputedProposals
from tfrcnn.models.proposal_generators.rpn import RegionProposalNetwork
from tfrcnn.models.roi_heads.base import OutputSpec, RoIHeads
from tfrcnn.models.roi_heads.cascade import CascadeRoIHeads
from tfrcnn.models.roi_heads.standard import StandardRoIHeads

__all__ = [
    "CascadeRoIHeads",
    "GeneralizedRCNN",
    "ImageBatch",
    "OutputSpec",
    "PrecomputedProposals",
    "ProposalGenerator",
    "RegionProposalNetwork",
    "RoIHeads",
    "StandardRoIHeads",
    "build_model",
]
