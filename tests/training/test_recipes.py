import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfrcnn
from tests.tiny import TINY
from tfrcnn.checkpoint import model_directory
from tfrcnn.data.records.reader import open_records
from tfrcnn.exporting.verification import detections_agree
from tfrcnn.training.checkpoints import CheckpointStore
from tfrcnn.training.recipes import svm

SMALL = TINY | {
    "anchors": "auto",
    "train.steps": 4,
    "train.xla": False,
    "proposals.min_side": 2,
    "proposals.train_after_nms": 100,
    "proposals.test_after_nms": 100,
    "pooling.size": 3,
    "pooling.warp_size": 48,
    "pooling.warp_context": 4,
    "svm.cost": 0.1,
}


def train(preset, data, model_dir, overrides=None, **options):
    return tfrcnn.train(preset, data, model_dir, overrides=SMALL | (overrides or {}), **options)


def find_changed_parts(old_dir, new_dir):
    old, new = (model_directory.read_model(directory)[0] for directory in (old_dir, new_dir))
    names = old.keys() & new.keys()
    return {name.split("/")[0] for name in names if not np.array_equal(old[name], new[name])}


class InterruptStageTwo(tfrcnn.Callback):
    def on_checkpoint(self, state, logs):
        if self.model.config.uses_precomputed_proposals:
            raise KeyboardInterrupt


def test_alternating_resumes_and_freezes_the_papers_layers(shapes, tmp_path, info_log):
    preset = "faster_rcnn_vgg16_alternating"
    overrides = {"train.steps": 8, "train.checkpoint_every": 1}
    with pytest.raises(KeyboardInterrupt):
        train(preset, shapes, tmp_path, overrides, val_split=[], callbacks=[InterruptStageTwo()])
    train(preset, shapes, tmp_path, overrides, val_split=[])
    assert "Resuming at step 1." in info_log.text

    stage_2, stage_3, stage_4 = (tmp_path / f"stage-{number}" for number in (2, 3, 4))
    assert find_changed_parts(stage_2, stage_3) == set()  # stage 2 has no RPN to compare
    assert CheckpointStore(stage_3).read_latest().arrays["model/rpn/conv/bias"].any()
    assert find_changed_parts(stage_3, stage_4) == {"head"}
    assert find_changed_parts(stage_4, tmp_path) == set()
    config = model_directory.read_config(tmp_path)
    assert config.train.learns == "all" and not config.uses_precomputed_proposals
    with pytest.raises(tfrcnn.InputError, match="train.steps: 8 there, 4 now"):
        train(preset, shapes, tmp_path)


@pytest.mark.parametrize(
    "preset, overrides", [("rcnn_vgg16", {}), ("sppnet_vgg16", {"pooling.scales": [1, 2]})]
)
def test_linear_layers_learn_on_fixed_features(preset, overrides, proposed, tmp_path):
    train(preset, proposed, tmp_path, overrides | {"head.fc_width": 256})
    assert find_changed_parts(tmp_path / "stage-1", tmp_path) == {"head"}
    assert tfrcnn.evaluate(proposed, tmp_path, split="train").map > 0.3


def test_fast_rcnn_detections_match_across_interfaces(proposed, tmp_path):
    train("fast_rcnn_vgg16", proposed, tmp_path / "model")
    version = tfrcnn.export(tmp_path / "model", tmp_path / "export")
    records, checkpoint = open_records(proposed, "val"), tfrcnn.load(tmp_path / "model")
    expected = list(checkpoint.detect_records(records))
    assert_allclose(
        expected[0].proposals[:, [1, 0, 3, 2]], records.annotations[0].proposals[:100], atol=0.01
    )
    with tfrcnn.serve(tmp_path / "export", port=0) as server:
        for detector in map(tfrcnn.load, (version, server.url)):
            served = detector.detect_records(records)
            assert all(map(detections_agree, expected, served, strict=True))
            assert detector.detect([records.read_image(0)])[0].labels  # by Selective Search
            assert not detector.detect([records.read_image(0)], proposals=[[]])[0].labels


def test_augmentation_transforms_proposals_like_boxes(proposed):
    records = open_records(proposed, "train")
    records = records.with_proposals(image.boxes for image in records.annotations)
    config = tfrcnn.load_config("fast_rcnn_vgg16", SMALL | {"augment.min_crop": 0.6})
    for batch in tfrcnn.dataset(config, records).take(5):
        is_object = batch["classes"] > 0
        proposals = batch["proposals"][:, : is_object.shape[1]]
        assert_allclose(proposals[is_object], batch["boxes"][is_object])


def test_records_without_proposals_are_rejected(shapes, tmp_path):
    with pytest.raises(tfrcnn.InputError, match="Add them with `tfrcnn propose"):
        train("fast_rcnn_vgg16", shapes, tmp_path)


def test_hard_negative_mining_matches_full_svm_in_bounded_memory(monkeypatch):
    from sklearn.svm import LinearSVC

    monkeypatch.setattr(svm, "NEW_NEGATIVES_PER_REFIT", 30)
    rng = np.random.default_rng(0)
    positives, negatives = rng.normal(2, 1, (60, 4)), rng.normal(-1, 1, (100, 50, 4))
    actual = svm.HardNegativeSVM(positives, scale=1, cost=0.1, capacity=200)
    for image_negatives in negatives:
        actual.mine_negatives(image_negatives)
        assert sum(map(len, actual.negatives)) <= 200 + 30
    expected = LinearSVC(
        C=0.1, loss="hinge", class_weight={1: 2}, intercept_scaling=10, max_iter=10**5
    )
    expected.fit(np.vstack([positives, *negatives]), [1] * 60 + [0] * 5000)
    kernel, bias = actual.compute_weights()
    assert_allclose([*kernel.ravel(), bias], [*expected.coef_[0], *expected.intercept_], atol=0.1)


def test_reservoir_sample_is_uniform():
    reservoir = svm.ReservoirSampler(500, np.random.default_rng(0))
    for value in range(10_000):
        reservoir.add(np.array([value]))
    assert len(reservoir.to_array()) == 500 and 4500 < reservoir.to_array().mean() < 5500
