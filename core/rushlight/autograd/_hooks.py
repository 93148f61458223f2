"""What users hang on a node: hooks, and the tensors that keep their gradient."""

from __future__ import annotations

import itertools
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Self

from rushlight.tensors.tensor import Tensor

#: Hooks by the ids of their handles. A plain dict cannot be referred to weakly.
Table = OrderedDict[int, Callable[..., Any]]

_ids = itertools.count()


class RemovableHandle:
    """Removes the entry ``id`` from a table of hooks, and from any in ``extra_dict``.

    It keeps none of them alive. As a context manager, it removes the hook on the way out.
    """

    __module__ = "rushlight.utils.hooks"

    def __init__(self, hooks_dict: Any, *, extra_dict: Any = None) -> None:
        extra = [extra_dict] if isinstance(extra_dict, dict) else extra_dict or []
        # An unpickled table holds ids that another process gave out.
        self.id = next(key for key in _ids if key not in hooks_dict)
        self.hooks_dict_ref = weakref.ref(hooks_dict)
        self.extra_dict_ref = tuple(map(weakref.ref, extra))

    def remove(self) -> None:
        """Remove the hook, if it is still there."""
        for reference in (self.hooks_dict_ref, *self.extra_dict_ref):
            if (table := reference()) is not None:
                table.pop(self.id, None)

    def __getstate__(self) -> tuple[Any, int, tuple[Any, ...]]:
        """Laid out as in PyTorch, since a pickled module may hold handles."""
        extra = [table for each in self.extra_dict_ref if (table := each()) is not None]
        return self.hooks_dict_ref(), self.id, tuple(extra)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        global _ids
        table, self.id, extra = state[0], state[1], state[2] if len(state) > 2 else ()
        self.hooks_dict_ref = weakref.ref(OrderedDict() if table is None else table)
        self.extra_dict_ref = tuple(map(weakref.ref, extra or ()))
        _ids = itertools.count(max(next(_ids), self.id + 1))  # it may be from another process

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def register(
    name: str, table: Table, hook: Callable[..., Any], extra: Any = None
) -> RemovableHandle:
    if not callable(hook):
        raise TypeError(f"{name}: the hook must be callable, got {type(hook).__name__}")
    handle = RemovableHandle(table, extra_dict=extra)
    table[handle.id] = hook
    return handle


class Hooks:
    """All that is rare about a node, so that the engine clears an ordinary one with one test.

    The tables are in the order in which they take effect.
    """

    __slots__ = ("accumulated", "after", "before", "metadata", "of_tensors", "retaining")

    def __init__(self) -> None:
        self.of_tensors: defaultdict[int, Table] = defaultdict(OrderedDict)  # by slot
        self.retaining: dict[int, weakref.ref[Tensor]] = {}  # weakly, since they hold the node
        self.before: Table = OrderedDict()
        self.accumulated: Table = OrderedDict()
        self.after: Table = OrderedDict()
        self.metadata: dict[Any, Any] = {}

    def receive(self, gradients: list[Any]) -> list[Any]:
        """The gradients as the tensors' hooks leave them. Those that retain theirs now get them."""
        gradients = gradients.copy()
        for slot, table in list(self.of_tensors.items()):
            for hook in list(table.values()):  # a hook may remove itself
                if (replacement := hook(gradients[slot])) is not None:
                    _check_replacement(hook, gradients[slot], replacement)
                    gradients[slot] = replacement
        for slot, reference in list(self.retaining.items()):
            tensor, gradient = reference(), gradients[slot]
            if tensor is not None and gradient is not None:
                kept = tensor._grad
                tensor.__dict__["_grad"] = gradient.clone() if kept is None else kept + gradient
        return gradients

    def retainer(self, slot: int) -> Tensor | None:
        return self.retaining[slot]() if slot in self.retaining else None


def filter_through(table: Table, gradients: Sequence[Any], *more: Any) -> list[Any]:
    """Call a node's hooks, each of which may return a tuple in place of ``gradients``."""
    for hook in list(table.values()):
        if (returned := hook(tuple(gradients), *more)) is None:
            continue
        if not isinstance(returned, tuple):
            raise TypeError(
                f"{_named(hook)} must return a tuple or None, got {type(returned).__name__}"
            )
        if len(returned) != len(gradients):
            raise RuntimeError(
                f"{_named(hook)} returned {len(returned)} gradients in place of {len(gradients)}"
            )
        for gradient, replacement in zip(gradients, returned, strict=True):
            if replacement is not None:
                _check_replacement(hook, gradient, replacement)
        gradients = returned
    return list(gradients)


def _named(hook: Callable[..., Any]) -> str:
    return f"the hook '{getattr(hook, '__name__', type(hook).__name__)}'"


def _check_replacement(hook: Callable[..., Any], gradient: Tensor | None, new: Any) -> None:
    if not isinstance(new, Tensor):
        raise TypeError(f"{_named(hook)} must give a tensor or None, got {type(new).__name__}")
    if gradient is None:
        raise RuntimeError(f"{_named(hook)} cannot replace a gradient of None with a tensor")
    have, want = new._impl, gradient._impl
    if (have.shape, have.dtype, have.device) != (want.shape, want.dtype, want.device):
        raise RuntimeError(
            f"{_named(hook)} has changed the size, type or device of a gradient, from "
            f"{want} on {want.device} to {have} on {have.device}"
        )
