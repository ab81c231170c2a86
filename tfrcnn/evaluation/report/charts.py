"""The geometry of the report's charts. The template draws them as SVG, so names stay text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfrcnn.evaluation.analysis.false_positives import FALSE_POSITIVE_TYPES
from tfrcnn.evaluation.analysis.thresholds import ThresholdCurve
from tfrcnn.evaluation.metrics.proposal_recall import ProposalRecall

type Numbers = Sequence[float] | np.ndarray

_PLOTTED_IOUS = (0.5, 0.7, 0.9)
_MIN_TICK_DISTANCE = 0.15


@dataclass(frozen=True)
class Chart:
    """Coordinates are in the unit square, with y pointing down."""

    series: dict[str, str]  # the SVG points of each line or area, by name
    ticks: dict[str, float]  # the x of each label


def format_points(xs: Numbers, ys: Numbers) -> str:
    return " ".join(f"{x:.3g},{round(1 - y, 3):g}" for x, y in zip(xs, ys, strict=True))


def format_precision_recall_area(precision: Sequence[float]) -> str:
    """Returns the polygon under a curve that is sampled at recall 0, 0.01 ... 1."""
    heights = [0, *filter(None, precision), 0]
    recalls = np.arange(-1, len(heights) - 1).clip(0, max(len(heights) - 3, 0)) / 100
    return format_points(recalls, heights)


def plot_by_threshold(curve: ThresholdCurve) -> Chart:
    lines = {
        "precision": format_points(curve.min_score, curve.precision),
        "recall": format_points(curve.min_score, curve.recall),
    }
    return Chart(lines, {f"{step / 5:g}": step / 5 for step in range(6)})


def plot_error_types_by_rank(counts_by_rank: Mapping[int, Mapping[str, int]]) -> Chart:
    """Returns stacked areas: the fraction of each type among the top k false positives."""
    xs = _scale_logarithmically(list(counts_by_rank))
    fractions = [
        [counts[error_type] / rank for rank, counts in counts_by_rank.items()]
        for error_type in FALSE_POSITIVE_TYPES
    ]
    areas = {
        error_type: format_points([0, 0, *xs, 1, 1], [0, tops[0], *tops, tops[-1], 0])
        for error_type, tops in zip(FALSE_POSITIVE_TYPES, np.cumsum(fractions, 0), strict=True)
    }
    return Chart(areas, _select_ticks(list(counts_by_rank), xs))


def plot_recall_by_count(proposals: ProposalRecall) -> Chart:
    xs, recall = _scale_logarithmically(proposals.counts), np.array(proposals.recall)
    lines = {
        f"IoU {iou}": format_points(xs, recall[:, proposals.ious.index(iou)])
        for iou in _PLOTTED_IOUS
    }
    return Chart(lines, _select_ticks(proposals.counts, xs))


def plot_recall_by_iou(proposals: ProposalRecall) -> Chart:
    xs = np.linspace(0, 1, len(proposals.ious))
    rows = list(zip(proposals.counts, proposals.recall, strict=True))[::-2][:3]
    lines = {f"top {count:,}": format_points(xs, recall) for count, recall in rows}
    return Chart(lines, _select_ticks(proposals.ious[::2], xs[::2]))


def _scale_logarithmically(values: Sequence[int]) -> np.ndarray:
    logarithms = np.log(np.divide(values, values[0]))
    return logarithms / logarithms[-1] if logarithms[-1] else np.array([0.5])


def _select_ticks(values: Sequence[float], xs: np.ndarray) -> dict[str, float]:
    """Keeps, from right to left, the labels that do not overlap."""
    ticks: dict[str, float] = {}
    for value, x in zip(values[::-1], xs[::-1], strict=True):
        if x < min(ticks.values(), default=np.inf) - _MIN_TICK_DISTANCE:
            ticks[f"{value:,}"] = float(x)
    return ticks
