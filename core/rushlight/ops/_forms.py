"""The Python faces of operators, made on first use: functions, methods, ``out=`` and overloads."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from typing import Any

from rushlight.dispatch.operator import Operator, operators, tensors_in
from rushlight.dispatch.overrides import overridable
from rushlight.dispatch.schema import ArgumentError
from rushlight.dispatch.state import local, using
from rushlight.loops.iteration import check_distinct_elements, overlaps
from rushlight.ops import _declare
from rushlight.ops._sparse import is_sparse, package
from rushlight.tensors import dtypes, strides
from rushlight.tensors.devices import get_default_device
from rushlight.tensors.tensor import Tensor

Form = Callable[..., Any]

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
_OVERLOAD_CACHE_LIMIT = 256
#: The operators whose ``out`` must have exactly the dtype of the result.
_NEVER_CAST = {
    *("mm", "bmm", "mv", "dot", "vdot", "matmul", "inner", "tensordot", "cross"),
    *("addmm", "addmv", "addbmm", "baddbmm", "norm", "renorm", "logcumsumexp"),
    *("amax", "amin", "aminmax", "argmax", "argmin", "cummax", "cummin"),
    *("sort", "msort", "topk", "kthvalue", "mode", "quantile", "nanquantile"),
    *("searchsorted", "bucketize", "isin", "histc", "histogram"),
    *("gather", "index_select", "masked_select", "nonzero", "take", "take_along_dim"),
    *("scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy", "index_reduce"),
    "multinomial",
}


def overloaded(name: str, overloads: list[Operator]) -> Form:
    """Call the first overload that the arguments suit, remembered by their types."""
    chosen: dict[tuple[Any, ...], Form] = {}

    def choose(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Form:
        for op in overloads:
            try:
                bound = inspect.signature(op.entry).bind(*args, **kwargs)
                bound.apply_defaults()
                op.canonical(tuple(bound.arguments.values()))
            except TypeError:
                continue
            return op.entry
        given = [type(x).__name__ for x in args] + [
            f"{k}={type(x).__name__}" for k, x in kwargs.items()
        ]
        schemas = "".join(f"\n  {op.schema}" for op in overloads)
        raise ArgumentError(f"{name}(): got ({', '.join(given)}), but expected one of:{schemas}")

    def call(*args: Any, **kwargs: Any) -> Any:
        key = (*map(type, args), *kwargs, *map(type, kwargs.values()))
        if key not in chosen:
            if len(chosen) > _OVERLOAD_CACHE_LIMIT:
                chosen.clear()
            chosen[key] = choose(args, kwargs)
        return chosen[key](*args, **kwargs)

    return call


def _spreading(inner: Form, leading: int) -> Form:
    """Accept ``zeros(2, 3)`` for ``zeros((2, 3))``."""

    def call(*args: Any, **kwargs: Any) -> Any:
        count = len(args) - leading
        if count > 1 or (count == 1 and not isinstance(args[-1], (tuple, list))):
            return inner(*args[:leading], args[leading:], **kwargs)
        return inner(*args, **kwargs)

    return call


def _renaming(name: str, inner: Form, names: dict[str, str]) -> Form:
    def call(*args: Any, **kwargs: Any) -> Any:
        for given in kwargs:
            if given in names:
                if names[given] in kwargs:
                    raise ArgumentError(f"{name}(): got both {given} and {names[given]}")
                kwargs[names[given]] = kwargs.pop(given)
                return call(*args, **kwargs)
        return inner(*args, **kwargs)

    return call


def _factory(name: str, inner: Form, uses_default_device: bool) -> Form:
    def call(
        *args: Any,
        requires_grad: bool = False,
        layout: strides.layout | None = None,
        pin_memory: bool = False,
        **kwargs: Any,
    ) -> Any:
        if uses_default_device and kwargs.get("device") is None:
            kwargs["device"] = get_default_device()
        if layout is None or (
            layout is strides.strided and not any(map(is_sparse, (*args, *kwargs.values())))
        ):
            result = inner(*args, **kwargs)
        else:
            result = package()._creation.from_factory(name, layout, *args, **kwargs)
        result = result.pin_memory() if pin_memory else result
        return result if requires_grad is False else result.requires_grad_(requires_grad)

    return call


def _with_out(name: str, inner: Form, takes_options: bool) -> Form:
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        if out is None:
            return inner(*args, **kwargs)
        targets = tuple(out) if isinstance(out, (tuple, list)) else (out,)
        if not all(isinstance(target, Tensor) for target in targets):
            raise ArgumentError(f"{name}(): out must be a tensor, or one for each result")
        inputs = tensors_in(
            [tuple(x) if isinstance(x, list) else x for x in (*args, *kwargs.values())]
        )
        if local.state.grad_enabled and any(x.requires_grad for x in (*inputs, *targets)):
            raise RuntimeError(f"{name}: out= is not differentiable, but an argument requires grad")
        if takes_options:
            kwargs = {"dtype": out.dtype, "device": out.device} | {
                k: v for k, v in kwargs.items() if v is not None
            }
        requires_grad = kwargs.pop("requires_grad", False) if takes_options else False
        with using(local.state.uncast):  # out= fixes the dtype
            returned = inner(*args, **kwargs)
        results = returned if isinstance(returned, tuple) else (returned,)
        if len(results) != len(targets) or not isinstance(results[0], Tensor):
            raise ArgumentError(f"{name}(): out does not match the results")
        for target, result in zip(targets, results, strict=True):
            _store(name, target, result, inputs)
        if requires_grad:
            out.requires_grad_(requires_grad)
        return type(returned)(targets) if isinstance(returned, tuple) else out

    return call


def write_out(name: str, out: Any, function: Form, /, *args: Any, **kwargs: Any) -> Tensor | Any:
    """``out=`` for a function that is written out: store the result of ``function`` there."""
    return _with_out(name, function, takes_options=False)(*args, out=out, **kwargs)


def _store(name: str, out: Tensor, result: Tensor, inputs: list[Tensor]) -> None:
    if out.device is not result.device:
        raise RuntimeError(f"{name}: out is on {out.device}, but the result is on {result.device}")
    if name in _NEVER_CAST and out.dtype is not result.dtype:
        raise RuntimeError(f"{name}: out must have the dtype {result.dtype}, got {out.dtype}")
    if not is_sparse(out):
        check_distinct_elements(name, out._impl)
    if not dtypes.can_cast(result.dtype, out.dtype):
        raise RuntimeError(
            f"{name}: result type {result.dtype} can't be cast to the type of out, {out.dtype}"
        )
    for read in inputs:
        same = (read._offset, read.shape, read.stride()) == (out._offset, out.shape, out.stride())
        if overlaps(out, read) and not same and out._impl.is_dense and read._impl.is_dense:
            raise RuntimeError(f"{name}: out overlaps part of an input; clone() the input first")
    if out.shape != result.shape:
        if out.numel():
            message = f"{name}: out had shape {tuple(out.shape)}, and now has {tuple(result.shape)}"
            warnings.warn(message, stacklevel=5)
        out.resize_(result.shape)
    out.copy_(result)


def spreads(overloads: list[Operator], as_method: bool) -> bool:
    """Whether the form's only positional parameter is a list of ints, to be given one by one."""
    schema = overloads[0].schema
    rest = [each for each in schema.arguments[schema.takes_self :] if not each.keyword_only]
    is_sole = len(overloads) == len(rest) == 1 and rest[0].is_list and rest[0].type == "int"
    return is_sole and (as_method or not schema.takes_self)


