"""Families of background functions. A function's order is its number of free parameters."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import ive

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.formula.functions import log
from hepprof.formula.nodes import Formula, Operand
from hepprof.model.checks import checked_name, finite, whole_number
from hepprof.model.observables import Observable
from hepprof.model.parameters import Bounds, Parameter
from hepprof.model.parametric.channel import Ranges
from hepprof.model.parametric.spectra import Spectrum, spectrum_channel
from hepprof.model.restarts import Restarted
from hepprof.model.shapes.base import Shape, Univariate
from hepprof.model.shapes.combined import Sum
from hepprof.model.shapes.continua import MAX_DEGREE, Bernstein, Chebyshev, Exponential, PowerLaw
from hepprof.model.shapes.density import ONE, Density, total

MAX_ORDER = MAX_DEGREE - 1
# Slopes are in e-folds over the range. Without a bound, a term of a sum would collapse onto the first event.
_STEEPEST_TERM, _STEEPEST_ALONE = 40.0, 1000.0
_POWERS, _LONGEST_TAIL = 2000, 100  # terms of two series, enough up to 98% of the collision energy


def family(
    kind: str,
    observable: Observable,
    order: int,
    *,
    name: str | None = None,
    data: Any = None,
    edges: Any = None,
    ranges: Ranges = None,
    energy: float | None = None,
    power: float = -4.0,
) -> Shape:
    """Make a background function of a standard family, with starting values that suit the data.

    Args:
        kind: "bernstein", "chebyshev", "exponential", "power_law", "laurent" or "dijet".
        observable: The observable, with a finite range.
        order: The number of free parameters; odd for sums of exponentials and of power laws.
        name: What the parameters' names begin with; by default the kind and the order.
        data: What the starting values should describe: events, a histogram, counts with `edges`, or a channel.
        edges: The bin edges, if `data` are plain counts.
        ranges: The intervals of the data to use, such as sidebands.
        energy: For "dijet", the collision energy in the observable's unit.
        power: For "laurent", the power of the first term.

    Returns:
        A shape, for a component or an `Envelope`.

    Examples:
        >>> shape = hp.family("exponential", hp.Observable("m", 100, 180), 3, name="sum")
        >>> model = hp.Model([hp.BinnedChannel("c", [40, 30, 20, 15], [hp.Component("b", shape, 105)])])
        >>> sorted(model.parameters)
        ['sum_c0', 'sum_c1', 'sum_f1']
    """
    check_observable(observable)
    spectrum = Spectrum.falling(observable)
    if data is not None:
        spectrum = Spectrum.of(spectrum_channel(observable, data, edges, ranges))
    return Recipe(observable, spectrum, f"{kind}{order}" if name is None else name, energy, power).build(kind, order)


def check_observable(x: Observable) -> None:
    if not isinstance(x, Observable) or not x.is_finite:
        raise ModelError(f"a family of functions needs an hp.Observable with a finite range, not {x!r}")


def orders_of(kind: str, highest: int) -> range:
    """A further term of a sum brings a fraction and a slope."""
    check_choice("family", kind, _BUILDERS)
    return range(1, highest + 1, 2 if kind in ("exponential", "power_law") else 1)


@dataclass(frozen=True)
class Recipe:
    """All that a function is made from. `starts`, by the ends of parameters' names, replace the rough ones."""

    x: Observable
    spectrum: Spectrum
    name: str
    energy: float | None
    power: float
    starts: Mapping[str, float] = field(default_factory=dict)

    def build(self, kind: str, order: int) -> Shape:
        orders = orders_of(kind, MAX_ORDER)
        checked_name(self.name, "function")
        if whole_number(order, "the order of a function", least=1) not in orders:
            raise ModelError(
                f"the order of {kind!r} is its number of parameters: one of {orders[0]}, {orders[1]}, "
                f"{orders[2]}, ... {orders[-1]}, not {order}"
            )
        if kind in ("power_law", "laurent", "dijet") and self.x.lower <= 0:
            raise ModelError(f"{kind!r} needs a range above 0, but {self.x.name!r} starts at {self.x.lower:g}")
        return _BUILDERS[kind](self, order)

    def parameter(self, suffix: str, rough: Any, bounds: Bounds = (None, None)) -> Parameter:
        """`rough` is a start, or an array of several for a function that has several minima."""
        name, values = f"{self.name}_{suffix}", np.atleast_1d(rough).tolist()
        value = self.starts.get(suffix, values[0])
        if len(values) == 1:
            return Parameter(name, value, bounds=bounds)
        return Restarted(name, value, bounds=bounds, function=self.name, restarts=tuple(values))

    def position(self, scale: Callable[[Any], Any] = np.asarray) -> Floats:
        """The bins' centres, from 0 to 1 over the range on this scale."""
        low, high = scale(self.x.lower), scale(self.x.upper)
        return np.asarray((scale(self.spectrum.centres) - low) / (high - low))

    def shares(self, weights: Floats, sequence: Sequence[int]) -> list[Formula]:
        """Weights that add up to 1: in this sequence, each term takes a fraction of what the earlier ones left."""
        shares: dict[int, Formula] = {}
        rest: Formula = ONE
        for place, term in enumerate(sequence[:-1]):
            fraction = self.parameter(f"f{term}", weights[term] / weights[list(sequence[place:])].sum(axis=0), (0, 1))
            shares[term], rest = rest * fraction, rest * (1 - fraction)
        return [shares.get(term, rest) for term in range(len(weights))]


def _bernstein_basis(y: Floats, degree: int) -> Floats:
    return np.array([math.comb(degree, k) * y**k * (1 - y) ** (degree - k) for k in range(degree + 1)])


