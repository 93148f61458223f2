"""Operators that users define, and kernels that they add."""

import copy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rushlight as rl
from rushlight import Tensor, library, plugin
from rushlight.cli.template import device as template
from rushlight.utils._python_dispatch import TorchDispatchMode


@pytest.fixture
def lib():
    made = library.Library("mine", "DEF")
    yield made
    made._destroy()


def test_each_device_gets_its_own_kernel_and_the_rest_the_shared_one(lib, reference_device):
    assert lib.define("shift(Tensor x, int[] by, *, float scale=2) -> Tensor") == "shift"
    lib.impl("shift", lambda x, by, *, scale: x * scale + sum(by), "CompositeExplicitAutograd")
    x = rl.ones(1)
    assert rl.ops.mine.shift(x, [1, 2]).item() == 5
    lib.impl("shift", lambda x, by, *, scale: x * 0, "CPU")
    assert rl.ops.mine.shift(x, [1, 2]).item() == 0
    assert rl.ops.mine.shift.default(x.to(reference_device), (1,), scale=3).item() == 4


def test_a_composite_kernel_is_differentiated_and_batched_through(lib):
    lib.define("cube(Tensor x) -> Tensor")
    lib.impl("cube", lambda x: x * x * x)
    assert rl.vmap(rl.func.grad(rl.ops.mine.cube))(rl.tensor([1.0, 2.0])).tolist() == [3, 12]
    assert rl.ops.mine.cube(rl.empty(5, device="meta")).shape == (5,)


def test_an_autograd_kernel_may_be_a_function(lib):
    class Straight(rl.autograd.Function):
        forward = staticmethod(lambda ctx, x: rl.ops.mine.quantize(x))
        backward = staticmethod(lambda ctx, grad: grad)

    lib.define("quantize(Tensor x) -> Tensor")
    lib.impl("quantize", rl.round, "CPU")
    lib.impl("quantize", Straight.apply, "Autograd")
    x = rl.tensor([0.7], requires_grad=True)
    y = rl.ops.mine.quantize(x)
    y.backward()
    assert (y.item(), x.grad.item()) == (1, 1)


def test_overloads_are_found_as_they_are_defined_and_gone_when_destroyed(lib):
    lib.define("size.tensor(Tensor x) -> int")
    lib.impl("size.tensor", Tensor.numel)
    assert rl.ops.mine.size(rl.ones(3)) == 3
    lib.define("size.text(str x) -> int")
    lib.impl("size.text", len)
    assert (rl.ops.mine.size("ab"), rl.ops.mine.size.overloads()) == (2, ["tensor", "text"])
    lib._destroy()
    assert not hasattr(rl.ops.mine, "size")


def test_a_built_in_operator_can_be_overridden_and_restored():
    aten, x = library.Library("aten", "IMPL", "CPU"), rl.zeros(1)
    assert x.exp().item() == 1
    aten.impl("exp", lambda x: x + 7)
    try:
        assert x.exp().item() == 7
    finally:
        aten._destroy()
    assert x.exp().item() == 1


def test_a_fallback_gets_what_its_device_cannot_run(lib, reference_device):
    lib.define("twice(Tensor x) -> Tensor")
    lib.impl("twice", lambda x: x * 2, "CPU")
    x, anything = rl.ones(1, device=reference_device), library.Library("_", "IMPL")
    with pytest.raises(NotImplementedError, match=r"mine\.twice.*kernels for: cpu"):
        rl.ops.mine.twice(x)
    anything.fallback(lambda op, x: op(x.cpu()).to(x.device), reference_device)
    try:
        assert rl.ops.mine.twice(x).tolist() == [2]
    finally:
        anything._destroy()


