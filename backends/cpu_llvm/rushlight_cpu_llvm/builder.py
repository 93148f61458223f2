"""A thin builder over ``llvmlite.ir``: constants, calls, variables and structured control flow."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from rushlight_cpu_llvm.target import Target
from rushlight_cpu_llvm.values import I64, POINTER, Pointer, Type, Value


class Module:
    """The functions and data that are compiled together."""

    def __init__(self, target: Target) -> None:
        self.target, self.ir = target, ir.Module()
        self.ir.triple = target.triple

    @contextmanager
    def function(
        self, name: str, result: Type | None, *parameters: Type, exported: bool = False
    ) -> Iterator[Builder]:
        """Define a function. One without a result returns when the block ends."""
        function = ir.Function(self.ir, _signature(result, parameters), name)
        function.attributes.add("nounwind")
        if not exported:
            function.linkage = "internal"
        builder = Builder(self, function, parameters, result)
        yield builder
        builder.finish()

    def data(self, name: str, size: int) -> None:
        """Reserve zeroed bytes, which ``Builder.symbol`` finds by name."""
        type = ir.ArrayType(ir.IntType(8), size)
        variable = ir.GlobalVariable(self.ir, type, name)
        variable.initializer, variable.align, variable.linkage = type(None), 64, "internal"


class Variable:
    """A mutable slot, which LLVM turns back into registers."""

    def __init__(self, initial: Value) -> None:
        self._slot = initial.builder.array(initial.type.vector(1), initial.type.lanes, initial.type)
        self.type = initial.type
        self.set(initial)

    def get(self) -> Value:
        return self._slot.load(self.type.lanes)

    def set(self, value: Value | float) -> None:
        self._slot.store(self._slot.address.builder.wrap(value, self.type))


class Builder:
    """Emits the body of one function."""

    def __init__(
        self, module: Module, function: Any, parameters: Sequence[Type], result: Type | None
    ) -> None:
        self.module, self.target, self._result = module, module.target, result
        # Stack slots go in a block of their own, where LLVM looks for variables to promote.
        self._stack = ir.IRBuilder(function.append_basic_block())
        self._first = function.append_basic_block()
        self.ir = ir.IRBuilder(self._first)
        self.arguments = [
            Value(self, argument, type)
            for argument, type in zip(function.args, parameters, strict=True)
        ]

    def finish(self) -> None:
        self._stack.branch(self._first)
        if not self.ir.block.is_terminated:
            (self.ir.ret_void if self._result is None else self.ir.unreachable)()

    # Values

    def constant(self, number: float, type: Type) -> Value:
        text = _literal(number, type)
        if type.lanes > 1:
            text = f"splat ({type.vector(1).llvm} {text})"
        return Value(self, _Spelled(type.llvm, text), type)

    def constants(self, numbers: Sequence[float], lane: Type) -> Value:
        type = lane.vector(len(numbers))
        return Value(self, ir.Constant(type.llvm, list(numbers)), type)

    def wrap(self, value: Value | float, type: Type) -> Value:
        """A Python number as a constant of ``type``, or a value widened to its lanes."""
        return value.splat(type.lanes) if isinstance(value, Value) else self.constant(value, type)

    def unify(self, *operands: Value | float, lanes: int = 1) -> list[Value]:
        """The operands in one type, as wide as the widest."""
        types = [operand.type for operand in operands if isinstance(operand, Value)]
        if any(type[:2] != types[0][:2] for type in types):
            raise TypeError(f"operands of different types: {types}")
        widest = types[0].vector(max(lanes, *(type.lanes for type in types)))
        return [self.wrap(operand, widest) for operand in operands]

    def select(self, condition: Value, yes: Value | float, no: Value | float) -> Value:
        first, second = self.unify(yes, no, lanes=condition.type.lanes)
        return first.like(self.ir.select(condition.ir, first.ir, second.ir))

    def minimum(self, left: Value, right: Value | float) -> Value:
        """The lesser, or ``right`` if either is NaN: one instruction on x86."""
        return self.select(left < right, left, right)

    def maximum(self, left: Value, right: Value | float) -> Value:
        """The greater, or ``right`` if either is NaN: one instruction on x86."""
        return self.select(left > right, left, right)

    def multiply_add(self, a: Value, b: Value | float, c: Value | float) -> Value:
        """``a * b + c``, rounded once where the target can."""
        if a.type.kind == "float" and self.target.has_fma:
            return self.intrinsic("fma", a, b, c)
        return a * b + c

    # Calls and memory

    def intrinsic(self, name: str, *operands: Value | float) -> Value:
        """Call an LLVM intrinsic whose operands and result share one type."""
        values = self.unify(*operands)
        return self.call(f"llvm.{name}.{values[0].type.suffix}", values[0].type, *values)

    def call(
        self, callee: str | Value, result: Type | None, *arguments: Value | Pointer | int
    ) -> Value:
        """Call a function of this module or of the process by name, or any by its address."""
        values = [
            argument.address if isinstance(argument, Pointer) else
            argument if isinstance(argument, Value) else self.constant(argument, I64)
            for argument in arguments
        ]  # fmt: skip
        signature = _signature(result, [value.type for value in values])
        if isinstance(callee, str):
            function = self.module.ir.globals.get(callee)
            if function is None:
                function = ir.Function(self.module.ir, signature, callee)
        else:
            function = self.ir.inttoptr(callee.ir, ir.PointerType(signature))
        emitted = self.ir.call(function, [value.ir for value in values])
        return Value(self, emitted, result or Type("void", 0))

    def symbol(self, name: str, element: Type) -> Pointer:
        """The address of a function or of data in this module."""
        return Pointer(Value(self, _opaque(self.module.ir.globals[name]), POINTER), element)

    def array(self, element: Type, count: int, layout: Type | None = None) -> Pointer:
        """Uninitialised stack memory, one block for the whole call."""
        slot = self._stack.alloca(layout.llvm if layout else ir.ArrayType(element.llvm, count))
        return Pointer(Value(self, _opaque(slot), POINTER), element)

    # Control flow

    def give(self, result: Value | int | None = None) -> None:
        """Return from the function."""
        if self._result is None or result is None:
            self.ir.ret_void()
        else:
            self.ir.ret(self.wrap(result, self._result).ir)

    @contextmanager
    def when(self, condition: Value, likely: bool | None = None) -> Iterator[None]:
        with self.ir.if_then(condition.ir, likely):
            yield

    @contextmanager
    def branch(self, condition: Value, likely: bool | None = None) -> Iterator[tuple[Any, Any]]:
        """Yield two context managers, for the code that runs if it holds and if it does not."""
        with self.ir.if_else(condition.ir, likely) as arms:
            yield arms

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A ``while`` loop."""
        test, body, done = (self.ir.append_basic_block() for _ in range(3))
        self.ir.branch(test)
        self.ir.position_at_end(test)
        self.ir.cbranch(condition().ir, body, done)
        self.ir.position_at_end(body)
        yield
        if not self.ir.block.is_terminated:
            self.ir.branch(test)
        self.ir.position_at_end(done)

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """``for index in range(start, stop, step)``, with a positive step."""
        counter = Variable(self.wrap(start, I64))
        with self.repeat(lambda: counter.get() < stop):
            index = counter.get()
            yield index
            counter.set(index + step)


class _Spelled(NamedTuple):
    """An operand as LLVM spells it, for those that llvmlite cannot: splats and opaque pointers."""

    type: Any
    text: str

    def get_reference(self) -> str:
        return self.text


def _signature(result: Type | None, parameters: Sequence[Type]) -> Any:
    returned = ir.VoidType() if result is None else result.llvm
    return ir.FunctionType(returned, [parameter.llvm for parameter in parameters])


def _opaque(pointer: Any) -> Any:
    """llvmlite still gives some pointers a pointee type, which LLVM itself has dropped."""
    return _Spelled(POINTER.llvm, pointer.get_reference())


def _literal(number: float, type: Type) -> str:
    if type.kind == "pointer":
        return "null"
    if type.kind != "float":
        return str(int(number) & ((1 << type.bits) - 1))
    if type.bits == 32:
        try:
            (number,) = struct.unpack("f", struct.pack("f", number))
        except OverflowError:
            number = math.copysign(math.inf, number)
    return f"0x{struct.pack('>d', number).hex()}"
