"""The Functionalize layer: turn writes into operators that make new values.

A tensor here is a wrapper with the usual shape, strides and offset, whose storage is a ``Memory``.
So its views are made as any others are, and all of them see a write, which replaces the memory's
value. Reading a wrapper takes a view of the value that the memory has at that moment.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from rushlight.dispatch.keys import BATCHED, FUNCTIONALIZE, PYTHON, STAGE, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, map_tensors, redispatch, tensors_in
from rushlight.dispatch.state import local, using
from rushlight.loops.iteration import check_distinct_elements, separate
from rushlight.ops._declare import check_storable
from rushlight.ops._sparse import is_sparse
from rushlight.ops.functional import may_overlap, pure, spanned, write_
from rushlight.ops.views import _as_strided
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import device_types
from rushlight.tensors.tensor import Tensor, assemble
from rushlight.tensors.wrappers import needs_gradient
from rushlight.utils._pytree import tree_leaves, tree_map

ONLY = frozenset({FUNCTIONALIZE})


class Memory:
    """What a wrapper and its views have in place of a storage."""

    __slots__ = ("_nbytes", "value")

    def __init__(self, value: Tensor) -> None:
        self.value, self._nbytes = value, value._impl.span * value._impl.dtype.itemsize

    @property
    def buffer(self) -> NoReturn:
        raise RuntimeError("a tensor escaped from inside functionalize; return it instead")


class _Detached(Memory):
    """Another's memory, as ``detach`` leaves it. It is the values that have histories."""

    __slots__ = ("_source",)

    def __init__(self, source: Memory) -> None:
        self._source, self._nbytes = source, source._nbytes

    @property
    def value(self) -> Tensor:
        return self._source.value.detach()

    @value.setter
    def value(self, value: Tensor) -> None:
        raise NotImplementedError(
            "functionalize: a tensor that requires grad cannot be written through detach()"
        )


def wrap(value: Tensor) -> Tensor:
    impl = value._impl
    return assemble(impl.with_keys(device_types[impl.device.type].keys, 0), Memory(value))


def is_wrapper(tensor: Tensor) -> bool:
    return isinstance(tensor._storage, Memory)


def is_tracked(tensor: Tensor) -> bool:
    """Whether it is a wrapper whose value requires grad. A wrapper never says so itself."""
    return is_wrapper(tensor) and needs_gradient(tensor._storage.value)


def _detaching(view: Plan) -> Plan:
    def run(self: Tensor) -> Tensor:
        result: Tensor = view(self)
        if is_tracked(self):
            result._storage = _Detached(self._storage)
        return result

    return run


def read(tensor: Tensor) -> Tensor:
    """The value that a wrapper has now. It must be called below the layer."""
    if not is_wrapper(tensor):
        return tensor
    value: Tensor = tensor._storage.value
    impl, whole = tensor._impl, value._impl
    if impl.dtype is not whole.dtype:
        raise NotImplementedError("functionalize: a view cannot have another dtype")
    if (impl.shape, impl.strides, tensor._offset) == (whole.shape, whole.strides, 0):
        return value
    return _as_strided.call(value, impl.shape, impl.strides, tensor._offset)


def _write(target: Tensor, value: Tensor) -> None:
    impl, memory = target._impl, target._storage
    fills = impl.is_dense and impl.numel * impl.dtype.itemsize == memory._nbytes
    if fills and value._impl.strides == impl.strides:
        memory.value = value
    elif may_overlap(value._impl):
        whole = (impl.span,), (1,), target._offset
        memory.value = pure(write_).call(memory.value, spanned(value), *whole)
    elif impl.numel:
        place = impl.shape, impl.strides, target._offset
        memory.value = pure(write_).call(memory.value, value, *place)


