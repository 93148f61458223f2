"""The recurrent layers and packed sequences, against NumPy and finite differences."""

import copy
import pickle

import numpy as np
import pytest

import rushlight
from rushlight import nn
from rushlight.autograd import grad, gradcheck, gradgradcheck
from rushlight.nn.utils import rnn
from rushlight.testing import assert_close
from rushlight.testing._table.recurrent import network

KINDS = [
    pytest.param(nn.RNN, {}, id="RNN"),
    pytest.param(nn.GRU, {}, id="GRU"),
    pytest.param(nn.LSTM, {}, id="LSTM"),
    pytest.param(nn.LSTM, {"proj_size": 1}, id="projected"),
]


def states_of(hx):
    return hx if isinstance(hx, tuple) else (hx,)


def random_state(layer, batch, **options):
    count = layer.num_layers * (1 + layer.bidirectional)
    sizes = layer.proj_size or layer.hidden_size, layer.hidden_size
    hidden, cell = (rushlight.randn(count, batch, size, **options) for size in sizes)
    return (hidden, cell) if layer.mode == "LSTM" else hidden


def array(x):
    return x.detach().cpu().numpy()


@pytest.mark.parametrize(("kind", "options"), KINDS[1::2])
def test_a_packed_batch_gives_what_each_sequence_would_alone(kind, options, device):
    layer = kind(2, 3, 2, bidirectional=True, device=device, **options)
    parts = [rushlight.randn(length, 2, device=device) for length in (2, 8, 1, 2)]
    hx = random_state(layer, 4, device=device)
    output, last = layer(rnn.pack_sequence(parts, enforce_sorted=False), hx)
    weights = [array(x) for x in layer.parameters()]
    for at, got in enumerate(rnn.unpack_sequence(output)):
        first = [array(x[:, at : at + 1]) for x in states_of(hx)]
        first, x = first if kind is nn.LSTM else first[0], array(parts[at])[:, None]
        wanted = network(layer.mode.lower(), x, first, weights, True, 2, 0, False, True, False)
        for have, want in zip((got, *[x[:, at] for x in states_of(last)]), wanted, strict=True):
            np.testing.assert_allclose(array(have), want[:, 0], atol=1e-6)


@pytest.mark.parametrize(("kind", "options"), KINDS[1::2])
def test_a_packed_batch_has_the_gradient_that_finite_differences_give(kind, options, device):
    like = {"dtype": rushlight.float64, "device": device}
    layer = kind(1, 2, bidirectional=True, **like, **options)
    states, sizes = states_of(random_state(layer, 2, **like)), rushlight.tensor([2, 1])
    inputs = [rushlight.randn(3, 1, **like), *states, *layer.parameters()]
    directions = [rushlight.randn_like(x) for x in inputs]

    def along_a_line(distance):
        data, *rest = (x + distance * d for x, d in zip(inputs, directions, strict=True))
        hx, weights = rest[:2] if kind is nn.LSTM else rest[0], rest[len(states) :]
        operator = getattr(rushlight, layer.mode.lower())
        results = operator(data, sizes, hx, weights, True, 1, 0.0, True, True)
        return sum(x.sin().sum() for x in results)

    start = rushlight.zeros((), requires_grad=True, **like)
    assert gradcheck(along_a_line, [start])
    if device == "cpu":
        assert gradgradcheck(along_a_line, [start])


def test_a_recorded_backward_counts_each_use_of_a_weight_once():
    cell, x = nn.LSTMCell(2, 3), rushlight.randn(2, 2)
    hidden = cell(x)[0]
    loss = cell(x, (hidden, hidden))[0].sum()
    weights = list(cell.parameters())
    assert_close(grad(loss, weights, create_graph=True), grad(loss, weights))


def test_the_graph_does_not_grow_with_the_sequence():
    def nodes(steps):
        found, stack = set(), [layer(rushlight.ones(steps, 2, 2))[0].grad_fn]
        while stack:
            if (node := stack.pop()) is not None and node not in found:
                found.add(node)
                stack += [each for each, _ in node.next_functions]
        return len(found)

    layer = nn.LSTM(2, 3, 2)
    assert nodes(2) == nodes(20)


@pytest.mark.parametrize(("kind", "options"), KINDS)
def test_the_backward_can_run_twice_and_changes_nothing_that_it_was_given(kind, options):
    layer, hx = kind(2, 3, **options), random_state(kind(2, 3, **options), 2)
    x = rushlight.randn(3, 2, 2, requires_grad=True)
    output, last = layer(x, hx)
    results = [output.mul_(2), *[each.mul_(2) for each in states_of(last)]]
    seeds = [rushlight.ones_like(each) for each in results]
    assert_close(grad(results, x, seeds, retain_graph=True), grad(results, x, seeds))
    assert all(seed.eq(1).all() for seed in seeds)
    assert not any(each.detach_().requires_grad for each in results)


def test_a_weight_that_changed_after_the_forward_is_noticed():
    layer = nn.GRU(2, 3)
    loss = layer(rushlight.ones(2, 2))[0].sum()
    nn.init.zeros_(layer.weight_hh_l0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_checkpointing_and_func_grad_give_the_same_gradients():
    from rushlight.utils.checkpoint import checkpoint

    layer, x = nn.LSTM(2, 3, proj_size=2), rushlight.randn(4, 3, 2, requires_grad=True)

    def loss(sequence):
        return layer(sequence)[0].square().sum()

    (expected,) = grad(loss(x), x)
    assert_close(grad(checkpoint(loss, x, use_reentrant=False), x)[0], expected)
    with rushlight.no_grad():
        assert_close(rushlight.func.grad(loss)(x), expected)


def test_dropout_applies_between_layers_and_only_in_training():
    layer, x = nn.GRU(2, 3, 2, dropout=0.5), rushlight.ones(4, 2, 2)
    (output, last), (_, calm) = layer(x), layer.eval()(x)
    assert output.ne(0).all()
    assert last[0].equal(calm[0])
    assert not last[1].equal(calm[1])


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTMCell])
def test_autocast_takes_an_input_that_is_already_narrow(kind):
    layer, x = kind(2, 3), rushlight.ones(2, 2)
    with rushlight.autocast("cpu"):
        output = layer(x.bfloat16())[0]
    output.sum().backward()
    assert_close(output.float(), layer(x)[0], atol=0.02, rtol=0)
    assert all(each.grad.dtype is rushlight.float32 for each in layer.parameters())


