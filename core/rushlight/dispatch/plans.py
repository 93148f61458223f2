"""The operators' tables of plans, and what keeps them bounded."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

LIMIT = 1 << 14  # over all operators; a plan for long lists counts as several
_CROWDED = 256  # plans in one table
_SEEN_LIMIT = 4096


class Table:
    """One operator's plans, by the key that its entry builds."""

    __slots__ = ("_seen", "plans", "weight")

    def __init__(self) -> None:
        self.plans: dict[Any, Any] = {}
        self.weight = 0
        self._seen: set[int] = set()

    def store(self, key: Any, plan: Any, weight: int) -> None:
        # Keeping a plan costs the garbage collector as much as making it. So where shapes keep
        # changing, one is kept only when it is asked for again.
        if self.weight >= _CROWDED and (mark := hash(key)) not in self._seen:
            if len(self._seen) >= _SEEN_LIMIT:
                self._seen.clear()
            self._seen.add(mark)
            return
        if cache.weight + weight > LIMIT:
            _make_room()
        _filled[self] = None
        self.plans[key] = plan
        self.weight += weight
        cache.weight += weight

    def clear(self) -> None:
        _filled.pop(self, None)
        self.plans.clear()
        cache.weight -= self.weight
        self.weight = 0


class cache:
    enabled = True
    weight = 0
    generation = 0  # tells a planner that was overtaken by forget_plans not to store its plan


_filled: dict[Table, None] = {}


def _make_room() -> None:
    """Drop half of the plans, from the operators that have most."""
    for table in sorted(_filled, key=lambda table: -table.weight):
        if cache.weight > LIMIT // 2:
            table.clear()


def forget_plans() -> None:
    """Drop every plan. Called when something changes that plans depend on and keys leave out."""
    cache.generation += 1
    for table in list(_filled):
        table.clear()
    cache.weight = 0


@contextmanager
def plans_disabled() -> Iterator[None]:
    """Plan every call afresh, in all threads: the tests' check that replaying changes nothing."""
    previous, cache.enabled = cache.enabled, False
    forget_plans()
    try:
        yield
    finally:
        cache.enabled = previous
