"""The interface of the RoI heads."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfrcnn.layers.base import Features, Layer, Losses
from tfrcnn.layers.proposals import ProposalBatch
from tfrcnn.models.preprocessing import ImageBatch
from tfrcnn.ops.matching import GroundTruth


class OutputSpec(NamedTuple):
    """An output with one row for each detection: [B, D, *shape]."""

    shape: tuple[int, ...] = ()
    dtype: tf.DType = tf.float32


BOX_OUTPUT_SPECS = {
    "boxes": OutputSpec((4,)),
    "scores": OutputSpec(),
    "classes": OutputSpec(dtype=tf.int32),
}


class RoIHeads(Layer):
    """Turns proposals into detections. Boxes are in the pixels of `images`.

    Attributes:
        in_features: the names of the feature maps that they read.
        output_specs: the outputs of `predict_detections` besides "count". Tiling, validation
            and the export's signatures iterate over these.
    """

    is_weight_scope = False
    in_features: Sequence[str]
    output_specs: Mapping[str, OutputSpec]

    def compute_losses(
        self,
        images: ImageBatch,
        features: Features,
        proposals: ProposalBatch,
        ground_truth: GroundTruth,
        seeds: tf.Tensor,
        training: bool = True,
    ) -> Losses:
        """Returns the losses of each image. `seeds` are int64 [B, 2]; `training` is for dropout."""
        raise NotImplementedError

    def predict_detections(
        self, images: ImageBatch, features: Features, proposals: ProposalBatch
    ) -> dict[str, tf.Tensor]:
        """Returns each output of `output_specs`, best first, and the detections' "count" [B]."""
        raise NotImplementedError
