"""The classes that ship with RooFit and HistFactory."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from hepprof.errors import InputError
from hepprof.formula.functions import asinh, exp, log, maximum, where
from hepprof.formula.interpolation import interpolated, polynomial
from hepprof.formula.nodes import Formula, Operand, as_formula, call, constant_value, substitute
from hepprof.formula.special_functions import log_gamma
from hepprof.io.root.formulas import root_formula
from hepprof.io.rooworkspace.classes import steps
from hepprof.io.rooworkspace.graph import INTEGRATED, MAX_BINS, Node
from hepprof.io.rooworkspace.scope import Definition, Members, Scope, intervals, observable
from hepprof.model import shapes
from hepprof.model.observables import Category, Observable, limit
from hepprof.model.shapes import Shape
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.density import total
from hepprof.model.shapes.distribution import depends_on
from hepprof.model.shapes.domains.domain import OnDomain
from hepprof.model.shapes.marginals import marginal
from hepprof.model.shapes.sampled_convolution import SampledConvolution

REAL_SUMS = ("RooRealSumPdf", "RooRealFlooredSumPdf")
_ANYWHERE, _NEARLY_ZERO = (-math.inf, math.inf), 1e-290


def along(x: Formula, kind: Callable[..., Univariate], *arguments: Any, on: Sequence[float] | None = None) -> Any:
    """A shape if `x` is an observable that no argument holds, and otherwise the shape's curve at `x`.

    `on` is the range that defines a polynomial.
    """
    formulas = [as_formula(item) for a in arguments for item in (a if isinstance(a, list) else [a])]
    is_own = isinstance(x, Observable) and (on is None or tuple(on) == (x.lower, x.upper))
    if is_own and isinstance(x, Observable) and not any(depends_on(formula, x) for formula in formulas):
        return kind(x, *arguments)
    stand_in = Observable("\0x", *(on or _ANYWHERE))
    return substitute(kind(stand_in, *arguments).unlevelled().curve().value, {stand_in.name: x})


def curve(x: Formula, kind: Callable[..., Univariate], *arguments: Any, on: Sequence[float] | None = None) -> Formula:
    """`along`, always as a formula."""
    found = along(x, kind, *arguments, on=on)
    return found.unlevelled().curve().value if isinstance(found, Univariate) else as_formula(found)


def product(factors: Sequence[Operand]) -> Formula:
    return reduce(mul, factors, as_formula(1))


def with_last(coefficients: list[Formula], count: int) -> list[Formula]:
    """Coefficients for `count` terms: a missing last one takes what the others leave of 1."""
    if len(coefficients) not in (count, count - 1):
        raise InputError(f"it has {len(coefficients)} coefficients for {count} terms")
    return [*coefficients, 1 - total(coefficients)][:count]


def _magnitude(width: Formula) -> Formula:
    """RooFit's symmetric peaks take a width of either sign, so a stored fit may have left one negative."""
    return -width if getattr(width, "value", 0) < 0 else width


def _voigtian(m: Members) -> Any:
    if constant_value(m.sigma) == 0:
        return along(m.x, shapes.BreitWigner, m.mean, _magnitude(m.width))
    return along(m.x, shapes.Voigtian, m.mean, _magnitude(m.width), _magnitude(m.sigma))


def _gaussian(m: Members) -> Any:
    x, mean = m.x, m.mean
    swapped = isinstance(mean, Observable) and not (isinstance(x, Observable) and x.name not in m.given)
    return along(*((mean, shapes.Gaussian, x) if swapped else (x, shapes.Gaussian, mean)), _magnitude(m.sigma))


def _landau(x: Formula, location: Operand = 0, scale: Operand = 1, normalised: Operand = 0) -> Formula:
    return curve((x - location) / scale, shapes.Landau, 0, 1) / where(normalised, scale, 1)


