"""The classes that ship with Combine."""

import math
from collections.abc import Callable, Sequence
from itertools import repeat

import numpy as np

from hepprof.errors import InputError
from hepprof.formula.functions import cos, erf, exp, log, maximum, sin, where
from hepprof.formula.integrate.quadrature import gauss_rule
from hepprof.formula.interpolation import interpolated, polynomial, shift, two_sided
from hepprof.formula.nodes import Formula, Operand, as_formula, call, constant_value, substitute
from hepprof.io.rooworkspace.classes import steps
from hepprof.io.rooworkspace.classes.roofit import along, curve, on_observable, poisson, product
from hepprof.io.rooworkspace.scope import Definition, Members
from hepprof.model import shapes
from hepprof.model.observables import Observable
from hepprof.model.shapes import Shape
from hepprof.model.shapes.density import total

_Z_MASS, _Z_WIDTH = 91.2, 2.5
_NODES_IN_A_BIN = 10
_NO_TAIL = 1e3  # in widths from the peak


def _normalisation(m: Members) -> Formula:
    symmetric = (theta * float(size) for theta, size in zip(m.thetaList_, m.logKappa_, strict=True))
    pairs = zip(m.asymmThetaList_, m.logAsymmKappa_, strict=True)
    exponent = total([*symmetric, *(shift(theta, up, down, 0.5) for theta, (down, up) in pairs)])
    return product([m.nominalValue_, 1 if constant_value(exponent) == 0 else exp(exponent), *m.otherFactorList_])


def _vertical(m: Members, algorithm: int, width: float) -> Formula:
    """Functions in the order nominal, up, down, up, ..., mixed as they are, without normalisation."""
    nominal, *varied = map(m.scope.value, m.source["_funcList"])
    if algorithm < 0:  # the ratios to the nominal multiply
        return interpolated(nominal, zip(m._coefList, varied[::2], varied[1::2], repeat(1)))
    return mixed(nominal, varied, m._coefList, algorithm, width)


def mixed(
    nominal: Formula, varied: Sequence[Formula], parameters: Sequence[Formula], algorithm: int, width: float
) -> Formula:
    """The nominal value after variations that add, which are given as up, down, up, ..."""
    result = nominal
    for x, high, low in zip(parameters, varied[::2], varied[1::2], strict=True):
        up, down = high - nominal, low - nominal
        if algorithm == 0:
            inside = x * (up * (width + x) - down * (width - x)) / (2 * width)
        else:
            inside = (up * (width + x) ** 2 + down * (width - x) ** 2) / (4 * width)
        result += shift(x, up, down, width) if algorithm > 1 else where(abs(x) < width, inside, two_sided(x, up, down))
    return result


def _vertical_histograms(m: Members) -> Formula:
    """The older templates, whose arguments are normalised pdfs: nominal, up, down, up, ..."""
    given = [m.source["_x"].name] if m.optional("_conditional") else []
    templates = [m.scope.shape(pdf, given).density().value for pdf in m.source["_funcList"]]
    value = steps.varied(templates, m._coefList, m._smoothRegion, m._smoothAlgo < 0)
    return steps.in_each_slice(m, maximum(value, steps.FLOOR))


def _double_crystal_ball(m: Members) -> Shape | Formula:
    mean = m.mean + m.optional("xp", 0)
    found: Shape = along(m.x, shapes.DoubleCrystalBall, mean, m.width, m.width, m.alpha1, m.n1, m.alpha2, m.n2)
    return found


def _rotated(m: Members, first: Formula, second: Formula) -> tuple[Formula, Formula]:
    return cos(m.theta) * first - sin(m.theta) * second, sin(m.theta) * first + cos(m.theta) * second


def _rotated_crystal_ball(m: Members) -> Formula:
    alpha, width = _rotated(m, m.alpha, m.width)
    return curve((m.x - m.mean) / width, shapes.CrystalBall, 0, 1, alpha, m.n)


def _levelled_exponential(m: Members) -> Formula:
    sigma, alpha = _rotated(m, m.sigma, m.alpha)
    return exp(-abs(m.x - m.m) / (sigma + alpha * abs(m.x - m.m)))


