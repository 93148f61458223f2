"""Hooks on tensors and nodes, and retained gradients."""

import copy
import gc
import weakref
from collections import OrderedDict

import pytest

import rushlight as rl
from rushlight.utils.hooks import RemovableHandle


def leaf(*values):
    return rl.tensor(values, requires_grad=True)


def test_hooks_see_the_whole_gradient_in_turn_until_removed():
    x = leaf(1.0)
    handle = x.register_hook(lambda g: g + 1)
    with x.register_hook(lambda g: g * 10):
        (x * 2 + x * 3).backward()
    assert x.grad.item() == 60
    handle.remove()
    handle.remove()
    assert rl.autograd.grad(x * 2, x)[0].item() == 2


def test_a_hook_may_remove_itself():
    x = leaf(1.0)
    handle = x.register_hook(lambda g: handle.remove() or g * 10)
    x.backward()
    x.backward()
    assert x.grad.item() == 11


def test_every_kind_of_hook_fires_in_order():
    x, log = leaf(1.0), []
    y = x * 2
    y.retain_grad()
    y.grad_fn.register_hook(lambda ins, outs: log.append(("after", ins[0].item(), outs[0].item())))
    y.grad_fn.register_prehook(lambda outs: log.append(("before", y.grad.item())) or (outs[0] + 1,))
    y.register_hook(lambda g: g * 3)
    x.register_post_accumulate_grad_hook(lambda t: log.append(("done", t.grad.item())))
    x.register_hook(lambda g: log.append(("leaf", x.grad)))
    y.backward()
    assert log == [("before", 3), ("after", 8, 4), ("leaf", None), ("done", 8)]


def test_a_nodes_hook_gets_gradients_in_its_inputs_shapes_and_may_replace_them():
    x, bias = leaf(1.0, 2.0), leaf(0.0)
    y = x + bias
    y.grad_fn.register_hook(lambda ins, outs: (None, ins[1] * 5))
    y.sum().backward()
    assert x.grad is None and bias.grad.tolist() == [10]


def test_grad_runs_tensor_hooks_but_accumulates_nothing():
    x = leaf(1.0)
    x.register_hook(lambda g: g * 5)
    x.register_post_accumulate_grad_hook(lambda t: pytest.fail("it was called"))
    y = x * 2
    y.register_hook(lambda g: g * 3)
    y.grad_fn.register_prehook(lambda outs: (outs[0] * 7,))
    assert rl.autograd.grad(y * 1, y)[0].item() == 3
    assert rl.autograd.grad(y * 1, x)[0].item() == 210 and x.grad is None


def test_backward_to_inputs_fills_those_alone():
    x, w, log = leaf(1.0), leaf(4.0), []
    x.register_post_accumulate_grad_hook(lambda t: log.append("x"))
    w.register_post_accumulate_grad_hook(lambda t: log.append("w"))
    y = x * w
    y.retain_grad()
    (y * 3).backward(inputs=[x, y, x])
    assert (x.grad.item(), y.grad.item(), w.grad, log) == (12, 3, None, ["x"])


def test_a_write_leaves_hooks_with_the_old_value_and_retains_for_the_new():
    y, seen = leaf(1.0) * 1, []
    y.retain_grad()
    y.register_hook(lambda g: seen.append(g.item()))
    y.mul_(5)
    y.backward()
    assert y.retains_grad and y.grad.item() == 1 and seen == [5]


def test_retaining_follows_writes_through_views():
    base = leaf(1.0, 1.0) * 1
    view = base[:1]
    base.retain_grad()
    view.retain_grad()
    view.mul_(5)
    (base.sum() + view.sum() * 2).backward()
    assert base.grad.tolist() == [3, 1] and view.grad.tolist() == [2]


def test_retained_gradients_add_up_and_share_no_memory():
    x, seed = leaf(1.0), rl.ones(1)
    y = x + 1
    x.retain_grad()
    y.retain_grad()
    y.backward(seed)
    y.grad.mul_(2)
    y.backward(seed)
    assert (y.grad.item(), seed.item(), x.retains_grad) == (3, 1, False)


