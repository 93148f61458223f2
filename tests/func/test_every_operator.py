"""For every operator of the table, ``vmap`` equals a loop; and so do its gradients, in and out."""

import contextlib
import functools
import itertools
import operator
import warnings

import numpy as np
import pytest

import rushlight as rl
from rushlight.dispatch.operator import operators
from rushlight.func import _batching, vjp, vmap
from rushlight.func._rules._common import RULES, ReadsValue
from rushlight.testing._table import ROWS
from rushlight.testing._table.row import Make, Plain
from rushlight.testing.conformance._operands import instances, substitute

SIZE = 2
# The shape of the result depends on values, at least for some arguments.
LOOPED = {"bincount", "histc", "one_hot", "repeat_interleave", "where"}
LOOPED |= {"_compressed_matmul"}  # only a device's plans call it
REFUSED = {"argwhere", "masked_select", "nonzero", "unique", "unique_consecutive", "index_put"}
REFUSED |= {"index_put_", "__getitem__", "__setitem__"}
# They are about a storage, or give Python's numbers.
NOT_FOR_SAMPLES = {"resize_", "resize_as_", "__deepcopy__", "tolist"}


def batches(row):
    """The row's small calls, each with a batch for every array in it."""
    tried = [each for each in row.accepts if each in row.dtypes] or row.accepts
    dtype = rl.float32 if rl.float32 in tried else tried[-1]
    makers = [Make(f"{row.name}{n}", dtype, rl.device("cpu"), True) for n in range(SIZE)]
    for samples in zip(*map(row.samples, makers), strict=False):
        arrays = [instances((each.args, each.kwargs), np.ndarray) for each in samples]
        alike = len({tuple((x.shape, x.dtype) for x in each) for each in arrays}) == 1
        if alike and arrays[0] and max(x.size for x in arrays[0]) < 2000:
            yield samples[0], [rl.tensor(np.stack(each)) for each in zip(*arrays, strict=True)]


def as_function(row, sample):
    """The call, as a function of its tensors that returns a tuple and writes to none of them."""
    called = operator.attrgetter(row.path)(rl)

    def call(*tensors):
        if row.writes or row.name.endswith("_"):
            tensors = [x.clone() for x in tensors]
        remaining = iter(tensors)
        given = substitute((sample.args, sample.kwargs), np.ndarray, lambda _: next(remaining))
        args, kwargs = substitute(given, Plain, lambda plain: plain.array)
        rl.manual_seed(0)
        returned = called(*args, **kwargs)
        returned = tensors[0] if returned is None else returned
        returned = returned.zero_() if "empty" in row.name else returned
        return tuple(returned) if isinstance(returned, (tuple, list)) else (returned,)

    return call


def choices(row, count):
    """Which tensors are mapped: all, each alone, and all but each. One that is written must be."""
    if row.writes and row.path.startswith("ops."):  # an optimizer's update writes to most
        return [(0,) * count]
    alone = [tuple(0 if at == one else None for at in range(count)) for one in range(min(count, 4))]
    but = [tuple(None if dim == 0 else 0 for dim in each) for each in alone]
    found = dict.fromkeys([(0,) * count, *alone, *but])
    return [each for each in found if 0 in (each[:1] if row.writes else each)]


def by_loop(function, dims):
    def looped(*args):
        pairs = list(zip(args, dims, strict=True))
        each = [[x if dim is None else x[n].clone() for x, dim in pairs] for n in range(SIZE)]
        return tuple(map(rl.stack, zip(*itertools.starmap(function, each), strict=True)))

    return looped


by_vmap = functools.partial(vmap, randomness="same")


def gradients_of(function, varying, over_seeds=None):
    """Those of a weighted sum of the results; or of two such sums, mapped by ``over_seeds``."""

    def gradients(*args):
        def of_varying(*given):
            replaced = dict(enumerate(args)) | dict(zip(varying, given, strict=True))
            return tuple(x for x in function(*replaced.values()) if x.dtype._is_inexact)

        results, pull_back = vjp(of_varying, *[args[at] for at in varying])
        seeds = tuple((rl.arange(x.numel()) % 5 + 1).to(x.dtype).view(x.shape) for x in results)
        if over_seeds is None:
            return pull_back(seeds)
        scaled = over_seeds(lambda scale: pull_back(tuple(x * scale for x in seeds)), (0,))
        return scaled(rl.tensor([1.0, -2.0]))

    return gradients


