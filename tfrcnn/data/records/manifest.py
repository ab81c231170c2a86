"""`manifest.json`: what `tfrcnn prepare` wrote into a directory of records."""

import os
from typing import Annotated, Final, Literal

import pydantic

from tfrcnn.utils import storage
from tfrcnn.utils.errors import DataError
from tfrcnn.utils.outputs import PathLike

MANIFEST_NAME = "manifest.json"
FORMAT: Final = "tfrcnn-records"
VERSION = 1


class Shard(pydantic.BaseModel):
    name: Annotated[str, pydantic.Field(pattern=r"^[^/\\]+\.tfrecord$")]
    size: int


class Split(pydantic.BaseModel):
    images: int
    boxes: int
    shards: list[Shard]
    coco_category_ids: dict[str, int] | None = None


class SplitDraw(pydantic.BaseModel):
    """The options with which images without a split were assigned to train or val."""

    seed: int
    val_share: float


class _Header(pydantic.BaseModel):
    format: Literal["tfrcnn-records"]
    version: int


class Manifest(_Header):
    classes: list[str]
    splits: dict[str, Split]
    # By name, including removed classes, whose ids stay reserved. Empty if they count from 1.
    class_ids: dict[str, int] = {}
    has_explicit_class_ids: bool = False  # whether they come from the user's label file
    split_draw: SplitDraw | None = None
    notes: dict[str, dict[str, list[str]]] = {}  # the summary's, with every file named
    replacing: list[str] = []  # the old and new files, while a rerun swaps them

    def get_class_ids(self) -> dict[str, int]:
        return self.class_ids or {name: class_id for class_id, name in enumerate(self.classes, 1)}


def read_manifest(directory: PathLike) -> Manifest:
    path = os.path.join(directory, MANIFEST_NAME)
    text = storage.read_text(path)
    try:
        version = _Header.model_validate_json(text).version
        if version == VERSION:
            return Manifest.model_validate_json(text)
        cause = f"has version {version}, and this tfrcnn reads version {VERSION}"
    except pydantic.ValidationError:
        cause = "is corrupt, or was not written by `tfrcnn prepare`"
    raise DataError(f"{path} {cause}. Run `tfrcnn prepare` again into a new directory.")
