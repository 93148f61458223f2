"""Samplers: the orders in which a loader visits a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import rushlight
from rushlight import Generator, Tensor

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]

_T_co = TypeVar("_T_co", covariant=True)
_DRAWS = 1024  # at a time, since num_samples may be a stand-in for infinity


# Indices are drawn on the CPU, whatever the default device is.
def _permutation(length: int, generator: Generator | None) -> list[int]:
    return list(rushlight.randperm(length, generator=generator, device="cpu").tolist())


def _integers(high: int, count: int, generator: Generator | None) -> list[int]:
    return list(rushlight.randint(high, (count,), generator=generator, device="cpu").tolist())


def _draw_seed(generator: Generator | None) -> int:
    return _integers(1 << 62, 1, generator)[0]


def _check_count(owner: object, name: str, value: object) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{type(owner).__name__}: {name} must be an int above 0, got {value!r}")


def _check_flag(owner: object, name: str, value: object, kind: type[Exception]) -> None:
    if not isinstance(value, bool):
        raise kind(f"{type(owner).__name__}: {name} must be True or False, got {value!r}")


class Sampler(Generic[_T_co]):
    """An iterable of indices, or of lists of them. A subclass defines ``__iter__``."""

    def __iter__(self) -> Iterator[_T_co]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequentialSampler(Sampler[int]):
    """Each index in turn."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Random indices. Without ``replacement``, none comes again until all have come."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement = data_source, replacement
        self._num_samples, self.generator = num_samples, generator
        _check_flag(self, "replacement", replacement, TypeError)
        _check_count(self, "num_samples (by default the dataset's length)", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        length, left = len(self.data_source), self.num_samples
        if left and not length:
            raise ValueError(f"RandomSampler: cannot draw {left} samples from an empty dataset")
        # A stream of its own, so that the order does not depend on what training draws meanwhile.
        generator = self.generator or Generator().manual_seed(_draw_seed(None))
        while left:
            if self.replacement:
                drawn = _integers(length, min(left, _DRAWS), generator)
            else:
                drawn = _permutation(length, generator)[:left]
            left -= len(drawn)
            yield from drawn

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        for position in _permutation(len(self.indices), self.generator):
            yield self.indices[position]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Random indices, each as likely as its share of the weights."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        _check_count(self, "num_samples", num_samples)
        _check_flag(self, "replacement", replacement, ValueError)
        self.weights = rushlight.as_tensor(weights, device="cpu", dtype=rushlight.float64)
        if self.weights.ndim != 1:
            raise ValueError(
                f"WeightedRandomSampler: expected 1-D weights, got {tuple(self.weights.shape)}"
            )
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        yield from rushlight.multinomial(
            self.weights, self.num_samples, self.replacement, generator=self.generator
        ).tolist()

    def __len__(self) -> int:
        return self.num_samples


def _batch_count(samples: int, batch_size: int, drop_last: bool) -> int:
    return samples // batch_size if drop_last else -(-samples // batch_size)


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists of ``batch_size``."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        _check_count(self, "batch_size", batch_size)
        _check_flag(self, "drop_last", drop_last, ValueError)
        self.sampler: Any = sampler
        self.batch_size, self.drop_last = batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        indices = iter(self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        return _batch_count(len(self.sampler), self.batch_size, self.drop_last)
