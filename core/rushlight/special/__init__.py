"""Special functions, under SciPy's names. All are pointwise tensor code, so any device has them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import rushlight
from rushlight.ops import _forms
from rushlight.special import _bessel, _entropy, _normal, _polynomials, _zeta  # noqa: F401

if TYPE_CHECKING:
    from rushlight.special._functions import *  # noqa: F403

# Those that the top level has too.
_SAME = "digamma erf erfc erfinv exp2 expm1 i0 log1p log_softmax logit logsumexp polygamma round"
_NAMES = {name: name for name in f"{_SAME} sinc softmax xlogy".split()} | {
    "expit": "sigmoid",
    "gammainc": "igamma",
    "gammaincc": "igammac",
    "gammaln": "lgamma",
    "multigammaln": "mvlgamma",
    "psi": "digamma",
}
__all__ = sorted([*_NAMES, *_forms.operators_of(__name__)])


def __getattr__(name: str) -> Any:
    found = getattr(rushlight, _NAMES[name]) if name in _NAMES else _forms.member(__name__, name)
    return globals().setdefault(name, found)


def __dir__() -> list[str]:
    return __all__
