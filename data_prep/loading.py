"""The one path from a source to validated samples, for `prepare` and `evaluate` alike."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data_prep import classes
from data_prep.formats.registry import read_annotations
from data_prep.paths import get_base_name, remove_image_suffix
from data_prep.sample import COORDINATE_SPACES, ImageInfo, MissingImage, Sample
from data_prep.source_tree import SourceTree
from data_prep.splitting.assignment import clean_splits
from data_prep.validation.geometry import fit_to_images
from data_prep.validation.images import inspect_images, read_image_headers, report_unlabeled_images
from tfrcnn.data.records.reader import merge_category_ids
from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.boxes import swap_box_axes
from tfrcnn.structures.rle import RLE
from tfrcnn.utils.errors import ConfigError, format_suggestion


@dataclass(frozen=True)
class LoadedSource:
    """The valid samples of a source. `tree.issues` has the errors of the others.

    Attributes:
        tree: its files.
        format_name: the recognized annotation format.
        samples: in upright pixels, with masks as compressed RLEs.
        image_infos: for each sample that has an image.
        class_ids: by name, in ascending order.
        label_file: the file that the classes come from, if not from the annotations.
    """

    tree: SourceTree
    format_name: str
    samples: list[Sample]
    image_infos: dict[Sample, ImageInfo]
    class_ids: classes.ClassIds
    label_file: Path | None

    @property
    def has_explicit_class_ids(self) -> bool:
        """CVAT's label file does not count: its order can change with each export."""
        if self.label_file is None:
            return False
        return self.label_file == self.tree.label_file or self.label_file.suffix.lower() == ".pbtxt"

    def get_filename(self, sample: Sample) -> str:
        if isinstance(sample.image, MissingImage):
            return sample.image.filename
        return self.tree.get_relative_name(sample.image)

    def create_annotations(self, class_names: Sequence[str]) -> dict[Sample, Annotation]:
        """Returns the annotation of each sample, with classes as positions in `class_names`."""
        positions = {name: position for position, name in enumerate(class_names, 1)}
        filenames = {sample: self.get_filename(sample) for sample in self.samples}
        stems = {filename: _get_stem(sample) for sample, filename in filenames.items()}
        stem_counts = Counter(stems.values())
        return {
            sample: _create_annotation(
                sample, stems[name] if stem_counts[stems[name]] == 1 else name, name, positions
            )
            for sample, name in filenames.items()
        }


def load_source(tree: SourceTree, exif_boxes: str | None, require_images: bool) -> LoadedSource:
    """Reads and validates the annotations.

    Args:
        tree: the source.
        exif_boxes: "stored" or "upright", for rotated images whose size does not determine it.
        require_images: whether each image must exist and decode. Otherwise only headers are read.
    """
    if exif_boxes not in (None, *COORDINATE_SPACES):
        hint = format_suggestion(exif_boxes, COORDINATE_SPACES)
        raise ConfigError(f"--exif_boxes {exif_boxes}: {hint}")
    format_name, paths, annotations = read_annotations(tree)
    report_unlabeled_images(annotations.samples, paths, tree)
    samples = clean_splits(annotations.samples, tree.issues)

    label_file = tree.label_file or (
        None if annotations.class_names else classes.find_label_file(tree)
    )
    if label_file:
        annotations = classes.apply_label_file(samples, label_file, tree)
        samples = annotations.samples

    infos = (
        inspect_images(samples, tree.issues)
        if require_images
        else read_image_headers(samples, tree)
    )
    samples = fit_to_images(infos, exif_boxes, tree.issues)
    return LoadedSource(
        tree,
        format_name,
        samples,
        image_infos={sample: info for sample in samples if (info := infos[sample])},
        class_ids=classes.assign_class_ids(annotations._replace(samples=samples)),
        label_file=label_file,
    )


def get_masks(sample: Sample) -> list[RLE | None]:
    """Returns the mask of each object of a validated sample."""
    return [labeled.mask if isinstance(labeled.mask, dict) else None for labeled in sample.objects]


def get_category_ids(samples: Iterable[Sample]) -> dict[str, int] | None:
    """Returns the COCO category ids by name, if all samples have them and agree."""
    mappings = (sample.coco.category_ids if sample.coco else None for sample in samples)
    return merge_category_ids({id(mapping): mapping for mapping in mappings}.values())


def _get_stem(sample: Sample) -> str:
    if isinstance(sample.image, MissingImage):
        return remove_image_suffix(get_base_name(sample.image.filename))
    return sample.image.stem


def _create_annotation(
    sample: Sample, image_id: str, filename: str, class_positions: Mapping[str, int]
) -> Annotation:
    objects = sample.objects
    boxes = np.array([labeled.box for labeled in objects], np.float32).reshape(-1, 4)
    areas = None
    if any(labeled.area is not None for labeled in objects):
        declared_areas = np.array([labeled.area for labeled in objects], np.float32)  # None is NaN
        box_areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        areas = np.where(np.isnan(declared_areas), box_areas, declared_areas)
    has_mask = [labeled.mask is not None for labeled in objects]
    mask_indices = np.where(has_mask, np.arange(len(objects), dtype=np.int32), -1)
    return Annotation(
        image_id,
        filename,
        *(sample.size or (0, 0)),
        boxes=np.ascontiguousarray(swap_box_axes(boxes)),
        classes=np.array([class_positions[labeled.name] for labeled in objects], np.int32),
        difficult=np.array([labeled.difficult for labeled in objects], bool),
        crowd=np.array([labeled.crowd for labeled in objects], bool),
        coco_id=sample.coco.image_id if sample.coco else None,
        areas=areas,
        mask_indices=mask_indices if any(has_mask) else None,
    )
