"""Detection in image files, directories and videos, with the results written as they arrive."""

import contextlib
import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from tfrcnn.inference.detector import Detector
from tfrcnn.inference.drawings import check_drawing_path, save_drawing
from tfrcnn.inference.filtering import DEFAULT_MIN_SCORE, DetectionFilter, MinScore, read_thresholds
from tfrcnn.inference.json_lines import JSON_LINES_HEADER, format_json_line, open_json_lines
from tfrcnn.inference.loading import ModelSource, load
from tfrcnn.inference.media import find_media, get_relative_paths, is_video
from tfrcnn.inference.video_detection import VideoSummary, detect_in_video
from tfrcnn.structures.detections import Detections
from tfrcnn.utils.errors import ConfigError, DataError, InputError
from tfrcnn.utils.outputs import OutputGuard, PathLike

if TYPE_CHECKING:
    from tfrcnn.api.prelabel import Prelabeler

type FileResult = Detections | VideoSummary | InputError


@dataclass(frozen=True)
class DetectionResults:
    """The results of `detect`, keyed by the path of each file.

    Attributes:
        detections: the objects in each image.
        videos: the totals of each video. Its frames' detections are only written, not kept.
        failures: the error for each file that could not be read completely.
        review_order: with `write_annotations`, the written images by descending uncertainty.
    """

    detections: dict[str, Detections] = field(default_factory=dict)
    videos: dict[str, VideoSummary] = field(default_factory=dict)
    failures: dict[str, InputError] = field(default_factory=dict)
    review_order: list[Path] = field(default_factory=list)

    def add(self, path: str, result: FileResult) -> None:
        match result:
            case Detections():
                self.detections[path] = result
            case VideoSummary():
                self.videos[path] = result
            case _:
                self.failures[path] = result


def detect(
    model: ModelSource,
    images: PathLike | Iterable[PathLike],
    *,
    min_score: MinScore = DEFAULT_MIN_SCORE,
    thresholds: PathLike | None = None,
    classes: Collection[str] | None = None,
    json_path: PathLike | None = None,
    draw_dir: PathLike | None = None,
    write_annotations: PathLike | None = None,
    annotation_format: str | None = None,
    track: bool = False,
    labels: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    on_result: Callable[[str, FileResult], None] | None = None,
) -> DetectionResults:
    """Detects the objects in files. An unreadable file does not stop the others.

    Args:
        model: anything that `load` takes.
        images: the paths of images, of directories of images, or of videos.
        min_score: the confidence threshold, or a mapping from class names to thresholds.
        thresholds: a file of thresholds by class, such as the JSON of `evaluate`. `min_score`
            applies to the classes that it lacks.
        classes: the class names to keep. By default, all.
        json_path: a file for the results, with one JSON line for each image or frame.
        draw_dir: a directory for copies of the inputs with the detections drawn on them.
        write_annotations: a new directory for a data set of the images and their detections.
        annotation_format: that data set's format: "voc" (the default), "coco" or "yolo".
        track: whether to add track ids to the detections in videos.
        labels: the label map of a SavedModel of the Object Detection API.
        overrides: config values by dotted key, for a model that is not exported.
        on_result: called with each file's path and result, as soon as that is available.

    Returns:
        The detections of each image, the totals of each video, and the failures.
    """
    arguments = _to_path_list(images)
    paths = find_media(arguments)
    _check_options(paths, track, write_annotations, annotation_format)
    detection_filter = _create_filter(min_score, thresholds, classes)

    relative_paths = get_relative_paths(arguments, paths)
    guard = OutputGuard([*paths, thresholds, labels])
    if json_path is not None:
        guard.check_file(json_path, "--json", JSON_LINES_HEADER.match)
    drawing_paths = {} if draw_dir is None else _plan_drawings(draw_dir, relative_paths, guard)
    prelabeler = None
    if write_annotations is not None:
        from tfrcnn.api.prelabel import Prelabeler  # data_prep is slow to import

        prelabeler = Prelabeler(write_annotations, annotation_format or "voc", guard)

    detector = load(model, overrides, labels=labels)
    detection_filter.check_class_names(detector.class_names)
    results = DetectionResults()
    with open_json_lines(Path(json_path)) if json_path else contextlib.nullcontext() as json_file:
        job = _DetectionJob(
            detector, detection_filter, track, json_file, drawing_paths, relative_paths, prelabeler
        )
        for path, result in job.run(paths):
            results.add(path, result)
            if on_result:
                on_result(path, result)
    if prelabeler:
        results.review_order.extend(prelabeler.write(detector))
    return results


