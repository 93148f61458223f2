"""Trading time for memory: keep a function's inputs, and run it again in the backward pass."""

from __future__ import annotations

import functools
import itertools
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from rushlight import random
from rushlight.autograd import _engine
from rushlight.autograd._node import detached
from rushlight.autograd._saved import SavedTensor, saved_tensors_hooks
from rushlight.autograd.function import Function
from rushlight.autograd.grad_mode import is_grad_enabled
from rushlight.dispatch import keys, state
from rushlight.tensors.tensor import Tensor

__all__ = [
    "CheckpointError",
    "CheckpointFunction",
    "checkpoint",
    "checkpoint_sequential",
    "detach_variable",
    "noop_context_fn",
    "set_checkpoint_early_stop",
]

Context = AbstractContextManager[Any]
#: These layers watch a computation and are no part of it, so a rerun gets those of its own time.
_ONLOOKERS = frozenset({keys.OBSERVE, keys.PROFILE, keys.PYTHON, keys.TRACE})


class CheckpointError(RuntimeError):
    """A checkpointed function did something else when it was run again."""


class _Conditions:
    """The dispatch state and the random state that a function first ran in."""

    def __init__(self, preserve_rng_state: bool) -> None:
        self._state = state.local.state
        self._random_state = random.get_rng_state() if preserve_rng_state else None

    @contextmanager
    def restored(self) -> Iterator[None]:
        onlookers = state.local.state.included & _ONLOOKERS
        recording = self._state.without(_ONLOOKERS).including(onlookers).with_grad[True]
        with state.using(recording), random.fork_rng(enabled=self._random_state is not None):
            if self._random_state is not None:
                random.set_rng_state(self._random_state)
            yield


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The same values, with each tensor as a new leaf."""
    return tuple(
        x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs
    )


class CheckpointFunction(Function):
    """The reentrant checkpoint: one node, whose backward records a graph and runs a pass of it."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Any], preserve_rng: bool, *args: Any) -> Any:
        ctx.function, ctx.conditions = function, _Conditions(preserve_rng)
        ctx.others = {at: x for at, x in enumerate(args) if not isinstance(x, Tensor)}
        ctx.save_for_backward(*[x if isinstance(x, Tensor) else None for x in args])
        return function(*args)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        if _engine.current.running is not None and _engine.current.running.is_partial:
            raise RuntimeError(
                "checkpoint: use_reentrant=True works with neither grad() nor backward(inputs=); "
                "pass use_reentrant=False"
            )
        args = [ctx.others.get(at, x) for at, x in enumerate(detach_variable(ctx.saved_tensors))]
        with ctx.conditions.restored():
            returned = ctx.function(*args)
        outputs = returned if isinstance(returned, tuple) else (returned,)
        roots = [
            (output, gradient)
            for output, gradient in zip(outputs, gradients, strict=True)
            if isinstance(output, Tensor) and output.requires_grad
        ]
        if not roots:
            raise RuntimeError("checkpoint: none of the function's outputs requires grad")
        _engine.backward(*zip(*roots, strict=True))
        return None, None, *[x.grad if isinstance(x, Tensor) else None for x in args]


class _Slot:
    """What a node holds in place of a tensor. A rerun fills it, and reading it empties it."""

    __slots__ = ("__weakref__", "tensor", "version")

    def __init__(self) -> None:
        self.tensor: Tensor | None = None
        self.version = 0


class _Complete(BaseException):
    """Ends a rerun that has filled the last slot. No ``except Exception`` may swallow it."""


def _describe(tensor: Tensor) -> str:
    return f"{tensor._impl} on {tensor._impl.device}"


