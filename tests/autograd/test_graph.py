"""Hooks on saved tensors, the drawing of a graph, and Variable."""

import weakref

import pytest

import rushlight as rl
from rushlight.autograd import Function, Variable
from rushlight.autograd.graph import save_on_cpu, saved_tensors_hooks, to_dot


class Cube(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x, None, y := x * x * x)
        return y

    @staticmethod
    def backward(ctx, grad):
        x, _, y = ctx.saved_tensors
        return grad * 3 * y / x


@pytest.mark.parametrize("cube", [Cube.apply, lambda x: x * x * x, lambda x: (x.log() * 3).exp()])
@pytest.mark.parametrize("hooks", [saved_tensors_hooks(rl.Tensor.tolist, rl.tensor), save_on_cpu()])
def test_unpacked_tensors_regain_their_history(cube, hooks):
    x = rl.tensor([2.0], requires_grad=True)
    with hooks:
        y = cube(x)
    (slope,) = rl.autograd.grad(y, x, create_graph=True)
    assert slope.item() == pytest.approx(12)
    assert rl.autograd.grad(slope, x)[0].item() == pytest.approx(12)


def test_what_is_packed_replaces_the_tensor_until_backward_frees_it():
    class Box:
        def __init__(self, tensor):
            self.values = tensor.tolist()
            boxes.add(self)

    boxes, x = weakref.WeakSet(), rl.ones(2, requires_grad=True)
    hidden, index = x * 2, rl.tensor([1])
    with saved_tensors_hooks(Box, lambda box: rl.tensor(box.values)):
        y = (hidden * hidden)[index]
    references = weakref.ref(hidden), weakref.ref(index)
    del hidden, index
    assert len(boxes) == 3 and not any(reference() is not None for reference in references)
    y.backward()
    assert x.grad.tolist() == [0, 8] and not boxes
    with pytest.raises(RuntimeError, match="second time"):
        y.backward()


def test_only_the_innermost_hooks_apply():
    x, log = rl.ones(1, requires_grad=True), []
    with saved_tensors_hooks(lambda t: log.append("outer"), None):
        with saved_tensors_hooks(lambda t: log.append("inner"), None):
            x.exp()
        x.exp()
    x.exp()
    assert log == ["inner", "outer"]


def test_wrong_saved_tensor_hooks_are_refused():
    x = rl.ones(1, requires_grad=True)
    with saved_tensors_hooks(rl.Tensor.zero_, None), pytest.raises(RuntimeError, match="in place"):
        x.exp()
    with saved_tensors_hooks(id, str), pytest.raises(TypeError, match="must return a tensor"):
        x.exp().backward()


def test_the_drawing_has_each_node_once_and_quotes_names():
    x = rl.ones(2, requires_grad=True)
    first, second = x.split(1)
    text = to_dot(first * second, {'the "x"': x})
    assert r'n0 [label="the \"x\"\nfloat32[2]"' in text and text.count("MulBackward0") == 1
    arrows = [line.strip() for line in text.splitlines() if "->" in line]
    assert arrows == ["n0 -> n1", "n1 -> n2 [label=0]", "n1 -> n2 [label=1]", "n2 -> out0"]


def test_a_variable_is_a_new_leaf_over_the_same_memory():
    data = rl.ones(1)
    x = Variable(data, requires_grad=True)
    assert type(x) is rl.Tensor and isinstance(data, Variable) and not isinstance(1, Variable)
    assert x.requires_grad and not data.requires_grad and x.data_ptr() == data.data_ptr()
    assert not Variable(x * 2).requires_grad
