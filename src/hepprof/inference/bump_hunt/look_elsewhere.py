"""The chance of an excess anywhere among many signal hypotheses (Gross and Vitells, arXiv:1005.1891)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from scipy.special import ndtr, ndtri

from hepprof.arrays import Floats
from hepprof.batch.tasks import run_tasks
from hepprof.errors import FitError
from hepprof.inference.limits.asymptotics import Asymptotics
from hepprof.inference.limits.toys.ensemble import ToySettings, toy_p_value
from hepprof.inference.result import Notice
from hepprof.inference.toys.source import ToySource, chunks, failure_notices, fit_toy
from hepprof.inference.toys.toy_study import mean_and_error
from hepprof.likelihood.evaluation import VALUE
from hepprof.likelihood.likelihood import Dataset
from hepprof.minimize.fitter import Fitter, Fix
from hepprof.minimize.local.local import Minimum
from hepprof.model.constraints import LogNormal, Poisson
from hepprof.model.model import Model
from hepprof.model.parametric.events import Counts, Events

GlobalMethod = Literal["upcrossings", "toys"]
Hypothesis = tuple[Model, Fix]
LEVEL = 0.5  # of q0: low enough to be crossed often, and high enough for the crossings to be apart
_SCANS = {"upcrossings": 100, "toys": 1000}
_SCANS_PER_TASK = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class GlobalSignificance:
    """Of the largest excess. By upcrossings the p-value is an upper bound, and a tight one below about 0.1.

    `upcrossings` is the mean number of times that q0 rises through 0.5, in the `toys` or else in the data.
    `maxima` has each toy's largest q0.
    """

    method: str
    p_value: float
    p_value_error: float
    upcrossings: float
    upcrossings_error: float
    maxima: Floats
    toys: int
    failed_toys: int
    seed: int

    @property
    def significance(self) -> float:
        return _sigmas(self.p_value)

    @property
    def significance_error(self) -> float:
        z = self.significance
        return self.p_value_error * math.sqrt(2 * math.pi) * math.exp(z * z / 2) if 0 < z < 30 else 0.0


def _sigmas(p_value: float) -> float:
    return float(-ndtri(min(p_value, 0.5))) + 0.0


def upcrossings_of(q: Floats) -> Floats:
    """Along the last axis."""
    return np.asarray(((q[..., :-1] < LEVEL) & (q[..., 1:] >= LEVEL)).sum(axis=-1), dtype=np.float64)


def global_significance(
    hypotheses: Sequence[Hypothesis], local: Floats, method: GlobalMethod, settings: ToySettings
) -> tuple[GlobalSignificance, list[Notice]]:
    """From the `local` significances of the hypotheses, which are in order."""
    scanner, notices = _Scanner.of(hypotheses, settings), []
    total = settings.toys or _SCANS[method]
    if obstacle := scanner.obstacle():
        notices.append(Notice("no_global_toys", f"{obstacle}, so the upcrossings are counted in the data"))
        method, total, table = "upcrossings", 0, np.empty((0, len(local)))
        count = max(float(upcrossings_of(local**2)), 1.0)  # none at all would claim that there is no effect
        error = math.sqrt(count)
    else:
        done = run_tasks(_scan_toys, scanner, chunks(total, _SCANS_PER_TASK), settings.workers, "scanning toys")
        table = np.array([row for rows, _ in done for row in rows]).reshape(-1, len(local))
        notices += failure_notices(total - len(table), total, next((text for _, text in done if text), ""))
        count, error = mean_and_error(upcrossings_of(table))
    maxima, highest = table.max(axis=1), float(local.max())
    if method == "toys":
        p_value, p_error = map(float, toy_p_value(maxima, scanner.q0(scanner.fitters).max()))
        message = "no toy has as large an excess, so the global p-value is only a bound; use upcrossings or more toys"
        notices += [Notice("few_toys", message)] * (p_value < 1.5 / (1 + len(table)))
    else:
        fall = math.exp((LEVEL - highest**2) / 2)
        p_value = min(float(ndtr(-highest)) + count * fall, 1.0)
        p_error = error * fall * (p_value < 1)
    found = GlobalSignificance(
        method=method,
        p_value=float(p_value),
        p_value_error=p_error,
        upcrossings=count,
        upcrossings_error=error,
        maxima=maxima,
        toys=total,
        failed_toys=total - len(table),
        seed=settings.seed,
    )
    return found, notices


@dataclass(frozen=True, eq=False)
class _Scanner:
    """Tests every hypothesis on the same toy. Each fitter starts at its background-only fit to the data."""

    fitters: list[Fitter]
    indices: list[int]
    source: ToySource

    @classmethod
    def of(cls, hypotheses: Sequence[Hypothesis], settings: ToySettings) -> Self:
        fitters, indices = [], []
        for model, fix in hypotheses:
            test = Asymptotics(model, "q0", False, fix, "newton+migrad")
            fitters.append(replace(test.fitter, start=test.generator(0.0)))
            indices.append(test.index)
        return cls(fitters, indices, ToySource(fitters[0].start, settings.seed, "the background", settings.nuisances))

    def obstacle(self) -> str:
        first, *others = self.fitters
        if first.likelihood.is_weighted:
            return "toys cannot be drawn for weighted events"
        mine = first.likelihood.data.parts
        for theirs in (other.likelihood.data.parts for other in others):
            if len(mine) != len(theirs) or not all(map(_same, mine, theirs)):
                return "the models do not have the same data, and cannot share toys"
        return ""

    def toys(self, numbers: range) -> Iterator[list[Fitter]]:
        first = self.fitters[0]
        for number, toy in zip(numbers, self.source.datasets(first.likelihood, numbers, first.held), strict=True):
            random, shifts = np.random.default_rng([self.source.seed, number]), dict[str, float]()
            _align(first, toy.centres, shifts)
            fitters = []
            for fitter in self.fitters:
                centres, constraints = toy.centres, fitter.likelihood.constraints
                if self.source.nuisances == "prior":
                    centres = fitter.likelihood.data.centres
                elif constraints is not first.likelihood.constraints:
                    centres = _align(fitter, constraints.sample(fitter.start, random), shifts)
                fitters.append(fitter.with_data(Dataset(toy.parts, centres), "a background toy"))
            yield fitters

    def q0(self, fitters: Sequence[Fitter]) -> Floats:
        values: list[float] = []
        null: Minimum | None = None
        for index, fitter in zip(self.indices, fitters, strict=True):
            held, near = fitter.held.copy(), None
            held[index] = True
            if null is not None and null.problem.likelihood.names == fitter.likelihood.names:
                near = np.where(held, fitter.start, null.x)
            # Without a signal the mass seldom matters, and then the fit before this one still stands.
            if null is None or near is None or abs(fitter.likelihood.evaluate(near, VALUE).value - null.nll) > 1e-9:
                null = fit_toy(replace(fitter, held=held))
                near = null.x
            best = fitter.minimize(near=[near])
            values.append(2 * max(null.nll - best.nll, 0.0) * (best.x[index] > 0))
        return np.array(values)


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


def _scan_toys(scanner: _Scanner, indices: range) -> tuple[list[Floats], str]:
    """q0 under each hypothesis for each toy that could be fitted, and the last failure."""
    rows, error = [], ""
    for fitters in scanner.toys(indices):
        try:
            rows.append(scanner.q0(fitters))
        except FitError as failure:
            error = str(failure)
    return rows, error


def _same(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, Events):
        return one.columns.keys() == other.columns.keys() and all(
            np.array_equal(column, other.columns[name]) for name, column in one.columns.items()
        )
    return np.array_equal(one.values, other.values) if isinstance(one, Counts) else np.array_equal(one, other)
