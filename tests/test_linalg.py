"""The norms of `linalg`, and the names of `special`, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.special

import rushlight

X = np.random.default_rng(0).normal(size=(2, 3, 4))


@pytest.mark.parametrize(
    ("order", "dim"),
    [(None, None), (3, 1), (0, -1), (-np.inf, 0), ("fro", (0, 2))]
    + [(order, (2, 0)) for order in (None, 1, -1, np.inf, -np.inf)],
)
@pytest.mark.parametrize("keepdim", [False, True])
def test_norm(order, dim, keepdim):
    result = rushlight.linalg.norm(rushlight.tensor(X), order, dim, keepdim)
    np.testing.assert_allclose(result.numpy(), np.linalg.norm(X, order, dim, keepdim), strict=True)


def test_a_spectral_norm_is_refused():
    with pytest.raises(NotImplementedError, match="singular value"):
        rushlight.linalg.norm(rushlight.tensor(X[0]), 2)


def test_special_names_mean_what_they_do_in_scipy():
    x = np.abs(X)
    assert all(callable(getattr(rushlight.special, name)) for name in rushlight.special.__all__)
    for name in ("expit", "gammaln", "psi"):
        result = getattr(rushlight.special, name)(rushlight.tensor(x))
        np.testing.assert_allclose(result.numpy(), getattr(scipy.special, name)(x), atol=1e-12)


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("unit", [False, True])
def test_a_triangular_system_is_solved_from_its_triangle_alone(upper, left, unit):
    a, b = X[..., :3], X[0].T[:, :3] if not left else X[0]
    triangle = np.triu(a, unit) if upper else np.tril(a, -unit)
    x = rushlight.linalg.solve_triangular(
        rushlight.tensor(a), rushlight.tensor(b), upper=upper, left=left, unitriangular=unit
    ).numpy()
    triangle = triangle + unit * np.eye(3)
    np.testing.assert_allclose(triangle @ x if left else x @ triangle, [b, b])


def test_a_missing_function_says_why_it_is_missing():
    with pytest.raises(AttributeError, match="no matrix factorizations"):
        rushlight.linalg.svd(rushlight.eye(2))
