"""Toys that every hypothesis of a mass scan is tested on."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from hepprof.arrays import Floats
from hepprof.errors import FitError
from hepprof.inference.limits.hypotheses import SignalTest
from hepprof.inference.limits.poi.interest import Interest
from hepprof.inference.limits.toys.ensemble import ToySettings
from hepprof.inference.toys.source import Nuisances, ToySource
from hepprof.likelihood.datasets import Dataset, Datasets
from hepprof.likelihood.evaluation import VALUE
from hepprof.minimize.fitter import Fitter, Minima
from hepprof.minimize.local.many import values_at
from hepprof.minimize.profile.profile import Profile
from hepprof.model.constraints import LogNormal, Poisson
from hepprof.model.parametric.events import Counts, Events


class Batch(NamedTuple):
    """The toys with these `numbers` of the signal of one `hypothesis`, or with None of the background."""

    hypothesis: int | None
    numbers: range


@dataclass(frozen=True, eq=False)
class Scanner:
    """Tests every hypothesis on the same toys. Each fitter starts at its background-only fit to the data.

    The parameter of interest is at `indices`, and a signal lies on the side of the null given by `signs`.
    `signals` has, if they are wanted, the parameters at which each hypothesis's toys with a signal are drawn.
    """

    fitters: list[Fitter]
    indices: list[int]
    signs: list[float]
    seed: int
    nuisances: Nuisances
    signals: Sequence[Floats] = ()

    @classmethod
    def of(cls, hypotheses: Sequence[Interest], settings: ToySettings) -> Self:
        tests = [SignalTest.of_null(interest) for interest in hypotheses]
        fitters = [replace(test.fitter, start=test.generator(0.0)) for test in tests]
        return cls(
            fitters, [test.index for test in tests], [test.sign for test in tests], settings.seed, settings.nuisances
        )

    def obstacle(self) -> str:
        """Why there can be no such toys, or nothing."""
        first, *others = self.fitters
        if first.likelihood.is_weighted:
            return "toys cannot be drawn for weighted events"
        mine = first.likelihood.data.parts
        for theirs in (other.likelihood.data.parts for other in others):
            if len(mine) != len(theirs) or not all(map(_same, mine, theirs)):
                return "the models do not have the same data, and cannot share toys"
        return ""

    def observed(self) -> Floats:
        """The data's q0 under each hypothesis."""
        return self.q0([Datasets.of([fitter.likelihood.data]) for fitter in self.fitters])[0]

    def with_signals(self, q0: float) -> Self:
        """With signals whose toys typically reach this q0; or unchanged if such toys cannot be weighted."""
        if self.nuisances == "fitted" and all(fitter.likelihood.is_density for fitter in self.fitters):
            with suppress(FitError):
                return replace(
                    self,
                    signals=[_signal(*own, q0) for own in zip(self.fitters, self.indices, self.signs, strict=True)],
                )
        return self

    def scan(self, batch: Batch) -> tuple[Floats, Floats]:
        """By (toy, hypothesis): q0, which is NaN where a fit failed; and ln (L(signal) / L(background))."""
        data = self._datasets(batch)
        ratios = [
            _log_densities(fitter, x, own) - _log_densities(fitter, fitter.start, own)
            for fitter, x, own in zip(self.fitters, self.signals, data, strict=False)
        ]
        return self.q0(data), np.reshape(ratios, (-1, len(batch.numbers))).T

    def q0(self, data: Sequence[Datasets]) -> Floats:
        """By (outcome, hypothesis), from each hypothesis's own form of the outcomes."""
        columns = []
        null: Minima | None = None
        names: tuple[str, ...] = ()
        for index, fitter, own in zip(self.indices, self.fitters, data, strict=True):
            if null is None or names != fitter.likelihood.names or not _still_stands(null, fitter, own):
                null, names = (
                    fitter.minimize_many(own, fitter.start, {index: fitter.start[index]}),
                    fitter.likelihood.names,
                )
            best = fitter.minimize_many(own, fitter.start, near=[null.x])
            with np.errstate(invalid="ignore"):
                q0 = 2 * np.maximum(null.nll - best.nll, 0.0)
            columns.append(np.where(best.converged & (null.converged | (null.nll == math.inf)), q0, math.nan))
        return np.array(columns).T

    def _datasets(self, batch: Batch) -> list[Datasets]:
        """The toys in each hypothesis's form: the events are shared, and the auxiliary measurements correspond."""
        drawn = self.fitters[batch.hypothesis or 0]
        source = ToySource(drawn.start, self.seed, "the background", self.nuisances)
        if batch.hypothesis is not None:
            source = replace(source, x=self.signals[batch.hypothesis], hypothesis=f"signal {batch.hypothesis}")
        toys: list[list[Dataset]] = [[] for _ in self.fitters]
        for number, toy in zip(
            batch.numbers, source.datasets(drawn.likelihood, batch.numbers, drawn.held), strict=True
        ):
            random, shifts = np.random.default_rng([self.seed, number, batch.hypothesis or 0]), dict[str, float]()
            _align(drawn, toy.centres, shifts)
            for fitter, own in zip(self.fitters, toys, strict=True):
                centres, constraints = toy.centres, fitter.likelihood.constraints
                if self.nuisances == "prior":
                    centres = fitter.likelihood.data.centres
                elif constraints is not drawn.likelihood.constraints:
                    centres = _align(fitter, constraints.sample(fitter.start, random), shifts)
                own.append(Dataset(toy.parts, centres))
        return [Datasets.of(own) for own in toys]


