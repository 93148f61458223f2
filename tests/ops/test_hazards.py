"""Kinds of fault that other frameworks shipped, each tried on every operator that could have it.

Strides, special values, empty inputs and 0-dim inputs are the conformance kit's, in test_table.
"""

import contextlib
import inspect
import operator

import numpy as np
import pytest

import rushlight as rl
from rushlight.dispatch.schema import REQUIRED
from rushlight.ops import _declare
from rushlight.testing._table import ROWS
from rushlight.testing._table.row import Make
from rushlight.utils._pytree import tree_map


def first_sample(row):
    usual = rl.float64, rl.float32, rl.int64, *row.dtypes
    dtype = next(x for x in usual if x in row.accepts and x in row.dtypes)
    return next(iter(row.samples(Make(row.name, dtype, rl.device("cpu"), thorough=True))))


def tensors(value):
    return tree_map(lambda x: rl.tensor(x) if isinstance(x, np.ndarray) else x, value)


def in_place_name(row):
    name = row.name if row.writes else f"{row.name}_"
    if not row.writes and any(other.name == name for other in ROWS):
        return None  # a different operator, as normal_ is to normal
    return name if name in _declare.methods and name[0] != "_" else None


# One value suits elements that share memory, and conjugating real numbers writes nothing.
MAY_WRITE_EXPANDED = {"fill_", "zero_", "conj_physical_"}
WRITERS = [row for row in ROWS if in_place_name(row) not in {None, *MAY_WRITE_EXPANDED}]


@pytest.mark.parametrize("row", WRITERS, ids=lambda row: row.name)
def test_writing_to_elements_that_share_memory_raises_and_writes_nothing(row):
    sample = first_sample(row)
    rest = list(tensors(sample.args))
    first = rest.pop(next(at for at, x in enumerate(rest) if isinstance(x, rl.Tensor)))
    cell = first.flatten()[:1].clone()
    before = cell.clone()
    assert first.numel() > 1
    with pytest.raises(RuntimeError, match="more than one element"):
        getattr(cell.expand(first.shape), in_place_name(row))(*rest, **tensors(sample.kwargs))
    rl.testing.assert_close(cell, before, equal_nan=True)


# Arithmetic on an index, which reads nothing through it; and losses whose targets are signs.
NOT_INDICES = ("unravel_index", ".soft_margin_loss", "_embedding_loss", "margin_ranking_loss")


def index_arguments():
    for row in ROWS:
        if row.name.endswith(NOT_INDICES):
            continue
        overloads = _declare.functions.get(row.name) or _declare.methods.get(row.name)
        function = operator.attrgetter(row.path)(rl)
        with contextlib.suppress(TypeError, ValueError, StopIteration):
            names = list(
                inspect.signature(overloads[0].entry if overloads else function).parameters
            )
            for position, value in enumerate(first_sample(row).args[: len(names)]):
                is_named = names[position] in ("index", "indices", "target")
                if is_named and isinstance(value, np.ndarray) and value.dtype == np.int64:
                    yield pytest.param(row, function, position, id=row.name)


@pytest.mark.parametrize("bad", [2**32 + 1, -(2**40), 2**62])
@pytest.mark.parametrize(("row", "function", "position"), list(index_arguments()))
def test_an_index_far_out_of_range_raises(row, function, position, bad):
    sample = first_sample(row)
    args = tensors(sample.args)
    args[position].view(-1)[-1] = bad
    with pytest.raises((IndexError, RuntimeError)):
        function(*args, **tensors(sample.kwargs))


REDUCTIONS = sorted(
    name
    for name, overloads in _declare.functions.items()
    for op in overloads
    if {"dim", "keepdim"} <= set(op.schema.positions)
    and op.schema.arguments[op.schema.positions["dim"]].length < 2  # not over a pair alone
    and all(
        each.name in ("self", "dim") or each.default is not REQUIRED for each in op.schema.arguments
    )
)


def reduce(name, x):
    result = getattr(rl, name)(x, dim=0)
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("dtype", [rl.float16, rl.bfloat16])
@pytest.mark.parametrize("name", sorted(set(REDUCTIONS)))
def test_a_long_half_precision_reduction_rounds_once(name, dtype):
    x = (rl.arange(6144) % 3 * 0.25 + 0.75).unsqueeze(1).expand(-1, 2).to(dtype)
    found = reduce(name, x)
    rl.testing.assert_close(found, reduce(name, x.double()).to(found.dtype))


# These are defined to pass NaN over, or give no floating-point result.
IGNORE_NAN = ("nan", "arg", "all", "any", "mode")


@pytest.mark.parametrize("name", sorted({x for x in REDUCTIONS if not x.startswith(IGNORE_NAN)}))
def test_one_nan_reaches_a_reduction_from_any_position(name):
    for size in (2, 37, 70_001):
        for position in (0, size // 2, size - 1):
            x = rl.arange(size) / size + 0.5
            x[position] = rl.nan
            assert reduce(name, x).isnan()


@pytest.mark.parametrize("length", [3, 5, 7, 100])
def test_equal_values_have_no_variance_however_their_mean_rounds(length):
    assert rl.rand(200, 1).mul(9).expand(200, length).var(1).count_nonzero() == 0


def test_addbmm_grows_a_target_that_broadcasts_but_never_over_its_neighbours():
    left, right, whole = rl.ones(2, 2, 3), rl.ones(2, 3, 2), rl.ones(4)
    assert rl.ones(1).addbmm_(left, right).tolist() == [[7, 7], [7, 7]]
    with pytest.raises(RuntimeError, match="cannot be stored in place"):
        whole[:1].addbmm_(left, right)
    assert whole.tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("kind", [IndexError, RuntimeError])
def test_a_bad_dimension_of_narrow_copy_is_either_kind_of_error(kind):
    with pytest.raises(kind, match=r"narrow_copy.*out of range"):
        rl.ones(2).narrow_copy(1, 0, 0)


@pytest.mark.parametrize("wrap", [lambda f: f, rl.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("dtype", [rl.float32, rl.int64])
def test_a_0_dim_tensor_keeps_its_range_beside_a_half_type(device, dtype, wrap):
    small = rl.full((40,), 2.0**-10, dtype=rl.float16, device=device, requires_grad=True)
    large = rl.tensor(2**17, dtype=dtype, device=device)

    def scale(x, by):
        return x * by, by * x, x.clone().mul_(by), x * 2.0**24 / by

    found = wrap(scale)(small, large)
    assert [x.dtype for x in found] == [rl.float16] * 4
    assert [x.tolist() for x in found] == [[value] * 40 for value in (128, 128, 128, 0.125)]
    found[0].backward(small.detach())
    assert small.grad.tolist() == [128] * 40


def test_a_0_dim_tensor_is_rounded_to_be_compared_with_a_half_type(device):
    tenths = rl.full((3,), 0.1, dtype=rl.float16, device=device)
    assert (tenths == rl.tensor(0.1, device=device)).tolist() == [True] * 3
