"""Toys that every hypothesis of a mass scan is tested on."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from hepprof.arrays import Floats, Indices
from hepprof.errors import FitError
from hepprof.inference.limits.hypotheses import SignalTest
from hepprof.inference.limits.poi.interest import Interest
from hepprof.inference.toys.fits import ToyFits, fit_toys
from hepprof.inference.toys.source import Nuisances, ToySettings, ToySource
from hepprof.likelihood.datasets import Datasets
from hepprof.minimize.fitter import Fitter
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
    `calibrations` make q0 chi-squared for weighted events, and `largest_q0` is that of the data.
    `signals` has, if they are wanted, the parameters at which each hypothesis's toys with a signal are drawn.
    """

    fitters: list[Fitter]
    indices: list[int]
    signs: list[float]
    calibrations: Floats
    largest_q0: float
    seed: int
    nuisances: Nuisances
    signals: Sequence[Floats] = ()

    @classmethod
    def of(cls, hypotheses: Sequence[Interest], settings: ToySettings) -> Self:
        tests = [SignalTest.of_null(interest) for interest in hypotheses]
        fitters = [replace(test.fitter, start=test.generator(0.0)) for test in tests]
        indices, signs = [test.index for test in tests], [test.sign for test in tests]
        largest, calibrations = max(test.observed(0.0)[0] for test in tests), [test.data.calibration for test in tests]
        return cls(fitters, indices, signs, np.array(calibrations), largest, settings.seed, settings.nuisances)

    def obstacle(self) -> str:
        """Why there can be no such toys, or nothing."""
        first, *others = self.fitters
        mine = first.likelihood.data.parts
        for theirs in (other.likelihood.data.parts for other in others):
            if len(mine) != len(theirs) or not all(map(_same, mine, theirs)):
                return "the models do not have the same data, and cannot share toys"
        return ""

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
        source = ToySource(self.fitters[0].start, self.seed, "the background", self.nuisances)
        if batch.hypothesis is not None:
            source = replace(source, x=self.signals[batch.hypothesis], hypothesis=f"signal {batch.hypothesis}")
        data = self._datasets(source, batch)
        ratios = [
            _log_densities(fitter, x, own) - _log_densities(fitter, fitter.start, own)
            for fitter, x, own in zip(self.fitters, self.signals, data, strict=False)
        ]
        return self._q0(source, data, np.array(batch.numbers)), np.reshape(ratios, (-1, len(batch.numbers))).T

    def _q0(self, source: ToySource, data: Sequence[Datasets], numbers: Indices) -> Floats:
        """By (toy, hypothesis), from each hypothesis's own form of the toys."""
        columns = []
        null: ToyFits | None = None
        names: tuple[str, ...] = ()
        for index, fitter, toys in zip(self.indices, self.fitters, data, strict=True):
            own = replace(source, x=fitter.start)
            if null is None or names != fitter.likelihood.names or not _still_stands(null, fitter, toys):
                origin = {index: np.full(len(numbers), fitter.start[index])}
                null, names = fit_toys(fitter, own, toys, numbers, origin), fitter.likelihood.names
            best = fit_toys(fitter, own, toys, numbers, near=null.x)
            with np.errstate(invalid="ignore"):
                columns.append(2 * np.maximum(null.nll - best.nll, 0.0))
        return np.asarray(np.array(columns).T * self.calibrations)

    def _datasets(self, source: ToySource, batch: Batch) -> list[Datasets]:
        """The toys in each hypothesis's form: the events are shared, and the auxiliary measurements correspond."""
        drawn, shifts, data = self.fitters[batch.hypothesis or 0], dict[str, Floats](), []
        toys = source.draw(drawn, batch.numbers)
        random = np.random.default_rng([self.seed, batch.numbers.start, batch.hypothesis or 0])
        _align(drawn, toys.centres, shifts)
        for fitter in self.fitters:
            centres, constraints = toys.centres, fitter.likelihood.constraints
            if self.nuisances == "prior":
                centres = np.tile(fitter.likelihood.data.centres, (len(toys), 1))
            elif constraints is not drawn.likelihood.constraints:
                centres = _align(fitter, constraints.sample(fitter.start, random, len(toys)), shifts)
            data.append(Datasets(toys.parts, centres))
        return data


def _still_stands(null: ToyFits, fitter: Fitter, toys: Datasets) -> bool:
    """Whether another hypothesis's background-only fits are this one's too, as the mass seldom matters to them."""
    values = values_at(fitter.likelihood, np.where(fitter.held, fitter.start, null.x), toys, np.arange(len(toys)))
    return bool(np.allclose(values, null.nll, rtol=0, atol=1e-7))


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
    return np.asarray((likelihood.envelopes.penalty(x) if likelihood.envelopes else 0.0) - nll.clip(max=1e300))


def _align(fitter: Fitter, centres: Floats, shifts: dict[str, Floats]) -> Floats:
    """Makes auxiliary measurements of one name fluctuate together in all models, each in its own width."""
    likelihood, aligned = fitter.likelihood, centres.copy()
    constraints = likelihood.constraints
    for index, width in zip(np.flatnonzero(constraints.constrained).tolist(), constraints.widths, strict=True):
        name, truth = likelihood.names[index], fitter.start[index]
        moved = truth + width * shifts.setdefault(name, (centres[:, index] - truth) / width)
        if isinstance(constraint := likelihood.parameters[name].constraint, Poisson | LogNormal):
            # A count of 0 stays one, whatever rounding makes of it.
            moved = np.where(moved > 1e-6 * width, moved, 0.0 if isinstance(constraint, Poisson) else centres[:, index])
        aligned[:, index] = moved
    return aligned


def _same(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, Events):
        return one.columns.keys() == other.columns.keys() and all(
            np.array_equal(column, other.columns[name]) for name, column in one.columns.items()
        )
    return np.array_equal(one.values, other.values) if isinstance(one, Counts) else np.array_equal(one, other)
