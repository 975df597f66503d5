"""Any expression as a density."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from hepprof.errors import ModelError
from hepprof.formula import nodes
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.complex_numbers import real_valued
from hepprof.formula.cubature.nested import MOST_AXES
from hepprof.formula.cubature.rule import table
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.structure import small_whole_number
from hepprof.model.observables import Category, Observable, observables_in
from hepprof.model.parameters import Parameter
from hepprof.model.shapes.base import Shape, Univariate, on_simulation
from hepprof.model.shapes.curves import landmarks_of
from hepprof.model.shapes.density import ONE, ZERO
from hepprof.model.shapes.distribution import Factor, checked_argument, landmarks_in, marked
from hepprof.model.shapes.domains.domain import Domain
from hepprof.model.shapes.domains.options import checked_refine, checked_region, checked_simulation, need_finite_ranges
from hepprof.model.shapes.joint.chain import Expression, Integrated, Joint, on_domain
from hepprof.model.shapes.joint.recognition import recognised
from hepprof.model.shapes.separation import separated

MAX_OBSERVABLES = 30


class Formula(Joint):
    """Any expression of one or several observables and of parameters, normalised numerically.

    A straight line, a power, an exponential or a Gaussian of one observable gets its closed integral.
    With several observables, a sum of terms (formula of parameters) * (formula of observables) is integrated only
    once. Any other expression is summed over a grid at each step of a fit.

    Args:
        observable: The observable that it is a density of, or a list of them.
        expression: The density up to a factor. Observables in it that are not listed are given for each event.
            It may hold complex numbers inside `abs`.
        region: A condition on observables. The density is 0 where that does not hold.
        simulation: Simulated events after the selection, as columns by name. The shape is normalised on them, so
            their distribution is a factor of the density: the efficiency, and the phase space that they fill.
        weights: One weight for each simulated event, or the name of their column.
        refine: Each step makes the grid finer, at up to 8 times the cost. A fit says when one is needed.
        efficiency: A formula or a shape, such as a `Histogram`, that multiplies the expression.

    Examples:
        >>> x, y = hp.Observable("x", 0, 1), hp.Observable("y", 0, 1)
        >>> round(float(hp.shapes.Formula(x, 1 + hp.Parameter("a", 2) * x).pdf(1)), 6)
        1.5
        >>> round(float(hp.shapes.Formula([x, y], 1, region=x + y < 1).pdf({"x": 0.2, "y": 0.3})), 6)
        2.0
    """

    _has_peaks = True

    def __init__(
        self,
        observable: Observable | Sequence[Observable],
        expression: nodes.Operand,
        region: nodes.Formula | None = None,
        simulation: Any = None,
        weights: Any = None,
        refine: int = 0,
        efficiency: Shape | nodes.Formula | float = 1,
    ) -> None:
        self._declare(observable)
        if not self.observables or len(self._continuous) > MAX_OBSERVABLES:
            raise ModelError(f"a Formula takes 1 to {MAX_OBSERVABLES} observables, not {len(self._continuous)}")
        if isinstance(expression, str):
            raise ModelError(f"{self!r} takes a formula, not text; hp.parse(text, [x, a, ...]) makes one")
        if isinstance(expression, nodes.Formula | complex):
            expression = real_valued(nodes.as_formula(expression), f"the expression of {self!r}")
        self._given = expression, efficiency
        if isinstance(efficiency, Shape):
            if on_simulation(efficiency) or any(hasattr(part, "choice") for part in efficiency.walk()):
                raise ModelError(f"the efficiency of {self!r} can hold neither an envelope nor a simulation")
            efficiency = efficiency.density().value
        expression = expression if nodes.constant_value(nodes.as_formula(efficiency)) == 1 else expression * efficiency
        # Categories are summed first: they are quick to draw for each event, and one integral serves all values.
        self._first, *self._others = list[Observable]([*self._categories, *self._continuous])
        expression = checked_argument(self, "the expression", expression, self._first, may_hold_x=True)
        self.region, self._refine = checked_region(region, repr(self)), checked_refine(refine, repr(self))
        self.formulas = (expression,) if self.region is None else (expression, self.region)
        self.simulation = checked_simulation(simulation, weights, self.observables, self.region, repr(self))
        if self.simulation is None and (
            self.region is not None or (len(self._continuous) > MOST_AXES and not self._separates)
        ):
            need_finite_ranges(self.observables, repr(self))

    def arguments(self) -> tuple[Any, ...]:
        expression, efficiency = self._given
        return self.observables, expression, self.region, self.simulation, None, self._refine, efficiency

    def support(self) -> nodes.Formula:
        return ONE if self.region is None else self.region

    @cached_property
    def built_in(self) -> Univariate | None:
        """The shape that it is, if any."""
        if self._others or self._categories or self.region is not None or self.simulation is not None:
            return None
        if shape := recognised(self.formulas[0], self._first):
            shape.shown_as = type(self).__name__
        return shape

    @cached_property
    def _marked(self) -> nodes.Formula:
        return marked(self.formulas[0])

    @cached_property
    def domain(self) -> Domain:
        """Where it lives, and the points that cover that."""
        terms = self._given[1].terms() if isinstance(self._given[1], Shape) else []
        breaks = {x.name: (landmarks_in(self.formulas[0], x) | landmarks_of(terms, x)).breaks for x in self._continuous}
        region = ONE if self.region is None else marked(self.region)
        return Domain(self.observables, self._marked, region, self.simulation, self._refine, breaks)

    def on_points(self) -> Domain:
        """The `domain`, for integrals that need its points."""
        if self.simulation is None:
            need_finite_ranges(self.observables, repr(self))
        return self.domain

    @cached_property
    def _separates(self) -> bool:
        """Whether it is a sum of products of formulas that each hold only parameters or one continuous observable."""
        names, expression = {x.name for x in self._continuous}, self._marked
        for x in self._continuous:
            if not x.is_finite or (terms := separated(expression, x)) is None:
                return False
            if any(other.name in names - {x.name} for other in observables_in(function for _, function in terms)):
                return False
        return True

    @cached_property
    def _factors(self) -> list[Factor]:  # type: ignore[override]
        if self.built_in:
            return [self.built_in]
        is_flat = len(self._continuous) < 2 or not all(x.is_finite for x in self._continuous)
        # Integrals for each event are left to quadrature, which shares them between similar events.
        is_shared = all(isinstance(x, Category) for x in self.given) or len(self._continuous) > MOST_AXES
        has_points = not is_flat and is_shared
        if self.region is not None or self.simulation is not None or (has_points and not self._separates):
            return on_domain(self.domain, self.formulas, None if self._has_peaks else no_landmarks)
        factors: list[Factor] = [first := Expression(self._first, self.formulas[0], separates=bool(self._others))]
        first.domain = self.domain if has_points else None
        for x in self._others:
            factors.append(Integrated(x, factors[-1]))
        return factors

    def never_negative(self) -> nodes.Formula:
        if self.built_in:
            return self.built_in.never_negative()
        has_probes = self.simulation is not None or all(x.is_finite for x in self.observables)
        return ONE if has_probes and (self._others or self.region is not None) and self._is_of_squares else ZERO

    @cached_property
    def _is_of_squares(self) -> bool:
        """Whether it adds and multiplies only squares, exponentials and fixed functions that are not negative."""
        fitted: set[int] = set()
        for node in nodes.walk(self.formulas[:1]):
            if isinstance(node, Parameter) or not fitted.isdisjoint(map(id, node.operands)):
                fitted.add(id(node))
        pending, fixed, seen = [self.formulas[0]], [], set[int]()
        while pending:
            operation = getattr(node := pending.pop(), "operation", "")
            if id(node) not in fitted:
                fixed.append(node)
            elif operation in ("add", "mul", "div"):
                pending += [operand for operand in node.operands if id(operand) not in seen]
                seen.update(map(id, node.operands))
            elif not (operation in ("abs", "exp", "sqrt") or (operation == "pow" and _is_even(node.operands[1]))):
                return False
        graph, probes = Graph(fixed), self.domain.probes
        size = len(probes[self.observables[0].name])
        return set(graph.names) <= probes.keys() and not (table(graph, probes, size, "numpy") < 0).any()


def no_landmarks(x: Observable) -> Landmarks:
    return Landmarks()


def _is_even(power: nodes.Formula) -> bool:
    return (small_whole_number(power) or 1) % 2 == 0
