"""PASCAL VOC: one XML file per image."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import ImageColor

from data_prep.classes import CVAT_LABEL_FILE
from data_prep.formats import voc_xml
from data_prep.formats.layouts import read_per_image_files
from data_prep.formats.output import OutputImage, create_file
from data_prep.formats.parsing import find_root_tag
from data_prep.formats.voc_masks import add_instance_masks
from data_prep.sample import AnnotationSet
from data_prep.source_tree import SourceTree

FORMAT_NAME = "PASCAL VOC XML"
IMAGE_DIRECTORY = "JPEGImages"

_GOLDEN_ANGLE_DEGREES = 137.5  # consecutive hues are far apart


def find_files(tree: SourceTree) -> list[Path]:
    """Includes files without a suffix, as in Stanford Dogs, and XML files that are corrupt."""
    voc_paths, corrupt_paths = [], []
    for path in tree.find_files(".xml", ""):
        header = tree.read_header(path)
        root_tag = find_root_tag(header)
        if root_tag == "annotation" or (root_tag and "<bndbox" in header.lower()):
            voc_paths.append(path)
        elif path.suffix and not root_tag:  # a split list may name it
            corrupt_paths.append(path)
    return sorted([*voc_paths, *corrupt_paths], key=str) if voc_paths else []


def read_annotations(paths: list[Path], tree: SourceTree) -> AnnotationSet:
    samples = read_per_image_files(paths, tree, lambda path: voc_xml.read_entry(path, tree))
    add_instance_masks(samples, tree)
    return AnnotationSet(list(samples.values()))


def write_annotations(
    directory: Path, images: Sequence[OutputImage], class_ids: Mapping[str, int]
) -> None:
    """Writes the layout of CVAT's export, which LabelImg opens too."""
    class_names = list(class_ids)
    for image in images:
        text = voc_xml.format_annotation(image, class_names)
        create_file(directory / "Annotations" / f"{image.path.stem}.xml", text)
    stems = "".join(f"{image.path.stem}\n" for image in images)
    create_file(directory / "ImageSets" / "Main" / "default.txt", stems)

    lines = ["# label:color_rgb:parts:actions\n", "background:0,0,0::\n"]
    for index, name in enumerate(class_names):
        color = ImageColor.getrgb(f"hsv({index * _GOLDEN_ANGLE_DEGREES % 360},80%,100%)")
        lines.append(f"{name}:{','.join(map(str, color))}::\n")
    create_file(directory / CVAT_LABEL_FILE, "".join(lines))
