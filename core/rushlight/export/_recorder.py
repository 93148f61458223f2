"""Recording a program's outermost calls on tensors, while it runs on real ones.

Functions arrive through a ``TorchFunctionMode`` and methods through ``intercepting``. A dispatch
key catches any operator that comes by neither way, so that nothing is frozen unnoticed.
"""

from __future__ import annotations

import inspect
import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import rushlight
from rushlight.autograd.function import Function
from rushlight.dispatch import overrides
from rushlight.dispatch.keys import EXPORT, TORCH_FUNCTION, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, find
from rushlight.dispatch.overrides import TorchFunctionMode
from rushlight.dispatch.state import local, using
from rushlight.export import _vocabulary
from rushlight.export._module import State
from rushlight.export._numbers import Number, is_traced, plain
from rushlight.export._values import Values
from rushlight.export._vocabulary import words
from rushlight.fx._intercepting import SETTER, handled_by, intercepting
from rushlight.graph.node import Node, leaves_of, map_aggregate, map_arg
from rushlight.ops.legacy import _TensorType
from rushlight.ops.protocols import BINARY_METHODS
from rushlight.random import default_generator
from rushlight.tensors.devices import device, get_default_device
from rushlight.tensors.dtypes import dtype
from rushlight.tensors.strides import Size
from rushlight.tensors.tensor import Tensor

Args = tuple[Any, ...]
Keywords = dict[str, Any]

_ONLY = frozenset({EXPORT})

_READS_VALUES = words(
    "item tolist numpy equal allclose is_nonzero __bool__ __int__ __float__ __index__ "
    "__contains__ __array__ __dlpack__"
)
_READS_SHAPES = words("nbytes is_same_size is_set_to storage untyped_storage")
#: These change a tensor's description, which a detached twin does not share.
_REDESCRIBING = words(
    "as_strided_ detach_ requires_grad_ resize_ resize_as_ set_ squeeze_ swapaxes_ swapdims_ t_ "
    "transpose_ unsqueeze_"
)
_REFUSED = words(f"apply_ map_ backward data{SETTER} real{SETTER}")
#: Functions that say no more than the methods and attributes that they read.
_DESCRIBING = words(
    "_assert broadcast_shapes get_device is_complex is_conj is_floating_point is_inference is_neg "
    "is_signed is_tensor typename"
)
_FROM_DATA = words("tensor as_tensor asarray from_numpy frombuffer")
_SUBSCRIPTS = {"__getitem__": operator.getitem, "__setitem__": operator.setitem}
_SYNONYMS = {"ndim": "dim", "ndimension": "dim", "nelement": "numel", "shape": "size"}
_COPIES = {"data": "detach", "__copy__": "detach", "__deepcopy__": "clone"}


class _Current(threading.local):
    recorder: Recorder | None = None


_current = _Current()


def _check_watched(what: str) -> None:
    if TORCH_FUNCTION in local.state.excluded:
        raise NotImplementedError(
            f"{what} cannot be traced: it runs in a backward pass, or with __torch_function__ "
            "turned off; make_fx traces a backward pass"
        )


def _in_custom_function() -> bool:
    frame, code = inspect.currentframe(), Function.apply.__func__.__code__  # type: ignore[attr-defined]
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return frame is not None


