"""The modules of PyTorch that libraries import or probe, and that rushlight does not implement.

A name here either gives the answer that is true without the feature, or raises when it is called.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

from rushlight import compiler
from rushlight.accelerator._namespace import members as device_members
from rushlight.compat import _placements
from rushlight.compiler._module import OptimizedModule
from rushlight.tensors.tensor import Tensor

_DISTRIBUTED = "only data-parallel training is supported"
_GRAPHS = "it is a part of PyTorch's own tracers"
_HOOKS = "there are no communication hooks"
_ONNX = "there is no ONNX export"
_FLEX = "use scaled_dot_product_attention"


class _Refusing(type):
    """A class that can be inherited from, annotated with and tested for, but not called."""

    _reason: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{cls.__name__} is not available in rushlight: {cls._reason}")


def _refused(reason: str, names: str) -> dict[str, Any]:
    members = {
        "_reason": reason,
        "__module__": "rushlight.compat",
        "__doc__": f"Refused: {reason}.",
    }
    return {name: _Refusing(name, (), dict(members)) for name in names.split()}


def _answering(answer: Any, names: str) -> dict[str, Callable[..., Any]]:
    return dict.fromkeys(names.split(), lambda *args, **kwargs: answer)


def _unchanged(subject: Any, *args: Any, **kwargs: Any) -> Any:
    """A mark that only a tracer would read."""
    return subject


def _decorating(*args: Any, **kwargs: Any) -> Callable[[Any], Any]:
    return _unchanged


class _Hints(SimpleNamespace):
    """Settings that tune PyTorch's compiler. They can be set and read back, and change nothing."""


def _distributed(names: str) -> dict[str, Any]:
    return _refused(_DISTRIBUTED, names)


_PLACEMENTS = {name: getattr(_placements, name) for name in _placements.__all__}
_FSDP = _distributed(
    "CPUOffloadPolicy FSDPModule FullyShardedDataParallel MixedPrecisionPolicy fully_shard"
)
_MESH = _distributed("DeviceMesh init_device_mesh")
#: The members of ``distributed`` itself that are refused.
DISTRIBUTED = _MESH | _refused("mpiexec introduces the ranks", "FileStore Store TCPStore")
#: Those of ``ao.quantization``.
STATIC_QUANTIZATION = _refused(
    "the only way to quantize a model is quantize_dynamic",
    "DeQuantStub QConfig QuantStub convert fuse_modules get_default_qconfig prepare prepare_qat",
)

MODULES: dict[str, dict[str, Any]] = {
    "_custom_ops": _refused(_GRAPHS, "get_ctx"),
    "_dynamo": {
        **dict.fromkeys(("allow_in_graph", "assume_constant_result"), _unchanged),
        **_answering(None, "graph_break mark_dynamic mark_static mark_static_address"),
        "OptimizedModule": OptimizedModule,
        "disable": compiler.disable,
        "is_compiling": compiler.is_compiling,
        "reset": compiler.reset,
    },
    "_dynamo._trace_wrapped_higher_order_op": _refused(_GRAPHS, "TransformGetItemToIndex"),
    "_dynamo.config": {"cache_size_limit": 8, "recompile_limit": 8, "suppress_errors": False},
    "_dynamo.eval_frame": {"OptimizedModule": OptimizedModule},
    "_dynamo.utils": _answering(False, "is_compile_supported"),
    "_functorch": {},
    "_functorch.config": {},
    "_higher_order_ops": {},
    "_higher_order_ops.associative_scan": _refused(_GRAPHS, "associative_scan"),
    "_inductor": {},
    "_inductor.config": {"triton": _Hints()},
    "_library": {},
    "_library.simple_registry": _refused("use the functions of library", "SimpleLibraryRegistry"),
    "_subclasses": _refused(_GRAPHS, "FakeTensor FakeTensorMode"),
    "backends.mkl": _answering(False, "is_available"),
    "backends.mkldnn": _answering(False, "is_available"),
    "backends.mps": _answering(False, "is_available is_built is_macos_or_newer"),
    "backends.openmp": _answering(False, "is_available"),
    "cuda.graphs": _refused("there are no CUDA graphs", "CUDAGraph graph"),
    "distributed._composable": {},
    "distributed._composable.fsdp": _distributed("fully_shard"),
    "distributed._functional_collectives": _distributed("all_to_all_single_autograd wait_tensor"),
    "distributed.algorithms": {},
    "distributed.algorithms.ddp_comm_hooks": {},
    "distributed.algorithms.ddp_comm_hooks.default_hooks": _refused(
        _HOOKS, "bf16_compress_hook bf16_compress_wrapper fp16_compress_hook fp16_compress_wrapper"
    ),
    "distributed.algorithms.ddp_comm_hooks.powerSGD_hook": _refused(
        _HOOKS, "PowerSGDState batched_powerSGD_hook powerSGD_hook"
    ),
    "distributed.algorithms.join": _distributed("Join Joinable JoinHook"),
    "distributed.device_mesh": _MESH,
    "distributed.distributed_c10d": _answering(False, "is_ucc_available is_xccl_available"),
    "distributed.fsdp": _FSDP,
    "distributed.fsdp.fully_sharded_data_parallel": _FSDP,
    "distributed.tensor": {**_PLACEMENTS, **_MESH, **_distributed("DTensor distribute_tensor")},
    "distributed.tensor._utils": _distributed("compute_local_shape_and_global_offset"),
    "distributed.tensor.placement_types": _PLACEMENTS,
    "mps": device_members("mps"),
    "nn.attention.flex_attention": {
        **_refused(_FLEX, "AuxRequest BlockMask create_block_mask flex_attention"),
        "_DEFAULT_SPARSE_BLOCK_SIZE": 128,
        "_mask_mod_signature": Callable[[Tensor, Tensor, Tensor, Tensor], Tensor],
    },
    "onnx": {
        **_refused(_ONNX, "export"),
        **_answering(False, "is_in_onnx_export"),
        **_answering(None, "register_custom_op_symbolic"),
    },
    "onnx.symbolic_helper": {"parse_args": _decorating},
    "onnx.symbolic_opset11": {},
    "xpu": device_members("xpu"),
}

_ABSENT = {
    "it is in linalg, where symeig is called eigh": "eig lstsq matrix_rank solve symeig",
    "there are no block-sparse tensors": "sparse_bsc_tensor sparse_bsr_tensor",
}
#: Why a name of the top level is not there, for its ``AttributeError`` to say.
REASONS = {name: reason for reason, names in _ABSENT.items() for name in names.split()}
