"""The result of a detector on one image."""

import dataclasses
import io
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from PIL import Image

from tfrcnn.structures.boxes import swap_box_axes
from tfrcnn.structures.masks import InstanceMasks
from tfrcnn.utils.errors import InputError
from tfrcnn.utils.optional import import_optional
from tfrcnn.utils.text import escape_text
from tfrcnn.utils.visualization import draw_boxes, draw_captions, draw_masks, get_class_color

UNTRACKED = -1  # the track id of a detection that belongs to no confirmed track

_MAX_CLASSES_IN_REPR = 5
_NOTEBOOK_IMAGE_SIZE = (1024, 1024)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """The D objects detected in one image, by descending score.

    An integer, a slice, a list of indices or a boolean mask selects objects and gives another
    `Detections`: `detections[detections.scores > 0.8]`.

    Attributes:
        boxes: [D, 4] float32: x1, y1, x2, y2 in pixels of the upright image.
        scores: [D] float32, from 0 to 1.
        labels: the D class names.
        width: the upright image's width.
        height: the upright image's height.
        proposals: [R, 4] like `boxes`, if the model returns its proposals.
        class_ids: [D] int64: the ids of the model's label map.
        masks: the D instance masks, if the model has a mask head.
        track_ids: [D] int64, after tracking; -1 outside a confirmed track.
        image_loader: returns the image as uint8 RGB [H, W, 3], for `draw`.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: list[str]
    width: int
    height: int
    proposals: np.ndarray | None = None
    class_ids: np.ndarray | None = None
    masks: InstanceMasks | None = None
    track_ids: np.ndarray | None = None
    image_loader: Callable[[], np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[index])
        return dataclasses.replace(
            self,
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            labels=[self.labels[row] for row in rows],
            class_ids=None if self.class_ids is None else self.class_ids[rows],
            masks=None if self.masks is None else self.masks[rows],
            track_ids=None if self.track_ids is None else self.track_ids[rows],
        )

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        class_counts = Counter(self.labels).most_common()
        parts = [f"{count} {escape_text(label)}" for label, count in class_counts]
        if len(parts) > _MAX_CLASSES_IN_REPR:
            parts[_MAX_CLASSES_IN_REPR:] = ["..."]
        summary = ", ".join(parts) or "no objects"
        return f"<Detections in a {self.width}x{self.height} image: {summary}>"

    def to_dict(self) -> dict[str, Any]:
        """Returns the width, the height and the detections, as in a line of `detect --json`."""
        objects: list[dict[str, Any]] = [
            {"label": label, "score": round(score, 6), "box": [round(value, 3) for value in box]}
            for label, score, box in zip(
                self.labels, self.scores.tolist(), self.boxes.tolist(), strict=True
            )
        ]
        if self.track_ids is not None:
            for detection, track_id in zip(objects, self.track_ids.tolist(), strict=True):
                if track_id != UNTRACKED:
                    detection["track_id"] = track_id
        if self.masks is not None:
            for detection, rle in zip(objects, self.masks.to_rle(), strict=True):
                detection["segmentation"] = rle
        return {"width": self.width, "height": self.height, "detections": objects}

    def to_supervision(self) -> Any:
        """Returns a `supervision.Detections`, with the labels in `data["class_name"]`."""
        supervision = import_optional("supervision", extra="track")
        return supervision.Detections(
            xyxy=self.boxes,
            confidence=self.scores,
            class_id=self.class_ids,
            mask=None if self.masks is None else np.asarray(self.masks),
            tracker_id=self.track_ids,
            data={"class_name": np.array(self.labels, str)},
        )

    def draw(self, image: np.ndarray | Image.Image | None = None) -> Image.Image:
        """Returns a copy of the image with the masks, boxes and captions drawn on it.

        Args:
            image: the upright image, as uint8 RGB [H, W, 3] or a PIL image. By default, the one
                that was passed to the detector.
        """
        if image is None and self.image_loader:
            image = self.image_loader()
        if not isinstance(image, np.ndarray | Image.Image):
            raise InputError(f"Expected a uint8 RGB array or a PIL image. Received: {image=}")
        drawing = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        if drawing.size != (self.width, self.height):
            raise InputError(
                f"Expected the upright image, of size {(self.width, self.height)}. "
                f"Received: size={drawing.size}"
            )
        drawing = drawing.convert("RGB")
        class_ids = self.class_ids
        if class_ids is None:
            _, class_ids = np.unique(self.labels, return_inverse=True)
        colors = list(map(get_class_color, class_ids))
        if self.masks is not None:
            draw_masks(drawing, map(self.masks.get_crop, range(len(self))), colors)
        draw_boxes(drawing, self.boxes, colors)
        draw_captions(drawing, self.boxes, self._format_captions(), colors)
        return drawing

    def _format_captions(self) -> list[str]:
        track_ids = [UNTRACKED] * len(self) if self.track_ids is None else self.track_ids
        return [
            f"{label} {score:.2f}" + ("" if track_id == UNTRACKED else f" #{track_id}")
            for label, score, track_id in zip(self.labels, self.scores, track_ids, strict=True)
        ]

    def _repr_png_(self) -> bytes | None:
        """Jupyter's display hook. Without an image, the notebook falls back to `repr`."""
        try:
            drawing = self.draw()
        except InputError:
            return None
        drawing.thumbnail(_NOTEBOOK_IMAGE_SIZE)
        buffer = io.BytesIO()
        drawing.save(buffer, "PNG")
        return buffer.getvalue()


def create_detections(
    outputs: Mapping[str, Any],
    class_names: Sequence[str],
    class_ids: Sequence[int] | None,
    height: int,
    width: int,
) -> Detections:
    """Converts a model's padded outputs for one image.

    Args:
        outputs: "boxes" [D, 4] as y1, x1, y2, x2 in pixels, "scores" [D], "classes" [D] from 1 to
            K, and "count". Optionally "proposals" [R, 4] with "proposal_count", and "masks"
            [D, M, M].
        class_names: the K class names.
        class_ids: the K ids of the label map, or None for 1 to K.
        height: the image's height.
        width: the image's width.
    """

    def trim_padding(key: str, count_key: str = "count") -> np.ndarray:
        return np.asarray(outputs[key])[: int(outputs[count_key])].astype(np.float32)

    boxes = swap_box_axes(trim_padding("boxes"))
    classes = trim_padding("classes").astype(np.int64)
    proposals = masks = None
    if "proposals" in outputs:
        proposals = swap_box_axes(trim_padding("proposals", "proposal_count"))
    if "masks" in outputs:
        masks = InstanceMasks(trim_padding("masks"), boxes, int(height), int(width))
    return Detections(
        boxes=boxes,
        scores=trim_padding("scores"),
        labels=[class_names[index] for index in (classes - 1).tolist()],
        width=int(width),
        height=int(height),
        proposals=proposals,
        class_ids=classes if class_ids is None else np.array(class_ids, np.int64)[classes - 1],
        masks=masks,
    )
