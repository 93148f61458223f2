"""Typed LLVM values with Python's operators, so that generated code reads as its formula."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from llvmlite import ir

if TYPE_CHECKING:
    from rushlight_cpu_llvm.builder import Builder


class Type(NamedTuple):
    """A scalar or vector type. LLVM keeps signedness in its instructions; we keep it here."""

    kind: str  # float, signed, unsigned, bool or pointer
    bits: int
    lanes: int = 1

    @property
    def size(self) -> int:
        """The bytes in one lane."""
        return self.bits // 8

    @property
    def suffix(self) -> str:
        """The type as it is spelled in the name of an intrinsic."""
        lane = f"{'f' if self.kind == 'float' else 'i'}{self.bits}"
        return lane if self.lanes == 1 else f"v{self.lanes}{lane}"

    @property
    def llvm(self) -> Any:
        return _llvm_type(self)

    def vector(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)


@functools.cache
def _llvm_type(type: Type) -> Any:
    if type.kind == "pointer":
        return ir.PointerType()
    if type.kind == "float":
        lane = {16: ir.HalfType, 32: ir.FloatType, 64: ir.DoubleType}[type.bits]()
    else:
        lane = ir.IntType(type.bits)
    return lane if type.lanes == 1 else ir.VectorType(lane, type.lanes)


BOOL, POINTER = Type("bool", 1), Type("pointer", 64)
F16, F32, F64 = (Type("float", bits) for bits in (16, 32, 64))
I8, I16, I32, I64 = (Type("signed", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("unsigned", bits) for bits in (8, 16, 32, 64))

Operator = Callable[["Value", "Value | float"], "Value"]


def _arithmetic(floating: str, signed: str, unsigned: str = "", swap: bool = False) -> Operator:
    def operator(self: Value, other: Value | float) -> Value:
        left, right = self.builder.unify(*((other, self) if swap else (self, other)))
        name = {"float": floating, "signed": signed}.get(left.type.kind, unsigned or signed)
        return left.like(getattr(self.builder.ir, name)(left.ir, right.ir))

    return operator


def _comparison(symbol: str) -> Operator:
    floating = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"

    def operator(self: Value, other: Value | float) -> Value:
        left, right = self.builder.unify(self, other)
        name = {"float": floating, "signed": "icmp_signed"}.get(left.type.kind, "icmp_unsigned")
        result = getattr(self.builder.ir, name)(symbol, left.ir, right.ir)
        return Value(self.builder, result, BOOL.vector(left.type.lanes))

    return operator


class Value:
    """An SSA value. Python numbers and scalars are widened to meet a vector operand.

    As in C, integer ``//`` and ``%`` truncate, and a zero divisor or an oversized shift is the
    caller's to rule out. Equality is spelled ``eq`` and ``ne``.
    """

    __slots__ = ("builder", "ir", "type")

    def __init__(self, builder: Builder, value: Any, type: Type) -> None:
        self.builder, self.ir, self.type = builder, value, type

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swap=True)
    __floordiv__, __mod__ = _arithmetic("", "sdiv", "udiv"), _arithmetic("", "srem", "urem")
    __and__, __or__, __xor__ = (
        _arithmetic("", "and_"),
        _arithmetic("", "or_"),
        _arithmetic("", "xor"),
    )
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    eq, ne = _comparison("=="), _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth yet: use Builder.when or Builder.select")

    def __neg__(self) -> Value:
        return self.like(self.builder.ir.fneg(self.ir)) if self.type.kind == "float" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.type.kind == "float":
            return self.builder.intrinsic("fabs", self)
        return self.builder.select(self < 0, -self, self)

    def like(self, value: Any) -> Value:
        return Value(self.builder, value, self.type)

    def to(self, lane: Type) -> Value:
        """Convert each lane's number. A float that the integer cannot hold gives any value."""
        old, new, emit = self.type, lane.vector(self.type.lanes), self.builder.ir
        if new == old:
            return self
        if new.kind == "bool":
            return self.ne(0)
        signed = "signed" in (old.kind, new.kind if old.kind == "float" else None)
        if old.kind == new.kind == "float":
            result = (emit.fpext if new.bits > old.bits else emit.fptrunc)(self.ir, new.llvm)
        elif old.kind == "float":
            result = (emit.fptosi if signed else emit.fptoui)(self.ir, new.llvm)
        elif new.kind == "float":
            result = (emit.sitofp if signed else emit.uitofp)(self.ir, new.llvm)
        elif new.bits > old.bits:
            result = (emit.sext if signed else emit.zext)(self.ir, new.llvm)
        else:
            result = emit.trunc(self.ir, new.llvm)
        return Value(self.builder, result, new)

    def bitcast(self, lane: Type) -> Value:
        """Read each lane's bits as another type of the same size."""
        new = lane.vector(self.type.lanes)
        return Value(self.builder, self.builder.ir.bitcast(self.ir, new.llvm), new)

    def splat(self, lanes: int) -> Value:
        if self.type.lanes == lanes:
            return self
        pair = self.builder.constant(0, self.type.vector(2)).with_lane(0, self)
        return pair.shuffle([0] * lanes)

    def shuffle(self, lanes: list[int], other: Value | None = None) -> Value:
        """Pick lanes by number, counting on from this vector into ``other``."""
        if len(lanes) == 1 and other is None:
            return self.lane(lanes[0])
        mask = self.builder.constants(lanes, I32)
        second = self if other is None else other
        result = self.builder.ir.shuffle_vector(self.ir, second.ir, mask.ir)
        return Value(self.builder, result, self.type.vector(len(lanes)))

    def lane(self, index: Value | int) -> Value:
        if self.type.lanes == 1:
            return self
        result = self.builder.ir.extract_element(self.ir, self.builder.wrap(index, I64).ir)
        return Value(self.builder, result, self.type.vector(1))

    def with_lane(self, index: Value | int, value: Value) -> Value:
        position = self.builder.wrap(index, I64).ir
        return self.like(self.builder.ir.insert_element(self.ir, value.ir, position))

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine the lanes pairwise into one scalar."""
        value = self
        while (lanes := value.type.lanes) > 1:
            low, high = list(range(lanes // 2)), list(range(lanes // 2, lanes))
            value = combine(value.shuffle(low), value.shuffle(high))
        return value

    def any(self) -> Value:
        """Whether any lane of a mask is set."""
        if self.type.lanes == 1:
            return self
        packed = Type("unsigned", self.type.lanes)
        return Value(self.builder, self.builder.ir.bitcast(self.ir, packed.llvm), packed).ne(0)


class Pointer:
    """The address of an array of scalars. Indexing loads and stores; ``+`` counts in elements."""

    __slots__ = ("address", "element")

    def __init__(self, address: Value, element: Type) -> None:
        if address.type != POINTER:
            builder = address.builder
            address = Value(builder, builder.ir.inttoptr(address.ir, POINTER.llvm), POINTER)
        self.address, self.element = address, element

    def __add__(self, count: Value | int) -> Pointer:
        if isinstance(count, int) and count == 0:
            return self
        builder = self.address.builder
        index = [builder.wrap(count, I64).ir]
        moved = builder.ir.gep(self.address.ir, index, source_etype=self.element.llvm)
        return Pointer(self.address.like(moved), self.element)

    def __getitem__(self, index: Value | int) -> Value:
        return (self + index).load()

    def __setitem__(self, index: Value | int, value: Value | float) -> None:
        (self + index).store(self.address.builder.wrap(value, self.element))

    def cast(self, element: Type) -> Pointer:
        return Pointer(self.address, element)

    def to_integer(self) -> Value:
        builder = self.address.builder
        return Value(builder, builder.ir.ptrtoint(self.address.ir, I64.llvm), I64)

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        """Read consecutive elements, at any alignment. Lanes outside ``mask`` read as zero."""
        builder, type = self.address.builder, self.element.vector(lanes)
        if mask is None:
            return Value(builder, builder.ir.load(self.address.ir, align=1, typ=type.llvm), type)
        arguments = self.address, builder.constant(1, I32), mask, builder.constant(0, type)
        return builder.call(f"llvm.masked.load.{type.suffix}.p0", type, *arguments)

    def store(self, value: Value, mask: Value | None = None) -> None:
        builder = self.address.builder
        if mask is None:
            builder.ir.store(value.ir, self.address.ir, align=1)
        else:
            name = f"llvm.masked.store.{value.type.suffix}.p0"
            builder.call(name, None, value, self.address, builder.constant(1, I32), mask)

    def prefetch(self) -> None:
        """Start to bring this place into the nearest cache. It need not exist."""
        builder = self.address.builder
        read, nearest, data = (builder.constant(number, I32) for number in (0, 3, 1))
        builder.call("llvm.prefetch.p0", None, self, read, nearest, data)

    def atomic(self, operation: str, operand: Value | int) -> Value:
        """Apply ``add``, ``or``, ``xchg``... in sequential consistency; return the old value."""
        builder = self.address.builder
        value = builder.wrap(operand, self.element)
        return value.like(builder.ir.atomic_rmw(operation, self.address.ir, value.ir, "seq_cst"))

    def atomic_load(self) -> Value:
        builder, type = self.address.builder, self.element
        loaded = builder.ir.load_atomic(self.address.ir, "seq_cst", type.size, typ=type.llvm)
        return Value(builder, loaded, type)
