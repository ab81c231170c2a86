"""Times `tfrcnn prepare` on a VOC directory and on a larger set made of links to it.

Usage: python benchmarks/prepare_speed.py VOC_DIRECTORY [COPIES]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tfrcnn.data.records.manifest import read_manifest


def time_prepare(source: Path, output: Path) -> None:
    """Times the whole command, start-up included."""
    command = [
        sys.executable,
        "-m",
        "tfrcnn.cli.prepare",
        f"--source={source}",
        f"--output={output}",
    ]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit("prepare failed")
    splits = read_manifest(output).splits
    images = sum(split.images for name, split in splits.items() if name != "trainval")
    print(
        f"{images:,} images in {seconds:.1f} s: {images / seconds:.0f} images/s, "
        f"{(usage.ru_utime + usage.ru_stime) / seconds:.2f} cores busy, "
        f"peak memory {usage.ru_maxrss / 1024:.0f} MiB"
    )


def main(source: str, copies: str = "10") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        time_prepare(Path(source), Path(scratch, "records"))
        large = Path(scratch, "large")
        large.mkdir()
        for index in range(int(copies)):
            (large / f"copy{index}").symlink_to(Path(source).resolve())
        time_prepare(large, Path(scratch, "large_records"))


if __name__ == "__main__":
    main(*sys.argv[1:])