def _pure_form(op: Operator, args: tuple[Any, ...]) -> Operator:
    """``add`` for ``add_`` if it gives just the same, and else a twin. Also checks the write."""
    targets = [args[position]._impl for position in op.schema.written]
    if op.loop is None:
        return pure(op)
    op.loop.check_targets(args, op.loop.analyse(args))
    if op.functional is not None and op.functional.shape_rule is not None:
        result: TensorImpl = op.functional.shape_rule(*args)
        check_storable(op.name, result, targets[0])
        if (result.dtype, result.strides) == (targets[0].dtype, targets[0].strides):
            return op.functional
    return pure(op)


@FUNCTIONALIZE.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    if op.schema.returns_view:
        view = redispatch(op, keys - {PYTHON, STAGE}, args)
        return _detaching(view) if op.name == "detach" else view
    below, written = local.state.without(ONLY), op.schema.written

    def run(*args: Any) -> Any:
        with using(below):
            result = op.apply(map_tensors(read, args))
        if isinstance(result, tuple):
            return type(result)([map_tensors(wrap, each) for each in result])
        return map_tensors(wrap, result)

    if not written:
        return run
    if any(op.schema.arguments[position].is_list for position in written) or (
        len(op.schema.returns) > len(op.schema.written_results)
    ):
        raise NotImplementedError(f"functionalize: {op} writes to a list, or has new results too")
    if op.name == "copy_" and not isinstance(args[1], Tensor):
        return lambda self, src, non_blocking: self.fill_(src)
    form = _pure_form(op, args)

    def run_written(*args: Any) -> Any:
        targets, tensors = [args[position] for position in written], tensors_in(args)
        if not all(map(is_wrapper, targets)):
            if any(map(is_wrapper, tensors)) or STAGE in keys:
                raise RuntimeError(
                    f"{op.name}: inside functionalize, a tensor from outside cannot be written "
                    "with a value from inside; pass it as an argument"
                )
            return redispatch(op, keys, args)(*args)
        for target in targets if op.loop else ():
            check_distinct_elements(op.name, target._impl)
            for tensor in tensors:
                separate(op.name, target, tensor)
        with using(below):
            values = form.apply(map_tensors(read, args))
            for target, value in zip(targets, values if written[1:] else [values], strict=True):
                _write(target, value)
        returned = [args[position] for position in op.schema.written_results.values()]
        return tuple(returned) if returned[1:] else returned[0] if returned else None

    return run_written


def functionalize(func: Callable[..., Any], *, remove: str = "mutations") -> Callable[..., Any]:
    """A function with the same results and effects, which calls no operator that writes.

    The exception is one ``copy_`` at the end, for each argument that ``func`` changed. Inside
    ``grad``, or a ``vmap`` with "different" randomness, ``func`` is run as it is.
    """
    if remove != "mutations":
        raise NotImplementedError(f"functionalize: only 'mutations' can be removed, not {remove!r}")

    @functools.wraps(func)
    def functional(*args: Any, **kwargs: Any) -> Any:
        # Such a level would wrap the wrappers, and so lose sight of its own tensors within them.
        if FUNCTIONALIZE in local.state.included or BATCHED in local.state.included:
            return func(*args, **kwargs)
        leaves = tree_leaves((args, kwargs))
        given = {id(x): x for x in leaves if isinstance(x, Tensor) and not is_sparse(x)}
        wrappers = {key: wrap(x) for key, x in given.items()}
        args, kwargs = tree_map(lambda x: wrappers.get(id(x), x), (args, kwargs))
        with using(local.state.including(ONLY)):
            returned = func(*args, **kwargs)
        changed = [key for key, x in wrappers.items() if x._storage.value is not given[key]]
        storages = [id(x._storage) for x in given.values()]
        if any(storages.count(id(given[key]._storage)) > 1 for key in changed):
            raise NotImplementedError("functionalize: arguments that share memory were written")
        for key in changed:
            given[key].copy_(read(wrappers[key]))
        for key, wrapper in wrappers.items():  # so that results alias the arguments as they did
            wrapper._storage.value = given[key]
        return tree_map(lambda x: read(x) if isinstance(x, Tensor) else x, returned)

    return functional
