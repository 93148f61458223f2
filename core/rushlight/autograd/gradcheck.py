"""Checking gradients against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.autograd._engine import grad
from rushlight.tensors import dtypes, host
from rushlight.tensors.strides import strided
from rushlight.tensors.tensor import Tensor

__all__ = ["GradcheckError", "gradcheck", "gradgradcheck"]

Array = NDArray[np.float64]


class GradcheckError(RuntimeError):
    """A gradient is wrong."""


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (tuple, list)) else (value,)


def _is_tracked(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _size(tensor: Tensor) -> int:
    """The count of its real numbers. A complex gradient is that for the two parts, as a pair."""
    return tensor.numel() * (1 + tensor.is_complex())


def _read(tensor: Tensor) -> Array:
    flat = np.array(tensor.tolist(), complex if tensor.is_complex() else float).reshape(-1)
    return flat.view(np.float64)


def _like(tensor: Tensor, values: Array) -> Tensor:
    values = values.view(complex) if tensor.is_complex() else values
    return host.from_array(values.reshape(tensor.shape).astype(tensor.dtype._numpy), tensor.device)


def _directions(tensor: Tensor, is_random: bool) -> Iterator[Array]:
    """Every axis of the tensor's space, or one random unit vector, the same at every call."""
    size = _size(tensor)
    if is_random and size:
        direction = np.random.default_rng(size).standard_normal(size)
        yield direction / np.linalg.norm(direction)
    else:
        yield from (np.eye(1, size, index)[0] for index in range(size))


class _Jacobians:
    """For an input and an output, a row for each direction of one and a column for the other's."""

    def __init__(self, func: Callable[..., Any], inputs: tuple[Any, ...], is_fast: bool) -> None:
        self._func, self._args, self._is_fast = func, inputs, is_fast
        self.inputs = {at: x for at, x in enumerate(inputs) if _is_tracked(x)}
        outputs = self._evaluate()
        # One that is cut off from the graph is compared only if all are, as it may be meant to be.
        self.outputs = {at: y for at, y in enumerate(outputs) if _is_tracked(y)} or {
            at: y for at, y in enumerate(outputs) if isinstance(y, Tensor) and y.dtype._is_inexact
        }
        self._results = {at: y.clone() for at, y in self.outputs.items()}  # y may alias an input

    def _evaluate(self) -> tuple[Any, ...]:
        return _as_tuple(self._func(*self._args))

    def _stack(self, vectors: list[Array], space: Tensor) -> Array:
        matrix = np.array(vectors).reshape(len(vectors), _size(space))
        if self._is_fast and _size(space):
            return matrix @ next(_directions(space, True))[:, None]
        return matrix

    def numerical(self, source: Tensor, eps: float) -> dict[int, Array]:
        # The input is nudged where it lies, since the function may reach it through a closure.
        memory, original, point = source.data, source.data.clone(), _read(source)
        rows: dict[int, list[Array]] = {at: [] for at in self.outputs}
        try:
            for direction in _directions(source, self._is_fast):
                sides = []
                for step in (eps, -eps):
                    memory.copy_(_like(source, point + step * direction))
                    outputs = self._evaluate()
                    sides.append({at: _read(outputs[at]) for at in rows})
                for at in rows:
                    rows[at].append((sides[0][at] - sides[1][at]) / (2 * eps))
        finally:
            memory.copy_(original)
        return {at: self._stack(rows[at], output) for at, output in self.outputs.items()}

    def pull_back(self, at: int, seed: Array) -> dict[int, Array]:
        result, sources = self._results[at], list(self.inputs.values())
        found: Sequence[Any] = [None] * len(sources)
        if result.requires_grad:
            found = grad(result, sources, _like(result, seed), retain_graph=True, allow_unused=True)
        return {
            position: np.zeros(_size(source)) if gradient is None else _read(gradient)
            for (position, source), gradient in zip(self.inputs.items(), found, strict=True)
        }

    def pull_back_none(self, at: int) -> dict[int, Array]:
        """What the backward makes of an undefined gradient, which stands for zeros."""
        result = self._results[at]
        with ExitStack() as stack:
            if result.requires_grad:
                stack.enter_context(result.grad_fn.register_prehook(lambda _: (None,)))
            try:
                return self.pull_back(at, np.zeros(_size(result)))
            except Exception as error:
                raise GradcheckError(
                    f"the backward fails if output {at} has an undefined gradient (None)"
                ) from error

    def check_batched(self, at: int, atol: float, rtol: float) -> None:
        result, sources = self._results[at], list(self.inputs.values())
        if not result.requires_grad:
            return
        seeds = np.random.default_rng(0).standard_normal((2, _size(result)))
        batch = _like(result.expand(2, *result.shape), seeds)
        try:
            found = grad(
                result, sources, batch, True, is_grads_batched=True, materialize_grads=True
            )
        except RuntimeError as error:
            raise GradcheckError(f"output {at} has no batched gradients: {error}") from error
        expected = [self.pull_back(at, seed) for seed in seeds]
        for position, got in zip(self.inputs, found, strict=True):
            each = np.concatenate([one[position] for one in expected])
            if not np.allclose(_read(got), each, rtol, atol, equal_nan=True):
                raise GradcheckError(
                    f"batched gradients of output {at} differ for input {position},\n"
                    f"one at a time:\n{each}\nbatched:\n{_read(got)}"
                )

    def analytical(self, at: int) -> dict[int, Array]:
        columns = [self.pull_back(at, v) for v in _directions(self.outputs[at], self._is_fast)]
        return {
            position: self._stack([column[position] for column in columns], source).T
            for position, source in self.inputs.items()
        }


