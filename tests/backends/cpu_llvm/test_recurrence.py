"""Whole sequences in one launch, against the core's steps."""

import functools
from unittest import mock

import pytest

import rushlight as torch
from rushlight import nn
from rushlight.dispatch.operator import plans_disabled
from rushlight.testing import assert_close
from rushlight_cpu_llvm import jit, launcher
from rushlight_cpu_llvm.recurrence import planning, steps
from rushlight_cpu_llvm.target import TARGETS

LAYERS = {
    "lstm": nn.LSTM,
    "gru": nn.GRU,
    "tanh": nn.RNN,
    "relu": functools.partial(nn.RNN, nonlinearity="relu"),
}


def results(layer, data, lengths, states, tasks):
    """The outputs, the last states and all gradients. With no tasks, the core takes the steps."""
    with plans_disabled(), mock.patch.object(planning, "_tasks", return_value=tasks) as asked:
        packed = nn.utils.rnn.pack_padded_sequence(data, lengths)
        output, last = layer(packed, states if len(states) == 2 else states[0])
        values = [output.data, *(last if len(states) == 2 else [last])]
        grads = [x.detach() + 1 for x in values]
        gradients = torch.autograd.grad(values, [data, *states, *layer.parameters()], grads)
    assert asked.call_count == 4
    return [*values, *gradients]


@pytest.mark.parametrize(
    ("kind", "dtype"), [*((kind, torch.float32) for kind in LAYERS), ("lstm", torch.float64)]
)
def test_any_size_and_division_of_a_packed_batch(kind, dtype):
    cases = [(1, [1], 1), (16, [4] * 3, 3), (37, [5] * 20 + [3] * 9 + [1] * 24, 2)]
    for size, lengths, tasks in cases:
        layer = LAYERS[kind](3, size, bias=size != 16, bidirectional=True, dtype=dtype)
        make = functools.partial(torch.randn, dtype=dtype, requires_grad=True)
        data = make(lengths[0], len(lengths), 3)
        states = tuple(make(2, len(lengths), size) for _ in range(1 + (kind == "lstm")))
        whole, stepwise = (results(layer, data, lengths, states, each) for each in (tasks, 0))
        assert_close(whole, stepwise, rtol=1e-4, atol=1e3 * torch.finfo(dtype).eps)


def test_the_two_biases_get_gradients_of_their_own():
    layer = nn.LSTM(2, 3)
    layer(torch.ones(4, 1, 2))[0].sum().backward()
    layer.bias_ih_l0.grad.zero_()
    assert layer.bias_hh_l0.grad.any()


@pytest.mark.parametrize("name", TARGETS)
def test_compiles_for_every_target(name):
    for kernel in steps.forward, steps.backward:
        generate = launcher.task_function(functools.partial(kernel, "rnn_relu", "float32"))
        assert jit.compile_object(generate, "kernel", TARGETS[name])
