import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfrcnn
from tests.data.annotations import create_annotation, create_records_without_images, take_batches
from tfrcnn.config import ImageConfig
from tfrcnn.config.loading import PRESETS
from tfrcnn.data import resizing
from tfrcnn.data.batch_shapes import BatchPlanner, measure_batch_shapes
from tfrcnn.data.shape_buckets import assign_buckets


def create_random_annotations(seed, count):
    """Mostly the usual camera formats, some arbitrary sizes, and 0 to 40 objects."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([(375, 500), (375, 500), (333, 500), (500, 375)], count)
    sizes[::10] = rng.integers(150, 500, sizes[::10].shape)
    box_counts = rng.geometric(0.15, count).clip(max=41) - 1
    return [
        create_annotation([[0, 0, 9, 9]] * box_count, size)
        for size, box_count in zip(sizes.tolist(), box_counts, strict=True)
    ]


def test_resized_sizes_follow_the_paper():
    sizes = resizing.compute_resized_size([[375, 500], [100, 500]], ImageConfig())
    assert_array_equal(sizes, [[600, 800], [200, 1000]])


@pytest.mark.parametrize("size_divisor", [32, 14])
def test_padded_sizes_fall_into_seven_buckets(size_divisor):
    stored_sizes = np.random.default_rng(0).integers(1, 5000, (3000, 2))
    sizes = resizing.compute_resized_size(stored_sizes, ImageConfig())
    padded = resizing.compute_padded_size(sizes, ImageConfig(), size_divisor=size_divisor).numpy()
    assert np.all(padded >= sizes) and not np.any(padded % size_divisor)
    assert len(np.unique(padded, axis=0)) == 7


@pytest.mark.parametrize("preset", PRESETS)
def test_compiled_run_has_at_most_four_shapes_and_little_padding(preset):
    records = create_records_without_images(create_random_annotations(0, 300))
    statistics = measure_batch_shapes(records, tfrcnn.load_config(preset), step_count=400)
    assert len(statistics.shapes) <= 4
    assert statistics.padding_fraction < 0.25


@pytest.mark.parametrize("seed", range(8))
def test_compiled_shapes_fit_every_example(seed):
    rng = np.random.default_rng(seed)
    overrides = {
        "augment.scales": rng.uniform(0.5, 1.5, rng.integers(1, 7)).tolist(),
        "augment.quarter_turns": seed % 2 == 1,
        "train.batch_size": int(rng.integers(1, 17)),
        "tiles.size": 400 if seed % 3 == 2 else None,
    }
    annotations = create_random_annotations(seed, count=1 + 3 * seed**2)
    planner = BatchPlanner(annotations, tfrcnn.load_config(overrides=overrides), 14, 4)
    plans = take_batches(planner.plan_training_batches(), 200)
    assert len({(*plan.padded_size[0], plan.padded_box_count[0]) for plan in plans}) <= 4
    box_counts = np.array([len(annotation.boxes) for annotation in annotations])
    for plan in plans:
        assert np.all(plan.size <= plan.padded_size) and not np.any(plan.padded_size % 14)
        assert np.all(np.maximum(box_counts[plan.record_index], 1) <= plan.padded_box_count)


def test_buckets_separate_orientations_and_scales():
    landscape, portrait = [[[256, 352]], [[320, 448]]], [[[352, 256]], [[448, 320]]]
    sizes = np.concatenate([landscape, portrait] * 20, axis=1)
    groups, padded_sizes = assign_buckets(sizes, [0.8, 1], batch_size=4, max_shape_count=4)
    assert_array_equal(groups, [0, 1] * 20)
    assert_array_equal(padded_sizes, sizes)


def test_a_single_outlier_does_not_enlarge_all_batches():
    sizes = np.array([[[1344, 800], *itertools.repeat([800, 1088], 99)]])
    groups, padded_sizes = assign_buckets(sizes, [1], batch_size=4, max_shape_count=4)
    assert np.bincount(groups).tolist() == [96, 4]
    assert (padded_sizes[0, groups == 0] == [800, 1088]).all()
