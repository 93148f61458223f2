"""``vmap``'s options, writes and views, randomness, and what it refuses."""

from collections import namedtuple

import pytest

import rushlight as rl
import rushlight.nn.functional as F
from rushlight import nn
from rushlight.func import (
    functional_call,
    functionalize,
    grad,
    jacrev,
    replace_all_batch_norm_modules_,
    stack_module_state,
    vmap,
)
from rushlight.testing import assert_close


def loop(function, *batches):
    return rl.stack([function(*each) for each in zip(*batches, strict=True)])


def test_dims_follow_the_trees_of_arguments_and_results():
    pair, x, y, shared = namedtuple("Pair", "a b"), rl.randn(3, 4), rl.randn(4, 3), [1, 2]

    def function(first, rest, options, *, scale):
        assert options is shared
        return {"sum": first.a + rest["y"] * scale, "more": (first.b, "text")}

    in_dims, out_dims = ((0, None), {"y": -1}, None), {"more": (0, None), "sum": 1}
    got = vmap(function, in_dims, out_dims)(pair(x, y), {"y": y}, shared, scale=2)
    assert_close(got["sum"], x.T + 2 * y)
    assert_close(got["more"][0], y.expand(3, 4, 3))
    assert got["more"][1] == "text"


@pytest.mark.parametrize("chunk_size", [1, 2, 5, 9])
def test_chunks_give_what_one_call_does(chunk_size):
    x, sizes = rl.randn(4, 5), []

    def function(column):
        sizes.append(column._storage.level.size)
        return column * 2, {"n": 3}

    doubled, note = vmap(function, 1, (1, None), chunk_size=chunk_size)(x)
    assert_close(doubled, x * 2)
    assert note == {"n": 3} and sum(sizes) == 5 and max(sizes) == min(chunk_size, 5)


def test_a_batch_may_be_empty():
    assert vmap(lambda x: (x @ x.T).flatten().sum())(rl.ones(0, 2, 3)).shape == (0,)
    gradient = vmap(grad(lambda w, x: F.conv1d(x, w).sum()), (None, 0))
    assert gradient(rl.ones(1, 2, 2), rl.ones(0, 2, 3)).shape == (0, 1, 2, 2)


@pytest.mark.parametrize("cut", [rl.detach, lambda x: x.data, lambda x: (x * 1).detach_()])
def test_a_sample_is_cut_off_from_the_history_of_its_batch(cut):
    x = rl.ones(2, requires_grad=True)
    assert not vmap(cut)(x).requires_grad and x.requires_grad


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: vmap(rl.neg, in_dims=2)(x), "dimension 2"),
        (lambda x: vmap(rl.neg, in_dims=[0])(x), "an int or a tuple"),
        (lambda x: vmap(rl.neg, in_dims=(0, 0))(x), "structure"),
        (lambda x: vmap(rl.neg, in_dims=(None,))(x), "at least one tensor"),
        (lambda x: vmap(rl.add)(x, 2), "of int"),
        (lambda x: vmap(rl.neg, out_dims=(0, 0))(x), "structure"),
        (lambda x: vmap(rl.neg, out_dims=None)(x), "differs between samples"),
        (lambda x: vmap(lambda s: 1.0)(x), "only tensors"),
        (lambda x: vmap(rl.neg, chunk_size=0), "greater than 0"),
    ],
)
def test_wrong_options_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(rl.ones(2, 3))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda s: s * s.sum().item(), r"\.item\(\)"),
        (lambda s: s if s.sum() > 0 else -s, "control flow"),
        (lambda s: s[s > 2], "dynamic shape"),
        (lambda s: rl.tensor([s[0], s[1]]), "cannot be read"),
        (lambda s: s.long().bincount(), "differs between the samples"),
        (lambda s: rl.zeros(3).copy_(s), "in place"),
        (lambda s: s.requires_grad_(), "func.grad"),
        (lambda s: s.view(4), r"\(4,\)"),
        (lambda s: s + rl.ones(2, 2), r"\(3,\)"),
        (lambda s: s[:1].add_(s), r"shape \(1,\)"),
    ],
)
def test_errors_speak_of_one_sample(function, message):
    with pytest.raises(RuntimeError, match=message):
        vmap(function)(rl.arange(6.0).view(2, 3))


def test_a_bad_value_in_one_sample_is_found():
    with pytest.raises(IndexError, match="target 7"):
        vmap(F.cross_entropy)(rl.ones(2, 3), rl.tensor([1, 7]))
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        vmap(lambda s, i: s[i])(rl.ones(2, 3), rl.tensor([3, 0]))


def edit(x, index):
    y = x * 2
    y[0] = x[1].sum()
    y.t()[1].mul_(x[:, 0])
    y.view(-1)[index] += x[0, 0]
    y[y > 1] = 0.5
    y[index.clamp(max=2), 1:] = x[2, :1]
    y.unsqueeze_(0).tril_()
    return y[0, :, index[0] % 4] + y.diagonal(0, 1, 2).sum()


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_writes_through_views_and_subscripts_under_autograd_on_either_side(dim):
    x = rl.randn(2, 3, 4).movedim(0, dim).contiguous().requires_grad_()
    index, samples = rl.tensor([[1, 7], [0, 2]]), x.movedim(dim, 0)
    got, expected = vmap(edit, (dim, 0))(x, index), loop(edit, samples, index)
    assert_close(got, expected)
    slopes = rl.autograd.grad(expected.square().sum(), x)[0]
    assert_close(rl.autograd.grad(got.square().sum(), x)[0], slopes)
    inside = vmap(grad(lambda *args: edit(*args).square().sum()), (dim, 0), dim)(x, index)
    assert_close(inside, slopes)


