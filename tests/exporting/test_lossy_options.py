import json
import logging
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tfrcnn
from tests.exporting.models import (
    CLASS_IDS,
    CLASS_NAMES,
    EagerDetector,
    compute_matched_fraction,
    create_model,
)
from tests.images import create_image
from tfrcnn.data.records.reader import open_records
from tfrcnn.exporting import search
from tfrcnn.exporting.options import ExportOptions
from tfrcnn.exporting.preview import PreviewDetector
from tfrcnn.models.fusion import compute_low_rank_factors

VERSION_1 = Path(__file__).parents[1] / "compatibility/version_1"


def test_litert_is_close_to_model_at_any_size(model, model_detector, tmp_path):
    detector = tfrcnn.load(tfrcnn.export(model, tmp_path, format="litert"))
    images = [create_image(0, *size) for size in [(48, 72), (72, 48), (40, 72), (200, 300)]]
    results = detector.detect(images)
    fractions = map(compute_matched_fraction, model_detector.detect(images), results, strict=True)
    assert np.mean(list(fractions)) > 0.6
    class_ids = dict(zip(CLASS_NAMES, CLASS_IDS, strict=True))
    assert results[0].class_ids.tolist() == [class_ids[label] for label in results[0].labels]


def test_bfloat16_is_close_to_float32(model, model_detector):
    detector = PreviewDetector(model, ExportOptions(precision="bfloat16"))
    (expected,), (actual,) = (d.detect([create_image()]) for d in (model_detector, detector))
    assert compute_matched_fraction(expected, actual) > 0.6


def test_svd_is_exact_for_low_rank_kernel():
    model = create_model()
    (layer,) = model.roi_heads.box_head.hidden
    layer.kernel.assign(np.tile(layer.kernel[:, : layer.units // 4], 4))
    factors = compute_low_rank_factors(model)
    assert [first.shape[1] for first, _ in factors.values()] == [layer.units // 4]
    detector = PreviewDetector(model, ExportOptions(svd_factors=factors))
    (expected,), (actual,) = (d.detect([create_image()]) for d in (EagerDetector(model), detector))
    assert compute_matched_fraction(expected, actual, 0.05, 1e-4) == 1


def test_search_keeps_fastest_options_within_max_loss(shapes, monkeypatch):
    by_precision = {"float32": (80, 9), "bfloat16": (79.6, 6), "int8": (78, 2)}
    by_proposal_count = {None: (0, 1), 100: (0.3, 0.7), 75: (0.5, 0.65), 50: (0.7, 0.6)}

    def run_fake_trial(model, records, options):
        map_points, seconds = by_precision[options.precision]
        loss, time_factor = by_proposal_count[options.proposal_count]
        time_factor *= 0.99 if options.svd_factors else 1
        return search.Trial(options, map_points - loss, seconds * time_factor)

    monkeypatch.setattr(search, "run_trial", run_fake_trial)
    monkeypatch.setattr(search, "compute_low_rank_factors", lambda model: {"fc6": []})
    records, config = open_records(shapes, "val"), tfrcnn.load_config("faster_rcnn_vgg16")
    model = SimpleNamespace(class_names=records.class_names, config=config)
    candidates = [ExportOptions(precision=precision) for precision in by_precision]
    actual = search.find_fastest_options(model, records, candidates, max_loss=1)
    assert actual == ExportOptions(precision="bfloat16", proposal_count=75)
    with pytest.raises(tfrcnn.InputError, match="int8 loses more than 1 point"):
        search.find_fastest_options(model, records, candidates[-1:], max_loss=1)


def test_optimize_exports_what_it_measured(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(search, "MIN_SPEEDUP", 0)  # keeps each option, whatever the timing
    records, overrides = VERSION_1 / "records", {"proposals.test_after_nms": 48}
    options = {"data": records, "split": "train", "max_loss": 5, "format": "saved_model"}
    with caplog.at_level(logging.INFO, "tfrcnn"):
        version = tfrcnn.export(
            VERSION_1 / "run", tmp_path, overrides=overrides, optimize=True, **options
        )
    map_by_row = {row[:44].strip(): row[44:].split()[:1] for row in caplog.messages}
    (kept_row,) = (row[8:].split(":")[0] for row in caplog.messages if row.startswith("Keeping"))
    assert kept_row != "float32"
    actual_map = 100 * tfrcnn.evaluate(records, version, split="train").map
    assert actual_map == pytest.approx(float(*map_by_row[kept_row]), abs=0.01)
    metadata = json.loads(Path(version, "assets.extra/export.json").read_text())
    assert metadata["svd"] == ("SVD" in kept_row)
