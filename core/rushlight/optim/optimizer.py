"""What every optimizer has: groups of parameters with their options, and state for each."""

from __future__ import annotations

import copy
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from rushlight.tensors.tensor import Tensor

__all__ = ["Optimizer"]

ParamsT: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
StateDict: TypeAlias = dict[str, Any]


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


#: In ``defaults``, marks an option that every group must give for itself.
required = _Required()


class Optimizer:
    """The base of all optimizers. A subclass passes its options as ``defaults``, and adds ``step``.

    ``params`` yields tensors, ``(name, tensor)`` pairs, or groups. A group is a dict that holds
    either of those under "params", beside any options in which it departs from ``defaults``.
    """

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError(
                f"{type(self).__name__}: params must be an iterable of tensors or of dicts; "
                "put a lone tensor in a list"
            )
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError(f"{type(self).__name__}: got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Optimize more parameters. The dict is completed from ``defaults``, and kept."""
        if not isinstance(param_group, dict):
            raise TypeError(f"add_param_group: expected a dict, got {type(param_group).__name__}")
        params, names = _split_names(param_group["params"])
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"only tensors can be optimized, got {type(param).__name__}")
            if not (param.is_leaf or self.defaults.get("differentiable") or _retains_grad(param)):
                raise ValueError(
                    "a non-leaf tensor cannot be optimized, since it gets no grad; "
                    "use tensor.detach().requires_grad_()"
                )
        for option, default in self.defaults.items():
            if default is required and option not in param_group:
                raise ValueError(f"the parameter group lacks the required option {option!r}")
        is_named = bool(names) or "param_names" in param_group
        if any(("param_names" in group) != is_named for group in self.param_groups):
            raise ValueError("either every parameter group must have names, or none")
        if not set(params).isdisjoint(self._params()):
            raise ValueError("a parameter cannot be in more than one parameter group")
        if len(set(params)) < len(params):
            message = "the group has duplicate parameters, and each step will update them twice"
            warnings.warn(message, stacklevel=3)
        param_group["params"] = params
        if names:
            param_group["param_names"] = names
        for option, default in self.defaults.items():
            param_group.setdefault(option, default)
        self.param_groups.append(param_group)

    def _params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient.

        ``closure`` is called first, to compute the loss and the gradients; its result is returned.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the parameters' gradients, or else fill those that exist with zeros."""
        for param in self._params():
            if set_to_none:
                param.grad = None
            elif (grad := param.grad) is not None:
                (grad.requires_grad_(False) if grad.is_leaf else grad.detach_()).zero_()

    def state_dict(self) -> StateDict:
        """The "state" and the "param_groups", with each parameter replaced by its number.

        The state is not copied, so later steps change it.
        """
        numbers = {param: number for number, param in enumerate(self._params())}
        return {
            "state": {
                numbers[key] if isinstance(key, Tensor) else key: value
                for key, value in self.state.items()
            },
            "param_groups": [
                _options(group) | {"params": [numbers[param] for param in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Take the options and the state from what ``state_dict`` returned.

        Parameters are matched by their order. Their state moves to their device and dtype.
        """
        groups = copy.deepcopy(state_dict["param_groups"])
        saved, own = ([len(x["params"]) for x in each] for each in (groups, self.param_groups))
        if saved != own:
            raise ValueError(
                f"load_state_dict: the saved parameter groups have the sizes {saved}, "
                f"but this optimizer's have {own}"
            )
        params: dict[Any, Tensor] = {}
        for group, current in zip(groups, self.param_groups, strict=True):
            params.update(zip(group["params"], current["params"], strict=True))
            group["params"] = current["params"]
            if "param_names" in current:
                group.setdefault("param_names", current["param_names"])
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            if key in params:
                state[params[key]] = _moved(value, params[key])
            else:
                state[key] = value
        self.__setstate__({"state": state, "param_groups": groups})

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {option}: {group[option]}" for option in sorted(_options(group))]
        return "\n".join([*lines, ")"])


def _options(group: dict[str, Any]) -> dict[str, Any]:
    return {option: value for option, value in group.items() if option != "params"}


def _retains_grad(tensor: Tensor) -> bool:
    return bool(getattr(tensor, "retains_grad", False))


def _split_names(given: Any) -> tuple[list[Any], list[str]]:
    """A group's parameters, and their names if they came with any."""
    if isinstance(given, set):
        raise TypeError("parameters must come in a fixed order, which a set lacks; use a list")
    entries = [given] if isinstance(given, Tensor) else list(given)
    names = [entry[0] for entry in entries if isinstance(entry, tuple)]
    if names and len(names) < len(entries):
        raise ValueError("either every parameter must have a name, or none")
    return [entry[1] for entry in entries] if names else entries, names


def _moved(value: Any, param: Tensor, key: Any = None) -> Any:
    """Saved state, with its tensors made to suit the parameter. A step count keeps its dtype."""
    if isinstance(value, Tensor) and key != "step":
        dtype = param.dtype if param.is_floating_point() else value.dtype
        return value.to(device=param.device, dtype=dtype)
    if isinstance(value, dict):
        return {name: _moved(item, param, name) for name, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(_moved(item, param) for item in value)
    return value
