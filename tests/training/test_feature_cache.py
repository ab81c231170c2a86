"""Training on the cached features of a frozen backbone, and unfreezing it."""

import shutil
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfrcnn
from tests.tiny import tiny_model
from tests.training.runs import SHALLOW, assert_equal_checkpoints, mock_validation, train
from tfrcnn.checkpoint.model_directory import read_model, save_model
from tfrcnn.data.images.pil_io import open_rgb
from tfrcnn.data.loader import create_training_dataset
from tfrcnn.data.records.reader import open_records
from tfrcnn.training.feature_cache import FeatureCache, create_feature_cache
from tfrcnn.training.recipes.unfreezing import resolve_unfreezing
from tfrcnn.training.validation import CachedFeatureValidator, Validator

# Images of 72 pixels end inside a column of features, and are padded to 96.
CACHED = {"train.learns": "head", "train.feature_cache_gb": 1, "image.min_size": 72}
# Stages are frozen only with pretrained weights, which `init_from` then replaces.
FROZEN = SHALLOW | {"backbone.weights": "imagenet", "backbone.frozen_stages": 2}


@pytest.fixture(autouse=True)
def cache_directory(tmp_path):
    with mock.patch("pooch.os_cache", return_value=tmp_path / "cache"):
        yield tmp_path / "cache/features"


@pytest.fixture(scope="module")
def records(shapes):
    return open_records(shapes, "val")


@pytest.fixture(scope="module")
def model(records):
    return tiny_model(CACHED, records.class_names)


@pytest.fixture(scope="module")
def source_dir(records, tmp_path_factory):
    directory = tmp_path_factory.mktemp("source")
    save_model(tiny_model(SHALLOW, records.class_names), directory)
    return directory


def test_batches_hold_the_features_and_are_mirrored_with_their_boxes(model, records):
    dataset = create_training_dataset(
        records, model.config, feature_source=FeatureCache(model, [records])
    )
    flips = set()
    for example in dataset.unbatch().take(15).as_numpy_iterator():
        index, is_flipped = example["indices"], example["sizes"][1] == 80
        images, scale = model.preprocess_images(open_rgb(records.read_image(index))[None])
        for name, level in model.backbone(images.pixels).items():
            side = 80 // model.backbone.output_specs[name].stride
            expected = level.numpy()[0, :side, :side][:, :: -1 if is_flipped else 1]
            assert_allclose(example[f"features/{name}"][:side, :side], expected, 2e-3, 1e-4)
        boxes = records.annotations[index].boxes / scale.numpy()
        if is_flipped:
            boxes[:, [1, 3]] = 80 - boxes[:, [3, 1]]
        assert_allclose(example["boxes"][: len(boxes)], boxes, atol=1e-3)
        flips.add(is_flipped)
    assert flips == {False, True}


def test_validation_on_features_matches_validation_on_pixels(model, records):
    strategy, cache = tf.distribute.get_strategy(), FeatureCache(model, [records])
    actual = CachedFeatureValidator(model, records, strategy, cache).detect()
    from_pixels = Validator(model, records, strategy).detect()
    for detections, expected in zip(actual, from_pixels, strict=True):
        assert detections.labels[0] == expected.labels[0]
        assert_allclose(detections.boxes[0], expected.boxes[0], atol=0.5)
        assert_allclose(detections.scores[0], expected.scores[0], atol=2e-3)


def test_entries_are_reused_until_weights_or_preprocessing_change(records, cache_directory):
    def count_entries_after_reading(model):
        read_features = FeatureCache(model, [records]).create_reader(records)
        tf.function(read_features, autograph=False)(tf.constant(0))
        return len(list(cache_directory.iterdir()))

    model = tiny_model(SHALLOW | CACHED)
    assert count_entries_after_reading(model) == 1
    with mock.patch("tfrcnn.utils.array_cache.ArrayCache.write", side_effect=AssertionError):
        assert count_entries_after_reading(model) == 1
    model.backbone.weights[-1].assign_add(tf.ones(model.backbone.weights[-1].shape))
    assert count_entries_after_reading(model) == 2
    assert (
        count_entries_after_reading(tiny_model(SHALLOW | CACHED | {"image.antialias": False})) == 3
    )


@pytest.mark.parametrize(
    ("overrides", "has_transform"),
    [
        ({"train.learns": "all"}, False),
        ({"train.feature_cache_gb": 0}, False),
        ({"augment.color": 0.1}, False),
        ({"tiles.size": 64}, False),
        ({}, True),
    ],
)
def test_features_that_can_change_are_not_cached(records, overrides, has_transform):
    model = tiny_model(SHALLOW | CACHED | overrides)
    assert create_feature_cache(model, [records], has_transform) is None


def test_resumed_run_is_exact_even_if_the_cache_was_deleted(
    shapes, source_dir, tmp_path, cache_directory
):
    overrides = FROZEN | {"train.feature_cache_gb": 1, "augment.min_crop": 1, "augment.color": 0}
    train(shapes, tmp_path / "run", overrides, init_from=source_dir)
    assert len(list(cache_directory.iterdir())) == 14 + 5
    shutil.rmtree(cache_directory)
    shutil.copytree(tmp_path / "run", tmp_path / "resumed")
    max((tmp_path / "resumed/checkpoints").iterdir()).unlink()
    train(shapes, tmp_path / "resumed", overrides, init_from=source_dir)
    assert_equal_checkpoints(tmp_path / "resumed", tmp_path / "run")


@pytest.mark.parametrize(
    ("overrides", "has_gpu", "expected"),
    [
        ({"train.minutes": 20}, False, False),
        ({"train.epochs": 100}, False, False),
        ({"train.minutes": 120}, False, True),
        ({}, True, True),
        ({"backbone.frozen_stages": 5}, True, False),
    ],
)
def test_automatic_unfreezing_needs_a_gpu_or_a_long_budget(overrides, has_gpu, expected):
    with mock.patch("tfrcnn.training.recipes.unfreezing.has_gpu", return_value=has_gpu):
        config = resolve_unfreezing(tfrcnn.load_config("faster_rcnn_dinov2", overrides))
    assert config.train.unfreeze is expected


def test_second_stage_trains_the_backbone_and_the_better_model_is_kept(
    shapes, source_dir, tmp_path
):
    overrides = FROZEN | {"train.unfreeze": True, "train.steps": 4}
    with mock_validation(0.6, 0.4):
        result = train(shapes, tmp_path, overrides, init_from=source_dir)
    directories = source_dir, tmp_path / "stage-1", tmp_path / "stage-2", tmp_path
    source, frozen, unfrozen, final = (read_model(directory)[0] for directory in directories)
    names = [name for name in source if name.startswith("backbone/")]
    assert all(np.array_equal(frozen[name], source[name]) for name in names)
    assert not all(np.array_equal(unfrozen[name], source[name]) for name in names)
    np.testing.assert_equal(final, frozen)
    assert (result.map, result.steps, result.config.train.steps) == (0.6, 3, 4)
