"""The directory of records. It changes atomically, and only in the files of its manifest."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from tfrcnn.data.records.label_map import LABEL_MAP_NAME, format_label_map
from tfrcnn.data.records.manifest import MANIFEST_NAME, Manifest, Split, read_manifest
from tfrcnn.utils.errors import InputError
from tfrcnn.utils.outputs import write_atomically

_STAGING_SUFFIX = ".tfrcnn-partial"


def check_replaceable(output: Path, splits: Iterable[Split] = ()) -> None:
    """Raises InputError if writing `splits` would replace a file that is not in the manifest."""
    for name in sorted(_list_files(splits) - _list_own_files(output)):
        if os.path.lexists(output / name):
            raise InputError(
                f"{output / name} was not written by `tfrcnn prepare` and would be replaced. "
                "Set --output to another directory."
            )


@contextlib.contextmanager
def open_staging_directory(output: Path) -> Iterator[Path]:
    """Yields an empty, hidden directory on the file system of `output`, and locks `output`."""
    sibling = output.parent / f".{output.name}{_STAGING_SUFFIX}"
    hidden_directory = output / _STAGING_SUFFIX if output.exists() else sibling
    hidden_directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(hidden_directory / "lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{output}: another run is writing there. Wait for it.") from None
    try:
        staging_directory = hidden_directory / "new"
        shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed run
        staging_directory.mkdir()
        yield staging_directory
    except OSError as error:
        raise InputError(f"could not write {output}: {error}. Fix that, then run again.") from None
    finally:
        shutil.rmtree(hidden_directory, ignore_errors=True)
        lock.release()


def publish_records(staging_directory: Path, output: Path, manifest: Manifest) -> None:
    """Adds the label map to the staged shards, and moves them to `output`, the manifest last."""
    ids_by_name = manifest.get_class_ids()
    label_map = format_label_map(manifest.classes, [ids_by_name[name] for name in manifest.classes])
    write_atomically(staging_directory / LABEL_MAP_NAME, label_map)
    if not output.exists():
        _write_manifest(manifest, staging_directory)
        staging_directory.rename(output)
        return

    check_replaceable(output, manifest.splits.values())
    old_names, new_names = _list_own_files(output), _list_files(manifest.splits.values())
    # If the run is killed from here on, readers refuse the directory and a rerun knows its files.
    _write_manifest(
        manifest.model_copy(update={"replacing": sorted(old_names | new_names)}), output
    )
    for name in new_names:
        (staging_directory / name).replace(output / name)
    for name in (old_names - new_names) & set(os.listdir(output)):
        (output / name).unlink()
    _write_manifest(manifest, output)


def read_previous_manifest(output: Path) -> Manifest | None:
    return read_manifest(output) if (output / MANIFEST_NAME).exists() else None


def _list_own_files(output: Path) -> set[str]:
    manifest = read_previous_manifest(output)
    return {*_list_files(manifest.splits.values()), *manifest.replacing} if manifest else set()


def _list_files(splits: Iterable[Split]) -> set[str]:
    return {LABEL_MAP_NAME, *(shard.name for split in splits for shard in split.shards)}


def _write_manifest(manifest: Manifest, directory: Path) -> None:
    text = manifest.model_dump_json(indent=1, exclude_defaults=True)
    write_atomically(directory / MANIFEST_NAME, text)
