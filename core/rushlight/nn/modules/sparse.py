"""Layers that look rows up in a table."""

from typing import Self

import rushlight
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.functional import _embedding
from rushlight.nn.modules._layer import Device, DType, shows
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.tensors.tensor import Tensor

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(Module):
    """A matrix with a row for each index."""

    weight: Parameter

    def _make_table(
        self,
        shape: tuple[int, int],
        padding_idx: int | None,
        sparse: bool,
        weight: Tensor | None,
        freeze: bool,
        device: Device,
        dtype: DType,
    ) -> None:
        name = self._get_name()
        if padding_idx is not None:
            padding_idx = _embedding._padding_row(name, padding_idx, shape[0])
        self.num_embeddings, self.embedding_dim = shape
        self.padding_idx, self.sparse = padding_idx, sparse
        if weight is None:
            self.weight = Parameter(rushlight.empty(shape, device=device, dtype=dtype), not freeze)
            self.reset_parameters()
        elif weight.shape == shape:
            self.weight = Parameter(weight.to(device, dtype), not freeze)
        else:
            raise AssertionError(
                f"{name}: the weight must have shape {shape}, got {tuple(weight.shape)}"
            )

    @classmethod
    def _shape_of_table(cls, embeddings: Tensor) -> tuple[int, int]:
        if embeddings.ndim != 2:
            raise AssertionError(
                f"{cls.__name__}: expected a matrix, got shape {tuple(embeddings.shape)}"
            )
        return embeddings.shape[0], embeddings.shape[1]

    def reset_parameters(self) -> None:
        """Draw the rows from the standard normal distribution, and zero the padding row."""
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx].zero_()


class Embedding(_Table):
    """A learned vector for each index. ``functional.embedding`` explains the options."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        shape = num_embeddings, embedding_dim
        self._make_table(shape, padding_idx, sparse, _weight, _freeze, device, dtype)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A layer over an existing matrix, which is not trained unless ``freeze`` is false."""
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        rows, width = cls._shape_of_table(embeddings)
        return cls(rows, width, *options, _weight=embeddings, _freeze=freeze)

    def forward(self, input: Tensor) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, self.padding_idx, *options)

    extra_repr = shows(
        "num_embeddings",
        "embedding_dim",
        bare=2,
        padding_idx=None,
        max_norm=None,
        norm_type=2,
        scale_grad_by_freq=False,
    )


class EmbeddingBag(_Table):
    """The "sum", "mean" or "max" of each bag of embeddings, as in ``functional.embedding_bag``."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.max_norm, self.norm_type, self.mode = max_norm, norm_type, mode
        self.scale_grad_by_freq, self.include_last_offset = scale_grad_by_freq, include_last_offset
        shape = num_embeddings, embedding_dim
        self._make_table(shape, padding_idx, sparse, _weight, False, device, dtype)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A layer over an existing matrix, which is not trained unless ``freeze`` is false."""
        rows, width = cls._shape_of_table(embeddings)
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse
        layer = cls(rows, width, *options, embeddings, include_last_offset, padding_idx)
        return layer.requires_grad_(not freeze)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        bags = per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *options, *bags)

    # No bag has a mode of None, so the mode is always shown.
    extra_repr = shows(
        "num_embeddings",
        "embedding_dim",
        bare=2,
        quoted=True,
        max_norm=None,
        norm_type=2,
        scale_grad_by_freq=False,
        mode=None,
        padding_idx=None,
    )
