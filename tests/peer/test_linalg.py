"""What is determined of a full SVD, beside PyTorch's: the columns that complete a basis are not."""

import numpy as np
import pytest

import rushlight


@pytest.mark.parametrize("shape", [(3, 5), (2, 5, 3), (3, 3, 5), (0, 3), (0, 3, 5)])
@pytest.mark.parametrize("legacy", [False, True])
def test_a_full_svd_and_its_gradient(torch, shape, legacy):
    values, k, answers = np.random.default_rng(0).normal(size=shape), min(shape[-2:]), []
    for t in (rushlight, torch):
        A = t.tensor(values, requires_grad=True)
        U, S, V = A.svd(some=False) if legacy else t.linalg.svd(A)
        V = V if legacy else V.mT
        parts = [U[..., :k].abs(), S, V[..., :k].abs(), U[..., :k] @ V[..., :k].mT]
        sum(x.sin().sum() for x in parts).backward()
        answers.append([x.detach().numpy() for x in (*parts, U @ U.mT, V @ V.mT, A.grad)])
    for ours, theirs in zip(*answers, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10, strict=True)
