"""The sampler that gives each of several processes its own share of a dataset."""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Iterator
from typing import Any, TypeVar

from rushlight import Generator
from rushlight.utils.data.sampler import Sampler, _batch_count, _permutation

__all__ = ["DistributedSampler"]

_T_co = TypeVar("_T_co", covariant=True)


def _process_group() -> Any:
    distributed = importlib.import_module("rushlight.distributed")
    if not distributed.is_initialized():
        raise (ValueError if distributed.is_available() else RuntimeError)(
            "DistributedSampler: call init_process_group first, or give num_replicas and rank"
        )
    return distributed


class DistributedSampler(Sampler[_T_co]):
    """Every ``num_replicas``-th index of an order that all ranks agree on.

    The shares are made equal by repeating the first indices, or with ``drop_last`` by leaving out
    the last.
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = (
            _process_group().get_world_size() if num_replicas is None else num_replicas
        )
        self.rank = _process_group().get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(
                f"DistributedSampler: there is no rank {self.rank} "
                f"among {self.num_replicas} replicas"
            )
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.epoch = 0
        self.num_samples = _batch_count(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def __iter__(self) -> Iterator[Any]:
        length, generator = len(self.dataset), Generator().manual_seed(self.seed + self.epoch)
        order = _permutation(length, generator) if self.shuffle else range(length)
        share = self.rank, self.total_size, self.num_replicas
        return iter(list(itertools.islice(itertools.cycle(order), *share)))

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffle. Call it before each epoch, or all will have the same order."""
        self.epoch = epoch