def _triangle(m: Members) -> Formula:
    """Its `start` and `stop` count from its tip."""
    below, above = (1 + (m.turn - m.m) / side for side in (m.start, m.stop))
    return where(m.m < m.turn, where(m.m > m.turn + m.start, below, 0), where(m.m < m.turn + m.stop, above, 0))


def _modified_z(m: Members) -> Formula:
    x, mass, power = m.x, m.optional("m", _Z_MASS), m.optional("c", 2)
    value = exp(m.a * x + m.optional("b", 0) * x * x) / (
        (x * x - mass * mass) ** power + (m.optional("w", _Z_WIDTH) * mass) ** power
    )
    if not (given := m.bernCoef):
        return as_formula(value)
    coefficients = [-total(given), *((len(given) + 1) * coefficient for coefficient in reversed(given))]
    return as_formula(value * (1 + curve(x, shapes.Bernstein, coefficients, on=m.range_of("x"))))


def _shifted_power(m: Members) -> Shape:
    if not m.offset:
        return shapes.PowerLaw(m.x, m.a1)
    return shapes.Formula(m.x, (m.x - m.optional("m", _Z_MASS)) ** m.a1)


def _step_bernstein(m: Members) -> Formula:
    low, high = m.range_of("_x")
    y = ((m._x - low) / (high - low) - m._stepThresh) / (1 - m._stepThresh)
    return where(y < 0, 0, curve(y, shapes.Bernstein, m._coefList, on=(0, 1)))


def _smeared_step_bernstein(m: Members) -> Formula:
    """A Bernstein polynomial from the step to 1.1 times the upper end, smeared by a Gaussian."""
    length, degree = 1.1 * m.range_of("_x")[1] - m._stepVal, len(m._coefList) - 1
    centre, width = (m._x - m._mean - m._stepVal) / length, m._sigma / length
    # The moments of that Gaussian between 0 and 1 follow from each other by parts.
    at_low, at_high = (width * width * exp(-0.5 * ((end - centre) / width) ** 2) for end in (0, 1))
    scale = math.sqrt(2) * width
    moments = [math.sqrt(math.pi) / 2 * scale * (erf((1 - centre) / scale) + erf(centre / scale))]
    for k in range(1, degree + 1):
        earlier = at_low if k == 1 else (k - 1) * width * width * moments[-2]
        moments.append(centre * moments[-1] + earlier - at_high)
    return as_formula(length) * total(
        coefficient * total((-1) ** (j - i) * math.comb(degree, j) * math.comb(j, i) * moments[j] for j in later)
        for i, coefficient in enumerate(m._coefList)
        for later in [range(i, degree + 1)]
    )


def turn_on(x: Formula, centre: Operand, width: Operand) -> Formula:
    return 0.5 + 0.5 * erf((x - centre) / width)


def _over_bins(m: Members, position: str, numbered: bool, function: Callable[[Formula], Formula]) -> Formula:
    """A function's mean over the bin of `xArray` that a member lies in; its integral if that member `numbered` them."""
    edges = m.xArray[: m.xBins + 1]
    axes = [(m.source[position], np.arange(len(edges), dtype=float) if numbered else edges)]
    number = steps.lookup(m, axes, np.ones(m.xBins))
    low, width = (
        steps.lookup(m, axes, values - values[0]) + float(values[0]) for values in (edges[:-1], np.diff(edges))
    )
    rule = zip(*(values.tolist() for values in gauss_rule(_NODES_IN_A_BIN)), strict=True)
    mean = number * total(weight * function(low + node * width) for node, weight in rule)
    return mean * width if numbered else mean


def _binned_shape(m: Members) -> Formula:
    if not isinstance(m.x, Observable):
        raise InputError("its first argument must be an observable")
    value = m.scope.value(m.source["mypdf"])
    return maximum(_over_bins(m, "x", False, lambda x: substitute(value, {m.x.name: x})), 0)


def _dijet(m: Members, exponent: Callable[[Formula], Formula]) -> Formula:
    centre, width = (as_formula(m.optional(name, -1)) for name in ("meff", "seff"))

    def function(mass: Formula) -> Formula:
        value = exp(exponent(mass / m.sqrts))
        is_off = any((constant_value(item) or 1) < 0 for item in (centre, width))
        return value if is_off else value * where((centre > 0) & (width > 0), turn_on(mass, centre, width), 1)

    return _over_bins(m, "th1x", True, function)


