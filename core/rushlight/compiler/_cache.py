"""All that is kept for one compiled function, and the limits on compiling it again."""

from __future__ import annotations

import logging
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.compiler import _backends, _profit
from rushlight.compiler._scalars import bits
from rushlight.compiler._steps import Line, Step, failure
from rushlight.dispatch.plans import cache

RECOMPILE_LIMIT = 8  # for each line of the user's code
RECURRENCES = 16  # beyond that, a variant is compiled once it has been asked for so often
_MOST_STEPS, _MOST_COUNTED = 1 << 17, 4096

_log = logging.getLogger("rushlight.compiler")


def user_frame() -> tuple[Line, str]:
    """The innermost line outside the core and the standard library, and what it has called."""
    frame, name = sys._getframe(1), ""
    while frame.f_back:
        package = frame.f_globals.get("__name__", "rushlight").partition(".")[0]
        if package != "rushlight" and package not in sys.stdlib_module_names:
            break
        called = frame.f_code.co_name
        frame, name = frame.f_back, name if called in ("public", "call", "<lambda>") else called
    return Line(frame.f_code.co_filename, frame.f_lineno), name


class Leaf:
    """The segments that end at one step."""

    def __init__(self, step: Step) -> None:
        self.steps = step.path()
        self.made = [number for each in self.steps for number in each.results]
        self.scalar_count = sum([len(each.site.scalars) for each in self.steps])
        #: By the values that are alive: each runner, with the bits of the scalars that it fixes.
        self.runners: dict[tuple[int, ...], list[tuple[bytes, _backends.Runner]]] = {}
        self.first_scalars: Sequence[Any] = ()
        self.varying: set[int] = set()


class Cache:
    """``observer`` hears of each graph, break and recompile."""

    def __init__(self, backend: Any, fullgraph: bool, observer: Any = None) -> None:
        self.backend, self.fullgraph, self.observer = backend, fullgraph, observer
        #: Whether calls may go uncaptured where that is quicker, since no one would notice.
        self.is_optional = backend == "inductor" and not fullgraph and observer is None
        self.clear()

    def clear(self) -> None:
        self.root, self.generation, self.size = Step(), cache.generation, 0
        self.account = _profit.Account()
        self._compiled: Counter[Any] = Counter()
        self._asked: Counter[int] = Counter()

    def _allows(self, line: Line, subject: Any, variant: int, reason: Callable[[], str]) -> bool:
        """Whether to compile a variant of what has been compiled for this line before."""
        count = self._compiled[line, subject] = self._compiled[line, subject] + 1
        if count > RECOMPILE_LIMIT:
            if count == RECOMPILE_LIMIT + 1:
                _log.warning(
                    f"compile: {line} has been compiled {RECOMPILE_LIMIT} times, and now runs "
                    f"eagerly unless a variant keeps recurring. The guard that fails: {reason()}"
                )
            if len(self._asked) > _MOST_COUNTED:
                self._asked.clear()
            self._asked[variant] += 1
            if self._asked[variant] < RECURRENCES:
                return False
        if self.observer is not None and count > 1:
            self.observer.recompiled(line, reason())
        return self.size < _MOST_STEPS

    def may_branch(self, step: Step, key: tuple[Any, ...], line: Line) -> bool:
        """Whether the tree may grow an edge beside those that a step has."""

        def reason() -> str:
            alike = [each for each in step.next if each[0].op is key[0].op] or list(step.next)
            return failure(alike[-1], key) if alike else "the segment used to end here"

        if step is not self.root and not self._compiled[line, key[0].op]:
            self._compiled[line, key[0].op] = 1  # the trace that it parts from
        return self._allows(line, key[0].op, hash((step, key)), reason)

    def runner(
        self, step: Step, values: list[Any], scalars: list[Any], is_new: bool
    ) -> _backends.Runner:
        """What computes a segment's pending values: those to which anyone else has a reference."""
        leaf = step.leaf = step.leaf or Leaf(step)
        references = list(map(sys.getrefcount, values))  # the list's, and the argument
        alive = tuple([number for number in leaf.made if references[number] > 2])
        for expected, runner in leaf.runners.get(alive, ()):
            if not runner.fixed or bits(scalars, runner.fixed) == expected:
                return runner
        first = leaf.first_scalars = leaf.first_scalars or scalars[: leaf.scalar_count]
        changed = [at for at in range(len(first)) if bits(first, [at]) != bits(scalars, [at])]
        leaf.varying.update(changed)

        def reason() -> str:
            if alive not in leaf.runners:
                return "other results are still in use at the end of the segment"
            at = min(set(changed) & set(leaf.runners[alive][0][1].fixed), default=changed[0])
            return f"a number whose value is built in was {first[at]}, and now is {scalars[at]}"

        if not is_new:
            line, variant = step.line, hash((step, alive, bits(scalars, changed)))
            self._compiled[line, None] = self._compiled[line, None] or 1
            if not self._allows(line, None, variant, reason):
                return _backends.Eager(leaf.steps)
        runner = _backends.prepare(self.backend, leaf.steps, values, scalars, alive, leaf.varying)
        leaf.runners.setdefault(alive, []).append((bits(scalars, runner.fixed), runner))
        self.size += len(leaf.steps)
        if self.observer is not None:
            self.observer.compiled(leaf.steps, scalars, alive, runner)
        return runner
