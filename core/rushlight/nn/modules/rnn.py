"""Recurrent layers, and the cells that take one step of them."""

from __future__ import annotations

import numbers
import warnings
import weakref
from collections.abc import Callable
from typing import Any, Self

import rushlight
from rushlight.nn.modules._layer import Device, DType, blank, check_dims, reset_uniform
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.nn.utils.rnn import PackedSequence
from rushlight.ops._cells import CELLS
from rushlight.tensors.tensor import Tensor

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_MODES = "RNN_TANH", "RNN_RELU", "LSTM", "GRU"
_SHOWN = {
    "proj_size": 0,
    "num_layers": 1,
    "bias": True,
    "batch_first": False,
    "dropout": 0,
    "bidirectional": False,
}


def _draw_weights(module: RNNBase | RNNCellBase) -> None:
    for parameter in module.parameters():
        reset_uniform(module.hidden_size, parameter, None)


def _settings(module: RNNBase | RNNCellBase, defaults: dict[str, Any]) -> str:
    values = {name: getattr(module, name, default) for name, default in defaults.items()}
    changed = [f"{name}={value}" for name, value in values.items() if value != defaults[name]]
    return ", ".join([str(module.input_size), str(module.hidden_size), *changed])


def _each(function: Callable[[Tensor], Any], hx: Any) -> Any:
    """Apply a function to a hidden state, or to both of an LSTM's states."""
    return function(hx) if isinstance(hx, Tensor) else tuple(map(function, hx))


def _checked_states(module: Module, hx: Any, is_pair: bool) -> Any:
    states = hx if is_pair else (hx,)
    if is_pair and isinstance(hx, Tensor):
        states = hx = hx.unbind()
    if not isinstance(states, (tuple, list)) or not all(isinstance(x, Tensor) for x in states):
        wanted = "a pair of tensors" if is_pair else "a tensor"
        raise TypeError(f"{module._get_name()}: hx must be {wanted}, got {type(hx).__name__}")
    if len(states) != 1 + is_pair:
        raise RuntimeError(f"{module._get_name()}: hx must hold 2 states, got {len(states)}")
    return hx


