"""Quantizing a trained model."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rushlight import nn
from rushlight.ao._qconfig import (
    DynamicQConfig,
    default_dynamic_qconfig,
    per_channel_dynamic_qconfig,
)
from rushlight.ao.nn.quantized import dynamic
from rushlight.ao.nn.quantized.modules.linear import check_dtype
from rushlight.dispatch.warning import warn
from rushlight.nn.utils.parametrize import type_before_parametrizations
from rushlight.tensors import dtypes

__all__ = ["default_dynamic_qconfig", "per_channel_dynamic_qconfig", "quantize_dynamic"]

_NAME = "quantize_dynamic"
#: PyTorch has quantized forms of these as well.
_RECURRENT = (nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell, nn.RNNCell)
_KEPT_HOOKS = (
    *("_forward_pre_hooks", "_forward_pre_hooks_with_kwargs", "_forward_hooks"),
    *("_forward_hooks_with_kwargs", "_forward_hooks_always_called"),
)


def quantize_dynamic(
    model: nn.Module,
    qconfig_spec: Collection[Any] | None = None,
    dtype: dtypes.dtype = dtypes.qint8,
    mapping: Mapping[type, Any] | None = None,
    inplace: bool = False,
) -> nn.Module:
    """The model in eval mode, with int8 weights in its Linear layers: a copy, unless ``inplace``.

    ``qconfig_spec`` chooses submodules, with all that they hold, by class or by path. It is a set,
    whose weights get a scale for each row; or a dict to qconfigs, where None leaves a part alone.
    ``mapping`` gives, for each class to replace, the class whose ``from_float`` does it.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"{_NAME}: expected a module, got {type(model).__name__}")
    check_dtype(_NAME, dtype)
    mapping = {nn.Linear: dynamic.Linear} if mapping is None else mapping
    if qconfig_spec is None:
        qconfig_spec = set(mapping)
        if any(type(x) in _RECURRENT and type(x) not in mapping for x in model.modules()):
            warn(f"{_NAME}: recurrent layers have no quantized form, and stay as they are")
    spec = _checked(model, qconfig_spec)
    model = model if inplace else copy.deepcopy(model)

    # All are converted before any is put in place, so that an error leaves the model as it was.
    converted: dict[tuple[int, DynamicQConfig], nn.Module] = {}  # a shared layer stays shared
    places = {}
    for path, module, qconfig in _configured(model, spec, "", None):
        kind = type_before_parametrizations(module)
        if kind in mapping:
            if (id(module), qconfig) not in converted:
                converted[id(module), qconfig] = _converted(module, qconfig, mapping[kind])
            places[path] = converted[id(module), qconfig]
        elif kind in _RECURRENT:
            raise NotImplementedError(
                f"{_NAME}: {kind.__name__} has no quantized form; leave {path!r} out of "
                "qconfig_spec"
            )
    if "" in places:
        if inplace:
            raise RuntimeError(f"{_NAME}: the model itself must be replaced; pass inplace=False")
        return places[""].eval()
    for path, layer in places.items():
        model.set_submodule(path, layer)
    return model.eval()


def _checked(model: nn.Module, given: Collection[Any]) -> Mapping[Any, DynamicQConfig | None]:
    if isinstance(given, (set, frozenset)):
        given = dict.fromkeys(given, per_channel_dynamic_qconfig)
    if not isinstance(given, Mapping):
        raise TypeError(
            f"{_NAME}: qconfig_spec must be a set or a dict, not {type(given).__name__}"
        )
    paths = {path for path, _ in model.named_modules(remove_duplicate=False)}
    for key, qconfig in given.items():
        if not isinstance(key, type) and key not in paths:
            raise ValueError(f"{_NAME}: {key!r} is not a class, or the path of a submodule")
        if qconfig is not None and not isinstance(qconfig, DynamicQConfig):
            raise TypeError(
                f"{_NAME}: the qconfig of {key!r} must be default_dynamic_qconfig, "
                f"per_channel_dynamic_qconfig or None, got {qconfig!r}"
            )
    return given


def _configured(
    module: nn.Module, spec: Mapping[Any, Any], path: str, inherited: DynamicQConfig | None
) -> Iterator[tuple[str, nn.Module, DynamicQConfig]]:
    """A module's own ``qconfig`` comes first, then its path's, its class's and its parent's."""
    qconfig = spec.get(path, spec.get(type_before_parametrizations(module), inherited))
    if (qconfig := getattr(module, "qconfig", qconfig)) is not None:
        yield path, module, qconfig
    for name, child in module._modules.items():
        if child is not None:
            yield from _configured(child, spec, f"{path}.{name}" if path else name, qconfig)


def _converted(module: nn.Module, qconfig: DynamicQConfig, kind: Any) -> nn.Module:
    marked = object.__new__(type(module))
    vars(marked).update(vars(module), qconfig=qconfig)
    layer: nn.Module = kind.from_float(marked)
    for table in _KEPT_HOOKS:  # the very tables, so that the hooks' handles still remove them
        setattr(layer, table, getattr(module, table))
    return layer


def __getattr__(name: str) -> Any:
    refused = importlib.import_module("rushlight.compat._names").STATIC_QUANTIZATION
    if name not in refused:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return refused[name]
