"""Levels, and the wrapper tensors that belong to them.

Each transform that is running has a number, higher than those of the transforms around it, and
wraps its inputs in tensors that carry that number. A call is handled by the highest level among its
arguments, which unwraps its own tensors and calls the operator again for the levels below. A
wrapper has its own autograd state, so each ``grad`` records a graph of its own.

Two kinds of level are *ambient*: they also handle calls that have none of their tensors. A ``grad``
wraps every new tensor, so that its values can be written there. A ``vmap`` whose randomness is
"different" makes a batch of every draw.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn, Self, TypeVar

from rushlight.autograd._inference import UNVERSIONED
from rushlight.dispatch import deferral
from rushlight.dispatch.keys import BATCHED, QUANTIZED, SPARSE, UNWRAP, DispatchKeySet
from rushlight.dispatch.operator import map_tensors
from rushlight.dispatch.schema import Variable
from rushlight.dispatch.state import State, local
from rushlight.random import _mapping
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor, assemble
from rushlight.tensors.wrappers import innermost, needs_gradient

_Result = TypeVar("_Result")
_ONLY = frozenset({BATCHED})
#: The keys of tensors that have more to them than a shape, strides and a dtype.
OPAQUE = frozenset({SPARSE, QUANTIZED})


class Wrapped(NamedTuple):
    """What a wrapper has in place of a storage."""

    inner: Tensor
    level: Level


class Draw(int, Variable):
    """The number of a random draw, with the levels whose samples get different numbers from it.

    A backward that repeats the draw may run within other levels, for which it is then the same.
    """

    levels: tuple[Level, ...]


class _Stack(threading.local):
    depth = 0
    #: The running levels, less those that are passing a call down.
    visible: tuple[Level, ...] = ()


stack = _Stack()


@functools.lru_cache(maxsize=256)
def _with_key(state: State, is_included: bool) -> State:
    return state.including(_ONLY) if is_included else state.without(_ONLY)


def _show(levels: tuple[Level, ...]) -> None:
    stack.visible = levels
    local.state = _with_key(local.state, True in [level.is_ambient for level in levels])


class Level:
    """A transform, which is running within its ``with`` block."""

    is_batched: ClassVar[bool]
    keys: ClassVar[DispatchKeySet]
    is_ambient: bool
    is_running = False

    def __enter__(self) -> Self:
        self.number = stack.depth = stack.depth + 1
        self.is_running, self._outer, _mapping.mark = True, stack.visible, _mark
        _show((*self._outer, self))
        return self

    def __exit__(self, *exception: object) -> None:
        self.is_running, stack.depth = False, self.number - 1
        _show(self._outer)
        if not stack.depth:
            _mapping.mark = None

    def wrap(self, inner: Tensor) -> Tensor:
        impl, skip = inner._impl, self.is_batched
        outer = TensorImpl.of(
            impl.shape[skip:], impl.strides[skip:], impl.dtype, impl.device, self.keys, self.number
        )
        # Even within inference_mode, a grad level saves tensors and so needs their versions.
        counter = None if inner._counter is UNVERSIONED and not skip else inner._counter
        return assemble(outer, Wrapped(inner, self), inner._offset, counter)

    def owns(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value._impl.level > 0 and value._storage.level is self

    def unwrap(self, value: Any) -> Any:
        return value._storage.inner if self.owns(value) else value

    def below(self, function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
        """Make a call as if this level were not running."""
        visible, state = stack.visible, local.state
        try:
            _show(tuple([level for level in visible if level is not self]))
            local.state = self._state_below(local.state)
            return function(*args, **kwargs)
        finally:
            stack.visible, local.state = visible, state

    def _state_below(self, state: State) -> State:
        return state


class Vmap(Level):
    """The batch is the first dimension of what it wraps."""

    is_batched, keys = True, _ONLY

    def __init__(self, size: int, randomness: str) -> None:
        self.size, self.randomness, self.is_ambient = size, randomness, randomness == "different"

    def whole(self, value: Any) -> Any:
        """A tensor's batch. One that is the same for all samples is repeated without a copy."""
        if not isinstance(value, Tensor) or self.owns(value):
            return self.unwrap(value)
        return value.expand((self.size, *value._impl.shape))

    def spread(self, tensor: Tensor) -> Tensor:
        """The tensor as a sample of this level."""
        return tensor if self.owns(tensor) else self.wrap(self.whole(tensor))

    def again(self) -> Vmap:
        """A level for the same samples, to be entered elsewhere."""
        return Vmap(self.size, self.randomness)


