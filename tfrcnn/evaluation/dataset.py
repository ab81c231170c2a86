"""The interface of the data that a detector is evaluated on."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.rle import RLE


class Dataset(Protocol):
    """Records, or annotations in any format that `prepare` reads."""

    @property
    def class_names(self) -> Sequence[str]: ...

    @property
    def class_ids(self) -> Sequence[int]: ...

    @property
    def coco_category_ids(self) -> Mapping[str, int] | None: ...

    @property
    def annotations(self) -> Sequence[Annotation]: ...

    @property
    def has_masks(self) -> bool: ...

    def require_images(self) -> None:
        """Raises DataError if an image is missing."""

    def read_image(self, index: int) -> bytes:
        """Returns the encoded image whose stored pixels the annotation's boxes refer to."""

    def read_masks(self, index: int) -> Sequence[RLE | None]:
        """Returns one mask, or None, for each box of the annotation."""
