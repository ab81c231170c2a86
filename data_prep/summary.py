"""What a conversion wrote and found."""

import io
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from data_prep.issues import SKIPPED_MESSAGE, Notes
from data_prep.loading import LoadedSource
from data_prep.sample import Sample
from tfrcnn.data.records.manifest import MANIFEST_NAME
from tfrcnn.data.records.split_names import STANDARD_SPLITS
from tfrcnn.utils.text import escape_text

_MAX_PRINTED_LOCATIONS = 3
_UNLIMITED_WIDTH = 10_000


@dataclass
class SplitCounts:
    images: int = 0
    images_without_objects: int = 0
    difficult: int = 0
    crowd: int = 0
    masks: int = 0
    boxes_by_class: Counter[str] = field(default_factory=Counter)  # difficult and crowd included
    images_by_class: Counter[str] = field(default_factory=Counter)

    def add_sample(self, sample: Sample) -> None:
        names = [labeled.name for labeled in sample.objects]
        self.images += 1
        self.images_without_objects += not names
        self.difficult += sum(labeled.difficult for labeled in sample.objects)
        self.crowd += sum(labeled.crowd for labeled in sample.objects)
        self.masks += sum(labeled.mask is not None for labeled in sample.objects)
        self.boxes_by_class.update(names)
        self.images_by_class.update(set(names))


@dataclass(frozen=True)
class Summary:
    """The result of `prepare`. Printing it shows a table of counts and the notes.

    Attributes:
        output: the directory of records.
        format_name: the annotation format of the source.
        class_names: in the order of their ids.
        class_ids: the id of each class.
        splits: the counts of each split.
        notes: the locations of each message, by category.
    """

    output: Path
    format_name: str
    class_names: list[str]
    class_ids: list[int]
    splits: dict[str, SplitCounts]
    notes: Notes

    def get_rows(self) -> list[list[str]]:
        """Returns the table of counts, with its header first."""
        splits = self.splits.values()
        rows = [["boxes (images)", *self.splits]]
        for name in self.class_names:
            counts = [(split.boxes_by_class[name], split.images_by_class[name]) for split in splits]
            if any(box_count for box_count, _ in counts):
                rows.append([name, *(f"{boxes} ({images})" for boxes, images in counts)])
        totals = (f"{split.boxes_by_class.total()} ({split.images})" for split in splits)
        rows.append(["all classes", *totals])
        optional_rows = {
            "masks": [split.masks for split in splits],
            "difficult boxes": [split.difficult for split in splits],
            "crowd regions": [split.crowd for split in splits],
            "images without objects": [split.images_without_objects for split in splits],
        }
        return rows + [[name, *map(str, row)] for name, row in optional_rows.items() if any(row)]

    def __str__(self) -> str:
        lines = [self._format_table()]
        for category, notes in self.notes.items():
            for message, locations in notes.items():
                lines += _format_note(category, message, locations)
        lines.append(f"Wrote {escape_text(self.output)}: {len(self.class_names)} class(es).")
        return "\n".join(lines)

    def _format_table(self) -> str:
        count_columns = (Column(justify="right") for _ in self.splits)
        table = Table.grid(Column(), *count_columns, padding=(0, 3))
        for row in self.get_rows():
            table.add_row(*(Text(escape_text(cell)) for cell in row))
        output = io.StringIO()
        Console(file=output, width=_UNLIMITED_WIDTH, force_jupyter=False).print(table)
        return output.getvalue()


def create_summary(source: LoadedSource, class_ids: Mapping[str, int], output: Path) -> Summary:
    counts: dict[str, SplitCounts] = defaultdict(SplitCounts)
    for sample in source.samples:
        for split in sample.splits:
            counts[split].add_sample(sample)
    splits = {name: counts[name] for name in [*STANDARD_SPLITS, *sorted(counts)] if name in counts}
    notes = source.tree.issues.get_notes()
    return Summary(output, source.format_name, [*class_ids], [*class_ids.values()], splits, notes)


def _format_note(category: str, message: str, locations: list[str]) -> list[str]:
    printed = locations if message == SKIPPED_MESSAGE else locations[:_MAX_PRINTED_LOCATIONS]
    lines = [f"{category}: {message}" + (f" ({len(locations)})" if locations else "")]
    lines += [f"    {location}" for location in printed]
    if len(locations) > len(printed):
        lines.append(f"    and {len(locations) - len(printed)} more, see {MANIFEST_NAME}")
    return lines
