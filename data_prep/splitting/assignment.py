"""Draws a split for the images that have none, and finds overlaps between splits."""

import hashlib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from data_prep.issues import Category, IssueLog
from data_prep.sample import Sample
from tfrcnn.data.records.split_names import TRAINING_SPLITS

_CVAT_UNASSIGNED = "default"
_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9a-zA-Z]{16,}\.\w+$")  # STEM_jpg.rf.HASH.jpg
_UNSAFE_IN_FILE_NAME = re.compile(r"^\.|[/\\\x00-\x1f\ud800-\udfff]")


class ImageIdentity(NamedTuple):
    filename: str
    digest: str

    @property
    def original_name(self) -> str | None:
        """The name of the image that Roboflow made this augmented copy from."""
        match = _ROBOFLOW_COPY.search(self.filename)
        return match[1] if match else None


def clean_splits(samples: list[Sample], issues: IssueLog) -> list[Sample]:
    """Returns the samples that take part, each image once per split.

    If a training split is given, the samples outside all splits are left out. Otherwise they
    remain without a split.
    """
    for sample in samples:
        sample.splits = [_UNSAFE_IN_FILE_NAME.sub("_", split) for split in sample.splits]
    given_splits = {split for sample in samples for split in sample.splits}
    unassigned = [sample.location for sample in samples if not sample.splits]
    # A lone directory `train` among others is more likely a class than a split.
    if given_splits == {_CVAT_UNASSIGNED} or (given_splits == {"train"} and unassigned):
        issues.add_note(Category.NOTE, f"{given_splits.pop()!r} alone was not taken as a split")
        for sample in samples:
            sample.splits = []
    elif unassigned and given_splits & TRAINING_SPLITS:
        issues.add_note(Category.LEFT_OUT, "annotations outside the given splits", *unassigned)
        samples = [sample for sample in samples if sample.splits]

    unique_samples: dict[tuple[object, ...], Sample] = {}
    for sample in samples:
        first = unique_samples.setdefault((sample.image, *sample.splits), sample)
        if first is not sample:
            message = f"{sample.location}: {first.location} labels it too. Keep one."
            issues.add_error(message, sample.splits)
    return list(unique_samples.values())


def draw_splits(
    images: Sequence[ImageIdentity],
    val_fraction: float,
    seed: int,
    previous_splits: Mapping[str, str],
) -> list[str]:
    """Returns "train" or "val" for each image.

    The draw depends on the image and the seed alone, so an image keeps its split when others are
    added. Identical files, and augmented copies of one image, get the same split.

    Args:
        images: the images without a split.
        val_fraction: the probability of "val". If it is above 0, neither split stays empty.
        seed: selects the draw.
        previous_splits: splits that take precedence, by digest or by file name.
    """
    groups = _group_copies(images)
    draws = {key: _hash_to_unit_interval(f"{seed} {key}") for key in groups}
    kept_splits: dict[str, str] = {}
    for key, image in zip(groups, images, strict=True):
        split = previous_splits.get(image.digest) or previous_splits.get(image.filename)
        if split and kept_splits.get(key) != "train":
            kept_splits[key] = split

    new_keys = sorted(draws.keys() - kept_splits.keys(), key=draws.__getitem__)
    splits = {key: "val" if draws[key] < val_fraction else "train" for key in new_keys}
    splits |= kept_splits
    if new_keys and val_fraction and "val" not in splits.values():
        splits[new_keys[0]] = "val"
    if new_keys and "train" not in splits.values():
        splits[new_keys[-1]] = "train"
    return [splits[key] for key in groups]


def report_overlaps(images: Mapping[Sample, ImageIdentity], issues: IssueLog) -> None:
    """Compares contents, so that a copy under another name is found too."""
    samples_by_split = defaultdict(list)
    for sample in images:
        for split in sample.splits:
            samples_by_split[split].append(sample)
    groups = dict(zip(images, _group_copies(images.values()), strict=True))
    for split1, split2 in itertools.combinations(sorted(samples_by_split), 2):
        keys = {groups[sample] for sample in samples_by_split[split1]}
        shared = [sample.image for sample in samples_by_split[split2] if groups[sample] in keys]
        overlap = f"{split1} and {split2} overlap"
        if shared and {split1, split2} in ({"train", "trainval"}, {"trainval", "val"}):
            issues.add_note(Category.NOTE, f"{overlap} in {len(shared)} images, as usual")
        elif shared:
            message = f"{overlap}: do not train on one and evaluate on the other"
            issues.add_note(Category.CHECK, message, *shared)


def format_split_counts(splits: Iterable[str]) -> str:
    return " and ".join(f"{count} to {split}" for split, count in sorted(Counter(splits).items()))


def _group_copies(images: Iterable[ImageIdentity]) -> list[str]:
    """Returns a key for each image that is equal for identical files and augmented copies."""
    images = list(images)
    parents: dict[str, str] = {}

    def find_root(key: str) -> str:
        while key in parents:
            key = parents[key]
        return key

    for image in images:
        if name := image.original_name:
            # "/" sorts before any digest, so the root is a name, which new copies do not change.
            root, other = sorted([find_root(f"/{name}"), find_root(image.digest)])
            if root != other:
                parents[other] = root
    return [find_root(image.digest) for image in images]


def _hash_to_unit_interval(text: str) -> float:
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:6]) / 2**48