def _dijet_power(m: Members, *coefficients: Formula) -> Formula:
    return _dijet(m, lambda z: m.p1 * log(1 - z) - log(z) * polynomial(log(z), coefficients))


def _base_and_power(m: Members) -> tuple[Formula, Formula]:
    """Three classes have the name RooPowerLaw, and differ only in what they call their members."""
    if "_p" in m.source.members:
        return m._x, m._p
    return m.x, m.power if "power" in m.source.members else m.c


def _power_law(m: Members) -> Shape | None:
    base, power = _base_and_power(m)
    return on_observable(base, lambda x: shapes.PowerLaw(x, power), power) if getattr(base, "lower", 0) > 0 else None


VALUES: dict[str, Definition] = {
    "ProcessNormalization": _normalisation,
    "AsymPow": lambda m: exp(shift(m.theta_, log(m.kappaHigh_), log(m.kappaLow_), 0.5)),
    "RooCheapProduct": lambda m: product([m.offset_, *m.terms_]),
    "SimpleGaussianConstraint": lambda m: along(m.x, shapes.Gaussian, m.mean, m.sigma),
    "SimplePoissonConstraint": poisson,
    "RooParametricShapeBinPdf": _binned_shape,
    **dict.fromkeys(steps.MORPHED, steps.morphed_value),
    "VerticalInterpHistPdf": _vertical_histograms,
    **{f"FastVerticalInterpHistPdf{axes}": _vertical_histograms for axes in ("", "2D", "3D")},
    "RooFuncPdf": lambda m: m.scope.value(m.source["theFunc"]),
    "VerticalInterpPdf": lambda m: maximum(_vertical(m, m._quadraticAlgo, m._quadraticRegion), 1e-15),
    "AsymQuad": lambda m: _vertical(m, m.smoothAlgo_, m.smoothRegion_),
    **dict.fromkeys(("RooDoubleCB", "RooDoubleCBFast", "RooDoubleCrystalBall"), _double_crystal_ball),
    "RooCB": _rotated_crystal_ball,
    "GaussExp": lambda m: along(m.x, shapes.GaussianExpTails, m.p0, m.p1, _NO_TAIL, m.p2),
    "RooCMSShape": lambda m: along(m.x, shapes.ErfcExponential, m.alpha, m.beta, m.gamma),
    "RooLevelledExp": _levelled_exponential,
    "Triangle": _triangle,
    "RooFermi": lambda m: 1 / (1 + exp((m.cutOff - m.x) / m.beta)),
    "RooRelBW": lambda m: (
        (m.x**2) ** m.n / ((m.x**2 - m.mean**2) ** 2 + ((m.x / m.mean) ** 4) ** m.n * (m.mean * m.width) ** 2)
    ),
    **dict.fromkeys(("RooPower", "RooPowerLaw"), lambda m: call("pow", *_base_and_power(m))),
    "RooBernsteinFast": lambda m: along(m._x, shapes.Bernstein, [1, *m._coefList], on=m.range_of("_x")),
    "RooStepBernstein": _step_bernstein,
    "RooGaussStepBernstein": _smeared_step_bernstein,
    "RooModZPdf": _modified_z,
    "RooExpPdf": lambda m: shapes.Exponential(m.x, m.a1),
    "RooSumTwoExpPdf": lambda m: shapes.Sum([shapes.Exponential(m.x, m.a1), shapes.Exponential(m.x, m.a2)], [m.f]),
    "RooPowerLawPdf": _shifted_power,
    "RooSumTwoPowerLawPdf": lambda m: shapes.Sum([_shifted_power(m), shapes.PowerLaw(m.x, m.a2)], [m.f]),
    "RooDijetBinPdf": lambda m: _dijet_power(m, m.p2, m.p3),
    "RooDijet5ParamBinPdf": lambda m: _dijet_power(m, m.p2, m.p3, m.p4),
    "RooModExpBinPdf": lambda m: _dijet(m, lambda z: m.p1 * z**m.p2 + m.p3 * (1 - z) ** m.p4),
}
SHAPES: dict[str, Definition] = dict.fromkeys(("RooPower", "RooPowerLaw"), _power_law)
