"""What histograms and kernel estimates share: a fixed spline that parameters may shift and scale."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula, Operand, constant_value, symbols
from hepprof.formula.structure import argument
from hepprof.model.observables import Category, Observable
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.density import ONE, ZERO, Density
from hepprof.model.shapes.distribution import Factor, one_or_more
from hepprof.model.shapes.joint.chain import Joint
from hepprof.model.shapes.links import Link, chain_of
from hepprof.model.shapes.tabulated.tensor import MAX_AXES, TensorSpline


class Motion(NamedTuple):
    """What was at u is at `offset` + `scale` u."""

    offset: Formula = ZERO
    scale: Formula = ONE

    def back(self, x: Formula) -> Formula:
        return (x - self.offset) * (1 / self.scale)

    def landmarks(self, peaks: Sequence[tuple[Operand, Operand]]) -> Landmarks:
        return Landmarks(
            peaks=tuple((self.offset + self.scale * centre, self.scale * width) for centre, width in peaks)
        )


class Template(Joint):
    """A spline of one to three observables. Along each it is scaled about its mean, and then shifted."""

    def _declare_template(self, observable: Observable | Sequence[Observable], shift: Any, scale: Any) -> None:
        self._declare(observable)
        if not 1 <= len(self.observables) <= MAX_AXES:
            raise ModelError(f"a {type(self).__name__} takes 1 to {MAX_AXES} observables, not {len(self.observables)}")
        self.x = self.observables[0]
        self._shifts, self._scales = (self._for_each_axis(*pair) for pair in (("shift", shift), ("scale", scale)))
        checker = _Arguments(self)
        self._marked = [
            (checker._argument("shift", shift), checker._positive("scale", scale))
            for shift, scale in zip(self._shifts, self._scales, strict=True)
        ]
        values = [constant_value(formula) for formula in checker.formulas]
        self.moves = [pair != (0, 1) for pair in zip(values[::2], values[1::2], strict=True)]
        self.formulas, self._requirements = (checker.formulas, checker.requirements) if any(self.moves) else ((), ())
        if own := {x.name for x in self.observables} & {symbol.name for symbol in symbols(self.formulas)}:
            raise ModelError(f"the shift and scale of {self!r} cannot depend on its own observable {min(own)!r}")
        if any(moves and isinstance(x, Category) for x, moves in zip(self.observables, self.moves, strict=True)):
            raise ModelError(f"{self!r} cannot be shifted or scaled along a category; give it a shift 0 and a scale 1")

    def _for_each_axis(self, name: str, given: Any) -> tuple[Any, ...]:
        values, count = one_or_more(given), len(self.observables)
        is_shared = len(values) == 1 and not (count > 1 and isinstance(values[0], Formula) and symbols(values))
        if len(values) != count and not is_shared:
            raise ModelError(f"{self!r} needs a list with one {name} for each of its {count} observable(s)")
        return values * (count // len(values))

    @abstractmethod
    def _spline(self) -> tuple[list[Floats], Floats]:
        """The knots of each axis, and the B-splines' coefficients."""

    @abstractmethod
    def _masses(self) -> tuple[list[Floats], Floats]:
        """The places of a grid along each axis, and the share of the template at each point."""

    @abstractmethod
    def moved(self, shift: Sequence[Operand], scale: Sequence[Operand]) -> "Template":
        """The same template with this shift and scale in place of its own."""

    @property
    def order(self) -> Sequence[Observable]:
        return [*self._continuous, *self._categories]

    @cached_property
    def _axes(self) -> list[int]:
        return [[x.name for x in self.observables].index(x.name) for x in self.order]

    @cached_property
    def spline(self) -> TensorSpline:
        knots, coefficients = self._spline()
        return TensorSpline([knots[axis] for axis in self._axes], coefficients.transpose(self._axes))

    def projections(self) -> list[tuple[Floats, Floats]]:
        """For each observable, the places of a grid and the share of the template at each."""
        places, masses = self._masses()
        return [
            (own, np.moveaxis(masses, axis, 0).reshape(len(own), -1).sum(axis=1)) for axis, own in enumerate(places)
        ]

    @cached_property
    def moments(self) -> list[tuple[float, float]]:
        """For each observable, the mean and standard deviation of the template as it was given."""
        found = []
        for own, weights in self.projections():
            mean = np.average(own, weights=weights)
            found.append((float(mean), float(np.average((own - mean) ** 2, weights=weights) ** 0.5)))
        return found

    @cached_property
    def motions(self) -> list[Motion]:
        """In the `order` of the chain."""
        found = [
            Motion(shift + (1 - scale) * argument(self.moments[axis][0]), scale) if self.moves[axis] else Motion()
            for axis, (shift, scale) in enumerate(self._marked)
        ]
        return [found[axis] for axis in self._axes]

    def integrated(self, ends: Sequence[tuple[Formula, Formula]]) -> Density:
        limits = [
            (motion.back(low), motion.back(high)) for motion, (low, high) in zip(self.motions, ends, strict=False)
        ]
        places = [motion.back(x) for motion, x in zip(self.motions, self.order, strict=True)][len(ends) :]
        found = self.spline.integral(limits, places)
        for motion in self.motions[: len(ends)]:
            found = found * motion.scale
        return Density(found if symbols([found]) else argument(Graph([found]).values({})[0, 0]))

    def landmarks_along(self, x: Observable) -> Landmarks:
        index = self.order.index(x)
        if not self.moves[axis := self._axes[index]]:
            return self.breaks(index)
        return self.motions[index].landmarks([(argument(self.moments[axis][0]), argument(self.moments[axis][1]))])

    def breaks(self, index: int) -> Landmarks:
        """Along an observable of the chain, before any motion."""
        return Landmarks(tuple(self.spline.edges(index).tolist()))

    @cached_property
    def _factors(self) -> list[Factor]:  # type: ignore[override]
        links = chain_of(self, self.symbols, _Axis)
        links[-1].requirements = self._requirements
        return links

    def never_negative(self) -> Formula:
        return ONE

    def _need_entries(self, inside: float, *, may_be_resolution: bool) -> None:
        if not (inside > 0 or may_be_resolution):
            ranges = ", ".join(f"[{x.lower:g}, {x.upper:g}]" for x in self.observables)
            raise ModelError(f"{self!r} has no entries in the range {ranges}")


