"""Modules as functions of their tensors, which is how the transforms take them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import rushlight
from rushlight.tensors.tensor import Tensor

if TYPE_CHECKING:
    from rushlight.nn import Module


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: dict[str, Any] | Sequence[dict[str, Any]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call a module with the given tensors, by path, in place of its own.

    With ``tie_weights``, a tied tensor is replaced under all its paths. With ``strict``, every
    tensor must be given, and no other.
    """
    given = parameter_and_buffer_dicts
    if not isinstance(given, dict):
        if not (isinstance(given, Sequence) and all(isinstance(each, dict) for each in given)):
            raise ValueError("functional_call: the tensors must be in a dict, or a list of dicts")
        counts = Counter(key for each in given for key in each)
        if repeated := [key for key, count in counts.items() if count > 1]:
            raise ValueError(f"functional_call: {', '.join(repeated)} given more than once")
        given = {key: value for each in given for key, value in each.items()}
    call = rushlight.nn.utils.stateless._functional_call
    return call(module, given, args, kwargs, tie_weights=tie_weights, strict=strict)


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of models of one kind, stacked for ``vmap`` to map over."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: expected models of one class, all in one mode")
    parameters = _stacked(model.named_parameters() for model in models)
    return parameters, _stacked(model.named_buffers() for model in models)


def _stacked(listings: Iterable[Iterable[tuple[str, Tensor]]]) -> dict[str, Tensor]:
    states, result = list(map(dict, listings)), {}
    for path, first in states[0].items():
        tensors = [state[path] for state in states]
        if any(tensor.requires_grad != first.requires_grad for tensor in tensors):
            raise RuntimeError(f"stack_module_state: {path} is frozen in only some of the models")
        result[path] = rushlight.stack(tensors).detach().requires_grad_(first.requires_grad)
    return result


def replace_all_batch_norm_modules_(root: Module) -> Module:
    """Take the running statistics out of every batch norm, since samples cannot share them."""
    for module in root.modules():
        if isinstance(module, rushlight.nn.modules.batchnorm._BatchNorm):
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return root
