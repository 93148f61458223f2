"""From a generator of LLVM IR to the address of machine code, by way of the disk cache."""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from rushlight import plugin
from rushlight_cpu_llvm.builder import Module
from rushlight_cpu_llvm.target import Target, host_target

# Adds to the module an exported function of the given name.
Generator = Callable[[Module, str], None]

_disk = plugin.DiskCache("cpu")
_addresses: dict[str, int] = {}
_libraries = itertools.count()
lock = threading.RLock()
# A child must not inherit LLVM in the middle of another thread's compilation.
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def load(description: str, generate: Generator) -> int:
    """The address of a generated function, which ``description`` must determine completely."""
    target = host_target()
    with lock:
        if description not in _addresses:
            identity = f"{_toolchain()} {target} {target.triple} {description}"
            name = f"kernel_{hashlib.sha256(identity.encode()).hexdigest()[:40]}"
            code = _disk.fetch(identity, lambda: compile_object(generate, name, target))
            library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            linked = library.export_symbol(name).link(_engine(), f"library_{next(_libraries)}")
            _addresses[description] = linked[name]
            linked.detach()  # the code stays for good: workers may be in it even at exit
        return _addresses[description]


def compile_object(generate: Generator, name: str, target: Target) -> bytes:
    """Object code for any target, whether or not this processor runs it."""
    return bytes(_machine(target).emit_object(_prepare(generate, name, target)))


def assembly(generate: Generator, target: Target) -> str:
    return str(_machine(target).emit_assembly(_prepare(generate, "kernel", target)))


def _prepare(generate: Generator, name: str, target: Target) -> Any:
    module = Module(target)
    generate(module, name)
    parsed = llvm.parse_assembly(str(module.ir))
    parsed.data_layout = str(_machine(target).target_data)
    parsed.verify()
    # Generators emit their own vectors, so two passes do: one puts variables in registers, and one
    # folds constants, which instruction selection would not see across blocks.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_sccp_pass()
    passes.run(parsed, llvm.create_pass_builder(_machine(target), llvm.PipelineTuningOptions()))
    return parsed


def _new_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = [f"+{feature}" for feature in target.features]
    return llvm.Target.from_triple(target.triple).create_target_machine(
        features=",".join(features), opt=2, reloc="pic", codemodel="small", jit=True
    )


_machine = functools.cache(_new_machine)


@functools.cache
def _engine() -> Any:
    """JITLink keeps an object's code and constants together. MCJIT may map them gigabytes apart,
    which a 32-bit offset cannot span, and then aborts the process.
    """
    return llvm.create_lljit_compiler(_new_machine(host_target()), use_jit_link=True)


@functools.cache
def _toolchain() -> str:
    """A digest of all that turns a description into code: this package's source, and LLVM."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {llvm.llvm_version_info}".encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
