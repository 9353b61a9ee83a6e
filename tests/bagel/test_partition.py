import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from zinflate.engines.bagel import partition, timing


@given(arrays(np.int8, (12, 9), elements=st.integers(0, 4)))
def test_the_point_partition_is_nearest_to_the_mean_coclustering(labels):
    together = labels[:, :, None] == labels[:, None]
    mean, point = together.mean(axis=0), partition.point_partition(labels)
    np.testing.assert_allclose(partition.coclustering(labels), mean)
    least = ((together - mean) ** 2).sum(axis=(1, 2)).min()
    assert (((point[:, None] == point) - mean) ** 2).sum() == pytest.approx(least)
    assert np.all(np.diff(np.bincount(point)) <= 0)


def test_relabelling_undoes_permutations_and_survives_merges():
    point = np.array([0, 0, 0, 1, 1, 2])
    labels = np.array([[4, 4, 4, 0, 0, 2], [1, 1, 0, 0, 0, 3], [2, 2, 2, 1, 1, 1]])
    matched = partition.matches(labels, point)
    np.testing.assert_array_equal(matched, [[4, 0, 2], [1, 0, 3], [2, 1, 1]])
    np.testing.assert_array_equal(partition.clusters_of_slots(matched, 5)[2], [0, 2, 1, 0, 0])


def test_the_adjusted_rand_index_matches_pair_counting():
    # Of 15 pairs, 6 and 3 are together in each labelling and 2 in both.
    assert partition.adjusted_rand([0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 2, 2]) == pytest.approx((2 - 1.2) / (4.5 - 1.2))
    assert partition.adjusted_rand([0, 0, 0], [1, 1, 1]) == 1


def test_the_time_basis_is_a_standard_line_and_bends_of_unit_size():
    times = np.append(np.random.default_rng(0).beta(1, 2, 500), [0, 1])
    line, *bends = timing.basis(times, timing.learn_basis(times, "spline")).T
    np.testing.assert_allclose(line, (times - times.mean()) / times.std(), atol=1e-12)
    np.testing.assert_allclose(np.array(bends) @ np.column_stack([times, times**0]), 0, atol=1e-10)
    assert len(bends) == 8 and np.mean(np.sum(np.square(bends), axis=0)) == pytest.approx(1)
