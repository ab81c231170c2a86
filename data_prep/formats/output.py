"""What the writers of all formats share."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from data_prep.sample import LabeledObject
from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.boxes import swap_box_axes
from tfrcnn.structures.rle import RLE
from tfrcnn.utils.errors import InputError
from tfrcnn.utils.outputs import write_atomically


class OutputImage(NamedTuple):
    """An image in the data set that is being written."""

    path: Path
    annotation: Annotation
    masks: Sequence[RLE | None]

    def list_objects(self, class_names: Sequence[str]) -> Iterator[LabeledObject]:
        """Yields the objects that have an area at the precision of records, 0.01 pixel."""
        annotation = self.annotation
        boxes = swap_box_axes(annotation.boxes).astype(float).round(2).tolist()
        for index, (x1, y1, x2, y2) in enumerate(boxes):
            if x2 > x1 and y2 > y1:
                yield LabeledObject(
                    class_names[annotation.classes[index] - 1],
                    (x1, y1, x2, y2),
                    bool(annotation.difficult[index]),
                    bool(annotation.crowd[index]),
                    self.masks[index],
                )


def create_file(path: Path, content: str | bytes) -> None:
    """Writes a new file. An existing one may hold a person's labels, and is never replaced."""
    if path.exists(follow_symlinks=False):
        raise InputError(f"{path} exists and would be replaced. Choose an empty directory.")
    write_atomically(path, content)
