"""One shape smeared by another: a checked quadrature at the nodes of a table, which the events read."""

import math
from functools import cached_property, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.external import Differenced, External
from hepprof.formula.functions import log, maximum, where
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.integrate.interpolated import interpolated
from hepprof.formula.integrate.quadrature import even_breaks
from hepprof.formula.integrate.scaled import scaled_integral
from hepprof.formula.integrate.summed import summed
from hepprof.formula.integrate.wrapped import as_operands
from hepprof.formula.nodes import Formula, Operand, Symbol, as_formula, call, constant_value, walk
from hepprof.formula.structure import argument
from hepprof.model.observables import Category, Observable, distinct_observables, limit
from hepprof.model.parameters import parameters_in
from hepprof.model.shapes.base import Shape, Univariate
from hepprof.model.shapes.combined import summands
from hepprof.model.shapes.density import ONE, Density, all_of, mixture, total
from hepprof.model.shapes.distribution import Factor
from hepprof.model.shapes.tabulated.template import Motion

_TOLERANCE = 2e-7  # of the last terms of the logarithm's series; what is left out is ten times smaller
_VARIABLE = Symbol("\0convolved")
_MOST_BREAKS, _MANY_BINS = 64, 24
_WIDTHS = 12  # leaves room for a Gaussian to double in the fit