@dataclass(frozen=True)
class _DetectionJob:
    """Runs the detector over files and writes the outputs of each."""

    detector: Detector
    detection_filter: DetectionFilter
    track: bool
    json_file: TextIO | None
    drawing_paths: Mapping[str, Path]
    relative_paths: Mapping[str, Path]
    prelabeler: Prelabeler | None

    def run(self, paths: Sequence[str]) -> Iterator[tuple[str, FileResult]]:
        for are_videos, group in itertools.groupby(paths, is_video):
            if are_videos:
                yield from ((path, self._process_video(path)) for path in group)
            else:
                yield from self._process_images(list(group))

    def _process_images(self, paths: Sequence[str]) -> Iterator[tuple[str, FileResult]]:
        for path, outcome in zip(paths, self.detector.attempt(paths), strict=True):
            if isinstance(outcome, InputError):
                yield path, outcome
                continue
            image, candidates = outcome
            detections = self.detection_filter.apply(candidates)
            if self.json_file:
                self.json_file.write(format_json_line(path, detections))
            if path in self.drawing_paths:
                save_drawing(detections.draw(image.rgb), self.drawing_paths[path])
            if self.prelabeler:
                candidates = self.detection_filter.select_classes(candidates)
                self.prelabeler.add_image(self.relative_paths[path], path, detections, candidates)
            yield path, detections

    def _process_video(self, path: str) -> FileResult:
        try:
            return detect_in_video(
                self.detector,
                path,
                self.detection_filter,
                track=self.track,
                json_file=self.json_file,
                drawing_path=self.drawing_paths.get(path),
            )
        except DataError as error:
            return error


def _to_path_list(images: PathLike | Iterable[PathLike]) -> list[str]:
    paths = [images] if isinstance(images, str | os.PathLike) else images
    try:
        return [os.fsdecode(path) for path in paths]
    except TypeError:
        raise ConfigError(
            "Expected paths. For images in memory, call tfrcnn.load(model).detect(images)."
        ) from None


def _check_options(
    paths: Sequence[str],
    track: bool,
    write_annotations: PathLike | None,
    annotation_format: str | None,
) -> None:
    has_videos = any(map(is_video, paths))
    if track and not has_videos:
        raise ConfigError("--track needs a video, but the inputs are all images.")
    if write_annotations is not None and has_videos:
        raise ConfigError("--write_annotations takes images. Save the video's frames as images.")
    if annotation_format and write_annotations is None:
        raise ConfigError("--annotation_format needs --write_annotations DIR.")


def _create_filter(
    min_score: MinScore, thresholds: PathLike | None, classes: Collection[str] | None
) -> DetectionFilter:
    if thresholds is None:
        return DetectionFilter(min_score, classes)
    if isinstance(min_score, Mapping):
        raise ConfigError("Give the thresholds by class either in min_score or in thresholds.")
    return DetectionFilter(read_thresholds(thresholds), classes, default_min_score=min_score)


def _plan_drawings(
    draw_dir: PathLike, relative_paths: Mapping[str, Path], guard: OutputGuard
) -> dict[str, Path]:
    """Returns the checked path of each input's drawing. A drawn video is always an MP4 file."""
    guard.check_directory(draw_dir, "--draw")
    drawing_paths = {}
    for path, relative_path in relative_paths.items():
        needs_suffix = is_video(path) and relative_path.suffix.lower() != ".mp4"
        drawing_path = Path(draw_dir, f"{relative_path}.mp4" if needs_suffix else relative_path)
        check_drawing_path(drawing_path, guard)
        drawing_paths[path] = drawing_path
    return drawing_paths
