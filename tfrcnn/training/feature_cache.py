"""Runs a frozen backbone once for each image, and keeps its features on disk."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pooch
import tensorflow as tf

from tfrcnn.backbones.registry import CUSTOM_BACKBONE
from tfrcnn.config import AugmentConfig
from tfrcnn.data.readers import ImageReader
from tfrcnn.data.records.reader import Records
from tfrcnn.layers.base import Features
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.models.fusion import clone_model, fuse_for_inference
from tfrcnn.models.precision import get_compute_dtype, has_gpu
from tfrcnn.ops.kernels.target import use_kernel_target
from tfrcnn.utils.array_cache import ArrayCache

logger = logging.getLogger(__name__)

BYTES_PER_GB = 10**9


class FeatureCache:
    """The features of one frozen backbone, which are computed when they are first read.

    They are rounded to float16 whether or not they are stored, so the results do not depend on
    what the cache holds.

    Args:
        model: its backbone is copied.
        record_sets: all the records that will be read.
    """

    def __init__(self, model: GeneralizedRCNN, record_sets: list[Records]) -> None:
        self._model, self._dtype = clone_model(model), get_compute_dtype(model.config)
        self._fingerprint = _compute_fingerprint(self._model, self._dtype)
        fuse_for_inference(self._model, "cpu", self._dtype)
        self.directory = pooch.os_cache("tfrcnn") / "features"
        keys = [key for records in record_sets for key in self._get_keys(records)]
        max_bytes = model.config.train.feature_cache_gb * BYTES_PER_GB
        self._arrays = ArrayCache(self.directory, max_bytes, keys)
        self._specs = model.backbone.output_specs
        self.strides = {name: spec.stride for name, spec in self._specs.items()}

    def create_reader(self, records: Records) -> Callable[[tf.Tensor], Features]:
        """Returns a graph function from a record's index to its float16 features [h, w, C]."""
        keys = self._get_keys(records)
        read_image = ImageReader(records, self._model.config.image.high_bit_depth)
        dtypes = [tf.float16] * len(self._specs)
        missing_levels = [np.zeros([0, 0, 0], np.float16)] * len(self._specs)

        def load(index: np.ndarray) -> list[np.ndarray]:
            return self._arrays.read(keys[index]) or missing_levels

        def store(index: np.ndarray, *levels: np.ndarray) -> list[np.ndarray]:
            self._arrays.write(keys[index], levels)
            return list(levels)

        def read_features(index: tf.Tensor) -> Features:
            def compute_and_store() -> list[tf.Tensor]:
                levels = self._compute_levels(read_image(index))
                return tf.numpy_function(store, [index, *levels], dtypes)

            stored = tf.numpy_function(load, [index], dtypes)
            levels = tf.cond(tf.size(stored[0]) > 0, lambda: stored, compute_and_store)
            return {
                name: tf.ensure_shape(level, [None, None, spec.channels])
                for (name, spec), level in zip(self._specs.items(), levels, strict=True)
            }

        return read_features

    def _compute_levels(self, image: tf.Tensor) -> list[tf.Tensor]:
        preprocessor = self._model.preprocessor
        with use_kernel_target("cpu", gradients=False):
            images = preprocessor.normalize(*preprocessor.resize_and_pad(image[None]), self._dtype)
            features = self._model.backbone(images.pixels)
        return [tf.cast(features[name][0], tf.float16) for name in self._specs]

    def _get_keys(self, records: Records) -> list[str]:
        return [f"{self._fingerprint}-{image_hash}" for image_hash in records.image_hashes]


def create_feature_cache(
    model: GeneralizedRCNN, record_sets: list[Records], has_transform: bool
) -> FeatureCache | None:
    """Returns a cache if the config asks for one and the features of an image never change."""
    config = model.config
    if not config.train.feature_cache_gb or model.backbone.trainable_weights or has_gpu():
        return None
    conflicts = {
        "an augmentation other than augment.flip": (
            has_transform or config.augment != AugmentConfig(flip=config.augment.flip)
        ),
        "tiles.size": config.tiles.size,
        "precomputed proposals": config.uses_precomputed_proposals,
        f"backbone.name={config.backbone.name}": (
            config.backbone.name == CUSTOM_BACKBONE or not model.backbone.supports_pyramid
        ),
    }
    if causes := [cause for cause, applies in conflicts.items() if applies]:
        logger.info("Features are not cached because of %s.", " and ".join(causes))
        return None
    cache = FeatureCache(model, record_sets)
    logger.info(
        "The frozen backbone runs once for each image, so later epochs are faster. Its features "
        "take at most %g GB in %s.",
        config.train.feature_cache_gb,
        cache.directory,
    )
    return cache


def _compute_fingerprint(model: GeneralizedRCNN, dtype: tf.DType) -> str:
    """Returns a hash of all that the features depend on, except the image."""
    backbone = model.backbone
    description = (model.config.backbone.name, backbone.output_specs, model.preprocessor, dtype)
    digest = hashlib.sha256(repr((*description, tf.__version__)).encode())
    for weight in backbone.get_weights():
        digest.update(weight.tobytes())
    for source_file in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source_file.read_bytes())
    return digest.hexdigest()[:32]
