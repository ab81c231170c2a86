"""Proposals that come with the images, as for R-CNN, SPPnet and Fast R-CNN."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrcnn.layers.base import Features, Losses
from tfrcnn.layers.proposals import ProposalBatch
from tfrcnn.models.preprocessing import ImageBatch
from tfrcnn.models.proposal_generators.base import ProposalGenerator
from tfrcnn.ops import boxes as box_ops
from tfrcnn.ops import nms
from tfrcnn.ops.matching import GroundTruth
from tfrcnn.ops.sampling import top_k
from tfrcnn.utils.errors import InputError


class PrecomputedProposals(ProposalGenerator):
    """Takes the first of the precomputed boxes, clipped to the image.

    Args:
        counts: the proposals R for each image, in training and in inference.
    """

    def __init__(self, counts: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.counts = tuple(counts)

    def generate_proposals(
        self, images: ImageBatch, features: Features, precomputed: tf.Tensor | None = None
    ) -> ProposalBatch:
        return _select_proposals(precomputed, images.sizes, self.counts[1])

    def compute_losses(
        self,
        images: ImageBatch,
        features: Features,
        ground_truth: GroundTruth,
        seeds: tf.Tensor,
        precomputed: tf.Tensor | None = None,
    ) -> tuple[ProposalBatch, Losses]:
        return _select_proposals(precomputed, images.sizes, self.counts[0]), {}


def _select_proposals(boxes: tf.Tensor | None, image_sizes: tf.Tensor, count: int) -> ProposalBatch:
    if boxes is None:
        raise InputError(
            "this model has no RPN. Call it on a pair: images and proposals [B, N, 4]."
        )
    boxes = box_ops.clip(boxes[:, :count], image_sizes[:, None])
    boxes = tf.pad(boxes, [[0, 0], [0, count - tf.shape(boxes)[1]], [0, 0]])
    has_area = tf.reduce_all(box_ops.get_box_sizes(boxes) > 0, axis=-1)
    # A stable sort that moves the empty boxes to the end.
    scores, index = top_k(tf.where(has_area, 0.0, nms.PADDING_SCORE), count)
    result = nms.NMSResult(index, scores)
    return ProposalBatch(result.gather(boxes), result.is_valid)
