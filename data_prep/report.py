"""One HTML page with samples and their boxes, the distribution of box sizes, and the summary."""

import itertools
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from data_prep.loading import LoadedSource, get_masks
from data_prep.sample import Sample
from data_prep.summary import Summary
from tfrcnn.data.images import pil_io
from tfrcnn.structures.rle import decode_mask
from tfrcnn.utils import html
from tfrcnn.utils.outputs import write_atomically

_MAX_SAMPLE_COUNT, _MAX_ROTATED_SAMPLE_COUNT = 36, 8
_PIXEL_BIN_EDGES = [0, 8, 16, 32, 64, 128, 256, 512]
_PERCENT_BIN_EDGES = [0, 1, 2, 5, 10, 20, 50]
_ASPECT_RATIO_BIN_EDGES = [0, 0.25, 0.5, 0.8, 1.25, 2, 4]


class _Bin(NamedTuple):
    label: str
    box_count: int
    fraction: float


def is_report(header: bytes) -> bool:
    """Recognizes the start of a file that `write_report` wrote."""
    return header.startswith(b"<!doctype html>") and b"<title>Records in " in header


def write_report(path: Path, summary: Summary, source: LoadedSource) -> None:
    page = html.render_page(
        "data_prep",
        "report.html",
        summary=summary,
        thumbnails=[(sample, _create_thumbnail(sample)) for sample in _select_samples(source)],
        histograms=_compute_size_histograms(source.samples),
    )
    write_atomically(path, page)


def _select_samples(source: LoadedSource) -> list[Sample]:
    """Rotated images come first, since boxes go wrong there most, then one image per class."""
    samples = random.Random(0).sample(source.samples, len(source.samples))
    infos = source.image_infos
    rotated = [sample for sample in samples if infos[sample].orientation != pil_io.UPRIGHT]
    by_class = {labeled.name: sample for sample in samples for labeled in sample.objects}
    ordered = [*rotated[:_MAX_ROTATED_SAMPLE_COUNT], *by_class.values(), *samples]
    return list(dict.fromkeys(ordered))[:_MAX_SAMPLE_COUNT]


def _create_thumbnail(sample: Sample) -> html.Thumbnail:
    outlines = (
        html.Outline(
            labeled.box,
            labeled.name,
            style="dashed" if labeled.difficult or labeled.crowd else "ground-truth",
            mask=decode_mask(mask) if mask else None,
        )
        for labeled, mask in zip(sample.objects, get_masks(sample), strict=True)
    )
    return html.create_thumbnail(
        Image.fromarray(pil_io.open_rgb(sample.get_image_path())), outlines
    )


def _compute_size_histograms(samples: list[Sample]) -> dict[str, list[_Bin]]:
    rows = [
        (*labeled.box, *sample.size)
        for sample in samples
        for labeled in sample.objects
        if sample.size and not labeled.crowd
    ]
    x1, y1, x2, y2, image_heights, image_widths = np.array(rows).reshape(-1, 6).T
    box_sizes = np.sqrt((y2 - y1) * (x2 - x1))
    percentages = 100 * box_sizes / np.sqrt(image_heights * image_widths)
    return {
        "Size in pixels": _compute_histogram(box_sizes, _PIXEL_BIN_EDGES),
        "Size in % of the image's": _compute_histogram(percentages, _PERCENT_BIN_EDGES),
        "Height over width": _compute_histogram((y2 - y1) / (x2 - x1), _ASPECT_RATIO_BIN_EDGES),
    }


def _compute_histogram(values: np.ndarray, lower_edges: Sequence[float]) -> list[_Bin]:
    counts = np.histogram(values, [*lower_edges, np.inf])[0].tolist()
    labels = [f"{low:g} to {high:g}" for low, high in itertools.pairwise(lower_edges)]
    return [
        _Bin(label, count, count / max(len(values), 1))
        for label, count in zip([*labels, f"{lower_edges[-1]:g} and more"], counts, strict=True)
    ]
