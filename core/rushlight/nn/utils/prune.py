"""Pruning: a parameter becomes ``name_orig`` times the buffer ``name_mask`` before each forward."""

from __future__ import annotations

import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import rushlight
from rushlight.nn.modules.module import Module
from rushlight.nn.utils import _norms, _recomputed
from rushlight.nn.utils.convert_parameters import parameters_to_vector
from rushlight.ops.reductions import vector_norm
from rushlight.tensors.tensor import Tensor

__all__ = [
    *("BasePruningMethod", "CustomFromMask", "Identity", "L1Unstructured", "LnStructured"),
    *("PruningContainer", "RandomStructured", "RandomUnstructured", "custom_from_mask"),
    *("global_unstructured", "identity", "is_pruned", "l1_unstructured", "ln_structured"),
    *("random_structured", "random_unstructured", "remove"),
]

_Module = TypeVar("_Module", bound=Module)


class BasePruningMethod(ABC):
    """A way to choose a mask, and the hook that applies it.

    ``PRUNING_TYPE`` says what ``compute_mask`` is shown of a tensor that was pruned before: the
    elements that are left ("unstructured"), the slices along ``dim`` ("structured"), or all
    ("global").
    """

    PRUNING_TYPE: str
    _tensor_name: str

    @abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """``default_mask``, with more zeros where the scores ``t`` call for them."""

    def apply_mask(self, module: Module) -> Tensor:
        original: Tensor = getattr(module, f"{self._tensor_name}_orig")
        mask: Tensor = getattr(module, f"{self._tensor_name}_mask")
        return original * mask.to(original.dtype)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    @classmethod
    def apply(
        cls,
        module: Module,
        name: str,
        *args: Any,
        importance_scores: Tensor | None = None,
        **kwargs: Any,
    ) -> BasePruningMethod:
        """Prune a parameter, further if it is pruned already, with ``cls(*args, **kwargs)``."""
        method: BasePruningMethod = cls(*args, **kwargs)
        method._tensor_name = name
        key = _recomputed.find(module, BasePruningMethod, name, "_tensor_name")
        if key is None:
            weight = _norms.weight_of(module, name)
            if name not in module._parameters:
                raise TypeError(f"prune: {name!r} is not a parameter of {type(module).__name__}")
            mask = rushlight.ones_like(weight)
        else:
            earlier: Any = module._forward_pre_hooks[key]
            weight, mask = earlier.apply_mask(module), getattr(module, f"{name}_mask").clone()
            steps = earlier if isinstance(earlier, PruningContainer) else [earlier]
            method = PruningContainer(*steps, method)
        mask = method.compute_mask(_scores(weight, importance_scores), default_mask=mask)
        module.register_buffer(f"{name}_mask", mask)
        if key is None:
            setattr(module, f"{name}_orig", weight)
            delattr(module, name)
        else:
            del module._forward_pre_hooks[key]
        method(module, ())
        module.register_forward_pre_hook(method)
        return method

    def prune(
        self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None
    ) -> Tensor:
        """A pruned copy of any tensor."""
        mask = rushlight.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(_scores(t, importance_scores), default_mask=mask)

    def remove(self, module: Module) -> None:
        """Write the zeros into the parameter, and give it its name back."""
        name = self._tensor_name
        original = getattr(module, f"{name}_orig")
        original.data = self.apply_mask(module)
        delattr(module, f"{name}_orig")
        delattr(module, f"{name}_mask")
        setattr(module, name, original)


def _check_shape(what: str, given: Tensor, tensor: Tensor) -> None:
    if given.shape != tensor.shape:
        raise AssertionError(
            f"prune: {what} must have shape {tuple(tensor.shape)}, got {tuple(given.shape)}"
        )


def _scores(tensor: Tensor, given: Tensor | None) -> Tensor:
    scores = tensor if given is None else given
    _check_shape("importance_scores", scores, tensor)
    return scores.detach()


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, in order. The last one chooses the next mask."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"expected a pruning method, got {type(method).__name__}")
        name = vars(self).setdefault("_tensor_name", method._tensor_name)
        if method._tensor_name != name:
            raise ValueError(f"these methods prune {name!r}, and not {method._tensor_name!r}")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return _prune_further(self[-1], t, default_mask)


def _prune_further(method: Any, scores: Tensor, mask: Tensor) -> Tensor:
    left: Any = ...
    if method.PRUNING_TYPE == "unstructured":
        left = mask == 1
    elif method.PRUNING_TYPE == "structured":
        kept = _norms.as_matrix(mask, method.dim).any(1)
        left = (*[slice(None)] * (method.dim % mask.ndim), kept)
    elif method.PRUNING_TYPE != "global":
        raise ValueError(f"prune: unknown PRUNING_TYPE {method.PRUNING_TYPE!r}")
    result = mask.to(scores.dtype, copy=True)
    result[left] = method.compute_mask(scores[left], default_mask=mask[left]).to(result.dtype)
    return result


