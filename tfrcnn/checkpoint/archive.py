"""Named arrays and JSON metadata in one checksummed .npz file, which is written atomically."""

import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrcnn.utils.errors import InputError
from tfrcnn.utils.outputs import open_atomically

# Version 1 lacks "class_ids", "trained_images", "custom_parts" and some config keys.
FORMAT_VERSION = 2
METADATA_FILE = "facts.json"


class CorruptArchiveError(InputError):
    pass


def write_archive(path: str, arrays: Mapping[str, Any], metadata: Mapping[str, Any]) -> None:
    """Writes one array at a time. `arrays` may hold variables."""
    with open_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(METADATA_FILE, json.dumps({**metadata, "format_version": FORMAT_VERSION}))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.asarray(array), allow_pickle=False)


def read_archive(path: str, with_arrays: bool = True) -> tuple[dict[str, np.ndarray], Any]:
    """Returns the arrays by name, and the metadata."""
    try:
        with tf.io.gfile.GFile(path, "rb") as file, zipfile.ZipFile(file) as archive:
            metadata = json.loads(archive.read(METADATA_FILE))
            if metadata["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer tfrcnn. Upgrade to read it.")
            names = [name for name in archive.namelist() if with_arrays and name != METADATA_FILE]
            return {
                os.path.splitext(name)[0]: np.lib.format.read_array(archive.open(name))
                for name in names
            }, metadata
    except (zipfile.BadZipFile, tf.errors.OpError, LookupError, ValueError, EOFError) as error:
        raise CorruptArchiveError(f"{path} is corrupt ({error}). Restore it from a copy.") from None
