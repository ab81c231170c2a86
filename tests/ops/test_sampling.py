import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from tests.ops.helpers import compile_for_any_shape
from tfrcnn.ops.sampling import random_uniform, sample_balanced

# Positives and negatives among the candidates, and in a sample of 64 with a quarter positives.
COUNTS = {
    (50, 200): (16, 48),
    (3, 200): (3, 61),
    (0, 200): (0, 64),
    (50, 10): (16, 10),
    (0, 0): (0, 0),
    (4000, 16000): (16, 48),
}


def draw_candidates(counts, length):
    """Returns labels [B, length] of 1, -1 and 0 for neither, and uniform values."""
    rng = np.random.default_rng(0)
    labels = np.stack(
        [rng.permutation(np.repeat([1, -1, 0], [*pair, length - sum(pair)])) for pair in counts]
    )
    return labels, rng.random(labels.shape, np.float32)


def draw_sample(is_positive, is_negative, random_values):
    return sample_balanced(is_positive, is_negative, random_values, 64, 0.25)


def test_sample_has_positive_fraction_and_fills_with_negatives():
    labels, random_values = draw_candidates(COUNTS, 20_000)
    sample = map(np.array, draw_sample(labels > 0, labels < 0, random_values))
    for row, expected, index, is_positive, is_valid in zip(
        labels, COUNTS.values(), *sample, strict=True
    ):
        sampled_labels = row[index[is_valid]]
        assert ((sampled_labels > 0).sum(), (sampled_labels < 0).sum()) == expected
        assert len(set(index[is_valid])) == sum(expected)
        assert_array_equal(is_positive[is_valid], sampled_labels > 0)


@pytest.mark.parametrize("counts, length", [([*COUNTS] * 5, 20_000), ([(20, 9), (1, 2)], 30)])
def test_compiled_sample_equals_uncompiled(counts, length):
    labels, random_values = draw_candidates(counts, length)
    inputs = labels > 0, labels < 0, random_values
    actual, expected = compile_for_any_shape(draw_sample)(*inputs), draw_sample(*inputs)
    assert_array_equal(actual.is_valid, expected.is_valid)
    assert_array_equal(actual.is_positive, expected.is_positive)
    assert_array_equal(actual.index[actual.is_valid], expected.index[expected.is_valid])


def test_random_values_depend_only_on_own_seed_and_stream():
    seeds = tf.constant([[5, 1], [6, 1]], tf.int64)
    values = random_uniform(seeds, 1, [20])
    assert_array_equal(values[1:], random_uniform(seeds[1:], 1, [20]))
    assert not np.allclose(values[0], values[1])
    assert not np.allclose(values, random_uniform(seeds, 2, [20]))


@pytest.mark.parametrize("shape", [[], [7, 143]])
def test_compiled_random_values_equal_stateless_uniform(shape):
    seeds = np.int64([[0, 0], [5, 1], [-7, 2**40 + 3]])
    actual = compile_for_any_shape(lambda seeds: random_uniform(seeds, 3, shape))(seeds)
    expected = [tf.random.stateless_uniform(shape, seed) for seed in seeds + [3 << 32, 0]]
    assert_array_equal(actual, expected)
