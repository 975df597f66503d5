"""The intervals of an effective theory's coefficients: linear or quadratic, one at a time or all profiled."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers
from hepprof.errors import ModelError, check_choice
from hepprof.inference.arguments import fitting, freed
from hepprof.inference.limits.interval import METHODS, IntervalMethod, interval
from hepprof.inference.measurement.ends import all_ends, notices_of
from hepprof.inference.measurement.result import Pair
from hepprof.inference.result import Notice, Result, distinct
from hepprof.likelihood.evaluation import FISHER
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.model.checks import copy_with, tuple_of
from hepprof.model.model import Model, checked_model
from hepprof.model.names import Names, selected
from hepprof.model.parameters import parameters_in
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.quadratic import Quadratic
from hepprof.tables import Table, number, percent

FITS = ("linear individual", "linear profiled", "quadratic individual", "quadratic profiled")
_FLAT = 1e-12  # of the largest eigenvalue of the information
_SHOWN = 0.15  # the least weight of a coefficient that a direction's text names


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EftResult(Result):
    """The result of `hp.eft`.

    Attributes:
        cl: The confidence level of the intervals.
        coefficients: Their names.
        values: By fit and coefficient, the best fit.
        intervals: By fit and coefficient, the pieces of the confidence set.
        directions: Unit vectors over the coefficients, one to a row, that the linear terms measure independently,
            the best measured first.
        direction_errors: The expected error along each; infinite if the linear terms do not measure it.
    """

    cl: float
    coefficients: tuple[str, ...]
    values: dict[str, dict[str, float]]
    intervals: dict[str, dict[str, tuple[Pair, ...]]]
    directions: Floats
    direction_errors: Floats

    def table(self) -> Table:
        """The intervals of each coefficient, and the directions."""
        rows = [
            [
                name,
                *(
                    " and ".join(f"[{number(a, 3)}, {number(b, 3)}]" for a, b in fit[name])
                    for fit in self.intervals.values()
                ),
            ]
            for name in self.coefficients
        ]
        notes = []
        for weights, error in zip(self.directions, self.direction_errors, strict=True):
            leading = [k for k in np.argsort(-abs(weights)) if abs(weights[k]) >= min(_SHOWN, abs(weights).max())]
            size = f"± {number(error, 3)}" if np.isfinite(error) else "not measured"
            notes.append(f"direction {' '.join(f'{weights[k]:+.2f} {self.coefficients[k]}' for k in leading)}: {size}")
        return self._table(f"Coefficients at {percent(self.cl)} CL", ["coefficient", *self.intervals], rows, notes)


@fitting
def eft(
    model: Model,
    coefficients: Names | None = None,
    *,
    fits: Sequence[str] = FITS,
    cl: float = 0.95,
    method: IntervalMethod = "auto",
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> EftResult:
    """Find the intervals of the coefficients of a model's `Quadratic` samples, in up to four kinds of fit.

    Args:
        model: The model, with its data.
        coefficients: Their names or patterns; by default all that are free. Those left out are held at 0.
        fits: Any of "linear individual", "linear profiled", "quadratic individual" and "quadratic profiled". A linear
            fit drops the squared terms. An individual one holds the other coefficients at 0.
        cl: The confidence level.
        method: "profile" takes the likelihood ratio as chi-squared, and "feldman-cousins" takes it from toys. "auto"
            uses toys where the first would not hold.
        fix: Parameters to hold at these values.
        toys: The number of toys for each hypothesis, where toys are used.
        seed: The seed of the toys.
        workers: The number of local processes. The result does not depend on it.
        executor: Where the fits run, in place of local processes.
        minimizer: How the minima are found, as in `fit`.

    Returns:
        Each coefficient's best fit and confidence set in each fit, and the well-measured directions.

    Examples:
        >>> a, b = hp.Parameter("a", 0.0), hp.Parameter("b", 0.0)
        >>> top = hp.Sample("top", [1e6, 1e6], systematics=[hp.Quadratic([a, b], [[0.1, 0.1], [0.0, 0.1]])])
        >>> result = hp.eft(hp.Model([hp.TemplateChannel("sr", [1e6, 1e6], [top])]), cl=0.6827)
        >>> [round(result.intervals[fit]["a"][0][1], 3) for fit in ("linear individual", "linear profiled")]
        [0.01, 0.014]
    """
    formulas = [c for item in _quadratics(checked_model(model)) for c in item.coefficients]
    used = dict.fromkeys(parameter.name for parameter in parameters_in(formulas))
    free = [name for name in used if not model.parameters[name].fixed and name not in (fix or {})]
    if not free:
        raise ModelError("the model has no free coefficient; give a sample an hp.Quadratic among its systematics")
    if hidden := [name for name in model.blind_parameters if name in used]:
        raise ModelError(f"{hidden[0]!r} is blind by an offset, so it cannot be held at 0; use hp.measure or hp.asimov")
    names = free if coefficients is None else list(selected(coefficients, free, "coefficient"))
    held = {**dict.fromkeys([name for name in free if name not in names], 0.0), **(fix or {})}
    options: dict[str, Any] = {"cl": cl, "method": method, "toys": toys, "seed": seed, "minimizer": minimizer}
    check_choice("method", method, METHODS)
    pool, linear = Workers(workers, executor), cache(lambda: _without_squares(model))
    directions, errors = _directions(model, names, held)
    values: dict[str, dict[str, float]] = {}
    intervals: dict[str, dict[str, tuple[Pair, ...]]] = {}
    notices: list[Notice] = []
    for fit in (chosen := [fits] if isinstance(fits, str) else tuple_of(fits, str, "the fits")):
        check_choice("fit", fit, FITS)
    for fit in chosen:
        fitted = linear() if fit.startswith("linear") else model
        if fit.endswith("profiled"):
            fitter, indices = freed(fitted, list(names), held, minimizer)
            quantities = {name: fitted.parameters[name] for name in names}
            best, spread, ends = all_ends(
                fitted, fitter, fitter.minimize(), quantities, [], options | {"fix": held}, pool
            )
            values[fit] = dict(zip(names, best.x[indices].tolist(), strict=True))
            intervals[fit] = {name: one.pieces for name, one in zip(names, ends, strict=True)}
            own = notices_of(fitted, fitter, best, spread)
        else:
            zeros = {name: {other: 0.0 for other in names if other != name} for name in names}
            each = {
                n: interval(fitted, n, fix=held | zeros[n], workers=workers, executor=executor, **options)
                for n in names
            }
            values[fit] = {name: one.best_fit for name, one in each.items()}
            intervals[fit] = {name: one.intervals for name, one in each.items()}
            own = [notice for one in each.values() for notice in one.warnings]
        notices += (replace(notice, message=f"{fit}: {notice.message}") for notice in own)
    return EftResult(
        cl=cl,
        coefficients=tuple(names),
        values=values,
        intervals=intervals,
        directions=directions,
        direction_errors=errors,
        warnings=distinct(notices),
    )


def _quadratics(model: Model) -> list[Quadratic]:
    samples = [sample for part in model.parts if isinstance(part, TemplateChannel) for sample in part.samples]
    return [item for sample in samples for item in sample.systematics if isinstance(item, Quadratic)]


def _without_squares(model: Model) -> Model:
    linear: dict[object, Quadratic] = {item: copy_with(item, quadratic=None) for item in _quadratics(model)}

    def channel(part: TemplateChannel) -> TemplateChannel:
        samples = (copy_with(s, systematics=tuple(linear.get(i, i) for i in s.systematics)) for s in part.samples)
        return copy_with(part, samples=tuple(samples))

    return copy_with(model, parts=tuple(channel(p) if isinstance(p, TemplateChannel) else p for p in model.parts))


def _directions(model: Model, names: Sequence[str], held: Fix) -> tuple[Floats, Floats]:
    """The eigenvectors of the Fisher information at c = 0, where no square adds to it, and their errors.

    The other parameters are profiled.
    """
    fitter = Fitter.of(model, held)
    indices = np.array([fitter.likelihood.index(name) for name in names])
    null = fitter.minimize(dict.fromkeys(indices.tolist(), 0.0))
    information = np.asarray(null.problem.evaluate(null.x, FISHER).curvature)
    others = np.flatnonzero(~null.problem.held & (information.diagonal() > 0))
    scale = information.diagonal()[others] ** -0.5
    mixed, rest = (
        information[np.ix_(indices, others)] * scale,
        information[np.ix_(others, others)] * np.outer(scale, scale),
    )
    own = information[np.ix_(indices, indices)]
    values, vectors = np.linalg.eigh(own - mixed @ np.linalg.pinv(rest, hermitian=True) @ mixed.T)
    values, directions = values[::-1], vectors.T[::-1]
    signs = np.sign(directions[np.arange(len(names)), abs(directions).argmax(axis=1)])
    measured = values > _FLAT * own.diagonal().max()
    return directions * signs[:, None], np.where(measured, np.where(measured, values, 1.0) ** -0.5, np.inf)
