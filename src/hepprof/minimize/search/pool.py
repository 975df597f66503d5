"""What the search works on: a batch of minimisations, the starts proposed for them, and the minima found so far."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.curvature import Curvature, submatrix
from hepprof.likelihood.datasets import Datasets, FlatBatch
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.local.local import Alternative, Minimum
from hepprof.minimize.local.many import Fits, fit_many, minima, values_at

KEPT = 12.5  # minima further above the lowest -ln L, which is 5 standard deviations, are forgotten
_SINGULAR = 1e-10  # of a curvature with a unit diagonal
_RESOLUTION = 0.05  # in -ln L, at which minima are counted as distinct


@dataclass(frozen=True, eq=False)
class Cases:
    """Minimisations of one likelihood that differ in the held values or in the data.

    Attributes:
        starts: A row for each case, with the values of the held parameters.
        data: The datasets, or None for the likelihood's own.
        which: The position of each case's dataset.
        by_migrad: Whether Minuit makes every local fit.
        guide: A minimum nearby, whose curvature serves the fits of a large model.
        is_conditional: Whether the guide is the searched minimum of the same data, with fewer parameters held.
        own: If the cases hold different parameters, a row for each with those. `held` has the common ones.
    """

    likelihood: Likelihood
    starts: Floats
    held: Mask
    lower: Floats
    upper: Floats
    data: Datasets | None
    which: Indices
    by_migrad: bool = False
    guide: Minimum | None = None
    is_conditional: bool = False
    own: Mask | None = None

    def held_in(self, case: Indices) -> Mask:
        """The held parameters: a row for each of the cases, or one mask for all."""
        return self.held if self.own is None else self.held | self.own[case]

    def fit(self, case: Indices, x: Floats, held: Mask | None = None, **options: Any) -> Fits:
        """A local fit for each entry of `case`, from the rows of `x`, with the `held` parameters held too."""
        held = self.held_in(case) if held is None else self.held_in(case) | held
        x = x if self.own is None else np.where(self.own[case], self.starts[case], x)
        if not self.by_migrad:
            return self._fit_many(case, x, held, guide=self.guide, **options)
        x, converged = np.where(held, x, x.clip(self.lower, self.upper)), np.zeros(len(x), dtype=bool)
        for row, own in enumerate(np.broadcast_to(held, x.shape)):
            (minimum,) = minima(
                self.likelihood_of(case[row]), x[row, None], own, self.lower, self.upper, by_migrad=True
            )
            if minimum is not None:
                x[row], converged[row] = minimum.x, minimum.valid
        return self.evaluate(case, x, options.get("curvature", False))._replace(converged=converged)

    def evaluate(self, case: Indices, x: Floats, curvature: bool = False) -> Fits:
        """One pass at each row of `x`, in which only the bins' own parameters are solved for."""
        held = self.held_in(case).copy()
        held[..., : self.likelihood.outer] = True
        return self._fit_many(case, x, held, curvature=curvature)

    def heights(self, case: Indices, x: Floats) -> Floats:
        """The -ln L of `evaluate` alone, which is quicker."""
        which = None if self.data is None else self.which[case]
        return values_at(self.likelihood, x, self.data, which, ~self.held_in(case))

    def _fit_many(self, case: Indices, x: Floats, held: Mask, **options: Any) -> Fits:
        which = None if self.data is None else self.which[case]
        return fit_many(self.likelihood, x, held, self.lower, self.upper, data=self.data, which=which, **options)

    def likelihood_of(self, case: int) -> Likelihood:
        return self.likelihood if self.data is None else self.likelihood.with_data(self.data[self.which[case]])

    def part(self, place: int, case: Indices) -> list[Any]:
        """The data of the evaluator at this place, for each of the cases."""
        if self.data is None:
            return [self.likelihood.data.parts[place]] * len(case)
        return [self.data.parts[place][index] for index in self.which[case].tolist()]

    def counts(self, case: Indices) -> Floats:
        """The templates' data, a row for each of the cases."""
        if self.data is None or not isinstance(part := self.data.parts[0], FlatBatch):
            return np.array(self.part(0, case))
        return part.numbers[part.starts[self.which[case], None] + np.arange(part.sizes[0])]

    def centres(self, case: Indices) -> Floats:
        """The auxiliary measurements, a row for each of the cases."""
        if self.data is None:
            return self.likelihood.data.centres[None].repeat(len(case), axis=0)
        return self.data.centres[self.which[case]]

    def free(self, x: Floats) -> Mask:
        """For each row, the parameters that a fit with its envelopes' functions moves."""
        envelopes = self.likelihood.envelopes
        return ~(self.held | (np.zeros(x.shape, dtype=bool) if envelopes is None else envelopes.held(x)))

    def have_same_functions(self, x: Floats, other: Floats) -> Mask:
        """For each pair of rows, whether their envelopes have the same functions."""
        choices = self.likelihood.envelopes.positions if self.likelihood.envelopes else slice(0)
        return np.asarray((x[:, choices] == other[:, choices]).all(axis=1))

    def reset(self, x: Floats, wanted: Mask, yields: Mask | bool = False) -> Floats:
        """`x` with the wanted parameters, if free, at the model's own start values, and those of `yields` positive:
        a negative one may be possible only with the shapes that it started with."""
        start = np.where(yields, abs(self.likelihood.start), self.likelihood.start)
        return np.where(wanted & ~self.held, start.clip(self.lower, self.upper), x)