class Convolution(Univariate):
    """A shape smeared by a resolution. The shape's observable needs a finite range.

    The shape is continued beyond each end, for one width of the range or as far as the resolution's peaks reach at the
    start values, and smears in from there; where it is negative or undefined it counts as 0. A template is 0 beyond
    its edges.

    Args:
        shape: The density of the true value.
        resolution: The density of the measured less the true value, so centred near 0. It is a shape of the same
            observable, or of one of its own, on whose range it is then normalised and beyond which it is 0.

    Examples:
        >>> m = hp.Observable("m", 60, 120)
        >>> smeared = hp.shapes.Convolution(hp.shapes.Gaussian(m, 90, 3), hp.shapes.Gaussian(m, 0, 4))
        >>> round(float(smeared.pdf(90)), 4)
        0.0798
    """

    is_smooth = continues_its_child = True

    smears = True

    def __init__(self, shape: Shape, resolution: Shape) -> None:
        for part in (shape, resolution):
            if not isinstance(part, Shape) or len(part.observables) != 1 or isinstance(part.observables[0], Category):
                raise ModelError(f"a Convolution takes two shapes of one continuous observable, not {part!r}")
        super().__init__(shape.observables[0])
        self._need_finite_range()
        self._shift = distinct_observables([self.x, *resolution.observables], repr(self))[-1]
        if self.x.name in (given.name for given in resolution.given):
            raise ModelError(f"the resolution of {self!r} cannot depend on the measured {self.x.name!r}")
        inner = (shape for term in summands(resolution) for shape in term.factors[0].walk())
        if self._shift.name == self.x.name and any(
            not isinstance(shape, Factor) and len(shape.children) > 1 for shape in inner
        ):
            raise ModelError(
                f"the resolution of {self!r} holds a Sum that would be normalised on the range of {self.x.name!r}; "
                "give the resolution an observable of its own, with a range around 0"
            )
        # The resolution is no child, since it is no density on the observable's range.
        self.children, self.resolution = (shape,), resolution
        self.formulas = tuple(s for s in resolution.symbols if s.name != self._shift.name)
        for owner, part in (("shape", shape), ("resolution", resolution)):
            tests = (requirement for term in summands(part) for requirement in term.factors[0].requirements)
            self.requirements += tuple((f"in its {owner}, {cause}", test) for cause, test in tests)

    def arguments(self) -> tuple[Any, ...]:
        return self.children[0], self.resolution

    @cached_property
    def _pairs(self) -> list[tuple[Formula, "_Pair"]]:
        """Each term of the shape with each of the resolution, and their weight."""
        span, is_cut = self.x.upper - self.x.lower, self._shift.name != self.x.name
        shapes, resolutions = summands(self.children[0]), summands(self.resolution)
        margin = max([span, *(end for term in resolutions for end in _reaches(term.factors[0]))])
        reach = (self._shift.lower, self._shift.upper) if is_cut else (-span - margin, span + margin)
        trues, shifts = [], []
        for weight, (factor,) in shapes:
            own = factor.unlevelled()
            share = weight * own.normalisation if len(shapes) > 1 else ONE
            trues.append((share, _Side.of(own, self.x.lower - margin, self.x.upper + margin)))
        for weight, (factor,) in resolutions:
            own = factor.unlevelled()
            share = weight / own.area(*map(limit, reach)) if len(resolutions) > 1 else ONE
            shifts.append((share, _Side.of(own, *reach, is_cut=is_cut)))
        return [(a * b, _Pair(true, shift)) for (a, true), (b, shift) in product(trues, shifts)]

    @cached_property
    def _curve(self) -> Density:
        return mixture([pair.at(self.x) for _, pair in self._pairs], [w for w, _ in self._pairs])

    def curve(self) -> Density:
        return self._curve

    def area(self, lower: Formula, upper: Formula) -> Formula:
        if all(pair.other.factor.has_closed_area() for _, pair in self._pairs):
            return total(weight * pair.area(lower, upper) for weight, pair in self._pairs)
        return super().area(lower, upper)

    def landmarks(self) -> Landmarks:
        edges = np.unique([edge for _, pair in self._pairs for edge in pair.true.factor.landmarks().breaks])
        peaks = tuple(peak for _, pair in self._pairs for peak in pair.peaks())
        return Landmarks(tuple(edges[:: len(edges) // _MOST_BREAKS + 1].tolist()), peaks)

    def never_negative(self) -> Formula:
        return all_of(weight >= 0 for weight, _ in self._pairs if weight is not ONE)


class _Side(NamedTuple):
    """One of the two functions: `template` at (its argument - `offset`) / `scale`, which is 0 beyond the `ends`.

    Attributes:
        joints: The places at which it or its slope may jump, apart from its fixed breaks.
        is_rough: Whether it has any such place or break.
    """

    factor: Factor
    template: Factor
    offset: Formula
    scale: Formula
    ends: tuple[float, float]
    is_cut: bool
    joints: list[Formula]
    is_rough: bool

    @staticmethod
    def of(factor: Factor, lower: float, upper: float, *, is_cut: bool = False) -> "_Side":
        template, offset, scale = factor.unmoved()
        peaks, may_jump = template.landmarks().peaks, template.may_jump()
        joints = [as_formula(place) for place, width in peaks if may_jump and not _has_width(width)]
        if (extent := template.extent()) and not (is_cut and factor is not template):
            lower, upper = np.clip(extent, lower, upper).tolist() if is_cut else extent
        return _Side(factor, template, offset, scale, (lower, upper), is_cut, joints, is_cut or may_jump)

    @property
    def moves(self) -> bool:
        return self.template.may_jump() and bool(parameters_in([self.offset, self.scale, *self.joints]))

    @property
    def rank(self) -> tuple[int, ...]:
        """The higher of the two is the one along which to integrate, since its joints then stay put."""
        if self.is_cut and self.factor is not self.template:  # its own coordinate moves against the cut
            return ()
        return self.template.extent() is not None, bool(self.joints), self.is_rough

    def at(self, place: Formula) -> Density:
        curve = self.factor.curve_at(place)
        return curve.scaled((place >= limit(self.ends[0])) & (place <= limit(self.ends[1]))) if self.is_cut else curve

    def area(self, *ends: Formula) -> Formula:
        low, high = map(limit, self.ends)
        return self.factor.area(*(where(e < low, low, where(e > high, high, e)) if self.is_cut else e for e in ends))

    def peaks(self) -> list[tuple[Operand, Operand]]:
        """The peaks that have a width, or else its joints."""
        peaks = list(self.factor.landmarks().peaks)
        return [peak for peak in peaks if _has_width(peak[1])] or peaks * (self.template.extent() is None)


def _reaches(resolution: Factor) -> list[float]:
    """How far from 0 each of its peaks reaches at the start values; a per-event one at the ends of the ranges."""
    found = []
    for centre, width in resolution.landmarks().peaks:
        reach = abs(as_formula(centre)) + _WIDTHS * abs(as_formula(width))
        starts = {parameter.name: parameter.value for parameter in parameters_in([reach])}
        ends = {given.name: np.array([given.lower, given.upper]) for given in resolution.given}
        found += Graph([reach]).values(starts | ends)[0].tolist()
    return list(filter(math.isfinite, found))


def _has_width(width: Operand) -> bool:
    return constant_value(as_formula(width)) != 0


class _Pair:
    """The convolution of two factors, as an integral along its `own` side."""

    def __init__(self, true: _Side, shift: _Side) -> None:
        self.true, self.shift = true, shift
        self.own, self.other = (shift, true) if shift.rank > true.rank else (true, shift)
        own, (breaks, peaks) = self.own, self.own.template.landmarks()
        moving = [joint for joint in own.joints if parameters_in([joint])]
        along, stretch = _following(moving[0], *own.ends) if moving else (_VARIABLE, ONE)
        self._place = own.offset + own.scale * along
        curve = own.template.curve_at(along)
        self._curve = Density(where(curve.factor >= 0, curve.factor, 0) * stretch * own.scale, curve.exponent)
        is_known = own.template.extent() or any(_has_width(width) for _, width in peaks)
        cells = 24 if is_known or own.template.has_closed_area() else 192  # a user's formula may hide a narrow peak
        self._landmarks = Landmarks((*breaks, *(() if is_known else even_breaks(*own.ends, cells))), peaks)
        # A jump that moves through the variable of integration adds to the derivatives what no integrand shows.
        is_followed = not moving or (len(own.joints) == 1 and not breaks)
        self._is_exact = is_followed and not (
            self.other.moves or (self.other.is_rough and parameters_in([self._place]))
        )

    def _integral(self, kernel: Density, places: list[Formula]) -> Density:
        """Of the own side times a `kernel`, which has the other side's landmarks at each of the `places`."""
        own, other, (breaks, peaks) = self.own, self.other, self.other.template.landmarks()
        marks = Motion(other.offset, other.scale).landmarks([*peaks, *((limit(edge), 0) for edge in breaks)]).peaks
        marks += tuple((limit(end), 0) for end in other.ends if other.is_cut)
        moving = tuple(
            ((place - centre - own.offset) / own.scale, width / own.scale)
            for place in places
            for centre, width in marks
        )
        integrand, landmarks = self._curve.times(kernel), self._landmarks | Landmarks(peaks=moving)
        return Density(*scaled_integral(*integrand, _VARIABLE, limit(own.ends[0]), limit(own.ends[1]), landmarks))

    def at(self, x: Observable) -> Density:
        """The convolution. Unless events differ in more than `x`, they read its logarithm from a table."""
        found = self._over_bins(x) or self._integral(self.other.at(x - self._place), [x])
        if not (self.true.factor.given or self.shift.factor.given):
            logarithm, ends = log(found.factor) + found.exponent, (x.lower, x.upper)
            peaks, longest = self.peaks(), self._longest(x.upper - x.lower)
            table = interpolated(
                logarithm, x, ends, tolerance=_TOLERANCE, is_logarithm=True, peaks=peaks, longest=longest
            )
            is_zero = call("equal", table, -math.inf)
            found = Density(~is_zero, where(is_zero, 0, table))
        return found if self._is_exact else Density(_by_differences(found.value, x))

    def _over_bins(self, x: Observable) -> Density | None:
        """A histogram of many bins needs no quadrature if the other side's integral is a plain formula."""
        if (steps := self.own.factor.steps()) is None or np.count_nonzero(steps[1]) < _MANY_BINS:
            return None
        edges, heights = steps[0].clip(*self.own.ends), steps[1]
        columns = {"\0height": heights, "\0low": edges[:-1], "\0high": edges[1:]}
        height, low, high = map(Symbol, columns)
        term = height * self.other.area(x - high, x - low)
        if any(isinstance(node, External) for node in walk([term])):
            return None
        return Density(summed(lambda: term, [], {name: own[heights > 0] for name, own in columns.items()}))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        kernel = Density(self.other.area(lower - self._place, upper - self._place))
        area = self._integral(kernel, [lower, upper]).value
        return area if self._is_exact else _by_differences(area, lower)

    def peaks(self) -> list[tuple[Operand, Operand]]:
        pairs = product(self.true.peaks(), self.shift.peaks() or [(0, 0)])
        return [(as_formula(a) + b, as_formula(c) + d) for (a, c), (b, d) in pairs]

    def _longest(self, span: float) -> Operand:
        """A piece of the table must not step over a narrow feature of a shape that declares none."""
        if any(_has_width(width) for _, width in self.true.peaks()) and not self.true.is_rough:
            return math.inf
        steps = np.diff(np.unique(self.true.template.landmarks().breaks))
        floor = argument(min(8 * steps.min(initial=span), span / 32))
        return reduce(maximum, (16 * as_formula(width) for _, width in self.shift.peaks()), floor)


def _following(joint: Formula, lower: float, upper: float) -> tuple[Formula, Formula]:
    """The variable of integration and its slope, with derivatives that carry it along with a joint; the ends stay."""
    place = call("frozen", joint)
    end = where(place > _VARIABLE, limit(lower), limit(upper))
    slope = where((place > limit(lower)) & (place < limit(upper)), (joint - place) / (place - end), 0)
    return _VARIABLE + slope * (_VARIABLE - end), 1 + slope


def _by_differences(formula: Formula, first: Formula) -> Formula:
    """The same formula, whose derivatives are finite differences. `first` has the form of its result."""
    graph = Graph([formula])
    names = [str(index) for index in range(len(graph.inputs))]
    return External(Differenced(_Run(graph), names), [call("frozen", first), *as_operands(graph.inputs)])


class _Run:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __call__(self, points: Any, **inputs: Any) -> Any:
        return np.broadcast_to(self._graph.run(list(inputs.values()), "numpy")[0], points.shape)
