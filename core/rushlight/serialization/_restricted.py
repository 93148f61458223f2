"""The unpickler that runs no code of a file's choosing, and the list of what it may use.

Limiting the names that a file can look up is not enough: a pickle can also call what it has, set
its attributes and store items in it. Each of those opcodes is checked here.
"""

from __future__ import annotations

import codecs
import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NoReturn

from rushlight import _utils
from rushlight.nn.parameter import Parameter
from rushlight.serialization import _arrays, _names
from rushlight.storage import TypedStorage, UntypedStorage
from rushlight.tensors import dtypes, quantizers, strides
from rushlight.tensors.devices import device
from rushlight.tensors.tensor import Tensor

# What a file may call with arguments of exactly these types. Nothing here takes a size.
_SIGNATURES: dict[Any, list[tuple[type, ...]]] = {
    OrderedDict: [(), (list,)],
    Counter: [(), (dict,)],
    set: [(), (list,)],
    frozenset: [(), (list,)],
    bytes: [()],
    bytearray: [(), (bytes,), (str, str)],
    codecs.encode: [(str, str)],
    complex: [(float, float)],
    strides.Size: [(tuple,), (list,)],
    device: [(str,), (str, int)],
    Parameter: [(Tensor, bool)],
    _utils._get_layout: [(str,)],
}
# These check their own arguments.
_REBUILDERS = (
    *(_utils._rebuild_tensor_v2, _utils._rebuild_tensor_v3, _utils._rebuild_from_type_v2),
    *(_utils._rebuild_parameter, _utils._rebuild_parameter_with_state),
    *(_utils._rebuild_meta_tensor_no_storage, _utils._rebuild_wrapper_subclass),
    _utils._rebuild_sparse_tensor,
    _utils._rebuild_qtensor,
)
_FORMATS = (strides.contiguous_format, strides.channels_last, strides.channels_last_3d)
_SCHEMES = [x for x in vars(quantizers).values() if isinstance(x, quantizers.qscheme)]
_CONSTANTS = (Tensor, UntypedStorage, *_FORMATS, *_SCHEMES, *dtypes.BY_NAME.values())
# No file changes one of these, even if its class has been added.
_INTERNAL = (type, dtypes.dtype, device, strides._Constant, UntypedStorage, TypedStorage)
_SIZED = (str, bytes, list, tuple, dict)

_DEEPEST, _HEAVIEST = 200, 1 << 26  # for tuples, which Python hashes by unguarded recursion


def _dotted(thing: Any) -> str:
    return ".".join(_names.in_file(thing) or (thing.__module__, thing.__qualname__))