def _still_stands(null: Minima, fitter: Fitter, data: Datasets) -> bool:
    """Whether another hypothesis's background-only fits are this one's too, as the mass seldom matters to them."""
    x = np.where(fitter.held, fitter.start, null.x)
    values = (fitter.likelihood.with_data(data[row]).evaluate(x[row], VALUE).value for row in range(min(len(x), 3)))
    return all(abs(value - nll) < 1e-9 for value, nll in zip(values, null.nll.tolist(), strict=False))


def _signal(fitter: Fitter, index: int, sign: float, q0: float) -> Floats:
    """The point with a signal that is closest to the background, among those whose Asimov data give about this q0."""
    likelihood, null = fitter.likelihood, fitter.start
    asimov = fitter.with_data(likelihood.expected(null), "the Asimov data of the background")
    profile = Profile(asimov, index, asimov.minimize(near=[null]))

    def excess(value: float) -> float:
        x = profile.at(value).x
        own = likelihood.with_data(likelihood.expected(x))
        return min(2 * (own.log_density(x) - own.log_density(null)), 1e9) - q0

    reach = profile.crossing(math.sqrt(q0), sign)
    if reach is None:  # no signal is that strong
        reach = float(np.clip(null[index] + sign * profile.width, fitter.lower[index], fitter.upper[index]))
    if excess(reach) > 0:
        reach = scipy.optimize.brentq(excess, null[index], reach, xtol=0.003 * abs(reach - null[index]))
    return profile.at(reach).x


def _log_densities(fitter: Fitter, x: Floats, data: Datasets) -> Floats:
    likelihood = fitter.likelihood
    nll = values_at(likelihood, np.tile(x, (len(data), 1)), data, np.arange(len(data)))
    return (likelihood.envelopes.penalty(x) if likelihood.envelopes else 0.0) - nll.clip(max=1e300)


def _align(fitter: Fitter, centres: Floats, shifts: dict[str, float]) -> Floats:
    """Makes auxiliary measurements of one name fluctuate together in all models, each in its own width."""
    likelihood, aligned = fitter.likelihood, centres.copy()
    constraints = likelihood.constraints
    for index, width in zip(np.flatnonzero(constraints.constrained).tolist(), constraints.widths, strict=True):
        name, truth = likelihood.names[index], fitter.start[index]
        aligned[index] = truth + width * shifts.setdefault(name, (centres[index] - truth) / width)
        if aligned[index] <= 0 and isinstance(likelihood.parameters[name].constraint, Poisson | LogNormal):
            aligned[index] = centres[index]
    return aligned


def _same(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, Events):
        return one.columns.keys() == other.columns.keys() and all(
            np.array_equal(column, other.columns[name]) for name, column in one.columns.items()
        )
    return np.array_equal(one.values, other.values) if isinstance(one, Counts) else np.array_equal(one, other)
