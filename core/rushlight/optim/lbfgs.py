"""Limited-memory BFGS (Nocedal, 1980)."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import rushlight
from rushlight.ops.complex_parts import real_numbers
from rushlight.optim._common import Checked, Group, State
from rushlight.optim._line_search import Point, strong_wolfe
from rushlight.optim.optimizer import ParamsT
from rushlight.tensors.tensor import Tensor

__all__ = ["LBFGS"]

_LEAST_CURVATURE = 1e-10  # a pair with less would spoil the estimate of the Hessian


class LBFGS(Checked):
    """A quasi-Newton method, which treats its one group of parameters as a single vector.

    A ``step`` makes up to ``max_iter`` moves and about ``max_eval`` calls of its closure. It stops
    early when the gradient is within ``tolerance_grad`` of zero, or when the parameters or the loss
    change by less than ``tolerance_change``. ``line_search_fn`` is None or "strong_wolfe".
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        super().__init__(params, self._checked(locals(), "lr", "history_size"))

    def add_param_group(self, param_group: Group) -> None:
        self._require(not self.param_groups, "takes only one parameter group")
        super().add_param_group(param_group)

    @functools.cached_property
    def _params(self) -> list[Tensor]:
        return self.param_groups[0]["params"]  # type: ignore[no-any-return]

    def _gather_flat_grad(self) -> Tensor:
        grads = [rushlight.zeros_like(x) if x.grad is None else x.grad for x in self._params]
        return rushlight.cat([real_numbers(grad.to_dense()).reshape(-1) for grad in grads])

    def _add_grad(self, step_size: float, update: Tensor) -> None:
        params = list(map(real_numbers, self._params))
        parts = update.split([param.numel() for param in params])
        for param, part in zip(params, parts, strict=True):
            param.add_(part.view(param.shape), alpha=step_size)

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Move the parameters, and return the closure's first loss."""
        group, state = self.param_groups[0], self.state[self._params[0]]
        if (search := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise RuntimeError(
                f"LBFGS: line_search_fn must be None or 'strong_wolfe', got {search!r}"
            )
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)
        losses: list[Any] = []

        def evaluate() -> tuple[float, Tensor]:
            with rushlight.enable_grad():
                loss = closure()
            if loss is None:
                raise TypeError("LBFGS: the closure must return the loss")
            if not losses:
                losses.append(loss)
            state["func_evals"] += 1
            return float(loss), self._gather_flat_grad()

        with rushlight.no_grad():
            self._iterate(evaluate, group, state)
        return losses[0]

    def _iterate(
        self, evaluate: Callable[[], tuple[float, Tensor]], group: Group, state: State
    ) -> None:
        lr, tolerance = float(group["lr"]), group["tolerance_change"]
        last_eval = state["func_evals"] + group["max_eval"]
        loss, grad = evaluate()
        for remaining in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                return
            state["n_iter"] += 1
            if state["n_iter"] == 1:
                state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
                direction, t = -grad, lr / max(1.0, float(grad.abs().sum()))
            else:
                _remember(state, grad, group["history_size"])
                direction, t = _direction(state, grad, group["history_size"]), lr
            state.update(d=direction, t=t, prev_flat_grad=grad, prev_loss=loss)
            start, reach = Point(0.0, loss, grad, float(grad.dot(direction))), _largest(direction)
            if start.slope > -tolerance:
                return
            if group["line_search_fn"]:
                probe = self._prober(evaluate, direction)
                t, loss, grad, _ = strong_wolfe(
                    probe, start, t, reach, last_eval - state["func_evals"]
                )
                state["t"] = t
            self._add_grad(t, direction)
            if not remaining:
                return
            if not group["line_search_fn"]:
                loss, grad = evaluate()
            stalled = reach * abs(t) <= tolerance or abs(loss - start.loss) < tolerance
            if stalled or state["func_evals"] >= last_eval:
                return

    def _prober(
        self, evaluate: Callable[[], tuple[float, Tensor]], direction: Tensor
    ) -> Callable[[float], Point]:
        """A function that looks along the direction, and then puts the parameters back."""
        origin = [param.clone() for param in self._params]

        def probe(t: float) -> Point:
            self._add_grad(t, direction)
            try:
                loss, grad = evaluate()
            finally:
                for param, value in zip(self._params, origin, strict=True):
                    param.copy_(value)
            return Point(t, loss, grad, float(grad.dot(direction)))

        return probe


def _largest(vector: Tensor) -> float:
    return float(vector.abs().max())


def _remember(state: State, grad: Tensor, history_size: int) -> None:
    """Add the last move, and the change of gradient that it caused, to the history."""
    change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
    curvature = change.dot(move)
    if curvature > _LEAST_CURVATURE:
        for name, newest in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
            history = [*state[name], newest]
            state[name] = history[max(0, len(history) - history_size) :]
        state["H_diag"] = curvature / change.dot(change)


def _direction(state: State, grad: Tensor, history_size: int) -> Tensor:
    """The estimated inverse Hessian times the negative gradient, by the two-loop recursion."""
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"], strict=True))
    direction, weights = -grad, []
    for change, move, rho in reversed(history):
        weights.append(move.dot(direction) * rho)
        direction.addcmul_(change, weights[-1], value=-1)
    weights.reverse()
    direction.mul_(state["H_diag"])
    for (change, move, rho), weight in zip(history, weights, strict=True):
        direction.addcmul_(move, weight - change.dot(direction) * rho)
    state["al"] = weights + [None] * (history_size - len(weights))  # PyTorch's checkpoints have it
    return direction
