"""Sparse tensors, written in dense operators on their indices and values.

=================  =======================================================================
``_pattern``       the index tensors, their checks, and their sorted forms
``_entries``       what stands in for a storage; splitting into values, and joining again
``_layer``         the Sparse key, and the table of rules that the other modules fill
``_creation``      the constructors, and in ``_legacy`` the old ones
``_gradients``     the sparse gradients of ``embedding`` and ``gather``
``_exchange``      pickles, checkpoints and SciPy
=================  =======================================================================
"""

from rushlight.sparse import _arithmetic, _conversion, _gradients, _indexing  # noqa: F401
from rushlight.sparse._creation import check_sparse_tensor_invariants
from rushlight.sparse._exchange import from_scipy, to_scipy
from rushlight.sparse._legacy import (
    BFloat16Tensor,
    ByteTensor,
    CharTensor,
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    IntTensor,
    LongTensor,
    ShortTensor,
)
from rushlight.sparse._products import addmm, mm, sampled_addmm
from rushlight.sparse._reductions import log_softmax, softmax, sum

__all__ = [
    "BFloat16Tensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
    "addmm",
    "check_sparse_tensor_invariants",
    "from_scipy",
    "log_softmax",
    "mm",
    "sampled_addmm",
    "softmax",
    "sum",
    "to_scipy",
]
