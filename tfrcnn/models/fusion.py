"""A trained model as a plain TensorFlow function, with its weights precomputed for inference."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrcnn import layers
from tfrcnn.config.loading import override
from tfrcnn.models.builder import build_model
from tfrcnn.models.generalized_rcnn import GeneralizedRCNN
from tfrcnn.models.serialization import get_custom_parts
from tfrcnn.ops.kernels.target import Target, use_kernel_target
from tfrcnn.utils.errors import InputError
from tfrcnn.utils.private_api import list_sublayers

type Factors = Mapping[str, list[tf.Tensor]]  # by the weight name of the kernel that they replace

# Fast R-CNN keeps ranks 1,024 and 256 of VGG16's two layers of 4,096 units.
SVD_UNITS_PER_RANK = (4, 16)
IMAGES = tf.TensorSpec([None, None, None, 3], tf.uint8, name="images")
PROPOSALS = tf.TensorSpec([None, None, 4], name="proposals")


class InferenceModel(tf.Module):
    """`detect` takes uint8 images [B, H, W, 3] of any size, and proposals if the model does.

    The function is traced once and tracks raw variables only, which TF Serving needs.

    Args:
        model: it is copied, and the copy is fused.
        target: what the function will run on.
        dtype: of the computation. Half precision changes the results a little.
        factors: low-rank factors of some kernels, which do too.
        overrides: config keys to change in the copy.
        in_place: whether to fuse `model` itself, which saves the copy if nothing else uses it.
    """

    def __init__(
        self,
        model: GeneralizedRCNN,
        target: Target = "cpu",
        dtype: tf.DType = tf.float32,
        factors: Factors | None = None,
        overrides: Mapping[str, Any] | None = None,
        in_place: bool = False,
    ) -> None:
        super().__init__()
        model = model if in_place and not overrides else clone_model(model, overrides)
        fuse_for_inference(model, target, dtype, factors)
        self._get_model = lambda: model  # tracking it would save the unfused weights too

        def detect(images: tf.Tensor, proposals: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
            with use_kernel_target(target, gradients=False):
                return model.detect(images, proposals, dtype)

        inputs = [IMAGES, PROPOSALS] if model.config.uses_precomputed_proposals else [IMAGES]
        self.detect = tf.function(detect, input_signature=inputs, autograph=False)
        self.used_variables = list(self.detect.get_concrete_function().variables)

    @property
    def model(self) -> GeneralizedRCNN:
        """The fused model."""
        return self._get_model()


def clone_model(
    model: GeneralizedRCNN, overrides: Mapping[str, Any] | None = None
) -> GeneralizedRCNN:
    """Returns a model with the same weights and `overrides` applied to its config."""
    parts = get_custom_parts(model)
    if backbone := parts.get("backbone"):
        parts["backbone"] = type(backbone).from_config(backbone.get_config())
    config = override(model.config, overrides)
    clone = build_model(config, model.class_names, model.class_ids, **parts)
    clone.trained_images, weights = model.trained_images, model.named_weights()
    for name, weight in clone.named_weights().items():
        weight.assign(weights[name].value.read_value())
    return clone


def fuse_for_inference(
    model: GeneralizedRCNN, target: Target, dtype: tf.DType, factors: Factors | None = None
) -> None:
    """Makes each layer of `model` precompute its weights. The model cannot train afterwards."""
    weights = model.named_weights()
    factors_by_kernel = {id(weights[name]): value for name, value in (factors or {}).items()}
    with use_kernel_target(target):
        for layer in list_sublayers(model, recursive=True):
            if isinstance(layer, layers.Dense):
                layer.fuse(dtype, factors_by_kernel.get(id(layer.kernel)))
            elif isinstance(layer, layers.Layer):
                layer.fuse(dtype)


def create_rpn_proposer(model: GeneralizedRCNN) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function from pixels [H, W, 3] to the RPN's proposals [R, 4] in them."""
    if model.config.uses_precomputed_proposals:
        raise InputError("this model has no RPN. Give a Faster R-CNN, or leave out --model.")

    @tf.function(input_signature=[IMAGES], autograph=False)
    def propose(images: tf.Tensor) -> tf.Tensor:
        batch, scale = model.preprocess_images(images)
        proposals = model.proposal_generator.generate_proposals(
            batch, model.extract_features(batch)
        )
        return tf.boolean_mask(proposals.boxes, proposals.is_valid) * scale

    return lambda rgb: propose(rgb[None]).numpy()


def compute_low_rank_factors(model: GeneralizedRCNN) -> dict[str, list[tf.Tensor]]:
    """Returns the truncated SVD of the hidden layers of each box head."""
    names = {id(weight): name for name, weight in model.named_weights().items()}
    return {
        names[id(layer.kernel)]: truncated_svd(layer.kernel.value, max(layer.units // units, 1))
        for head in list_sublayers(model.roi_heads)
        if isinstance(head, layers.BoxHead)
        for layer, units in zip(head.hidden, SVD_UNITS_PER_RANK, strict=False)
    }


def truncated_svd(kernel: tf.Tensor, rank: int) -> list[tf.Tensor]:
    """[C, F] -> the factors [C, rank] and [rank, F] whose product is nearest to it."""
    # The eigenvectors of the F x F Gram matrix are many times faster than a full SVD.
    _, vectors = np.linalg.eigh(tf.matmul(kernel, kernel, transpose_a=True))
    top_vectors = vectors[:, -rank:]
    return [kernel @ top_vectors, tf.transpose(top_vectors)]
