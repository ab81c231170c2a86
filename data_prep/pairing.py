"""Finds the image of each annotation.

Names are matched loosely, because data sets get moved and renamed. A file of the right name that
belongs to another part of the data set is a homonym, and counts as a missing image.
"""

import functools
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from data_prep.issues import Category
from data_prep.paths import (
    PathIndex,
    count_common_prefix,
    fold_name,
    get_base_name,
    get_scope,
    remove_image_suffix,
    select_preferred,
    split_path,
)
from data_prep.sample import MissingImage
from data_prep.source_tree import SourceTree
from tfrcnn.data.images.discovery import has_image_suffix
from tfrcnn.data.records.split_names import find_split_word

type Scope = tuple[str, ...]


class ImageMatcher:
    """Matches annotations with the images of `tree`."""

    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree
        self._get_directory_scope = functools.cache(get_scope)
        self._image_scopes = set(map(self._get_scope, tree.images))
        self._image_scope_names = {name for scope in self._image_scopes for name in scope}
        self._image_splits = set(map(tree.get_directory_split, tree.images))

    def match_files(self, declared_names: Mapping[Path, str]) -> dict[Path, Path | MissingImage]:
        """Matches annotation files that describe one image each.

        An image in the same scope takes precedence over one elsewhere, and the annotation file's
        own name over the name that it declares.

        Args:
            declared_names: the image name in each annotation file, or "" if there is none.
        """
        matches: dict[Path, Path | MissingImage] = {}
        homonyms: dict[Path, Path] = {}
        annotation_scopes = set(map(self._get_scope, declared_names))
        for same_scope, by_declared_name in itertools.product((True, False), (False, True)):
            unmatched = [path for path in declared_names if path not in matches]
            if not unmatched:
                break
            index = self._index_by_stem({*matches.values(), *declared_names}, same_scope)
            claims: dict[Path, list[Path]] = defaultdict(list)
            for path in unmatched:
                declared_name = get_base_name(declared_names[path])
                name = declared_name if by_declared_name else path.stem
                scope = self._get_scope(path) if same_scope else ()
                candidates = []
                for image in _look_up_stem(index, scope, name):
                    if self._is_foreign_to_file(image, path, annotation_scopes):
                        homonyms[path] = image
                    else:
                        candidates.append(image)
                candidates = _select_closest(candidates, path, name, declared_name)
                if len(candidates) == 1:
                    claims[candidates[0]].append(path)
                elif candidates:
                    cause = f"matches {_join_paths(candidates)}. Rename or remove one."
                    matches[path] = self._create_missing_image(path, f"{path}: {cause}")
            matches |= self._resolve_claims(claims, declared_names, by_declared_name)

        for path in declared_names.keys() - matches.keys():
            hint = _format_hint(homonyms.get(path), f"Add one named like {path.stem}.jpg.")
            matches[path] = self._create_missing_image(path, f"{path}: no image for it. {hint}")
        return matches

    def match_names(
        self, annotation: Path, names: Iterable[str], split: str | None
    ) -> dict[str, Path | MissingImage]:
        """Matches the image names or paths in one annotation file, which describes `split`."""
        scopes = {name: self._get_directory_scope(tuple(split_path(name)[:-1])) for name in names}
        declared_directories = {directory for scope in scopes.values() for directory in scope}
        matches: dict[str, Path | MissingImage] = {}
        for name, scope in scopes.items():
            if image := self._find_relative(annotation, name):
                matches[name] = image
                continue
            candidates = self._find_by_name(name, annotation, split)
            if len(candidates) != 1:
                cause = f"{len(candidates)} files of that name are under {self._tree.root}."
                hint = "Expected one."
            elif self._is_foreign_to_name(
                candidates[0], annotation, split, scope, declared_directories
            ):
                cause, hint = "no such file.", _format_hint(candidates[0], "")
            else:
                matches[name] = candidates[0]
                continue
            filename = "/".join(split_path(name))
            matches[name] = MissingImage(filename, f"{annotation}, image {name}: {cause} {hint}")
        return matches

    def _find_relative(self, annotation: Path, name: str) -> Path | None:
        """Returns the file that `name` denotes relative to the annotation file, if it exists."""
        directory = self._tree.get_directory(annotation)
        path = self._tree.root / os.path.normpath(Path(*directory, name.replace("\\", "/")))
        return path if self._tree.has_file(path) else None

    @functools.cached_property
    def _name_index(self) -> PathIndex:
        paths = self._tree.image_candidates
        return PathIndex((self._tree.get_relative_name(path), path) for path in paths)

    @functools.cached_property
    def _stem_index(self) -> PathIndex:
        names = map(self._tree.get_relative_name, self._tree.images)
        return PathIndex(zip(map(remove_image_suffix, names), self._tree.images, strict=True))

    def _get_scope(self, path: Path) -> Scope:
        return self._get_directory_scope(self._tree.get_directory(path))

    def _index_by_stem(self, excluded: set[object], by_scope: bool) -> dict[Scope, list[Path]]:
        index = defaultdict(list)
        for image in self._tree.image_candidates:
            if image not in excluded:
                scope = self._get_scope(image) if by_scope else ()
                index[*scope, fold_name(image.stem)].append(image)
        return index

    def _resolve_claims(
        self, claims: Mapping[Path, list[Path]], names: Mapping[Path, str], by_declared_name: bool
    ) -> dict[Path, Path | MissingImage]:
        matches: dict[Path, Path | MissingImage] = {}
        for image, paths in claims.items():
            if len(paths) > 1:
                message = f"{image}: labeled by {_join_paths(paths)}. Keep one."
                matches |= {path: self._create_missing_image(path, message) for path in paths}
                continue
            [path] = paths
            matches[path] = image
            if by_declared_name:
                message = "found the image by the name in the annotation, not by the file's own"
                self._tree.issues.add_note(Category.REPAIRED, message, path)
            elif names[path] and get_base_name(names[path]) != image.name:
                self._tree.issues.add_note(Category.REPAIRED, "ignored a stale image name", path)
        return matches

    def _find_by_name(self, name: str, annotation: Path, split: str | None) -> list[Path]:
        annotation_scope = self._get_scope(annotation)
        return select_preferred(
            self._name_index.find(name) or self._stem_index.find(name),
            lambda image: (
                image.name == get_base_name(name),
                count_common_prefix(self._get_scope(image), annotation_scope),
                image.parent.name in annotation.stem,
                self._tree.get_directory_split(image) == split,
                self._tree.get_relative_name(image) == name,
            ),
        )

    def _is_foreign_to_file(
        self, image: Path, annotation: Path, annotation_scopes: set[Scope]
    ) -> bool:
        """True if `image` is in another split, or either scope has counterparts of its own."""
        image_scope, scope = self._get_scope(image), self._get_scope(annotation)
        if _is_nested(image_scope, scope):
            return False
        return (
            _are_different(*map(self._tree.get_directory_split, (image, annotation)))
            or scope in self._image_scopes
            or image_scope in annotation_scopes
        )

    def _is_foreign_to_name(
        self,
        image: Path,
        annotation: Path,
        split: str | None,
        declared_scope: Scope,
        declared_directories: set[str],
    ) -> bool:
        """True if `image` is not where the name points, and a stale path does not explain it."""
        image_scope, annotation_scope = self._get_scope(image), self._get_scope(annotation)
        pairs = itertools.zip_longest(declared_scope[::-1], image_scope[::-1], fillvalue="")
        declared, actual = next((pair for pair in pairs if pair[0] != pair[1]), ("", ""))
        if declared and declared not in image_scope:
            if declared in self._image_scope_names or actual in declared_directories - {
                *declared_scope
            }:
                return True
            if actual and _remove_digits(declared) == _remove_digits(actual):  # batch_1, batch_2
                return True
            if _are_different(find_split_word(declared), find_split_word(actual)):
                return True
        if declared_scope and declared_scope[-1] in image_scope:
            return False
        if _are_different(split, self._tree.get_directory_split(image)):
            return split in self._image_splits
        has_own_images = annotation_scope in self._image_scopes
        return has_own_images and not _is_nested(image_scope, annotation_scope)

    def _create_missing_image(self, annotation: Path, error_message: str) -> MissingImage:
        directories = [name for name in self._tree.get_directory(annotation) if get_scope([name])]
        return MissingImage("/".join([*directories, annotation.stem]), error_message)


