"""Freezing one call of a model, and leaving the model as it was."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rushlight.autograd import no_grad
from rushlight.export._module import TENSOR, Method, State
from rushlight.export._numbers import Number, plain
from rushlight.export._recorder import Recorder
from rushlight.fx.experimental.proxy_tensor import copy_of, positional_names
from rushlight.graph.node import leaves_of, map_aggregate
from rushlight.nn.modules.module import Module
from rushlight.random import fork_rng
from rushlight.tensors.devices import device
from rushlight.tensors.dtypes import dtype
from rushlight.tensors.tensor import Tensor
from rushlight.utils._pytree import tree_flatten, tree_map_only

_LITERALS = (int, float, str, type(None), dtype, device)
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def copies(arguments: Arguments) -> Arguments:
    """With tensors of their own: the model may write to them, and one may be given twice."""
    copied: Arguments = tree_map_only(Tensor, copy_of, arguments)
    return copied


@contextmanager
def preserving(root: Module) -> Iterator[None]:
    """Undo what a run does to the model's buffers and to the random stream."""
    tables = [(module._buffers, dict(module._buffers)) for module in root.modules()]
    saved = [(x, x._version, x.detach().clone()) for x in root.buffers()]
    try:
        with fork_rng():
            yield
    finally:
        for table, entries in tables:
            table.update(entries)
        with no_grad():
            for buffer, version, values in saved:
                if buffer._version != version:
                    buffer.copy_(values)


def _check_leaves(what: str, leaves: list[Any]) -> None:
    for leaf in leaves:
        if not isinstance(leaf, (Tensor, *_LITERALS)):
            raise TypeError(
                f"a traced model cannot {what} a {type(leaf).__name__}: only tensors, numbers, "
                "strings and None, in tuples, lists, dicts and registered classes. Leave it out, "
                "as use_cache=False does a transformer's cache, or use export.register_dataclass"
            )


def _store_assigned_buffers(
    root: Module, state: State, results: list[Any], complain: Callable[[str], None]
) -> list[Any]:
    """``self.buffer = value`` becomes a write. Give the results, which must not see that write."""
    writes = []
    for path, (new, kind) in State.of(root).items():
        if path in state and (old := state[path].tensor) is not new and kind != "parameter":
            if old._impl.shape == new._impl.shape:
                writes.append((old, new.detach().clone()))
            else:
                complain(f"the buffer {path} is replaced by one of another shape")
    stale = {id(old._storage) for old, _ in writes}
    results = [
        x.clone() if isinstance(x, Tensor) and id(x._storage) in stale else x for x in results
    ]
    for old, new in writes:
        old.copy_(new)
    return results


def _forget_sizes(root: Module) -> None:
    for module in root.modules():
        for name, value in vars(module).items():
            if any(type(x) is Number for x in leaves_of(value)):
                vars(module)[name] = map_aggregate(value, plain)


def capture(
    root: Module,
    function: Callable[..., Any],
    arguments: Arguments,
    state: State,
    complain: Callable[[str], None],
    prologue: Callable[[dict[str, Any]], None] = lambda given: None,
) -> Method:
    """``state`` gains the constants. ``prologue`` gets the arguments by name, within the trace."""
    args, kwargs = copies(arguments)
    given = dict(zip(positional_names(function, len(args)), args, strict=True), **kwargs)
    recorder = Recorder(state, complain)
    inputs = {name: tree_flatten(value)[1] for name, value in given.items()}
    method = Method(recorder.graph, inputs, [], tree_flatten(None)[1])
    for place, leaf in method.places(args, kwargs):
        _check_leaves("take", [leaf])
        method.leaves.append(TENSOR if isinstance(leaf, Tensor) else leaf)
        if isinstance(leaf, Tensor):
            recorder.values.add_input(re.sub(r"\W+", "_", place, flags=re.ASCII).strip("_"), leaf)
    try:
        with preserving(root):
            with recorder.recording():
                prologue(given)
                results, method.output = tree_flatten(function(*args, **kwargs))
                _check_leaves("return", results)
                results = _store_assigned_buffers(root, state, results, complain)
            recorder.graph.output(recorder.values.argument(tuple(results)))
    finally:
        recorder.values.close()
        _forget_sizes(root)
    return method
