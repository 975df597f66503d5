"""Many local fits at once: starts, toys, scan points, refits."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.formula.compile.packing import pack
from hepprof.likelihood.datasets import Datasets
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN, VALUE, Evaluation
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.local.descent import CONVERGED, SETTLED, UNSETTLED
from hepprof.minimize.local.local import HANDOVER, Minimum, across_kinks, local_minimum, migrad_minimum
from hepprof.minimize.local.metric import CholeskyMetric, Metric
from hepprof.minimize.local.migrad import EDM_GOAL
from hepprof.minimize.local.newton import Descent, Guide, descend, first_point
from hepprof.minimize.local.rows import ROW, Batch, fit_rows, solver_of
from hepprof.minimize.problem import Problem

_CLOSE_ENOUGH = 1e-5  # for MIGRAD, whose first step is a Newton step anyway
_CURVATURE, _FACTOR = 1, 2  # what is wanted of each fit besides its gradient
_NEW_ROW = np.array([(0, -1, False, UNSETTLED, 0, math.inf, math.inf, math.inf, 0.0)], ROW)
_NO_CURVATURE, _NO_FACTORS = np.zeros((0, 0, 0)), (np.zeros((0, 0)), np.zeros((0, 0), np.intp))


class Fits(NamedTuple):
    """The ends of local fits, one in each row.

    Attributes:
        x: The parameters, the per-bin ones included.
        nll: -ln L at `x`; infinite if the data are impossible at the start, or need a negative expectation.
        edm: The estimated fall from `nll` to the minimum.
        converged: Whether `edm` is below the tolerance, at a point that is no saddle.
        gradient: By all parameters. For a held one it is the slope of the profile.
        curvature: The Hessian by the outer parameters, held ones included; without rows unless asked for.
    """

    x: Floats
    nll: Floats
    edm: Floats
    converged: Mask
    gradient: Floats
    curvature: Floats


def fit_many(
    likelihood: Likelihood,
    starts: Floats,
    held: Mask,
    lower: Floats,
    upper: Floats,
    *,
    data: Datasets | None = None,
    which: Indices | None = None,
    after: Indices | None = None,
    near: bool = False,
    tolerance: float = EDM_GOAL,
    rivals: Floats | float = math.inf,
    curvature: bool = False,
    fallback: bool = True,
    guide: Guide | None = None,
) -> Fits:
    """Descend from each start to the nearest minimum. No row depends on another, except through `after`.

    MIGRAD has not judged these: pass those that a result reports to `minima`. A row that holds every outer
    parameter costs one pass, so this also evaluates many points.

    Args:
        likelihood: What is fitted.
        starts: A row of all parameters for each fit. Held ones stay as they are; free ones are clipped to the bounds.
        held: A mask over all parameters, or one for each row. An envelope's choice is always held, and so are
            the parameters of the functions not chosen.
        lower: The lower bounds of all parameters.
        upper: Their upper bounds.
        data: The datasets; by default the likelihood's own.
        which: For each row, the position of its dataset; by default that of the row.
        after: For each row, an earlier row whose minimum is the start of its free parameters, or -1.
        near: Whether the starts are close to their minima, so that the steps begin with the exact curvature.
        tolerance: The estimated fall in -ln L at which a fit ends. The default is MIGRAD's; 1e-2 serves to screen.
        rivals: A value of -ln L, or one for each row. The further a fit is above it, the sooner it ends.
        curvature: Whether to return the Hessians.
        fallback: Whether the Python descent and MIGRAD go on with each fit that the compiled solver does not settle.
        guide: A minimum nearby, whose curvature serves the fits of a large model.
    """
    order = HESSIAN if near else FISHER
    fits = _Rows(likelihood, starts, held, lower, upper, order, tolerance, data, which, after, _CURVATURE * curvature)
    batch, rows = fits.batch, fits.rows
    rows["rival"] = rivals
    for row in fits.left_by_compiled():
        fits.in_python(row, fits.origin(row), guide)
    for row in (rows["status"] == UNSETTLED).nonzero()[0].tolist() if fallback else ():
        fits.in_python(row, row, guide)
    return Fits(batch.x, rows["nll"], rows["edm"], rows["status"] == CONVERGED, batch.gradient, batch.curvature)


def minima(
    likelihood: Likelihood,
    starts: Floats,
    held: Mask,
    lower: Floats,
    upper: Floats,
    *,
    after: Indices | None = None,
    near: bool = True,
    guide: Guide | None = None,
    by_migrad: bool = False,
) -> list[Minimum | None]:
    """The minimum nearest to each start, with MIGRAD's verdict; None where the data are impossible at the start.

    The arguments are those of `fit_many`. With `by_migrad`, Minuit does the whole of each fit.
    """
    is_compiled = likelihood.is_small and not by_migrad and likelihood.compiled is not None
    order = HESSIAN if near else FISHER
    fits = _Rows(likelihood, starts, held, lower, upper, order, _CLOSE_ENOUGH, after=after, wants=_FACTOR * is_compiled)
    for _ in fits.left_by_compiled() if is_compiled else ():
        pass
    problems, found = dict[bytes, Problem](), list[Minimum | None]()
    for row, own in enumerate(fits.held):
        if (problem := problems.get(key := own.tobytes())) is None:
            problem = problems[key] = Problem.of(likelihood, own, lower, upper, starts[row])
        point, metric = fits.end(row)
        if point is None:
            earlier = found[after[row]] if after is not None and after[row] >= 0 else None
            x = np.where(own, starts[row], np.minimum(np.maximum(earlier.x if earlier else starts[row], lower), upper))
            point = first_point(problem, x, HESSIAN if earlier else order, guide)
        if point.value == math.inf:
            found.append(None)
        else:
            found.append(
                migrad_minimum(problem, point.x) if by_migrad else local_minimum(problem, point, guide, metric)
            )
    return found


def plain_descent(
    likelihood: Likelihood, start: Floats, held: Mask, lower: Floats, upper: Floats, tolerance: float
) -> Descent | None:
    """The compiled solver's fit from a start nearby, if it ends where the curvature is safely positive."""
    fits = _Rows(likelihood, start[None], held, lower, upper, HESSIAN, tolerance, wants=_FACTOR)
    for _ in fits.left_by_compiled():
        return None
    point, metric = fits.end(0)
    return Descent(point, metric, arrived=True) if point and metric else None