def _formula(m: Members) -> Formula:
    named = [(node.name, m.scope.argument(node)) for node in m.source["_actualVars"]]
    text = m._formExpr
    for category in (node for node in m.source["_actualVars"] if f"{node.name}::" in text):
        for label, state in category.get("states", {}).items():
            text = re.sub(rf"\b{re.escape(f'{category.name}::{label}')}(?!\w)", f"({state})", text)
    return root_formula(text, named, strict=False, functions={"landau": _landau}, trees=m.scope.variables.trees)


def _addition(m: Members) -> Formula:
    if "_set1" not in m.source.members:
        return total(m._set)
    return total(map(mul, m._set1, m._set2) if m._set2 else m._set1)


class _Unnormalised(Scope):
    """RooFit normalises no pdf that is a term of a RooRealSumPdf, or an argument of one."""

    def argument(self, node: Node) -> Formula:
        return self.value(node)


def _real_sum(m: Members) -> Formula:
    scope = _Unnormalised(m.scope.variables, m.scope.observables, m.scope.fitted)
    terms = [scope.value(node) for node in m.source["_funcList"]]
    value = total(map(mul, with_last(m._coefList, len(terms)), terms))
    return maximum(value, 0) if m.optional("_doFloor") else value


def _slope(m: Members) -> Formula:
    return as_formula(-m.c if m.optional("_negateCoefficient") else m.c)


def poisson(m: Members) -> Formula:
    if (count := constant_value(m.x)) is None:
        raise InputError("a Poisson is supported as a counting channel or a constraint, and here it is neither")
    count = count if m.optional("_noRounding") else math.floor(count)
    return exp(count * log(m.mean) - m.mean - math.lgamma(count + 1))


def gamma_density(y: Formula, shape: Formula) -> Formula:
    return where(y > 0, exp((shape - 1) * log(y) - y - log_gamma(shape)), 0)


def log_normal_arguments(m: Members) -> tuple[Formula, Formula]:
    """The logarithm of the median, and the width of the logarithm."""
    return (m.m0, m.k) if m.optional("_useStandardParametrization") else (log(m.m0), abs(log(m.k)))


def _log_normal(m: Members) -> Formula:
    centre, width = log_normal_arguments(m)
    return where(m.x > 0, exp(-0.5 * ((log(m.x) - centre) / width) ** 2) / (math.sqrt(2 * math.pi) * width * m.x), 0)


def _log_normal_shape(m: Members) -> Shape | None:
    centre, width = log_normal_arguments(m)
    return on_observable(m.x, lambda x: shapes.LogNormal(x, exp(centre), width), centre, width)


def _novosibirsk(m: Members) -> Formula:
    root = math.sqrt(math.log(4))
    return curve(m.x, shapes.Novosibirsk, m.peak, m.width, m.tail) * exp(-0.5 * (asinh(m.tail * root) / root) ** 2)


def _crystal_ball(m: Members) -> Any:
    if m.optional("alphaR_") is not None:
        return along(m.x_, shapes.DoubleCrystalBall, m.x0_, m.sigmaL_, m.sigmaR_, m.alphaL_, m.nL_, m.alphaR_, m.nR_)
    width = m.sigmaL_ if m.source["sigmaL_"] is m.source["sigmaR_"] else where(m.x_ < m.x0_, m.sigmaL_, m.sigmaR_)
    return along(m.x_, shapes.CrystalBall, m.x0_, width, m.alphaL_, m.nL_)


def _polynomial(m: Members) -> Formula:
    return polynomial(m._x, m._coefList) * as_formula(m._x) ** int(m._lowestOrder)


def _step_function(m: Members) -> Formula:
    heights, edges = m._coefList[: m._nBins - 1], m._limits[: m._nBins + 1]
    rest = 1 - total(map(mul, heights, np.diff(edges).tolist()))
    return steps.pick(m, [(m.source["_x"], edges)], [*heights, maximum(rest / float(edges[-1] - edges[-2]), 1e-6)])


