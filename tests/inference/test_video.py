"""Videos, from their containers to tracked and drawn detections."""

import tracemalloc
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

import tfrcnn
from tests.inference.fakes import ColorDetector, draw_rectangles, read_json_lines
from tfrcnn import Tracker, read_video

FRAME_COUNT = 30


def get_red_box(frame_index):
    return [2 + frame_index, 4, 22 + frame_index, 20]


def create_frames(count=FRAME_COUNT):
    """Returns frames in which a red rectangle moves to the right above a static green one."""
    return [
        draw_rectangles(red=(get_red_box(index), 0.9), green=([40, 28, 60, 44], 0.8))
        for index in range(count)
    ]


def write_video(path, frames, codec="libx264", timestamps=None, rotation=None, audio_seconds=0):
    options = {"movflags": "faststart"} if str(path).endswith(".mp4") else {}
    with av.open(f"file:{path}", "w", options=options) as container:
        stream = container.add_stream(codec, 10, {"g": "1"})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = "yuv420p" if stream.cctx.width % 2 == 0 else "yuv444p"
        if rotation:
            stream.set_display_rotation(*rotation)
        audio = container.add_stream("aac", 8000, layout="mono") if audio_seconds else None
        for rgb, timestamp in zip(frames, timestamps or range(len(frames)), strict=True):
            frame = av.VideoFrame.from_ndarray(rgb, format="rgb24")
            frame.pts, frame.time_base = timestamp, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = np.zeros((1, 8000 * audio_seconds), np.float32)
            samples = av.AudioFrame.from_ndarray(silence, format="fltp", layout="mono")
            samples.sample_rate, samples.pts = 8000, 0
            container.mux(audio.encode(samples) + audio.encode())


def read_frame_times(path):
    with av.open(path) as container:
        return [frame.time for frame in container.decode(video=0)]