def test_the_cpu_fallback_serves_custom_operators_too(lib, install_device):
    class Plugin:
        rushlight_device = staticmethod(template.rushlight_device)
        rushlight_register = staticmethod(plugin.hookimpl(lambda registry: registry.cpu_fallback()))

    lib.define("bump(Tensor(a!) x, Tensor y) -> Tensor")
    lib.impl("bump", lambda x, y: x.add_(y) * 2, "CPU")
    x = rl.tensor([1.0], device=install_device("slow", Plugin()))
    with pytest.warns(plugin.FallbackWarning, match=r"mine\.bump"):
        result = rl.ops.mine.bump(x, rl.tensor([2.0], device="slow"))
    assert (x.tolist(), result.tolist(), result.device) == ([3], [6], x.device)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda lib: library.Library("mine", "DEF"), RuntimeError, "FRAGMENT"),
        (lambda lib: library.Library("aten", "DEF"), ValueError, "namespace"),
        (lambda lib: lib.define("f(Tensor x) -> Tensor"), RuntimeError, "twice"),
        (lambda lib: lib.define("g(Tensor from) -> Tensor"), ValueError, "keywords"),
        (lambda lib: lib.define("g(Tensr x) -> Tensor"), ValueError, "Tensr"),
        (lambda lib: lib.impl("ff", abs), LookupError, "mine.f"),
        (lambda lib: lib.impl("f", abs, "CPUU"), ValueError, "not a dispatch key"),
        (lambda lib: lib.impl("f", abs, "AutogradXLA"), ValueError, "'AutogradXLA' is not"),
        (lambda lib: lib.impl("f", abs, "CPU"), RuntimeError, "allow_override"),
        (lambda lib: rl.ops.mine.f(rl.ones(1)), RuntimeError, "return a clone"),
        (lambda lib: rl.ops.mine.f(rl.ones(2)), RuntimeError, "returned int"),
        (lambda lib: rl.ops.mine.f(rl.ones(1, device="meta")), RuntimeError, "register_fake"),
        (lambda lib: rl.ops.load_library("x.so"), RuntimeError, "custom_op_in_c.py"),
        (lambda lib: rl.utils.cpp_extension.load("x"), RuntimeError, "custom_op_in_c.py"),
    ],
)
def test_misuse_is_explained(lib, misuse, error, message):
    lib.define("f(Tensor x) -> Tensor")
    lib.impl("f", lambda x: x if len(x) == 1 else 0, "CPU")
    with pytest.raises(error, match=message):
        misuse(lib)


def test_a_schema_is_inferred_from_annotations():
    def f(
        a: Tensor, b: list[Tensor], c: Tensor | None, *, d: list[int] = (1, 2), e: str = "x"
    ) -> tuple[Tensor, int]: ...

    assert library.infer_schema(f, mutates_args=["c"]) == (
        "(Tensor a, Tensor[] b, Tensor(a2!)? c, *, SymInt[] d=[1, 2], str e='x')"
        " -> (Tensor, SymInt)"
    )
    with pytest.raises(ValueError, match="must be annotated"):
        library.infer_schema(lambda x: x, mutates_args=())


def test_a_custom_op_is_opaque_until_it_is_given_a_backward():
    @library.custom_op("tests::weighted", mutates_args=())
    def weighted(xs: list[Tensor], w: Tensor, by: float) -> tuple[Tensor, Tensor]:
        total = sum(x.numpy() for x in xs) * w.numpy() * by
        return rl.from_numpy(total), rl.from_numpy(-total)

    a, b, w = (
        rl.tensor([1.0], requires_grad=True),
        rl.tensor([2.0]),
        rl.tensor([5.0], requires_grad=True),
    )
    with pytest.raises(RuntimeError, match="register_autograd"):
        weighted([a, b], w, 2)[0].backward()

    def save(ctx, inputs, output):
        assert ctx.needs_input_grad == ([True, False], True, False)
        ctx.save_for_backward(inputs[1], output[0])
        ctx.by = inputs[2]

    def backward(ctx, first, second):
        w, result = ctx.saved_tensors
        grad = first - second
        return [grad * w * ctx.by] * 2, grad * result / w, None

    weighted.register_autograd(backward, setup_context=save)
    (slope,) = rl.autograd.grad(weighted([a, b], w, 2)[0], w, create_graph=True)
    assert slope.item() == 6
    assert rl.autograd.grad(slope, a)[0].item() == pytest.approx(2)


def test_a_custom_op_that_writes_is_noticed_by_autograd():
    @library.custom_op("tests::clear", mutates_args=["x"])
    def clear(x: Tensor) -> None:
        x.numpy()[:] = 0

    x = rl.ones(2)
    loss = (x * rl.ones(2, requires_grad=True)).sum()
    assert clear(x) is None and x.tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_a_devices_kernel_outranks_a_composite_one_however_it_is_called(lib, reference_device):
    class Through(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs)

    lib.define("f(Tensor x) -> Tensor")
    lib.impl("f", lambda x: x * 2)
    lib.impl("f", lambda x: x * 3, "CPU")
    f, x = rl.ops.mine.f, rl.ones(1, requires_grad=True)
    assert f(x).item() == f(x.detach()).item() == 3
    with Through():
        assert f(x).item() == 3
    f(x.to(reference_device)).backward()
    assert x.grad.item() == 2


