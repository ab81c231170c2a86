"""The HTML report of an evaluation."""

import re

import numpy as np

from tfrcnn.evaluation.analysis.confusion import ConfusionMatrix
from tfrcnn.evaluation.analysis.findings import ERROR_DESCRIPTIONS
from tfrcnn.evaluation.analysis.thresholds import format_threshold
from tfrcnn.evaluation.dataset import Dataset
from tfrcnn.evaluation.metrics.mean_average_precision import METRIC_DESCRIPTIONS
from tfrcnn.evaluation.report import charts
from tfrcnn.evaluation.report.gallery import create_gallery
from tfrcnn.evaluation.result import Evaluation
from tfrcnn.utils.html import render_page

_MAX_MATRIX_CLASSES = 30

is_evaluation_report = re.compile(rb"<!doctype html>.*<title>Evaluation of ", re.DOTALL).match


def render_report(evaluation: Evaluation, subject: str, dataset: Dataset) -> str:
    """Returns a self-contained page. `dataset` supplies the images of the example errors."""
    return render_page(
        "tfrcnn",
        "evaluation.html",
        subject=subject,
        evaluation=evaluation,
        diagnosis=evaluation.diagnosis,
        gallery=create_gallery(evaluation, dataset),
        matrix_classes=_select_most_confused(evaluation.diagnosis.confusion),
        metric_descriptions=METRIC_DESCRIPTIONS,
        error_descriptions=ERROR_DESCRIPTIONS,
        format_threshold=format_threshold,
        charts=charts,
    )


def _select_most_confused(confusion: ConfusionMatrix) -> list[int]:
    """Returns the indices of the classes that the page's matrix shows, ascending."""
    counts = confusion.get_off_diagonal_counts()
    confusion_counts = counts.sum(axis=0) + counts.sum(axis=1)
    return sorted(np.argsort(-confusion_counts, kind="stable")[:_MAX_MATRIX_CLASSES].tolist())
