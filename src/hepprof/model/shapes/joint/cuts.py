"""Any shape on a part of its ranges: in a region, or between ends that follow parameters or events."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import Any

from hepprof.errors import ModelError
from hepprof.formula.functions import maximum, minimum, where
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula, call, substitute
from hepprof.model.observables import Category, distinct_observables, observables_in
from hepprof.model.parameters import parameters_in
from hepprof.model.shapes.base import Product, Shape, Univariate, on_simulation
from hepprof.model.shapes.curves import landmarks_of
from hepprof.model.shapes.density import ONE, Density, all_of, total
from hepprof.model.shapes.distribution import Factor, Term, marked, names_of
from hepprof.model.shapes.domains.domain import Domain
from hepprof.model.shapes.domains.options import checked_refine, checked_region, need_finite_ranges
from hepprof.model.shapes.joint.chain import Joint, on_domain
from hepprof.model.shapes.marginals import marginal


class Restricted(Shape):
    """A shape where a condition on its observables holds, normalised anew, and 0 elsewhere.

    Args:
        shape: The shape on its whole ranges.
        region: The condition, such as the boundary of a Dalitz plot or a veto. It holds no parameters.
        refine: Each step makes the grid finer. A fit says when one is needed.

    Examples:
        >>> x, y = hp.Observable("x", -1, 1), hp.Observable("y", -1, 1)
        >>> disc = hp.shapes.Restricted(hp.shapes.Uniform(x) * hp.shapes.Uniform(y), x**2 + y**2 < 1)
        >>> round(1 / float(disc.pdf({"x": 0, "y": 0})), 4)
        3.1416
    """

    def __init__(self, shape: Shape, region: Formula, refine: int = 0) -> None:
        if not isinstance(shape, Shape):
            raise ModelError(f"Restricted takes a shape from hp.shapes, not a {type(shape).__name__}")
        self.children, self.observables = (shape,), shape.observables
        condition, self._refine = checked_region(region, repr(self)), checked_refine(refine, repr(self))
        if condition is None or not self._merged(condition):
            raise ModelError(f"the region of {self!r} must be a condition on at least one of its observables")
        distinct_observables([*self.observables, *observables_in([condition])], repr(self))
        self.formulas, merged = (condition,), self._merged(condition)
        if any(part.has_moving_ends for own in merged for part in own.walk()):
            raise ModelError(f"{self!r} cannot cut a Truncated shape whose ends follow parameters")
        observables = [x for part in merged for x in part.observables]
        if not (simulated := [inner for part in merged for inner in on_simulation(part)]):
            need_finite_ranges(observables, repr(self))
        elif names_of(simulated[0].observables) != names_of(observables):
            raise ModelError(
                f"the region of {self!r} joins {names_of(observables)}, but the simulation has only "
                f"{names_of(simulated[0].observables)}; give the region to the shape that has the simulation"
            )

    def arguments(self) -> tuple[Any, ...]:
        return *self.children, *self.formulas, self._refine

    def support(self) -> Formula:
        return all_of([self.children[0].support(), *self.formulas])

    def density(self) -> Density:
        return self._normalised.density()

    def terms(self) -> list[Term]:
        return self._normalised.terms()

    @property
    def _parts(self) -> Sequence[Shape]:
        return self.children[0].children if isinstance(self.children[0], Product) else self.children

    def _merged(self, region: Formula) -> list[Shape]:
        """The factors that the region cuts, and those whose observables they take."""
        names, merged = set(names_of(observables_in([region]))), list[Shape]()
        while more := [part for part in self._parts if part not in merged and names & set(names_of(part.observables))]:
            merged += more
            names.update(x.name for part in more for x in part.given)
        return merged

    @cached_property
    def _normalised(self) -> Shape:
        merged = self._merged(self.formulas[0])
        observables = tuple(x for part in merged for x in part.observables)
        # The normalisation of a formula would cancel, unless it differs from event to event.
        domains = [None if part.given else getattr(part, "domain", None) for part in merged]
        expression = reduce(
            Formula.__mul__, (d.expression if d else p.density().value for d, p in zip(domains, merged, strict=True))
        )
        region = marked(all_of([*(part.support() for part in merged), *self.formulas]))
        simulation = next(
            (getattr(inner, "simulation", None) for part in merged for inner in on_simulation(part)), None
        )
        refine = max([self._refine, *(domain.refine for domain in domains if domain)])
        terms = [term for part in merged for term in part.terms()]
        breaks = {x.name: landmarks_of(terms, x).breaks for x in observables}
        joint = _OnDomain(Domain(observables, expression, region, simulation, refine, breaks), terms)
        others = [part for part in self._parts if part not in merged]
        return Product([joint, *others]) if others else joint


class _OnDomain(Joint):
    """What a `Restricted` makes of some shapes. Its peaks are those of their `terms`."""

    def __init__(self, domain: Domain, terms: Sequence[Term]) -> None:
        self.observables, self.formulas = domain.observables, (domain.expression, domain.region)
        self._factors = on_domain(domain, self.formulas, partial(landmarks_of, terms))

    def arguments(self) -> tuple[Any, ...]:
        raise NotImplementedError  # a file holds the `Restricted`


class Truncated(Univariate):
    """A shape of one observable between two ends, normalised anew, and 0 beyond them.

    Args:
        shape: The shape on its whole range.
        lower: Where it starts: a number, or a formula of parameters or of other observables, such as the earliest
            time at which each event could have been selected. By default the lower end of the range.
        upper: Where it ends, likewise.

    Examples:
        >>> t, start = hp.Observable("t", 0, 50), hp.Observable("start", 0, 2)
        >>> late = hp.shapes.Truncated(hp.shapes.Exponential(t, -1), lower=start)
        >>> late.pdf({"t": [1.0, 1.5], "start": 1.5}).round(6).tolist()
        [0.0, 1.0]
    """

    def __init__(
        self, shape: Shape, lower: Formula | float | None = None, upper: Formula | float | None = None
    ) -> None:
        if not isinstance(shape, Shape) or len(shape.observables) != 1 or isinstance(shape.observables[0], Category):
            raise ModelError(f"Truncated takes a shape of one continuous observable, not {shape!r}")
        super().__init__(shape.observables[0])
        if on_simulation(shape):
            raise ModelError(f"{shape!r} is normalised on a simulation, so give it a region in place of Truncated")
        if lower is None and upper is None:
            raise ModelError(f"{self!r} needs a lower or an upper end")
        self.children, self._is_open = (shape,), (lower is None, upper is None)
        self._lower = self.x.ends[0] if lower is None else self._argument("lower", lower)
        self._upper = self.x.ends[1] if upper is None else self._argument("upper", upper)
        self.has_moving_ends = bool(parameters_in(self.formulas))
        self.requirements += (("lower is not below upper", self._lower < self._upper),)

    def arguments(self) -> tuple[Any, ...]:
        ends = iter(self.formulas)
        return *self.children, *(None if is_open else next(ends) for is_open in self._is_open)

    def support(self) -> Formula:
        return all_of([self.children[0].support(), *(side for side in self._sides() if not parameters_in([side]))])

    @property
    def moving_ends(self) -> list[Formula]:
        """The conditions beyond which it is 0, where they may follow parameters."""
        return self._sides()

    def _sides(self) -> list[Formula]:
        sides = (self.x >= self._lower, self.x <= self._upper)
        return [side for side, is_open in zip(sides, self._is_open, strict=True) if not is_open]

    def curve(self) -> Density:
        # An open side goes on beyond the range, from where a `Convolution` smears it in.
        shape, inside = self.children[0], all_of(self._sides())
        whole = shape.curve() if isinstance(shape, Factor) else shape.density()
        defined = all_of(test for _, test in getattr(shape, "requirements", ()))
        factor = whole.factor if defined is ONE else where(defined, whole.factor, float("nan"))
        return Density(where(inside, factor, 0), whole.exponent)

    def area(self, lower: Formula, upper: Formula) -> Formula:
        if isinstance(shape := self.children[0], Factor):
            return self._between(shape.mass, shape.curve().value, lower, upper)
        return self._between(lambda *ends: marginal(shape, {self.x.name: [ends]}), shape.density().value, lower, upper)

    def integral(self, integrand: Formula, lower: Formula, upper: Formula) -> Formula:
        return self._between(partial(super().integral, integrand), integrand, lower, upper)

    def _between(self, area: Callable[..., Formula], height: Formula, lower: Formula, upper: Formula) -> Formula:
        """The area is taken between held ends. A sliver at each moving one makes the first two derivatives exact."""
        lower = lower if self._is_open[0] else maximum(lower, self._lower)
        upper = upper if self._is_open[1] else minimum(upper, self._upper)
        held = [call("frozen", end) if parameters_in([end]) else end for end in (lower, upper)]
        slivers = (
            sign * (end - own) * substitute(height, {self.x.name: (end + own) / 2})
            for sign, end, own in zip((-1, 1), (lower, upper), held, strict=True)
            if end is not own
        )
        return where(lower < upper, area(*held) + total(slivers), 0)

    def landmarks(self) -> Landmarks:
        ends = (end for end, is_open in zip((self._lower, self._upper), self._is_open, strict=True) if not is_open)
        return landmarks_of(self.children[0].terms(), self.x) | Landmarks(peaks=tuple((end, 0) for end in ends))