def _look_up_stem(index: Mapping[Scope, list[Path]], scope: Scope, name: str) -> list[Path]:
    """`name` may include the image's suffix, as in `a.jpg.xml`."""
    keys = ((*scope, fold_name(stem)) for stem in (name, remove_image_suffix(name)))
    return next((index[key] for key in keys if key in index), [])


def _select_closest(images: list[Path], path: Path, name: str, declared_name: str) -> list[Path]:
    return select_preferred(
        images,
        lambda image: (
            has_image_suffix(image),
            name in (image.stem, image.name),
            image.parent.name == path.parent.name,
            image.name in (name, declared_name),
        ),
    )


def _is_nested(scope1: Scope, scope2: Scope) -> bool:
    return count_common_prefix(scope1, scope2) == min(len(scope1), len(scope2))


def _are_different(split1: str | None, split2: str | None) -> bool:
    return len({split1, split2} - {None, "trainval"}) == 2


def _remove_digits(name: str) -> str:
    return re.sub(r"\d", "", name)


def _format_hint(homonym: Path | None, default: str) -> str:
    if homonym is None:
        return default
    return f"{homonym} has its name, but is in another part of the data set. Move it if needed."


def _join_paths(paths: list[Path]) -> str:
    return " and ".join(map(str, paths))
