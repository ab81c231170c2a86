"""Finds class names that are likely typos, and classes that cannot be learned."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from data_prep.issues import Category, IssueLog
from data_prep.paths import count_common_prefix
from data_prep.sample import Sample
from tfrcnn.data.records.split_names import TRAINING_SPLITS
from tfrcnn.utils.text import get_match_key

_MIN_WORD_LENGTH = 5  # shorter words that differ in one letter are usually distinct: cat, car
_MIN_FREQUENCY_RATIO = 2  # a typo is rarer than the intended name


def report_typos(samples: list[Sample], issues: IssueLog) -> None:
    locations = defaultdict(list)
    for sample in samples:
        for labeled in sample.objects:
            locations[labeled.name].append(sample.location)
    typos = find_typos({name: len(occurrences) for name, occurrences in locations.items()})
    for typo, name in typos.items():
        message = f"class {typo!r} looks like a typo of {name!r}"
        issues.add_note(Category.CHECK, message, *locations[typo])


def report_unused_classes(samples: list[Sample], names: Sequence[str], issues: IssueLog) -> None:
    used_names = collect_class_names(samples)
    if unused_names := [name for name in names if name not in used_names]:
        issues.add_note(Category.NOTE, "classes without any box", *unused_names)
    training_samples = [sample for sample in samples if TRAINING_SPLITS & set(sample.splits)]
    if training_samples and (untrained := used_names - collect_class_names(training_samples)):
        issues.add_note(Category.CHECK, "classes with no box to train on", *sorted(untrained))


def collect_class_names(samples: Iterable[Sample]) -> set[str]:
    return {labeled.name for sample in samples for labeled in sample.objects}


def find_typos(counts: Mapping[str, int]) -> dict[str, str]:
    """Returns each likely typo with the intended name, given the number of boxes per name.

    A typo differs in letter case or separators, or by one edit. A name that is one edit from
    several others belongs to a systematic naming scheme instead.
    """
    names_by_key: dict[str, str] = {}
    typos = {}
    for name in sorted(counts, key=lambda name: (counts[name], name), reverse=True):
        if (intended := names_by_key.setdefault(get_match_key(name), name)) != name:
            typos[name] = intended

    for name, neighbors in _find_neighbors(list(names_by_key.values())).items():
        if len(neighbors) != 1 or neighbors[0] in typos:
            continue
        [intended] = neighbors
        if _is_transposition(name, intended):
            is_typo = counts[name] <= counts[intended]
        else:
            is_rare = _MIN_FREQUENCY_RATIO * counts[name] <= counts[intended]
            is_typo = is_rare and _get_edited_word_length(name, intended) >= _MIN_WORD_LENGTH
        if is_typo and re.findall(r"\d", name) == re.findall(r"\d", intended):
            typos[name] = intended
    return typos


def _find_neighbors(names: list[str]) -> dict[str, list[str]]:
    """Returns the names one edit from each name. Such a pair shares a deletion variant."""
    variants = {name: _list_deletions(name.casefold()) for name in names}
    names_by_variant = defaultdict(set)
    for name in names:
        for variant in variants[name]:
            names_by_variant[variant].add(name)
    neighbors = {}
    for name in names:
        candidates = set().union(*(names_by_variant[variant] for variant in variants[name]))
        neighbors[name] = [
            other
            for other in candidates - {name}
            if max(map(len, _get_difference(name, other))) <= 1 or _is_transposition(name, other)
        ]
    return neighbors


def _list_deletions(text: str) -> set[str]:
    return {text[:index] + text[index + 1 :] for index in range(len(text) + 1)}


def _get_difference(name1: str, name2: str) -> list[str]:
    """Returns what remains of each name without the common prefix and suffix."""
    texts = [name1.casefold(), name2.casefold()]
    for _ in range(2):  # the prefix, then the reversed suffix
        length = count_common_prefix(*texts)
        texts = [text[length:][::-1] for text in texts]
    return texts


def _is_transposition(name1: str, name2: str) -> bool:
    part1, part2 = _get_difference(name1, name2)
    return len(name1) > len(part1) == 2 and part1 == part2[::-1]


def _get_edited_word_length(name1: str, name2: str) -> int:
    words1, words2 = (set(re.split(r"[\s_-]+", name.casefold())) for name in (name1, name2))
    return max(map(len, words1 ^ words2), default=0)
