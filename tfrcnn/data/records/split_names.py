"""The names of splits, and their recognition in file and directory names."""

import re

STANDARD_SPLITS = ("train", "val", "trainval", "test")
TRAINING_SPLITS = frozenset({"train", "trainval"})

_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def normalize_split_name(text: str) -> str:
    """Returns the canonical spelling of a split's name: `Valid` is `val`."""
    name = text.strip().lower()
    return _SYNONYMS.get(name, name)


def split_into_words(name: str) -> list[str]:
    """Returns the runs of letters in `name`, each normalized as a split's name."""
    return [normalize_split_name(word) for word in re.findall(r"[^\W\d_]+", name)]


def find_split_word(name: str) -> str | None:
    """Returns the last standard split in a name such as `pascal_train` or `instances_val2017`."""
    words = reversed(split_into_words(name))
    return next((word for word in words if word in STANDARD_SPLITS), None)