class RNNBase(Module):
    """What RNN, LSTM and GRU share: their parameters, their checks and the forms of their input.

    The input is ``(steps, batch, input_size)``, or ``(batch, steps, input_size)`` with
    ``batch_first``, or ``(steps, input_size)``, or a PackedSequence. A state is
    ``(layers * directions, [batch,] size)``, and is zero if it is not given. The results are the
    last layer's outputs, with the directions side by side, and every layer's last state.
    ``dropout`` applies between layers.
    """

    _flat_weights: list[Any]

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.num_layers, self.bias, self.batch_first = num_layers, bias, batch_first
        self.dropout, self.bidirectional, self.proj_size = dropout, bidirectional, proj_size
        self._check_settings()
        self.dropout = float(dropout)

        rows, out = CELLS[mode.lower()].gates * hidden_size, proj_size or hidden_size
        suffixes = ("", "_reverse") if bidirectional else ("",)
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            features = out * len(suffixes) if layer else input_size
            shapes: dict[str, Any] = {"weight_ih": (rows, features), "weight_hh": (rows, out)}
            shapes |= {"bias_ih": rows, "bias_hh": rows} if bias else {}
            shapes |= {"weight_hr": (proj_size, hidden_size)} if proj_size else {}
            for suffix in suffixes:
                self._all_weights.append([f"{role}_l{layer}{suffix}" for role in shapes])
                for name, shape in zip(self._all_weights[-1], shapes.values(), strict=True):
                    setattr(self, name, blank(shape, device, dtype))
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self._init_flat_weights()
        self.reset_parameters()

    def _check_settings(self) -> None:
        owner, dropout = self._get_name(), self.dropout
        if self.mode not in _MODES:
            raise ValueError(f"{owner}: mode must be one of {_MODES}, got {self.mode!r}")
        is_number = isinstance(dropout, numbers.Real) and not isinstance(dropout, bool)
        if not is_number or not 0 <= dropout <= 1:
            raise ValueError(f"{owner}: dropout must be a number from 0 to 1, got {dropout!r}")
        kinds = {"bias": bool, "batch_first": bool, "input_size": int, "hidden_size": int}
        for name, kind in kinds.items():
            if not isinstance(value := getattr(self, name), kind):
                raise TypeError(f"{owner}: {name} must be of type {kind.__name__}, got {value!r}")
        for name in ("input_size", "hidden_size", "num_layers"):
            if getattr(self, name) <= 0:
                raise ValueError(f"{owner}: {name} must be positive, got {getattr(self, name)}")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(
                f"{owner}: proj_size must be 0 for no projection, or else below the hidden size "
                f"{self.hidden_size}, got {self.proj_size}"
            )
        if dropout and self.num_layers == 1:
            message = f"{owner}: dropout applies between layers, so num_layers=1 gets none"
            warnings.warn(message, stacklevel=4)

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly from within ``1 / sqrt(hidden_size)`` of zero."""
        _draw_weights(self)

    # ``_flat_weights`` lists the weights for the operator. Libraries read and write it, and they
    # also replace the attributes behind its back, so it is made again whenever those have changed.

    def _init_flat_weights(self, weights: list[Any] | None = None) -> None:
        self._flat_weights = weights or self._current_weights()
        self._flat_weight_refs = [x if x is None else weakref.ref(x) for x in self._flat_weights]

    def _current_weights(self) -> list[Any]:
        return [getattr(self, name, None) for name in self._flat_weights_names]

    def _update_flat_weights(self) -> None:
        weights = self._current_weights()  # only once, since a parametrization computes them
        pairs = zip(weights, self._flat_weight_refs, strict=True)
        if any(x is not None and (ref is None or ref() is not x) for x, ref in pairs):
            self._init_flat_weights(weights)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in vars(self).get("_flat_weights_names", ()):
            self._flat_weights[self._flat_weights_names.index(name)] = value

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._init_flat_weights()
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["_flat_weight_refs"]
        # A computed weight has a history, which cannot be copied; the next call computes it again.
        state["_flat_weights"] = [self._parameters.get(x) for x in self._flat_weights_names]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._init_flat_weights(self._flat_weights)

    def flatten_parameters(self) -> None:
        """Does nothing: no kernel here needs the weights in one block of memory."""

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The weights of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def check_input(self, input: Tensor, batch_sizes: Tensor | None) -> None:
        """Raise unless a batched input, or the data of a packed one, suits this layer."""
        owner, dtype = self._get_name(), self._flat_weights[0].dtype
        if input.dtype is not dtype and not rushlight.is_autocast_enabled(input.device.type):
            raise ValueError(
                f"{owner}: the input is {input.dtype} and the weights are {dtype}; "
                "convert one of them with .to()"
            )
        rank = 3 if batch_sizes is None else 2
        if input.ndim != rank or input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"{owner}: the input must have {rank} dimensions and {self.input_size} features, "
                f"got shape {input._impl.shape}"
            )

    def get_expected_hidden_size(
        self, input: Tensor, batch_sizes: Tensor | None
    ) -> tuple[int, int, int]:
        """The shape of the hidden state for a batched or packed input."""
        batch = input.shape[not self.batch_first] if batch_sizes is None else int(batch_sizes[0])
        layers = self.num_layers * (2 if self.bidirectional else 1)
        return layers, batch, self.proj_size or self.hidden_size

    def check_hidden_size(
        self,
        hx: Tensor,
        expected_hidden_size: tuple[int, int, int],
        msg: str = "the hidden state must have shape {}, got {}",
    ) -> None:
        """Raise unless the state has this shape."""
        if hx.shape != expected_hidden_size:
            message = msg.format(expected_hidden_size, hx._impl.shape)
            raise RuntimeError(f"{self._get_name()}: {message}")

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        """Raise unless the input and the state suit this layer and each other."""
        self.check_input(input, batch_sizes)
        self.check_hidden_size(hidden, self.get_expected_hidden_size(input, batch_sizes))

    def permute_hidden(self, hx: Any, permutation: Tensor | None) -> Any:
        """The state with its batch reordered."""
        return hx if permutation is None else _each(lambda x: x.index_select(1, permutation), hx)

    def _run(self, input: Any, hx: Any) -> tuple[Any, Any]:
        self._update_flat_weights()
        is_lstm, is_packed = self.mode == "LSTM", isinstance(input, PackedSequence)
        data, batch_sizes, order, inverse = input if is_packed else (input, None, None, None)
        if not isinstance(data, Tensor):
            raise TypeError(
                f"{self._get_name()}: expected a tensor or a PackedSequence, "
                f"got {type(input).__name__}"
            )
        if not is_packed:
            check_dims(self, data, 2, 3)
        is_single, batch_dim = not is_packed and data.ndim == 2, int(not self.batch_first)
        data = data.unsqueeze(batch_dim) if is_single else data
        if hx is None:
            shape = self.get_expected_hidden_size(data, batch_sizes)
            hx, order = data.new_zeros(shape), None
            hx = (hx, data.new_zeros(*shape[:2], self.hidden_size)) if is_lstm else hx
        else:
            hx = _checked_states(self, hx, is_lstm)
            hx = _each(lambda x: x.unsqueeze(min(1, x.ndim)), hx) if is_single else hx
        self.check_forward_args(data, hx, batch_sizes)

        operator, hx = getattr(rushlight, self.mode.lower()), self.permute_hidden(hx, order)
        shared = self._flat_weights, self.bias, self.num_layers, self.dropout, self.training
        if is_packed:
            output, *last = operator(data, batch_sizes, hx, *shared, bool(self.bidirectional))
            output = PackedSequence(output, *input[1:])
        else:
            output, *last = operator(data, hx, *shared, bool(self.bidirectional), self.batch_first)
        if is_single:
            output, last = output.squeeze(batch_dim), [x.squeeze(1) for x in last]
        return output, self.permute_hidden(tuple(last) if is_lstm else last[0], inverse)

    def extra_repr(self) -> str:
        return _settings(self, _SHOWN)


def _refuse_projection(module: Module, options: dict[str, Any]) -> None:
    if "proj_size" in options:
        raise ValueError(f"{type(module).__name__}: only an LSTM has a proj_size")


class RNN(RNNBase):
    """Elman's network: ``h = nonlinearity(W_ih x + b_ih + W_hh h + b_hh)``, with tanh or relu.

    After ``nonlinearity`` it takes the arguments of RNNBase, from ``bias`` on.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        _refuse_projection(self, kwargs)
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"RNN: nonlinearity must be tanh or relu, got {nonlinearity!r}")
        mode = f"RNN_{nonlinearity.upper()}"
        super().__init__(mode, input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor | PackedSequence, hx: Tensor | None = None) -> tuple[Any, Any]:
        return self._run(input, hx)


