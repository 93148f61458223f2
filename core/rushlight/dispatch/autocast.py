"""The Autocast layer: cast an operator's arguments to the dtype that the table gives it.

Below the layer autocast is off. So a result's dtype does not depend on whether the operator is
taken apart by autograd, taken apart by the device, or run whole.
"""

from __future__ import annotations

import enum
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from rushlight.dispatch.keys import AUTOCAST, CAPTURE, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, map_tensors, operators, redispatch, tensors_in
from rushlight.dispatch.state import State, local, using
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Rule(enum.Enum):
    LOWER = enum.auto()  # float16 or bfloat16
    FLOAT32 = enum.auto()
    WIDEST = enum.auto()  # of the arguments' dtypes
    BANNED = enum.auto()
    PARTS = enum.auto()  # for a written-out function: each operator in it follows its own rule


LOWER, FLOAT32, WIDEST, BANNED, PARTS = Rule

#: The rule on the CPU, the rule on every other device, and the operators and functions.
_TABLE: list[tuple[Rule | None, Rule | None, str]] = [
    (LOWER, LOWER, "linear matmul mm bmm addmm addbmm baddbmm prelu scaled_dot_product_attention"),
    (LOWER, LOWER, "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d lstm"),
    (LOWER, LOWER, "affine_grid_generator"),
    (None, LOWER, "convolution mv addmv addr"),
    (PARTS, LOWER, "einsum"),
    (LOWER, LOWER, "rnn_tanh rnn_relu rnn_tanh_cell rnn_relu_cell"),
    (WIDEST, LOWER, "gru gru_cell lstm_cell"),
    (FLOAT32, FLOAT32, "cross_entropy_loss nll_loss_nd binary_cross_entropy_with_logits kl_div"),
    (FLOAT32, FLOAT32, "mse_loss l1_loss smooth_l1_loss huber_loss poisson_nll_loss"),
    (FLOAT32, FLOAT32, "cosine_embedding_loss hinge_embedding_loss margin_ranking_loss"),
    (FLOAT32, FLOAT32, "multi_margin_loss multilabel_margin_loss soft_margin_loss"),
    (FLOAT32, FLOAT32, "triplet_margin_loss cdist prod local_response_norm_2d"),
    (FLOAT32, None, "avg_pool3d adaptive_avg_pool3d max_pool3d adaptive_max_pool3d ctc_loss"),
    (FLOAT32, None, "fractional_max_pool2d fractional_max_pool3d max_unpool2d max_unpool3d"),
    (FLOAT32, None, "quantile nanquantile trace grid_sampler_2d grid_sampler_3d"),
    (FLOAT32, None, "reflect_pad1d reflect_pad2d replicate_pad1d replicate_pad2d replicate_pad3d"),
    (FLOAT32, None, "stft fft_fft fft_ifft fft_rfft fft_irfft fft_hfft fft_ihfft"),
    (FLOAT32, None, "fft_fft2 fft_ifft2 fft_rfft2 fft_irfft2"),
    (FLOAT32, None, "fft_fftn fft_ifftn fft_rfftn fft_irfftn"),
    (None, FLOAT32, "exp expm1 log log2 log10 log1p reciprocal rsqrt pow square erfinv softplus"),
    (None, FLOAT32, "acos asin tan sinh cosh sum cumsum cumprod logsumexp softmax log_softmax"),
    (None, FLOAT32, "layer_norm rms_norm group_norm norm normalize renorm"),
    (
        None,
        FLOAT32,
        "dist pdist cosine_similarity pairwise_distance interpolate local_response_norm",
    ),
    (None, FLOAT32, "gaussian_nll_loss multilabel_soft_margin_loss"),
    (PARTS, FLOAT32, "triplet_margin_with_distance_loss"),
    (WIDEST, None, "cat stack index_copy"),
    (None, WIDEST, "addcdiv addcmul atan2 bilinear cross dot vdot index_put scatter_add"),
    (FLOAT32, WIDEST, "grid_sampler"),
    (LOWER, WIDEST, "tensordot inner"),
    (LOWER, LOWER, "linalg_vecdot linalg_multi_dot"),
    (FLOAT32, None, "cholesky cholesky_inverse cholesky_solve inverse pinverse lu lu_solve svd qr"),
    (FLOAT32, None, "geqrf orgqr ormqr triangular_solve linalg_cholesky linalg_cholesky_ex"),
    (FLOAT32, None, "linalg_solve linalg_inv linalg_inv_ex linalg_tensorinv linalg_tensorsolve"),
    (FLOAT32, None, "linalg_svd linalg_svdvals linalg_eig linalg_eigvals linalg_eigh linalg_qr"),
    (FLOAT32, None, "linalg_eigvalsh linalg_householder_product linalg_lstsq linalg_cond"),
    (FLOAT32, None, "linalg_matrix_rank"),
    (FLOAT32, BANNED, "binary_cross_entropy"),
]
_RULES = {name: (cpu, other) for cpu, other, names in _TABLE for name in names.split()}

#: For these, the arguments say which name of the table applies.
_VARIANTS: dict[str, Callable[..., str]] = {
    "div": lambda self, *_: "div" if isinstance(self, Tensor) else "reciprocal",
    "pad": lambda input, pad, mode="constant", *_, **__: f"{mode}_pad{len(pad) // 2}d",
    "local_response_norm": lambda input, *_, **__: "local_response_norm" + "_2d" * (input.ndim > 3),
    "interpolate": lambda input, size=None, scale_factor=None, mode="", *_, **__: (
        f"adaptive_avg_pool{input.ndim - 2}d" if mode == "area" else "interpolate"
    ),
}
_CACHE_LIMIT = 4096


