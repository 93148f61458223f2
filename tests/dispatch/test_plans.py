"""Deciding once and replaying, and the order in which kernels are found."""

import weakref

import numpy as np
import pytest

import rushlight as rl
from rushlight import plugin
from rushlight.cli.template import device as template
from rushlight.dispatch import operator, plans
from rushlight.ops import arithmetic, views


def device_with(register):
    class Plugin:
        rushlight_device = staticmethod(template.rushlight_device)

        @plugin.hookimpl
        def rushlight_register(self, registry):
            register(registry)

    return Plugin()


def test_scalars_and_offsets_do_not_make_new_plans():
    x = rl.arange(100.0)
    operator.forget_plans()
    assert [(x[n] * float(n)).item() for n in range(50)] == [n * n for n in range(50)]
    assert len(arithmetic.mul.table.plans) == len(views.select.table.plans) == 1


def test_a_scalars_type_does_make_a_new_plan():
    x = rl.tensor([True])
    assert [(x * number).dtype for number in (True, 1, 1.0)] == [rl.bool, rl.int64, rl.float32]


def test_the_number_of_plans_is_bounded(monkeypatch):
    monkeypatch.setattr(plans, "LIMIT", 20)
    x = rl.ones(100)
    assert [(x[:n] + 1).sum().item() for n in range(100)] == list(range(0, 200, 2))
    assert sum(len(op.table.plans) for op in operator.operators.values()) <= 21


def test_where_shapes_keep_changing_only_plans_that_recur_are_kept():
    operator.forget_plans()
    x, table = rl.ones(1000), arithmetic.mul.table
    for n in range(1000):
        x[:n] * 2
    kept = len(table.plans)
    x[:999] * 2
    assert kept < 300 and len(table.plans) == kept + 1


def test_a_plan_keeps_no_tensor_alive():
    operator.forget_plans()
    x = rl.ones(3, 3, requires_grad=True)
    alive = weakref.ref(x)
    rl.cat([x.softmax(0), x[rl.tensor([0])], x @ x, x.clone().add_(x)]).sum().backward()
    del x
    assert alive() is None


def test_a_planner_runs_once_and_its_kernel_every_time(install_device):
    events = []

    def planner(x):
        events.append("plan")
        return lambda out, x: events.append("run")

    name = install_device("planning", device_with(lambda r: r.planner("aten.exp", planner)))
    x = rl.empty(2, device=name)
    for _ in range(3):
        x.exp()
    with operator.plans_disabled():
        x.exp()
    assert events == ["plan", "run", "run", "run", "plan", "run"]


def test_own_kernels_come_first_then_decompositions_then_the_fallback(install_device):
    calls = []

    def register(registry):
        registry.kernel("aten.tanh", lambda out, x: calls.append("own"))
        registry.planner("aten.sin", lambda x: None)
        registry.fallback(lambda name, *args: calls.append(name))

    x = rl.empty(2, device=install_device("ordering", device_with(register)))
    x.tanh(), x.sin(), x.exp()
    assert calls == ["own", "prims.sin", "prims.exp"]


def test_with_no_kernel_the_error_names_the_operator_and_the_device(install_device):
    x = rl.empty(2, device=install_device("bare", device_with(lambda registry: None)))
    with pytest.raises(NotImplementedError, match=r"prims\.exp: the bare device has no kernel"):
        x.exp()


def test_a_kernel_that_calls_operators_is_not_recorded_twice(install_device):
    def register(registry):
        template.rushlight_register(registry)
        registry.kernel("aten.exp", lambda out, x: out.copy_(x.expm1() + 1))

    x = rl.zeros(2, device=install_device("nested", device_with(register)), requires_grad=True)
    y = x.exp()
    assert (y.tolist(), y.grad_fn.name(), y._version) == ([1, 1], "ExpBackward0", 0)


def test_a_plan_is_never_replayed_with_look_alike_arguments():
    size = (np.int16(250),)
    rl.empty(70_000)[:1].as_strided(size, size)
    with pytest.raises(RuntimeError, match="out of bounds"):
        rl.empty(1)[:1].as_strided(size, size)
    x = rl.ones(300)
    assert [len(x.chunk(np.uint8(2))) for _ in range(2)] == [2, 2]
    rl.zeros(2), x.view(150, 2).transpose(0, 1)
    for call in (lambda: rl.zeros(2.0), lambda: x.view(150, 2).transpose(False, True)):
        with pytest.raises(TypeError, match="must be"):
            call()