def test_an_autograd_kernel_may_be_for_one_device_and_call_below_itself(lib, reference_device):
    def plus(amount):
        def kernel(x):
            with rl._C._AutoDispatchBelowAutograd():
                return rl.ops.mine.f(x) + amount

        return kernel

    lib.define("f(Tensor x) -> Tensor")
    lib.impl("f", lambda x: x * 2, "CompositeExplicitAutograd")
    lib.impl("f", plus(10), "AutogradCPU")
    lib.impl("f", plus(20), "Autograd")
    f, x = rl.ops.mine.f, rl.ones(1, requires_grad=True)
    assert (f(x).item(), f(x.to(reference_device)).item()) == (12, 22)
    assert not f(x).requires_grad


def test_a_result_that_is_declared_a_list_is_one(lib):
    @library.custom_op("tests::multiples", mutates_args=())
    def multiples(x: Tensor) -> list[Tensor]:
        return [x * 2, x * 3]

    def backward(ctx, grads):
        assert type(grads) is list
        return grads[0] * 2 + grads[1] * 3

    multiples.register_autograd(backward)
    x = rl.ones(1, requires_grad=True)
    assert type(multiples(x)) is type(rl.ops.tests.multiples(x.detach())) is list
    assert rl.func.grad(lambda x: sum(multiples(x)).sum())(x).item() == 5
    assert copy.deepcopy(multiples) is multiples
    lib.define("f.a(Tensor x) -> (Tensor[], Tensor)")
    lib.define("f.b(str x) -> int")
    lib.impl("f.a", lambda x: ((x * 2,), x * 3), "CPU")
    assert [type(each) for each in rl.ops.mine.f(x)] == [list, Tensor]


def test_results_must_not_share_memory(lib):
    @library.custom_op("tests::halves", mutates_args=())
    def halves(x: Tensor) -> tuple[Tensor, Tensor]:
        return (x * 2).chunk(2)

    lib.define("f(Tensor x) -> (Tensor, Tensor)")
    lib.impl("f", lambda x: (x * 2,) * 2, "CPU")
    for op in (halves, rl.ops.mine.f):
        with pytest.raises(RuntimeError, match="share memory"):
            op(rl.ones(2))


def test_a_custom_op_that_writes_may_read_what_requires_grad():
    @library.custom_op("tests::stash", mutates_args=["out"])
    def stash(x: Tensor, out: Tensor) -> Tensor:
        return out.copy_(x) * 3

    x, out = rl.ones(1, requires_grad=True), rl.zeros(1)
    result = stash(x, out)
    assert (result.item(), out.item(), out.requires_grad) == (3, 1, False)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        result.backward()
    with pytest.raises(RuntimeError, match="writes to a tensor that requires grad"):
        stash(out, x * 2)


@pytest.mark.skipif(not shutil.which("cc"), reason="the example needs a C compiler")
def test_the_example_wraps_a_kernel_in_c():
    example = Path(__file__).parents[2] / "examples" / "custom_op_in_c.py"
    assert subprocess.check_output([sys.executable, example], text=True).splitlines() == [
        "result:   [1.0, 1.5, 1.75, 1.875]",
        "gradient: [1.875, 1.75, 1.5, 1.0]",
        "on meta:  tensor(..., device='meta', size=(1000000, 1000000))",
    ]


def test_a_library_can_go_on_without_its_extension(lib):
    with pytest.raises(OSError, match="ABI"):
        rl.ops.load_library("mine.so")
    library.register_fake("mine::pair", lambda x: x.new_empty(2), lib=lib)
    lib.define("pair(Tensor x) -> Tensor")
    assert rl.ops.mine.pair(rl.empty(5, device="meta")).shape == (2,)
    with pytest.raises(LookupError, match="pair"):
        library.register_fake("mine::pear", abs)


def test_a_kernel_can_step_out_of_autocast_by_its_key():
    x, keys = rl.ones(1, 1), rl._C.DispatchKey
    with rl.autocast("cpu"):
        for key, dtype in ((keys.AutocastCPU, rl.float32), (keys.AutocastCUDA, rl.bfloat16)):
            with rl._C._ExcludeDispatchKeyGuard(rl._C.DispatchKeySet(key)):
                assert (x @ x).dtype is dtype
