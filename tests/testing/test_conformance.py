"""The conformance kit, on NumPy devices with planted faults."""

import re
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest

import rushlight
from rushlight import plugin
from rushlight.autograd._derivative import Derivative
from rushlight.cli.template import device as template
from rushlight.dispatch.operator import forget_plans, operators
from rushlight.testing import conformance

FLOAT32 = [rushlight.float32]
ESSENTIAL = [rushlight.bool, rushlight.int32, rushlight.int64, rushlight.float32]


@pytest.fixture
def plant(install_device):
    """Install the NumPy device as "planted", with some kernels replaced, or removed by None."""

    def plant(kernels=None, runtime=template.Runtime, fallback=False, **info):
        @plugin.hookimpl
        def rushlight_device():
            return plugin.DeviceInfo(api_version=1, runtime=runtime(), **info)

        @plugin.hookimpl
        def rushlight_register(registry):
            sound = {f"prims.{n}": template.on_arrays(f) for n, f in template.KERNELS.items()}
            for name, kernel in (sound | (kernels or {})).items():
                if kernel is not None:
                    registry.kernel(name, kernel)
            if fallback:
                registry.cpu_fallback()

        hooks = {"rushlight_device": rushlight_device, "rushlight_register": rushlight_register}
        return install_device("planted", SimpleNamespace(**hooks))

    return plant


@pytest.fixture
def report(capsys):
    def report(*args, status=1):
        returned, printed = conformance.main(*args), capsys.readouterr().out
        assert returned == status, printed
        return printed

    return report


def blamed(printed):
    return re.findall(r"^(?:WRONG|MISSING|BROKEN) ([\w.]+)", printed, re.MULTILINE)


def reproduction(printed):
    return textwrap.dedent(re.search(r"\n\n((?:    .*\n)+)", printed)[1])


def pointwise(function):
    return template.on_arrays(template.pointwise(function))


def ignoring_strides(out, x):
    buffer, offset = plugin.memory(x)
    elements = buffer.bytes.view(plugin.numpy_dtype(x.dtype))[offset:]
    template.array(out)[...] = -np.resize(elements, x.shape)


def ignoring_offset(out, x):
    template.array(out)[...] = -template.array(x.as_strided(x.shape, x.stride(), 0))


