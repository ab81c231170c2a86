"""The file of `detect --json`: one line for each image or video frame."""

import json
import re
from pathlib import Path
from typing import TextIO

from tfrcnn.structures.detections import Detections

# Matches the start of such a file.
JSON_LINES_HEADER = re.compile(
    rb'\{"image": ".*?", ("frame": \d+, )?"width": \d+, "height": \d+, "detections": \['
)


def open_json_lines(path: Path) -> TextIO:
    """Opens the file line-buffered, so that an interrupted run keeps its results."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("w", encoding="utf-8", buffering=1)


def format_json_line(path: str, detections: Detections, frame_index: int | None = None) -> str:
    frame = {} if frame_index is None else {"frame": frame_index}
    content = {"image": path, **frame, **detections.to_dict()}
    line = json.dumps(content, ensure_ascii=False)
    # Undecodable file names and Unicode's line separators need JSON's escapes.
    return (line if line.isprintable() else json.dumps(content)) + "\n"
