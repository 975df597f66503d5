"""The parameters in the coefficients of amplitudes: where a fit should try them, and which values mean the same."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.complex_numbers import parts
from hepprof.formula.cubature.rule import Named, table
from hepprof.formula.derivatives import gradient
from hepprof.formula.nodes import Formula, walk
from hepprof.model.observables import observables_in
from hepprof.model.parameters import parameters_in
from hepprof.model.shapes.joint.coherent import CoherentSum

_SPREAD = 0.5  # of the logarithm of a size


class _Coefficient(NamedTuple):
    """`sizes` are a magnitude, or real and imaginary parts. At `natural` from their `zeros` it is as strong as the
    fixed amplitudes."""

    sizes: list[str]
    periods: dict[str, float]
    natural: float
    zeros: dict[str, float]


@lru_cache(maxsize=256)
def _coefficients(shape: CoherentSum) -> tuple[list[_Coefficient], set[str]]:
    """One for each amplitude; and the parameters of the line shapes, but for frequencies."""
    starts = {parameter.name: parameter.value for parameter in parameters_in(shape.formulas)}
    split = [_factors(amplitude) for amplitude in shape.amplitudes.values()]
    inner = [formula for _, rest in split for formula in rest]
    others = {parameter.name for parameter in parameters_in(inner)}
    found = []
    for factors, _ in split:
        periods = {name: period for name, period in _periods(factors, starts) if name not in others}
        names = dict.fromkeys(p.name for p in parameters_in(factors) if p.name not in others and p.name not in periods)
        found.append(_Coefficient(list(names), periods, 1.0, {}))
    if shape.simulation is not None or all(x.is_finite for x in shape.observables):
        named = starts | shape.domain.given | shape.domain.probes
        measured = [_measured(own.sizes, a, named) for own, a in zip(found, shape.amplitudes.values(), strict=True)]
        powers = [power for _, power in measured]
        fixed = sum(power for power, own in zip(powers, found, strict=True) if not own.sizes) or max(powers)
        found = [
            own._replace(zeros=zeros, natural=math.sqrt(fixed / power) if power else 1.0)
            for own, (zeros, power) in zip(found, measured, strict=True)
        ]
    return found, others - {name for name, _ in _periods(inner, None)}


def _measured(sizes: list[str], amplitude: Formula, named: Named) -> tuple[dict[str, float], float]:
    """The sizes at which an amplitude vanishes, which a hidden offset moves from 0; and its square at 1 from there."""
    graph, count = Graph(parts(amplitude)), max(map(np.size, named.values()))

    def at(values: Floats) -> Floats:
        found = table(graph, {**named, **dict(zip(sizes, values, strict=True))}, count, "numpy").ravel()
        return np.asarray(np.where(np.isfinite(found), found, 0))

    zeros = start = np.array([named[name] for name in sizes])
    if sizes:
        here = at(start)
        slopes = np.array([at(start + step) - here for step in np.eye(len(sizes))]).T
        zeros = start - np.linalg.lstsq(slopes, here, None)[0]
        is_linear = abs(at(zeros)).sum() < 1e-9 * (abs(here).sum() + abs(slopes).sum())
        zeros = np.where(is_linear & (abs(zeros) > 1e-9), zeros, 0)
    return dict(zip(sizes, zeros.tolist(), strict=True)), float((at(zeros + (len(sizes) or 1) ** -0.5) ** 2).sum())


def _factors(amplitude: Formula) -> tuple[list[Formula], list[Formula]]:
    """The formulas without observables that an amplitude is linear in, and the rest of it."""
    factors, rest, pending = list[Formula](), list[Formula](), [amplitude]
    while pending:
        operation = getattr(node := pending.pop(), "operation", "")
        if not observables_in([node]):
            factors.append(node)
        elif operation in ("add", "sub", "neg", "mul") and parameters_in([node]):
            pending += node.operands
        elif operation == "div":
            pending.append(node.operands[0])
            rest.append(node.operands[1])
        else:
            rest.append(node)
    return factors, rest


def _periods(formulas: Iterable[Formula], values: Mapping[str, float] | None) -> Iterator[tuple[str, float]]:
    """The parameters under a sine or a cosine; with `values`, their periods there."""
    for node in walk(part for formula in formulas for part in parts(formula)):
        if getattr(node, "operation", "") in ("sin", "cos"):
            for name, slope in gradient(node.operands[0]).items():
                rate = abs(Graph([slope]).values(values)[0, 0]) if values else 1.0
                yield name, 2 * math.pi / (rate or 1.0)


class Coefficients:
    """For rows of all of a model's parameters, which are at `position` and start at `start`.

    Attributes:
        names: The parameters of coefficients and line shapes.
        indices: The positions of the coefficients' parameters that have no constraint.
    """

    def __init__(
        self, shapes: Iterable[CoherentSum], position: Mapping[str, int], start: Floats, constrained: Mask
    ) -> None:
        self._start, self.names, self._groups = start, set[str](), list[tuple[Indices, Indices, Floats, float]]()
        self._zeros = np.zeros(len(start))
        found = list(map(_coefficients, shapes))
        for own in (own for coefficients, _ in found for own in coefficients):
            sizes, phases = (
                [name for name in names if name not in self.names and not constrained[position[name]]]
                for names in (own.sizes, own.periods)
            )
            self.names.update(sizes, phases)
            self._zeros[[position[name] for name in sizes]] = [own.zeros.get(name, 0.0) for name in sizes]
            places = [np.array([position[name] for name in names], dtype=np.intp) for names in (sizes, phases)]
            self._groups.append((places[0], places[1], np.array([own.periods[name] for name in phases]), own.natural))
        self.indices: Indices = np.concatenate([places for group in self._groups for places in group[:2]])
        self.names.update(*(others for _, others in found))

    def count(self, held: Mask) -> int:
        """How many coefficients have a free parameter."""
        return sum(not held[np.concatenate(group[:2])].all() for group in self._groups)

    def scattered(self, x: Floats, count: int, seed: int) -> Floats:
        """By (row, start, parameter), with any phases. Every other start keeps about the row's magnitudes."""
        random, x = np.random.default_rng(seed), x[:, None].repeat(count, axis=1)
        for sizes, phases, periods, natural in self._groups:
            # Each phase takes each of evenly spaced values once.
            turns = (random.random((1 + len(phases), count)).argsort(axis=1).T + random.random()) / count
            x[:, :, phases] = self._start[phases] + periods * (turns[:, 1:] - 0.5)
            own = np.linalg.norm(x[:, :, sizes] - self._zeros[sizes], axis=2).clip(natural / 30, 30 * natural)
            norms = np.where(np.arange(count) % 2, natural * np.exp(_SPREAD * random.standard_normal(count)), own)
            directions = random.standard_normal((count, len(sizes)))
            if len(sizes) == 2:
                directions = np.column_stack([np.cos(2 * np.pi * turns[:, 0]), np.sin(2 * np.pi * turns[:, 0])])
            directions = abs(directions) if len(phases) else directions
            directions /= np.linalg.norm(directions, axis=1, keepdims=True)
            x[:, :, sizes] = self._zeros[sizes] + norms[:, :, None] * directions
        return x

    def canonical(self, x: Floats, held: Mask, lower: Floats, upper: Floats) -> Floats:
        """With magnitudes of the sign of their starts, and phases as near to their starts as the bounds allow."""
        x = x.copy()
        for sizes, phases, periods, _ in self._groups:
            phases, periods = phases[~held[phases]], periods[~held[phases]]
            if len(sizes) == 1 and len(phases) and not held[sizes[0]]:
                zero = self._zeros[sizes[0]]
                flipped = (x[:, sizes[0]] < zero) != (self._start[sizes[0]] < zero)
                x[flipped, sizes[0]] = 2 * zero - x[flipped, sizes[0]]
                x[flipped, phases[0]] += periods[0] / 2
            own = x[:, phases] - periods * np.round((x[:, phases] - self._start[phases]) / periods)
            x[:, phases] = own + periods * ((own < lower[phases]) * 1.0 - (own > upper[phases]))
        return x
