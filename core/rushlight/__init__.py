"""rushlight: PyTorch's API and architecture in readable Python, with every device a plugin."""

import importlib as _importlib
import math as _math
import typing as _typing

import rushlight.dispatch.plugins  # installs the loader of devices
from rushlight import _ranks, autograd, random, return_types
from rushlight._threads import get_num_threads, set_num_threads
from rushlight.autograd import (
    enable_grad,
    inference_mode,
    is_anomaly_check_nan_enabled,
    is_anomaly_enabled,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_anomaly_enabled,
    set_grad_enabled,
)
from rushlight.compat import _placeholders
from rushlight.ops import _declare, _forms
from rushlight.ops._namespaces import namespaces as ops
from rushlight.ops.legacy import (
    BFloat16Tensor,
    BoolTensor,
    ByteTensor,
    CharTensor,
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    IntTensor,
    LongTensor,
    ShortTensor,
)
from rushlight.random import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)
from rushlight.tensors.devices import device, get_default_device, set_default_device
from rushlight.tensors.dtypes import (
    bfloat16,
    can_cast,
    complex64,
    complex128,
    dtype,
    finfo,
    float4_e2m1fn_x2,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    get_default_dtype,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    qint8,
    qint32,
    quint8,
    uint8,
    uint16,
    uint32,
    uint64,
)
from rushlight.tensors.dtypes import bool_ as bool
from rushlight.tensors.quantizers import (
    per_channel_affine,
    per_channel_affine_float_qparams,
    per_channel_symmetric,
    per_tensor_affine,
    per_tensor_symmetric,
    qscheme,
)
from rushlight.tensors.runtime import OutOfMemoryError
from rushlight.tensors.storage import UntypedStorage
from rushlight.tensors.strides import (
    Size,
    channels_last,
    channels_last_3d,
    contiguous_format,
    layout,
    memory_format,
    preserve_format,
    sparse_bsc,
    sparse_bsr,
    sparse_coo,
    sparse_csc,
    sparse_csr,
    strided,
)
from rushlight.tensors.tensor import Tensor
from rushlight.version import __version__

del rushlight

half, float, double, short, int, long = float16, float32, float64, int16, int32, int64
cfloat, cdouble, legacy_contiguous_format = complex64, complex128, contiguous_format
inf, nan, pi, e, newaxis = _math.inf, _math.nan, _math.pi, _math.e, None

if _typing.TYPE_CHECKING:
    from rushlight import (
        accelerator,
        amp,
        ao,
        backends,
        compiler,
        cpu,
        cuda,
        distributed,
        distributions,
        export,
        fft,
        func,
        fx,
        hub,
        jit,
        library,
        linalg,
        multiprocessing,
        nn,
        optim,
        overrides,
        plugin,
        profiler,
        quantization,
        serialization,
        signal,
        sparse,
        special,
        storage,
        testing,
        types,
        utils,
    )
    from rushlight._functions import *  # noqa: F403
    from rushlight._printing import set_printoptions
    from rushlight._settings import *  # noqa: F403
    from rushlight._summary import summary
    from rushlight.accelerator import Event, Stream, get_device_module
    from rushlight.amp import GradScaler, autocast
    from rushlight.amp._state import get_autocast_dtype, is_autocast_enabled
    from rushlight.compiler import compile
    from rushlight.compiler._explain import explain
    from rushlight.func import vmap
    from rushlight.linalg._low_rank import pca_lowrank, svd_lowrank
    from rushlight.serialization import load, save
    from rushlight.sparse._creation import (
        sparse_compressed_tensor,
        sparse_coo_tensor,
        sparse_csc_tensor,
        sparse_csr_tensor,
    )