def _is_sparse(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout is not strided


def _over_strided(
    func: Callable[..., Any], inputs: tuple[Any, ...], masked: bool | None
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """The same function, from and to dense tensors in place of the sparse ones."""
    masks, given = {}, list(inputs)
    for at, x in enumerate(inputs):
        if _is_sparse(x) and x.requires_grad:
            given[at] = x.detach().to_dense().requires_grad_()
            kept = x.detach().to_sparse().coalesce() if masked else given[at].new_ones(x.shape)
            masks[at] = kept.to_sparse(x.sparse_dim(), layout=x.layout)

    def strided_func(*args: Any) -> tuple[Any, ...]:
        outputs = func(
            *[x.sparse_mask(masks[at]) if at in masks else x for at, x in enumerate(args)]
        )
        return tuple([y.to_dense() if _is_sparse(y) else y for y in _as_tuple(outputs)])

    return strided_func, tuple(given)


def _check_inputs(inputs: tuple[Any, ...]) -> None:
    if not any(map(_is_tracked, inputs)):
        raise ValueError("gradcheck: at least one input must be a tensor that requires grad")
    for position, value in enumerate(inputs):
        if _is_tracked(value) and value.dtype.to_real() is not dtypes.float64:
            message = f"gradcheck: input {position} is {value.dtype}; use float64, or it may fail"
            warnings.warn(message, stacklevel=3)
        if _is_tracked(value) and value._impl.is_expanded:
            raise RuntimeError(
                f"gradcheck: input {position} has a stride of 0, so its elements cannot be "
                "nudged one at a time; pass a contiguous copy"
            )


def _check(
    jacobians: _Jacobians, eps: float, atol: float, rtol: float, nondet_tol: float, with_none: bool
) -> None:
    numerical = {at: jacobians.numerical(x, eps) for at, x in jacobians.inputs.items()}
    for at, output in jacobians.outputs.items():
        first, second = jacobians.analytical(at), jacobians.analytical(at)
        of_zero = jacobians.pull_back(at, np.zeros(_size(output)))
        for position, analytical in first.items():
            pair = f"output {at} with respect to input {position}"
            expected = numerical[position][at]
            if not np.allclose(analytical, second[position], 0, nondet_tol, equal_nan=True):
                raise GradcheckError(f"Backward is not reentrant for {pair}, within {nondet_tol=}")
            if not np.allclose(analytical, expected, rtol, atol):
                raise GradcheckError(
                    f"Jacobian mismatch for {pair},\n"
                    f"numerical:\n{expected}\nanalytical:\n{analytical}"
                )
            if of_zero[position].any():
                raise GradcheckError(f"backward not multiplied by grad_output, for {pair}")
        if with_none and any(each.any() for each in jacobians.pull_back_none(at).values()):
            raise GradcheckError(f"an undefined gradient of output {at} does not count as zeros")


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Whether autograd's Jacobian of ``func`` agrees with central differences of step ``eps``.

    The inputs that require grad are checked, and should be float64. ``fast_mode`` compares one
    random projection of each Jacobian. ``check_batched_grad`` also runs the backward under
    ``vmap``. A fault raises ``GradcheckError`` if ``raise_exception``.

    With ``masked``, only the stored elements of a sparse input are nudged. Gradients always have
    their input's dtype. The checks of forward mode are refused.
    """
    if check_batched_forward_grad or check_forward_ad:
        raise NotImplementedError("gradcheck: there is no forward mode to check")
    if not check_backward_ad:
        raise ValueError("gradcheck: with check_backward_ad=False there is nothing to check")
    func, inputs = _over_strided(func, _as_tuple(inputs), masked)
    _check_inputs(inputs)
    try:
        jacobians = _Jacobians(func, inputs, fast_mode)
        _check(jacobians, eps, atol, rtol, nondet_tol, check_undefined_grad)
        for at in jacobians.outputs if check_batched_grad else ():
            jacobians.check_batched(at, atol, rtol)
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    gen_non_contig_grad_outputs: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """``gradcheck``, with its ``options``, of the function that computes ``func``'s gradients.

    That is a function of the inputs and of ``grad_outputs``, which are random unless given.
    """
    func, inputs = _over_strided(func, _as_tuple(inputs), options.get("masked"))

    def differentiable_outputs(*args: Any) -> list[Tensor]:
        return list(filter(_is_tracked, _as_tuple(func(*args))))

    def random_like(output: Tensor) -> Tensor:
        seed = _like(output, generator.uniform(-1, 1, _size(output)))
        if gen_non_contig_grad_outputs:
            seed = seed.new_empty((*seed.shape, 2))[..., 0].copy_(seed)
        return seed.requires_grad_()

    def gradients(*args: Any) -> tuple[Tensor, ...]:
        point, seeds = args[: len(inputs)], args[len(inputs) :]
        outputs, sources = differentiable_outputs(*point), filter(_is_tracked, point)
        found = grad(outputs, sources, seeds, create_graph=True, allow_unused=True)
        return tuple(gradient for gradient in found if gradient is not None)

    if grad_outputs is None:
        generator = np.random.default_rng(0)
        grad_outputs = [random_like(output) for output in differentiable_outputs(*inputs)]
    return gradcheck(
        gradients,
        inputs + _as_tuple(grad_outputs),
        check_forward_ad=check_fwd_over_rev,
        check_backward_ad=check_rev_over_rev,
        **options,
    )
