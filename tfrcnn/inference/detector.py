"""The base class of all detectors: decoding, batching and read-ahead around one abstract method."""

import dataclasses
import functools
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image

from tfrcnn.data.images.bit_depth import HighBitDepth
from tfrcnn.data.selective_search import selective_search
from tfrcnn.inference.filtering import DetectionFilter, MinScore
from tfrcnn.inference.inputs import (
    DecodedImage,
    ImageError,
    ImageInput,
    ImageSource,
    RecordSource,
    get_image_name,
    make_thread_safe,
    read_rgb,
    warn_about_extra_pages,
)
from tfrcnn.structures.boxes import swap_box_axes
from tfrcnn.structures.detections import Detections
from tfrcnn.utils.errors import ConfigError, InputError

__all__ = ["DecodedImage", "Detector", "Outcome", "get_first_row"]

type Outcome = tuple[DecodedImage, Detections] | InputError


class Detector(ABC):
    """Detects objects in images. It is thread-safe.

    Attributes:
        class_names: the model's classes, or None if they are unknown, as for a server.
        class_ids: their ids in the label map, or None if they are unknown.
        trained_images: hash prefixes of the model's training images; empty if they are unknown.
        high_bit_depth: how images of more than 8 bits are scaled for this model.
        uses_precomputed_proposals: True for a model without an RPN.
        batch_size: the maximum number of images in one call of the model.
        worker_count: the number of batches in flight, so that decoding overlaps with inference.
    """

    class_names: tuple[str, ...] | None = None
    class_ids: tuple[int, ...] | None = None
    trained_images: frozenset[str] = frozenset()
    high_bit_depth: HighBitDepth = "stretch"
    uses_precomputed_proposals = False
    batch_size = 1
    worker_count = 3

    def detect(
        self,
        images: Iterable[ImageSource],
        min_score: MinScore = 0.0,
        proposals: Sequence[np.ndarray] = (),
        *,
        classes: Collection[str] | None = None,
    ) -> list[Detections]:
        """Detects the objects in each image.

        Args:
            images: paths, the bytes of image files, PIL images, or uint8 RGB arrays [H, W, 3].
            min_score: the confidence threshold, or a mapping from class names to thresholds, in
                which a missing class has 0.5.
            proposals: for a model without an RPN, boxes [R, 4] (x1, y1, x2, y2) for each image.
                They replace Selective Search.
            classes: the class names to keep. By default, all.

        Returns:
            One `Detections` for each image, in order.

        Raises:
            InputError: if an image cannot be read.
        """
        outcomes = self.attempt(images, min_score, proposals, classes=classes)
        return [detections for _, detections in _raise_errors(outcomes)]

    def attempt(
        self,
        images: Iterable[ImageSource],
        min_score: MinScore = 0.0,
        proposals: Sequence[np.ndarray] = (),
        *,
        classes: Collection[str] | None = None,
        read_ahead: bool = True,
    ) -> Generator[Outcome]:
        """Streams the results of `detect` at constant memory, and continues after a bad image.

        Args:
            images: as for `detect`. It may be an endless iterator.
            min_score: as for `detect`.
            proposals: as for `detect`.
            classes: as for `detect`.
            read_ahead: if False, an image is taken from `images` only when its result is
                requested. That minimizes the latency of a live source, at a lower throughput.

        Returns:
            An iterator with one element for each image: the pair (image, detections), where
            `image.rgb` holds the upright pixels, or an `InputError`.
        """
        is_array = getattr(images, "ndim", 0) in (2, 3)
        if is_array or isinstance(images, str | bytes | os.PathLike | Image.Image):
            raise ConfigError("Expected a list of images. For one image, call detect([image]).")
        detection_filter = DetectionFilter(min_score, classes)
        detection_filter.check_class_names(self.class_names)
        boxes: Iterable[np.ndarray | None] = itertools.repeat(None)
        if len(proposals):
            images = list(images)
            boxes = self._convert_proposals(proposals, len(images))
        is_streamed = not isinstance(images, Collection)
        sources = (make_thread_safe(source, is_streamed) for source in images)
        inputs = (
            ImageInput(get_image_name(source, index), source, image_boxes)
            for index, (source, image_boxes) in enumerate(zip(sources, boxes, strict=False))
        )
        self._prepare(len(images) if isinstance(images, Sized) else None)
        outcomes = self._stream_outcomes(inputs, read_ahead)
        return self._finish_outcomes(outcomes, detection_filter, is_streamed)

    def detect_records(self, records: RecordSource) -> Iterator[Detections]:
        """Yields the objects in each record, in stored pixels like the record's own boxes."""
        inputs = (
            ImageInput(
                annotation.filename,
                records.read_image(index),
                annotation.proposals,
                is_upright=False,
            )
            for index, annotation in enumerate(records.annotations)
        )
        self._prepare(len(records.annotations))
        return (detections for _, detections in _raise_errors(self._stream_outcomes(inputs)))

    def detect_inputs(self, inputs: Sequence[ImageInput]) -> list[Detections]:
        """Detects in the calling thread, for a caller with threads of its own, such as a server."""
        outcomes = (
            outcome
            for batch in itertools.batched(inputs, self.batch_size, strict=False)
            for outcome in self._attempt_batch(batch)
        )
        return [detections for _, detections in _raise_errors(outcomes)]

    @abstractmethod
    def _detect_batch(self, images: Sequence[DecodedImage]) -> list[Detections]:
        """Runs the model on up to `batch_size` images of any sizes.

        Raises:
            ImageError: if the model rejects an image. Each is then tried on its own.
        """

    def _prepare(self, image_count: int | None) -> None:  # noqa: B027
        """Called before the first batch of each job. `image_count` is None for an iterator."""

    def _create_executor(self) -> Executor:
        return ThreadPoolExecutor(self.worker_count)

    def _stream_outcomes(
        self, inputs: Iterator[ImageInput], read_ahead: bool = True
    ) -> Generator[Outcome]:
        if not read_ahead:
            for image in inputs:
                yield from self._attempt_batch([image])
            return
        input_errors: list[Exception] = []
        batches = itertools.batched(
            _defer_error(inputs, input_errors), self.batch_size, strict=False
        )
        with self._create_executor() as executor:
            for outcomes in executor.map(
                self._attempt_batch, batches, buffersize=self.worker_count
            ):
                yield from outcomes
        if input_errors:
            raise input_errors[0]

    def _attempt_batch(self, inputs: Sequence[ImageInput]) -> list[Outcome]:
        try:
            images = [self._decode_image(image) for image in inputs]
            return list(zip(images, self._detect_batch(images), strict=True))
        except ImageError as error:
            if len(inputs) == 1:
                return [error]
        return [outcome for image in inputs for outcome in self._attempt_batch([image])]

    def _decode_image(self, image: ImageInput) -> DecodedImage:
        rgb = read_rgb(image, self.high_bit_depth)
        warn_about_extra_pages(image)
        proposals = None
        if self.uses_precomputed_proposals:
            proposals = selective_search(rgb) if image.proposals is None else image.proposals
        return DecodedImage(image.name, image.source, rgb, proposals, image.is_upright)

    def _convert_proposals(
        self, proposals: Sequence[np.ndarray], image_count: int
    ) -> list[np.ndarray]:
        if not self.uses_precomputed_proposals:
            raise ConfigError("proposals are for a model without an RPN. This model has one.")
        if len(proposals) != image_count:
            raise ConfigError(
                f"Expected one array of proposals per image. Received: {len(proposals)} arrays "
                f"for {image_count} images"
            )
        return [swap_box_axes(np.array(boxes, np.float32).reshape(-1, 4)) for boxes in proposals]

    def _finish_outcomes(
        self, outcomes: Iterator[Outcome], detection_filter: DetectionFilter, is_streamed: bool
    ) -> Generator[Outcome]:
        """Applies the filter, and gives each result a reference to its image for `draw`."""
        for outcome in outcomes:
            if isinstance(outcome, InputError):
                yield outcome
                continue
            image, detections = outcome
            # Results must not keep the frames of a stream in memory.
            if not is_streamed or isinstance(image.source, str | os.PathLike):
                source = ImageInput(image.name, image.source)
                loader = functools.partial(read_rgb, source, self.high_bit_depth)
                detections = dataclasses.replace(detections, image_loader=loader)
            yield image, detection_filter.apply(detections)


def get_first_row(outputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Returns the first image's outputs from a batch of tensors or arrays."""
    return {name: np.asarray(rows)[0] for name, rows in outputs.items()}


def _defer_error(inputs: Iterator[ImageInput], errors: list[Exception]) -> Iterator[ImageInput]:
    """Ends at an error and stores it, so that the images read before it still get results."""
    try:
        yield from inputs
    except Exception as error:
        errors.append(error)


def _raise_errors(outcomes: Generator[Outcome]) -> Iterator[tuple[DecodedImage, Detections]]:
    for outcome in outcomes:
        if isinstance(outcome, InputError):
            outcomes.close()
            raise outcome
        yield outcome