class Moves(NamedTuple):
    """A start `x` for each entry of `case`. The parameters `held_first` stay there until the others have settled.

    If they are the rungs of a `ladder`, each case's starts are in order along the parameters at those positions.
    """

    case: Indices
    x: Floats
    held_first: Mask | None = None
    ladder: Indices | None = None


class Pool:
    """The lowest minimum of each case so far, and the others that were met on the way.

    Attributes:
        x: The lowest minima.
        nll: Their values; infinite where there is none yet.
        improved: The cases whose lowest minimum is new in this `round`.
        moved: Where the lowest minimum is not the one that the pool began with.
        rises: Under envelopes, how far above the lowest minimum each single change of function is estimated to be.
        neighbours: The parameters that go with those.
    """

    def __init__(self, cases: Cases, x: Floats, nll: Floats, thorough: bool = False) -> None:
        self.cases, self.x, self.nll, self.thorough = cases, x, nll, thorough
        self.improved, self.moved, self.round = np.arange(len(x)), np.zeros(len(x), dtype=bool), 0
        self.rises, self.neighbours = np.zeros((len(x), 0)), np.zeros((len(x), 0, x.shape[1]))
        self.notes: dict[object, Any] = {}  # what proposers keep from round to round
        self._heights: list[tuple[Indices, Floats]] = []  # of all minima, however high
        self._met: list[tuple[Indices, Floats, Floats]] = []
        self._errors: dict[bytes, Floats] = {}

    @property
    def fresh(self) -> Indices:
        """The `improved` cases that have a minimum."""
        return self.improved[self.nll[self.improved] < math.inf]

    @cached_property
    def derivatives(self) -> tuple[Floats, Floats | Sequence[Curvature]]:
        """The gradient and the curvature at each `improved` minimum. Whoever has them already can set this."""
        return self.cases.evaluate(self.improved, self.x[self.improved], curvature=True)[-2:]

    def forget_derivatives(self) -> None:
        vars(self).pop("derivatives", None)
        self._errors.clear()

    def hessians(self, wanted: Indices) -> Floats:
        """At the `improved` minima, the curvature in some parameters."""
        if isinstance(whole := self.derivatives[1], np.ndarray):
            return whole.take(wanted, axis=1).take(wanted, axis=2)
        return np.array([submatrix(own, wanted) for own in whole])

    def errors(self, wanted: Indices) -> Floats:
        """At the `improved` minima, the errors of some parameters with all others held, regardless of bounds.

        They are huge for parameters that are degenerate or without effect, and wherever there is no minimum.
        """
        if (key := wanted.tobytes()) in self._errors:
            return self._errors[key]
        matrix, case, along = self.hessians(wanted), self.improved, np.arange(len(wanted))
        diagonal = matrix[:, along, along]
        usable = self.cases.free(self.x[case])[:, wanted] & (diagonal > 0) & (self.nll[case, None] < math.inf)
        scale = np.where(usable, diagonal, math.inf) ** -0.5
        matrix = np.where(usable[:, None] & usable[..., None], matrix, 0.0) * scale[:, None] * scale[..., None]
        matrix[:, along, along] = 1 + _SINGULAR
        variances = np.linalg.inv(matrix)[:, along, along]
        weight = max([getattr(data, "typical_weight", None) or 1.0 for data in self.cases.likelihood.data.parts] + [1])
        self._errors[key] = np.where(usable & (variances > 0.5), scale * np.sqrt(abs(variances) * weight), 1e100)
        return self._errors[key]

    def misfit(self, case: Indices) -> Floats:
        """How far -ln L is above what a good fit to bins or points leaves, which another minimum might gain; else 0."""
        if not (size := self.cases.likelihood.measured_numbers):
            return np.zeros(len(case))
        fitted = self.cases.free(self.x[case]) > self.cases.likelihood.constraints.constrained
        mean = np.maximum(size - fitted.sum(axis=1), 0) / 2
        return np.asarray(np.maximum(self.nll[case] - mean - np.sqrt(mean), 0))

    def carried(self, x: Floats) -> Floats:
        """`x` with the parameters of the functions not chosen at their own minima, as starts for the next fit."""
        if not (self.rises.size and (envelopes := self.cases.likelihood.envelopes)):
            return x
        return np.where(envelopes.optional & ~self.cases.free(x), self.x, x)

    def remember(self, case: Indices, x: Floats, nll: Floats) -> None:
        self._heights.append((case[nll < math.inf], nll[nll < math.inf]))
        if (kept := nll < self.nll[case] + KEPT).any():
            self._met.append((case[kept], x[kept], nll[kept]))

    def met(self) -> tuple[Indices, Floats, Floats]:
        """The case, parameters and -ln L of each other minimum that is low enough. One can be there several times."""
        if not self._met:
            return self.improved[:0], self.x[:0], self.nll[:0]
        case, x, nll = self._met[0] if len(self._met) == 1 else map(np.concatenate, zip(*self._met, strict=True))
        self._met = [(case, x, nll)]
        kept = nll < self.nll[case] + KEPT
        return case[kept], x[kept], nll[kept]

    def others(self) -> dict[int, tuple[Alternative, ...]]:
        """By case, its other minima with the same functions, lowest first, without obvious repeats."""
        if not self._met:
            return {}
        owners, x, nll = self.met()
        rows = ((x != self.x[owners]).any(axis=1) & self.cases.have_same_functions(x, self.x[owners])).nonzero()[0]
        rows, found = rows[np.lexsort((nll[rows], owners[rows]))], dict[int, tuple[Alternative, ...]]()
        for own in np.split(rows, np.flatnonzero(np.diff(owners[rows])) + 1) if len(rows) else ():
            case = int(owners[own[0]])
            kept, places, heights = [Alternative(self.nll[case], self.x[case])], x[own], nll[own]
            # Per parameter, two ends of one minimum are far closer to each other than to the lowest one.
            way, is_left = abs(places - self.x[case]), np.ones(len(own), dtype=bool)
            each, together = 0.2 * way + 1e-4 * abs(places), 1e-3 * way.sum(axis=1)
            while True:
                near = np.flatnonzero(is_left & (abs(heights - kept[-1].nll) < _RESOLUTION))
                gaps = abs(places[near] - kept[-1].x)
                is_left[near] = ~((gaps <= each[near]).all(axis=1) | (gaps.sum(axis=1) < together[near]))
                if not is_left[first := is_left.argmax()]:
                    break
                kept.append(Alternative(float(heights[first]), places[first]))
                is_left[first] = False
            found[case] = tuple(kept[1:])
        return found

    def distinct_rises(self) -> tuple[Indices, Floats]:
        """The case of each other minimum that has a height of its own, and about how far it is above the lowest."""
        case, nll = map(np.concatenate, zip((self.improved[:0], self.nll[:0]), *self._heights, strict=True))
        heights = np.round(np.log1p((nll - self.nll[case]).clip(0, 1e9)) / _RESOLUTION).astype(np.intp)
        heights, case = np.divmod(np.unique((heights * len(self.x) + case)[heights > 0]), len(self.x))
        return case, np.expm1(heights * _RESOLUTION)


