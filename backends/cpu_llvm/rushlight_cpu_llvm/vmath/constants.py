"""The polynomials and range limits of each floating-point format.

Polynomials run from the constant term up. Each is a minimax fit, weighted by its effect on the
relative error of the finished function; that error, before any rounding, is given as a power of 2.
"""

from __future__ import annotations

from typing import NamedTuple

from rushlight_cpu_llvm.values import I32, I64, Type


class Format(NamedTuple):
    """What the algorithms need to know of float32 or float64."""

    integer: Type
    fraction_bits: int
    bias: int
    # Below the first, exp rounds to zero. At the second, it has overflowed.
    exp_range: tuple[float, float]
    # From here on, tanh and erf round to 1.
    tanh_limit: float
    erf_limit: float
    # Terms that sum to ln 2. The first is short, so that its product with an exponent is exact.
    ln2: tuple[float, float]
    # Terms that sum to pi / 2. Those of float64 are short enough to need no fused multiply-add.
    half_pi: tuple[float, ...]
    exp: tuple[float, ...]
    log: tuple[float, ...]
    tanh: tuple[float, ...]
    erf: tuple[float, ...]
    erfc_root: tuple[float, ...]
    sin: tuple[float, ...]
    cos: tuple[float, ...]


# fmt: off
SINGLE = Format(
    integer=I32,
    fraction_bits=23,
    bias=127,
    exp_range=(-104.0, 89.0),
    tanh_limit=10.0,
    erf_limit=4.0,
    ln2=(0.693145751953125, 1.428606765330187e-06),
    half_pi=(1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
    # (exp(r) - 1 - r) / r^2 for |r| <= 0.347; -26
    exp=(0.49999997, 0.16666546, 0.041667435, 0.008366277, 0.0013870732),
    # (2 atanh(s) - 2 s) / s^3 in s^2, for |s| <= 0.1716; -30
    log=(0.66666776, 0.39977577, 0.2987106),
    # (tanh(x) - x) / x^3 in x^2, for |x| <= 0.625; -27
    tanh=(-0.33333284, 0.13331483, -0.053742774, 0.020648062, -0.0057140635),
    # erf(x) / x - 1 in x^2, for |x| <= 1; -29
    erf=(
        0.12837917, -0.3761263, 0.11283618, -0.026855126, 0.005190734, -0.00080307614, 7.920359e-05,
    ),
    # erfc(x)^(1/4) in x - 1, for 1 <= x <= 4; -26 in erf
    erfc_root=(
        0.6297695, -0.4154854, 0.004324227, 0.05080987, -0.0037284284, -0.0054926286, 0.0013284702,
        2.1705922e-05, -2.499296e-05,
    ),
    # (sin(r) - r) / r^3 in r^2, for |r| <= 0.88; -26. The interval goes beyond pi / 4 because
    # float32 finds the nearest multiple of pi / 2 only roughly for a large angle.
    sin=(-0.16666643, 0.008331506, -0.00019434),
    # (cos(r) - 1) / r^2 in r^2, for |r| <= 0.88; -31
    cos=(-0.5, 0.041666623, -0.001388634, 2.4333145e-05),
)

DOUBLE = Format(
    integer=I64,
    fraction_bits=52,
    bias=1023,
    exp_range=(-745.2, 710.0),
    tanh_limit=20.0,
    erf_limit=6.0,
    ln2=(0.6931471805601177, -1.7239444525614835e-13),
    half_pi=(
        1.570796325802803, 9.92093629470503e-10, -4.9789962502207207e-17, -2.940788670387328e-27,
    ),
    # (exp(r) - 1 - r) / r^2 for |r| <= 0.347; -60
    exp=(
        0.5, 0.16666666666666677, 0.04166666666666669, 0.008333333333321834, 0.0013888888888881736,
        0.00019841269884439004, 2.4801587281310603e-05, 2.7557246693469732e-06,
        2.755735232917465e-07, 2.5108009276904456e-08, 2.0879802113101267e-09,
    ),
    # (2 atanh(s) - 2 s) / s^3 in s^2, for |s| <= 0.1716; -59
    log=(
        0.6666666666666734, 0.39999999999416264, 0.28571428742166927, 0.22222198586535577,
        0.18183563997355623, 0.15314051450616747, 0.1479600384240224,
    ),
    # (tanh(x) - x) / x^3 in x^2, for |x| <= 0.625; -60
    tanh=(
        -0.33333333333333315, 0.1333333333333, -0.053968253966180046, 0.021869488471652147,
        -0.008863234354651797, 0.0035921143828907126, -0.0014557282481469365,
        0.0005894610286844038, -0.00023703622610722256, 9.159968485966125e-05,
        -3.022720376310158e-05, 6.059426540174102e-06,
    ),
    # erf(x) / x - 1 in x^2, for |x| <= 1; -55
    erf=(
        0.12837916709551256, -0.3761263890318334, 0.11283791670936526, -0.026866170641864782,
        0.005223977595779624, -0.000854832543192872, 0.00012055278731124996,
        -1.4924428912262086e-05, 1.6443669034413524e-06, -1.61801266475482e-07,
        1.3599366124496994e-08, -7.574536371160267e-10,
    ),
    # erfc(x)^(1/4) in x - 1, for 1 <= x <= 6; -55 in erf
    erfc_root=(
        0.6297695139034098, -0.415485322161642, 0.004315721727407071, 0.05089054941116403,
        -0.004030979316967937, -0.00493083102620086, 0.0007768009079177698, 0.00029609643001543817,
        -7.335894452571351e-05, -9.578224883240992e-06, 3.725794249443566e-06,
        1.6279321902119744e-07, -5.942690326799693e-08, -5.611004315738049e-08,
        2.5345170798824303e-08, -6.107722731063212e-09, 1.3679747048039714e-09,
        -3.0713611936066246e-10, 5.422385826140246e-11, -6.321198368411928e-12,
        4.2736239462833427e-13, -1.2750737853865941e-14,
    ),
    # (sin(r) - r) / r^3 in r^2, for |r| <= 0.786; -58
    sin=(
        -0.16666666666666632, 0.008333333333322463, -0.00019841269829824366, 2.755731369232349e-06,
        -2.5050757570936635e-08, 1.589673678203677e-10,
    ),
    # (cos(r) - 1) / r^2 in r^2, for |r| <= 0.786; -63
    cos=(
        -0.5, 0.041666666666666595, -0.0013888888888873316, 2.48015872889736e-05,
        -2.7557314206265914e-07, 2.0875703656585556e-09, -1.1358647391017098e-11,
    ),
)

# erfc(x) exp(x^2) / t in t = 2 / (x + 2), for 0 <= x <= 10.5; -28. Its terms cancel, so it must
# be summed in float64, though it is only accurate enough for float32.
SCALED_ERFC = (
    0.28208918644276887, 0.2822368245928487, 0.24533582657707217, 0.18470110227182962,
    0.058087977487829824, 0.027804345796328792, -0.009907258971553364, -0.302261393307793,
    0.3898906761389797, -0.1942945907746832, 0.036317307388927716,
)
# fmt: on

FORMATS = {32: SINGLE, 64: DOUBLE}
