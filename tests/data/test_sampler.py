import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.data.annotations import create_annotation, take_batches
from tfrcnn.data.sampler import compute_repeat_factors, create_batch_sampler


@pytest.mark.parametrize(("count", "batch_size"), [(1, 4), (3, 4), (12, 4), (50, 4), (41, 7)])
def test_each_epoch_holds_each_image_once(count, batch_size):
    groups = np.arange(count) % 2
    batches = np.array(take_batches(create_batch_sampler(groups, batch_size, 1), count))
    epochs = batches.reshape(batch_size, count)
    assert_array_equal(np.sort(epochs), [np.arange(count)] * batch_size)
    assert count < 10 or len({tuple(epoch) for epoch in epochs}) == batch_size
    mixed_count = sum(len(set(groups[batch])) > 1 for batch in batches)
    assert mixed_count <= 2 * len(epochs)
    resumed = create_batch_sampler(groups, batch_size, 1, first_step=count - 1)
    assert_array_equal(take_batches(resumed, 1), batches[-1:])


def test_unmixed_groups_complete_their_last_batch_with_their_own_images():
    groups = np.repeat([0, 1, 2], [9, 4, 6])
    batches = np.array(take_batches(create_batch_sampler(groups, 4, 1, mix_groups=False), 60))
    assert (groups[batches] == groups[batches[:, :1]]).all()
    assert all(set(epoch) == set(range(19)) for epoch in batches.reshape(10, 24))
    resumed = create_batch_sampler(groups, 4, 1, first_step=27, mix_groups=False)
    assert_array_equal(take_batches(resumed, 33), batches[27:])


def test_repeat_factors_follow_the_rarest_class_of_each_image():
    classes = [[1, 1]] * 94 + [[1, 2]] * 3 + [[2, 3], [], []]
    annotations = [create_annotation([[0, 0, 1, 1]] * len(row), classes=row) for row in classes]
    assert_allclose(compute_repeat_factors(annotations, 0.09), [1] * 94 + [1.5] * 3 + [3, 1, 1])
    assert_array_equal(compute_repeat_factors(annotations, 0), 1)


def test_images_are_sampled_in_proportion_to_their_repeat_factors():
    factors = np.array([1, 1.25, 1, 3.5, 1.25])
    sampler = create_batch_sampler(np.zeros(5, int), 4, 1, repeat_factors=factors)
    assert_allclose(np.bincount(np.ravel(take_batches(sampler, 800))) / 400, factors, atol=0.08)
