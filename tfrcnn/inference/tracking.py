"""Track ids for the detections in a video."""

import dataclasses
from typing import Any

import numpy as np

from tfrcnn.inference.filtering import DEFAULT_MIN_SCORE, DetectionFilter, MinScore
from tfrcnn.structures.detections import UNTRACKED, Detections
from tfrcnn.utils.optional import import_optional

_LOST_TRACK_SECONDS = 1.0


class Tracker:
    """Assigns track ids with ByteTrack. Each class is tracked separately; ids count from 1.

    Args:
        min_score: the confidence threshold that starts a track, or one for each class name.
        frame_rate: frames per second. An object that is absent for a second gets a new id.
    """

    def __init__(
        self, min_score: MinScore | DetectionFilter = DEFAULT_MIN_SCORE, frame_rate: float = 30.0
    ) -> None:
        self._trackforge = import_optional("trackforge", extra="track")
        self._filter = (
            min_score if isinstance(min_score, DetectionFilter) else DetectionFilter(min_score)
        )
        self._max_lost_frames = max(1, round(_LOST_TRACK_SECONDS * frame_rate))
        self._trackers_by_label: dict[str, Any] = {}
        self._track_ids: dict[tuple[str, int], int] = {}

    @property
    def track_count(self) -> int:
        return len(self._track_ids)

    def update(self, detections: Detections) -> Detections:
        """Advances by one frame.

        Args:
            detections: all of the frame's detections. Those below the threshold are not returned,
                but they keep a track alive through an occlusion.

        Returns:
            The detections that reach the threshold, with `track_ids`.
        """
        detections = self._filter.select_classes(detections)
        for label in detections.labels:
            if label not in self._trackers_by_label:
                self._trackers_by_label[label] = self._create_tracker(label)
        corners, far_corners = np.hsplit(detections.boxes, 2)
        boxes = np.hstack([corners, far_corners - corners]).tolist()
        track_ids = np.full(len(detections), UNTRACKED)
        for label, tracker in self._trackers_by_label.items():
            rows = [row for row, row_label in enumerate(detections.labels) if row_label == label]
            tracks = tracker.update([(boxes[row], detections.scores[row], 0) for row in rows])
            for class_track_id, *_, index in tracks:
                if index is not None:
                    key = label, class_track_id
                    track_ids[rows[index]] = self._track_ids.setdefault(key, self.track_count + 1)
        return self._filter.apply(dataclasses.replace(detections, track_ids=track_ids))

    def _create_tracker(self, label: str) -> Any:
        threshold = self._filter.get_threshold(label)
        return self._trackforge.BYTETRACK(
            track_thresh=threshold, det_thresh=threshold, track_buffer=self._max_lost_frames
        )
