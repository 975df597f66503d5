"""Shapes between those that were simulated at some values of parameters."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.functions import sqrt, where
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula, Operand, as_formula, symbols
from hepprof.model.checks import finite, tuple_of
from hepprof.model.histograms import float_array
from hepprof.model.observables import Category, Observable
from hepprof.model.parameters import only_parameters
from hepprof.model.shapes.base import Product, Shape, Univariate
from hepprof.model.shapes.combined import Mixture, common_observables
from hepprof.model.shapes.curves import landmarks_of
from hepprof.model.shapes.density import ONE, ZERO, Density, total
from hepprof.model.shapes.distribution import Factor, Term, marked, one_or_more
from hepprof.model.shapes.marginals import marginal
from hepprof.model.shapes.tables import tabulated
from hepprof.model.shapes.tabulated.histogram import Histogram
from hepprof.model.shapes.tabulated.template import Motion, Template

MAX_SHAPES = 64
Moments = dict[str, tuple[Formula, Formula]]  # the mean and standard deviation of each observable


class Morph(Shape):
    """The shape at any value of a parameter, from shapes that were made at some values of it.

    Beyond the outer points the nearest shape is used; its mean and width go on along straight lines.

    Args:
        shapes: One shape for each point, all of the same observables: templates or any others.
        points: The parameter's value for each shape. For several parameters, a list of values for each shape,
            which together fill a grid.
        parameter: The parameter, a formula of parameters, or a list of them.
        method: `"cores"` first shifts and scales each shape to the interpolated place and width, so that a peak moves.
            Those are the moments of the density's cube, which tails and the ends of the range hardly change.
            `"moments"` takes those of the density itself, as `RooMomentMorph` does. `"vertical"` only mixes them.
        order: 1 interpolates between the two neighbours. 3 uses a natural cubic spline through all points, so that
            the likelihood has no kinks at them; the density may then dip below 0 in a tail.

    Examples:
        >>> m = hp.Observable("m", 0, 200)
        >>> simulated = [hp.shapes.Gaussian(m, 80, 2), hp.shapes.Gaussian(m, 120, 4)]
        >>> round(float(hp.shapes.Morph(simulated, [80, 120], hp.Parameter("mass", 100)).pdf(100)), 4)
        0.133
    """

    def __init__(
        self,
        shapes: Sequence[Shape],
        points: Sequence[float] | Sequence[Sequence[float]],
        parameter: Formula | float | Sequence[Operand],
        method: Literal["cores", "moments", "vertical"] = "cores",
        order: int = 1,
    ) -> None:
        self.children = tuple_of(shapes, Shape, "the shapes of a Morph")
        if not 2 <= len(self.children) <= MAX_SHAPES:
            raise ModelError(f"a Morph needs 2 to {MAX_SHAPES} shapes, not {len(self.children)}")
        self.observables, what = common_observables(self.children, "a Morph"), "the parameter of a Morph"
        self.formulas = tuple(
            only_parameters(p if isinstance(p, Formula) else as_formula(finite(p, what)), what)
            for p in one_or_more(parameter)
        )
        check_choice("method of a Morph", method, ("cores", "moments", "vertical"))
        if order not in (1, 3):
            raise ModelError(f"the order of {self!r} must be 1 or 3, not {order!r}")
        self._method, self._order, self._points = method, order, self._checked_grid(points)
        for shape in self.children if method != "vertical" else ():
            _moved(shape, {x.name: Motion(self.formulas[0]) for x in self.observables if not isinstance(x, Category)})

    def _checked_grid(self, points: Any) -> Floats:
        table = float_array(points, f"the points of {self!r}")
        table = table[:, None] if table.ndim == 1 else table
        if table.shape != (len(self.children), len(self.formulas)):
            raise ModelError(
                f"{self!r} needs one point for each of its {len(self.children)} shapes, with a value for each of its "
                f"{len(self.formulas)} parameter(s)"
            )
        sizes = [len(np.unique(column)) for column in table.T]
        if not len(np.unique(table, axis=0)) == len(table) == math.prod(sizes) or min(sizes) < 2:
            raise ModelError(f"the points of {self!r} must all differ, and hold every combination of their values")
        return table

    def arguments(self) -> tuple[Any, ...]:
        return self.children, self._points, self.formulas, self._method, self._order

    def density(self) -> Density:
        return self._mixture.density()

    def terms(self) -> list[Term]:
        return self._mixture.terms()

    def never_negative(self) -> Formula:
        return self._mixture.never_negative()

    def _weights(self, *, is_continued: bool) -> list[Formula]:
        weights = [ONE] * len(self.children)
        for parameter, column in zip(self.formulas, self._points.T, strict=True):
            nodes, places = np.unique(column, return_inverse=True)
            along = _cardinal(parameter, nodes, self._order, is_continued)
            weights = [weight * along[place] for weight, place in zip(weights, places, strict=True)]
        return weights

    @cached_property
    def _mixture(self) -> Mixture:
        shapes = self.children
        if self._method != "vertical":
            own = [_moments(shape, of_core=self._method == "cores") for shape in shapes]
            weights = self._weights(is_continued=True)
            wanted = {
                name: [total(w * moments[name][k] for w, moments in zip(weights, own, strict=True)) for k in (0, 1)]
                for name in own[0]
            }
            shapes = tuple(_moved(shape, _motions(moments, wanted)) for shape, moments in zip(shapes, own, strict=True))
        return Mixture(shapes, self._weights(is_continued=False))


def _cardinal(parameter: Formula, nodes: Floats, order: int, is_continued: bool) -> list[Formula]:
    """For each node, the interpolating function that is 1 there and 0 at the others."""
    from scipy.interpolate import make_interp_spline

    spline = make_interp_spline(nodes, np.eye(len(nodes)), order, bc_type="natural" if order == 3 else None)
    starts, span = np.concatenate([nodes[:1], nodes]), nodes[-1] - nodes[0]
    powers = np.array([spline(starts, k) / math.factorial(k) for k in range(order, -1, -1)])
    powers[:-2, [0, -1]] = 0
    powers[-2, [0, -1]] *= is_continued
    powers[-1, 0] -= span * powers[-2, 0]
    # The last node belongs to the piece below it, so that a fit that starts there sees a slope.
    knots = np.concatenate([[nodes[0] - span], nodes[:-1], [np.nextafter(nodes[-1], np.inf), nodes[-1] + span]])
    weights = [tabulated(parameter, knots, powers[:, :, node]) for node in range(len(nodes))]
    return [where(weight < 0, 0, weight) for weight in weights] if order == 1 and not is_continued else weights


def _moments(shape: Shape, *, of_core: bool) -> Moments:
    found: Moments = {}
    for index, x in enumerate(shape.observables):
        if isinstance(shape, Template) and not of_core:
            mean, deviation = map(as_formula, shape.moments[index])
        elif not isinstance(x, Category):
            along = Marginal(_projected(shape, index), x)
            weight = along.curve().value ** 3 if of_core else along.curve().value
            whole = _as_number(along.integral(weight, *x.ends)) if of_core else ONE
            mean = _as_number(along.integral(x * weight, *x.ends) / whole)
            deviation = _as_number(sqrt(along.integral((x - marked(mean)) ** 2 * weight, *x.ends) / whole))
        if not isinstance(x, Category):
            found[x.name] = mean, deviation
    return found


def _projected(shape: Shape, index: int) -> Shape:
    """A template of several observables along one of them, which is far quicker than its integral over the others."""
    if not isinstance(shape, Template) or len(shape.observables) == 1:
        return shape
    if isinstance(shape, Histogram):
        counts = np.moveaxis(shape.counts, index, 0).reshape(shape.counts.shape[index], -1).sum(axis=1)
        return Histogram(shape.observables[index], counts, shape.edges[index], order=2)
    places, masses = shape.projections()[index]
    middles = (places[1:] + places[:-1]) / 2
    edges = np.r_[2 * places[0] - middles[0], middles, 2 * places[-1] - middles[-1]]
    return Histogram(shape.observables[index], masses.clip(0), edges, order=2)


def _as_number(formula: Formula) -> Formula:
    return formula if symbols([formula]) else as_formula(Graph([formula]).values({})[0, 0])


def _motions(own: Moments, wanted: dict[str, list[Formula]]) -> dict[str, Motion]:
    scales = {name: wanted[name][1] / deviation for name, (_, deviation) in own.items()}
    return {name: Motion(wanted[name][0] - scale * own[name][0], scale) for name, scale in scales.items()}


def _moved(shape: Shape, motions: dict[str, Motion]) -> Shape:
    if isinstance(shape, Template) and not any(shape.moves):
        own = [motions.get(x.name, Motion()) for x in shape.observables]
        shifts = [m.offset + (m.scale - 1) * mean for m, (mean, _) in zip(own, shape.moments, strict=True)]
        return shape.moved(shifts, [motion.scale for motion in own])
    if isinstance(shape, Product | Mixture):
        return shape.with_children([_moved(child, motions) for child in shape.children])
    (_, (factor, *others)), *rest = shape.terms()
    if isinstance(factor.x, Category) and not (others or rest):
        return shape
    if others or rest or shape.given or isinstance(shape, Template) or factor.may_jump():
        raise ModelError(
            f"a Morph cannot shift and scale {shape!r}. To do so it needs templates that have no shift "
            'or scale, smooth shapes of one observable, and their sums and products; method="vertical" takes any'
        )
    return Moved(factor, motions[factor.x.name])


class Marginal(Univariate):
    """A shape along one of its observables."""

    def __init__(self, shape: Shape, x: Observable) -> None:
        super().__init__(x)
        self._shape = shape

    def curve(self) -> Density:
        return Density(marginal(self._shape, {}, [self.x.name]))

    def landmarks(self) -> Landmarks:
        return landmarks_of(self._shape.terms(), self.x)


class Moved(Univariate):
    """A smooth shape, shifted and scaled, and normalised anew."""

    def __init__(self, factor: Factor, motion: Motion) -> None:
        super().__init__(factor.x)
        self._factor = factor.unlevelled()
        self._motion = Motion(self._argument("offset", motion.offset), self._positive("the width", motion.scale))
        self.formulas += factor.symbols
        self.formulas = tuple(formula for formula in self.formulas if getattr(formula, "name", "") != self.x.name)
        self.requirements += factor.requirements

    def curve(self) -> Density:
        return self._factor.curve_at(self._motion.back(self.x))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        if not self._factor.has_closed_area():
            return super().area(lower, upper)
        return self._motion.scale * self._factor.area(self._motion.back(lower), self._motion.back(upper))

    def landmarks(self) -> Landmarks:
        return self._motion.landmarks(self._factor.landmarks().peaks)

    def unmoved(self) -> tuple[Factor, Formula, Formula]:
        return self._factor, *self._motion

    def never_negative(self) -> Formula:
        return self._factor.never_negative() if self._factor.landmarks().peaks else ZERO

    def __repr__(self) -> str:
        return f"Morph({self._factor!r})"
