"""``trace`` and its files: ``export``'s recorder and format, behind TorchScript's interface."""

from __future__ import annotations

import copy
import io
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from rushlight.autograd import no_grad
from rushlight.export import _archive
from rushlight.export._capture import Arguments, capture, copies, preserving
from rushlight.export._module import FrozenModule, State
from rushlight.export._numbers import users_line
from rushlight.jit._script import ScriptModule, refuse_to_save
from rushlight.nn.modules.module import Module
from rushlight.tensors.tensor import Tensor
from rushlight.utils._pytree import tree_leaves


class TracerWarning(Warning):
    """A trace may not do for other inputs what the model would."""


class TracingCheckError(Exception):
    """A trace failed on the inputs that it was checked with."""


class TracedModule(FrozenModule, ScriptModule):
    """What ``trace`` and ``load`` give."""

    @property
    def original_name(self) -> str:
        return self._class_name

    def save(self, f: Any, _extra_files: Mapping[str, Any] | None = None) -> None:
        """``jit.save`` of this module."""
        _archive.write(self, f, _extra_files)

    def save_to_buffer(self, _extra_files: Mapping[str, Any] | None = None) -> bytes:
        self.save(buffer := io.BytesIO(), _extra_files)
        return buffer.getvalue()


def _warn(message: str) -> None:
    warnings.warn_explicit(message, TracerWarning, *users_line())


def _complain(what: str) -> None:
    _warn(
        f"trace: {what}. Tracing freezes Python's state, so every run will repeat what the example "
        "did, and may be wrong for other inputs"
    )


def _arguments(example: Any, by_name: bool) -> Arguments:
    if by_name:
        if not isinstance(example, Mapping):
            raise TypeError(f"trace: keyword examples must be a dict, got {type(example).__name__}")
        return (), dict(example)
    return (tuple(example) if isinstance(example, (tuple, list)) else (example,)), {}


def _agree(one: Any, other: Any, tolerance: float) -> bool:
    if not (isinstance(one, Tensor) and isinstance(other, Tensor)):
        return repr(one) == repr(other)
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    return one.is_meta or bool(one.allclose(other, rtol=tolerance, atol=1e-5, equal_nan=True))


def _check(root: Module, runs: tuple[Any, Any], arguments: Arguments, tolerance: float) -> None:
    """Run the model and then its trace, from the same buffers and the same random numbers."""
    results: list[list[Any]] = []
    for run in runs:
        args, kwargs = copies(arguments)
        with preserving(root), no_grad():
            try:
                leaves = tree_leaves(run(*args, **kwargs))
            except Exception as error:
                if not results:
                    raise
                raise TracingCheckError(f"the trace fails on a check input: {error}") from error
            results.append([x.clone() if isinstance(x, Tensor) else x for x in leaves])
    pairs = zip(*results, strict=False)
    if len(results[0]) != len(results[1]) or not all(_agree(a, b, tolerance) for a, b in pairs):
        _warn(
            "trace: on a check input, the results of the trace do not match the model's; it "
            "depends on Python's state or on a tensor's value, which tracing freezes"
        )


def _trace(
    root: Module,
    name: str,
    calls: dict[str, tuple[Callable[..., Any], Arguments]],
    checks: list[tuple[str, Arguments]],
    tolerance: float,
) -> TracedModule:
    state = State.of(root)
    methods = {key: capture(root, *call, state, _complain) for key, call in calls.items()}
    traced = TracedModule(methods, state, root.training, name)
    for key, arguments in checks:
        _check(root, (calls[key][0], getattr(traced, key)), arguments, tolerance)
    return traced


def trace(
    func: Any,
    example_inputs: Any = None,
    optimize: bool | None = None,
    check_trace: bool = True,
    check_inputs: Any = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    *,
    example_kwarg_inputs: dict[str, Any] | None = None,
) -> TracedModule:
    """Run a module or a function on example inputs, and record what it does to tensors.

    That freezes Python's state: attributes such as ``training``, the branches taken, and the
    arguments that are not tensors. Reading a tensor's value gives a ``TracerWarning``. So does a
    difference between the model and its trace on ``check_inputs``, which default to the example.
    ``optimize`` and ``strict`` are hints: lists and dicts are always traced exactly.
    """
    if not callable(func):
        raise TypeError(f"trace: expected a module or a function, got {type(func).__name__}")
    if isinstance(func, TracedModule):
        return func
    if (example_inputs is None) == (example_kwarg_inputs is None):
        raise RuntimeError("trace: give either example_inputs or example_kwarg_inputs")
    by_name, owner = example_inputs is None, getattr(func, "__self__", None)
    root = next((each for each in (func, owner) if isinstance(each, Module)), None)
    name = getattr(func, "__name__", "function") if root is None else root._get_name()
    arguments = _arguments(example_kwarg_inputs if by_name else example_inputs, by_name)
    given = [_arguments(each, by_name) for each in check_inputs or ()] or [arguments]
    checks = [("forward", each) for each in given if check_trace]
    root = Module() if root is None else root
    return _trace(root, name, {"forward": (func, arguments)}, checks, check_tolerance)


def trace_module(
    mod: Module,
    inputs: dict[str, Any],
    optimize: bool | None = None,
    check_trace: bool = True,
    check_inputs: list[dict[str, Any]] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    *,
    example_inputs_is_kwarg: bool = False,
) -> TracedModule:
    """``trace`` for several methods of a module. ``inputs`` gives an example for each, by name."""
    if not isinstance(mod, Module) or not isinstance(inputs, dict) or not inputs:
        raise AttributeError("trace_module: expected a module, and a dict of examples by method")
    calls = {
        name: (
            mod if name == "forward" else getattr(mod, name),
            _arguments(example, example_inputs_is_kwarg),
        )
        for name, example in sorted(inputs.items(), key=lambda item: item[0] != "forward")
    }
    checks = [
        (name, _arguments(example, example_inputs_is_kwarg))
        for examples in (check_inputs or [inputs] if check_trace else ())
        for name, example in examples.items()
    ]
    return _trace(mod, mod._get_name(), calls, checks, check_tolerance)


def save(m: Any, f: Any, _extra_files: Mapping[str, Any] | None = None) -> None:
    """Write a traced module and its weights to a path or a binary file, with no code."""
    if not isinstance(m, FrozenModule):
        refuse_to_save()
    _archive.write(m, f, _extra_files)


def load(
    f: Any, map_location: Any = None, _extra_files: dict[str, Any] | None = None
) -> TracedModule:
    """Read what ``save`` or ``export.save`` wrote. The entries of ``_extra_files`` get bytes."""
    return _archive.read(TracedModule, f, map_location, _extra_files)


def freeze(mod: Any) -> Any:
    """A copy of a module in evaluation mode, with weights of its own that need no gradient."""
    if mod.training:
        raise RuntimeError("freeze: the module is in training mode; call eval() before tracing it")
    return copy.deepcopy(mod).requires_grad_(False)
