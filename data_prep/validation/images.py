"""Inspects the image of every sample."""

from dataclasses import replace
from pathlib import Path

from data_prep.images import inspect_image, load_training_decoder, read_image_header
from data_prep.issues import UNLABELED_MESSAGE, Category, IssueLog
from data_prep.paths import remove_image_suffix
from data_prep.sample import ImageInfo, MissingImage, Sample
from data_prep.source_tree import SourceTree
from tfrcnn.utils.errors import InputError
from tfrcnn.utils.progress import map_in_parallel, track_progress


def inspect_images(samples: list[Sample], issues: IssueLog) -> dict[Sample, ImageInfo]:
    """Decodes the images. A sample whose image is missing or corrupt is an error, and left out."""
    if not all(isinstance(sample.image, MissingImage) for sample in samples):
        load_training_decoder()  # once, before the threads need it
    results = map_in_parallel(_inspect_or_return_error, samples, "Checking images")
    infos = {}
    for sample, result in zip(samples, results, strict=True):
        if isinstance(result, Exception):
            issues.add_error(str(result), sample.splits)
            continue
        infos[sample] = result
        if result.conversion_reason:
            issues.add_note(Category.REPAIRED, result.conversion_reason, sample.image)
        if result.is_uniform and sample.objects:
            issues.add_note(Category.CHECK, "boxes on images of one uniform color", sample.image)
    return infos


def read_image_headers(samples: list[Sample], tree: SourceTree) -> dict[Sample, ImageInfo | None]:
    """Reads only the headers. A sample whose image is missing or unreadable maps to None."""
    infos: dict[Sample, ImageInfo | None] = {}
    for sample in track_progress(samples, "Checking images"):
        if isinstance(sample.image, MissingImage):
            infos[sample] = None
            continue
        try:
            infos[sample] = read_image_header(sample.image)
        except InputError as error:
            image = MissingImage(tree.get_relative_name(sample.image), str(error))
            infos[replace(sample, image=image)] = None
    return infos


def report_unlabeled_images(
    samples: list[Sample], annotation_paths: list[Path], tree: SourceTree
) -> None:
    """An image whose annotation file gave no sample is reported through that file instead."""
    locations = {sample.location for sample in samples}
    reported_stems = {
        remove_image_suffix(path.stem) for path in annotation_paths if str(path) not in locations
    }
    labeled_images = {sample.image for sample in samples}
    for path in tree.images:
        if path not in labeled_images and path.stem not in reported_stems:
            tree.issues.add_note(Category.LEFT_OUT, UNLABELED_MESSAGE, path)


def _inspect_or_return_error(sample: Sample) -> ImageInfo | Exception:
    try:
        return inspect_image(sample.get_image_path())
    except (InputError, OSError) as error:
        return error