class Grad(Level):
    """Its wrappers outlive it, for a later backward pass, and then stand for what they wrap."""

    is_batched, is_ambient, keys = False, True, _ONLY | {UNWRAP}

    def __init__(self, is_for_jvp: bool = False) -> None:
        #: Whether its backward is run only to be transposed.
        self.is_for_jvp = is_for_jvp
        self._outer_mode = local.state.grad_enabled
        self._made: list[weakref.ref[Tensor]] = []
        #: Whether a level below, or ordinary autograd, has recorded any of its calls.
        self.is_differentiated = False

    def adopt(self, inner: Tensor) -> Tensor:
        """``wrap``, for a tensor that the user's code will hold."""
        wrapper = self.wrap(inner)
        self._made.append(weakref.ref(wrapper))
        return wrapper

    def __exit__(self, *exception: object) -> None:
        """Constants that were kept, as in a module's cache, turn into ordinary tensors."""
        super().__exit__(*exception)
        for reference in self._made:
            if (kept := reference()) is not None and kept._edge is None and self.owns(kept):
                inner = kept._storage.inner
                kept._impl, kept._storage = inner._impl, inner._storage
                kept._edge, kept._view = inner._edge, inner._view
        self._made.clear()

    def _state_below(self, state: State) -> State:
        return state if self._outer_mode else state.with_grad[False]


def _mark(draw: int) -> int:
    modes = {level: level.randomness for level in stack.visible if isinstance(level, Vmap)}
    if "error" in modes.values():
        raise RuntimeError(
            "vmap: a random operation was called in randomness error mode; pass "
            "randomness='different' for numbers that differ between samples, or 'same'"
        )
    if "different" not in modes.values():
        return draw
    marked = Draw(draw)
    marked.levels = tuple([level for level, mode in modes.items() if mode == "different"])
    return marked


def ambient(kind: type[Level]) -> Any:
    """The highest ambient level of a kind, or None."""
    if BATCHED in local.state.included:
        for level in reversed(stack.visible):
            if level.__class__ is kind and level.is_ambient:
                return level
    return None


def top_level(name: str, tensors: Iterable[Tensor]) -> Level | None:
    """The level that handles a call. A ``grad`` that has ended comes first, only to unwrap."""
    top: Level | None = ambient(Grad)
    for tensor in tensors:
        if tensor._impl.level:
            level: Level = tensor._storage.level
            if not level.is_running:
                return _refuse_escaped(name) if level.is_batched else level
            if top is None or level.number > top.number:
                top = level
    return top


def _refuse_escaped(name: str) -> NoReturn:
    raise RuntimeError(
        f"{name}: a tensor escaped from inside vmap; return it from the function, or pass it on as "
        "an argument"
    )


def map_results(function: Callable[[Tensor], Any], returned: Any) -> Any:
    """Apply a function to each tensor that an operator returns, keeping the kinds of tuple."""
    if isinstance(returned, Tensor):
        return function(returned)
    if isinstance(returned, (tuple, list)):
        return type(returned)([map_results(function, each) for each in returned])
    return returned


def can_wrap(tensor: Tensor) -> bool:
    return OPAQUE.isdisjoint(tensor._impl.keys)


def pass_down(level: Grad, call: Callable[[Sequence[Any]], Any], args: tuple[Any, ...]) -> Any:
    """Make the call on what the level wraps, and wrap those of its results that are new."""
    given: dict[int, Tensor] = {}
    captured = []

    def unwrap(tensor: Tensor) -> Tensor:
        inner: Tensor = level.unwrap(tensor)
        given[id(inner)] = tensor
        if inner is tensor:
            captured.append(id(innermost(tensor)._storage))
        return inner

    def wrap(result: Tensor) -> Tensor:
        if not level.is_differentiated:
            level.is_differentiated = needs_gradient(result)
        if id(result) in given:
            return given[id(result)]
        if level.owns(result) or not can_wrap(result):
            return result
        return result if id(innermost(result)._storage) in captured else level.adopt(result)

    inner = map_tensors(unwrap, args)
    return map_results(wrap, level.below(call, inner)) if level.is_running else call(inner)


def transform(func: Callable[..., Any], run: Callable[..., Any]) -> Callable[..., Any]:
    """``run`` under the name of ``func``. A compiled function runs it eagerly."""
    if not callable(func):
        raise TypeError(f"expected a function to transform, got {type(func).__name__}")

    @functools.wraps(func, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        return deferral.eagerly(run, *args, **kwargs)

    return transformed
