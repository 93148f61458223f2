"""``histogramdd`` returns nested tuples, which the operator table cannot compare."""

import numpy as np
import pytest

import rushlight

RANDOM = np.random.default_rng(0)
POINTS, WEIGHTS = RANDOM.uniform(-1, 1, (200, 2)), RANDOM.uniform(0, 1, 200)


@pytest.mark.parametrize("density", [False, True])
def test_counts_in_even_bins_match_numpy(density):
    points, weight = rushlight.tensor(POINTS), rushlight.tensor(WEIGHTS)
    got = rushlight.histogramdd(points, [3, 4], [-0.5, 1, -2, 0], weight, density)
    counts, edges = np.histogramdd(POINTS, [3, 4], [(-0.5, 1), (-2, 0)], density, WEIGHTS)
    np.testing.assert_allclose(got.hist.numpy(), counts)
    for ours, theirs in zip(got.bin_edges, edges, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs, atol=1e-15)


def test_counts_between_given_edges_match_numpy():
    edges = [np.array([-1, 0, 0.1, 0.7]), np.array([-0.3, 0.3])]
    got = rushlight.histogramdd(rushlight.tensor(POINTS), [rushlight.tensor(x) for x in edges])
    np.testing.assert_array_equal(got.hist.numpy(), np.histogramdd(POINTS, edges)[0])