CONTAINERS = [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4"), ("a.webm", "libvpx")]


@pytest.mark.parametrize(
    ("name", "codec"), [*CONTAINERS, ("12:30.MOV", "libx264"), ("a.ts", "libx264")]
)
def test_each_frame_gets_a_json_line_and_is_drawn(run_detect, name, codec, capsys):
    write_video(name, create_frames(), codec)
    for _ in range(2):
        assert run_detect("--json", "out.jsonl", "--draw", "drawn", name) == 0
    lines = read_json_lines("out.jsonl")
    assert [(line["image"], line["frame"]) for line in lines] == [
        (name, index) for index in range(FRAME_COUNT)
    ]
    boxes = [line["detections"][0]["box"] for line in lines]
    np.testing.assert_allclose(boxes, list(map(get_red_box, range(FRAME_COUNT))), atol=2)
    assert f"{name}: 30 frames, 60 detections" in capsys.readouterr().out
    (drawing_path,) = Path("drawn").iterdir()
    assert drawing_path.name == (name if name == "a.mp4" else f"{name}.mp4")
    drawn_frames = list(read_video(drawing_path))
    assert len(drawn_frames) == FRAME_COUNT
    assert drawn_frames[-1][20:27, 42:60].mean() > 40  # the caption above the green box


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_display_matrix_is_applied(tmp_path, degrees, is_mirrored):
    (stored,) = create_frames(1)
    write_video(tmp_path / "a.mp4", [stored], rotation=(degrees, is_mirrored))
    (actual,) = read_video(tmp_path / "a.mp4")
    expected = np.rot90(stored, degrees // 90)[:, :: -1 if is_mirrored else 1]
    assert actual.shape == expected.shape
    assert np.abs(actual - expected.astype(int)).mean() < 6


def test_drawing_keeps_variable_frame_times_and_takes_odd_sizes(run_detect):
    write_video("a.mkv", [frame[:47, :71] for frame in create_frames(4)], timestamps=[0, 1, 7, 8])
    assert run_detect("--draw", "drawn", "a.mkv") == 0
    np.testing.assert_allclose(read_frame_times("drawn/a.mkv.mp4"), [0, 0.1, 0.7, 0.8])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_longer_audio_is_not_reported_as_truncation(tmp_path, name):
    write_video(tmp_path / name, create_frames(5), audio_seconds=3)
    assert len(list(read_video(tmp_path / name))) == 5


@pytest.mark.parametrize(("name", "codec"), CONTAINERS)
def test_truncated_video_keeps_the_finished_frames(run_detect, name, codec, capsys):
    frames = create_frames()
    for frame in frames:  # noise makes the frames outweigh the container's header
        frame[..., 2] = np.random.default_rng(0).integers(0, 200, frame.shape[:2])
    write_video(name, frames, codec)
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) * 2 // 3])
    assert run_detect("--json", "out.jsonl", "--draw", "drawn", name) == 1
    frame_count = len(read_json_lines("out.jsonl"))
    assert 5 < frame_count < FRAME_COUNT
    assert f"{name}: truncated or corrupt after {frame_count} " in capsys.readouterr().err
    assert len(list(read_video(next(Path("drawn").iterdir())))) == frame_count


@pytest.mark.parametrize("content", [b"", b"not a video", b"\0\0\0\x18ftypisom" + bytes(99)])
def test_unreadable_video_does_not_affect_the_others(run_detect, content, capsys):
    Path("bad.mp4").write_bytes(content)
    write_video("a.mp4", create_frames(2))
    assert run_detect("--json", "out.jsonl", "--draw", "drawn", "bad.mp4", "no.mp4", "a.mp4") == 1
    stderr = capsys.readouterr().err
    assert "bad.mp4: not a video" in stderr and "no.mp4: No such file" in stderr
    assert len(read_json_lines("out.jsonl")) == 2
    assert [path.name for path in Path("drawn").iterdir()] == ["a.mp4"]


def test_drawing_never_replaces_an_original_video(run_detect):
    Path("day2").mkdir()
    for path in ("a.mp4", "day2/a.mp4"):
        write_video(path, create_frames(2))
    expected = Path("a.mp4").read_bytes()
    assert run_detect("--draw", ".", "day2/a.mp4") == 1
    assert Path("a.mp4").read_bytes() == expected


def test_memory_does_not_grow_with_the_frame_count(tmp_path):
    frame = draw_rectangles(120, 160, red=([2, 4, 22, 20], 0.9))
    write_video(tmp_path / "a.mp4", [frame] * 200)
    detect = tfrcnn.detect  # imports the module before tracing starts
    tracemalloc.start()
    results = detect(ColorDetector(), tmp_path / "a.mp4")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert results.videos[str(tmp_path / "a.mp4")].frame_count == 200
    assert peak_bytes < 40 * frame.nbytes


def test_track_ids_follow_the_objects(run_detect, capsys):
    pytest.importorskip("trackforge")
    frames = create_frames()
    for frame in frames[10:14]:
        frame[..., 0] = 0
    write_video("a.mp4", frames)
    assert run_detect("--track", "--json", "out.jsonl", "--draw", "drawn", "a.mp4") == 0
    rows = [row for line in read_json_lines("out.jsonl") for row in line["detections"]]
    assert {(row["label"], row["track_id"]) for row in rows} == {("red", 1), ("green", 2)}
    assert "56 detections, 2 tracks" in capsys.readouterr().out


def test_tracker_separates_classes_and_forgets_lost_objects():
    pytest.importorskip("trackforge")
    box = [10, 10, 40, 40]
    red, faint_red, green = (
        draw_rectangles(**{name: (box, score)})
        for name, score in [("red", 0.9), ("red", 0.3), ("green", 0.9)]
    )
    frames = [red] * 2 + [faint_red] * 8 + [red] + [green] * 8 + [red] * 2
    tracker = Tracker(min_score=0.5, frame_rate=4)
    track_ids = [tracker.update(row).track_ids.tolist() for row in ColorDetector().detect(frames)]
    assert track_ids[:11] == [[1]] * 2 + [[]] * 8 + [[1]]
    assert track_ids[18] == [2] and track_ids[-1] == [3]