def _convolution(m: Members) -> Shape:
    """The grid and the offsets are RooFit's own, since a narrow peak between its points changes the result."""
    x, node = m._x, m.source
    if node.get("_xprime") is not None or len(m.scope.observables_of(node)) != 1 or not isinstance(x, Observable):
        raise InputError("only a convolution in one observable, and of nothing else, is supported")
    bins = len(node["_x"]["ranges"].get("cache", node["_x"]["binning"]).edges) - 1
    buffer = int(bins * m._bufFrac / 2 + 0.5)
    if not 0 <= buffer <= MAX_BINS:
        raise InputError(f"its buffer of {buffer:,} bins is over the limit of {MAX_BINS:,}")
    size, step, places = bins + 2 * buffer, (x.upper - x.lower) / bins, np.arange(-buffer, bins + buffer)
    low, high, count = x.lower - buffer * step, x.upper + buffer * step, size
    if m._bufStrat:  # 1 mirrors the range into the buffer, and 2 continues its last bins
        mirrored = np.where(places < 0, -places, np.where(places >= bins, 2 * bins - 1 - places, places))
        places, low, high, count = (mirrored if m._bufStrat == 1 else places).clip(0, bins - 1), x.lower, x.upper, bins
    if low <= 0 <= high:
        zero = min(int(-low / ((high - low) / count)), count - 1)
    else:
        zero = int(-(low if low > 0 else high) / ((high - low) / size))
    points = x.lower + (places + 0.5) * step - np.array([[m._shift1], [m._shift2]])
    offset = buffer - zero - int(size * m._shift2 / (high - low))
    first, second = (_shifted(m, x, node[f"_pdf{k}"], node[f"_shift{k}"]) for k in (1, 2))
    return SampledConvolution(x, first, second, points, offset, bins, min(m._ipOrder, 9))


def _shifted(m: Members, x: Observable, pdf: Node, shift: float) -> Formula:
    """A factor of a convolution. The terms of a sum are normalised on the shifted range, where it is sampled."""
    moved = Observable(x.name, x.lower - shift, x.upper - shift)
    scope = Scope(m.scope.variables, {**m.scope.observables, x.name: moved}) if shift else m.scope
    return substitute(scope.value(pdf), {x.name: x})


def _integral(m: Members) -> Formula:
    node = m.source
    if node["_sumList"] or node["_jacList"]:
        raise InputError("only an integral over variables is supported")
    over = {x.name: x for name in INTEGRATED[node.kind] for x in node[name]}
    if (name := node.get("_rangeName")) and not any(set(name.split(",")) & set(x["ranges"]) for x in over.values()):
        raise InputError(f"the file lacks its range {name!r}; ROOT stores none that depends on variables, as of a CDF")
    normalised = {x.name: x for x in node.get("_funcNormSet") or ()} if node["_function"].is_pdf else {}
    if any(name not in over for name in normalised if name in node["_function"].leaves):
        raise InputError("an integral over only some of the observables that normalise it is not supported")
    scope = Scope(m.scope.variables, {**m.scope.observables, **{name: observable(x) for name, x in over.items()}})
    shape = scope.shape(node["_function"], set(m.scope.observables) - set(over))
    ends = {name: intervals(x, node.get("_rangeName", "")) for name, x in over.items()}
    share = marginal(shape, {name: [(limit(a), limit(b)) for a, b in parts] for name, parts in ends.items()})
    unused = product([sum(b - a for a, b in ends[x.name]) for x in node["_facList"]])
    return unused * (share if normalised else share * area(scope.value(node["_function"]), shape.observables))


def _projection(m: Members) -> Formula:
    hidden = {x.name: observable(x) for x in m.source["intobs"]}
    scope = Scope(m.scope.variables, {**m.scope.observables, **hidden})
    return marginal(scope.shape(m.source["intpdf"], m.given - set(hidden)), {}, set(m.scope.observables) - set(hidden))


def _numerical_convolution(m: Members) -> Shape:
    return shapes.Convolution(*(m.scope.shape(m.source[name], m.given) for name in ("_origPdf", "_origModel")))