class Proposer(ABC):
    """The source of starts for one kind of coordinate in which -ln L is not convex."""

    coordinates: Indices = np.zeros(0, dtype=np.intp)
    """Of equal minima, the one nearest to the start in these parameters counts as the lowest."""
    finds_minima = True
    """Whether it has starts for a case that already has a minimum."""
    has_margin = False
    """Whether a minimum for which it has no starts is so far ahead that conditional fits close by need none."""

    @abstractmethod
    def moves(self, pool: Pool) -> Iterator[Moves]:
        """This round's starts. Those of one case must not depend on the other cases, or on parameters' names."""

    def spurious(self, cases: Cases, case: Indices, x: Floats) -> Mask:
        """The rows that are no meaningful minimum, however low."""
        return np.zeros(len(case), dtype=bool)


def best_of(scores: Floats, count: int) -> tuple[Indices, Indices]:
    """The rows and columns of the `count` highest scores in each row, leaving out those of minus infinity."""
    columns = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    rows, places = (np.take_along_axis(scores, columns, axis=1) > -math.inf).nonzero()
    return rows, columns[rows, places]


def local_maxima(scores: Floats, reach: int = 1) -> Floats:
    """The scores, with minus infinity wherever one within `reach` in the row is higher."""
    kept = scores > -math.inf
    for step in range(1, reach + 1):
        kept[:, step:] &= ~(scores[:, step:] <= scores[:, :-step])
        kept[:, :-step] &= ~(scores[:, :-step] < scores[:, step:])
    return np.where(kept, scores, -math.inf)


def changed(x: Floats, index: Indices | int, values: Floats | float) -> Floats:
    """A copy of `x` with one parameter of each row at a new value."""
    x = x.copy()
    x[np.arange(len(x)), index] = values
    return x
