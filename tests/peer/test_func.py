"""The function transforms give PyTorch's results, and refuse what it refuses."""

import numpy as np
import pytest

import rushlight

SETUP = """
f, fn, F = t.func, t.autograd.functional, t.nn.functional
curve = lambda x, y: (x.sin() @ y, {"z": (x * y).sum(0)})
pair = lambda x, y: (x.sin() @ y, x * y)
bowl = lambda x, y: (x.tanh() @ y).square().sum()
def filled(x):
    out = t.zeros(2, 3, dtype=x.dtype)
    out[0], out[1, 1:] = x.exp(), x[:2]
    return out.prod(0).sum()
"""
CALLS = """
t.vmap(curve, (1, None), (1, {"z": 0}))(c, v); t.vmap(t.vmap(t.dot), (0, None))(c, a)
t.vmap(lambda x: x[None, ..., [2, 0]].T.reshape(-1), chunk_size=1)(a); t.vmap(lambda x: v)(a)
t.vmap(lambda x, k: x[k], (None, 0))(v, t.tensor([2, 0])); t.vmap(t.mul, (0, None))(v, v.float())
t.vmap(lambda x: x.new_ones(2).mul_(x[0]))(a); t.vmap(t.sum, out_dims=(0,))(a)
t.vmap(lambda x: x.max(0))(c); t.vmap(lambda x: x.argmax())(c); t.vmap(t.cat)([a, a])
t.vmap(t.linalg.solve, (0, None))(c @ c.mT, a); t.vmap(t.fft.rfft)(a); f.grad(filled)(v)
f.grad(bowl, (1, 0))(a, v); f.grad(lambda x: (x.sum(), x * 2), has_aux=True)(v)
f.grad_and_value(bowl, -1)(a, v); f.grad_and_value(lambda x: (x @ x, [x]), has_aux=True)(v)
f.vjp(curve, a, v)[1]((a[:, 0], {"z": v})); f.vjp(lambda x: (x, x * 2), v, has_aux=True)[2]
f.jacrev(curve, (0, 1))(a, v); f.jacrev(curve, 1, chunk_size=2)(a, v); f.jacfwd(curve, (1,))(a, v)
f.jacrev(lambda p: p["w"].cumprod(0))({"w": v, "b": a}); f.jacfwd(pair, has_aux=True)(a, v)
f.hessian(bowl, (0, 1))(a, v); f.hessian(filled)(v); t.vmap(f.jacrev(t.linalg.inv))(c @ c.mT)
f.jvp(curve, (a, v), (a * 2, -v)); f.jvp(f.grad(filled), (v,), (v,)); f.jacrev(t.abs)(v[:0])
f.jvp(lambda x: t.fft.fft(x * 1j) ** 2, (v,), (a[0],)); f.grad(lambda z: z.abs().sum())(v + 1j)
t.vmap(f.grad(lambda w, k: F.embedding(k, w, 1).sum()), (None, 0))(a, t.tensor([[0, 1], [0, 0]]))
fn.jacobian(pair, (a, v)); fn.jacobian(pair, (a, v), vectorize=True); fn.jacobian(t.exp, v, True)
fn.jacobian(lambda x: x @ a.T, v, vectorize=True, strategy="forward-mode"); fn.hessian(bowl, (a, v))
fn.hessian(bowl, (a, v), vectorize=True); fn.hessian(t.sum, v); fn.vjp(t.sum, v)
fn.vjp(pair, (a, v), (a[:, 0], a)); fn.jvp(pair, (a, v), (a, v)); fn.vhp(bowl, (a, v), (a, v))
fn.hvp(bowl, (a, v), (a, v), create_graph=True); fn.jvp(lambda x: (x, a), v, v)
t.autograd.grad(v.requires_grad_().exp(), v, a, is_grads_batched=True); fn.hvp(t.sum, v, v)
"""
ERRORS = """
t.vmap(t.add)(a, v); t.vmap(t.neg)(); t.vmap(t.neg, 2)(a); t.vmap(t.neg, "0")(a); t.vmap(len)(a)
t.vmap(t.neg, 0, 3)(a); t.vmap(t.neg, 0, (0, 0))(a); t.vmap(t.neg, randomness="any")(a)
t.vmap(lambda x: x.item())(v); t.vmap(lambda x: x if x > 0 else -x)(v); t.vmap(t.nonzero)(a)
t.vmap(v.add_)(a); t.vmap(t.rand_like)(a); t.vmap(lambda x: x.sum().backward())(a)
t.vmap(lambda x: x.sum(1))(a); t.vmap(lambda x: x.requires_grad_())(a); f.grad(t.exp)(v)
f.grad(t.sum, 1)(v); f.grad(t.dot, (0, -2))(v, v); f.grad(t.sum, has_aux=True)(v); f.grad(len)(v)
f.grad(t.sum)(v.long()); f.grad(t.sum)(1.0); f.grad(lambda x: v.mul_(x).sum())(a[0])
f.vjp(t.argmax, v); f.vjp(t.exp, v)[1]((v,)); f.vjp(t.exp, v)[1](a); f.jacrev(t.exp, chunk_size=0)
f.jacrev(t.exp)(v * 1j); f.jvp(t.exp, v, v); f.jvp(t.exp, (v,), (a,)); f.jacfwd(t.rand_like)(v)
fn.vjp(t.exp, v); fn.vjp(t.exp, [v], v); fn.jvp(t.exp, v, a); fn.hessian(t.exp, v)
fn.jacobian(lambda x: a, v, strict=True); fn.jacobian(t.exp, v, strict=True, vectorize=True)
fn.hessian(t.sum, v, strict=True); fn.jacobian(t.exp, v, strategy="forward-mode")
fn.jacobian(lambda x: x * 2, v, True, True); fn.jacobian(t.exp, v, strategy="any")
"""


def each(text):
    return pytest.mark.parametrize("call", text.strip().replace("\n", "; ").split("; "))


def run(t, call):
    normal = np.random.default_rng(0).normal
    shapes = {"v": 3, "a": (2, 3), "c": (2, 2, 3)}
    scope = {"t": t} | {name: t.tensor(normal(size=shape)) for name, shape in shapes.items()}
    exec(SETUP, scope)
    return eval(call, scope)


def assert_same(got, expected):
    assert type(got).__name__ == type(expected).__name__
    if isinstance(got, rushlight.Tensor):
        assert str(got.dtype) == str(expected.dtype) and got.shape == expected.shape
        np.testing.assert_allclose(got.detach(), expected.detach(), rtol=1e-6, atol=1e-12)
    elif isinstance(got, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(got, (tuple, list)):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    else:
        assert got == expected


@each(CALLS)
@pytest.mark.filterwarnings("ignore")  # PyTorch's, about its own loops and deprecations
def test_results_are_pytorchs(torch, call):
    assert_same(run(rushlight, call), run(torch, call))


@each(ERRORS)
@pytest.mark.filterwarnings("ignore")
def test_errors_are_of_pytorchs_kind(torch, call):
    with pytest.raises(Exception) as theirs:
        run(torch, call)
    with pytest.raises(theirs.type):
        run(rushlight, call)
