"""Those special functions that the top level has too, under SciPy's names."""

from __future__ import annotations

from typing import Any

import rushlight

_SAME = "digamma erf erfc erfinv exp2 expm1 i0 log1p log_softmax logit logsumexp polygamma round"
_NAMES = {name: name for name in f"{_SAME} sinc softmax xlogy".split()} | {
    "expit": "sigmoid",
    "gammainc": "igamma",
    "gammaincc": "igammac",
    "gammaln": "lgamma",
    "multigammaln": "mvlgamma",
    "psi": "digamma",
}
__all__ = sorted(_NAMES)


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, getattr(rushlight, _NAMES[name]))
