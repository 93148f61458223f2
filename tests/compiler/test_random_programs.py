"""Random programs give the same results, effects, aliasing and gradients, compiled and not."""

import types

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rushlight as rl

F = rl.nn.functional
GAIN = 2.0  # a global that the programs read, and that changes between calls

# Each statement gets two of the tensors so far, and what else a program can reach. All tensors are
# square, or broadcast to that.
PURE = [
    "a + b", "a * b", "a - b * 0.5", "a.tanh()", "a.relu()", "a * GAIN", "a + world.shift",
    "a * captured", "a.softmax(-1)", "a.sum(0, keepdim=True)", "a.mean(-1, keepdim=True)",
    "a - a.amax(-1, keepdim=True)", "a.sum().expand(n, n)", "a.expand(n, n) @ b.expand(n, n)",
    "F.dropout(a, 0.5)", "a + rl.rand_like(a)", "F.layer_norm(a.expand(n, n), (n,))", "a.clone()",
    "world.layer(a.expand(n, n))", "rl.cat([a.expand(n, n), b.expand(n, n)])[1 : n + 1]",
    "a.flip(0)", "rl.where(a > 0, a, b)", "a.double().float()", "a.cumsum(1)", "a[[0] * n]",
    "rl.sub(a, b, alpha=GAIN)", "rl.zeros(n, n)", "a.t().contiguous()",
    "(a * 2).reshape(-1).sum().view(1, 1)",
    "a.sin() if b.sum() > 0.123 else a.cos()", "a + b[0, 0].item()",
]  # fmt: skip
VIEWS = [
    "a.t()",
    "a[:1]",
    "a[:, -1:]",
    "a.detach()",
    "a.expand(n, n)",
    "a.chunk(2)[0][:1]",
    "a[...]",
]
WRITES = [
    "a.add_(b[:1, :1].clone())", "a.mul_(GAIN)", "a.copy_(b * 1)", "a.relu_()", "a[0].zero_()",
    "a[:, 0].mul_(2)", "a.masked_fill_(a > 0.5, 0.25)", "a.add_(b)", "a.normal_()",
    "a.index_add_(0, rl.tensor([0, 0]), b[:1, :1].expand(2, a.shape[1]) * 1)",
    "a.__setitem__((0, 0), b.sum()) or a",
]  # fmt: skip
STATEMENTS = {text: compile(text, "<program>", "eval") for text in PURE + VIEWS + WRITES}

statements = st.tuples(
    st.one_of(*map(st.sampled_from, (PURE, PURE, VIEWS, WRITES))),
    st.integers(0, 3),  # counted back from the latest tensor
    st.integers(0, 7),
    st.sampled_from([True] * 4 + [False]),  # grad mode
)
CHANGES = [None, None, "global", "closure", "attribute", "hook", "shape", "aliasing", "history"]


def run(program, kept, changes, wrap):
    """All that can be observed of several calls. An error ends them."""
    global GAIN
    GAIN, n, is_aliased, is_tracked, seen = 2.0, 3, False, True, []
    rl.manual_seed(1)
    world, captured = types.SimpleNamespace(shift=0.5, layer=rl.nn.PReLU()), rl.tensor(0.5)

    @wrap
    def function(*tensors):
        tensors = list(tensors)
        for text, first, second, grad_mode in program:
            a, b = (tensors[-1 - back % len(tensors)] for back in (first, second))
            names = {"a": a, "b": b, "n": n, "world": world, "captured": captured}
            with rl.set_grad_enabled(grad_mode):
                tensors.append(eval(STATEMENTS[text], globals(), names))
        return [tensors[-1 - back % len(tensors)] for back in (0, *kept)]

    for change in [None, *changes]:
        GAIN, n = GAIN + (change == "global"), n + (change == "shape")
        captured = captured + 1 if change == "closure" else captured
        world.shift += change == "attribute"
        is_aliased, is_tracked = (
            is_aliased ^ (change == "aliasing"),
            is_tracked ^ (change == "history"),
        )
        if change == "hook":
            world.layer.register_forward_hook(lambda layer, args, result: result + 1)
        leaf, plain = rl.randn(n, n, requires_grad=is_tracked), rl.randn(n, n)
        inputs = [leaf, plain, plain.t() if is_aliased else rl.randn(n, n), leaf * 1]
        try:
            outputs = function(*inputs)
            everything = inputs + outputs
            storages = [x.untyped_storage().data_ptr() for x in everything]
            seen += [[storages.index(each) for each in storages]]
            seen += [[(x.requires_grad, x.shape, x.stride()) for x in everything]]
            seen += [x.detach().clone() for x in everything] + [rl.rand(1)]
            tracked = [x for x in outputs if x.grad_fn is not None]
            wrt = [x for x in (leaf, world.layer.weight, *tracked) if x.requires_grad]
            for output in tracked:
                seed = rl.randn(output.shape)
                seen += rl.autograd.grad(output, wrt, seed, retain_graph=True, allow_unused=True)
            if tracked and is_tracked:
                loss = (tracked[0] ** 2).sum()
                (slope,) = rl.autograd.grad(loss, leaf, create_graph=True, allow_unused=True)
                if slope is not None and slope.requires_grad:
                    seen += rl.autograd.grad(slope.sin().sum(), leaf, allow_unused=True)
        except (RuntimeError, IndexError) as error:
            return [*seen, type(error), *[x.detach() for x in inputs]]
    return seen


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(statements, min_size=2, max_size=10),
    st.lists(st.integers(0, 9), max_size=3),
    st.lists(st.sampled_from(CHANGES), min_size=1, max_size=3),
)
def test_compiled_and_eager_agree(program, kept, changes):
    expected, got = (run(program, kept, changes, wrap) for wrap in (lambda f: f, rl.compile))
    for ours, theirs in zip(got, expected, strict=True):
        if isinstance(theirs, rl.Tensor) and isinstance(ours, rl.Tensor):
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-4, atol=1e-4)
        else:
            assert type(ours) is type(theirs) and ours == theirs