class Recorder(TorchFunctionMode):
    """``complain`` is told of whatever would freeze a value that may differ in another run."""

    def __init__(self, state: State, complain: Callable[[str], None]) -> None:
        self.values, self.complain = Values(state), complain
        self.graph, self.facts = self.values.graph, self.values.facts
        self._had_grad = local.state.grad_enabled

    @contextmanager
    def recording(self) -> Iterator[None]:
        if _current.recorder is not None:
            raise RuntimeError("a model cannot be traced while another one is being traced")
        try:
            _current.recorder = self
            with using(local.state.including(_ONLY)), intercepting(self._method), self:
                yield
        finally:
            _current.recorder = None

    @contextmanager
    def _paused(self) -> Iterator[None]:
        state = local.state.without(_ONLY).excluding(frozenset({TORCH_FUNCTION}))
        with handled_by(None), using(state):
            yield

    # Where calls arrive

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Keywords | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        is_ours = getattr(func, "__globals__", None) is vars(overrides)  # made by ``overridable``
        if isinstance(func, Operator):
            with self._paused():
                return self._call(func, [func], func, args, kwargs)
        if vars(Tensor).get(name) is func or not is_ours:  # these go on to methods and operators
            return func(*args, **kwargs)
        if name == "numel":
            return args[0].numel()
        if name in _DESCRIBING or (func in _vocabulary.THIN and self._is_plain(args, kwargs)):
            with self:
                return func.__wrapped__(*args, **kwargs)
        with self._paused():
            if name in _READS_VALUES:
                return self._read(f"{name}()", func, args, kwargs)
            leaves = leaves_of((args, kwargs))
            if name in _FROM_DATA and not any(
                isinstance(x, Tensor) or is_traced(x) for x in leaves
            ):
                args, kwargs = map_aggregate((args, kwargs), plain)
                return func(*args, **kwargs)  # a constant, once it is used
            if name in _FROM_DATA:
                func = getattr(rushlight, name)  # the older constructors have a twin of it
            if _vocabulary.name_of(func):
                return self._call(func, _vocabulary.overloads_of_function(func), func, args, kwargs)
            self._pin_tensors(leaves)
        with self:
            return func.__wrapped__(*args, **kwargs)

    def _is_plain(self, args: Args, kwargs: Keywords) -> bool:
        return "out" not in kwargs and not any(map(is_traced, leaves_of((args, kwargs))))

    def _method(self, name: str, member: Callable[..., Any], args: Args, kwargs: Keywords) -> Any:
        x = args[0]
        if name == "__iter__" and x._impl.shape:
            return iter(x.unbind(0))
        if name in _COPIES:
            return getattr(x, _COPIES[name])()
        if name in _REFUSED:
            raise NotImplementedError(f"Tensor.{name} cannot be traced")
        _check_watched(f"Tensor.{name}")
        with self._paused():
            if name in _READS_VALUES:
                return self._read(f"{name}()", member, args, kwargs)
            if name in _SUBSCRIPTS:
                return self._call(_SUBSCRIPTS[name], [], member, args, kwargs)
            if name in ("T", "mT", "H", "mH", "real"):
                return self._call(getattr, [], getattr, (x, name), {})
            if (query := _SYNONYMS.get(name, name)) in _vocabulary.QUERIES:
                return self._query(query, x, *args[1:], *kwargs.values())
            if name == "__len__" and x.ndim:
                return operator.index(self._query("size", x, 0))
            if name in _READS_SHAPES:
                self._pin_tensors(list(args))
            if name in ("dtype", "element_size") or (name == "type" and len(args) == 1):
                self._pin_dtype(x)
            overloads = _vocabulary.overloads_of_method(name)
            if overloads or name in _vocabulary.METHODS:
                return self._call(name, overloads, member, args, kwargs)
            return member(*args, **kwargs)

    def stray(self, op: Operator, args: Args) -> Any:
        """An operator from code that is not watched, and so may have read any size."""
        _check_watched(str(op))
        with self._paused():
            self._pin_tensors(leaves_of(args))
            return self._call(op, [op], op, *op.as_called(args))

    # Questions about tensors

    def _read(self, how: str, function: Callable[..., Any], args: Args, kwargs: Keywords) -> Any:
        tensors = [x for x in leaves_of((args, kwargs)) if isinstance(x, Tensor)]
        if any(x._storage in self.values.varying for x in tensors):
            self.complain(f"{how} reads a tensor's value into Python")
        return function(*args, **kwargs)

    def _pin_dtype(self, x: Tensor) -> None:
        node = self.values.node(x)
        self.facts.guard(self.facts.node(getattr, node, "dtype"), x.dtype, f"{node}.dtype")

    def _pin_tensors(self, leaves: list[Any]) -> None:
        for x in leaves:
            if isinstance(x, Tensor):
                self._pin_dtype(x)
                for size in self._query("size", x):
                    operator.index(size)

    def _query(self, name: str, x: Tensor, *args: Any) -> Any:
        """Sizes are traced. Any other answer is plain, and the graph then requires it."""
        args = tuple([each.pin() if type(each) is Number else each for each in args])
        args = () if args == (None,) else args
        answer, node = getattr(x, name)(*args), self.values.node(x)
        if node.op == "get_attr" and name in ("size", "dim", "numel"):
            return answer
        if name == "size" and not args:
            return Size([self._query("size", x, dim) for dim in range(self._query("dim", x))])
        asked = self.facts.node(name, node, *self.values.argument(args))
        number = Number(self.facts, asked, answer, f"{node}.{name}({', '.join(map(str, args))})")
        return number if name in ("size", "numel") else number.pin()

    # Calls that compute

    def _call(
        self, target: Any, overloads: list[Operator], run: Any, args: Args, kwargs: Keywords
    ) -> Any:
        if local.state.casts:
            raise NotImplementedError(
                "autocast cannot be traced; trace outside it, and call the result within it"
            )
        leaves, values = leaves_of((args, kwargs)), self.values
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        for x in tensors:
            values.node(x)  # a constant is frozen before the call can write to it
        versions, draws = [x._version for x in tensors], default_generator._draws
        given, keywords = map_aggregate((args, kwargs), plain)
        result = run(*given, **keywords)
        if result is NotImplemented or isinstance(result, str):
            return result
        if not isinstance(result, (Tensor, tuple, list, type(None))):
            return self._read(str(target), lambda *args: result, tuple(tensors), {})
        written = [x for x, version in zip(tensors, versions, strict=True) if x._version != version]
        node = self._add(*self._as_operator(target, overloads, args, kwargs))
        is_in_place = bool(written) or node.is_impure(impure_random=False)
        result = self._bind(node, result, [] if is_in_place else tensors)
        if (
            draws != default_generator._draws
            or any(x._storage in values.varying for x in tensors)
            or any(is_traced(x) or isinstance(x, type(default_generator)) for x in leaves)
        ):
            made = [x for x in leaves_of(result) if isinstance(x, Tensor)]
            values.varying.update(x._storage for x in (*written, *made))
        return result

    def _as_operator(
        self, target: Any, overloads: list[Operator], args: Args, kwargs: Keywords
    ) -> tuple[Any, Args, Keywords]:
        if isinstance(target, str) and BINARY_METHODS.get(target, ("", False))[1]:
            args = args[::-1]
        if target == "view" and len(args) > 1 and not isinstance(args[1], dtype):
            is_spread = not isinstance(args[1], (tuple, list))
            return find("aten.view"), (args[0], list(args[1:] if is_spread else args[1])), kwargs
        if target == "to":
            args = tuple([device(x) if isinstance(x, str) else x for x in args])
        elif target == "new" and isinstance(args[-1], Size):  # which a tuple would not mean
            target = "new_empty"
        elif target == "type" and isinstance(kind := args[-1], _TensorType):
            target, args = "to", (args[0], device(kind._place), kind.dtype)
        elif target == "cuda" and len(args) == 1 and not kwargs:
            target, args = "to", (*args, device("cuda"))
        creates = overloads and "device" in overloads[0].schema.positions
        if kwargs.get("device") is not None:
            kwargs = kwargs | {"device": device(plain(kwargs["device"]))}
        elif creates and not any(isinstance(x, Tensor) for x in leaves_of((args, kwargs))):
            kwargs = kwargs | {"device": get_default_device()}
        bound = _vocabulary.bind(overloads, args, kwargs, isinstance(target, str))
        return bound or (target, args, kwargs)

    def _add(self, target: Any, args: Args, kwargs: Keywords) -> Node:
        args, kwargs = self.values.argument((args, kwargs))
        is_off = self._had_grad and not local.state.grad_enabled and not _in_custom_function()
        if is_off and getattr(target, "__name__", target) not in _REDESCRIBING:
            out = {"out": kwargs.pop("out")} if "out" in kwargs else {}  # it may be resized
            args, kwargs = map_arg(args, self._detached), map_arg(kwargs, self._detached) | out
        kind = "call_method" if isinstance(target, str) else "call_function"
        return self.graph.create_node(kind, target, args, kwargs)

    def _detached(self, node: Node) -> Node:
        """A graph has no grad mode, so what ``no_grad`` does is done to each argument."""
        if "impl" not in node.meta or not node.meta["impl"].dtype.is_floating_point:
            return node
        detached = self.facts.node(find("aten.detach"), node)
        detached.meta["impl"] = node.meta["impl"]
        return detached

    def _bind(self, node: Node, result: Any, given: list[Tensor]) -> Any:
        """Where a call such as ``to`` gave back its argument, another run may give a copy."""

        def distinct(x: Any) -> Any:
            return find("aten.alias")(x) if any(x is other for other in given) else x

        result = map_aggregate(result, distinct) if given else result
        if isinstance(result, Tensor):
            if given or self._is_new(result, node):
                self.values.bind(result, node)
        elif result is not None:
            self.values.bind_items(result, node)
            schema = getattr(node.target, "schema", None)
            if schema is None or schema.returns[0].is_list:
                self.facts.guard(self.facts.node(len, node), len(result), f"len({node})")
        return result

    def _is_new(self, result: Tensor, node: Node) -> bool:
        """Whether an in-place call's node is to stand for its result from now on."""
        known = self.values.known(result)
        return known is None or (known.op != "get_attr" and known in node.all_input_nodes)


@EXPORT.handler
def _plan(op: Operator, keys: DispatchKeySet, args: Args) -> Plan:
    def run(*args: Any) -> Any:
        assert _current.recorder is not None
        return _current.recorder.stray(op, args)

    return run