def finish(
    likelihood: Likelihood, x: Floats, held: Mask, lower: Floats, upper: Floats, guide: Guide | None = None
) -> Minimum:
    """MIGRAD's minimum and verdict, from the end `x` of one of `fit_many`'s fits with a finite value."""
    (minimum,) = minima(likelihood, x[None], held, lower, upper, guide=guide)
    assert minimum is not None
    return minimum


def gradients_at(likelihood: Likelihood, points: Floats, held: Mask) -> list[Evaluation]:
    """The objective of a fit, with its gradient, at each row of `points`. Of `held`, only the bins' own count."""
    held = held | (np.arange(points.shape[1]) < likelihood.outer)
    rows = _Rows(likelihood, points, held, likelihood.lower, likelihood.upper, GRADIENT)
    for row in rows.left_by_compiled():
        rows.in_python(row, row, None)
    return [rows.evaluation(row, GRADIENT) for row in range(len(points))]


def values_at(
    likelihood: Likelihood,
    points: Floats,
    data: Datasets | None = None,
    which: Indices | None = None,
    profiled: Mask | None = None,
) -> Floats:
    """-ln L at each row of `points`. `data` and `which` are as in `fit_many`.

    With `profiled`, a mask over all parameters or one for each row, it is the objective of a fit: those of them that
    belong to one bin are solved for, and the barriers count.
    """
    held, bounds = np.ones(points.shape, dtype=bool), (likelihood.lower, likelihood.upper)
    if profiled is not None:
        held[:, likelihood.outer :] = ~profiled[..., likelihood.outer :]
    fits = _Rows(likelihood, points, held, *bounds, VALUE, 0.0, data, which, barrier_width=float(profiled is not None))
    for row in fits.left_by_compiled():
        if profiled is None:
            fits.rows[row]["nll"] = fits.likelihood_of(row).evaluate(points[row], VALUE).value
        else:
            fits.in_python(row, row, None)
    return fits.rows["nll"]


