"""Writes images and their annotations as a data set that labeling tools open."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from data_prep.formats import coco, voc, yolo
from data_prep.formats.output import OutputImage, create_file
from data_prep.images import choose_suffix, read_upright_image
from data_prep.paths import fold_name, remove_image_suffix, split_path
from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.rle import RLE
from tfrcnn.utils.errors import ConfigError, format_suggestion
from tfrcnn.utils.outputs import PathLike
from tfrcnn.utils.progress import map_in_parallel

# The relative path, the image file, its objects in upright pixels, and their masks.
type LabeledImage = tuple[str, PathLike, Annotation, Sequence[RLE | None] | None]

_WRITERS = {
    "voc": (voc.IMAGE_DIRECTORY, voc.write_annotations),
    "coco": (coco.IMAGE_DIRECTORY, coco.write_annotations),
    "yolo": (yolo.IMAGE_DIRECTORY, yolo.write_annotations),
}
WRITABLE_FORMATS = tuple(_WRITERS)

_MAX_STEM_LENGTH = 60  # characters of up to 4 bytes, for a limit of 255 bytes
_UNSAFE_IN_STEM = re.compile(
    r"""^[.# ']|[ ']$|[<>:"|?*\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]"""
)


def write_dataset(
    directory: PathLike,
    format_name: str,
    labeled_images: Iterable[LabeledImage],
    class_names: Sequence[str],
    class_ids: Sequence[int] | None = None,
) -> list[Path]:
    """Writes a data set that `prepare` reads back to the same boxes. It replaces no file.

    The images are copied as upright JPEG or PNG files, so that every tool shows the same pixels.

    Args:
        directory: the root of the new data set.
        format_name: one of `WRITABLE_FORMATS`. Only "coco" stores masks.
        labeled_images: the images and their objects.
        class_names: the names that the annotations' classes refer to.
        class_ids: the id of each class. By default they count from 1.

    Returns:
        The path of each copied image.
    """
    if format_name not in _WRITERS:
        hint = format_suggestion(format_name, WRITABLE_FORMATS)
        raise ConfigError(f"--annotation_format {format_name}: {hint}")
    image_directory, write_annotations = _WRITERS[format_name]
    labeled_images = list(labeled_images)
    stems = _choose_stems([name for name, *_ in labeled_images])

    def copy_image(index: int) -> OutputImage:
        _, source, annotation, masks = labeled_images[index]
        content = read_upright_image(Path(source))
        path = Path(directory, image_directory, stems[index] + choose_suffix(content))
        create_file(path, content)
        return OutputImage(path, annotation, masks or [None] * len(annotation.boxes))

    images = list(map_in_parallel(copy_image, range(len(stems)), "Copying images"))
    ids = class_ids or range(1, len(class_names) + 1)
    write_annotations(Path(directory), images, dict(zip(class_names, ids, strict=True)))
    return [image.path for image in images]


def _choose_stems(names: Sequence[str]) -> list[str]:
    """Returns distinct, portable stems. A repeated one gains its directories, then a number."""
    all_parts = [split_path(remove_image_suffix(name)) for name in names]
    counts = Counter(fold_name(parts[-1]) for parts in all_parts)
    used_keys = {Path(yolo.CLASS_LIST_NAME).stem}
    stems = []
    for parts in all_parts:
        stem = parts[-1] if counts[fold_name(parts[-1])] == 1 else "_".join(parts)
        if len(stem.encode(errors="replace")) > 4 * _MAX_STEM_LENGTH:
            stem = stem[-_MAX_STEM_LENGTH:]
        stem = _UNSAFE_IN_STEM.sub("_", stem) or "image"
        candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        stems.append(next(name for name in candidates if fold_name(name) not in used_keys))
        used_keys.add(fold_name(stems[-1]))
    return stems