def area(value: Formula, observables: Sequence[Observable]) -> Formula:
    """The integral of a formula over the observables' ranges."""
    chain = shapes.Formula(list(observables), value).terms()[0].factors
    return 1 / chain[-1 if isinstance(chain[0], OnDomain) else 0].normalisation


def _variations(x: Any, up: Any, down: Any, codes: Sequence[int]) -> Iterator[tuple[Formula, Formula, Formula, int]]:
    """A side may be 0, as that of an uncertainty of 100% is. Its powers are 0 too, so its logarithm is kept finite."""
    for parameter, *sides, code in zip(x, map(as_formula, up), map(as_formula, down), codes, strict=True):
        high, low = map(_not_zero, sides) if code in (1, 5) else sides
        yield parameter, high, low, int(code)


def _not_zero(side: Formula) -> Formula:
    if (number := constant_value(side)) is None:
        return where(call("equal", side, 0), _NEARLY_ZERO, side)
    return as_formula(number or _NEARLY_ZERO)


def _flexible(m: Members) -> Formula:
    codes = [5 if code == 4 else int(code) for code in m._interpCode]  # its 4 is the other class's 5
    variations = _variations(m._paramList, m._high.tolist(), m._low.tolist(), codes)
    value = interpolated(as_formula(m._nominal), variations, m.optional("_interpBoundary", 1.0))
    return value if set(codes) <= {1} else maximum(value, np.finfo(float).tiny)


def _piecewise(m: Members) -> Formula:
    codes = m.optional("_interpCode", [0] * len(m._paramSet))
    value = interpolated(m._nominal, _variations(m._paramSet, m._highSet, m._lowSet, codes))
    return maximum(value, 0) if m.optional("_positiveDefinite") else value


def _d_star_background(m: Members) -> Formula:
    value = (1 - exp((m.dm0 - m.dm) / m.C)) * (m.dm / m.dm0) ** m.A + m.B * (m.dm / m.dm0 - 1)
    return where(m.dm > m.dm0, maximum(value, 0), 0)


def _argus(m: Members) -> Formula:
    y = 1 - (m.m / m.m0) ** 2
    return where(y > 0, m.m * exp(m.p * log(y) + m.c * y), 0)


def on_observable(x: Any, build: Callable[[Observable], Shape], *arguments: Formula) -> Shape | None:
    """A shape whose curve differs from RooFit's value by a factor, so that it stands in only as a whole pdf."""
    return build(x) if isinstance(x, Observable) and not any(depends_on(a, x) for a in arguments) else None


