"""What the operator table cannot say of `linalg`, and the names of `special`."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.testing import assert_allclose

import rushlight
from rushlight import linalg
from rushlight.autograd import gradcheck, gradgradcheck

X = np.random.default_rng(0).normal(size=(2, 3, 4))


@pytest.mark.parametrize(
    ("order", "dim"),
    [(None, None), (3, 1), (0, -1), (-np.inf, 0), ("fro", (0, 2))]
    + [(order, (2, 0)) for order in (None, 1, -1, 2, -2, "nuc", np.inf, -np.inf)],
)
@pytest.mark.parametrize("keepdim", [False, True])
def test_norm(order, dim, keepdim):
    result = rushlight.linalg.norm(rushlight.tensor(X), order, dim, keepdim)
    assert_allclose(result.numpy(), np.linalg.norm(X, order, dim, keepdim), strict=True)


def test_the_top_level_norm_takes_the_nuclear_order():
    result = rushlight.norm(rushlight.tensor(X), "nuc", (1, 2))
    assert_allclose(result.numpy(), np.linalg.norm(X, "nuc", (1, 2)), strict=True)


def test_special_names_mean_what_they_do_in_scipy():
    x = np.abs(X)
    assert all(callable(getattr(rushlight.special, name)) for name in rushlight.special.__all__)
    for name in ("expit", "gammaln", "psi"):
        result = getattr(rushlight.special, name)(rushlight.tensor(x))
        assert_allclose(result.numpy(), getattr(scipy.special, name)(x), atol=1e-12)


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
    assert_allclose(triangle @ x if left else x @ triangle, [b, b])


def matrix(*shape, dtype=rushlight.float64):
    return rushlight.randn(shape, dtype=dtype) + 2 * rushlight.eye(*shape[-2:])


def svd_invariants(A):
    U, S, Vh = linalg.svd(A, full_matrices=False)
    return U.abs(), S, Vh.abs(), U @ Vh


def eig_invariants(A):
    values, vectors = linalg.eig(A)
    return vectors * values.sin() @ linalg.inv(vectors), vectors.abs().sum(-1)


@pytest.mark.parametrize("dtype", [rushlight.float64, rushlight.complex128], ids=str)
@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (svd_invariants, (3, 2)),
        (svd_invariants, (2, 3)),
        (eig_invariants, (3, 3)),
        (lambda A: linalg.eigvals(A).exp().sum(), (3, 3)),
        (lambda A: linalg.eigh(A + A.mH, "U").eigenvectors.abs(), (3, 3)),
        (lambda A: linalg.cholesky(A @ A.mH, upper=True), (3, 3)),
        (lambda A: linalg.pinv(A @ A.mH, hermitian=True), (3, 2)),
        (lambda A: linalg.qr(A, "r").R, (3, 2)),
        (lambda A: linalg.solve(A[:2], A[2:], left=False), (3, 2)),
    ],
)
def test_first_and_second_derivatives(function, shape, dtype):
    A = matrix(*shape, dtype=dtype).requires_grad_()
    assert gradcheck(function, A, fast_mode=True) and gradgradcheck(function, A, fast_mode=True)


@pytest.mark.parametrize("function", [linalg.svd, linalg.eig, linalg.eigh])
def test_a_loss_that_depends_on_a_phase_has_no_gradient(function):
    results = function(matrix(3, 3, dtype=rushlight.complex128).requires_grad_())
    with pytest.raises(RuntimeError, match="depends on the phase"):
        results[function is not linalg.svd].imag.sum().backward()


@pytest.mark.parametrize("hermitian", [False, True])
def test_an_indefinite_system_is_solved_with_blocks_of_two(hermitian):
    half, B = matrix(5, 5, dtype=rushlight.complex128).tril(-1), matrix(5, 2) * (1 + 2j)
    A = half + (half.mH if hermitian else half.mT)
    LD, pivots = linalg.ldl_factor(A, hermitian=hermitian)
    assert (pivots < 0).any()
    assert_allclose(A @ linalg.ldl_solve(LD, pivots, B, hermitian=hermitian), B)
    assert gradcheck(
        lambda x: linalg.ldl_solve(LD, pivots, x, hermitian=hermitian), B.requires_grad_()
    )


def test_each_matrix_of_a_batch_is_scaled_for_its_own_exponential():
    A = X[..., :3] * np.array([1e-3, 40])[:, None, None]
    assert_allclose(linalg.matrix_exp(rushlight.tensor(A)), scipy.linalg.expm(A), rtol=1e-10)


def test_least_squares_of_deficient_rank_is_the_shortest_solution():
    A, B = X[0].T[:, :2] @ X[1, :2, :3], X[1].T
    result = linalg.lstsq(rushlight.tensor(A), rushlight.tensor(B), driver="gelsd")
    for got, expected in zip(result, np.linalg.lstsq(A, B), strict=True):
        assert_allclose(got, expected, atol=1e-12)


def test_tensor_equations_and_chains():
    A, B = matrix(6, 6).view(2, 3, 6), matrix(2, 3)
    assert_allclose(linalg.tensorinv(A), np.linalg.tensorinv(A.numpy()))
    assert_allclose(A @ linalg.tensorsolve(A.movedim(2, 0), B, [0]), B)
    assert_allclose(linalg.multi_dot([B[0], B.T, A[:, 0], A[0, 0]]), B[0] @ B.T @ A[:, 0] @ A[0, 0])
    assert_allclose(linalg.vander(B[0], N=4), np.vander(B[0], 4, increasing=True))


@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
def test_low_rank_methods_recover_a_matrix_of_low_rank(shape):
    A, M = matrix(shape[0], 3) @ matrix(3, shape[1]), matrix(*shape)
    U, S, V = rushlight.svd_lowrank(A + M, 4, M=M)
    assert_allclose(U * S @ V.T, A, atol=1e-10)
    U, S, V = rushlight.pca_lowrank(A, 3)
    assert_allclose(U * S @ V.T, A - A.mean(0), atol=1e-10)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["svd", "svdvals", "eig", "eigvals", "eigh", "pinv", "ldl_factor"])
def test_a_matrix_that_is_not_finite_is_named_and_nothing_is_printed(name, bad, capfd):
    A = matrix(3, 4, 4)
    A[1, 2, 0] = bad
    with pytest.raises(linalg.LinAlgError, match="Batch element 1"):
        getattr(linalg, name)(A)
    assert capfd.readouterr() == ("", "")


def test_nan_fails_cholesky_only_in_the_triangle_that_is_read():
    A = rushlight.eye(3)
    A[1, 0] = np.nan
    assert [linalg.cholesky_ex(A, upper=upper).info for upper in (False, True)] == [2, 0]
    assert linalg.eigvalsh(A, "U").tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: linalg.inv(A.long()), RuntimeError, "linalg.inv: expected float32"),
        (lambda A: linalg.inv(A.numpy()), TypeError, "'A' must be Tensor, not ndarray"),
        (lambda A: linalg.solve(A, A.float()), RuntimeError, "one dtype"),
        (lambda A: linalg.solve(A, A[:2]), RuntimeError, "do not fit"),
        (lambda A: linalg.lu_solve(A, A[0].int() + 9, A), RuntimeError, "each pivot"),
        (lambda A: rushlight.lu_unpack(A, A[0].int() * 0), RuntimeError, "each pivot"),
        (lambda A: linalg.qr(A, "raw"), RuntimeError, "mode must be"),
        (lambda A: rushlight.geqrf(A.requires_grad_()).a.sum().backward(), RuntimeError, "geqrf"),
        (lambda A: rushlight.symeig(A), AttributeError, "it is in linalg"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(matrix(3, 3))


def test_out_takes_several_results():
    A, out = matrix(3, 3), (rushlight.empty(0), rushlight.empty(0))
    result = linalg.slogdet(input=A, out=out)
    assert result.sign is out[0] and result.logabsdet is out[1]
    assert_allclose(out, np.linalg.slogdet(A), rtol=1e-6)


def test_a_batch_gives_the_same_bits_however_it_is_shared(threads):
    A, results = matrix(301, 5, 5, dtype=rushlight.float32), []
    for count in (1, 3):
        threads(count)
        results.append(linalg.svd(A).U @ linalg.inv(A))
    assert results[0].equal(results[1])
    assert_allclose(results[0][-1], linalg.svd(A[-1]).U @ linalg.inv(A[-1]), atol=1e-5)


def loss(A, B):
    solved = linalg.solve(A, B) + linalg.cholesky_ex(A @ A.mT).L @ linalg.matrix_exp(A / 4) @ B
    return solved.sum() + linalg.svdvals(A).sum() + linalg.det(A) + linalg.qr(A).Q.sum()


def test_vmap_and_compile_agree_with_a_loop():
    A, B = matrix(2, 3, 3).requires_grad_(), matrix(3, 2)
    (expected,) = rushlight.autograd.grad(loss(A[0], B) + loss(A[1], B), A)
    assert_allclose(rushlight.vmap(rushlight.func.grad(loss), (0, None))(A.detach(), B), expected)
    compiled = rushlight.compile(loss)
    assert_allclose(rushlight.autograd.grad(compiled(A[0], B) + compiled(A[1], B), A)[0], expected)


def test_autocast_widens_the_operands_and_leaves_the_parts_alone():
    A = matrix(3, 3, dtype=rushlight.float32)
    with rushlight.autocast("cpu"):
        results = linalg.inv(A @ A), (A @ A).inverse(), linalg.pinv(A), linalg.matrix_exp(A)
    assert [x.dtype for x in results] == [rushlight.float32] * 4
    assert results[2].equal(linalg.pinv(A))


def test_scipy_and_the_package_load_on_first_use(run_python):
    printed = run_python("""
        import sys, rushlight
        A = rushlight.eye(2) * 2
        for _ in range(2):
            print(sorted({"scipy", "rushlight.linalg"} & set(sys.modules)))
            A.det()
    """)
    assert printed.splitlines() == ["[]", "['rushlight.linalg', 'scipy']"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_eigenvalues_follow_the_scale_of_each_matrix(dtype):
    most = np.finfo(dtype).maxexp - 8
    scales = (
        2.0 ** np.array([-most, -most // 2, -most // 4, 0, most // 4, most // 2, most])[:, None]
    )
    unit = np.array([[1, -2], [2, 1]], dtype)
    A = rushlight.tensor((unit * scales[..., None]).astype(dtype))
    values, V = (x.numpy() for x in linalg.eig(A))
    for found in (values / scales, linalg.eigvals(A).numpy() / scales):
        assert_allclose(found.real, 1, rtol=1e-6)
        assert_allclose(np.sort(found.imag), [[-2, 2]] * len(A), rtol=1e-6)
    assert_allclose(unit @ V, V * (values / scales)[:, None], atol=1e-6)
