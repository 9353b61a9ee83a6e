"""Short runs of experiments/bagel_exactness.py."""

import pytest

from experiments.bagel_exactness import MOVES, enumeration, geweke, total_variation


def test_the_whole_sampler_keeps_the_joint_distribution():
    table = geweke(5000)
    assert (table.z.abs() < 4).all(), table
    assert table.ess.min() > 400


@pytest.mark.parametrize("move", MOVES)
def test_partitions_and_edges_match_enumeration(move):
    table = enumeration(15_000, move)
    assert (table.z.abs() < 4).all(), table
    assert table.ess.min() > 400
    assert total_variation(table) < 0.05