# Loaded on first use: submodules, and names that live in one.
_SUBMODULES = (
    *("ao", "quantization"),
    *("_C", "_utils", "accelerator", "amp", "backends", "compiler", "cpu", "cuda", "distributions"),
    *("func", "hub", "jit", "library", "linalg", "multiprocessing", "nn", "optim", "overrides"),
    *("plugin", "serialization", "special", "storage", "testing", "torch_version", "types"),
    *("fft", "signal"),
    *("export", "fx", "profiler", "utils", "_VF", "distributed", "sparse"),
)
_LENDERS = {
    "_C": "SymBool SymFloat SymInt sym_float sym_int sym_max sym_min sym_not",
    "_VF": (
        "_sample_dirichlet _shape_as_tensor _standard_gamma _weight_norm "
        "binary_cross_entropy_with_logits binomial cosine_embedding_loss ctc_loss embedding_bag "
        "hinge_embedding_loss kl_div margin_ranking_loss norm_except_dim poisson poisson_nll_loss "
        "triplet_margin_loss"
    ),
    "_checks": "_assert_async _check _check_tensor_all _check_tensor_all_with _check_with",
    "_printing": "set_printoptions",
    "_settings": (
        "are_deterministic_algorithms_enabled get_deterministic_debug_mode "
        "get_float32_matmul_precision get_num_interop_threads "
        "is_deterministic_algorithms_warn_only_enabled set_deterministic_debug_mode "
        "set_float32_matmul_precision set_flush_denormal set_num_interop_threads "
        "use_deterministic_algorithms"
    ),
    "_summary": "summary",
    "accelerator": "Event Stream get_device_module",
    "amp": "GradScaler autocast",
    "amp._state": (
        "clear_autocast_cache get_autocast_cpu_dtype get_autocast_dtype get_autocast_gpu_dtype "
        "is_autocast_cache_enabled is_autocast_cpu_enabled is_autocast_enabled "
        "set_autocast_cache_enabled set_autocast_dtype set_autocast_enabled"
    ),
    "ao.nn.quantized.modules.linear": "ScriptObject",
    "compiler": "compile",
    "compiler._explain": "explain",
    "func": "vmap",
    "linalg._low_rank": "pca_lowrank svd_lowrank",
    "serialization": "load save",
    "sparse._creation": (
        "sparse_compressed_tensor sparse_coo_tensor sparse_csc_tensor sparse_csr_tensor"
    ),
    "storage": (
        "BFloat16Storage BoolStorage ByteStorage CharStorage DoubleStorage FloatStorage "
        "HalfStorage IntStorage LongStorage ShortStorage Storage TypedStorage is_storage "
        "QInt8Storage QInt32Storage QUInt8Storage"
    ),
    "utils.dlpack": "to_dlpack",
}
_BORROWED = {name: module for module, names in _LENDERS.items() for name in names.split()}


def _load(name: str) -> _typing.Any:
    if name in _SUBMODULES:
        return _importlib.import_module(f"rushlight.{name}")
    if name in _BORROWED:
        found = getattr(_importlib.import_module(f"rushlight.{_BORROWED[name]}"), name)
    elif name == "__all__":
        return [each for each in __dir__() if each[0] != "_" and each not in _INTERNAL]
    elif (found := _forms.public_function(name)) is None:
        found = _device_module(name) or _placeholders.submodule(__name__, name)
    globals()[name] = found
    return found


def _device_module(name: str) -> _typing.Any:
    """Each installed device type has its functions under its own name, as ``cuda`` has."""
    from rushlight.accelerator import _choice, _namespace

    is_device = name[0] != "_" and name not in _placeholders.table() and _choice.is_known(name)
    return _namespace.module_for(name) if is_device else None


if not _typing.TYPE_CHECKING:  # so that a misspelt name is an error there
    __getattr__ = _load

_INTERNAL = ("cli", "compat", "dispatch", "graph", "loops", "tensors")


def __dir__() -> list[str]:
    return sorted(
        {*globals(), *_SUBMODULES, *_BORROWED, *_declare.functions, *_declare.plain_functions}
    )
