"""VOC's `SegmentationObject` directory: one PNG per image, where value k marks the k-th object."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from data_prep.issues import INVALID_MASK_MESSAGE, Category
from data_prep.paths import fold_name, get_scope
from data_prep.sample import Box, Sample
from data_prep.source_tree import SourceTree
from tfrcnn.data.images import pil_io
from tfrcnn.structures.rle import encode_mask
from tfrcnn.utils.errors import DataError
from tfrcnn.utils.progress import map_in_parallel

_MASK_DIRECTORY = "segmentationobject"
_VOID_INDEX = 255  # the outlines of objects
# With fewer of its pixels inside the box, a mask belongs to another object.
_MIN_INSIDE_FRACTION = 0.8
_BOX_MARGIN = 2  # pixels


def add_instance_masks(samples: Mapping[Path, Sample], tree: SourceTree) -> None:
    """Sets the masks of the samples, by annotation file, that have such a PNG."""

    def get_key(path: Path) -> tuple[str, ...]:
        scope = get_scope(tree.get_directory(path))
        return (*(name for name in scope if name != _MASK_DIRECTORY), fold_name(path.stem))

    mask_paths = {
        get_key(path): path
        for path in tree.find_files(".png")
        if _MASK_DIRECTORY in map(str.lower, tree.get_directory(path))
    }
    if not mask_paths:
        return
    pairs = [
        (sample, mask_paths[key])
        for path, sample in samples.items()
        if (key := get_key(path)) in mask_paths
    ]
    for problems in map_in_parallel(lambda pair: _add_masks(*pair), pairs, "Reading masks"):
        if problems:
            tree.issues.add_note(Category.LEFT_OUT, INVALID_MASK_MESSAGE, *problems)


def _add_masks(sample: Sample, path: Path) -> list[str]:
    """Returns a description of each mask that was left out."""
    try:
        indices = _read_indices(path)
    except DataError as error:
        return [str(error)]
    problems = []
    for index, labeled in enumerate(sample.objects[: _VOID_INDEX - 1]):
        mask = indices == index + 1
        if not mask.any():
            continue
        if _count_inside(mask, labeled.box) >= _MIN_INSIDE_FRACTION * np.count_nonzero(mask):
            sample.objects[index] = labeled._replace(mask=encode_mask(mask))
        else:
            problems.append(f"{path}: instance {index + 1} is not inside that object's box")
    return problems


def _read_indices(path: Path) -> np.ndarray:
    """Returns the instance indices [H, W], also from a file with the colors of VOC's palette."""
    with pil_io.open_image(path) as image:
        if image.mode not in ("RGB", "RGBA"):
            return np.asfortranarray(image)
        colors = np.asarray(image)
    # The palette distributes the bits of an index over the channels, from their highest bit down.
    indices = np.zeros(colors.shape[:2], np.uint8, order="F")
    for bit in range(8):
        indices |= (colors[..., bit % 3] >> (7 - bit // 3) & 1) << bit
    return indices


def _count_inside(mask: np.ndarray, box: Box) -> int:
    x1, y1 = (max(round(edge) - _BOX_MARGIN, 0) for edge in box[:2])
    x2, y2 = (max(round(edge) + _BOX_MARGIN, 0) for edge in box[2:])
    return int(np.count_nonzero(mask[y1:y2, x1:x2]))