def compare(what, build, args):
    assert_same(what, *[build(how)(*args) for how in (by_vmap, by_loop)], args)


def assert_same(what, got, expected, args):
    described = f"{what} of {[x._impl for x in args]}"
    message = f"{described}: {{}}".format
    for ours, theirs in zip(got, expected, strict=True):
        # An element may be what is left when terms as large as the largest cancel.
        sizes = theirs.abs().nan_to_num(0, 0).flatten().tolist() if theirs.dtype._is_inexact else []
        tolerances = {"rtol": 1e-4, "atol": 1e-4 * max([1, *sizes])} if sizes else {}
        rl.testing.assert_close(ours, theirs, **tolerances, equal_nan=True, msg=message)


def check(row, sample, batch, dims):
    """Whether there was a loop to compare with."""
    function = as_function(row, sample)
    args = [x[0] if dim is None else x for x, dim in zip(batch, dims, strict=True)]
    try:
        results = by_loop(function, dims)(*args)
    except Exception:  # it is wrong, the samples' arguments do not mix, or results do not stack
        if sample.error and None not in dims:
            with pytest.raises((*instances([sample.error], type), ReadsValue)):
                by_vmap(function, dims)(*args)
        return False
    if any(x.layout is not rl.strided or x.is_quantized for x in results):
        return False
    compare(f"vmap over {dims}", lambda how: how(function, dims), args)
    if None not in dims and "as_strided" not in row.name and row.name != "view_as_complex":
        # The samples interleave in memory, which only those two would notice.
        last = [x.movedim(0, -1).unsqueeze(0).contiguous() for x in args]
        got = by_vmap(by_vmap(function, -1))(*last)
        assert_same("two vmaps, one over the last dimension,", [x[0] for x in got], results, args)
    positional = batch[: len(instances(sample.args, np.ndarray))]
    varying = [at for at, x in enumerate(positional) if x.dtype._is_inexact]
    if row.differentiable and varying and any(x.dtype._is_inexact for x in results):
        inner = gradients_of(function, varying)
        compare(f"vmap over {dims} of grad", lambda how: how(inner, dims), args)
        compare(
            f"grad of vmap over {dims}",
            lambda how: gradients_of(how(function, dims), varying),
            args,
        )
        if None not in dims:
            first = [x[0].clone() for x in batch]
            compare("a batched backward", lambda how: gradients_of(function, varying, how), first)
            if has_second_derivatives(inner, varying, first):
                compare(
                    "grad of a batched backward",
                    lambda how: gradients_of(gradients_of(function, varying, how), varying),
                    first,
                )
    return True


def has_second_derivatives(gradients, varying, args):
    try:
        return all(x.isfinite().all() for x in gradients_of(gradients, varying)(*args))
    except (RuntimeError, NotImplementedError):
        return False


def gives_floats(row, sample, batch):
    first = None if sample.error else as_function(row, sample)(*[x[0] for x in batch])[0]
    return isinstance(first, rl.Tensor) and first.dtype._is_inexact and first.layout is rl.strided


@pytest.mark.parametrize(
    "row",
    [row for row in ROWS if not row.is_primitive and row.name not in NOT_FOR_SAMPLES],
    ids=lambda row: row.name,
)
def test_vmap_equals_a_loop(row):
    name, compared = row.name.rpartition(".")[2], 0
    _batching.looped.clear()
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for sample, batch in batches(row):
            for dims in choices(row, len(batch)):
                with contextlib.suppress(*[ReadsValue] * (name in REFUSED)):
                    compared += check(row, sample, batch, dims)
    assert name in LOOPED or not _batching.looped
    assert compared or not any(
        itertools.starmap(functools.partial(gives_floats, row), batches(row))
    )


def test_every_rule_is_for_an_operator_that_exists():
    assert RULES.keys() <= {op.qualified_name for op in operators.values()}
