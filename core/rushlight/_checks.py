"""Assertions that libraries make through PyTorch, so that its compiler can see them."""

from __future__ import annotations

from collections.abc import Callable

from rushlight.tensors.tensor import Tensor

Message = Callable[[], str] | None


def _check_with(error_type: type[Exception], cond: bool, message: Message = None) -> None:
    if not cond:
        raise error_type("a condition does not hold" if message is None else message())


def _check(cond: bool, message: Message = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_tensor_all_with(
    error_type: type[Exception], cond: Tensor, message: Message = None
) -> None:
    _check_with(error_type, cond.is_meta or bool(cond.all()), message)


def _check_tensor_all(cond: Tensor, message: Message = None) -> None:
    _check_tensor_all_with(RuntimeError, cond, message)


def _assert_async(tensor: Tensor, assert_msg: str = "a tensor that was asserted is zero") -> None:
    _check_tensor_all(tensor, lambda: assert_msg)
