"""From a launch to a plan: allocate the results, pass the memory and scalars, raise the errors.

The plan is generated source, since loops over the operands would double the time of a small call.
For ``a + b`` it comes to::

    def run(a0, a1, a2):
        r0 = make0()
        status = launch(r0._storage.buffer, 0, a0._storage.buffer, a0._offset, ...)
        if status:
            fail(op.name, explain, status, a0, a1, a2)
        return r0
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from rushlight.dispatch.keys import ABOVE_DEVICES, Plan
from rushlight.dispatch.operator import Operator
from rushlight.dispatch.state import local, using
from rushlight.loops.iteration import separate
from rushlight.loops.renderer import Launch, Pending
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import allocator

#: The error for a status. It gets the call's arguments too, unless the status comes later.
Explain = Callable[..., Exception]


class Wiring(NamedTuple):
    """Which of an operator's arguments, by position, go where in a launch."""

    arity: int
    results: tuple[int | None, ...]  # an argument that is written, or None for a new tensor
    inputs: tuple[int, ...]
    scalars: tuple[int | None, ...]  # None for the next of the plan's constants


def nothing(*args: Any) -> int:
    """The launch for an empty iteration."""
    return 0


def _explain_overflow(name: str, *args: Any) -> None:
    """A launch refuses an integer that is too large, but knows neither the operator nor which."""
    for value in args:
        if isinstance(value, int) and not -(1 << 63) <= value < 1 << 63:
            size = value.bit_length()
            raise OverflowError(f"{name}: an integer of {size} bits does not fit int64") from None


def _caller(name: str) -> tuple[str, str, int]:
    """The outermost operator that is running, and the file and line that called it."""
    frame = sys._getframe(1)
    while (
        frame.f_back and frame.f_globals.get("__name__", "rushlight").split(".")[0] == "rushlight"
    ):
        # A compiled graph's code knows the call behind each of its lines.
        if origin := frame.f_globals.get("_origins", {}).get(frame.f_lineno):
            return origin  # type: ignore[no-any-return]
        if "_plans" in frame.f_globals:  # an operator's entry
            name = frame.f_code.co_name
        frame = frame.f_back
    return name, frame.f_code.co_filename, frame.f_lineno


def _late_error(explain: Explain, name: str, file: str, line: int, status: int) -> Exception:
    error = explain(status)
    return type(error)(f"{name}, called earlier at {file}:{line}, failed on the device: {error}")


def fail(name: str, explain: Explain, status: int | Pending, *args: Any) -> None:
    """Raise the error of a launch's status, or leave that to the device if it is pending."""
    if not isinstance(status, Pending):
        raise explain(status, *args)
    status.error = functools.partial(_late_error, explain, *_caller(name))


def _again(op: Operator, *args: Any) -> Any:
    """An overlapping input was copied, and the copy's strides need another plan."""
    with using(local.state.excluding(ABOVE_DEVICES)):
        return op.apply(args)


def bind(
    op: Operator,
    launch: Launch,
    wiring: Wiring,
    new_results: Sequence[TensorImpl],
    constants: Sequence[int],
    explain: Explain,
) -> Plan:
    return _binder(wiring)(op, launch, constants, explain, *map(allocator, new_results))


@functools.lru_cache(maxsize=1024)
def _binder(wiring: Wiring) -> Callable[..., Plan]:
    parameters = ", ".join(f"a{position}" for position in range(wiring.arity))
    lines, results, passed = [], [], []
    for number, target in enumerate(wiring.results):
        if target is None:
            lines.append(f"r{number} = make{number}()")
            results.append(f"r{number}")
            passed.append(f"r{number}._storage.buffer, 0")
            continue
        results.append(f"a{target}")
        passed.append(f"a{target}._storage.buffer, a{target}._offset")
        for read in wiring.inputs:
            if read not in wiring.results:
                lines.append(f"if a{read}._storage is a{target}._storage:")
                lines.append(f"    apart = separate(op.name, a{target}, a{read})")
                lines.append(f"    if apart is not a{read}:")
                lines.append(f"        a{read} = apart")
                lines.append(f"        return again(op, {parameters})")
    passed += [f"a{position}._storage.buffer, a{position}._offset" for position in wiring.inputs]
    constants = (f"constants[{number}]" for number in range(len(wiring.scalars)))
    passed += [next(constants) if each is None else f"a{each}" for each in wiring.scalars]
    lines += ["try:", f"    status = launch({', '.join(passed)})", "except OverflowError:"]
    lines += [f"    explain_overflow(op.name, {parameters})", "    raise", "if status:"]
    lines += [f"    fail(op.name, explain, status, {parameters})", f"return {', '.join(results)}"]
    body = "".join(f"        {line}\n" for line in lines)
    makers = [f"make{number}" for number, target in enumerate(wiring.results) if target is None]
    header = f"def binder(op, launch, constants, explain, {', '.join(makers)}):"
    scope: dict[str, Any] = {"separate": separate, "fail": fail, "again": _again}
    scope["explain_overflow"] = _explain_overflow
    source = f"{header}\n    def run({parameters}):\n{body}    return run"
    exec(compile(source, "<rushlight plan>", "exec"), scope)
    return cast(Callable[..., Plan], scope["binder"])