_ALWAYS: dict[str, Any] = {
    **{_dotted(thing): thing for thing in (*_SIGNATURES, *_REBUILDERS, *_CONSTANTS)},
    **{".".join(name): kind for name, kind in _names.STORAGE_TYPES.items()},
    "torch._utils._rebuild_tensor": _utils._rebuild_tensor,
    **_arrays.GLOBALS,
}
_added: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let ``load`` use these classes and functions. A pair is one, and its name in the file."""
    _added.extend(_checked(safe_globals))


def get_safe_globals() -> list[Any]:
    """What has been added."""
    return list(dict.fromkeys(_added))


def clear_safe_globals() -> None:
    """Forget all that has been added."""
    _added.clear()


class safe_globals:
    """``add_safe_globals`` for the length of a ``with`` block."""

    def __init__(self, safe_globals: Iterable[Any]) -> None:
        self.safe_globals = _checked(safe_globals)

    def __enter__(self) -> None:
        _added.extend(self.safe_globals)

    def __exit__(self, *exception: object) -> None:
        for entry in self.safe_globals:
            if entry in _added:
                _added.remove(entry)


def _checked(entries: Iterable[Any]) -> list[Any]:
    listed = list(entries)
    for entry in listed:
        is_pair = isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], str)
        if not (is_pair or hasattr(entry, "__qualname__") or _names.in_file(entry)):
            raise TypeError(f"expected a class, a function or (one, its name), got {entry!r}")
    return listed


def _added_by_name() -> dict[str, Any]:
    pairs = [each if isinstance(each, tuple) else (each, _dotted(each)) for each in list(_added)]
    return {name: thing for thing, name in pairs}


def is_allowed(dotted: str) -> bool:
    return dotted in _ALWAYS or dotted in _added_by_name()


def _refuse(what: str, remedy: str = "") -> NoReturn:
    raise pickle.UnpicklingError(
        f"load: the file {what}, which weights_only=True does not allow. {remedy}"
        "If you trust the file to run any code, pass weights_only=False."
    )


def _check_attributes(owner: type, state: Any) -> None:
    """Attributes may be new, or data in place of a public method: no slot, property or code."""
    for part in _utils._state_parts(state):
        if type(part) is not dict or any(type(name) is not str for name in part):
            _refuse(f"gives a {owner.__name__} a state that is not its attributes")
        for name, value in part.items():
            is_data_over_method = (
                name[:1] != "_" and callable(getattr(owner, name, None)) and not callable(value)
            )
            if (hasattr(owner, name) and not is_data_over_method) or name == "_frozen_node":
                _refuse(f"sets the attribute {name!r} of a {owner.__name__}")


class Unpickler(pickle._Unpickler):
    """Python's own unpickler in Python, whose opcodes can be replaced one by one."""

    stack: list[Any]
    metastack: list[list[Any]]
    read: Callable[[int], bytes]
    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)

    def __init__(self, file: Any, nbytes: int, **options: Any) -> None:
        super().__init__(file, **options)
        self._added = _added_by_name()
        self._trusted = {id(thing) for thing in self._added.values()}
        self._allowance = 16 * nbytes + (1 << 20)
        self._nested: dict[int, tuple[int, int, Any]] = {}

    def find_class(self, module: str, name: str) -> Any:
        dotted = ".".join(_names.current(module, name))
        for table in (_ALWAYS, self._added):
            if dotted in table:
                return table[dotted]
        _refuse(
            f"uses {dotted}",
            f"If that is safe to call, allow it with serialization.add_safe_globals([{name}]). ",
        )

    def _charge(self, args: Iterable[Any]) -> None:
        # A short file could otherwise have one long argument copied again and again.
        self._allowance -= sum([len(x) for x in args if isinstance(x, _SIZED)])
        if self._allowance < 0:
            _refuse("builds far more than it holds")

    def _call(self, function: Any, args: Any) -> Any:
        if type(args) is not tuple:
            _refuse("calls a function with arguments that are not a tuple")
        self._charge(args)
        if function is _utils._rebuild_from_type_v2:
            inner, kind, inner_args, state = args
            if not hasattr(kind, "__setstate__"):
                _check_attributes(Tensor, state)
            return function(self._call, kind, (inner, inner_args), state)
        if function is _utils._rebuild_parameter_with_state:
            _check_attributes(Parameter, args[-1])
        elif id(function) not in self._trusted and not any(function is f for f in _REBUILDERS):
            _check_signature(function, args)
        return function(*args)

    def load_reduce(self) -> None:
        args = self.stack.pop()
        self.stack[-1] = self._call(self.stack[-1], args)

    def load_newobj(self) -> None:
        args, kind = self.stack.pop(), self.stack[-1]
        if id(kind) not in self._trusted or not isinstance(kind, type) or type(args) is not tuple:
            _refuse(f"makes an instance of {_label(kind)}")
        self.stack[-1] = kind.__new__(kind, *args)

    def _check_target(self, target: Any, *kinds: type) -> None:
        is_added = id(type(target)) in self._trusted and not isinstance(target, _INTERNAL)
        if not (type(target) in kinds or is_added):
            _refuse(
                f"changes a {type(target).__module__}.{type(target).__qualname__}",
                "If that class is safe, allow it with serialization.add_safe_globals. ",
            )

    def load_build(self) -> None:
        target, state = self.stack[-2:]
        if _arrays.may_build(target, state):
            self._charge(state)
        else:
            self._check_target(target, OrderedDict)
        if type(target) is OrderedDict:
            _check_attributes(OrderedDict, state)
        elif isinstance(target, Tensor) and not hasattr(type(target), "__setstate__"):
            _check_attributes(Tensor, state)
        _STANDARD[pickle.BUILD[0]](self)

    def load_bytearray8(self) -> None:
        # The standard one allocates what is claimed before it reads any of it.
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    def _weigh_tuple(self) -> None:
        made = self.stack[-1]
        inner = [self._nested.get(id(x), (1, len(x))) for x in made if isinstance(x, tuple)]
        if inner:
            depth, weight = 1 + max(x[0] for x in inner), len(made) + sum(x[1] for x in inner)
            if depth > _DEEPEST or weight > _HEAVIEST:
                _refuse("nests tuples too deeply")
            self._nested[id(made)] = depth, weight, made  # kept, so that its id stays its own


_STANDARD: dict[int, Any] = dict(Unpickler.dispatch)


def _label(thing: Any) -> str:
    return thing.__name__ if isinstance(thing, type) else f"a {type(thing).__name__}"


def _check_signature(function: Any, args: tuple[Any, ...]) -> None:
    given = tuple(map(type, args))
    fits = any(function is known and given in _SIGNATURES[known] for known in _SIGNATURES)
    if fits and given == (str, str):
        fits = args[1] in ("latin1", "latin-1")  # the name of another codec imports a module
    elif fits and args and function in (OrderedDict, strides.Size):
        kinds = (list, tuple) if function is OrderedDict else (int,)
        fits = all(type(item) in kinds for item in args[0])
    if not (fits or _arrays.may_call(function, args)):
        _refuse(f"calls {_label(function)} with ({', '.join([kind.__name__ for kind in given])})")


def _storing(opcode: bytes, depth: int | None, *kinds: type) -> None:
    """Check the container, which is so deep in the stack, or else just before the mark."""

    def load(self: Unpickler) -> None:
        self._check_target(self.metastack[-1][-1] if depth is None else self.stack[-depth], *kinds)
        _STANDARD[opcode[0]](self)

    Unpickler.dispatch[opcode[0]] = load


def _weighing(opcode: bytes) -> None:
    def load(self: Unpickler) -> None:
        _STANDARD[opcode[0]](self)
        self._weigh_tuple()

    Unpickler.dispatch[opcode[0]] = load


_storing(pickle.APPEND, 2, list)
_storing(pickle.APPENDS, None, list)
_storing(pickle.ADDITEMS, None, set)
_storing(pickle.SETITEM, 3, dict, OrderedDict, Counter)
_storing(pickle.SETITEMS, None, dict, OrderedDict, Counter)
for _opcode in (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3):
    _weighing(_opcode)
for _name in ("REDUCE", "NEWOBJ", "BUILD", "BYTEARRAY8"):
    Unpickler.dispatch[getattr(pickle, _name)[0]] = getattr(Unpickler, f"load_{_name.lower()}")
for _name in ("INST", "OBJ", "NEWOBJ_EX", "EXT1", "EXT2", "EXT4", "NEXT_BUFFER", "READONLY_BUFFER"):
    Unpickler.dispatch[getattr(pickle, _name)[0]] = lambda self, name=_name: _refuse(
        f"uses the opcode {name}"
    )
