"""The layers and their functional forms, against NumPy and finite differences."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as torch
from rushlight import nn
from rushlight.nn import functional as F


def values(tensor):
    return tensor.numpy(force=True)


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardized(x, axis, eps):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


#: By how it prints: how to make each layer, and its formula in the input and the parameters.
LAYERS = {
    "Identity()": (lambda: nn.Identity(3, unused=True), lambda x: x),
    "Linear(in_features=4, out_features=5, bias=True)": (
        lambda: nn.Linear(4, 5),
        lambda x, weight, bias: x @ weight.T + bias,
    ),
    "Linear(in_features=4, out_features=1, bias=False)": (
        lambda: nn.Linear(4, 1, bias=False),
        lambda x, weight: x @ weight.T,
    ),
    "LayerNorm((3, 4), eps=0.1, elementwise_affine=True, bias=True)": (
        lambda: nn.LayerNorm([3, 4], eps=0.1),
        lambda x, weight, bias: standardized(x, (1, 2), 0.1) * weight + bias,
    ),
    "LayerNorm((4,), eps=1e-05, elementwise_affine=False, bias=False)": (
        lambda: nn.LayerNorm(4, elementwise_affine=False),
        lambda x: standardized(x, 2, 1e-5),
    ),
    "Flatten(start_dim=1, end_dim=-1)": (nn.Flatten, lambda x: x.reshape(2, 12)),
    "ReLU()": (nn.ReLU, lambda x: np.maximum(x, 0)),
    "GELU(approximate='none')": (
        nn.GELU,
        lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    ),
    "GELU(approximate='tanh')": (lambda: nn.GELU("tanh"), tanh_gelu),
    "SiLU()": (nn.SiLU, lambda x: x * sigmoid(x)),
    "Tanh()": (nn.Tanh, np.tanh),
    "Sigmoid()": (nn.Sigmoid, sigmoid),
    "Softmax(dim=1)": (lambda: nn.Softmax(1), lambda x: softmax(x, 1)),
    "LogSoftmax(dim=-1)": (lambda: nn.LogSoftmax(-1), lambda x: np.log(softmax(x, -1))),
}


@pytest.mark.parametrize("printed", LAYERS)
def test_a_layer_and_its_gradients_follow_its_formula(printed):
    make, formula = LAYERS[printed]
    layer, x = make().double(), normal(2, 3, 4).requires_grad_()
    assert repr(layer) == printed
    leaves = [x, *map(nn.init.normal_, layer.parameters())]
    arrays, result = [values(leaf) for leaf in leaves], layer(x)
    assert_allclose(values(result), formula(*arrays), atol=1e-12)

    upstream = normal(*result.shape)
    result.backward(upstream)
    for index, leaf in enumerate(leaves):
        step = values(normal(*leaf.shape)) * 1e-6
        ahead, behind = (
            formula(*arrays[:index], arrays[index] + each, *arrays[index + 1 :])
            for each in (step, -step)
        )
        change = ((ahead - behind) / 2 * values(upstream)).sum()
        assert_allclose((values(leaf.grad) * step).sum(), change, rtol=1e-5)


@pytest.mark.parametrize("kind", [nn.ReLU, nn.SiLU, nn.Dropout])
def test_an_in_place_layer_overwrites_its_input_and_has_the_same_gradient(kind):
    x, outcomes = normal(20).requires_grad_(), []
    for inplace in (False, True):
        torch.manual_seed(1)
        given = x * 1
        result = kind(inplace=inplace)(given)
        assert (result is given) == inplace
        outcomes.append([values(result), values(torch.autograd.grad(result.sum(), x)[0])])
    assert_array_equal(*outcomes)


def test_dropout_keeps_the_mean_in_training_and_does_nothing_in_evaluation():
    layer, x = nn.Dropout(0.75), torch.ones(10_000)
    result = values(layer(x))
    assert set(result) == {0, 4} and result.mean() == pytest.approx(1, abs=0.06)
    assert layer.eval()(x) is x


def test_softmax_without_a_dim_guesses_one_and_warns():
    x = normal(2, 3)
    with pytest.warns(UserWarning, match="dim=1"):
        assert_allclose(values(F.softmax(x)), softmax(values(x), 1))
    assert F.log_softmax(x, 0, dtype=torch.float32).dtype is torch.float32


def test_default_weights_have_the_usual_distributions():
    linear, norm = nn.Linear(100, 200), nn.LayerNorm(3)
    for parameter in linear.parameters():
        assert 0.09 < np.abs(values(parameter)).max() <= 0.1
    assert values(nn.Embedding(100, 200).weight).std() == pytest.approx(1, abs=0.03)
    assert norm.weight.tolist() == [1, 1, 1] and norm.bias.tolist() == [0, 0, 0]


@pytest.mark.parametrize("kind", [nn.Linear, nn.Embedding, nn.LayerNorm])
def test_parameters_are_made_on_the_given_device_with_the_given_dtype(kind):
    for parameter in kind(2, 3, device="meta", dtype=torch.float16).parameters():
        assert parameter.is_meta and parameter.dtype is torch.float16


def test_an_embedding_sums_repeated_rows_and_leaves_the_padding_row_at_zero():
    layer, indices = nn.Embedding(4, 2, padding_idx=-1), [[0, 3], [0, 1]]
    result = layer(torch.tensor(indices))
    assert_array_equal(values(result), values(layer.weight)[indices])
    result.sum().backward()
    assert layer.weight.grad[:, 0].tolist() == [2, 1, 0, 0] and not layer.weight[3].any()
    assert repr(layer) == "Embedding(4, 2, padding_idx=3)"


def test_max_norm_shortens_only_the_long_rows_that_are_read():
    table = torch.tensor([[3.0, 4.0], [0.3, 0.4], [6.0, 8.0]])
    layer = nn.Embedding.from_pretrained(table, max_norm=1.0)
    assert not layer(torch.tensor([0, 1, 0])).requires_grad
    assert_allclose(values(table), [[0.6, 0.8], [0.3, 0.4], [6, 8]], rtol=1e-6)


def test_cross_entropy_weighs_classes_and_skips_ignored_targets():
    logits, weight, target = normal(4, 3), normal(3).abs(), torch.tensor([2, 0, 9, 2])
    weights = values(weight)[[2, 0, 2]]
    losses = -np.log(softmax(values(logits), 1))[[0, 1, 3], [2, 0, 2]] * weights
    expected = {
        "none": np.insert(losses, 2, 0),
        "sum": losses.sum(),
        "mean": losses.sum() / weights.sum(),
    }
    for reduction, wanted in expected.items():
        criterion = nn.CrossEntropyLoss(weight, ignore_index=9, reduction=reduction)
        assert_allclose(values(criterion(logits, target)), wanted)
    assert list(criterion.state_dict()) == ["weight"]


def test_label_smoothing_spreads_the_target_over_all_classes():
    logits = normal(1, 4)
    loss = nn.CrossEntropyLoss(label_smoothing=0.2)(logits, torch.tensor([1]))
    assert_allclose(loss.item(), -np.log(softmax(values(logits), 1)) @ [0.05, 0.85, 0.05, 0.05])


def test_mse_loss_reduces_weighs_and_warns_of_broadcasting():
    x, y, weight = normal(5), normal(5), normal(5).abs()
    squares = (values(x) - values(y)) ** 2
    assert_allclose(nn.MSELoss()(x, y).item(), squares.mean())
    assert_allclose(
        F.mse_loss(x, y, weight=weight).item(), np.average(squares, weights=values(weight))
    )
    with pytest.warns(UserWarning, match="reduction='sum'"):
        assert_allclose(nn.MSELoss(size_average=False)(x, y).item(), squares.sum())
    with pytest.warns(UserWarning, match="broadcast"):
        F.mse_loss(x[:, None], y)


def test_causal_attention_sees_only_earlier_positions():
    query, key, value = (normal(2, 3, 4) for _ in range(3))
    scores = values(query) @ values(key).swapaxes(1, 2) / 2
    expected = softmax(np.where(np.tri(3), scores, -np.inf), -1) @ values(value)
    result = F.scaled_dot_product_attention(query, key, value, is_causal=True)
    assert_allclose(values(result), expected)


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda: nn.Dropout(1.5), ValueError),
        (lambda: F.dropout(torch.ones(1), -0.1), ValueError),
        (lambda: nn.Embedding(3, 2, padding_idx=3), AssertionError),
        (lambda: nn.Embedding(3, 2)(torch.tensor([3])), IndexError),
        (lambda: nn.Linear(3, 2)(torch.ones(4)), RuntimeError),
        (lambda: nn.GELU("fast")(torch.ones(1)), RuntimeError),
        (lambda: nn.MSELoss(reduction="max")(torch.ones(1), torch.ones(1)), ValueError),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused(misuse, error):
    with pytest.raises(error):
        misuse()


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(x).view(*x.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def test_a_transformer_of_70_billion_parameters_runs_forward_and_backward_on_meta():
    vocabulary, width = 32_000, 8192
    with torch.device("meta"):
        blocks = [Block(width, heads=64) for _ in range(87)]
        model = nn.Sequential(
            nn.Embedding(vocabulary, width), *blocks, nn.Dropout(0.1), nn.Linear(width, vocabulary)
        )
        tokens = torch.randint(vocabulary, (8, 4096))
    assert 70e9 < sum(parameter.numel() for parameter in model.parameters()) < 71e9
    logits = model(tokens)
    assert logits.shape == (8, 4096, vocabulary)
    F.cross_entropy(logits.flatten(0, 1), tokens.flatten()).backward()
    assert nn.utils.clip_grad_norm_(model.parameters(), 1.0).is_meta
    for parameter in model.parameters():
        assert parameter.grad.is_meta and parameter.grad.shape == parameter.shape
