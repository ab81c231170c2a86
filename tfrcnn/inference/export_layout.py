"""The files of an export: `BASE/VERSION/`, with the model and `assets.extra/`."""

import dataclasses
import json
import os
from typing import Any, Self

from etils import epath

from tfrcnn.data.images.bit_depth import HighBitDepth
from tfrcnn.inference.detector import Detector
from tfrcnn.utils import storage
from tfrcnn.utils.errors import InputError

FORMAT_VERSION = 2

MODEL_FILES = {"saved_model": "saved_model.pb", "litert": "model.tflite", "onnx": "model.onnx"}
MAX_MODEL_BYTES = 2**31  # the limit of both FlatBuffers and protobuf
ONNX_SUFFIX = ".onnx"
ONNX_METADATA_KEY = "tfrcnn"  # the entry of `metadata_props` that repeats METADATA

EXTRAS = "assets.extra"
METADATA = f"{EXTRAS}/export.json"
TRAINED_IMAGES = f"{EXTRAS}/trained_images.txt"
LABEL_MAP = f"{EXTRAS}/label_map.pbtxt"
CONFIG = f"{EXTRAS}/config.yaml"
WARMUP = f"{EXTRAS}/tf_serving_warmup_requests"
BATCHING = f"{EXTRAS}/batching_parameters.txt"
SAMPLE_REQUEST = f"{EXTRAS}/sample_request.json"


@dataclasses.dataclass(frozen=True)
class ExportMetadata:
    """What a client needs to know about an export, besides its graph."""

    format_version: int
    format: str | None  # None in format version 1, where only the model's file name gives it
    device: str
    class_names: tuple[str, ...]
    class_ids: tuple[int, ...]
    high_bit_depth: HighBitDepth
    trained_images: frozenset[str] = frozenset()

    @classmethod
    def from_json(cls, text: str, path: str) -> Self:
        """Parses the contents of export.json. `path` names the export in error messages."""
        try:
            fields = _migrate_fields(json.loads(text), path)
            class_ids = dict(zip(fields["class_names"], fields["class_ids"], strict=True))
            return cls(
                format_version=fields["format_version"],
                format=fields["format"],
                device=fields["device"],
                class_names=tuple(class_ids),
                class_ids=tuple(class_ids.values()),
                high_bit_depth=fields["high_bit_depth"],
            )
        except ValueError, KeyError, TypeError:
            raise _create_metadata_error(path) from None

    @property
    def names_by_id(self) -> dict[int, str]:
        return dict(zip(self.class_ids, self.class_names, strict=True))

    def apply_to(self, detector: Detector) -> None:
        """Sets the attributes of `detector` that describe its model."""
        detector.class_names, detector.class_ids = self.class_names, self.class_ids
        detector.high_bit_depth, detector.trained_images = self.high_bit_depth, self.trained_images


def has_metadata(version_directory: str) -> bool:
    """Returns False for a model that another library exported."""
    return _has_file(version_directory, METADATA)


def read_metadata(version_directory: str) -> ExportMetadata:
    """Reads the metadata of any format version up to FORMAT_VERSION, or raises InputError."""
    if not has_metadata(version_directory):
        raise _create_metadata_error(version_directory)
    text = storage.read_text(os.path.join(version_directory, METADATA))
    metadata = ExportMetadata.from_json(text, version_directory)
    if not _has_file(version_directory, TRAINED_IMAGES):
        return metadata
    hashes = storage.read_bytes(os.path.join(version_directory, TRAINED_IMAGES), MAX_MODEL_BYTES)
    return dataclasses.replace(metadata, trained_images=frozenset(hashes.decode().split()))


def get_export_format(path: str) -> str | None:
    """Returns the name of the format if `path` is a version directory or an ONNX file."""
    if is_onnx_file(path):
        return "onnx"
    for name, model_file in MODEL_FILES.items():
        if _has_file(path, model_file):
            return name
    # A built-in format without its model file is still being uploaded.
    declared_format = read_metadata(path).format if has_metadata(path) else None
    return None if declared_format in MODEL_FILES else declared_format


def is_onnx_file(path: str) -> bool:
    return path.lower().endswith(ONNX_SUFFIX) and _has_file(*os.path.split(path))


def list_versions(base_directory: str) -> dict[int, str]:
    """Returns the paths that TF Serving treats as versions, by version number."""
    return {
        int(name): os.path.join(base_directory, name)
        for name in storage.list_directory(base_directory)
        if name.isascii() and name.isdigit()
    }


def find_version(path: str) -> str | None:
    """Returns `path` if it is a version, its latest version if it is a base, or else None."""
    latest_first = [version for _, version in sorted(list_versions(path).items(), reverse=True)]
    return next(filter(get_export_format, [path, *latest_first]), None)


def require_loadable_path(path: str) -> None:
    if "[" in path:
        raise InputError(
            f"{path}: TensorFlow treats [ as a glob pattern and loads no weights from such a "
            "path. Use a directory without it."
        )


def _migrate_fields(fields: dict[str, Any], path: str) -> dict[str, Any]:
    if fields["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path}: exported by a newer tfrcnn. Upgrade tfrcnn to load it.")
    if fields["format_version"] == 1:
        class_ids = range(1, len(fields["class_names"]) + 1)
        return fields | {"format": None, "class_ids": class_ids, "high_bit_depth": "high_byte"}
    return fields


def _has_file(directory: str, name: str) -> bool:
    return epath.Path(directory, name).exists()


def _create_metadata_error(path: str) -> InputError:
    return InputError(
        f"{path}: the model has no readable {METADATA}. "
        "Expected a complete copy of what `tfrcnn export` wrote."
    )
