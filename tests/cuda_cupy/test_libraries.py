"""The library operators, where the operator table does not reach."""

import numpy as np
import pytest

import rushlight as rl
from rushlight.dispatch.operator import operators
from rushlight.testing import conformance


def test_only_ldl_is_omitted_and_complex_numbers_conform():
    names = [name for name, op in operators.items() if op.is_library]
    checks = conformance.checks("cuda:0", names, [rl.complex64])
    for check in checks:
        check()
    assert set().union(*[check.omitted for check in checks]) == {"prims.ldl", "prims.ldl_solve"}


def test_each_matrix_of_a_batch_has_its_own_info():
    A = rl.diag_embed(rl.tensor([[1, 4, 9], [1, 0, 1], [1, 1, -1], [-1, 1, 1], [1, np.nan, 1]]))
    factors, info = rl.linalg.cholesky_ex(A.cuda())
    assert info.tolist() == [0, 2, 3, 1, 2]
    assert factors[0].diagonal().tolist() == [1, 2, 3]
    assert rl.linalg.inv_ex(A[:3].cuda()).info.tolist() == [0, 2, 0]


@pytest.mark.parametrize("function", [rl.linalg.svd, rl.linalg.eigh, rl.linalg.eig])
def test_a_matrix_that_is_not_finite_is_named(function):
    A = rl.eye(2).repeat(3, 1, 1)
    A[2, 1, 0] = np.inf
    with pytest.raises(rl.linalg.LinAlgError, match="Batch element 2"):
        function(A.cuda())
