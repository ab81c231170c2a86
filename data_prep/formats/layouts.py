"""The two ways to store annotations: one file per image, or one file for many images."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from data_prep.issues import UNLISTED_MESSAGE, Category
from data_prep.pairing import ImageMatcher
from data_prep.paths import get_base_name, remove_image_suffix
from data_prep.sample import LabeledObject, MissingImage, Sample, Size
from data_prep.source_tree import SourceTree
from data_prep.splitting.layout import find_file_splits
from data_prep.splitting.lists import read_split_lists
from tfrcnn.utils.progress import track_progress


class ImageEntry(NamedTuple):
    """What an annotation file declares about one image."""

    name: str
    size: Size | None
    objects: list[LabeledObject]


def read_per_image_files(
    paths: Sequence[Path], tree: SourceTree, read_entry: Callable[[Path], ImageEntry]
) -> dict[Path, Sample]:
    """Returns the sample of each valid file. Its splits come from lists or directory names."""
    listed_splits = read_split_lists(tree, paths)
    entries = {}
    for path in track_progress(paths, "Reading annotations"):
        if listed_splits.get(path) == []:
            tree.issues.add_note(Category.LEFT_OUT, UNLISTED_MESSAGE, path)
            continue
        with tree.issues.collect_errors(
            listed_splits.get(path) or list_directory_splits(tree, path)
        ):
            entries[path] = read_entry(path)

    images = ImageMatcher(tree).match_files({path: entry.name for path, entry in entries.items()})
    samples = {}
    for path, entry in entries.items():
        splits = listed_splits.get(path) or list_directory_splits(tree, path, images[path])
        samples[path] = Sample(str(path), images[path], entry.objects, entry.size, splits)
    return samples


def list_directory_splits(tree: SourceTree, *paths: Path | MissingImage) -> list[str]:
    """Returns the split of the first of `paths` that is in a split's directory, if any is."""
    splits = (tree.get_directory_split(path) for path in paths if isinstance(path, Path))
    return list(filter(None, splits))[:1]


class SampleBuilder:
    """Creates the samples of annotation files that describe many images.

    Args:
        paths: all annotation files, whose names may indicate splits.
        tree: the source.
    """

    def __init__(self, paths: Sequence[Path], tree: SourceTree) -> None:
        self._tree = tree
        self._matcher = ImageMatcher(tree)
        self._file_splits = find_file_splits(paths)

    def get_splits(self, path: Path) -> list[str]:
        split = self._file_splits[path]
        return [split] if split else list_directory_splits(self._tree, path)

    def create_samples[Item](
        self,
        path: Path,
        named_items: Iterable[tuple[str, Item]],
        parse_item: Callable[[Item, str], tuple[Size | None, list[LabeledObject]]],
    ) -> Iterator[tuple[Item, Sample]]:
        """Yields each valid item with its sample. An error affects only its own image.

        Args:
            path: the annotation file.
            named_items: each image's name, with the format's data about that image.
            parse_item: takes an item and its location, and returns the size and the objects.
        """
        named_items = list(named_items)
        names = [name for name, _ in named_items]
        splits = self.get_splits(path)
        if [remove_image_suffix(get_base_name(name)) for name in names] == [path.stem]:
            splits = list_directory_splits(self._tree, path)  # it is named after its image
        images = self._matcher.match_names(path, names, splits[0] if splits else None)
        for name, item in named_items:
            location = f"{path}, image {name}"
            image_splits = [*splits] or list_directory_splits(self._tree, images[name])
            with self._tree.issues.collect_errors(image_splits):
                size, objects = parse_item(item, location)
                yield item, Sample(location, images[name], objects, size, image_splits)
