"""Type promotion, and the dtype objects."""

import pickle

import ml_dtypes
import pytest

import rushlight as rl


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (rl.bool, rl.uint8, rl.uint8),
        (rl.uint8, rl.int8, rl.int16),
        (rl.uint8, rl.int32, rl.int32),
        (rl.int64, rl.float16, rl.float16),
        (rl.float16, rl.bfloat16, rl.float32),
        (rl.bfloat16, rl.float64, rl.float64),
        (rl.float64, rl.complex64, rl.complex128),
    ],
)
def test_promotion_is_symmetric_and_as_in_pytorch(first, second, expected):
    assert rl.promote_types(first, second) is expected
    assert rl.promote_types(second, first) is expected


def test_scalars_raise_the_dtype_only_across_categories():
    wide = rl.tensor(2.0, dtype=rl.float64)
    assert (wide * rl.ones(2, dtype=rl.bfloat16)).dtype is rl.bfloat16
    assert (wide * rl.ones(2, dtype=rl.int32)).dtype is rl.float64
    assert (rl.ones(2, dtype=rl.uint8) + 300).tolist() == [45, 45]
    assert (rl.ones(2, dtype=rl.int8) * 0.5).dtype is rl.float32
    assert (rl.tensor([True]) + True).tolist() == [True]
    assert (rl.tensor([True]) + 1).dtype is rl.int64


def test_a_scalar_keeps_its_precision_in_half_arithmetic_but_not_in_comparison(device):
    small = rl.tensor([2.0**-10], dtype=rl.float16, device=device)
    assert (small * 2.0**20).tolist() == [1024.0]
    assert (rl.tensor([0.1], dtype=rl.float16, device=device) == 0.1).tolist() == [True]


def test_int64_scalars_are_exact(device):
    big = 2**60 + 1
    assert (rl.tensor([big, big - 1], device=device) == big).tolist() == [True, False]
    with pytest.raises(OverflowError):
        rl.tensor([1], device=device) + 2**70


def test_a_new_default_dtype_reaches_calls_that_were_planned_before():
    integers = rl.arange(3)
    assert (integers / 2).dtype is rl.float32
    rl.set_default_dtype(rl.float64)
    try:
        assert (integers / 2).dtype is rl.zeros(1).dtype is rl.tensor(1.0).dtype is rl.float64
    finally:
        rl.set_default_dtype(rl.float32)


def test_a_dtype_has_pytorchs_name_and_pickles_as_itself():
    assert str(rl.float32) == "torch.float32"
    assert pickle.loads(pickle.dumps(rl.bool)) is rl.bool
    assert (rl.finfo(rl.bfloat16).eps, rl.iinfo(rl.int8).min) == (2**-7, -128)


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float32", "float64", "complex64"])
def test_the_limits_of_floats_are_numpys(name):
    ours, theirs = rl.finfo(getattr(rl, name)), ml_dtypes.finfo(name)
    for limit in ("bits", "eps", "min", "max", "smallest_normal"):
        assert getattr(ours, limit) == float(getattr(theirs, limit))
    assert ours.resolution == 10.0**-theirs.precision


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_the_limits_of_8_bit_floats_are_known(name):
    ours, theirs = rl.finfo(getattr(rl, f"float8_{name}")), ml_dtypes.finfo(f"float8_{name}")
    for limit in ("bits", "eps", "min", "max", "smallest_normal"):
        assert getattr(ours, limit) == float(getattr(theirs, limit))


@pytest.mark.parametrize("dtype", [rl.uint16, rl.uint64, rl.float8_e5m2, rl.float4_e2m1fn_x2])
def test_dtypes_that_are_only_names_are_refused_however_they_are_asked_for(dtype):
    x = rl.ones(8)
    for use in (x.to, x.view, lambda d: rl.tensor([1], dtype=d), lambda d: x.sum(dtype=d)):
        with pytest.raises(TypeError, match=dtype._name):
            use(dtype)
    with pytest.raises(TypeError, match="floating-point"):
        rl.set_default_dtype(dtype)


def test_a_dtype_that_the_device_lacks_is_named():
    with pytest.raises(TypeError, match=r"cpu device does not support torch\.uint16"):
        rl.zeros(2, dtype=rl.uint16)