def test_a_packed_batch_runs_on_meta():
    layer, x = nn.LSTM(2, 3, bidirectional=True, device="meta"), rushlight.ones(4, 2, 2)
    output, _ = layer(rnn.pack_padded_sequence(x.to("meta"), [1, 3], enforce_sorted=False))
    padded, lengths = rnn.pad_packed_sequence(output)
    padded.sum().backward()
    assert (padded.shape, lengths.shape, layer.weight_hh_l0.grad.shape) == (
        (3, 2, 6),
        (2,),
        (12, 3),
    )


def replace_in_table(layer, weight):
    layer._parameters["weight_hh_l0"] = weight


def replace_in_list(layer, weight):
    layer._flat_weights[1] = weight


def replace_by_tensor(layer, weight):
    del layer.weight_hh_l0
    layer.weight_hh_l0 = weight * 1


def replace_by_loading(layer, weight):
    layer.load_state_dict({"weight_hh_l0": weight}, strict=False, assign=True)


@pytest.mark.parametrize(
    "replace", [replace_in_table, replace_in_list, replace_by_tensor, replace_by_loading]
)
def test_a_replaced_weight_is_used(replace):
    layer, x = nn.RNN(1, 1, nonlinearity="relu", bias=False), rushlight.ones(3, 1)
    nn.init.ones_(layer.weight_ih_l0)
    layer(x)
    replace(layer, weight := nn.Parameter(rushlight.full((1, 1), 2.0)))
    output, last = layer(x)
    assert output.tolist() == [[1], [3], [7]]
    assert grad(last, weight)[0].item() == 5


@pytest.mark.parametrize("how", ["parametrizations", "hook"])
@pytest.mark.filterwarnings("ignore:.*weight_norm:FutureWarning")
def test_a_computed_weight_is_computed_again_for_each_call(how):
    layer, x = nn.GRU(2, 3), rushlight.randn(3, 2)
    plain = copy.deepcopy(layer)
    (nn.utils if how == "hook" else nn.utils.parametrizations).weight_norm(layer, "weight_hh_l0")
    (scale,) = (each for each in layer.parameters() if each.shape == (9, 1))
    for _ in range(2):
        output, _ = layer(x)
        assert_close(output, plain(x)[0])
        assert grad(output.sum(), scale)[0].ne(0).all()
        scale.data *= 2
        plain.weight_hh_l0.data *= 2
    if how != "hook":
        assert_close(copy.deepcopy(layer)(x), plain(x))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_uses_its_own_weights(duplicate):
    layer, x = nn.LSTM(2, 3), rushlight.ones(2, 2, dtype=rushlight.float64)
    other = duplicate(layer).double()
    other.flatten_parameters()
    assert_close(other(x), layer.double()(x))
    for listed in (other._flat_weights, other.all_weights[0]):
        assert list(map(id, listed)) == list(map(id, other.parameters()))


def test_packing_takes_the_longest_first_and_keeps_ties_in_order(device):
    parts = [rushlight.tensor(x, device=device) for x in ([1], [2, 3, 4], [5], [6, 7])]
    packed = rnn.pack_sequence(parts, enforce_sorted=False)
    assert [x.tolist() for x in packed] == [
        [2, 6, 1, 5, 3, 7, 4],
        [4, 2, 1],
        [1, 3, 0, 2],
        [2, 0, 3, 1],
    ]
    padded, lengths = rnn.pad_packed_sequence(packed, True, -1)
    assert padded.tolist() == [[1, -1, -1], [2, 3, 4], [5, -1, -1], [6, 7, -1]]
    assert (lengths.tolist(), lengths.device.type) == ([1, 3, 1, 2], "cpu")
    moved = pickle.loads(pickle.dumps(packed.cpu())).double().to(device)
    assert [x.device.type for x in moved] == [device, "cpu", device, device]
    assert moved.data.dtype is rushlight.float64
    assert moved.to(device) is moved


def test_unpadding_leaves_its_input_as_it_was():
    padded = rnn.pad_sequence([rushlight.tensor([1, 2, 3]), rushlight.tensor([4])])
    assert [x.tolist() for x in rnn.unpad_sequence(padded, [3, 1])] == [[1, 2, 3], [4]]
    assert padded.tolist() == [[1, 4], [2, 0], [3, 0]]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [([1, 2], "never grow"), ([3, 0], "positive"), ([2, 2], "counts 4 rows"), ([3.0], "int64")],
)
def test_batch_sizes_that_do_not_describe_the_data_are_refused(sizes, message):
    packed = rnn.PackedSequence(rushlight.ones(3, 2), rushlight.tensor(sizes))
    for use in (nn.GRU(2, 2), rnn.pad_packed_sequence):
        with pytest.raises(RuntimeError, match=message):
            use(packed)


def test_a_length_beyond_the_input_is_refused():
    with pytest.raises(RuntimeError, match=r"from 1 to 2, got \[3, 1\]"):
        rnn.pack_padded_sequence(rushlight.ones(2, 2), [3, 1])