def _bernstein(recipe: Recipe, order: int) -> Shape:
    weights = recipe.spectrum.weights(_bernstein_basis(recipe.position(), order))
    # An outer coefficient is the density at that end, so the larger of the two is the last to vanish.
    sequence = range(order, -1, -1) if weights[0] >= weights[-1] else range(order + 1)
    return Bernstein(recipe.x, recipe.shares(weights, sequence))


def _chebyshev(recipe: Recipe, order: int) -> Shape:
    weights = recipe.spectrum.weights(_bernstein_basis(recipe.position(), order))  # a start that is positive
    nodes = chebyshev.chebpts1(order + 1)
    series = chebyshev.chebfit(nodes, weights @ _bernstein_basis((nodes + 1) / 2, order), order)
    return Chebyshev(recipe.x, [recipe.parameter(f"a{k}", series[k] / series[0]) for k in range(1, order + 1)])


def _sum(
    term: Callable[[Observable, Operand], Shape], scale: Callable[[Any], Any], letter: str, recipe: Recipe, order: int
) -> Shape:
    x, count = recipe.x, (order + 1) // 2
    span, (slope,) = scale(x.upper) - scale(x.lower), recipe.spectrum.exponents(recipe.position(scale)[None])
    if count == 1:
        reach = max(_STEEPEST_ALONE, 4 * abs(slope)) / span
        return term(x, recipe.parameter(f"{letter}0", slope / span, (-reach, reach)))
    # All terms fall, or all rise, as the data do. They start well apart, so that none is redundant.
    reach = math.copysign(max(_STEEPEST_TERM, 5 * abs(slope)), slope) / span
    slopes = math.copysign(max(abs(slope), 0.5), slope) / span * np.geomspace(0.6, min(1.0 + count, 4.5), count)
    # Other minima have a small term that describes only one end of the range: a very steep one, or a flat one.
    rest = slopes[0] / 0.6 * np.geomspace(1, min(count - 1, 4), count - 1)
    starts = np.array([slopes, [*rest, reach], [*rest * 1.1, 0.0]]).T
    weights = np.array([_weights(recipe, [term(x, value) for value in start]) for start in starts.T]).T
    weights[-1] = weights[-1].clip(0.01)
    bounds = min(reach, 0.0), max(reach, 0.0)
    terms = [term(x, recipe.parameter(f"{letter}{k}", values, bounds)) for k, values in enumerate(starts)]
    return Sum(terms, recipe.shares(weights, range(count)[::-1])[:-1])


def _laurent(recipe: Recipe, order: int) -> Shape:
    first = finite(recipe.power, "the power of a Laurent series")
    terms = [PowerLaw(recipe.x, first + (-1) ** k * ((k + 1) // 2)) for k in range(order + 1)]
    weights = _weights(recipe, terms)
    # The heaviest term comes last, because a fraction of 1 leaves the later ones without effect.
    return Sum(terms, recipe.shares(weights, np.argsort(weights, kind="stable").tolist())[:-1])


def _weights(recipe: Recipe, terms: Sequence[Shape]) -> Floats:
    return recipe.spectrum.weights(np.array([term.pdf(recipe.spectrum.centres) for term in terms]))


class Dijet(Univariate):
    """The exponential of a formula that is smooth over the range."""

    def __init__(self, observable: Observable, exponent: Formula) -> None:
        super().__init__(observable)
        self._exponent = self._argument("the exponent", exponent, may_hold_x=True)

    def curve(self) -> Density:
        return Density(exponent=self._exponent)


def _dijet(recipe: Recipe, order: int) -> Shape:
    """(1 - z)^p z^(q + r ln z + ...), with z = x / energy. Its logarithm is written in a nearly orthogonal basis:
    Chebyshev polynomials of ln z, and what they cannot describe of ln(1 - z)."""
    x, degree = recipe.x, max(order - 1, 1)
    if recipe.energy is None or (energy := finite(recipe.energy, "the collision energy")) <= x.upper:
        raise ModelError(f"'dijet' needs energy=, the collision energy in the unit of {x.name!r}, above {x.upper:g}")
    if order == 1:
        return _BUILDERS["power_law"](recipe, 1)
    middle, half = math.sqrt(x.lower * x.upper), math.log(x.upper / x.lower) / 2
    # The Chebyshev series of ln(1 - z) past that degree, term by term: a subtraction would leave only rounding.
    powers, ranks = np.arange(1.0, _POWERS)[:, None], np.arange(degree + 1, degree + _LONGEST_TAIL)
    tail = ((x.upper / energy) ** powers / powers * ive(ranks, powers * half)).sum(axis=0)
    tail = tail[tail > 1e-13 * tail[0]] / tail[0]

    def basis(y: Any) -> list[Any]:
        polynomials = [1.0, y]
        while len(polynomials) <= degree + len(tail):
            polynomials.append(2 * y * polynomials[-1] - polynomials[-2])
        rest = sum(c * polynomial for c, polynomial in zip(tail.tolist(), polynomials[degree + 1 :], strict=True))
        return [*polynomials[1 : degree + 1], rest]

    starts = recipe.spectrum.exponents(np.array(basis(np.log(recipe.spectrum.centres / middle) / half)))
    terms = basis(log(x * (1 / middle)) * (1 / half))
    return Dijet(x, total(recipe.parameter(f"a{k + 1}", starts[k]) * term for k, term in enumerate(terms)))


_BUILDERS: dict[str, Callable[[Recipe, int], Shape]] = {
    "bernstein": _bernstein,
    "chebyshev": _chebyshev,
    "exponential": partial(_sum, Exponential, np.asarray, "c"),
    "power_law": partial(_sum, PowerLaw, np.log, "p"),
    "laurent": _laurent,
    "dijet": _dijet,
}
