"""How a tensor would lie across ranks. Libraries make these as they are imported."""

from dataclasses import dataclass

__all__ = ["Partial", "Placement", "Replicate", "Shard", "_StridedShard"]


@dataclass(frozen=True)
class Placement:
    """Only a description: the ``DTensor`` that would take it is refused."""


@dataclass(frozen=True)
class Replicate(Placement):
    """Each rank has all of it."""


@dataclass(frozen=True)
class Partial(Placement):
    """Each rank has a term of it."""

    reduce_op: str = "sum"


@dataclass(frozen=True)
class Shard(Placement):
    """Each rank has a slice along ``dim``."""

    dim: int


@dataclass(frozen=True)
class _StridedShard(Placement):
    dim: int
    split_factor: int