@template.on_arrays
def skipping_the_tail(out, x):
    out[...] = -x
    if x.size > 16:
        out.flat[x.size // 16 * 16 :] = 0


@template.on_arrays
def changing_its_input(out, x):
    out[...] = np.negative(x, out=x)


def copying_over_the_gaps(target, source):
    if target.ndim == 2 and target.stride(0) == 2:
        template.array(target.as_strided((2,), (1,)))[...] = 0
    template.array(target)[...] = template.array(source)


@template.on_arrays
def max_dropping_nan(out, x, dims):
    out[...] = np.fmax.reduce(x, dims, keepdims=True)


@template.on_arrays
def max_starting_at_zero(out, x, dims):
    out[...] = np.max(x, dims, keepdims=True, initial=0)


@template.on_arrays
def stalling_sum(out, x, dims):
    for dim in dims:
        x = x.cumsum(dim, x.dtype).take([-1], dim) if x.size else x.sum(dim, keepdims=True)
    out[...] = x


@template.on_arrays
def scatter_losing_duplicates(target, dim, index, source, how):
    places = template.coordinates(dim, index)
    target[places] = source if how is None else template.COMBINE[how](target[places], source)


@template.on_arrays
def unstable_sort(out, x):
    out[...] = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")


def raising(*args):
    raise ZeroDivisionError("planted")


# The primitive, its kernel, a dtype that shows the fault, and a composite that follows from it.
FAULTS = {
    "missing": ("exp", None, "float32", "softmax"),
    "raises": ("tanh", raising, "float32", "tanh"),
    "ignores strides": ("neg", ignoring_strides, "float32", "neg"),
    "ignores the offset": ("neg", ignoring_offset, "float32", "neg"),
    "skips the tail": ("neg", skipping_the_tail, "int32", "neg"),
    "changes its input": ("neg", changing_its_input, "float32", "neg"),
    "writes in the gaps": ("copy_", copying_over_the_gaps, "float32", "copy_"),
    "sloppy exp": ("exp", pointwise(lambda x: np.exp(x) * (1 + 2e-6)), "float32", "sigmoid"),
    "naive log1p": ("log1p", pointwise(lambda x: np.log(1 + x)), "float64", "log1p"),
    "rounds halves up": ("round", pointwise(lambda x: np.floor(x + 0.5)), "float16", "round"),
    "truncates": (
        "floor_divide",
        pointwise(lambda x, y: (x - np.fmod(x, y)) // y),
        "int32",
        "remainder",
    ),
    "maximum drops NaN": ("maximum", pointwise(np.fmax), "float32", "clamp"),
    "amax drops NaN": ("amax", max_dropping_nan, "float32", "max"),
    "amax starts at zero": ("amax", max_starting_at_zero, "int64", "argmax"),
    "sum stalls": ("sum", stalling_sum, "float32", "mean"),
    "loses duplicates": ("scatter_", scatter_losing_duplicates, "int64", "scatter_add"),
    "unstable sort": ("argsort", unstable_sort, "int32", "sort"),
    "wrong index check": ("lt", pointwise(np.greater), "int64", "gather"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_blamed_on_its_primitive_with_code_that_shows_it(fault, plant, report):
    name, kernel, dtype, composite = FAULTS[fault]
    device = plant({f"prims.{name}": kernel})
    printed = report(device, ["prims", composite], [getattr(rushlight, dtype)])
    assert blamed(printed) == [f"prims.{name}"]
    assert ("MISSING" in printed) == (kernel is None)
    following = printed.partition(f"Probably following from prims.{name}:")[2]
    assert composite in re.split(r"[,\s]+", following)

    code = reproduction(printed)
    assert len(code.splitlines()) <= 8
    assert "conformance" not in code
    expected = {"missing": NotImplementedError, "raises": ZeroDivisionError}
    with pytest.raises(expected.get(fault, AssertionError)):
        exec(code, {})
    exec(code.replace("planted", "cpu"), {})


def test_two_faults_are_both_named(plant, report):
    device = plant({"prims.scatter_": scatter_losing_duplicates, "prims.sin": pointwise(np.cos)})
    assert blamed(report(device, ["prims"], FLOAT32)) == ["prims.sin", "prims.scatter_"]


def test_a_wrong_kernel_for_a_composite_is_not_blamed_on_an_unrelated_primitive(plant, report):
    device = plant({"aten.relu": pointwise(np.abs), "prims.sin": pointwise(np.cos)})
    assert blamed(report(device, ["prims.sin", "relu"], FLOAT32)) == ["prims.sin", "relu"]


def test_a_device_with_no_kernels_gets_one_list(plant, report):
    device = plant({f"prims.{name}": None for name in template.KERNELS})
    printed = report(device, ["prims", "add"], ESSENTIAL)
    listed = printed.partition("MISSING")[2].partition("\n\n")[0]
    assert set(re.findall(r"prims\.(\w+)", listed)) == set(template.KERNELS)
    assert "WRONG" not in printed


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda grad, self: grad * self.cos() * 1.001, "gradient0"),
        (lambda grad, self: grad * self.detach().cos(), "second derivative"),
    ],
)
def test_a_wrong_derivative_is_caught(formula, message, reference_device, monkeypatch, report):
    with monkeypatch.context() as patch:
        patch.setattr(operators["aten.sin"], "derivative", Derivative(self=formula))
        forget_plans()
        try:
            printed = report(reference_device, ["sin"], [rushlight.float64])
            with pytest.raises(AssertionError, match=message):
                exec(reproduction(printed), {})
        finally:
            forget_plans()
    assert blamed(printed) == ["sin"]


class IgnoresStart(template.Runtime):
    def upload(self, buffer, start, data):
        super().upload(buffer, 0, data)


class KeepsTheHostArray(template.Runtime):
    def upload(self, buffer, start, data):
        if data.size == buffer.bytes.size:
            buffer.bytes = data
        else:
            super().upload(buffer, start, data)


class CannotDownload(template.Runtime):
    def download(self, buffer, start, data):
        raise OSError("planted")


@pytest.mark.parametrize(
    ("runtime", "name"),
    [
        (IgnoresStart, "upload_part"),
        (KeepsTheHostArray, "upload_copies"),
        (CannotDownload, "round_trip"),
    ],
)
def test_a_broken_runtime_stops_the_kit(runtime, name, plant, report):
    printed = report(plant(runtime=runtime))
    assert blamed(printed)[0] == f"runtime.{name}"
    assert "prims." not in printed
    with pytest.raises(AssertionError):
        exec(reproduction(printed), {})


class TwoDevices(template.Runtime):
    def count(self):
        return 2


def test_the_other_indices_are_checked(plant, report):
    def add(out, x, y):
        pointwise(np.subtract if out.device.index else np.add)(out, x, y)

    printed = report(plant({"prims.add": add}, TwoDevices), ["prims.add"], FLOAT32)
    assert blamed(printed) == ["prims.add"]
    assert 'device="planted:1"' in reproduction(printed)


def test_a_device_with_only_the_essential_dtypes_passes(plant, report):
    assert "PASSED" in report(plant(dtypes=ESSENTIAL), (), FLOAT32, status=0)


def test_the_cpu_fallback_passes_and_is_reported(plant, report):
    device = plant({"prims.exp": None, "prims.scatter_": None}, fallback=True)
    printed = report(device, ["prims", "softmax"], FLOAT32, status=0)
    assert re.search(
        r"CPU fallback, not on planted: .*prims.exp,.*prims.scatter_", printed, re.DOTALL
    )


def test_omitted_library_operators_are_reported_and_fail_nothing(plant, report):
    printed = report(plant(), ["det", "prims.svd", "prims.lu_solve"], FLOAT32, status=0)
    assert re.search(r"omits these library operators.*prims.lu, prims.svd\n", printed, re.DOTALL)
    with pytest.raises(NotImplementedError, match=r"prims\.lu: the planted .*cpu_fallback"):
        rushlight.eye(2, device="planted").det()


def test_the_cpu_fallback_runs_library_operators(plant, report):
    printed = report(plant(fallback=True), ["det", "prims.svd"], FLOAT32, status=0)
    assert "CPU fallback, not on planted: prims.lu, prims.svd" in printed


def test_a_device_without_data_is_said_to_be_one(report):
    assert "holds no data" in report("meta", ["add"], status=0)


def test_checks_are_named_and_raise_assertion_errors(plant):
    checks = conformance.checks(plant({"prims.exp": raising}), ["prims.exp", "add"], FLOAT32)
    named = {str(check): check for check in checks}
    assert list(named)[-2:] == ["prims.exp-float32", "add-float32"]
    named["add-float32"]()
    with pytest.raises(AssertionError, match=r"prims\.exp\(.*ZeroDivisionError: planted"):
        named["prims.exp-float32"]()


def test_unknown_names_and_undeclared_dtypes_are_refused(plant):
    with pytest.raises(ValueError, match="'softmax'"):
        conformance.checks("meta", ["sofmax"])
    with pytest.raises(ValueError, match="does not declare"):
        conformance.checks(plant(dtypes=ESSENTIAL), dtypes=[rushlight.float64])


def test_the_callers_modes_neither_matter_nor_change(reference_device, report):
    expected = rushlight.rand(3, generator=rushlight.Generator().manual_seed(0)).tolist()
    rushlight.set_default_dtype(rushlight.float64)
    try:
        with rushlight.no_grad():
            report(reference_device, ["exp", "rand"], [rushlight.int32, *FLOAT32], status=0)
        assert rushlight.get_default_dtype() is rushlight.float64
    finally:
        rushlight.set_default_dtype(rushlight.float32)
    assert rushlight.rand(3).tolist() == expected


def test_the_kit_needs_no_other_device_and_no_test_library(run_python):
    printed = run_python("""
        import sys
        from rushlight.cli.template import device
        from rushlight.dispatch.plugins import build_backend
        from rushlight.tensors.runtime import device_types
        from rushlight.testing import conformance

        device_types["alone"] = build_backend("alone", device)
        assert conformance.main("alone", ["prims.add", "gelu", "randn", "__getitem__"]) == 0
        print(list(device_types), {"pytest", "scipy", "torch"} & set(sys.modules))
    """)
    assert printed.endswith("['alone'] set()")


@pytest.mark.parametrize("name", ["exp", "where", "full", "sum", "cumsum", "gather", "matmul"])
def test_a_kernel_that_stops_after_one_block_is_caught(plant, report, name):
    def first_block_only(out, *args):
        template.KERNELS[name](out, *args)
        out.flat[1024:] = 0

    device = plant({f"prims.{name}": template.on_arrays(first_block_only)})
    assert blamed(report(device, [f"prims.{name}"], FLOAT32)) == [f"prims.{name}"]


def test_the_fallback_alone_passes_for_the_primitives(plant, report):
    device = plant({f"prims.{name}": None for name in template.KERNELS}, fallback=True)
    assert blamed(report(device, ["prims"], FLOAT32, status=0)) == []
