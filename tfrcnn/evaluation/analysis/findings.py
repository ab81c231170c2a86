"""A diagnosis summarized in a few sentences."""

from tfrcnn.evaluation.analysis.diagnosis import Diagnosis
from tfrcnn.evaluation.analysis.thresholds import format_threshold
from tfrcnn.utils.html import format_percent
from tfrcnn.utils.text import format_names

ERROR_DESCRIPTIONS = {
    "localisation": "poorly localized or duplicate boxes",
    "similar": "confusion with similar classes",
    "other": "confusion with other classes",
    "background": "detections on background",
    "missed": "missed objects",
}
_CONFUSION_HINT = "Check the labels of those classes, and add examples that distinguish them."
_HINTS = {
    "localisation": "Longer training or larger images usually improve localization.",
    "similar": _CONFUSION_HINT,
    "other": _CONFUSION_HINT,
    "background": "Check whether these are unlabeled objects; if not, train on such scenes.",
    "missed": "Train longer or on larger images, and keep detections down to a low score.",
}
_MIN_REPORTED_GAIN = 0.0005
# A threshold loses a class if it leaves at most this fraction of the recall at the class's own.
_LOST_RECALL_FRACTION = 0.5


def format_findings(diagnosis: Diagnosis) -> list[str]:
    if not diagnosis.objects:
        return ["These images have no objects to find, so mAP is undefined."]
    formatters = [
        _format_largest_error,
        _format_weakest_class,
        _format_most_frequent_confusion,
        _format_false_negatives,
        _format_proposal_recall,
        _format_best_threshold,
    ]
    return [finding for formatter in formatters if (finding := formatter(diagnosis))]


def _format_largest_error(diagnosis: Diagnosis) -> str:
    gains = diagnosis.gains
    largest, second_largest, *_ = sorted(gains, key=lambda error_type: -gains[error_type])
    if gains[largest] < _MIN_REPORTED_GAIN:
        return f"No single error type costs any {diagnosis.metric} mAP."
    finding = (
        f"The largest error is {ERROR_DESCRIPTIONS[largest]}: fixing it would add "
        f"{format_percent(gains[largest])} points of {diagnosis.metric} mAP. {_HINTS[largest]}"
    )
    if gains[second_largest] >= _MIN_REPORTED_GAIN:
        finding += (
            f" The next is {ERROR_DESCRIPTIONS[second_largest]}, with "
            f"{format_percent(gains[second_largest])} points."
        )
    return finding


def _format_weakest_class(diagnosis: Diagnosis) -> str | None:
    """Several error types together can lower a class's AP while none has a large gain."""
    aps = {name: result.ap for name, result in diagnosis.classes.items() if result.ap is not None}
    if len(set(aps.values())) < 2:
        return None
    name = min(aps, key=aps.__getitem__)
    weakest = diagnosis.classes[name]
    return (
        f"The weakest class is “{name}”, with {format_percent(weakest.ap)} {diagnosis.metric} AP: "
        f"{weakest.missed:,} of its {weakest.objects:,} objects are missed, and "
        f"{sum(weakest.false_positives.values()):,} detections are false positives."
    )


def _format_most_frequent_confusion(diagnosis: Diagnosis) -> str | None:
    names, counts = list(diagnosis.classes), diagnosis.confusion.get_off_diagonal_counts()
    if counts.max() < 2:
        return None
    true_index, predicted_index = divmod(int(counts.argmax()), len(names))
    return (
        f"The most frequent confusion is “{names[true_index]}” detected as "
        f"“{names[predicted_index]}”, {counts.max():,} times."
    )


def _format_false_negatives(diagnosis: Diagnosis) -> str | None:
    if not diagnosis.missed:
        return None
    finding = (
        f"The detector misses {diagnosis.missed:,} of {diagnosis.objects:,} objects at any score."
    )
    miss_rates = {name: row.missed / row.objects for name, row in diagnosis.by_size.items()}
    if len(set(miss_rates.values())) > 1:
        size = max(miss_rates, key=lambda name: (miss_rates[name], diagnosis.by_size[name].objects))
        worst = diagnosis.by_size[size]
        finding += (
            f" It does worst on sizes of {size} pixels, where it misses {worst.missed:,} of "
            f"{worst.objects:,} ({miss_rates[size]:.0%})."
        )
    return finding


def _format_proposal_recall(diagnosis: Diagnosis) -> str | None:
    if not ((proposals := diagnosis.proposals) and diagnosis.missed):
        return None
    return (
        f"Of the missed objects, {proposals.missed_unproposed:,} have no proposal, and "
        f"{proposals.missed_proposed:,} are lost in the RoI heads."
    )


def _format_best_threshold(diagnosis: Diagnosis) -> str | None:
    if not (point := diagnosis.best_f1):
        return None
    finding = (
        f"A confidence threshold of {format_threshold(point.min_score)} gives the best F1 over "
        f"all classes, with precision {point.precision:.0%} and recall {point.recall:.0%}."
    )
    lost_classes = {
        name: (result.recall_at_shared_threshold, best)
        for name, result in diagnosis.classes.items()
        if (best := result.best_f1)
        and result.recall_at_shared_threshold <= _LOST_RECALL_FRACTION * best.recall
    }
    if not lost_classes:
        return finding
    name, *other_names = sorted(lost_classes, key=lambda name: lost_classes[name][0])
    recall, best = lost_classes[name]
    finding += (
        f" It would lose “{name}”, whose recall is {recall:.0%} there and {best.recall:.0%} at its "
        f"own best threshold of {format_threshold(best.min_score)}"
    )
    if other_names:
        finding += f", and half or more of {format_names(other_names)}"
    return f"{finding}. The --thresholds flag of detect applies one for each class."
