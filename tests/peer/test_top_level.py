"""The functions that PyTorch repeats at its top level, with their own conventions."""

import numpy as np
import pytest

import rushlight

CALLS = """
t.kl_div(a, p); t.kl_div(a, b, 2, log_target=True); t.hinge_embedding_loss(a, b.sign(), 0.5, 0)
t.binary_cross_entropy_with_logits(a, p, None, p[0].data, 2)
t.poisson_nll_loss(a, p, True, False, 0, 1)
t.margin_ranking_loss(a, b, p.sign(), 0.2); t.cosine_embedding_loss(a, b, a[:, 0].sign(), 0.1, 0)
t.triplet_margin_loss(a, b, p, 2.0, 1, 1e-6, True, 2); t._VF.tanh(a); t._shape_as_tensor(a)
t.ctc_loss(a[:, None].log_softmax(2), t.tensor([[1]]), [2], [1], 0, 2); t.dropout_(a * 1, 1, True)
t.norm_except_dim(a, 1, 1); t.norm_except_dim(a, 2, -1); t._weight_norm(a, p[:, :1].clone())
t.detach_(a * b); t.as_strided_(a * 1, (2, 2), (1, 2)); t.resize_as_(a.data, b[0].data)
t.addmv_(a[:, 0] * 1, b, p[0]); (a * 1).fill_diagonal_(2); t.hamming_window(4, True, 0.6, 0.4)
t.linalg.solve_triangular(p[:, :2], b, upper=True); t.kl_div(a, p, 1); t.hinge_embedding_loss(a, p)
t.binary_cross_entropy_with_logits(a, p); t.cosine_embedding_loss(a, b, a[:, 0].sign())
t.triplet_margin_loss(a, b, p); t.ctc_loss(a[:, None].log_softmax(2), t.tensor([[1]]), [2], [1])
t.embedding_bag(a, t.tensor([1, 0, 1]), t.tensor([0, 1]), False, 0, False, b[0])[0]
"""


@pytest.mark.parametrize("call", CALLS.strip().replace("\n", "; ").split("; "))
def test_values_and_gradients_are_pytorchs(torch, call):
    found = []
    for t in (rushlight, torch):
        a, b, p = np.random.default_rng(0).normal(size=(3, 2, 3))
        values = {"a": a, "b": b, "p": 1 / (1 + np.exp(p))}
        leaves = {name: t.tensor(x, requires_grad=True) for name, x in values.items()}
        result = eval(call, {"t": t, **leaves})
        if result.requires_grad:
            result.sum().backward()
        gradients = [t.zeros_like(x) if x.grad is None else x.grad for x in leaves.values()]
        found.append([x.detach().numpy() for x in (result, *gradients)])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-12, strict=True)


@pytest.mark.parametrize("mode", [1, 2])
@pytest.mark.parametrize("padding", [None, 1, -1])
def test_embedding_bag_tells_what_is_in_the_bags(torch, mode, padding):
    found = []
    for t in (rushlight, torch):
        weight = t.tensor(np.random.default_rng(0).normal(size=(4, 3)))
        bags = t.tensor([1, 2, 3, 0, 1]), t.tensor([0, 2, 2, 4])
        found.append(t.embedding_bag(weight, *bags, False, mode, False, None, False, padding))
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), strict=True)


@pytest.mark.parametrize(
    "arguments",
    [
        *("1, 4", "0, 1, 0.3", "4, 1, -1", "1, 1", "0, 0.3, 0.1", "0.5, 4, 1.5, dtype=t.int64"),
        "t.tensor(1), 3, out=t.empty(0, dtype=t.float64)",
    ],
)
def test_range_includes_its_end(torch, arguments):
    with pytest.warns(UserWarning, match="deprecated"):
        ours, theirs = [eval(f"t.range({arguments})", {"t": t}) for t in (rushlight, torch)]
    np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)


def test_the_processor_is_described_as_pytorch_describes_it(torch):
    theirs = torch.backends.cpu.get_cpu_capability()
    expected = theirs if theirs.startswith("AVX") else "DEFAULT"
    assert rushlight.backends.cpu.get_cpu_capability() == expected
