"""The errors in a source, which stop a run, and the notes for its summary."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from tfrcnn.utils.errors import DataError, InputError
from tfrcnn.utils.text import escape_text

INVALID_MASK_MESSAGE = "invalid masks, whose boxes were kept"
SKIPPED_MESSAGE = "invalid, skipped by --skip_bad"
UNLABELED_MESSAGE = "images without an annotation"
UNLISTED_MESSAGE = "annotations that are in no split list"

type Notes = dict[str, dict[str, list[str]]]  # category -> message -> locations


class Category(StrEnum):
    REPAIRED = "Repaired"
    LEFT_OUT = "Left out"
    CHECK = "Check"
    NOTE = "Note"


class SourceError(NamedTuple):
    message: str
    splits: Sequence[str]  # those that it affects; empty if unknown
    is_missing_annotation: bool


class IssueLog:
    """Collects all issues, so that one run reports them together.

    Args:
        rewrite_paths: replaces temporary paths in a text by those that the user knows.
    """

    def __init__(self, rewrite_paths: Callable[[str], str] = str) -> None:
        self.errors: list[SourceError] = []
        self._rewrite_paths = rewrite_paths
        self._notes: dict[Category, dict[str, list[str]]] = defaultdict(dict)

    def add_note(self, category: Category, message: str, *locations: object) -> None:
        known_locations = self._notes[category].setdefault(self._format(message), [])
        known_locations.extend(map(self._format, locations))

    def add_error(
        self, message: str, splits: Sequence[str] = (), is_missing_annotation: bool = False
    ) -> None:
        self.errors.append(SourceError(self._format(message), splits, is_missing_annotation))

    @contextlib.contextmanager
    def collect_errors(self, splits: Sequence[str] = ()) -> Iterator[None]:
        """Exits the block at invalid input, and records the error instead of raising it."""
        try:
            yield
        except (InputError, OSError) as error:
            self.add_error(str(error), splits)

    def skip_errors(self) -> None:
        """Turns the errors into a note."""
        if self.errors:
            messages = sorted(error.message for error in self.errors)
            self.add_note(Category.LEFT_OUT, SKIPPED_MESSAGE, *messages)
            self.errors = []

    def get_notes(self) -> Notes:
        return {
            category.value: {
                message: list(dict.fromkeys(locations))
                for message, locations in self._notes[category].items()
            }
            for category in Category
            if category in self._notes
        }

    def _format(self, text: object) -> str:
        return escape_text(self._rewrite_paths(str(text)))


def raise_errors(errors: Sequence[SourceError], hint: str) -> None:
    """Raises one DataError that lists all `errors`, if there are any."""
    if messages := sorted({error.message for error in errors}):
        lines = "".join(f"\n  {message}" for message in messages)
        raise DataError(f"{len(messages)} error(s) in the source:{lines}\n{hint}")
