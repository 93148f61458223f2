"""The Capture layer. The user's Python runs on every call, and only the kernels are deferred.

Each operator follows an edge in the tree of earlier traces, and returns pending tensors. A miss
runs it on symbols, and grows a branch. What has been recorded since the last flush is a *segment*.
"""

from __future__ import annotations

from typing import Any

from rushlight.autograd._inference import UNVERSIONED
from rushlight.autograd._node import watchers as autograd_watchers
from rushlight.autograd._saved import active as saving
from rushlight.autograd._views import edge_of
from rushlight.compiler import _profit, _steps
from rushlight.compiler._cache import Cache, user_frame
from rushlight.compiler._pending import Failed, Pending, Watched, lock, watchers
from rushlight.compiler._steps import Ref, ScalarRef, Site, Step, filled
from rushlight.compiler._tracing import Trace
from rushlight.dispatch.deferral import current
from rushlight.dispatch.operator import map_tensors, tensors_in
from rushlight.dispatch.plans import cache as plans
from rushlight.dispatch.profiling import span
from rushlight.tensors.devices import CPU
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import device_types
from rushlight.tensors.storage import Storage, borrow
from rushlight.tensors.tensor import Tensor, assemble

#: What ``record`` returns for a call that must run at once.
NOW: Any = object()

_LONGEST = 2048  # values in a segment
_SNAPSHOT_BYTES = 1 << 16
_new = object.__new__


def _snapshot(tensor: Tensor) -> Tensor:
    """A twin over a copy of the memory, which NumPy could change without anyone noticing."""
    size = tensor._impl.dtype.itemsize
    data = tensor._storage._read(tensor._offset * size, tensor._impl.span * size)
    twin = assemble(tensor._impl, borrow(data.copy().data), 0, tensor._counter)
    twin._edge = edge_of(tensor)
    return twin


