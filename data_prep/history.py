"""What a rerun keeps of the records that it replaces: the class ids and the drawn splits."""

import contextlib
import re
from pathlib import Path

from data_prep.output import read_previous_manifest
from tfrcnn.data.records import schema
from tfrcnn.data.records.label_map import LABEL_MAP_NAME, read_label_map
from tfrcnn.data.records.manifest import Manifest, SplitDraw
from tfrcnn.data.records.tfrecord import RecordFile
from tfrcnn.utils.errors import DataError

# Manifests without `split_draw` have its values in a note.
_DRAW_NOTE = re.compile(r"--seed (-?\d+) and --val_share ([\d.e-]+)")


def read_previous_class_ids(output: Path) -> dict[str, int]:
    """Returns the ids by name. The label map takes precedence, since a user may have edited it."""
    if not (manifest := read_previous_manifest(output)):
        return {}
    names_by_id = {}
    with contextlib.suppress(DataError, OSError):  # a rerun restores a lost label map
        names_by_id = read_label_map(output / LABEL_MAP_NAME)
    reserved_ids = manifest.get_class_ids()
    unclaimed_ids = {
        name: class_id for name, class_id in reserved_ids.items() if class_id not in names_by_id
    }
    return unclaimed_ids | {name: class_id for class_id, name in names_by_id.items()}


def read_previous_draw(output: Path) -> SplitDraw | None:
    """Returns the options with which the earlier run drew its splits, if it drew any."""
    manifest = read_previous_manifest(output)
    return (manifest.split_draw or _parse_draw_note(manifest)) if manifest else None


def read_previous_splits(output: Path) -> dict[str, str]:
    """Returns "train" or "val" by image digest and by file name."""
    manifest = read_previous_manifest(output)
    splits: dict[str, str] = {}
    for name in ("val", "train"):  # an image in both was trained on
        for shard in manifest.splits[name].shards if manifest and name in manifest.splits else []:
            # A rerun replaces a lost shard.
            with contextlib.suppress(DataError, OSError, ValueError):
                for _, record in RecordFile(str(output / shard.name)).scan():
                    fields = schema.parse_example(record)
                    digest = schema.compute_image_hash(fields.encoded)
                    splits[fields.filename] = splits[digest] = name
    return splits


def _parse_draw_note(manifest: Manifest) -> SplitDraw | None:
    match = _DRAW_NOTE.search(" ".join(manifest.notes.get("Note", {})))
    return SplitDraw(seed=int(match[1]), val_share=float(match[2])) if match else None
