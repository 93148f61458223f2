"""The thread pool, generated as native code so that a fork and join never touches Python.

A job is a number of tasks. Each thread starts on its own run of them, which keeps its share of a
tensor in its own cache from one kernel to the next, and then takes what the others have left. The
caller works too, so a sleeping worker delays nothing, and a caller that finds the pool taken runs
its whole job alone. No result depends on which thread ran a task.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rushlight_cpu_llvm.builder import Builder, Module, Variable
from rushlight_cpu_llvm.values import BOOL, I32, I64, POINTER, Pointer, Value

MAX_THREADS = 256
OUT_OF_MEMORY = 1 << 62  # a status bit of the pool's own; the lower ones are the kernels'

# A job is an array of these words.
FUNCTION, ARGUMENTS, PARAMETERS, TASKS, SCRATCH_BYTES, JOB_WORDS = range(6)

_FIELDS = (
    *("threads", "started", "taken", "generation", "open", "inside", "sleepers", "status"),
    *("job", "sharers", "scratch_key", "mutex", "wake", "resized", "cursors"),
)
_LINE = 16  # words between fields: a cache line each, and room for any pthread type
_SPINS, _YIELDS = 256, 150  # about a millisecond of waiting before a worker sleeps
_RUSAGE_THREAD, _PREEMPTIONS = 1, 17  # the latter is the word of ru_nivcsw


def define(module: Module) -> None:
    """Add ``run(job) -> status``, ``resize(threads)`` and ``reset()`` to the module."""
    module.data("pool", 8 * _LINE * (len(_FIELDS) + MAX_THREADS))
    for part in (_scratch, _run_task, _drain, _worker, _run, _resize, _reset):
        part(module)


def _field(b: Builder, name: str) -> Pointer:
    return b.symbol("pool", I64) + _LINE * _FIELDS.index(name)


@contextmanager
def _locked(b: Builder) -> Iterator[None]:
    b.call("pthread_mutex_lock", I32, _field(b, "mutex"))
    yield
    b.call("pthread_mutex_unlock", I32, _field(b, "mutex"))


def _relax(b: Builder, spins: Variable) -> None:
    """One turn of a busy wait, giving the core away now and then in case it is wanted."""
    if b.target.architecture == "x86_64":
        b.call("llvm.x86.sse2.pause", None)
    else:
        b.call("llvm.aarch64.hint", None, b.constant(1, I32))
    spins.set(spins.get() + 1)
    with b.when((spins.get() % _SPINS).eq(0)):
        b.call("sched_yield", I32)


def _spin_while(b: Builder, idle: Callable[[], Value]) -> None:
    """Wait busily for a while, but not once another thread has turned out to want the core.

    To the system a spinning thread looks like work, so it would leave two processes' main threads
    on one core and their idle workers on another.
    """
    spins, first = Variable(b.constant(0, I64)), Variable(b.constant(0, I64))
    usage = b.array(I64, 18)  # a struct rusage
    usage[_PREEMPTIONS] = 0  # as it stays on a system that does not count them by thread
    with b.repeat(lambda: idle() & (spins.get() < _SPINS * _YIELDS)):
        _relax(b, spins)
        with b.when((spins.get() % _SPINS).eq(_SPINS // 2)):
            b.call("getrusage", I32, b.constant(_RUSAGE_THREAD, I32), usage)
            first.set(b.select(spins.get() < _SPINS, usage[_PREEMPTIONS], first.get()))
            spins.set(b.select(usage[_PREEMPTIONS].eq(first.get()), spins.get(), _SPINS * _YIELDS))


def _scratch(module: Module) -> None:
    """This thread's own memory, 64-byte aligned and grown on demand; zero if that fails."""
    with module.function("scratch", I64, I64) as b:
        (size,) = b.arguments
        key = _field(b, "scratch_key")[0]
        block = b.call("pthread_getspecific", I64, key)
        with b.when(block.ne(0)), b.when(Pointer(block, I64)[0] >= size):
            b.give((block + 128) & -64)
        b.call("free", None, block)
        block = b.call("malloc", I64, size + 128)
        b.call("pthread_setspecific", I32, key, block)
        with b.when(block.eq(0)):
            b.give(0)
        Pointer(block, I64)[0] = size
        b.give((block + 128) & -64)


def _run_task(module: Module) -> None:
    with module.function("run_task", I64, POINTER, I64) as b:
        job, index = Pointer(b.arguments[0], I64), b.arguments[1]
        scratch = Variable(b.constant(0, I64))
        with b.when(job[SCRATCH_BYTES] > 0):
            scratch.set(b.call("scratch", I64, job[SCRATCH_BYTES]))
            with b.when(scratch.get().eq(0)):
                b.give(OUT_OF_MEMORY)
        b.give(b.call(job[FUNCTION], I64, job[ARGUMENTS], job[PARAMETERS], index, scratch.get()))