class Capture:
    """One call of a compiled function."""

    def __init__(self, cache: Cache) -> None:
        self.cache, self.is_suspended, self._is_flushing = cache, False, False
        self._begin()

    def _begin(self) -> None:
        if self.cache.generation != plans.generation:
            self.cache.clear()
        self._generation = self.cache.generation
        self.step: Step = self.cache.root
        self._values: list[Any] = []
        self._scalars: list[Any] = []
        self._numbers: dict[int, int] = {}  # of the inputs, by their ids
        self._watched: list[tuple[Storage, type]] = []
        # Storages by their ids: those that are written, and those whose writes cannot wait.
        self._written: set[int] = set()
        self._unwritable: set[int] = set()
        self._trace: Trace | None = None

    # Recording

    def record(self, site: Site, args: tuple[Any, ...]) -> Any:
        """Defer a call, and return its results; or else flush, and return ``NOW``."""
        if autograd_watchers:  # hooks on saved tensors, and anomaly mode, must see each operator
            self.flush()
            return NOW
        if self._generation != plans.generation:  # a setting that the traces depend on has changed
            self.flush()
            self._begin()
        key: list[Any] = [site]
        values = self._values
        for tensor in site.tensors(args):
            if type(tensor) is Pending and tensor._capture is self:
                key.append(tensor._number)
                continue
            number = self._numbers.get(id(tensor))
            if number is None and (number := self._admit(tensor)) is None:
                return self._split(site, args)
            key.append(number)
        if site.is_special and not self._may_defer(site, args, key):
            return self._split(site, args)
        try:
            step = self.step.next[tuple(key)]
        except KeyError:
            step = self._grow(site, args, tuple(key))
        if step is None:
            self.flush()
            return NOW
        for position in site.scalars:
            self._scalars.append(args[position])
        if step.sole is not None and step.count < _LONGEST:
            result = _new(Pending)
            result._impl, result._capture, result._number = step.sole, self, len(values)
            values.append(result)
            self.step = step  # last, so that Ctrl-C leaves a segment that can run
            return result
        return self._finish(step, args)

    def _finish(self, step: Step, args: tuple[Any, ...]) -> Any:
        values = self._values
        for impl in step.made:
            result = _new(Pending)
            result._impl, result._capture, result._number = impl, self, len(values)
            values.append(result)
        for position in step.site.op.schema.written:
            if type(target := args[position]) is not Pending:
                self._written.add(id(target._storage))
                target._counter[0] += 1
        self.step, returned = step, filled(step.returned, values)
        if step.count >= _LONGEST or len(self._scalars) >= _LONGEST:
            self.flush()
        return returned

    def _admit(self, tensor: Tensor) -> int | None:
        """Make a tensor an input, and return its code; or None if the segment must end first."""
        storage = tensor._storage
        if tensor._view is not None and tensor._view[0]._edge is not None:
            self._unwritable.add(id(storage))  # a write would bear on its history
        if (owner := watchers.get(id(storage))) is self:
            if id(storage) in self._written:
                return None
            self._unwritable.add(id(storage))  # two inputs share it
        else:
            if owner is not None:
                owner.flush()
            if not storage.resizable():  # something else has its memory
                self._unwritable.add(id(storage))
                size = tensor._impl.span * tensor._impl.dtype.itemsize
                if storage.device is CPU and 0 < size <= _SNAPSHOT_BYTES:
                    self._values.append(_snapshot(tensor))
                    return _code(tensor)
            self._watched.append((storage, type(storage)))
            watchers[id(storage)], storage.__class__ = self, Watched
        code, link = _code(tensor), tensor._view
        if link is None or link[1] == tensor._counter[0]:  # else grad mode may yet refuse it
            self._numbers[id(tensor)] = len(self._values)
        self._values.append(tensor)
        return code

    def _may_defer(self, site: Site, args: tuple[Any, ...], key: list[Any]) -> bool:
        """The checks that few calls need. It adds the guarded values to the key."""
        for position in site.guarded:
            key.append(repr(args[position]))
        for position in site.wide:
            if not -(1 << 63) <= args[position] < 1 << 63:
                return False
        for position in site.op.schema.written:
            target = args[position]
            if type(target) is not Pending and id(target._storage) in self._unwritable:
                return False
        return True

    def _split(self, site: Site, args: tuple[Any, ...]) -> Any:
        """End the segment, which is no graph break, and try the call in a new one."""
        was_empty = self.step.parent is None
        self.flush()
        return NOW if was_empty else self.record(site, args)

    def _grow(self, site: Site, args: tuple[Any, ...], key: tuple[Any, ...]) -> Step | None:
        parent, (line, _) = self.step, user_frame()
        is_growing = self._trace is not None and self._trace.last is parent
        if not is_growing and not self.cache.may_branch(parent, key, line):
            self.is_suspended = True
            return None
        step, codes = Step(parent, key), iter(key[1:])
        step.site, step.line, step.inputs = site, line, []

        def refer(tensor: Tensor) -> Ref:
            if (code := next(codes)) >= 0:
                return Ref(code)
            step.inputs.append((code, _plain(tensor._impl)))
            return Ref(parent.count + len(step.inputs) - 1)

        template = list(map_tensors(refer, args))
        for number, position in enumerate(site.scalars, len(self._scalars)):
            template[position] = ScalarRef(number)
        step.args = tuple(template)
        scalars = self._scalars + [args[position] for position in site.scalars]
        try:
            trace = self._trace = self._trace if is_growing else Trace.of(parent.path(), scalars)
            assert trace is not None
            step.returned = trace.run(step, scalars)
            step.made = [_plain(x._impl) for x in trace.values[parent.count + len(step.inputs) :]]
            step.count = len(trace.values)
            step.tracked = trace.tracked(step, parent.tracked)
        except Exception:  # if it is an error, the eager call raises it where the user expects
            parent.next[key] = None
            return None
        step.sole = step.made[0] if step.made and isinstance(step.returned, Ref) else None
        parent.next[key] = step
        self.cache.size += 1
        return step

    # Flushing

    def flush(self) -> None:
        """Run the segment, and begin another."""
        with lock:
            if self._is_flushing or not (self._values or self._watched or self._trace):
                return
            self._is_flushing, outer, current.capture = True, current.capture, None
            hooks, saving.stack = saving.stack, ()  # those of another thread that is flushing
            try:
                if self.step.parent is not None:
                    segment = self._values, self._scalars
                    runner = self.cache.runner(self.step, *segment, self._trace is not None)
                    cost = _profit.PER_SEGMENT + _profit.PER_VALUE * self.step.count
                    self.cache.account.add(runner.saving - cost)
                    with span("Torch-Compiled Region"):
                        runner(*segment)
            except BaseException:
                for value in self._values:
                    if type(value) is Pending:
                        value.__class__ = Failed
                raise
            finally:
                for storage, kind in self._watched:
                    watchers.pop(id(storage), None)
                    storage.__class__ = kind
                self._is_flushing, current.capture, saving.stack = False, outer, hooks
                self._begin()

    def interrupt(self, reason: str | None = None) -> None:
        """A graph break: flush, because Python needs something that is deferred."""
        if self._is_flushing:
            return
        cache, is_own = self.cache, current.capture is self and self.step.parent is not None
        self.flush()
        if is_own and (cache.fullgraph or cache.observer is not None):
            line, name = user_frame()
            reason = reason or f"`{name.strip('_')}` needs what has not been computed yet"
            if cache.fullgraph:
                raise RuntimeError(
                    f"compile: a graph break with fullgraph=True at {line}: {reason}"
                )
            cache.observer.broke(line, reason)

    def has_deferred(self, args: tuple[Any, ...]) -> bool:
        """Whether deferred work makes, reads or writes any of these."""
        return any(type(x) is Pending or id(x._storage) in watchers for x in tensors_in(args))


def _plain(impl: TensorImpl) -> TensorImpl:
    return impl.with_keys(device_types[impl.device._type].keys)


def _code(tensor: Tensor) -> int:
    if tensor._edge if tensor._view is None else edge_of(tensor):
        return _steps.TRACKED
    return _steps.INFERENCE if tensor._counter is UNVERSIONED else _steps.PLAIN