class _Rows:
    """The arguments and results of `fit_many`, as the compiled solver and the Python descent both use them."""

    def __init__(
        self,
        likelihood: Likelihood,
        starts: Floats,
        held: Mask,
        lower: Floats,
        upper: Floats,
        order: int,
        tolerance: float = 0.0,
        data: Datasets | None = None,
        which: Indices | None = None,
        after: Indices | None = None,
        wants: int = 0,
        barrier_width: float = 1.0,
    ) -> None:
        self.likelihood, self.data = likelihood, likelihood.datasets if data is None else data
        x, count, outer = np.array(starts, np.float64, order="C"), len(starts), likelihood.outer
        self.held, self.rows = np.empty(x.shape, bool), _NEW_ROW.repeat(count)
        self.held[:] = held if likelihood.envelopes is None else held | likelihood.envelopes.held(x)
        # Machine code checks nothing itself.
        is_sound = x.shape[1] == len(lower) == len(upper) == self.data.centres.shape[1] == len(likelihood.names)
        if data is not None and count:
            self.rows["which"] = which = np.arange(count) if which is None else which
            is_sound &= 0 <= which.min() <= which.max() < len(data)
        if after is not None:
            self.rows["after"], is_sound = after, is_sound and (after < np.arange(count)).all()
        if not is_sound:
            raise ValueError("the rows do not match the likelihood, their data or each other")
        self.compiled = likelihood.compiled if likelihood.is_small or self.held[:, :outer].all() else None
        spans = self.data.spans(likelihood.evaluators).ravel() if self.compiled else np.zeros(0, np.intp)
        curvature = np.zeros((count, outer, outer)) if wants else _NO_CURVATURE
        factors = (np.zeros((count, outer**2)), np.zeros((count, outer), np.intp)) if wants == _FACTOR else _NO_FACTORS
        self.batch = Batch(
            tolerance, barrier_width, order, self.held.ravel(),
            np.ascontiguousarray(lower, float), np.ascontiguousarray(upper, float), self.data.centres, spans,
            self.rows, x, np.zeros(x.shape), curvature, *factors,
        )  # fmt: skip

    def left_by_compiled(self) -> Iterator[int]:
        """Fits each row in turn in compiled code, and stops at each one that needs Python."""
        if (compiled := self.compiled) is None:
            yield from range(len(self.rows))
            return
        solver, packed = compiled.own(solver_of, self.likelihood)[0], pack(self.batch)
        while (row := int(fit_rows(solver.address, packed.address))) < len(self.rows):
            if not compiled.serve(solver.source.state):
                yield row
                self.rows[row]["is_done"] = True

    def evaluation(self, row: int, order: int) -> Evaluation:
        """The end of a row, without its curvature."""
        b, outer = self.batch, self.likelihood.outer
        point = Evaluation(b.x[row], self.likelihood.data.centres, outer, order, ~self.held[row, outer:])
        *_, point.value, _, point.barrier = self.rows.item(row)
        point.gradient = b.gradient[row]
        return point

    def end(self, row: int) -> tuple[Evaluation | None, Metric | None]:
        """Where the compiled solver converged, if it did; and the curvature's factor, if it is safely positive."""
        b, (_, _, _, status, size, *_) = self.batch, self.rows.item(row)
        if status != CONVERGED:
            return None, None
        point = self.evaluation(row, HESSIAN)
        point.curvature = b.curvature[row]
        if not size:
            return point, None
        return point, CholeskyMetric(b.roots[row, : size**2].reshape(size, size).T, b.moving[row, :size], point.size)

    def origin(self, row: int) -> int:
        """The row that has this one's start."""
        earlier = int(self.rows[row]["after"])
        return earlier if earlier >= 0 and self.rows[earlier]["nll"] < math.inf else row

    def likelihood_of(self, row: int) -> Likelihood:
        return self.likelihood.with_data(self.data[self.rows[row]["which"]])

    def in_python(self, row: int, origin: int, guide: Guide | None) -> None:
        """The safeguarded descent from where the row `origin` is, and MIGRAD if that does not arrive."""
        b, own, held, outer = self.batch, self.rows[row], self.held[row], self.likelihood.outer
        x = b.x[row] = np.where(held, b.x[row], b.x[origin].clip(b.lower, b.upper))
        own["status"], own["nll"], own["edm"] = SETTLED, math.inf, math.inf
        problem, arrived, fall = Problem.of(self.likelihood_of(row), held, b.lower, b.upper, x), True, 0.0
        if problem.held.all():
            point = problem.evaluate(x, HESSIAN if len(b.curvature) else min(b.order, GRADIENT))
        elif (point := first_point(problem, x, FISHER, guide)).value < math.inf:
            descent = partial(descend, goal=b.tolerance, rival=own["rival"], guide=guide)
            (point, metric, arrived), settled = across_kinks(problem, point, descent)
            arrived = arrived and settled
            whitened = metric.whiten(point.gradient[:outer])
            fall = 0.5 * float(whitened @ whitened)
            # A screened start that is worth a rescue gets it when it is refined.
            if not arrived and point.value - fall <= own["rival"] and b.tolerance <= HANDOVER[0]:
                minimum = local_minimum(problem, point, guide)
                point, arrived, fall = first_point(problem, minimum.x, HESSIAN, guide), minimum.valid, minimum.edm
        b.x[row], b.gradient[row], own["barrier"] = point.x, point.gradient, point.barrier
        if point.value < math.inf and not problem.is_through_barrier(point):
            own["nll"], own["edm"], own["status"] = point.value, fall, CONVERGED if arrived else SETTLED
            if len(b.curvature):
                b.curvature[row] = point.curvature
