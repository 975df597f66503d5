"""The squared size of a sum of complex amplitudes."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

from hepprof.errors import ModelError, check_choice
from hepprof.formula import nodes
from hepprof.formula.complex_numbers import parts, squared_size
from hepprof.model.checks import checked_name
from hepprof.model.observables import Observable
from hepprof.model.parameters import parameters_in
from hepprof.model.shapes.base import Shape
from hepprof.model.shapes.density import all_of, total
from hepprof.model.shapes.distribution import marked
from hepprof.model.shapes.joint.formula import Formula
from hepprof.tables import listing

MAX_AMPLITUDES = 50


def _boundaries(expression: nodes.Formula, region: object) -> list[nodes.Formula]:
    """The conditions outside which amplitudes are undefined, as those of a Dalitz plot are, and the region lacks."""
    known = set(map(id, nodes.walk([region] if isinstance(region, nodes.Formula) else [])))
    guards = (node.operands for node in nodes.walk([expression]) if getattr(node, "operation", "") == "where")
    found = (test for test, _, otherwise in guards if math.isnan(nodes.constant_value(otherwise) or 0))
    return list({id(test): test for test in found if id(test) not in known and not parameters_in([test])}.values())


class CoherentSum(Formula):
    """The density |Σ amplitudes|² of interfering amplitudes, such as the resonances of a Dalitz plot.

    The scale and the phase of the whole sum cancel, so make the coefficient of one amplitude a number.

    Args:
        observable: The observable that it is a density of, or a list of them.
        amplitudes: Complex formulas by name, each with its coefficient: `a * hp.exp(1j * phi) * resonance`, or
            `(x + 1j * y) * resonance`.
        efficiency: A formula or a shape, such as a `Histogram`, that multiplies the density.
            Fit fractions leave it out.
        region: A condition on observables. The density is 0 where that does not hold. The resonances of a
            `DalitzPlot` bring its boundary along.
        simulation: Simulated events after the selection, as columns by name. The shape is normalised on them, so
            their distribution is a factor of the density: the efficiency, and the phase space that they fill.
        weights: One weight for each simulated event, or the name of their column.
        refine: Each step makes the grid finer, at up to 8 times the cost. A fit says when one is needed.

    Examples:
        >>> x, a = hp.Observable("x", -1, 1), hp.Parameter("a", 1.0)
        >>> waves = hp.shapes.CoherentSum(x, {"S": 1, "P": a * hp.exp(0.5j) * x})
        >>> waves.fit_fractions()["P"]
        <formula of a>
    """

    _has_peaks = False
    _is_plain = False  # whether its points carry no efficiency

    def __init__(
        self,
        observable: Observable | Sequence[Observable],
        amplitudes: Mapping[str, nodes.Operand],
        efficiency: Shape | nodes.Formula | float = 1,
        region: nodes.Formula | None = None,
        simulation: Any = None,
        weights: Any = None,
        refine: int = 0,
    ) -> None:
        if not isinstance(amplitudes, Mapping) or not 0 < len(amplitudes) <= MAX_AMPLITUDES:
            raise ModelError(f"a CoherentSum needs a dict of 1 to {MAX_AMPLITUDES} amplitudes by name")
        self.amplitudes = {checked_name(name, "amplitude"): nodes.as_formula(own) for name, own in amplitudes.items()}
        expression = abs(total(self.amplitudes.values())) ** 2
        if bounds := _boundaries(expression, region):
            region = all_of(bounds if region is None else [*bounds, region])
        super().__init__(observable, expression, region, simulation, weights, refine, efficiency)

    def arguments(self) -> tuple[Any, ...]:
        *options, efficiency = super().arguments()[2:]
        return self.observables, self.amplitudes, efficiency, *options

    def fit_fractions(self, generated: Any = None, weights: Any = None) -> dict[str, nodes.Formula]:
        """Each amplitude's ∫|A|² over that of the sum, in the region and without the efficiency.

        Args:
            generated: Events that fill the phase space, before any selection. A shape with a `simulation` needs them,
                or a `region` in which the phase space is flat.
            weights: One weight for each of those, or the name of their column.

        Returns:
            A formula of parameters for each name, for `hp.interval` or `hp.measure`. They need not add up to 1.
        """
        plain = self._without_efficiency(generated, weights)
        return {name: plain.fraction(name) for name in self.amplitudes}

    def interference_fractions(
        self, generated: Any = None, weights: Any = None
    ) -> dict[tuple[str, str], nodes.Formula]:
        """Each pair's ∫2 Re(A B*) over the integral of the squared sum. With the `fit_fractions` they add up to 1.

        Args:
            generated: As for `fit_fractions`.
            weights: One weight for each of those, or the name of their column.

        Returns:
            A formula of parameters for each pair of names.
        """
        plain = self._without_efficiency(generated, weights)
        return {pair: plain.fraction(*pair) for pair in combinations(self.amplitudes, 2)}

    def fraction(self, name: str, other: str | None = None) -> nodes.Formula:
        """One of the `fit_fractions`, or of the `interference_fractions`.

        Args:
            name: An amplitude's name.
            other: That of another, for their interference.

        Returns:
            A formula of parameters.
        """
        for own in (name, other or name):
            check_choice("amplitude", own, self.amplitudes)
        domain = (self if self._is_plain else self._without_efficiency(None, None)).on_points()
        a, b = parts(self.amplitudes[name]), parts(self.amplitudes[other or name])
        term = squared_size(a) if other is None else 2 * (a[0] * b[0] + a[1] * b[1])
        return domain.integral(marked(term)).value / domain.whole.value

    def _without_efficiency(self, generated: Any, weights: Any) -> "CoherentSum":
        if generated is None and self.simulation is not None and self.region is None:
            raise ModelError(
                f"the simulation of {self!r} carries the efficiency, which fit fractions leave out; give them "
                "generated events from before the selection, or give the shape a region in which phase space is flat"
            )
        plain = self._plain if generated is None and weights is None else self._on(generated, weights)
        if plain.given:
            raise ModelError(f"the fit fractions of {self!r} differ with {listing([x.name for x in plain.given])}")
        return plain

    @cached_property
    def _plain(self) -> "CoherentSum":
        return self._on(None, None)

    def _on(self, generated: Any, weights: Any) -> "CoherentSum":
        plain = CoherentSum(self.observables, self.amplitudes, 1, self.region, generated, weights, self._refine)
        plain._is_plain = True
        return plain