def _first_task(job: Pointer, sharer: Value, sharers: Value) -> Value:
    return job[TASKS] * sharer // sharers


def _drain(module: Module) -> None:
    with module.function("drain", None, I64) as b:
        (thread,) = b.arguments
        job, sharers = Pointer(_field(b, "job")[0], I64), _field(b, "sharers")[0]
        with b.loop(0, sharers) as step:
            owner = (thread + step) % sharers
            cursor, end = _field(b, "cursors") + owner * _LINE, _first_task(job, owner + 1, sharers)
            task = Variable(cursor.atomic("add", 1))
            with b.repeat(lambda: task.get() < end):
                status = b.call("run_task", I64, job, task.get())
                with b.when(status.ne(0)):
                    _field(b, "status").atomic("or", status)
                task.set(cursor.atomic("add", 1))


def _worker(module: Module) -> None:
    with module.function("worker", I64, I64) as b:
        (thread,) = b.arguments
        generation, mutex = _field(b, "generation"), _field(b, "mutex")
        seen = Variable(b.constant(0, I64))

        def idle() -> Value:
            return generation.atomic_load().eq(seen.get())

        def surplus() -> Value:
            return thread >= _field(b, "threads").atomic_load()

        with b.repeat(lambda: b.constant(True, BOOL)):
            _spin_while(b, idle)
            with b.when(idle()), _locked(b):
                _field(b, "sleepers").atomic("add", 1)
                with b.repeat(idle):
                    b.call("pthread_cond_wait", I32, _field(b, "wake"), mutex)
                _field(b, "sleepers").atomic("sub", 1)
            with b.when(surplus()), _locked(b), b.repeat(surplus):
                b.call("pthread_cond_wait", I32, _field(b, "resized"), mutex)
            seen.set(generation.atomic_load())
            # The job lives on the caller's stack, and the caller waits for all who are inside.
            _field(b, "inside").atomic("add", 1)
            with b.when(_field(b, "open").atomic_load().ne(0)):
                b.call("drain", None, thread)
            _field(b, "inside").atomic("sub", 1)


def _start_workers(b: Builder, threads: Value) -> None:
    started, handle = _field(b, "started"), b.array(I64, 1)
    with b.loop(started[0] + 1, threads) as thread:
        # If the system refuses a thread, the others take its tasks.
        b.call("pthread_create", I32, handle, 0, b.symbol("worker", I64), thread)
        started[0] = thread


def _run(module: Module) -> None:
    with module.function("run", I64, POINTER) as b:
        job = Pointer(b.arguments[0], I64)
        sharers = b.minimum(job[TASKS], _field(b, "threads").atomic_load())
        with b.when(sharers > 1), b.when(_field(b, "taken").atomic("xchg", 1).eq(0)):
            _start_workers(b, sharers)
            _field(b, "job")[0], _field(b, "sharers")[0] = job.to_integer(), sharers
            _field(b, "status")[0] = 0
            with b.loop(0, sharers) as sharer:
                _field(b, "cursors")[sharer * _LINE] = _first_task(job, sharer, sharers)
            _field(b, "open").atomic("xchg", 1)
            _field(b, "generation").atomic("add", 1)
            with b.when(_field(b, "sleepers").atomic_load() > 0), _locked(b):
                b.call("pthread_cond_broadcast", I32, _field(b, "wake"))
            b.call("drain", None, 0)
            _field(b, "open").atomic("xchg", 0)
            spins = Variable(b.constant(0, I64))
            with b.repeat(lambda: _field(b, "inside").atomic_load().ne(0)):
                _relax(b, spins)
            shared_status = _field(b, "status").atomic_load()
            _field(b, "taken").atomic("xchg", 0)
            b.give(shared_status)
        status = Variable(b.constant(0, I64))
        with b.loop(0, job[TASKS]) as task:
            status.set(status.get() | b.call("run_task", I64, job, task))
        b.give(status.get())


def _resize(module: Module) -> None:
    with module.function("resize", None, I64) as b, _locked(b):
        _field(b, "threads").atomic("xchg", b.arguments[0])
        b.call("pthread_cond_broadcast", I32, _field(b, "resized"))


def _reset(module: Module) -> None:
    """Set up a pool with no workers: at the start, and in the child of a fork."""
    with module.function("reset", None) as b:
        with b.when(_field(b, "threads")[0].eq(0)):
            b.call("pthread_key_create", I32, _field(b, "scratch_key"), b.symbol("free", I64))
            _field(b, "threads")[0] = 1
        for name in ("started", "taken", "open", "inside", "sleepers"):
            _field(b, name)[0] = 0
        b.call("pthread_mutex_init", I32, _field(b, "mutex"), 0)
        for name in ("wake", "resized"):
            b.call("pthread_cond_init", I32, _field(b, name), 0)
