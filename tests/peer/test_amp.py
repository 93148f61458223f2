"""autocast and GradScaler beside PyTorch's."""

import contextlib

import numpy as np
import pytest

import rushlight

# x, y: (4, 4). v: (4,). s: (2, 4, 4). m: (1, 4, 4, 4). c: (1, 4, 4, 4, 4). k: 4 class indices.
# All are float32; the capitals are the same in the lower dtype.
EXPRESSIONS = """
x @ y; X @ y; v @ v; x @ v; s @ x; x.mm(y); s.bmm(s); x.mv(v); v.dot(v); V.dot(V)
t.addmm(v, x, Y); t.baddbmm(s, s, S); t.addbmm(x, s, s); t.addmv(v, x, v); t.addr(x, v, v)
v.outer(v); x.inner(y); t.kron(x, y); t.tensordot(x, y, 1)
t.einsum("ij,jk->ik", x, Y); t.einsum("ij,ij->ij", x, y); t.einsum("ij->i", X)
t.einsum("ij,jk", [x, y]); F.bilinear(x, y, m[0]); F.bilinear(X, Y, M[0])
F.linear(s, x, v); F.linear(X, y); F.linear(x, v); F.prelu(x, v); x.double() @ y.double()
F.conv1d(s, m[0], v); F.conv2d(m, c[0], v); F.conv2d(M, c[0, ..., :3, :3], padding="same")
F.conv3d(c, c); F.conv_transpose1d(s, m[0]); F.conv_transpose2d(M, c[0])
F.scaled_dot_product_attention(m, M, m, is_causal=True)
F.scaled_dot_product_attention(m, m, m, x); F.scaled_dot_product_attention(m, m, m, x > 0)
F.cross_entropy(X, k); F.cross_entropy(X, k, v.detach()); F.cross_entropy(X, Y); F.nll_loss(X, k)
F.mse_loss(X, Y); F.mse_loss(X, y); F.l1_loss(X, Y); F.smooth_l1_loss(X, Y); F.huber_loss(X, Y)
F.binary_cross_entropy_with_logits(X, Y); F.binary_cross_entropy(X, y.detach())
F.kl_div(X, Y, reduction="sum"); F.poisson_nll_loss(X, Y); F.gaussian_nll_loss(X, Y, X)
F.cosine_embedding_loss(X, Y, k * 0 + 1); F.hinge_embedding_loss(X, Y.detach())
F.margin_ranking_loss(X, Y, X); F.multi_margin_loss(X, k); F.soft_margin_loss(X, Y.detach())
F.multilabel_margin_loss(X, k.expand(4, 4)); F.multilabel_soft_margin_loss(X, Y)
F.triplet_margin_loss(X, Y, X.T); F.triplet_margin_with_distance_loss(X, Y, X.T)
X.sum(); X.sum(0, dtype=X.dtype); X.mean(); X.prod(0); X.prod(dtype=X.dtype); X.cumsum(0); k.sum()
X.cumprod(0); X.logsumexp(0); X.var(); X.std(0); X.norm(); t.norm(X, 1, 0); X.amax(); X.nansum()
X.softmax(0); X.log_softmax(0); F.softmax(x, 0, dtype=X.dtype); F.softmin(X, 0); X.trace()
X.exp(); X.log(); X.log1p(); X.rsqrt(); X.sqrt(); X ** 2; 2 ** X; X.square(); 1 / X; X / Y; X + y
X.reciprocal(); X.tan(); X.acos(); X.sigmoid(); X.tanh(); F.gelu(X); F.softplus(X); F.mish(X)
F.logsigmoid(X); F.silu(X); F.normalize(X); X.renorm(2, 0, 1)
F.layer_norm(X, (4,), v, v); F.layer_norm(x, (4,)); F.group_norm(S, 2, v, v); F.rms_norm(X, (4,))
F.batch_norm(S, None, None, v, v, True); F.instance_norm(S, weight=v, bias=v)
F.batch_norm(S, v.detach(), v.detach(), v, v); F.local_response_norm(S, 2)
F.local_response_norm(M, 2); F.lp_pool2d(M, 2, 2)
t.cdist(X, Y); X.dist(Y); F.pdist(x); F.cosine_similarity(X, Y); F.pairwise_distance(X, Y)
t.cat([X, y]); t.cat([X, Y]); t.stack([X, y]); t.hstack([X, y]); x.index_copy(0, k, Y)
X.addcmul(Y, y); X.atan2(y); x.scatter_add(0, k[None], Y); x.index_put((k,), Y)
t.cross(X[:, :3], y[:, :3], dim=1); V.dot(v); F.embedding(k, x)
F.max_pool2d(M, 2); F.avg_pool2d(M, 2); F.max_pool3d(C, 2); F.avg_pool3d(C, 2)
F.adaptive_avg_pool2d(M, 2); F.adaptive_avg_pool3d(C, 2); F.adaptive_max_pool3d(C, 2)
F.max_pool3d(C, 2, return_indices=True)[0]; X.quantile(0.5)
F.pad(S, (1, 1)); F.pad(S, (1, 1), "reflect"); F.pad(M, (1, 1, 1, 1), "replicate")
F.pad(C, (1,) * 6, "reflect"); F.pad(C, (1,) * 6, "replicate"); F.pad(S, (1, 1), "circular")
F.interpolate(M, 5); F.interpolate(M, 5, mode="bilinear"); F.interpolate(M, 2, mode="area")
F.grid_sample(M, m[..., :2], align_corners=True); F.affine_grid(s[:, :2, :3], (2, 1, 2, 2), True)
x.clone().addmm_(x, y); X.clone().exp_(); X.clone().pow_(2); X.clone().cumsum_(0)
t.mm(x.detach(), y.detach(), out=x.new_empty(4, 4)); t.exp(X.detach(), out=X.new_empty(4, 4))
t.lstm_cell(x, (y, y), c.view(-1, 4)[:16], c.view(-1, 4)[16:32])[0]
t.gru_cell(x, y, c.view(-1, 4)[:12], c.view(-1, 4)[16:28]); t.rnn_tanh_cell(x, y, x, y)
"""
CASES = [each.strip() for line in EXPRESSIONS.strip().splitlines() for each in line.split(";")]
SHAPES = {
    "x": (4, 4),
    "y": (4, 4),
    "v": (4,),
    "s": (2, 4, 4),
    "m": (1, 4, 4, 4),
    "c": (1, *[4] * 4),
}


