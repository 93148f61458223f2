"""A softmax over many classes that spends little on the rare ones."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import rushlight
from rushlight.nn.modules._layer import Device, DType
from rushlight.nn.modules.container import ModuleList, Sequential
from rushlight.nn.modules.linear import Linear
from rushlight.nn.modules.module import Module
from rushlight.tensors.tensor import Tensor

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """A classifier in two levels, for classes that are numbered from the most frequent.

    The head scores the classes below ``cutoffs[0]``, and one cluster from each cutoff to the next.
    A cluster scores its own classes, from ``div_value`` times fewer features than the one before.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        steps = itertools.pairwise([0, *self.cutoffs])
        if len(self.cutoffs) < 2 or not all(low < high == int(high) for low, high in steps):
            raise ValueError(
                f"{self._get_name()}: cutoffs must be one or more rising integers from 1 to "
                f"{n_classes - 1}, got {self.cutoffs[:-1]}"
            )
        self.in_features, self.n_classes = in_features, n_classes
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(self.cutoffs) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (low, high) in enumerate(itertools.pairwise(self.cutoffs), 1):
            width = int(in_features // div_value**depth)
            narrow = Linear(in_features, width, False, device, dtype)
            self.tail.append(Sequential(narrow, Linear(width, high - low, False, device, dtype)))

    def reset_parameters(self) -> None:
        """Draw the weights of the head and of every cluster afresh."""
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        """The log-probability of each target, and minus their mean."""
        if target_.ndim > 1 or input_.ndim == 0 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(
                f"{self._get_name()}: expected an input ([batch,] features) and a target "
                f"([batch]), got shapes {tuple(input_.shape)} and {tuple(target_.shape)}"
            )
        input, target = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1, 1)
        if ((target < 0) | (target >= self.n_classes)).any():
            raise RuntimeError(
                f"{self._get_name()}: targets must be from 0 to {self.n_classes - 1}, "
                f"got {int(target.min())} to {int(target.max())}"
            )
        in_head, output = target, input.new_zeros(target.shape)
        for cluster, (low, high) in enumerate(itertools.pairwise(self.cutoffs)):
            is_member = (target >= low) & (target < high)
            rows = is_member.nonzero()[:, 0]
            if len(rows):  # an unused cluster gets no gradient
                in_head = in_head.masked_fill(is_member, self.shortlist_size + cluster)
                scores = self.tail[cluster](input[rows]).log_softmax(1)
                chosen = scores.gather(1, target[rows] - low)
                output = output.index_copy(0, rows, chosen.to(output.dtype))
        output = output + self.head(input).log_softmax(1).gather(1, in_head)
        return _ASMoutput(output.reshape(target_.shape), -output.mean())

    def _get_full_log_prob(self, input: Tensor, head_output: Tensor) -> Tensor:
        sizes = [self.shortlist_size] + [1] * self.n_clusters
        frequent, *priors = head_output.log_softmax(-1).split(sizes, -1)
        clusters = zip(priors, self.tail, strict=True)
        rare = [prior + cluster(input).log_softmax(-1) for prior, cluster in clusters]
        return rushlight.cat([frequent, *rare], -1)

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities of all the classes."""
        return self._get_full_log_prob(input, self.head(input))

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each row. The clusters run only where the head prefers one."""
        head_output = self.head(input)
        best = head_output.argmax(-1)
        is_rare = best >= self.shortlist_size
        if is_rare.any():
            best[is_rare] = self._get_full_log_prob(input[is_rare], head_output[is_rare]).argmax(-1)
        return best