def test_a_leaf_is_updated_as_soon_as_its_last_gradient_arrives():
    x, shared, late, log = leaf(1.0), leaf(2.0), leaf(3.0), []
    first = x * 1
    middle = first * shared
    for name, tensor in (("first", first), ("middle", middle)):
        tensor.register_hook(lambda g, name=name: log.append(name))
    for name, tensor in (("x", x), ("shared", shared), ("late", late)):
        tensor.register_post_accumulate_grad_hook(lambda t, name=name: log.append(name))
    (middle * shared * late).backward()
    assert log == ["late", "middle", "shared", "first", "x"] and shared.grad.item() == 12


def test_a_large_gradient_does_not_wait_beside_an_earlier_one():
    weight, first, seen = rl.ones(1 << 16, requires_grad=True), leaf(1.0) * 1, []
    weight.grad = rl.ones(1 << 16)
    first.register_hook(lambda g: seen.append(weight.grad[0].item()))
    (first * weight).sum().backward()
    assert seen == [2]


def test_a_leafs_hooks_survive_freezing_and_conversion_but_are_not_copied():
    layer = rl.nn.Linear(1, 1, bias=False)
    layer.weight.register_hook(lambda g: g * 5)
    layer.requires_grad_(False).double().requires_grad_(True).float()
    twin = copy.deepcopy(layer)
    (layer.weight + twin.weight).backward()
    assert (layer.weight.grad.item(), twin.weight.grad.item()) == (5, 1)


def test_a_callback_runs_at_the_end_of_the_pass():
    x, seen = leaf(1.0), []
    queue = rl.autograd.Variable._execution_engine.queue_callback
    y = x * 2
    y.register_hook(lambda g: queue(lambda: seen.append(x.grad.item())))
    y.backward()
    assert seen == [2]
    with pytest.raises(RuntimeError, match="during a backward"):
        queue(print)


def test_neither_hooks_nor_handles_keep_a_tensor_or_its_node_alive():
    gc.disable()
    try:
        x = leaf(1.0)
        y = x.exp()
        y.retain_grad()
        handles = [y.register_hook(abs), x.register_post_accumulate_grad_hook(lambda t: None)]
        y.backward(retain_graph=True)
        references = [weakref.ref(each) for each in (x, y, y.grad_fn)]
        del x, y
        assert [reference() for reference in references] == [None] * 3
        handles[0].remove()
    finally:
        gc.enable()


def test_a_copied_handle_removes_from_the_copied_tables():
    table, extra = OrderedDict(), OrderedDict()
    handle = RemovableHandle(table, extra_dict=extra)
    table[handle.id] = extra[handle.id] = None
    *tables, copied = copy.deepcopy((table, extra, handle))
    copied.remove()
    assert tables == [{}, {}] and table and extra


@pytest.mark.parametrize(
    ("register", "error"),
    [
        (lambda x, y: y.register_hook(lambda g: g.sum()), RuntimeError),
        (lambda x, y: y.register_hook(lambda g: g.double()), RuntimeError),
        (lambda x, y: y.register_hook(lambda g: 1.0), TypeError),
        (lambda x, y: y.grad_fn.register_prehook(lambda outs: outs * 2), RuntimeError),
        (lambda x, y: y.grad_fn.register_hook(lambda ins, outs: ins[0]), TypeError),
        (lambda x, y: x.register_post_accumulate_grad_hook(lambda t: t), RuntimeError),
        (lambda x, y: y.register_post_accumulate_grad_hook(print), RuntimeError),
        (lambda x, y: y.detach().register_hook(print), RuntimeError),
        (lambda x, y: y.detach().retain_grad(), RuntimeError),
    ],
)
def test_a_wrong_hook_is_refused(register, error):
    x = leaf(1.0, 2.0)
    y = x * 2
    with pytest.raises(error):
        register(x, y)
        y.sum().backward()
