"""The parameters in the coefficients of amplitudes: where a fit should try them, and which values mean the same."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Mask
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
def _coefficients(shape: CoherentSum) -> tuple[list[_Coefficient], set[str], float]:
    """One for each amplitude; the parameters of the line shapes, but for frequencies; and the greatest overlap."""
    starts = {parameter.name: parameter.value for parameter in parameters_in(shape.formulas)}
    split = [_factors(amplitude) for amplitude in shape.amplitudes.values()]
    inner = [formula for _, rest in split for formula in rest if parameters_in([formula])]
    others = {parameter.name for parameter in parameters_in(inner)}
    found, overlap = [], 1.0
    for factors, _ in split:
        periods = {name: period for name, period in _periods(factors, starts) if name not in others}
        names = dict.fromkeys(p.name for p in parameters_in(factors) if p.name not in others and p.name not in periods)
        found.append(_Coefficient(list(names), periods, 1.0, {}))
    if shape.simulation is not None or all(x.is_finite for x in shape.observables):
        named = starts | shape.domain.given | shape.domain.probes
        measured = [_measured(own.sizes, a, named) for own, a in zip(found, shape.amplitudes.values(), strict=True)]
        magnitudes = np.array([own for _, own in measured])
        powers = (products := magnitudes @ magnitudes.T).diagonal().tolist()
        overlap = float(np.triu(products / (np.sqrt(np.outer(powers, powers)) + 1e-300), 1).max())
        fixed = sum(power for power, own in zip(powers, found, strict=True) if not own.sizes) or max(powers)
        found = [
            own._replace(zeros=zeros, natural=math.sqrt(fixed / power) if power else 1.0)
            for own, (zeros, _), power in zip(found, measured, powers, strict=True)
        ]
    return found, others - {name for name, _ in _periods(inner, None)}, overlap


def _measured(sizes: list[str], amplitude: Formula, named: Named) -> tuple[dict[str, float], Floats]:
    """The sizes at which an amplitude vanishes, which a hidden offset moves from 0; and its modulus at 1 from there."""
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
    real, imaginary = at(zeros + (len(sizes) or 1) ** -0.5).reshape(2, -1)
    return dict(zip(sizes, zeros.tolist(), strict=True)), np.hypot(real, imaginary)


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
    """The parameters of some shapes' coefficients, but for the `constrained` ones. Rows hold those, in that order.

    Attributes:
        parameters: Their names.
        names: Those, and the names of the line shapes' parameters.
        periods: That of each phase; 0 for a size.
        zeros: The sizes at which their amplitudes vanish.
        overlap: From 0 to 1, how alike the moduli of any two amplitudes of a shape are; 1 if that is not known.
    """

    def __init__(self, shapes: Sequence[CoherentSum], constrained: frozenset[str]) -> None:
        self.parameters, self._groups = list[str](), list[tuple[range, range, float]]()
        found, periods, zeros = list(map(_coefficients, shapes)), list[float](), list[float]()
        for own in (own for coefficients, *_ in found for own in coefficients):
            sizes, phases = (
                [name for name in names if name not in self.parameters and name not in constrained]
                for names in (own.sizes, own.periods)
            )
            first, middle = len(self.parameters), len(self.parameters) + len(sizes)
            self.parameters += sizes + phases
            periods += [0.0] * len(sizes) + [own.periods[name] for name in phases]
            zeros += [own.zeros.get(name, 0.0) for name in sizes] + [0.0] * len(phases)
            self._groups.append((range(first, middle), range(middle, len(self.parameters)), own.natural))
        self.names = set(self.parameters).union(*(others for _, others, _ in found))
        self.overlap = max(overlap for *_, overlap in found)
        self.periods, self.zeros = np.array(periods), np.array(zeros)
        self._together, self._natural = np.zeros((len(zeros), len(zeros))), np.ones(len(zeros))
        for own_sizes, _, natural in self._groups:
            self._together[np.ix_(own_sizes, own_sizes)], self._natural[own_sizes] = 1.0, natural
        self._draws, self._symmetries = lru_cache(64)(self._draws_of), lru_cache(64)(self._symmetries_of)

    def count(self, held: Mask) -> int:
        """How many coefficients have a free parameter."""
        return self._symmetries(held.tobytes())[0]

    def scattered(self, x: Floats, start: Floats, count: int, seed: int) -> Floats:
        """By (row, start, parameter), with any phases. Every other start keeps about the row's magnitudes."""
        places, directions = self._draws(count, seed)
        norms = np.sqrt((x - self.zeros) ** 2 @ self._together)
        norms = np.minimum(np.maximum(norms, self._natural / 30), 30 * self._natural)
        return np.asarray(places + start * (self.periods > 0) + norms[:, None] * directions)

    def _draws_of(self, count: int, seed: int) -> tuple[Floats, Floats]:
        """By (start, parameter): a place, with phases counted from their starts; and a step per unit of magnitude."""
        random, is_odd = np.random.default_rng(seed), np.arange(count)[:, None] % 2
        places, steps = np.tile(self.zeros, (count, 1)), np.zeros((count, len(self.zeros)))
        for sizes, phases, natural in self._groups:
            # Each phase takes each of evenly spaced values once.
            turns = (random.random((1 + len(phases), count)).argsort(axis=1).T + random.random()) / count
            places[:, phases] = self.periods[phases] * (turns[:, 1:] - 0.5)
            norms = natural * np.exp(_SPREAD * random.standard_normal((count, 1)))
            directions = random.standard_normal((count, len(sizes)))
            if len(sizes) == 2:
                directions = np.column_stack([np.cos(2 * np.pi * turns[:, 0]), np.sin(2 * np.pi * turns[:, 0])])
            directions = abs(directions) if len(phases) else directions
            directions /= np.linalg.norm(directions, axis=1, keepdims=True)
            places[:, sizes] += is_odd * norms * directions
            steps[:, sizes] = (1 - is_odd) * directions
        return places, steps

    def canonical(self, x: Floats, start: Floats, held: Mask, lower: Floats, upper: Floats) -> Floats:
        """With magnitudes of the sign of their starts, and phases as near to their starts as the bounds allow."""
        _, flips, half_turns, periods, frequencies = self._symmetries(held.tobytes())
        flipped = ((x < self.zeros) != (start < self.zeros)) & flips
        x = np.where(flipped, 2 * self.zeros - x, x) + flipped @ half_turns
        x -= periods * np.rint((x - start) * frequencies)
        return np.asarray(x + periods * (x < lower) - periods * (x > upper))

    def _symmetries_of(self, mask: bytes) -> tuple[int, Mask, Floats, Floats, Floats]:
        """With these held: the `count`, the sizes whose sign a phase can take over, what that adds to each phase, and
        the free phases' periods and their inverses."""
        held, half_turns = np.frombuffer(mask, bool), np.zeros_like(self._together)
        for sizes, phases, _ in self._groups:
            if len(sizes) == 1 and not held[sizes[0]] and (free := [index for index in phases if not held[index]]):
                half_turns[sizes[0], free[0]] = self.periods[free[0]] / 2
        count = sum(not held[[*sizes, *phases]].all() for sizes, phases, _ in self._groups)
        periods = self.periods * ~held
        return count, half_turns.sum(axis=1) > 0, half_turns, periods, 1 / np.where(periods > 0, periods, math.inf)


coefficients_of = lru_cache(maxsize=256)(Coefficients)
