"""The factory of detectors.

Each branch imports its own runtime, so that a URL or an ONNX export needs no TensorFlow.
"""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from tfrcnn import bundled
from tfrcnn.inference import export_layout
from tfrcnn.inference.detector import Detector
from tfrcnn.inference.remote import ClientOptions
from tfrcnn.utils.errors import ConfigError, InputError

# `Any` stands for a Keras model, whose class cannot be named without importing TensorFlow.
type ModelSource = str | os.PathLike[str] | Detector | Any

_URL_SCHEMES = ("http://", "https://", "grpc://")


def load(
    model: ModelSource = bundled.DIRECTORY,
    overrides: Mapping[str, Any] | None = None,
    *,
    labels: str | os.PathLike[str] | None = None,
    **client_options: Any,
) -> Detector:
    """Loads a detector.

    Args:
        model: a training directory, a model object or its .keras file, an export (its base
            directory or one version), a SavedModel of the Object Detection API, or a server's
            URL. By default, the bundled detector for the 20 classes of PASCAL VOC.
        overrides: config values by dotted key, for a model that is not exported.
        labels: the label map of a SavedModel of the Object Detection API.
        **client_options: for a URL, `batch_size` (4), `timeout` (60 seconds) and `retries` (3).

    Returns:
        A detector. A `model` that is one already is returned unchanged.
    """
    path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    if path is not None and path.lower().startswith(_URL_SCHEMES):
        _reject_options(path, overrides, labels=labels)
        return _connect_to_server(path, client_options)
    if path is not None and (version_directory := _find_export(path)):
        if export_layout.is_onnx_file(path) or export_layout.has_metadata(version_directory):
            _reject_options(path, overrides, labels=labels, **client_options)
            return load_export(version_directory)
        _reject_options(path, overrides, **client_options)
        return _load_foreign_export(version_directory, labels)
    if isinstance(model, Detector):
        _reject_options("a loaded detector", overrides, labels=labels, **client_options)
        return model
    _reject_options(path or "a model object", None, labels=labels, **client_options)
    return _load_keras_model(model, overrides)


def load_export(version_directory: str) -> Detector:
    """Loads one version of an export with the runtime of its format."""
    match export_layout.get_export_format(version_directory):
        case "saved_model":
            from tfrcnn.inference.saved_model_detector import SavedModelDetector

            return SavedModelDetector(version_directory)
        case "litert":
            from tfrcnn.inference.litert_detector import LiteRtDetector

            return LiteRtDetector(version_directory)
        case "onnx":
            from tfrcnn.inference.onnx_detector import OnnxDetector

            return OnnxDetector(version_directory)
        case format_name:
            raise InputError(
                f"{version_directory}: tfrcnn has no runtime for the format {format_name!r}. "
                f"Expected one of: {', '.join(export_layout.MODEL_FILES)}."
            )


def _find_export(path: str) -> str | None:
    if version_directory := export_layout.find_version(path):
        return version_directory
    # The Object Detection API writes its SavedModel to this subdirectory.
    subdirectory = os.path.join(path, "saved_model")
    is_training_directory = os.path.exists(os.path.join(path, "model.npz"))
    return None if is_training_directory else export_layout.find_version(subdirectory)


def _load_foreign_export(directory: str, labels: str | os.PathLike[str] | None) -> Detector:
    if export_layout.get_export_format(directory) != "saved_model":
        return load_export(directory)  # reports the missing metadata
    from tfrcnn.inference.foreign_detector import ForeignDetector

    return ForeignDetector(directory, labels)


def _connect_to_server(url: str, client_options: Mapping[str, Any]) -> Detector:
    known_names = [field.name for field in dataclasses.fields(ClientOptions)]
    if unknown_names := sorted(set(client_options).difference(known_names)):
        raise ConfigError(f"Expected client options among {known_names}. Received: {unknown_names}")
    if url.lower().startswith("grpc://"):
        from tfrcnn.inference.grpc_client import GrpcDetector

        return GrpcDetector(url, ClientOptions(**client_options))
    from tfrcnn.inference.rest_client import RestDetector

    return RestDetector(url, ClientOptions(**client_options))


def _load_keras_model(model: Any, overrides: Mapping[str, Any] | None) -> Detector:
    from tfrcnn.checkpoint.model_directory import is_model_source, load_model
    from tfrcnn.inference.model_detector import create_model_detector
    from tfrcnn.models.compilation_cache import enable_compilation_cache

    if not is_model_source(model):
        raise InputError(
            f"{model}: no model there. Give the --model_dir of `tfrcnn train`, the --export_dir of "
            "`tfrcnn export`, a .keras file, or a URL such as http://HOST:8501/v1/models/detector."
        )
    enable_compilation_cache()
    keras_model = load_model(model, overrides)
    return create_model_detector(keras_model, in_place=keras_model is not model)


def _reject_options(model_name: str, overrides: Mapping[str, Any] | None, **options: Any) -> None:
    """Raises ConfigError if overrides or options are given for a model that cannot use them."""
    if overrides:
        raise ConfigError(
            f"{model_name}: its settings are fixed. "
            f"Set {', '.join(overrides)} when you export, or give the training directory."
        )
    if options.pop("labels", None):
        raise ConfigError(
            f"{model_name} has its own class names. --labels is only for a SavedModel of the "
            "Object Detection API."
        )
    if options:
        raise ConfigError(f"{model_name}: only a URL takes {', '.join(options)}.")
