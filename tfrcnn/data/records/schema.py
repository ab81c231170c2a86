"""One image as a `tf.train.Example`, with the Object Detection API's keys."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tfrcnn.data.records.protos import Example
from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.rle import RLE, decode_runs

IMAGE_ENCODED = "image/encoded"
IMAGE_FORMAT = "image/format"
IMAGE_HEIGHT = "image/height"
IMAGE_WIDTH = "image/width"
IMAGE_FILENAME = "image/filename"
IMAGE_SOURCE_ID = "image/source_id"
IMAGE_SHA256 = "image/key/sha256"
OBJECT_YMIN = "image/object/bbox/ymin"
OBJECT_XMIN = "image/object/bbox/xmin"
OBJECT_YMAX = "image/object/bbox/ymax"
OBJECT_XMAX = "image/object/bbox/xmax"
OBJECT_LABEL = "image/object/class/label"
OBJECT_TEXT = "image/object/class/text"
OBJECT_DIFFICULT = "image/object/difficult"
OBJECT_IS_CROWD = "image/object/is_crowd"
OBJECT_GROUP_OF = "image/object/group_of"  # Open Images' term for a crowd
OBJECT_WEIGHT = "image/object/weight"
OBJECT_AREA = "image/object/area"
OBJECT_MASK = "image/object/mask"  # one PNG per object
BOX_KEYS = (OBJECT_YMIN, OBJECT_XMIN, OBJECT_YMAX, OBJECT_XMAX)

# Keys that the Object Detection API does not have.
IMAGE_COCO_ID = "image/coco_id"  # an integer or a string, as in the annotation file
MASK_RUN_LENGTHS = "image/object/rle/run_lengths"  # COCO's, of all objects concatenated
MASK_RUN_COUNTS = "image/object/rle/run_counts"  # per object, 0 without a mask
PROPOSALS = "image/proposal/boxes"  # [R, 4] y1, x1, y2, x2 in 0..1, flattened

_BYTES, _INTEGERS, _FLOATS = "bytes_list", "int64_list", "float_list"


@dataclass(frozen=True, eq=False)
class ExampleFields:
    """The content of an Example, before validation against its image and the label map."""

    encoded: bytes
    image_id: str
    filename: str
    coco_id: int | str | None
    height: int  # 0 where absent
    width: int
    boxes: np.ndarray  # [G, 4] float64: y1, x1, y2, x2 in 0..1
    labels: list[int]  # [G], 0 where absent
    texts: list[str]  # [G], empty where absent
    difficult: np.ndarray  # [G] bool
    crowd: np.ndarray  # [G] bool
    areas: np.ndarray | None  # [G] float32
    masks: list[np.ndarray | bytes]  # [G] run lengths or PNG files, empty where absent
    proposals: np.ndarray | None  # [R, 4] like `boxes`


def serialize_example(
    annotation: Annotation,
    encoded: bytes,
    class_names: Sequence[str],
    class_ids: Sequence[int] | None = None,
    masks: Sequence[RLE | None] = (),
) -> bytes:
    """Returns the Example of an image and its objects.

    Args:
        annotation: the objects.
        encoded: the JPEG or PNG file.
        class_names: the names that `annotation.classes` refers to.
        class_ids: the id of each class. By default they count from 1.
        masks: an RLE or None for each object.
    """
    size = np.array([annotation.height, annotation.width] * 2)
    class_indices = (annotation.classes - 1).tolist()
    strings = {
        IMAGE_ENCODED: [encoded],
        IMAGE_FORMAT: [b"png" if encoded.startswith(b"\x89PNG") else b"jpeg"],
        IMAGE_SHA256: [compute_image_hash(encoded).encode()],
        IMAGE_FILENAME: [_encode_name(annotation.filename)],
        IMAGE_SOURCE_ID: [_encode_name(annotation.image_id)],
        OBJECT_TEXT: [class_names[index].encode() for index in class_indices],
    }
    integers = {
        IMAGE_HEIGHT: [annotation.height],
        IMAGE_WIDTH: [annotation.width],
        OBJECT_LABEL: [class_ids[index] if class_ids else index + 1 for index in class_indices],
        OBJECT_DIFFICULT: annotation.difficult.astype(int).tolist(),
        OBJECT_IS_CROWD: annotation.crowd.astype(int).tolist(),
    }
    floats = dict(zip(BOX_KEYS, (annotation.boxes / size).T.tolist(), strict=True))
    if isinstance(annotation.coco_id, int) and annotation.coco_id.bit_length() < 64:
        integers[IMAGE_COCO_ID] = [annotation.coco_id]
    elif annotation.coco_id is not None:
        strings[IMAGE_COCO_ID] = [_encode_name(str(annotation.coco_id))]
    if annotation.areas is not None:
        floats[OBJECT_AREA] = annotation.areas.tolist()
    if annotation.proposals is not None:
        floats[PROPOSALS] = (annotation.proposals / size).ravel().tolist()
    if any(masks):
        runs: list[list[int]] = [decode_runs(mask).tolist() if mask else [] for mask in masks]
        integers[MASK_RUN_COUNTS] = [len(run_lengths) for run_lengths in runs]
        integers[MASK_RUN_LENGTHS] = [length for run_lengths in runs for length in run_lengths]

    example = Example()
    values_by_kind: dict[str, dict] = {_BYTES: strings, _INTEGERS: integers, _FLOATS: floats}
    for kind, values_by_key in values_by_kind.items():
        for key, values in values_by_key.items():
            getattr(example.features.feature[key], kind).value.extend(values)
    return example.SerializeToString(deterministic=True)


def parse_example(record: bytes) -> ExampleFields:
    """Raises ValueError for a record that is not a detection Example."""
    features = _FeatureReader(record)
    boxes = np.array([features.get_per_object(key, _FLOATS) for key in BOX_KEYS]).T
    difficult, is_crowd, group_of = (
        np.array(features.get_per_object(key, _INTEGERS, default=0), bool)
        for key in (OBJECT_DIFFICULT, OBJECT_IS_CROWD, OBJECT_GROUP_OF)
    )
    weights = np.array(features.get_optional(OBJECT_WEIGHT, _FLOATS) or [1.0] * len(boxes))
    areas = features.get_optional(OBJECT_AREA, _FLOATS)
    texts = features.get_per_object(OBJECT_TEXT, _BYTES, default=b"")
    return ExampleFields(
        encoded=features.get_first(IMAGE_ENCODED, _BYTES, default=b""),
        image_id=_decode_name(features.get_first(IMAGE_SOURCE_ID, _BYTES, default=b"")),
        filename=_decode_name(features.get_first(IMAGE_FILENAME, _BYTES, default=b"")),
        coco_id=features.get_coco_id(),
        height=features.get_first(IMAGE_HEIGHT, _INTEGERS, default=0),
        width=features.get_first(IMAGE_WIDTH, _INTEGERS, default=0),
        boxes=boxes,
        labels=features.get_per_object(OBJECT_LABEL, _INTEGERS, default=0),
        texts=[text.decode().strip() for text in texts],
        difficult=difficult | (weights == 0),
        crowd=is_crowd | group_of,
        areas=np.array(areas, np.float32) if areas else None,
        masks=features.get_masks(),
        proposals=features.get_proposals(),
    )


def scale_to_pixels(normalized_boxes: np.ndarray, height: int, width: int) -> np.ndarray:
    """Converts boxes [G, 4] y1, x1, y2, x2 from 0..1 to float32 pixels."""
    # Rounding removes the float32 error, so that whole-pixel boxes keep their exact IoU.
    return (normalized_boxes * np.array([height, width] * 2)).round(2).astype(np.float32)


def shorten_image_hash(image_hash: str) -> str:
    """Returns the prefix by which a model lists an image that it was trained on."""
    return image_hash[:16]


def compute_image_hash(encoded: bytes) -> str:
    return hashlib.sha256(encoded).hexdigest()


class _FeatureReader:
    """Typed access to the features of a serialized Example."""

    def __init__(self, record: bytes) -> None:
        try:
            self._features = Example.FromString(record).features.feature
        except DecodeError:
            raise ValueError("it is not a tf.train.Example") from None
        if not any(key in self._features for key in (*BOX_KEYS, IMAGE_ENCODED)):
            raise ValueError(f"it lacks the Object Detection API's keys, such as {OBJECT_XMIN}")
        self._object_count = len(self.get_list(OBJECT_XMIN, _FLOATS))

    def get_list(self, key: str, kind: str) -> list[Any]:
        actual_kind = self._get_kind(key)
        if actual_kind not in (kind, None):
            raise ValueError(f"{key} is not a {kind}")
        return list(getattr(self._features[key], kind).value) if actual_kind else []

    def get_first(self, key: str, kind: str, default: Any) -> Any:
        return next(iter(self.get_list(key, kind)), default)

    def get_per_object(self, key: str, kind: str, default: Any = None) -> list[Any]:
        values = self.get_list(key, kind)
        if not values and default is not None:
            return [default] * self._object_count
        if len(values) != self._object_count:
            raise ValueError(f"it has {self._object_count} boxes but {len(values)} values in {key}")
        return values

    def get_optional(self, key: str, kind: str) -> list[Any]:
        """Returns one value per object, or none if another writer uses `key` in another form."""
        values = self.get_list(key, kind) if self._get_kind(key) == kind else []
        return values if len(values) == self._object_count else []

    def get_coco_id(self) -> int | str | None:
        if self._get_kind(IMAGE_COCO_ID) == _BYTES:
            return _decode_name(self.get_first(IMAGE_COCO_ID, _BYTES, default=b""))
        return self.get_first(IMAGE_COCO_ID, _INTEGERS, default=None)

    def get_masks(self) -> list[np.ndarray | bytes]:
        if run_counts := self.get_optional(MASK_RUN_COUNTS, _INTEGERS):
            run_lengths = np.array(self.get_list(MASK_RUN_LENGTHS, _INTEGERS), np.int64)
            return list(np.split(run_lengths, np.cumsum(run_counts)[:-1]))
        return self.get_optional(OBJECT_MASK, _BYTES) or [b""] * self._object_count

    def get_proposals(self) -> np.ndarray | None:
        if PROPOSALS not in self._features:
            return None
        return np.reshape(self.get_list(PROPOSALS, _FLOATS), [-1, 4])

    def _get_kind(self, key: str) -> str | None:
        return self._features[key].WhichOneof("kind") if key in self._features else None


def _encode_name(name: str) -> bytes:
    """File names need not be valid UTF-8, and keep their bytes."""
    return name.encode(errors="surrogateescape")


def _decode_name(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