class Identity(BasePruningMethod):
    """Prunes nothing, but sets up the mask."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class CustomFromMask(BasePruningMethod):
    """Prunes where a given mask is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        _check_shape("the mask", self.mask, default_mask)
        return default_mask * self.mask.to(default_mask.dtype)


class _Lowest(BasePruningMethod):
    """Prunes the elements or slices that rank lowest: a number of them, or a fraction."""

    PRUNING_TYPE = "unstructured"
    amount: Any

    def __init__(self, amount: float) -> None:
        if not isinstance(amount, numbers.Real):
            raise TypeError(f"prune: amount must be a number, got {type(amount).__name__}")
        if not (amount >= 0 and (amount <= 1 or isinstance(amount, numbers.Integral))):
            raise ValueError(f"prune: amount must be a count or a fraction, got {amount}")
        self.amount = amount

    @abstractmethod
    def _ranks(self, t: Tensor) -> Tensor:
        """A number for each element or slice, shaped to broadcast."""

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        ranks, amount = self._ranks(t), self.amount
        total = ranks.numel()
        count = int(amount) if isinstance(amount, numbers.Integral) else round(amount * total)
        if count > total:
            raise ValueError(f"prune: cannot prune {count} out of {total}")
        lowest = ranks.flatten().argsort(stable=True)[:count]
        return default_mask * default_mask.new_ones(total).index_fill_(0, lowest, 0).view_as(ranks)


class RandomUnstructured(_Lowest):
    """Prunes elements at random."""

    def _ranks(self, t: Tensor) -> Tensor:
        return rushlight.rand(t.shape, device=t.device)


class L1Unstructured(_Lowest):
    """Prunes the elements that are nearest to zero."""

    def _ranks(self, t: Tensor) -> Tensor:
        return t.abs()


class _LowestSlices(_Lowest):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    @abstractmethod
    def _row_ranks(self, matrix: Tensor) -> Tensor: ...

    def _ranks(self, t: Tensor) -> Tensor:
        if t.ndim < 2:
            raise ValueError(f"prune: slices need 2 or more dimensions, got shape {tuple(t.shape)}")
        return _norms.along(self._row_ranks(_norms.as_matrix(t, self.dim)), self.dim, t.ndim)


class RandomStructured(_LowestSlices):
    """Prunes whole slices along ``dim`` at random."""

    def _row_ranks(self, matrix: Tensor) -> Tensor:
        return rushlight.rand(len(matrix), device=matrix.device)


class LnStructured(_LowestSlices):
    """Prunes the slices along ``dim`` whose norms of order ``n`` are least."""

    def __init__(self, amount: float, n: float | str, dim: int = -1) -> None:
        super().__init__(amount, dim)
        self.n = n

    def _row_ranks(self, matrix: Tensor) -> Tensor:
        return vector_norm(matrix, 2 if self.n == "fro" else float(self.n), 1)


def identity(module: _Module, name: str) -> _Module:
    """Give a parameter a mask of ones, as before loading a pruned state."""
    Identity.apply(module, name)
    return module


def custom_from_mask(module: _Module, name: str, mask: Tensor) -> _Module:
    """Prune where ``mask`` is zero."""
    CustomFromMask.apply(module, name, mask)
    return module


def random_unstructured(module: _Module, name: str, amount: float) -> _Module:
    """Prune a number, or a fraction, of the remaining elements at random."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(
    module: _Module, name: str, amount: float, importance_scores: Tensor | None = None
) -> _Module:
    """Prune the remaining elements whose values, or scores, are nearest to zero."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: _Module, name: str, amount: float, dim: int) -> _Module:
    """Prune a number, or a fraction, of the remaining slices along ``dim`` at random."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: _Module,
    name: str,
    amount: float,
    n: float | str,
    dim: int,
    importance_scores: Tensor | None = None,
) -> _Module:
    """Prune the remaining slices along ``dim`` whose norms of order ``n`` are least."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: dict[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prune several parameters, each given as ``(module, name)``, as if they were one."""
    method, targets, given = pruning_method(**kwargs), list(parameters), importance_scores or {}
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured: {pruning_method.__name__} is {method.PRUNING_TYPE}")
    scores = [_scores(getattr(owner, name), given.get((owner, name))) for owner, name in targets]
    masks = [
        getattr(owner, f"{name}_mask", rushlight.ones_like(score))
        for (owner, name), score in zip(targets, scores, strict=True)
    ]
    mask = _prune_further(method, parameters_to_vector(scores), parameters_to_vector(masks))
    parts = mask.split([score.numel() for score in scores])
    for (owner, name), part, score in zip(targets, parts, scores, strict=True):
        custom_from_mask(owner, name, part.view_as(score))


def remove(module: _Module, name: str) -> _Module:
    """Make the pruning permanent, leaving a plain parameter."""
    _recomputed.remove(module, BasePruningMethod, name, "_tensor_name")
    return module


def is_pruned(module: Module) -> bool:
    """Whether this module, or any below it, has a pruned parameter."""
    hooks = (hook for each in module.modules() for hook in each._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)