class _Region:
    """One call of the other checkpoint. Its graph is recorded as usual, but holds no tensors.

    The n-th tensor that a rerun saves is the one that the first run gave up n-th.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        conditions: _Conditions,
        context: Context,
        *,
        stops_early: bool,
        compares: bool,
        debug: bool,
    ) -> None:
        self._function, self._conditions, self._context = function, conditions, context
        self._stops_early, self._compares, self._debug = stops_early, compares, debug
        # Saved like any others, so that a checkpoint around this one gives them up in turn.
        values = (*args, *kwargs.values())
        tensors = {id(x): x for x in values if isinstance(x, Tensor)}
        saved = {key: SavedTensor(tensor) for key, tensor in tensors.items()}
        self._values, self._names = [saved.get(id(x), x) for x in values], list(kwargs)
        self._slots: list[weakref.ref[_Slot]] = []
        self._descriptions: list[str] = []

    def pack(self, tensor: Tensor) -> _Slot:
        slot = _Slot()
        self._slots.append(weakref.ref(slot))
        self._descriptions.append(_describe(tensor))
        return slot

    def unpack(self, slot: _Slot) -> Tensor:
        if slot.tensor is None:
            self._fill()
        tensor, slot.tensor = slot.tensor, None
        if tensor is None or tensor._counter[0] != slot.version:
            raise RuntimeError(
                "checkpoint: a tensor that is needed for the gradient has been modified by an "
                "inplace operation; change a clone instead"
            )
        return tensor

    def _empty(self) -> None:
        for reference in self._slots:
            if (slot := reference()) is not None:
                slot.tensor = None

    def _fill(self) -> None:
        found: list[str] = []

        def keep(tensor: Tensor) -> Tensor:
            tensor = detached(tensor)
            if len(found) < len(self._slots) and (slot := self._slots[len(found)]()) is not None:
                slot.tensor, slot.version = tensor, tensor._counter[0]
            found.append(_describe(tensor))
            if self._stops_early and len(found) == len(self._slots):
                raise _Complete
            return tensor

        saved = {x for x in self._values if isinstance(x, SavedTensor)}
        tensors = {id(x): x.unpack("checkpoint") for x in saved}
        values = [tensors.get(id(x), x) for x in self._values]
        count = len(values) - len(self._names)
        hooks = saved_tensors_hooks(keep, lambda tensor: tensor)
        with self._conditions.restored(), self._context, hooks, suppress(_Complete):
            self._function(*values[:count], **dict(zip(self._names, values[count:], strict=True)))
        if (fault := self._difference(found)) is not None:
            self._empty()
            lists = f"\nfirst saved: {self._descriptions}\nthen saved: {found}" * self._debug
            raise CheckpointError(f"checkpoint: when the function was run again, {fault}{lists}")
        if _engine.current.running is not None:  # the pass may not need all of them
            _engine.queue_callback(self._empty)

    def _difference(self, found: list[str]) -> str | None:
        if len(found) < len(self._slots):
            return f"it saved {len(found)} tensors in place of {len(self._slots)}"
        for index, (first, then) in enumerate(zip(self._descriptions, found, strict=False)):
            if self._compares and first != then:
                return f"saved tensor {index} was {then} in place of {first}"
        return None


class _EarlyStop(threading.local):
    override: bool | None = None


_early_stop = _EarlyStop()


@contextmanager
def set_checkpoint_early_stop(enable: bool) -> Iterator[None]:
    """Within this, ``enable`` takes the place of every checkpoint's ``early_stop``."""
    previous, _early_stop.override = _early_stop.override, enable
    try:
        yield
    finally:
        _early_stop.override = previous


def noop_context_fn() -> tuple[Context, Context]:
    """The default ``context_fn``."""
    return nullcontext(), nullcontext()


def _reentrant_by_default(name: str, use_reentrant: bool | None) -> bool:
    if use_reentrant is None:
        message = f"{name}: pass use_reentrant; it is taken to be True, but False is the better"
        warnings.warn(message, stacklevel=3)
    return use_reentrant is None or use_reentrant


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Context, Context]] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """``function(*args, **kwargs)``, keeping only its arguments for the backward pass.

    The function runs again then, and with ``preserve_rng_state`` draws the same random numbers.

    ``use_reentrant=True`` works only with a plain ``backward()``, and only for tensors that are
    arguments and results themselves. ``use_reentrant=False`` has no such limits, and more options:

    - ``context_fn`` returns two context managers, for the first run and for the second;
    - ``determinism_check="none"`` skips comparing the shapes, dtypes and devices of what the two
      runs save, and ``debug`` lists all of those when they differ;
    - ``early_stop`` ends the second run as soon as it has made all that is needed.
    """
    if _reentrant_by_default("checkpoint", use_reentrant):
        if kwargs or debug or context_fn is not noop_context_fn:
            given = ", ".join(kwargs) or "context_fn or debug"
            raise ValueError(f"checkpoint: passing {given} needs use_reentrant=False")
        if not any(isinstance(x, Tensor) and x.requires_grad for x in args):
            message = "checkpoint: None of the inputs have requires_grad=True, so nor will outputs"
            warnings.warn(message, stacklevel=2)
        return CheckpointFunction.apply(function, preserve_rng_state, *args)
    if determinism_check not in ("default", "none"):
        raise ValueError(
            f"checkpoint: determinism_check must be 'default' or 'none', got {determinism_check!r}"
        )
    first_context, second_context = context_fn()
    hooks: Context = nullcontext()
    if is_grad_enabled() and keys.INFERENCE not in state.local.state.included:
        region = _Region(
            function,
            args,
            kwargs,
            _Conditions(preserve_rng_state),
            second_context,
            stops_early=early_stop if _early_stop.override is None else _early_stop.override,
            compares=determinism_check == "default",
            debug=debug,
        )
        hooks = saved_tensors_hooks(region.pack, region.unpack)
    with hooks, first_context:
        return function(*args, **kwargs)


def _chain(functions: Iterable[Callable[[Any], Any]], value: Any) -> Any:
    for function in functions:
        value = function(value)
    return value


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Run a ``Sequential`` or a list of functions in segments, checkpointing all but the last."""
    use_reentrant = _reentrant_by_default("checkpoint_sequential", use_reentrant)
    steps = list(functions)
    if not 1 <= segments <= len(steps):
        raise ValueError(
            f"checkpoint_sequential: cannot cut {len(steps)} functions into {segments} segments"
        )
    remaining = iter(steps)
    for _ in range(segments - 1):
        segment = list(itertools.islice(remaining, len(steps) // segments))
        input = checkpoint(
            functools.partial(_chain, segment),
            input,
            use_reentrant=use_reentrant,
            preserve_rng_state=preserve_rng_state,
        )
    return _chain(remaining, input)
