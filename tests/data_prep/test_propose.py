import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tfrcnn
from tests import reference
from tests.tiny import tiny_model
from tfrcnn.api import propose as propose_module
from tfrcnn.checkpoint.model_directory import save_model
from tfrcnn.data.records.reader import open_records


def test_selective_search_covers_objects_and_keeps_annotations(shapes, proposed):
    before, after = open_records(shapes, "val"), open_records(proposed, "val")
    assert (before.image_hashes, before.class_names) == (after.image_hashes, after.class_names)
    for old, new in zip(before.annotations, after.annotations, strict=True):
        assert_array_equal(old.boxes, new.boxes)
        for box in new.boxes:
            assert max(reference.iou(box, other) for other in new.proposals) > 0.5


def test_propose_resumes_and_reports_recall(shapes, tmp_path, monkeypatch):
    calls = []

    def search_and_interrupt(rgb, count):
        calls.append(None)
        if len(calls) == 9:
            raise KeyboardInterrupt
        return np.float32([[0, 0, 1, 1], [40, 40, 150, 150]])

    monkeypatch.setattr(propose_module, "selective_search", search_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        tfrcnn.propose(shapes, tmp_path / "out")
    recall = tfrcnn.propose(shapes, tmp_path / "out")
    assert len(calls) == 14 + 5 + 1 and [path.name for path in tmp_path.iterdir()] == ["out"]
    boxes = np.concatenate([image.boxes for image in open_records(shapes, "train").annotations])
    is_covered = [reference.iou(box, [40, 40, 150, 150]) >= 0.5 for box in boxes]
    assert recall["train"] == {1: 0, 2: pytest.approx(np.mean(is_covered))}


def test_model_option_stores_rpn_proposals(shapes, tmp_path):
    save_model(tiny_model(), tmp_path / "model")
    tfrcnn.propose(shapes, tmp_path / "out", model=tmp_path / "model", count=20)
    records = open_records(tmp_path / "out", "val")
    [detections] = tfrcnn.load(tmp_path / "model").detect([records.read_image(0)])
    assert_allclose(
        records.annotations[0].proposals[:, [1, 0, 3, 2]], detections.proposals, atol=0.02
    )
