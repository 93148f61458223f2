"""From a sampler's indices to a collated batch, in whichever process holds the dataset."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any


def samples_at(dataset: Any, indices: Sequence[Any]) -> Any:
    """The samples at these indices, in one call if the dataset offers that."""
    if callable(getitems := getattr(dataset, "__getitems__", None)):
        return getitems(indices)
    return [dataset[index] for index in indices]


class _MapDatasetFetcher:
    def __init__(
        self, dataset: Any, auto_collation: bool, collate_fn: Callable[[Any], Any], drop_last: bool
    ) -> None:
        self.dataset, self.auto_collation = dataset, auto_collation
        self.collate_fn, self.drop_last = collate_fn, drop_last

    def fetch(self, index: Any) -> Any:
        batched = self.auto_collation
        return self.collate_fn(samples_at(self.dataset, index) if batched else self.dataset[index])


class _IterableDatasetFetcher(_MapDatasetFetcher):
    """Takes as many samples as there are indices, and raises StopIteration at the end."""

    def __init__(self, dataset: Any, *options: Any) -> None:
        super().__init__(dataset, *options)
        self.dataset_iter, self.ended = iter(dataset), False

    def fetch(self, index: Any) -> Any:
        wanted = len(index) if self.auto_collation else 1
        # islice would call iter() again, which rewinds a dataset that is its own iterator.
        stream = map(next, itertools.repeat(self.dataset_iter, 0 if self.ended else wanted))
        samples = list(stream)
        self.ended = len(samples) < wanted
        if not samples or (self.ended and self.drop_last):
            raise StopIteration
        return self.collate_fn(samples if self.auto_collation else samples[0])


class _DatasetKind:
    Map, Iterable = 0, 1

    @staticmethod
    def create_fetcher(kind: int, dataset: Any, *options: Any) -> _MapDatasetFetcher:
        return (_MapDatasetFetcher, _IterableDatasetFetcher)[kind](dataset, *options)
