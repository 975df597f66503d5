"""The squared size of a sum of complex amplitudes."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

from hepprof.errors import ModelError
from hepprof.formula import nodes
from hepprof.formula.complex_numbers import parts, squared_size
from hepprof.model.checks import checked_name
from hepprof.model.observables import Observable
from hepprof.model.shapes.custom import Formula
from hepprof.model.shapes.density import total
from hepprof.model.shapes.distribution import marked
from hepprof.model.shapes.joint.domain import Domain
from hepprof.tables import listing

MAX_AMPLITUDES = 50


class CoherentSum(Formula):
    """The density |Σ amplitudes|² of interfering amplitudes, such as the resonances of a Dalitz plot.

    The scale and the phase of the whole sum cancel, so make the coefficient of one amplitude a number.

    Args:
        observable: The observable that it is a density of, or a list of them.
        amplitudes: Complex formulas by name, each with its coefficient: `a * hp.exp(1j * phi) * resonance`, or
            `(x + 1j * y) * resonance`.
        efficiency: A formula that multiplies the density but does not count in fit fractions.
        region: A condition on observables. The density is 0 where that does not hold.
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

    def __init__(
        self,
        observable: Observable | Sequence[Observable],
        amplitudes: Mapping[str, nodes.Operand],
        efficiency: nodes.Operand = 1,
        region: nodes.Formula | None = None,
        simulation: Any = None,
        weights: Any = None,
        refine: int = 0,
    ) -> None:
        if not isinstance(amplitudes, Mapping) or not 0 < len(amplitudes) <= MAX_AMPLITUDES:
            raise ModelError(f"a CoherentSum needs a dict of 1 to {MAX_AMPLITUDES} amplitudes by name")
        self.amplitudes = {checked_name(name, "amplitude"): nodes.as_formula(own) for name, own in amplitudes.items()}
        self._efficiency = nodes.as_formula(efficiency)
        expression = abs(total(self.amplitudes.values())) ** 2 * self._efficiency
        super().__init__(observable, expression, region, simulation, weights, refine)

    def arguments(self) -> tuple[Any, ...]:
        return self.observables, self.amplitudes, self._efficiency, *super().arguments()[2:]

    def fit_fractions(self, generated: Any = None, weights: Any = None) -> dict[str, nodes.Formula]:
        """Each amplitude's ∫|A|² over that of the sum, in the region and without the efficiency.

        Args:
            generated: Events that fill the phase space, before any selection. A shape with a `simulation` needs them,
                or a `region` in which the phase space is flat.
            weights: One weight for each of those, or the name of their column.

        Returns:
            A formula of parameters for each name, for `hp.interval` or `hp.measure`. They need not add up to 1.
        """
        domain = self._without_efficiency(generated, weights)
        sizes = {name: marked(squared_size(parts(own))) for name, own in self.amplitudes.items()}
        return {name: domain.integral(size).value / domain.whole.value for name, size in sizes.items()}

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
        domain, split = self._without_efficiency(generated, weights), {n: parts(a) for n, a in self.amplitudes.items()}
        crossed = {
            (a, b): marked(2 * (split[a][0] * split[b][0] + split[a][1] * split[b][1]))
            for a, b in combinations(split, 2)
        }
        return {pair: domain.integral(term).value / domain.whole.value for pair, term in crossed.items()}

    def _without_efficiency(self, generated: Any, weights: Any) -> Domain:
        if generated is None and self.simulation is not None and self.region is None:
            raise ModelError(
                f"the simulation of {self!r} carries the efficiency, which fit fractions leave out; give them "
                "generated events from before the selection, or give the shape a region in which phase space is flat"
            )
        plain = self._plain if generated is None and weights is None else self._on(generated, weights)
        if plain.given:
            raise ModelError(f"the fit fractions of {self!r} differ with {listing([x.name for x in plain.given])}")
        return plain.on_points()

    @cached_property
    def _plain(self) -> "CoherentSum":
        return self._on(None, None)

    def _on(self, generated: Any, weights: Any) -> "CoherentSum":
        return CoherentSum(self.observables, self.amplitudes, 1, self.region, generated, weights, self._refine)
