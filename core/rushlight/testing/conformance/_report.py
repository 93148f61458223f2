"""Running the checks in stages, and saying which failures are causes and which are effects."""

from __future__ import annotations

import textwrap
import time
from collections import Counter
from collections.abc import Sequence

from rushlight.dispatch.backend import Backend
from rushlight.dispatch.fallback import fallback_counts
from rushlight.dispatch.keys import DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, forget_plans
from rushlight.tensors import devices
from rushlight.tensors.runtime import device_types
from rushlight.testing._table.row import DType
from rushlight.testing.conformance._checks import Check, Failure, OperatorCheck, checks
from rushlight.testing.conformance._trial import is_missing_kernel

_WIDTH = 100
_MOST_EXPLAINED = 3  # of the composites that fail on their own; the rest get a line each

#: For each operator that fails, its failure in each dtype.
Failures = dict[str, list[Failure]]


def main(device: str, names: Sequence[str] = (), dtypes: Sequence[DType] | None = None) -> int:
    """Run ``checks(device, names, dtypes)``, print a report, and return 0 if all pass, else 1."""
    started, every = time.perf_counter(), checks(device, names, dtypes)
    backend = device_types[devices.device(device).type]
    assert isinstance(backend, Backend)
    before = Counter(fallback_counts(backend.name))

    if broken := _stage("runtime", [x for x in every if not isinstance(x, OperatorCheck)]):
        first, *rest = [failures[0] for failures in broken.values()]
        print(f"\nBROKEN {first.check}: {first.explain()}\n")
        for failure in rest:
            print(f"BROKEN {failure.check}: {failure}")
        print(f"FAILED: no operator was checked, since the runtime of {device} is broken")
        return 1
    operators = [x for x in every if isinstance(x, OperatorCheck)]
    primitives = _stage("primitives", [x for x in operators if x.row.is_primitive])
    composites = _stage("composites", [x for x in operators if not x.row.is_primitive])
    fell_back = sorted(Counter(fallback_counts(backend.name)) - before)

    _report(backend, primitives, composites)
    if fell_back:
        _paragraph(f"These ran on the CPU fallback, not on {device}: {', '.join(fell_back)}")
    if partial := [check for check in every if check.omitted]:
        omitted = sorted({name for check in partial for name in check.omitted})
        _paragraph(
            f"{device} omits these library operators, as it may, so {len(partial)} checks left out "
            f"the calls that need them: {', '.join(omitted)}"
        )
    if not backend.runtime.holds_data:
        _paragraph(f"{device} holds no data, so only shapes, dtypes and errors were checked.")
    failed = sum(map(len, (primitives | composites).values()))
    verdict = f"FAILED: {failed} of" if failed else "PASSED: all"
    print(f"\n{verdict} {len(every)} checks of {device}, in {time.perf_counter() - started:.0f} s")
    return int(bool(failed))


def _name(check: Check) -> str:
    return check.row.name if isinstance(check, OperatorCheck) else str(check)


def _stage(title: str, stage: Sequence[Check]) -> Failures:
    """Run the checks, with a line of progress."""
    failures: Failures = {}
    if stage:
        print(f"{title:<11}", end="", flush=True)
        for done, check in enumerate(stage):
            if (failure := check.run()) is not None:
                failures.setdefault(_name(check), []).append(failure)
            print(
                "." * (40 * (done + 1) // len(stage) - 40 * done // len(stage)), end="", flush=True
            )
        print(f" {len(stage) - sum(map(len, failures.values()))} of {len(stage)} passed")
    return failures


def _operators_used(backend: Backend, check: Check) -> set[str]:
    """Run a check again, noting each operator that reaches the device."""
    used, planner = set(), backend.key.planner

    def noting(op: Operator, keys: DispatchKeySet, args: tuple[object, ...]) -> Plan:
        used.add(op.qualified_name)
        return planner(op, keys, args)

    forget_plans()
    backend.key.planner = noting
    try:
        check.run()
    finally:
        backend.key.planner = planner
    return used


def _report(backend: Backend, primitives: Failures, composites: Failures) -> None:
    causes: list[str] = []
    effects: dict[str, list[str]] = {}
    unexplained = []
    # A primitive can be an effect too: the core builds a few from others, and checks indices.
    for name, failures in (primitives | composites).items():
        used = _operators_used(backend, failures[0].check) if causes else set()
        suspects = [cause for cause in causes if cause in used]
        if not suspects and name in composites and backend.renderer is not None:
            suspects = causes  # they are fused, and never reach the device one by one
        if name in primitives and (_is_missing(name, failures) or not suspects):
            causes.append(name)
        elif suspects:
            effects.setdefault(" or ".join(suspects), []).append(name)
        else:
            unexplained.append(name)

    if missing := [name for name in causes if _is_missing(name, primitives[name])]:
        code = "\n".join(primitives[missing[0]][0].explain().splitlines()[1:])
        _paragraph(f"MISSING {', '.join(missing)}")
        print(code)
    for name in causes:
        if name not in missing:
            print(f"\nWRONG {_heading(name, primitives[name])}")
            print(_clearest(primitives[name]).explain())
    for suspects_text, names in effects.items():
        _paragraph(f"Probably following from {suspects_text}: {', '.join(names)}")
    for position, name in enumerate(unexplained):
        failure = _clearest(composites[name])
        detail = failure.explain() if position < _MOST_EXPLAINED else failure
        print(f"\nWRONG {_heading(name, composites[name])}\n{detail}")


def _is_missing(name: str, failures: list[Failure]) -> bool:
    return all(is_missing_kernel(x.error) and str(x.error).startswith(f"{name}:") for x in failures)


def _labels(failures: list[Failure]) -> list[str]:
    return [str(failure.check).partition("-")[2] for failure in failures]


def _heading(name: str, failures: list[Failure]) -> str:
    return f"{name}, for {', '.join(_labels(failures))}"


def _clearest(failures: list[Failure]) -> Failure:
    labels = _labels(failures)
    return failures[labels.index("float32") if "float32" in labels else -1]


def _paragraph(text: str) -> None:
    print("\n" + textwrap.fill(text, _WIDTH, subsequent_indent="    "))
