"""Detection in one video file, at constant memory."""

import contextlib
import dataclasses
from collections import Counter, deque
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from tfrcnn.inference.detector import Detector
from tfrcnn.inference.drawings import open_drawing
from tfrcnn.inference.filtering import DetectionFilter
from tfrcnn.inference.json_lines import format_json_line
from tfrcnn.inference.tracking import Tracker
from tfrcnn.inference.video import Frame, VideoReader, VideoWriter, open_video
from tfrcnn.structures.detections import Detections
from tfrcnn.utils.errors import DataError, InputError
from tfrcnn.utils.progress import track_progress


@dataclasses.dataclass
class VideoSummary:
    """The totals of one video.

    Attributes:
        frame_count: the number of frames that were processed.
        detection_counts: the number of detections in all frames, by class name.
        track_count: the number of tracks, or None without tracking.
    """

    frame_count: int = 0
    detection_counts: Counter[str] = dataclasses.field(default_factory=Counter)
    track_count: int | None = None


def detect_in_video(
    detector: Detector,
    path: str,
    detection_filter: DetectionFilter,
    *,
    track: bool,
    json_file: TextIO | None,
    drawing_path: Path | None,
) -> VideoSummary:
    """Writes the results of each frame as they arrive. Raises DataError for a truncated file."""
    summary, writer = VideoSummary(), None
    # `closing` hides an error from the stack, so the frames drawn before it are kept.
    with contextlib.closing(contextlib.ExitStack()) as stack:
        reader = stack.enter_context(open_video(path))
        results = stack.enter_context(contextlib.closing(_detect_in_frames(detector, reader)))
        tracker = Tracker(detection_filter, reader.frame_rate) if track else None
        for frame, candidates in track_progress(results, "Detecting", reader.frame_count):
            detections = (
                tracker.update(candidates) if tracker else detection_filter.apply(candidates)
            )
            if json_file:
                json_file.write(format_json_line(path, detections, summary.frame_count))
            if drawing_path:
                if writer is None:
                    file = stack.enter_context(open_drawing(drawing_path))
                    writer = VideoWriter(file, reader.frame_rate)
                    stack.callback(writer.close)
                writer.write(Frame(np.asarray(detections.draw(frame.rgb)), frame.seconds))
            summary.frame_count += 1
            summary.detection_counts.update(detections.labels)
    summary.track_count = tracker.track_count if tracker else None
    return summary


def _detect_in_frames(
    detector: Detector, reader: VideoReader
) -> Generator[tuple[Frame, Detections]]:
    pending_frames: deque[Frame] = deque()

    def read_frames() -> Iterator[np.ndarray]:
        for frame in reader:
            pending_frames.append(frame)
            yield frame.rgb

    for outcome in detector.attempt(read_frames()):
        if isinstance(outcome, InputError):
            raise DataError(f"{reader.name}: {outcome}")
        yield pending_frames.popleft(), outcome[1]
