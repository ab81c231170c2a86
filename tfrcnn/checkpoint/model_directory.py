"""Reads and writes trained models. A model directory's `model.npz` holds weights and metadata."""

import os
import zipfile
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrcnn import bundled
from tfrcnn.checkpoint.archive import CorruptArchiveError, read_archive, write_archive
from tfrcnn.config import Config
from tfrcnn.config.loading import compare_configs, override
from tfrcnn.config.migrations import migrate_config
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.models.builder import restore_model
from tfrcnn.models.fusion import clone_model
from tfrcnn.models.serialization import get_model_metadata
from tfrcnn.utils.errors import ConfigError, InputError

PathLike = str | os.PathLike[str]
# A model directory, "voc", a .keras file or a model.
ModelSource = PathLike | GeneralizedRCNN

MODEL_FILE = "model.npz"
KERAS_SUFFIX = ".keras"
# What may change once a model is trained. The rest shapes its weights or has no effect any more.
CHANGEABLE_PREFIXES = ("image.", "proposals.", "detections.", "tiles.", "train.xla", "precision")


def get_model_path(directory: PathLike) -> str:
    return os.path.join(directory, MODEL_FILE)


def is_model_directory(directory: PathLike) -> bool:
    try:
        return tf.io.gfile.exists(get_model_path(directory))
    except tf.errors.OpError:  # an unknown scheme, or a file instead of a directory
        return False


def resolve_model_directory(source: PathLike) -> str:
    """Returns the directory to read. "voc" is the bundled model, unless one has that name here."""
    is_bundled = source == bundled.NAME and not is_model_directory(source)
    return bundled.DIRECTORY if is_bundled else os.fspath(source)


def is_model_source(source: object) -> bool:
    """Returns whether `load_model` takes `source`."""
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, GeneralizedRCNN)
    return _is_keras_file(source) or is_model_directory(resolve_model_directory(source))


def save_model(model: GeneralizedRCNN, directory: PathLike, **metadata: Any) -> None:
    write_model(directory, model.named_weights(), get_model_metadata(model) | metadata)


def write_model(
    directory: PathLike, weights: Mapping[str, Any], metadata: Mapping[str, Any]
) -> None:
    write_archive(get_model_path(directory), weights, metadata)


def read_model(source: ModelSource, with_weights: bool = True) -> tuple[dict[str, np.ndarray], Any]:
    """Returns the weights by name, and the metadata."""
    if isinstance(source, GeneralizedRCNN) or _is_keras_file(source):
        model = load_model(source)
        weights = model.named_weights() if with_weights else {}
        return {name: weight.numpy() for name, weight in weights.items()}, get_model_metadata(model)
    if not is_model_directory(directory := resolve_model_directory(_check_path(source))):
        raise InputError(
            f"{directory} holds no {MODEL_FILE}. Give the --model_dir of `tfrcnn train` or "
            f"`tfrcnn convert`, a {KERAS_SUFFIX} file, or {bundled.NAME}."
        )
    return read_archive(get_model_path(directory), with_weights)


def read_config(source: ModelSource) -> Config:
    return migrate_config(read_model(source, with_weights=False)[1]["config"])


def load_model(source: ModelSource, overrides: Mapping[str, Any] | None = None) -> GeneralizedRCNN:
    """Returns a trained detector as a Keras model.

    Args:
        source: a model directory, "voc" for the bundled detector, or a .keras file. A model is
            returned as it is, or with `overrides` as a copy.
        overrides: config keys of the sections image, proposals, detections and tiles.
    """
    if isinstance(source, GeneralizedRCNN) or _is_keras_file(source):
        model = source if isinstance(source, GeneralizedRCNN) else _load_keras_file(source)
        _apply_overrides(model.config, overrides)
        return clone_model(model, overrides) if overrides else model
    weights, metadata = read_model(source)
    model = restore_model(metadata, _apply_overrides(migrate_config(metadata["config"]), overrides))
    for name, weight in model.named_weights().items():
        if name not in weights or weights[name].shape != weight.shape:
            raise CorruptArchiveError(
                f"{os.fspath(source)} has no weight {name} of shape {weight.shape}. If the model "
                "has classes of your own, load it with the code that it was trained with."
            )
        weight.assign(weights.pop(name))
    return model


def _apply_overrides(stored: Config, overrides: Mapping[str, Any] | None) -> Config:
    config = override(stored, overrides)
    for key in compare_configs(stored, config):
        if not key.startswith(CHANGEABLE_PREFIXES) or key == "proposals.source":
            choices = ", ".join(
                prefix.replace(".", ".*") if prefix.endswith(".") else prefix
                for prefix in CHANGEABLE_PREFIXES
            )
            raise ConfigError(f"{key} is fixed once a model is trained. You can set {choices}.")
    return config


def _check_path(source: object) -> PathLike:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected a path, or a model from tfrcnn.build. Received: {source!r}")
    return source


def _is_keras_file(source: object) -> bool:
    is_path = isinstance(source, str | os.PathLike)
    return is_path and str(source).endswith(KERAS_SUFFIX) and not is_model_directory(str(source))


def _load_keras_file(path: PathLike) -> GeneralizedRCNN:
    if not tf.io.gfile.exists(path := os.fspath(path)):
        raise InputError(f"{path}: no such file. Save it with model.save({path!r}).")
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except (zipfile.BadZipFile, LookupError, OSError, TypeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise CorruptArchiveError(f"{path} cannot be loaded ({cause}). Save it again.") from None
    if not isinstance(model, GeneralizedRCNN):
        raise InputError(
            f"{path} holds a {type(model).__name__}, not a detector from tfrcnn.build. "
            "To use it as a backbone, wrap it in tfrcnn.KerasBackbone."
        )
    return model
