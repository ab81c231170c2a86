"""The interface of a proposal generator."""

from collections.abc import Sequence

import tensorflow as tf

from tfrcnn.layers.base import Features, Layer, Losses
from tfrcnn.layers.proposals import ProposalBatch
from tfrcnn.models.preprocessing import ImageBatch
from tfrcnn.ops.matching import GroundTruth


class ProposalGenerator(Layer):
    """Proposes the boxes that the RoI heads classify. Boxes are in the pixels of `images`.

    Attributes:
        in_features: the names of the feature maps that it reads.
    """

    is_weight_scope = False
    in_features: Sequence[str] = ()

    def generate_proposals(
        self, images: ImageBatch, features: Features, precomputed: tf.Tensor | None = None
    ) -> ProposalBatch:
        """Returns the proposals for inference. `precomputed` are boxes [B, N, 4] from the input."""
        raise NotImplementedError

    def compute_losses(
        self,
        images: ImageBatch,
        features: Features,
        ground_truth: GroundTruth,
        seeds: tf.Tensor,
        precomputed: tf.Tensor | None = None,
    ) -> tuple[ProposalBatch, Losses]:
        """Returns the proposals for training and the losses. `seeds` are int64 [B, 2]."""
        raise NotImplementedError
