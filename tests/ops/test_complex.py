"""Complex tensors, against NumPy, ``cmath`` and finite differences."""

import cmath
import io
import math

import numpy as np
import pytest

import rushlight as rl
from rushlight.autograd import gradcheck, gradgradcheck

FUNCTIONS = "exp log sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh log10"


def numbers(*shape, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imag


def leaves(*shapes):
    return [
        rl.tensor(numbers(*shape, seed=n), requires_grad=True) for n, shape in enumerate(shapes)
    ]


def grid(*sizes):
    signed = [*sizes, *[-size for size in sizes]]
    return [complex(x, y) for x in signed for y in signed]


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_a_function_holds_over_its_range_and_on_both_sides_of_its_cuts(name, device):
    points, expected = [], []
    for z in grid(0.0, 1e-200, 1e-9, 0.3, 0.999, 1.5, 25.0, 700.0, 1e200):
        try:
            expected.append(getattr(cmath, name)(z))
            points.append(z)
        except (ValueError, OverflowError):  # a pole, or beyond the range
            pass
    got = getattr(rl, name)(rl.tensor(points, dtype=rl.complex128, device=device))
    np.testing.assert_allclose(got.tolist(), expected, rtol=1e-13)


def test_small_arguments_keep_their_digits_in_expm1_and_log1p():
    z = rl.tensor([1e-10 + 2e-10j], dtype=rl.complex128)
    assert z.expm1().item() == pytest.approx(z.item() + z.item() ** 2 / 2, rel=1e-15, abs=0)
    assert z.log1p().item() == pytest.approx(z.item() - z.item() ** 2 / 2, rel=1e-15, abs=0)


def test_division_and_abs_do_not_overflow_in_the_squares():
    z = rl.tensor([3e30 + 4e30j, 3e-30 - 4e-30j])
    np.testing.assert_allclose(z.abs().tolist(), [5e30, 5e-30], rtol=1e-6)
    np.testing.assert_allclose((z / z.conj()).tolist(), [-0.28 + 0.96j, -0.28 - 0.96j], rtol=1e-6)
    assert (rl.tensor(1 - 1j) / 0).item() == complex(math.inf, -math.inf)


@pytest.mark.parametrize(
    "program",
    [
        lambda lib, z, w: (z * w + 2j) / (w - 1.5) ** 2 - z**w,
        lambda lib, z, w: z[1:, ::2].T @ w[:2] + z.sum(0)[::2, None] + w.mean(),
        lambda lib, z, w: z.T @ w[:, :1],
        lambda lib, z, w: z.prod(1)[:, None] + z.cumprod(0) - w.cumsum(1),
        lambda lib, z, w: lib.where(z.real > 0, z, w)[[2, 0, 2]],
        lambda lib, z, w: lib.einsum("ij,kj->ik", z, w.conj()),
    ],
)
def test_arithmetic_products_and_indexing(program, device):
    z, w = numbers(3, 5), numbers(5, 3, seed=1).T
    got = program(rl, rl.tensor(z, device=device), rl.tensor(w.T, device=device).T)
    np.testing.assert_allclose(got.cpu().numpy(), program(np, z, w), rtol=1e-12)


def test_a_long_sum_and_the_statistics_that_are_real():
    z = numbers(100_003)
    assert rl.tensor(z).sum().item() == pytest.approx(z.sum())
    assert rl.tensor(z).var().item() == pytest.approx(z.var(ddof=1))
    assert rl.tensor(z).norm().item() == pytest.approx(np.linalg.norm(z))


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (rl.float64, 1j, rl.complex128),
        (rl.int32, 1j, rl.complex64),
        (rl.float32, rl.complex128, rl.complex64),
        (rl.complex64, rl.float64, rl.complex64),
    ],
)
def test_a_tensor_keeps_its_precision_beside_a_scalar(left, right, expected):
    scalar = right if right == 1j else rl.ones((), dtype=right)
    assert (rl.ones(2, dtype=left) * scalar).dtype is expected


@pytest.mark.parametrize(
    "function",
    [
        lambda z, w: z * w.exp() / (w + 3) + z * 2j,
        lambda z, w: z @ w.mH,
        lambda z, w: z.abs() * w.angle() + z.sgn(),
        lambda z, w: rl.polar(z.real, w.imag) * z.imag,
    ],
)
def test_gradients_of_the_first_and_second_order(function):
    inputs = leaves((2, 3), (2, 3))
    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs, fast_mode=True)


def test_the_gradient_points_uphill():
    z = rl.tensor(3 + 4j, requires_grad=True)
    (z * z.conj()).real.backward()
    assert z.grad.item() == 6 + 8j


def test_writes_through_the_parts_reach_the_history_of_other_views():
    def through_real_views(z):
        whole = z.clone()
        row = whole[1]
        whole.real[1] *= 2
        whole.imag = whole.real * 3
        return whole, row

    def through_a_complex_view(x):
        whole = x.clone()
        pairs = rl.view_as_complex(whole[1:])
        pairs[0] *= 2j
        return whole, pairs

    assert gradcheck(through_real_views, leaves((2, 3)))
    assert gradcheck(through_a_complex_view, rl.randn(3, 2, dtype=rl.float64, requires_grad=True))


def test_adam_treats_the_parts_as_two_numbers():
    def trained(param, view):
        optimizer = rl.optim.Adam([param], lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (view(param) ** 2 - 1j).abs().sum().backward()
            optimizer.step()
        return view(param).detach()

    (z,) = leaves((4,))
    pairs = rl.view_as_real(z).detach().clone().requires_grad_()
    rl.testing.assert_close(trained(z, lambda x: x), trained(pairs, rl.view_as_complex))


def test_random_numbers_have_unit_variance_in_all():
    z = rl.randn(20_000, dtype=rl.complex64)
    assert [z.real.var().item(), z.imag.var().item()] == pytest.approx([0.5, 0.5], abs=0.02)


def test_rotary_embedding_compiles_and_exports():
    class Rotary(rl.nn.Module):
        def forward(self, x):
            return rl.view_as_real(rl.view_as_complex(x * 2) * 1j) + 1

    x, file = rl.tensor([[1.0, 2.0]], requires_grad=True), io.BytesIO()
    rl.export.save(rl.export.export(Rotary(), (x.detach(),)), file)
    for model in (rl.compile(Rotary()), rl.export.load(io.BytesIO(file.getvalue())).module()):
        result = model(x)
        assert result.tolist() == [[-3, 3]]
        assert rl.autograd.grad(result.sum(), x)[0].tolist() == [[2, -2]]


@pytest.mark.parametrize(
    "call", [lambda z: z < 1, rl.floor, rl.erf, rl.i0, rl.amax, rl.sort, rl.relu, lambda z: z % 2]
)
def test_what_needs_an_order_is_refused(call, device):
    with pytest.raises(NotImplementedError, match=r"not implemented for torch\.complex64"):
        call(rl.tensor([1j, 2], device=device))


def test_an_imaginary_part_is_never_dropped_silently():
    z = rl.tensor([1 + 2j], requires_grad=True)
    with pytest.warns(UserWarning, match="discards the imaginary part"):
        assert z.float().item() == 1
    with pytest.warns(UserWarning, match="discards the imaginary part"):
        rl.zeros(1).copy_(z)
    for call in (
        lambda: float(z),
        lambda: rl.ones(1).fill_(1j),
        lambda: rl.ones(1).add_(1j),
        lambda: rl.ones(1).add(1, alpha=1j),
        lambda: z.sum().backward(),
    ):
        with pytest.raises(RuntimeError, match=r"complex|cannot be converted"):
            call()
