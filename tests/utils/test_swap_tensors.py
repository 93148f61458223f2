"""``swap_tensors`` exchanges everything but identity, and leaves no graph to compute nonsense."""

import pytest

import rushlight as rl
from rushlight.utils import swap_tensors


def test_data_class_attributes_and_gradient_change_places():
    a, b = rl.nn.Parameter(rl.ones(2)), rl.arange(3)
    a.note, a.grad = "first", rl.ones(2)
    swap_tensors(a, b)
    assert (type(a), a.tolist(), a.grad, vars(a)) == (rl.Tensor, [0, 1, 2], None, {})
    assert (type(b), b.note, a.requires_grad) == (rl.nn.Parameter, "first", False)
    (b * 2).sum().backward()
    assert b.grad.tolist() == [3, 3]


def test_a_graph_that_saved_one_of_them_refuses_to_run():
    a, b = rl.ones(2, requires_grad=True), rl.zeros(2, requires_grad=True)
    loss = a.sin().sum()
    swap_tensors(a, b)
    with pytest.raises(RuntimeError, match="modified"):
        loss.backward()


def test_what_cannot_be_swapped_is_left_as_it_was():
    class Slotted(rl.Tensor):
        __slots__ = ("more",)

    a = rl.ones(2, requires_grad=True)
    with rl.inference_mode():
        inferred = rl.zeros(2)
    others = {"history": a * 2, "slots": rl.zeros(2).as_subclass(Slotted), "inference": inferred}
    for message, other in others.items():
        with pytest.raises(RuntimeError, match=message):
            swap_tensors(a, other)
        assert type(a) is rl.Tensor and a.tolist() == [1, 1]