def is_eligible(tensor: Tensor, device_type: str) -> bool:
    """Whether autocast for that type of device may cast the tensor."""
    impl = tensor._impl
    is_narrow_float = impl.dtype.is_floating_point and impl.dtype is not dtypes.float64
    return is_narrow_float and impl.device._type == device_type


class _Decision(NamedTuple):
    rule: Rule | None = None
    device_type: str = ""
    dtype: dtypes.dtype | None = None

    def changes(self, tensor: Tensor) -> bool:
        return self.dtype not in (None, tensor.dtype) and is_eligible(tensor, self.device_type)

    def convert(self, tensor: Tensor) -> Tensor:
        return _cast(tensor, self.dtype) if self.dtype and self.changes(tensor) else tensor


def _decide(name: str, /, *args: Any, **kwargs: Any) -> _Decision:
    values = (*args, *kwargs.values())
    if any(isinstance(x, dtypes.dtype) for x in values):  # the caller has chosen
        return _Decision()
    name, tensors = (
        _VARIANTS[name](*args, **kwargs) if name in _VARIANTS else name,
        tensors_in(values),
    )
    # A device's call may have 0-dim CPU tensors among its arguments.
    types = (x.device.type for x in tensors if not x.is_cpu)
    device_type = next(types, "cpu")
    lower = dict(local.state.casts).get(device_type)
    if lower is None or name not in _RULES:
        return _Decision()
    rule = _RULES[name][device_type != "cpu"]
    if rule is BANNED:
        raise RuntimeError(
            f"{name}: unsafe to autocast, since its gradient can overflow {lower}; use "
            f"{name}_with_logits, or call it within autocast(enabled=False)"
        )
    if rule is WIDEST:
        found = {x.dtype for x in tensors if is_eligible(x, device_type)}
        return _Decision(rule, device_type, dtypes.float32 if len(found) > 1 else None)
    targets: dict[Rule | None, dtypes.dtype] = {LOWER: lower, FLOAT32: dtypes.float32}
    return _Decision(rule, device_type, targets.get(rule))


class _Cache(threading.local):
    """The casts of weights, by their storages, until the outermost ``autocast`` ends."""

    enabled = True
    depth = 0

    def __init__(self) -> None:
        self.entries: dict[int, tuple[Tensor, Tensor, tuple[Any, ...]]] = {}


cache = _Cache()


def _stamp(weight: Tensor, result: Tensor) -> tuple[Any, ...]:
    """All that must be the same for a cast to be used again."""
    where = weight._storage, weight._offset, weight._impl, weight._edge
    return *where, weight._version, result._version, local.state


def _cast(tensor: Tensor, dtype: dtypes.dtype) -> Tensor:
    if CAPTURE in local.state.included:  # the compiler shares equal casts itself
        return tensor.to(dtype)
    is_weight = tensor.requires_grad and tensor._view is None and tensor.is_leaf
    if not (is_weight and cache.enabled and cache.depth and dtype is not dtypes.float32):
        return tensor.to(dtype)
    entries, key = cache.entries, id(tensor._storage)
    if key in entries:
        weight, result, stamp = entries[key]
        if weight is tensor and result.dtype is dtype and stamp == _stamp(weight, result):
            return result
    if len(entries) >= _CACHE_LIMIT:
        entries.clear()
    result = tensor.to(dtype)
    entries[key] = tensor, result, _stamp(tensor, result)
    return result


def _within(inner: State, function: Plan) -> Plan:
    outer = local.state  # the same at every replay, since it is in the plan's key

    def run(*args: Any) -> Any:
        try:
            local.state = inner
            return function(*args)
        finally:
            local.state = outer

    return run


def _evicting(written: tuple[int, ...], below: Plan) -> Plan:
    """A write through ``.data`` changes no version, so the layer itself watches for writes."""

    def run(*args: Any) -> Any:
        if entries := cache.entries:
            for tensor in tensors_in([args[position] for position in written]):
                entries.pop(id(tensor._storage), None)
        return below(*args)

    return run


@AUTOCAST.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    inner, schema = local.state.uncast, op.schema
    if schema.namespace not in ("aten", "prims"):  # a custom operator's body is user code
        return _evicting(tuple(schema.written), redispatch(op, keys, args))
    is_exempt = schema.written or schema.namespace == "prims"
    decision = _Decision() if is_exempt else _decide(op.name, *args)
    if any(map(decision.changes, tensors_in(args))):
        return _within(inner, lambda *args: op.apply(map_tensors(decision.convert, args)))
    with using(inner):
        below = redispatch(op, keys, args)
    below = _within(inner, below)
    return _evicting(tuple(schema.written), below) if schema.written else below


def applied_to(function: _Function) -> _Function:
    """Give its rule to one of our functions that is written out, and so meets no dispatch key."""
    name = getattr(function, "__name__", "")
    is_listed = name in _RULES or name in _VARIANTS
    if not is_listed or not (function.__module__ or "").startswith("rushlight."):
        return function
    if any(
        (op.namespace, op.name) == ("aten", name) for op in list(operators.values())
    ):  # the key sees to it
        return function

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if not local.state.casts or kwargs.get("out") is not None:
            return function(*args, **kwargs)
        args = tuple([tuple(x) if x.__class__ is list else x for x in args])
        decision = _decide(name, *args, **kwargs)
        if decision.rule is PARTS:
            return function(*args, **kwargs)
        with using(local.state.uncast):
            kwargs = {key: map_tensors(decision.convert, x) for key, x in kwargs.items()}
            return function(*map_tensors(decision.convert, args), **kwargs)

    return cast(_Function, run)