class LSTM(RNNBase):
    """Long short-term memory. It takes the arguments of RNNBase, less ``mode``.

    Its state is a pair: the hidden state, which ``proj_size`` narrows, and the cell.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)

    def get_expected_cell_size(
        self, input: Tensor, batch_sizes: Tensor | None
    ) -> tuple[int, int, int]:
        """The shape of the cell state for a batched or packed input."""
        return *self.get_expected_hidden_size(input, batch_sizes)[:2], self.hidden_size

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        super().check_forward_args(input, hidden[0], batch_sizes)
        shape = self.get_expected_cell_size(input, batch_sizes)
        self.check_hidden_size(hidden[1], shape, "the cell state must have shape {}, got {}")

    def forward(
        self, input: Tensor | PackedSequence, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Any, Any]:
        return self._run(input, hx)


class GRU(RNNBase):
    """Gated recurrent units. It takes the arguments of RNNBase, less ``mode`` and ``proj_size``."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _refuse_projection(self, kwargs)
        super().__init__("GRU", *args, **kwargs)

    def forward(self, input: Tensor | PackedSequence, hx: Tensor | None = None) -> tuple[Any, Any]:
        return self._run(input, hx)


class RNNCellBase(Module):
    """What the cells share. Each takes ``([batch,] input_size)``, and gives its next state."""

    bias_ih: Parameter | None
    bias_hh: Parameter | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        rows = num_chunks * hidden_size
        self.weight_ih = blank((rows, input_size), device, dtype)
        self.weight_hh = blank((rows, hidden_size), device, dtype)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, blank(rows, device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly from within ``1 / sqrt(hidden_size)`` of zero."""
        _draw_weights(self)

    def _step(self, mode: str, input: Tensor, hx: Any) -> Any:
        check_dims(self, input, 1, 2)
        is_single = input.ndim == 1
        if hx is None:
            hx = input.new_zeros(*input.shape[:-1], self.hidden_size)
            hx = (hx, hx) if mode == "lstm" else hx
        else:
            hx = _checked_states(self, hx, mode == "lstm")
            _each(lambda x: check_dims(self, x, 1, 2), hx)
        if is_single:
            input, hx = input.unsqueeze(0), _each(lambda x: x.unsqueeze(0), hx)
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        state = getattr(rushlight, f"{mode}_cell")(input, hx, *weights)
        return _each(lambda x: x.squeeze(0), state) if is_single else state

    def extra_repr(self) -> str:
        return _settings(self, {"bias": True, "nonlinearity": "tanh"})


class RNNCell(RNNCellBase):
    """One step of an RNN."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Any:
        if (name := self.nonlinearity) not in ("tanh", "relu"):
            raise RuntimeError(f"RNNCell: nonlinearity must be tanh or relu, got {name!r}")
        return self._step(f"rnn_{name}", input, hx)


class LSTMCell(RNNCellBase):
    """One step of an LSTM."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> Any:
        return self._step("lstm", input, hx)


class GRUCell(RNNCellBase):
    """One step of a GRU."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Any:
        return self._step("gru", input, hx)
