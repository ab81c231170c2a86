"""The table and the findings that `tfrcnn evaluate` prints."""

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from tfrcnn.evaluation.analysis.thresholds import format_threshold
from tfrcnn.utils.html import format_percent
from tfrcnn.utils.text import escape_text

if TYPE_CHECKING:
    from tfrcnn.evaluation.result import Evaluation


def print_summary(evaluation: Evaluation) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(_create_class_table(evaluation), "")
    if evaluation.coco:
        console.print(
            ", ".join(f"{name} {format_percent(value)}" for name, value in evaluation.coco.items())
        )
    console.print(
        f"mAP {format_percent(evaluation.map)} "
        f"({evaluation.metric}: {evaluation.metric_description})"
    )
    console.print("", *map(escape_text, evaluation.findings), sep="\n", soft_wrap=True)


def _create_class_table(evaluation: Evaluation) -> Table:
    ap_name = "mask AP" if evaluation.iou_type == "segm" else "AP"
    headings = ["objects", f"{ap_name} ({evaluation.metric})", "best F1", "threshold"]
    columns = [Column(heading, justify="right") for heading in headings]
    table = Table(Column("class", overflow="fold"), *columns, box=box.SIMPLE, show_edge=False)
    for name, result in evaluation.diagnosis.classes.items():
        cells = [escape_text(name), f"{result.objects:,}", format_percent(evaluation.classes[name])]
        if best := result.best_f1:
            cells += [format_percent(best.f1), format_threshold(best.min_score)]
        table.add_row(*cells)
    return table
