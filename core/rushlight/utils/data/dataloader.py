"""The loader, and its iterators: one that fetches batches itself, and one that has workers."""

from __future__ import annotations

import collections
import importlib
import itertools
import multiprocessing
import os
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.context import BaseContext
from typing import Any, Generic, NoReturn, Self, TypeVar, cast

from rushlight import Generator
from rushlight.dispatch.profiling import span
from rushlight.utils.data._utils.collate import _pinned, default_collate, default_convert
from rushlight.utils.data._utils.fetch import _DatasetKind
from rushlight.utils.data._utils.pool import Pool
from rushlight.utils.data._utils.transport import decode
from rushlight.utils.data._utils.worker import Failure, Job, Signal, get_worker_info
from rushlight.utils.data.dataset import Dataset, IterableDataset
from rushlight.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    _batch_count,
    _draw_seed,
)

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_T_co = TypeVar("_T_co", covariant=True)
_collate_fn_t = Callable[[Any], Any]
_worker_init_fn_t = Callable[[int], None]

# The samplers are built from these, so a later change would have no effect.
_FIXED = ("batch_size", "batch_sampler", "sampler", "drop_last", "dataset", "persistent_workers")


class _InfiniteConstantSampler(Sampler[None]):
    """Stands in for the sampler of an iterable dataset, which has no indices."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


def _exclude(reason: str, **given: object) -> None:
    if names := [name for name, is_given in given.items() if is_given]:
        raise ValueError(f"DataLoader: {' and '.join(names)} cannot be used with {reason}")


class DataLoader(Generic[_T_co]):
    """Batches of a dataset's samples, fetched in this process or ahead of time by workers."""

    __initialized = False

    def __init__(
        self,
        dataset: Dataset[_T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: _collate_fn_t | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: _worker_init_fn_t | None = None,
        multiprocessing_context: BaseContext | str | None = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        for name, value in {"num_workers": num_workers, "timeout": timeout}.items():
            if value < 0:
                raise ValueError(f"DataLoader: {name} must not be negative, got {value}")
        if not num_workers:
            _exclude(
                "num_workers=0",
                prefetch_factor=prefetch_factor is not None,
                persistent_workers=persistent_workers,
            )
        elif prefetch_factor is None:
            prefetch_factor = 2
        elif prefetch_factor < 1:
            raise ValueError(f"DataLoader: prefetch_factor must be above 0, got {prefetch_factor}")

        order = {"shuffle": shuffle, "sampler": sampler is not None}
        if iterable := isinstance(dataset, IterableDataset):
            _exclude("an IterableDataset", **order, batch_sampler=batch_sampler is not None)
        if batch_sampler is not None:
            _exclude("batch_sampler", **order, batch_size=batch_size != 1, drop_last=drop_last)
            batch_size = None
        elif batch_size is None:
            _exclude("batch_size=None", drop_last=drop_last)

        self.dataset = cast(Any, dataset)
        if sampler is not None:
            _exclude("sampler", shuffle=shuffle)
        elif iterable:
            sampler = _InfiniteConstantSampler()
        elif shuffle:
            sampler = RandomSampler(self.dataset, generator=generator)
        else:
            sampler = SequentialSampler(self.dataset)
        if batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if collate_fn is None:
            collate_fn = default_convert if batch_sampler is None else default_collate

        self.batch_size, self.drop_last, self.collate_fn = batch_size, drop_last, collate_fn
        self.sampler, self.batch_sampler, self.generator = sampler, batch_sampler, generator
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.num_workers, self.prefetch_factor = num_workers, prefetch_factor
        self.timeout, self.in_order = timeout, in_order
        self.worker_init_fn, self.persistent_workers = worker_init_fn, persistent_workers
        self.multiprocessing_context = multiprocessing_context
        self._dataset_kind = _DatasetKind.Iterable if iterable else _DatasetKind.Map
        self._IterableDataset_len_called: int | None = None
        self._iterator: _BaseDataLoaderIter | None = None
        self.__initialized = True
        self.check_worker_number_rationality()

    def __setattr__(self, attr: str, val: Any) -> None:
        if self.__initialized and attr in _FIXED:
            raise ValueError(f"{type(self).__name__}: {attr} cannot be changed; make a new loader")
        super().__setattr__(attr, val)

    @property
    def multiprocessing_context(self) -> Any:
        """What starts the workers. It may be set by name: fork, spawn or forkserver."""
        return self.__multiprocessing_context

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        if not self.num_workers:
            _exclude("num_workers=0", multiprocessing_context=context is not None)
        methods = multiprocessing.get_all_start_methods()
        if context in methods:
            context = multiprocessing.get_context(context)
        if not isinstance(context, BaseContext | None):
            raise (ValueError if isinstance(context, str) else TypeError)(
                f"DataLoader: multiprocessing_context must be a context or one of {methods}, "
                f"got {context!r}"
            )
        self.__multiprocessing_context = context

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.batch_sampler if self._auto_collation else self.sampler

    def _get_iterator(self) -> _BaseDataLoaderIter:
        if self.num_workers:
            return _MultiProcessingDataLoaderIter(self)
        return _SingleProcessDataLoaderIter(self)

    def __iter__(self) -> _BaseDataLoaderIter:
        if not (self.persistent_workers and self.num_workers):
            return self._get_iterator()
        if self._iterator is None:
            self._iterator = self._get_iterator()
        else:
            self._iterator._reset(self)
        return self._iterator

    def __len__(self) -> int:
        if self._dataset_kind == _DatasetKind.Map:
            return len(self._index_sampler)
        self._IterableDataset_len_called = len(self.dataset)
        return _batch_count(self._IterableDataset_len_called, self.batch_size or 1, self.drop_last)

    def check_worker_number_rationality(self) -> None:
        """Warn if there are more workers than cores to run them."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        if cores and self.num_workers > cores:
            warnings.warn(
                f"DataLoader: {self.num_workers} workers will share {cores} cores; "
                "fewer may be faster",
                stacklevel=3,
            )


def _will_pin(loader: DataLoader[Any]) -> bool:
    if not loader.pin_memory:
        return False
    if loader.pin_memory_device:
        warnings.warn("DataLoader: pin_memory_device is deprecated and has no effect", stacklevel=2)
    if importlib.import_module("rushlight.accelerator").is_available():
        return True
    warnings.warn("DataLoader: pin_memory has no effect without an accelerator", stacklevel=2)
    return False


class _BaseDataLoaderIter:
    """One pass over a loader. ``_reset`` begins another."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._dataset, self._index_sampler = loader.dataset, loader._index_sampler
        self._pin_memory = _will_pin(loader)
        # Drawn with no workers too, so that their number does not change later random numbers.
        self._base_seed = _draw_seed(loader.generator)
        options = loader._auto_collation, loader.collate_fn, loader.drop_last
        self._job = Job(loader._dataset_kind, loader.dataset, *options, loader.worker_init_fn)
        self._reset(loader, first_iter=True)

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        self._sampler_iter = iter(self._index_sampler)
        self._num_yielded = 0
        self._IterableDataset_len_called = loader._IterableDataset_len_called

    def _next_index(self) -> Any:
        return next(self._sampler_iter)

    def _next_data(self) -> Any:
        raise NotImplementedError

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with span("enumerate(DataLoader)"):
            batch = self._next_data()
        if self._num_yielded == self._IterableDataset_len_called:
            warnings.warn(
                f"DataLoader: {type(self._dataset).__name__} has given more than its length, "
                f"{self._num_yielded}; with workers, each must yield only its own share",
                stacklevel=2,
            )
        self._num_yielded += 1
        return _pinned(batch) if self._pin_memory else batch

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __getstate__(self) -> NoReturn:
        raise NotImplementedError("a DataLoader's iterator cannot be pickled")


class _SingleProcessDataLoaderIter(_BaseDataLoaderIter):
    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        if loader.timeout:
            raise AssertionError("DataLoader: timeout cannot be used with num_workers=0")
        super()._reset(loader, first_iter)
        self._dataset_fetcher = self._job.fetcher()

    def _next_data(self) -> Any:
        return self._dataset_fetcher.fetch(self._next_index())


class _MultiProcessingDataLoaderIter(_BaseDataLoaderIter):
    """Keeps ``prefetch_factor`` tasks with each worker, and gives it another for each reply.

    A worker replies in the order of its tasks, so a queue of worker numbers orders the batches.
    """

    _pool: Pool
    _awaited: collections.deque[int]

    def __init__(self, loader: DataLoader[Any]) -> None:
        # Two threads would each read a part of one message. By process: a fork may inherit it held.
        self._turns: dict[int, threading.RLock] = collections.defaultdict(threading.RLock)
        super().__init__(loader)

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        with self._turns[os.getpid()]:
            super()._reset(loader, first_iter)
            self._begin(loader, first_iter)

    def _begin(self, loader: DataLoader[Any], first_iter: bool) -> None:
        self._in_order, self._persistent_workers = loader.in_order, loader.persistent_workers
        if first_iter or not self._pool.is_running():
            if not first_iter:  # the new workers must not repeat the random numbers of the old
                self._base_seed = _draw_seed(loader.generator)
            self._pool, self._awaited = Pool(loader.timeout), collections.deque()
            context = loader.multiprocessing_context or multiprocessing.get_context()
            self._pool.start(context, loader.num_workers, self._job, self._base_seed)
        self._workers = self._pool.processes
        with self._pool.stopping_on_error():
            while self._awaited:  # left from a pass that ended early
                self._pool.receive(self._awaited.popleft())
            for worker in range(len(self._workers)):
                self._pool.send(worker, Signal.BEGIN)
            for worker in list(range(len(self._workers))) * (loader.prefetch_factor or 2):
                self._assign(worker)

    def _assign(self, worker: int) -> None:
        try:
            index = self._next_index()
        except StopIteration:
            return
        self._pool.send(worker, index)
        self._awaited.append(worker)

    def _next_data(self) -> Any:
        while self._awaited or self._pool.error:
            with self._pool.stopping_on_error():
                worker = self._awaited[0] if self._in_order else self._pool.ready(self._awaited)
                message = self._pool.receive(worker)
                self._awaited.remove(worker)
                try:
                    reply = decode(message)
                except Exception as error:
                    reply = Failure(
                        error, f"while unpickling a batch of DataLoader worker {worker}"
                    )
                if reply is Signal.END:
                    continue
                self._assign(worker)
            if isinstance(reply, Failure):
                raise reply.exception()
            return reply
        if not self._persistent_workers:
            self._shutdown_workers()
        raise StopIteration

    def __next__(self) -> Any:
        try:
            with self._turns[os.getpid()]:
                return super().__next__()
        except BaseException as error:
            # Workers live as long as their iterator, which a kept traceback must not hold on to.
            traceback.clear_frames(error.__traceback__)
            del self
            raise

    def _shutdown_workers(self) -> None:
        self._awaited.clear()
        self._pool.stop()
