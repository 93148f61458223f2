"""Adam (Kingma and Ba, 2015), and its AMSGrad variant (Reddi, Kale and Kumar, 2018)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.ops.updates import _adam_, _amsgrad_
from rushlight.optim import _common
from rushlight.optim.optimizer import Optimizer, ParamsT
from rushlight.tensors.tensor import Tensor

__all__ = ["Adam"]

# What a saved group means by leaving an option out.
_IMPLIED = {
    "amsgrad": False,
    "maximize": False,
    "foreach": None,
    "capturable": False,
    "differentiable": False,
    "decoupled_weight_decay": False,
    "fused": None,
}


class Adam(Optimizer):
    """Descent along the average gradient, divided by the root of its average square.

    With ``g = grad + weight_decay * param``, step number ``t`` is::

        exp_avg = beta1 * exp_avg + (1 - beta1) * g
        exp_avg_sq = beta2 * exp_avg_sq + (1 - beta2) * g**2
        param -= lr * exp_avg / (1 - beta1**t) / (sqrt(exp_avg_sq / (1 - beta2**t)) + eps)

    ``amsgrad`` divides by the largest ``exp_avg_sq`` so far, and ``maximize`` negates ``grad``.
    ``decoupled_weight_decay`` applies the decay as ``AdamW`` does.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": tuple(betas),
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        _common.check_options(self, defaults, "lr", "eps", "weight_decay")
        self._check_betas(betas)
        super().__init__(params, defaults)

    def _check_betas(self, betas: tuple[float | Tensor, ...]) -> None:
        name = type(self).__name__
        if len(betas) != 2 or not all(0 <= _common.as_float(self, "beta", x) < 1 for x in betas):
            raise ValueError(f"{name}: betas must be two numbers in [0, 1), got {betas}")
        if not any(all(isinstance(beta, kind) for beta in betas) for kind in (float, Tensor)):
            raise ValueError(f"{name}: betas must be two floats or two tensors, got {betas}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            for option, value in _IMPLIED.items():
                group.setdefault(option, value)
        for saved in filter(None, map(self.state.get, self._params())):
            # Old checkpoints hold a number, and those of fused optimizers a tensor on the device.
            if not (isinstance(saved["step"], Tensor) and saved["step"].is_cpu):
                saved["step"] = _common.step_count(float(saved["step"]))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        return _common.run_step(self, self._update_group, closure)

    def _update_group(self, group: dict[str, Any]) -> None:
        lr, eps, decay = float(group["lr"]), float(group["eps"]), float(group["weight_decay"])
        beta1, beta2 = map(float, group["betas"])
        amsgrad, maximize = group["amsgrad"], bool(group["maximize"])
        penalty, shrink = decay or None, 1.0
        if group["decoupled_weight_decay"]:
            penalty, shrink = None, 1 - lr * decay
        last_count = None
        for param in group["params"]:
            if (grad := param.grad) is None:
                continue
            state = self.state[param]
            if not state:
                state.update(_initial_state(param, amsgrad))
            count = _common.advance(state["step"])
            if count != last_count:  # a parameter lags behind if it has ever lacked a gradient
                last_count = count
                corrections = lr / (1 - beta1**count), (1 - beta2**count) ** -0.5
                scalars = penalty, maximize, shrink, 1 - beta1, beta2, 1 - beta2, *corrections, eps
            first, second = state["exp_avg"], state["exp_avg_sq"]
            if amsgrad:
                _amsgrad_.call(param, first, second, state["max_exp_avg_sq"], grad, *scalars)
            else:
                _adam_.call(param, first, second, grad, *scalars)


def _initial_state(param: Tensor, amsgrad: bool) -> dict[str, Tensor]:
    names = ["exp_avg", "exp_avg_sq", "max_exp_avg_sq"] if amsgrad else ["exp_avg", "exp_avg_sq"]
    averages = {name: _common.zero_state(param) for name in names}
    return {"step": _common.step_count(0.0), **averages}
