"""The official PASCAL VOC archives."""

import logging
import os
import shutil
import tarfile
from pathlib import Path

import pooch
from rich.progress import Progress

from data_prep.output import open_staging_directory
from tfrcnn.utils.errors import DataError
from tfrcnn.utils.progress import create_progress

logger = logging.getLogger(__name__)

_BASE_URL = "https://thor.robots.ox.ac.uk/pascal/VOC"
# The URL and SHA-256 of each archive. The checksums are those that TensorFlow Datasets lists.
ARCHIVES = {
    "voc2007": {
        f"{_BASE_URL}/voc2007/VOCtrainval_06-Nov-2007.tar": (
            "7d8cd951101b0957ddfd7a530bdc8a94f06121cfc1e511bb5937e973020c7508"
        ),
        f"{_BASE_URL}/voc2007/VOCtest_06-Nov-2007.tar": (
            "6836888e2e01dca84577a849d339fa4f73e1e4f135d312430c4856b5609b4892"
        ),
    },
    "voc2012": {
        f"{_BASE_URL}/voc2012/VOCtrainval_11-May-2012.tar": (
            "e14f763270cf193d0b5f74b169f44157a4b0c6efa708f4dd0ff78ee691763bcb"
        ),
    },
}
_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 1 << 20


def download_dataset(name: str, cache_directory: Path | None) -> Path:
    """Returns the unpacked data set. An archive that is in the cache is not downloaded."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache_directory = (cache_directory or user_cache / "tfrcnn").absolute()
    dataset_directory = cache_directory / name
    if dataset_directory.exists():
        logger.info("Using %s", dataset_directory)
        return dataset_directory
    with open_staging_directory(dataset_directory) as staging_directory:
        for url, checksum in ARCHIVES[name].items():
            _retrieve(url, checksum, cache_directory / url.rpartition("/")[2], staging_directory)
        staging_directory.rename(dataset_directory)
    return dataset_directory


class _DownloadProgress:
    """Adapts a progress display to the part of tqdm's interface that pooch calls."""

    def __init__(self, progress: Progress, description: str) -> None:
        self.total: int | None = None
        self._progress = progress
        self._task = progress.add_task(description)

    def update(self, byte_count: int) -> None:
        self._progress.update(self._task, total=self.total, advance=byte_count)

    def reset(self) -> None:
        self._progress.reset(self._task)

    def close(self) -> None:
        self._progress.stop_task(self._task)


def _retrieve(url: str, checksum: str, archive: Path, extraction_directory: Path) -> None:
    hint = f"Try again, or put a copy from a mirror at {archive}."
    try:
        with create_progress() as progress:
            downloader = pooch.HTTPDownloader(
                _DownloadProgress(progress, archive.name), _CHUNK_BYTES, timeout=_TIMEOUT_SECONDS
            )
            pooch.retrieve(url, checksum, archive.name, archive.parent, downloader=downloader)
    except ValueError:
        raise DataError(f"{url}: wrong checksum. {hint}") from None
    except OSError as error:
        raise DataError(f"{url}: download failed ({error}). {hint}") from None
    logger.info("Unpacking %s", archive)
    try:
        # The filter refuses devices, and paths and links that lead out of the directory.
        shutil.unpack_archive(archive, extraction_directory, "tar", filter="data")
    except (tarfile.TarError, shutil.ReadError) as error:
        raise DataError(f"{archive}: cannot be unpacked safely ({error}). Delete it.") from None
