"""Combine's spectra for diboson searches: turn-ons, powers and exponentials, and ratios of them."""

from collections.abc import Callable

from hepprof.formula.functions import erfc, exp, log, maximum, minimum
from hepprof.formula.interpolation import polynomial
from hepprof.formula.nodes import Formula, as_formula
from hepprof.io.rooworkspace.classes.roofit import along
from hepprof.io.rooworkspace.scope import Definition, Members
from hepprof.model import shapes

_ROOT_S, _LEAST_WIDTH = 13000.0, 0.01  # fixed in their source, in GeV
Spectrum = Callable[..., Formula]


def _log_power(x: Formula, first: Formula | float, second: Formula | float) -> Formula:
    logarithm = log(x / _ROOT_S)
    return exp(-logarithm * (first + second * logarithm))


def _turned_on(spectrum: Spectrum) -> Spectrum:
    """The last two arguments are the middle and the width of the turn-on."""
    return lambda x, *a: spectrum(x, *a[:-2]) * 0.5 * erfc((a[-2] - x) / maximum(a[-1], _LEAST_WIDTH))


def _bump(x: Formula, slope: Formula, mean: Formula, sigma: Formula) -> Formula:
    return exp(slope * x) + exp(-0.5 * ((x - mean) / maximum(sigma, _LEAST_WIDTH)) ** 2)


def _two_exponentials(x: Formula, first: Formula, second: Formula, ratio: Formula) -> Formula:
    return exp(first * x) + minimum(maximum(ratio, 0), 1) * exp(second * x)


def _with_inverse(x: Formula, slope: Formula, inverse: Formula) -> Formula:
    return exp(slope * x + inverse / x)


def _levelled(x: Formula, scale: Formula, rise: Formula) -> Formula:
    return exp(-x / (scale + rise * x))


def _of(spectrum: Spectrum, members: str, denominator: str = "") -> Definition:
    """A spectrum of `x` and the named members, perhaps over the same of other members."""

    def definition(m: Members) -> Formula:
        above, below = ([getattr(m, name) for name in names.split()] for names in (members, denominator))
        return spectrum(m.x, *above) / (spectrum(m.x, *below) if below else 1)

    return definition


def _running_width(m: Members) -> Formula:
    width = m.x**2 * m.width / m.mean
    return as_formula(width / ((m.x**2 - m.mean**2) ** 2 + width**2))


def _exponential_of_polynomial(m: Members) -> Formula:
    """RooFit has had a class of this name too, with other members."""
    if "coefs" in m.source.members:
        return exp(polynomial(m.x, [0, *m.coefs]))
    return exp(polynomial(m._x, [0] * m._lowestOrder + m._coefList) + (m._lowestOrder > 0))


_EXPONENTIAL = _turned_on(lambda x, slope: exp(slope * x))
_POWER = _turned_on(lambda x, power: _log_power(x, -power, 0))
_LOG_POWER = _turned_on(_log_power)
_POWER_EXPONENTIAL = _turned_on(lambda x, slope, power: _log_power(x, 0, power) * exp(-slope * x / _ROOT_S))

VALUES: dict[str, Definition] = {
    "RooErfExpPdf": _of(_EXPONENTIAL, "c offset width"),
    "RooErfPowPdf": _of(_POWER, "c offset width"),
    "RooAlpha4ErfPowPdf": _of(_POWER, "c offset width", "ca offseta widtha"),
    "RooErfPow2Pdf": _of(_LOG_POWER, "c0 c1 offset width"),
    "RooAlpha4ErfPow2Pdf": _of(_LOG_POWER, "c0 c1 offset width", "c0a c1a offseta widtha"),
    "RooErfPowExpPdf": _of(_POWER_EXPONENTIAL, "c0 c1 offset width"),
    "RooAlpha4ErfPowExpPdf": _of(_POWER_EXPONENTIAL, "c0 c1 offset width", "c0a c1a offseta widtha"),
    "RooGausExpPdf": _of(_bump, "c mean sigma"),
    "RooAlpha4GausExpPdf": _of(_bump, "c mean sigma", "ca meana sigmaa"),
    "RooExpNPdf": _of(_with_inverse, "c n"),
    "RooAlpha4ExpNPdf": _of(_with_inverse, "c0 n0", "c1 n1"),
    "RooExpTailPdf": _of(_levelled, "s a"),
    "RooAlpha4ExpTailPdf": _of(_levelled, "s0 a0", "s1 a1"),
    "Roo2ExpPdf": _of(_two_exponentials, "c0 c1 frac"),
    "RooAlpha42ExpPdf": _of(_two_exponentials, "c00 c01 frac0", "c10 c11 frac1"),
    # Combine normalises both sides of these two ratios, which changes a pdf by no more than a factor.
    "RooAlpha": _of(_EXPONENTIAL, "c offset width", "ca offseta widtha"),
    "RooAlphaExp": lambda m: exp((m.c - m.ca) * m.x),
    "RooPowPdf": lambda m: _log_power(m.x, -m.p0, 0),
    "RooPow2Pdf": _of(_log_power, "p0 p1"),
    "RooQCDPdf": lambda m: (1 - m.x / _ROOT_S) ** m.p0 * _log_power(m.x, m.p1, m.p2),
    "RooUser1Pdf": lambda m: (1 - m.x / 500) ** m.p0 / (m.x / 500) ** m.p1,
    "RooBWRunPdf": _running_width,
    "RooErfPdf": lambda m: 0.5 * erfc(m.onOff * (m.turnOn - m.x) / m.width),
    "RooPowerExpPdf": lambda m: m.x**m.power * exp(m.c * m.x),
    "RooPowerFunction": lambda m: m.x**m.r,
    "RooChebyshevPDF": lambda m: along(m.x, shapes.Chebyshev, m.coefs, on=m.range_of("x")),
    **dict.fromkeys(("RooExpPoly", "RooLegacyExpPoly"), _exponential_of_polynomial),
}