def test_a_write_to_a_sample_reaches_the_batch():
    x = rl.zeros(3, 2)
    vmap(lambda column, k: column[1:].add_(k), (1, 0))(x, rl.tensor([1.0, 2.0]))
    assert x.tolist() == [[0, 0], [1, 2], [1, 2]]


def test_a_sample_keeps_its_memory_format():
    def function(image):
        last = image.contiguous(memory_format=rl.channels_last)
        result = F.conv2d(last, rl.ones(2, 2, 1, 1)).relu()
        assert result.is_contiguous(memory_format=rl.channels_last)
        return result

    x = rl.randn(3, 2, 2, 4, 4)
    assert_close(vmap(function)(x), loop(function, x))


DRAWS = {
    "factory": lambda x: rl.randn(16),
    "integers": lambda x: rl.randint(1000, (16,)),
    "permutation": lambda x: rl.randperm(16),
    "like": lambda x: rl.rand_like(x),
    "in place": lambda x: x.clone().uniform_(),
    "dropout": lambda x: F.dropout(x),
    "dropout of a constant": lambda x: F.dropout(rl.ones(64)),
    "bernoulli": lambda x: rl.bernoulli(x / 2),
    "normal": lambda x: rl.normal(rl.zeros(64), x),
    "multinomial": lambda x: rl.multinomial(rl.ones(64), 8),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_each_level_has_its_own_randomness(draw):
    x = rl.ones(2, 2, 64)
    with pytest.raises(RuntimeError, match="randomness error mode"):
        vmap(vmap(draw, randomness="different"))(x)
    for outer in ("same", "different"):
        for inner in ("same", "different"):
            got = vmap(vmap(draw, randomness=inner), randomness=outer)(x)
            assert got[0].equal(got[1]) == (outer == "same")
            assert got[:, 0].equal(got[:, 1]) == (inner == "same")
    rl.manual_seed(1)
    alone = draw(x[0, 0])
    rl.manual_seed(1)
    assert_close(vmap(draw, randomness="same", chunk_size=1)(x[0])[1], alone)


def test_different_numbers_cannot_fill_a_shared_tensor():
    with pytest.raises(RuntimeError, match="in place"):
        vmap(lambda x: rl.empty(3).normal_(), randomness="different")(rl.ones(2))


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_a_backward_repeats_the_mask_of_its_own_sample(randomness):
    def twice(w):
        dropped = F.dropout(w)
        return dropped, dropped

    w = rl.ones(32)
    jacobian, mask = vmap(lambda _: jacrev(twice, has_aux=True)(w), randomness=randomness)(w[:3])
    assert_close(jacobian, mask.diag_embed())
    masks = vmap(lambda _: F.dropout(w.requires_grad_()), randomness=randomness)(rl.ones(3))
    assert_close(rl.autograd.grad(masks.sum(), w)[0], masks.detach().sum(0))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0]


MODELS = {
    "convolution": lambda: nn.Sequential(
        nn.Unflatten(1, (2, 3)), nn.Conv2d(2, 4, 2), nn.GroupNorm(2, 4), nn.ReLU(), nn.MaxPool2d(2)
    ),
    "attention": lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True),
    "recurrence": Recurrent,
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_gradients_for_each_sample_and_for_each_model_of_an_ensemble(make):
    models, x = [make(), make()], rl.randn(2, 1, 6, 4)

    def loss(parameters, sample):
        return functional_call(models[0], parameters, sample).sin().sum()

    def plainly(models):
        each = [
            rl.autograd.grad(model(sample).sin().sum(), list(model.parameters()))
            for model, sample in zip(models, x, strict=True)
        ]
        return [rl.stack(gradients) for gradients in zip(*each, strict=True)]

    own = {name: each.detach() for name, each in models[0].named_parameters()}
    assert_close(list(vmap(grad(loss), (None, 0))(own, x).values()), plainly(models[:1] * 2))
    stacked = stack_module_state(models)[0]
    vmap(loss)(stacked, x).sum().backward()
    assert_close([each.grad for each in stacked.values()], plainly(models))


def test_batch_norm_needs_statistics_of_its_own_or_none():
    model, x = nn.BatchNorm1d(3), rl.randn(2, 5, 3)
    with pytest.raises(RuntimeError, match="replace_all_batch_norm_modules_"):
        vmap(model)(x)
    assert model.running_mean.tolist() == [0, 0, 0]
    buffers = stack_module_state([model, model])[1]
    vmap(lambda own, sample: functional_call(model, own, sample))(buffers, x)
    assert_close(buffers["running_mean"], 0.1 * x.mean(1))
    assert replace_all_batch_norm_modules_(model) is model
    assert_close(vmap(model)(x), loop(model, x))


def test_compile_and_functionalize_go_on_either_side():
    def function(x):
        y = x.sin()
        y[0].mul_(x[1])
        return y.sum()

    x = rl.randn(3, 2, 4)
    expected = loop(grad(function), x)
    assert_close(rl.compile(lambda x: vmap(grad(function))(x * 1), fullgraph=True)(x), expected)
    assert_close(vmap(grad(rl.compile(function, fullgraph=True)))(x), expected)
    assert_close(functionalize(vmap(function))(x), loop(function, x))
    assert_close(vmap(functionalize(function))(x), loop(function, x))
