"""Every operator agrees with its row of the operator table, and none is without one."""

import importlib

import numpy as np
import pytest

import rushlight
from rushlight.dispatch.operator import Operator, operators
from rushlight.ops import _declare
from rushlight.testing import conformance
from rushlight.testing._table import ROWS
from rushlight.testing._table.random import philox

NAMES = [row.name for row in ROWS]

# They run no kernel: they are about the host, the class or a setting, and are tested elsewhere.
NOT_OPERATORS = {
    *("from_numpy", "cpu", "__array__", "__array_wrap__", "__iter__", "__reduce_ex__", "__repr__"),
    *("__new__", "__init_subclass__", "__torch_function__", "as_subclass", "set_default_dtype"),
    *("__dlpack__", "__dlpack_device__", "from_dlpack", "is_inference", "cuda"),
    *("__cuda_array_interface__", "apply_", "map_", "detach_"),
}
# The same goes for all that these modules define.
NOT_FAMILIES = (
    "rushlight.ops.legacy",
    "rushlight.ops.predicates",
    "rushlight.ops.pinning",
    "rushlight.ops.quantization",
    "rushlight.ops.storages",
    "rushlight.ops.sparsity",  # a row holds only strided tensors; tests/sparse tries both devices
)


# The tests of packaging run the same kit on the NumPy device.
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("target", ["cpu", "meta"])
def test_operator_matches_its_row(target, name, request):
    dtypes = [rushlight.float32] if request.config.getoption("--no-plans") else None
    for check in conformance.checks(target, [name], dtypes):
        if not str(check).startswith("runtime."):
            check()


@pytest.mark.parametrize("target", ["cpu", "meta", "reference"])
def test_runtime(target, reference_device):
    for check in conformance.checks(target, ["runtime"]):
        check()


def test_no_operator_has_two_rows():
    assert len(set(NAMES)) == len(NAMES)


def test_every_primitive_has_a_row():
    assert {name for name in operators if name.startswith("prims.")} <= set(NAMES)


def has_row(name):
    """Its own; or that of a synonym, or of the operator whose in-place form the kit derives."""
    tables = _declare.functions, _declare.methods
    same = [
        other
        for table in tables
        for other, overloads in table.items()
        if overloads is table.get(name)
    ]
    derived = [other[:-1] for other in same if other.endswith("_")]
    in_module = name.replace("_", ".", 1)  # special_entr is special.entr
    return any(each in NAMES for each in (name, in_module, *same, *derived))


def module_of(member):
    return str(getattr(getattr(member, "fget", member), "__module__", ""))


def is_defined_in_ops(member):
    return module_of(member).startswith("rushlight.ops")


def test_every_public_operator_function_and_method_has_a_row():
    names = {
        op.name
        for op in operators.values()
        if op.schema.namespace == "aten" and op.functional is None and "_backward" not in op.name
    }
    names |= {*_declare.functions, *_declare.methods, *_declare.plain_functions}
    names |= {name for name, member in vars(rushlight.Tensor).items() if is_defined_in_ops(member)}
    members = {**vars(rushlight.Tensor), **_declare.plain_functions}
    names -= {name for name, member in members.items() if module_of(member) in NOT_FAMILIES}
    public = {name for name in names if not name.startswith("_") or name.startswith("__")}
    assert sorted(name for name in public - NOT_OPERATORS if not has_row(name)) == []


def test_every_optimizer_update_has_a_row():
    module = importlib.import_module("rushlight.ops.updates")
    assert {x.name for x in vars(module).values() if isinstance(x, Operator)} <= set(NAMES)


def test_the_reference_philox_gives_the_published_answer():
    words = philox([0, 0, 0, 0], [0, 0])
    np.testing.assert_array_equal(words, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