def takes_out(op: Operator, as_method: bool) -> bool:
    return not (as_method or op.schema.returns_view or op.schema.written)


def build(name: str, overloads: list[Operator], as_method: bool) -> Form:
    """Wrap the entry only in what its schema calls for, since each layer costs a call."""
    form = entry = overloads[0].entry if len(overloads) == 1 else overloaded(name, overloads)
    parameters = {each.name for op in overloads for each in op.schema.arguments}
    schema = overloads[0].schema
    if spreads(overloads, as_method):
        form = _spreading(form, schema.takes_self)
    plain = form
    names = {given: meant for given, meant in _NUMPY_NAMES.items() if meant in parameters}
    if "self" in parameters and not as_method:
        names["input"] = "self"
    if names:
        form = _renaming(name, form, names)
    operands = {x.name for x in schema.arguments if x.type == "Tensor"} - overloads[0].numbers
    creates = "device" in parameters and not operands
    if "device" in parameters:
        form = _factory(name, form, creates)
    if takes_out(overloads[0], as_method):
        form = _with_out(name, form, creates)
    if not as_method:
        keywords = frozenset(parameters - {"out", *names})
        form = overridable(form, None if "device" in parameters else plain, keywords)
    if form is not entry or len(overloads) > 1:
        form.__name__ = form.__qualname__ = name
    if name == schema.name or form is not entry:
        form.__doc__ = "\n\n".join(
            f"{op.schema}\n\n{inspect.cleandoc(op.__doc__ or '')}" for op in overloads
        )
    form.__module__ = "rushlight"
    return form


def public_function(name: str) -> Form | None:
    if name in _declare.functions:
        return build(name, _declare.functions[name], as_method=False)
    written_out = _declare.plain_functions.get(name)
    return None if written_out is None else overridable(written_out)


def operators_of(module: str) -> dict[str, Operator]:
    """Those that a module publishes: ``rushlight.fft`` has ``aten.fft_rfft`` as ``rfft``."""
    prefix = f"aten.{module.rpartition('.')[2]}_"
    found = {name: op for name, op in operators.items() if name.startswith(prefix)}
    return {name.removeprefix(prefix): op for name, op in found.items() if "_backward" not in name}


def member(module: str, name: str) -> Form:
    """The function for one of those, for the module's ``__getattr__``."""
    if (op := operators_of(module).get(name)) is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    form = build(name, [op], as_method=False)
    form.__module__ = module
    return form


class LazyMethod:
    """Stands in a class's dictionary until first use, so that the import compiles no entries."""

    def __init__(self, name: str, make: Callable[[], Form], owner: type = Tensor) -> None:
        self._name, self._make, self._owner = name, make, owner
        setattr(owner, name, self)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        form = self._make()
        setattr(self._owner, self._name, form)
        return form.__get__(instance, owner)


#: The members of Tensor that are not made from a schema.
written_out_methods: set[str] = set()


def install_methods() -> None:
    written_out_methods.update(vars(Tensor))
    for name, overloads in _declare.methods.items():
        if name not in vars(Tensor):  # one that is written out takes precedence
            LazyMethod(name, lambda name=name, ops=overloads: build(name, ops, as_method=True))  # type: ignore[misc]
