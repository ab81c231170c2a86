"""Reading and writing video files with PyAV."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import IO, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from tfrcnn.data.images.pil_io import UPRIGHT, apply_exif_orientation
from tfrcnn.utils.errors import DataError

_DEFAULT_FRAME_RATE = Fraction(25)
_TIME_BASE = Fraction(1, 90_000)
_DURATION_TOLERANCE_FRAMES = 3
_COLORSPACE_BT601 = 6  # FFmpeg's AVCOL_SPC_SMPTE170M
# The EXIF orientation that equals a display matrix, by the signs of its upper left 2x2 entries.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


class Frame(NamedTuple):
    rgb: np.ndarray  # [H, W, 3] uint8, upright
    seconds: float  # the presentation time


def read_video(path: str | os.PathLike[str]) -> Iterator[np.ndarray]:
    """Yields a video's frames as upright uint8 RGB arrays [H, W, 3], one at a time.

    Raises:
        DataError: if the file is no video or, after the readable frames, if it is truncated.
    """
    with open_video(path) as reader:
        yield from (frame.rgb for frame in reader)


@contextmanager
def open_video(path: str | os.PathLike[str]) -> Iterator[VideoReader]:
    """Opens a local video file, or raises DataError."""
    name = os.fspath(path)
    try:
        # The prefix keeps FFmpeg from reading a file name with a colon as a protocol.
        container = av.open(f"file:{name}")
    except OSError as error:
        raise DataError(f"{name}: {error.strerror}.") from None
    except av.FFmpegError as error:
        raise DataError(
            f"{name}: not a video, or truncated before its index ({error.strerror}). "
            "Copy or record it again."
        ) from None
    with container:
        yield VideoReader(container, name)


class VideoReader:
    """Iterates over the frames of a container's main video stream.

    Attributes:
        frame_rate: the average number of frames per second.
        frame_count: the number of frames that the header declares or implies, or None.
    """

    def __init__(self, container: av.container.InputContainer, name: str) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            raise DataError(f"{name}: the file has no video stream.")
        self._container, self._stream, self.name = container, stream, name
        self._duration = (container.duration or 0) / av.time_base
        self.frame_rate = float(stream.average_rate or stream.guessed_rate or _DEFAULT_FRAME_RATE)
        self.frame_count = stream.frames or round(self._duration * self.frame_rate) or None

    def __iter__(self) -> Iterator[Frame]:
        decoded_count, orientation = 0, UPRIGHT
        reformatter = VideoReformatter()  # a frame's own would set up the conversion each time
        try:
            for frame in self._decode_frames():
                if not decoded_count:
                    orientation = _get_orientation(frame)
                rgb = reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
                rgb = apply_exif_orientation(rgb, orientation)
                seconds = decoded_count / self.frame_rate if frame.time is None else frame.time
                yield Frame(rgb, seconds)
                decoded_count += 1
            if not decoded_count:
                raise EOFError
        except EOFError, av.FFmpegError:
            total = f" of about {self.frame_count:,}" if self.frame_count else ""
            raise DataError(
                f"{self.name}: truncated or corrupt after {decoded_count:,}{total} frames. "
                "Copy or record it again."
            ) from None

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        """Raises EOFError for a truncated file, which FFmpeg itself reads without an error."""
        end_seconds = 0.0
        # The declared duration is that of the longest stream, which may be the audio.
        for packet in self._container.demux():
            timestamp = packet.dts if packet.pts is None else packet.pts
            if timestamp is not None:
                packet_end = (timestamp + (packet.duration or 0)) * packet.time_base
                end_seconds = max(end_seconds, float(packet_end))
            if packet.is_corrupt:
                raise EOFError
            if packet.stream is self._stream:
                yield from self._stream.decode(packet)
        if end_seconds < self._duration - _DURATION_TOLERANCE_FRAMES / self.frame_rate:
            raise EOFError


class VideoWriter:
    """Encodes frames as H.264 in MP4, with their own timestamps. `close` completes the file."""

    def __init__(self, file: IO[bytes], frame_rate: float) -> None:
        self._container = av.open(file, "w", format="mp4")
        rate = Fraction(frame_rate).limit_denominator(1001)
        self._stream = self._container.add_stream("libx264", rate, {"preset": "veryfast"})
        self._stream.cctx.time_base = _TIME_BASE
        self._stream.cctx.colorspace = _COLORSPACE_BT601
        self._start_seconds: float | None = None
        self._last_timestamp = -1

    def write(self, frame: Frame) -> None:
        height, width = frame.rgb.shape[:2]
        # 4:2:0 chroma subsampling needs even sizes.
        rgb = np.pad(frame.rgb, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        if self._start_seconds is None:
            self._start_seconds = frame.seconds
            self._stream.cctx.height, self._stream.cctx.width = rgb.shape[:2]
        timestamp = round((frame.seconds - self._start_seconds) / _TIME_BASE)
        video_frame = av.VideoFrame.from_ndarray(rgb, format="rgb24")
        video_frame.pts = self._last_timestamp = max(timestamp, self._last_timestamp + 1)
        video_frame.time_base = _TIME_BASE
        self._container.mux(self._stream.encode(video_frame))

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode())


def _get_orientation(frame: av.VideoFrame) -> int:
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return UPRIGHT
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
    return _ORIENTATIONS.get(tuple(np.sign(matrix[:2, :2]).flat), UPRIGHT)
