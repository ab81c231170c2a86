"""Every detector is preprocessing -> backbone -> neck -> proposal generator -> RoI heads."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import keras
import tensorflow as tf

from tfrcnn.backbones.base import Backbone
from tfrcnn.config import Config
from tfrcnn.data import loader
from tfrcnn.data.cached_features import get_cached_features
from tfrcnn.layers.base import Features, Losses
from tfrcnn.layers.dropout import apply_dropout
from tfrcnn.layers.proposals import count_valid
from tfrcnn.models import serialization
from tfrcnn.models.precision import get_compute_dtype
from tfrcnn.models.preprocessing import ImageBatch, ImagePreprocessor
from tfrcnn.models.proposal_generators.base import ProposalGenerator
from tfrcnn.models.roi_heads.base import OutputSpec, RoIHeads
from tfrcnn.models.tiled_inference import detect_in_tiles
from tfrcnn.models.train_step import compute_gradients
from tfrcnn.models.weight_names import name_weights
from tfrcnn.ops import boxes as box_ops
from tfrcnn.ops.masks import BoxMasks
from tfrcnn.ops.matching import GroundTruth
from tfrcnn.utils.errors import DataError, InputError
from tfrcnn.utils.text import format_names

type Tensors = dict[str, tf.Tensor]

CHANNEL_DROPOUT_STREAM = 5


@keras.saving.register_keras_serializable("tfrcnn")
class GeneralizedRCNN(keras.Model):
    """RGB images [B, H, W, 3] from 0 to 255 -> a dict of detections in their pixels.

    "boxes" [B, D, 4] as y1, x1, y2, x2, "scores" and "classes" [B, D] and, with a mask head,
    "masks" [B, D, m, m] hold "count" [B] detections. Class k is `class_names[k - 1]`. "proposals"
    [B, R, 4] holds "proposal_count" [B] boxes. A model without an RPN takes a pair of images and
    proposals [B, N, 4]. On a batch from `tfrcnn.dataset`, boxes are in that batch's pixels.

    Attributes:
        config: what the model was built from. It is stored with the weights.
        class_ids: the data set's own id of each class.
        trained_images: hashes of the images that the model was trained on.
    """

    def __init__(
        self,
        backbone: Backbone,
        neck: keras.Layer | None,
        proposal_generator: ProposalGenerator,
        roi_heads: RoIHeads,
        config: Config,
        class_names: Sequence[str],
        class_ids: Sequence[int] | None = None,
        name: str = "detector",
    ) -> None:
        dtype = get_compute_dtype(config)
        # Under "mixed_float16", `compile` adds loss scaling to the optimizer.
        policy = "float32" if dtype == tf.float32 else f"mixed_{dtype.name}"
        super().__init__(name=name, dtype=policy, autocast=False)
        # `.keras` files hold the optimizer's state in the order of these assignments.
        self.neck, self.backbone = neck, backbone
        self.roi_heads, self.proposal_generator = roi_heads, proposal_generator
        self.preprocessor = ImagePreprocessor(
            config.image,
            config.backbone.pixel_mean or backbone.pixel_mean,
            config.backbone.pixel_std or backbone.pixel_std,
            backbone.size_divisor,
        )
        self.config, self.class_names = config, tuple(class_names)
        self.class_ids = tuple(class_ids or range(1, len(class_names) + 1))
        self.trained_images: frozenset[str] = frozenset()

    @property
    def output_specs(self) -> Mapping[str, OutputSpec]:
        """The outputs that have one row for each detection."""
        return self.roi_heads.output_specs

    def call(self, inputs: Any) -> Tensors:
        if isinstance(inputs, Mapping):
            return self.detect_padded(inputs["images"], inputs["sizes"], inputs.get("proposals"))
        return self.detect(*inputs) if isinstance(inputs, tuple | list) else self.detect(inputs)

    def detect(
        self,
        images: tf.Tensor,
        precomputed_proposals: tf.Tensor | None = None,
        dtype: tf.DType = tf.float32,
    ) -> Tensors:
        """Detects in images [B, H, W, 3] of any size, in tiles if the config has them."""
        detect = functools.partial(
            self._resize_and_detect, precomputed=precomputed_proposals, dtype=dtype
        )
        if not self.config.tiles.size:
            return detect(images)
        generator = self.roi_heads.detection_generator
        return detect_in_tiles(detect, images, self.config.tiles, generator, self.output_specs)

    def detect_padded(
        self,
        images: tf.Tensor,
        image_sizes: tf.Tensor,
        precomputed_proposals: tf.Tensor | None = None,
        dtype: tf.DType = tf.float32,
    ) -> Tensors:
        """Detects in images [B, H, W, 3] that are resized to `image_sizes` [B, 2] and padded."""
        batch = self.preprocessor.normalize(images, image_sizes, dtype)
        return self._detect_in_batch(batch, precomputed_proposals)

    def detect_in_features(self, backbone_features: Features, image_size: tf.Tensor) -> Tensors:
        """Like `detect` on one image of `image_size` [2], from the backbone's outputs for it."""
        size, padded_size = self.preprocessor.compute_sizes(image_size)
        batch = ImageBatch.from_features(backbone_features, size[None], padded_size, tf.float32)
        return _rescale_outputs(self._detect_in_batch(batch), image_size, batch.sizes)

    def compute_losses(self, batch: Mapping[str, tf.Tensor], training: bool = True) -> Losses:
        """Returns the losses of each image in a batch from `tfrcnn.dataset`, by name."""
        images = self._create_image_batch(batch)
        ground_truth, seeds = _get_ground_truth(batch), batch["seeds"]
        features = self.extract_features(images, training, seeds)
        proposals, losses = self.proposal_generator.compute_losses(
            images, features, ground_truth, seeds, batch.get("proposals")
        )
        if self.roi_heads.trainable:
            losses = losses | self.roi_heads.compute_losses(
                images, features, proposals, ground_truth, seeds, training
            )
        if penalties := self.losses:  # from the regularizers of Keras layers
            penalty = sum(tf.cast(tf.reduce_sum(value), tf.float32) for value in penalties)
            losses["regularization"] = tf.fill(tf.shape(seeds)[:1], penalty)
        return losses

    def extract_features(
        self, images: ImageBatch, training: bool = False, seeds: tf.Tensor | None = None
    ) -> Features:
        """Runs the backbone and the neck, unless no part reads shared features, as in R-CNN."""
        if not self.proposal_generator.in_features and not self.roi_heads.in_features:
            return {}
        options = {"seeds": seeds} if training and self.backbone.uses_seeds else {}
        features = images.backbone_features or self.backbone(
            images.pixels, training=training, **options
        )
        if training and (rate := self.config.backbone.channel_dropout):
            features = {
                name: apply_dropout(x, rate, seeds, CHANNEL_DROPOUT_STREAM, [1, 1, x.shape[-1]])
                for name, x in features.items()
            }
        return self.neck(features) if self.neck else features

    def preprocess_images(self, images: tf.Tensor) -> tuple[ImageBatch, tf.Tensor]:
        """Returns images [B, H, W, 3] as a batch, and the factors [4] from its boxes to theirs."""
        padded, sizes = self.preprocessor.resize_and_pad(images)
        scale = _compute_scale(tf.shape(images)[1:3], sizes)
        return self.preprocessor.normalize(padded, sizes, tf.float32), scale

    def extract_roi_features(
        self, images: tf.Tensor, boxes: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Boxes [B, R, 4] -> the box head's input [B * R, C] and hidden features [B * R, F]."""
        batch, scale = self.preprocess_images(images)
        extractor = self.roi_heads.roi_extractor
        pooled = extractor.extract(batch, self.extract_features(batch), boxes / scale)
        return self.roi_heads.box_head.compute_features(pooled)

    def named_weights(self) -> dict[str, keras.Variable]:
        """Returns the weights by the names that they are stored under."""
        parts = [self.neck, self.backbone, self.roi_heads, self.proposal_generator]
        return name_weights([part for part in parts if part])

    def _create_image_batch(self, batch: Mapping[str, tf.Tensor]) -> ImageBatch:
        images, sizes, dtype = batch["images"], batch["sizes"], tf.as_dtype(self.compute_dtype)
        if features := get_cached_features(batch):
            return ImageBatch.from_features(features, sizes, tf.shape(images)[1:3], dtype)
        return self.preprocessor.normalize(images, sizes, dtype)

    def _detect_in_batch(self, batch: ImageBatch, precomputed: tf.Tensor | None = None) -> Tensors:
        features = self.extract_features(batch)
        proposals = self.proposal_generator.generate_proposals(batch, features, precomputed)
        detections = self.roi_heads.predict_detections(batch, features, proposals)
        return detections | {
            "proposals": proposals.boxes,
            "proposal_count": count_valid(proposals.is_valid),
        }

    def _resize_and_detect(
        self, images: tf.Tensor, precomputed: tf.Tensor | None, dtype: tf.DType
    ) -> Tensors:
        padded, sizes = self.preprocessor.resize_and_pad(images)
        original_size = tf.shape(images)[1:3]
        if precomputed is not None:
            precomputed = precomputed / _compute_scale(original_size, sizes)
        outputs = self.detect_padded(padded, sizes, precomputed, dtype)
        return _rescale_outputs(outputs, original_size, sizes)

    # Keras's interface.

    def build(self, input_shape: Any) -> None:
        """`build_model` has created the weights."""

    def train_step(self, batch: Tensors) -> Tensors:
        # `fit` may pass the same batch again, which should not draw the same sample again.
        seeds = batch["seeds"] + tf.cast(self.optimizer.iterations, tf.int64) * 2**16
        loss_scale = self.optimizer.scale_loss(1 / tf.cast(tf.shape(seeds)[0], tf.float32))
        weights = self.trainable_weights
        variables = [weight.value for weight in weights]
        gradients, losses = compute_gradients(self, batch | {"seeds": seeds}, variables, loss_scale)
        self.optimizer.apply(gradients, weights)
        return self._update_loss_metric(losses)

    def test_step(self, batch: Tensors) -> Tensors:
        return self._update_loss_metric(self.compute_losses(batch, training=False))

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._check_dataset(x)
        return super().fit(x, *args, **kwargs)

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._check_dataset(x)
        return super().evaluate(x, *args, **kwargs)

    def export(self, filepath: Any, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(
            f"Call tfrcnn.export(model, {str(filepath)!r}) instead. It adds image decoding, the "
            "serving signatures and the class names, and checks the result."
        )

    def get_config(self) -> dict[str, Any]:
        return serialization.get_model_metadata(self) | {"name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> GeneralizedRCNN:
        from tfrcnn.models.builder import restore_model  # the builder imports this class

        return restore_model(config)

    def _update_loss_metric(self, losses: Losses) -> Tensors:
        self.metrics[0].update_state(tf.reduce_mean(sum(losses.values())))  # `compile` adds it
        return self.get_metrics_result()

    def _check_dataset(self, dataset: Iterable | None) -> None:
        if not isinstance(dataset, tf.data.Dataset):
            return
        if not isinstance(dataset.element_spec, dict):
            raise DataError("Expected the batches of tfrcnn.dataset(config, records).")
        if "class_fingerprint" not in dataset.element_spec:
            return
        for batch in dataset.take(1):
            if batch["class_fingerprint"][0] != loader.compute_class_fingerprint(self.class_names):
                raise DataError(
                    f"the model's classes ({format_names(self.class_names)}) differ from the "
                    "data's. Pass tfrcnn.build the names in the order of the records' label map."
                )


def _get_ground_truth(batch: Mapping[str, tf.Tensor]) -> GroundTruth:
    masks = None
    if "masks" in batch:
        masks = BoxMasks(batch["masks"], batch["mask_boxes"], batch["has_mask"])
    return GroundTruth(batch["boxes"], batch["classes"], batch["ignored"], masks)


def _rescale_outputs(
    outputs: Tensors, original_size: tf.Tensor, resized_sizes: tf.Tensor
) -> Tensors:
    scale = _compute_scale(original_size, resized_sizes)
    return outputs | {
        "boxes": box_ops.clip(outputs["boxes"] * scale, original_size),
        "proposals": outputs["proposals"] * scale,
    }


def _compute_scale(original_size: tf.Tensor, resized_sizes: tf.Tensor) -> tf.Tensor:
    """Returns the factors [4] from boxes in the resized images to boxes in the originals."""
    return box_ops.to_box_coordinates(original_size) / box_ops.to_box_coordinates(resized_sizes[0])