VALUES: dict[str, Definition] = {
    "RooFormulaVar": _formula,
    "RooGenericPdf": _formula,
    "RooProduct": lambda m: product([*m._compRSet, *m._compCSet]),
    "RooAddition": _addition,
    **dict.fromkeys((*REAL_SUMS, "RooRealSumFunc"), _real_sum),
    "RooRecursiveFraction": lambda m: m._list[0] * product([1 - fraction for fraction in m._list[1:]]),
    "RooRatio": lambda m: m._numerator / m._denominator,
    "RooLinearVar": lambda m: m._var * m._slope + m._offset,
    "RooPolyVar": _polynomial,
    "RooPolynomial": lambda m: _polynomial(m) + (m._lowestOrder > 0),
    "RooPowerSum": lambda m: total(c * m._x**power for c, power in zip(m._coefList, m._expList, strict=True)),
    "RooRealIntegral": _integral,
    "RooProjectedPdf": _projection,
    "RooNumConvPdf": _numerical_convolution,
    "RooGaussExpTails": lambda m: along(m._x, shapes.GaussianExpTails, m._x0, m._sigma, m._kL, m._kH),
    "RooHypatia2": lambda m: along(
        m._x, shapes.Hypatia, m._lambda, m._zeta, m._beta, m._sigma, m._mu, m._a, m._n, m._a2, m._n2
    ),
    "RooWrapperPdf": lambda m: m.scope.value(m.source["_func"]),
    "RooGaussian": _gaussian,
    "RooGaussModel": lambda m: along(m.x, shapes.Gaussian, m.mean * m.msf, m.sigma * m.ssf),
    "RooBifurGauss": lambda m: along(m.x, shapes.BifurcatedGaussian, m.mean, m.sigmaL, m.sigmaR),
    "RooCBShape": lambda m: along(m.m, shapes.CrystalBall, m.m0, m.sigma, m.alpha, m.n),
    "RooCrystalBall": _crystal_ball,
    "RooLandau": lambda m: along(m.x, shapes.Landau, m.mean, m.sigma),
    "RooChebychev": lambda m: along(m._x, shapes.Chebyshev, m._coefList, on=m.range_of("_x", _reference(m))),
    "RooBernstein": lambda m: along(m._x, shapes.Bernstein, m._coefList, on=m.range_of("_x", _reference(m))),
    "RooExponential": lambda m: exp(_slope(m) * m.x),
    "RooBreitWigner": lambda m: 1 / ((m.x - m.mean) ** 2 + 0.25 * m.width**2),
    "RooVoigtian": lambda m: curve(m.x, shapes.Voigtian, m.mean, m.width, m.sigma) * math.sqrt(0.5) / m.sigma,
    "RooJohnson": lambda m: (
        curve(m._mass, shapes.JohnsonSU, m._mu, m._lambda, m._gamma, m._delta)
        * (m._mass >= m._massThreshold)
        * (m._delta / m._lambda / math.sqrt(2 * math.pi))
    ),
    "RooArgusBG": _argus,
    "RooDstD0BG": _d_star_background,
    "RooNovosibirsk": _novosibirsk,
    "RooUniform": lambda m: 1.0,
    "RooPoisson": poisson,
    "RooGamma": lambda m: gamma_density((m.x - m.mu) / m.beta, m.gamma) / m.beta,
    "RooChiSquarePdf": lambda m: gamma_density(m._x / 2, m._ndof / 2) / 2,
    "RooLognormal": _log_normal,
    "RooParametricStepFunction": _step_function,
    "RooFFTConvPdf": _convolution,
    **dict.fromkeys(steps.OF_FORMULAS, steps.formula_value),
    "FlexibleInterpVar": _flexible,
    "PiecewiseInterpolation": _piecewise,
}
SHAPES: dict[str, Definition] = {
    "RooExponential": lambda m: on_observable(m.x, lambda x: shapes.Exponential(x, _slope(m)), m.c),
    "RooBreitWigner": lambda m: along(m.x, shapes.BreitWigner, m.mean, _magnitude(m.width)),
    "RooVoigtian": _voigtian,
    "RooJohnson": lambda m: (
        along(m._mass, shapes.JohnsonSU, m._mu, m._lambda, m._gamma, m._delta)
        if m._massThreshold <= getattr(m._mass, "lower", -math.inf)
        else None
    ),
    "RooGamma": lambda m: (
        on_observable(m.x, lambda x: shapes.Gamma(x, m.gamma, m.beta), m.gamma, m.beta)
        if constant_value(m.mu) == 0
        else None
    ),
    "RooLognormal": _log_normal_shape,
    "RooNovosibirsk": lambda m: along(m.x, shapes.Novosibirsk, m.peak, m.width, m.tail),
    "RooArgusBG": lambda m: on_observable(m.m, lambda x: shapes.Argus(x, m.m0, m.c, m.p), m.m0, m.c, m.p),
    "RooUniform": lambda m: flat(m.scope.observables_of(m.source, m.given)),
}


def _reference(m: Members) -> str | None:
    name = m.optional("_refRangeName")
    return name if isinstance(name, str) else None


def flat(observables: Sequence[Observable]) -> Shape:
    factors = [shapes.Formula(x, 1) if isinstance(x, Category) else shapes.Uniform(x) for x in observables]
    return factors[0] if len(factors) == 1 else shapes.Product(factors)
