"""An optimizer whose state is divided among the ranks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.distributed import _groups
from rushlight.distributed._coalescing import broadcast_all
from rushlight.distributed._objects import gather_object
from rushlight.optim.optimizer import Optimizer, ParamsT, StateDict, _parameters
from rushlight.tensors.tensor import Tensor
from rushlight.utils._pytree import tree_map_only

__all__ = ["ZeroRedundancyOptimizer"]


def _options(group: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if key not in ("params", "param_names")}


class ZeroRedundancyOptimizer(Optimizer):
    """Each rank updates its share of the parameters, and then sends them to the others.

    So it keeps the state of that share alone, in ``optim``, which is an ``optimizer_class`` with
    the options ``defaults``. ``parameters_as_bucket_view`` is a hint that changes nothing.
    """

    optim: Optimizer

    def __init__(
        self,
        params: ParamsT,
        optimizer_class: Callable[..., Optimizer],
        process_group: _groups.Group = None,
        parameters_as_bucket_view: bool = False,
        overlap_with_ddp: bool = False,
        **defaults: Any,
    ) -> None:
        if overlap_with_ddp:
            raise NotImplementedError("ZeroRedundancyOptimizer: overlap_with_ddp is not supported")
        self.process_group = _groups.required("ZeroRedundancyOptimizer", process_group)
        self.rank, self.world_size = self.process_group.rank(), self.process_group.size()
        self._shares: list[list[Tensor]] = [[] for _ in range(self.world_size)]
        self._own_groups: list[dict[str, Any]] = []
        self._consolidated: dict[int, Any] | None = None
        super().__init__(params, defaults)
        self.optim = optimizer_class(self._own_groups, **defaults)
        self.defaults = self.optim.defaults
        self._copy_options(self.optim, self)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Optimize more parameters. From the largest down, each goes to the rank with the least."""
        super().add_param_group(param_group)
        loads, own = [sum(x.numel() for x in share) for share in self._shares], []
        for param in sorted(param_group["params"], key=lambda param: -param.numel()):
            owner = loads.index(min(loads))
            loads[owner] += param.numel()
            self._shares[owner].append(param)
            own += [param] if owner == self.rank else []
        group = _options(param_group) | {"params": own}
        if hasattr(self, "optim"):
            self.optim.add_param_group(group)
        else:
            self._own_groups.append(group)

    @staticmethod
    def _copy_options(source: Optimizer, target: Optimizer) -> None:
        for theirs, ours in zip(source.param_groups, target.param_groups, strict=True):
            ours.update(_options(theirs))

    def step(self, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        """Update this rank's share, and receive the others. Every rank must call it."""
        self._copy_options(self, self.optim)
        self._consolidated = None
        loss = self.optim.step(*([] if closure is None else [closure]), **kwargs)
        for owner, share in enumerate(self._shares):
            broadcast_all(share, self.process_group, owner)
        self._copy_options(self.optim, self)
        return loss

    def consolidate_state_dict(self, to: int = 0) -> None:
        """Bring all the state to the host memory of one rank. Every rank must call it."""
        own = {
            number: tree_map_only(Tensor, lambda x: x.detach().cpu(), self.optim.state[param])
            for number, param in enumerate(_parameters(self))
            if param in self.optim.state
        }
        parts: list[Any] = [None] * self.world_size if to == self.rank else []
        gather_object(own, parts, group=self.process_group, group_dst=to)
        merged = {number: state for part in parts for number, state in part.items()}
        self._consolidated = dict(sorted(merged.items())) if parts else None

    def state_dict(self) -> StateDict:
        """What the plain optimizer would give, on the rank that has just consolidated it."""
        if self._consolidated is None:
            raise RuntimeError(
                f"state_dict: the state has not been consolidated on rank {self.rank}; "
                f"call consolidate_state_dict(to={self.rank}) on every rank first"
            )
        params = _parameters(self)
        self.state.update({params[number]: x for number, x in self._consolidated.items()})
        try:
            return super().state_dict()
        finally:
            self.state.clear()

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Take this rank's share of a whole state, which any number of ranks may have saved."""
        numbers = [number for group in state_dict["param_groups"] for number in group["params"]]
        super().load_state_dict(state_dict | {"state": {}})
        saved = dict(zip(_parameters(self), map(state_dict["state"].get, numbers), strict=True))
        self._copy_options(self, self.optim)
        own = {at: saved[x] for at, x in enumerate(_parameters(self.optim)) if saved[x] is not None}
        self.optim.load_state_dict(self.optim.state_dict() | {"state": own})
        self._consolidated = None