class _Arguments(Univariate):
    """Checks a template's arguments under its name."""

    def __init__(self, template: Template) -> None:
        super().__init__(template.x)
        self._name = repr(template)

    def curve(self) -> Density:
        return Density()

    def __repr__(self) -> str:
        return self._name


class _Axis(Link):
    def may_jump(self) -> bool:
        return _Unmoved(self.owner).may_jump()

    def extent(self) -> tuple[float, float] | None:
        return None if any(self.owner.moves) else _Unmoved(self.owner).extent()

    def steps(self) -> tuple[Floats, Floats] | None:
        edges, heights = self.owner.spline.knots[0], self.owner.spline.coefficients
        return (edges, heights) if heights.shape == (len(edges) - 1,) and not any(self.owner.moves) else None

    def unmoved(self) -> tuple[Factor, Formula, Formula]:
        offset, scale = self.owner.motions[0]
        return _Unmoved(self.owner) if any(self.owner.moves) else self, offset, scale


class _Unmoved(Univariate):
    """A template of one observable, in its own coordinate."""

    def __init__(self, template: Template) -> None:
        super().__init__(template.x)
        self._template = template

    def curve(self) -> Density:
        return Density(self._template.spline.integral([], [self.x]))

    def landmarks(self) -> Landmarks:
        return self._template.breaks(0)

    def may_jump(self) -> bool:
        """The edges of a template that moves are 0, or a whole range away."""
        spline = self._template.spline
        ends_abruptly = spline.coefficients[[0, -1]].max() > 1e-12 * spline.coefficients.max()
        return spline.degrees[0] < 2 or bool(ends_abruptly and not any(self._template.moves))

    def extent(self) -> tuple[float, float]:
        edges = self._template.spline.edges(0)
        return float(edges[0]), float(edges[-1])