def operands(t, low, make):
    values = {name: make(shape) for name, shape in SHAPES.items()}
    lowered = {name.upper(): x.to(getattr(t, low)) for name, x in values.items()}
    k = t.arange(4, device=values["x"].device)
    return values | lowered | {"k": k, "t": t, "F": t.nn.functional}


def attempt(expression, scope):
    try:
        return eval(expression, scope)
    except RuntimeError as error:
        return error


def outcome(result):
    return "refused" if isinstance(result, Exception) else str(result.dtype)


def on_cpu(t, expression, grad):
    random = np.random.default_rng(0)

    def make(shape):
        values = random.uniform(0.1, 0.9, shape).astype("float32")
        return t.tensor(values, requires_grad=grad)

    scope = operands(t, "bfloat16", make)
    with t.autocast("cpu"):
        return attempt(expression, scope), [scope[name] for name in SHAPES]


def assert_near(ours, theirs):
    """To a few roundings of bfloat16, at the size of the largest entry."""
    ours, theirs = (np.array(x.detach().double().tolist()) for x in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2**-5 * max(abs(theirs).max(), 0.1))


@pytest.mark.parametrize("expression", CASES)
def test_the_cpu_policy_gives_pytorchs_dtypes_and_values(torch, expression):
    theirs, _ = on_cpu(torch, expression, False)
    for grad in (False, True):  # composites are taken apart by the device, or by autograd
        ours, _ = on_cpu(rushlight, expression, grad)
        assert outcome(ours) == outcome(theirs), ours
        if outcome(ours) != "refused":
            assert_near(ours, theirs)


@pytest.mark.parametrize(
    "expression",
    [
        "F.cross_entropy(F.linear(F.gelu(F.layer_norm(F.linear(x, y, v), (4,), v, v)), y), k)",
        "F.mse_loss(F.scaled_dot_product_attention(m @ x, m @ y, m), m)",
        "F.l1_loss(F.conv2d(m, c[0], v, padding=1).relu(), m[..., 1:, 1:])",
    ],
)
def test_gradients_are_pytorchs_and_in_float32(torch, expression):
    (ours, our_leaves), (theirs, their_leaves) = (
        on_cpu(t, expression, True) for t in (rushlight, torch)
    )
    ours.backward()
    theirs.backward()
    for mine, other in zip(our_leaves, their_leaves, strict=True):
        assert (mine.grad is None) == (other.grad is None)
        if mine.grad is not None:
            assert mine.grad.dtype is rushlight.float32
            assert_near(mine.grad, other.grad)


@contextlib.contextmanager
def cuda_policy(torch):
    """Fake tensors let PyTorch apply its CUDA policy with no GPU."""
    with torch._subclasses.FakeTensorMode():
        torch.set_autocast_enabled("cuda", True)
        try:
            yield
        finally:
            torch.set_autocast_enabled("cuda", False)


def test_other_devices_give_the_dtypes_of_pytorchs_cuda_policy(torch):
    with cuda_policy(torch):
        scope = operands(torch, "float16", lambda shape: torch.empty(shape, device="cuda"))
        results = {expression: attempt(expression, scope) for expression in CASES}
    # Without a GPU, fake tensors cannot index, convolve or read values; and they check few dtypes.
    theirs = {
        expression: outcome(result)
        for expression, result in results.items()
        if not any(mark in repr(result) for mark in ("not linked", "DataDependent"))
        and "index_copy" not in expression
    }
    assert len(theirs) > 0.85 * len(CASES)
    for grad in (False, True):
        options = {"device": "meta", "requires_grad": grad}
        scope = operands(rushlight, "float16", lambda shape, o=options: rushlight.empty(shape, **o))
        with rushlight.autocast("meta"):
            assert {each: outcome(attempt(each, scope)) for each in theirs} == theirs


def train(t, faults):
    weights = [t.tensor([1.0, -2.0], requires_grad=True) for _ in range(2)]
    optimizers = [t.optim.SGD([weight], lr=0.1) for weight in weights]
    scaler, history = t.amp.GradScaler("cpu", 1000.0, 3.0, 0.3, 2), []
    for step, fault in enumerate(faults):
        for loss in scaler.scale([(weights[0] ** 2).sum() * fault, weights[1].sum()]):
            loss.backward()
        if step % 2:
            scaler.unscale_(optimizers[1])
            t.nn.utils.clip_grad_norm_(weights[1], 0.5)
        for optimizer in optimizers:
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update(64.0 if step == 7 else None)
        history.append((scaler.state_dict(), [weight.tolist() for weight in weights]))
    return history


def test_the_scaler_follows_pytorchs_through_overflows(torch):
    faults = [1, 1, 1, 1e38, np.nan, 1, 1, 1, 1, np.inf, 1, 1]
    for ours, theirs in zip(train(rushlight, faults), train(torch, faults), strict=True):
        assert list(ours[0]) == list(theirs[0])
        assert ours[0] == theirs[0]
        np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-5)
