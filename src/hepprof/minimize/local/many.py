"""Many local fits at once: starts, toys, scan points, refits."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.formula.compile.packing import pack
from hepprof.likelihood.compiled.passes import REQUEST
from hepprof.likelihood.datasets import Datasets
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN, VALUE, Evaluation
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.local.descent import CONVERGED, SETTLED, UNSETTLED
from hepprof.minimize.local.local import HANDOVER, Minimum, across_kinks, local_minimum, migrad_minimum
from hepprof.minimize.local.migrad import EDM_GOAL
from hepprof.minimize.local.newton import Guide, descend, first_point
from hepprof.minimize.local.rows import Batch, fit_rows, solver_of
from hepprof.minimize.problem import Problem

_CLOSE_ENOUGH = 1e-5  # for MIGRAD, whose first step is a Newton step anyway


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
    fits = _Rows(likelihood, starts, held, lower, upper, data, which, after, order, tolerance, rivals, curvature)
    for row in fits.left_by_compiled():
        fits.in_python(row, fits.origin(row), guide)
    batch, outer = fits.batch, likelihood.outer
    for row in (batch.status == UNSETTLED).nonzero()[0].tolist() if fallback else ():
        fits.in_python(row, row, guide)
    hessians = batch.curvature.reshape(len(starts) * curvature, outer, outer)
    return Fits(batch.x, batch.nll, batch.edm, batch.status == CONVERGED, batch.gradient, hessians)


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
    rows = _Rows(likelihood, starts, held, lower, upper, None, None, after, order, _CLOSE_ENOUGH, math.inf, is_compiled)
    b, outer = rows.batch, likelihood.outer
    for row in rows.left_by_compiled() if is_compiled else ():
        b.nll[row] = math.inf
    problems, found = dict[bytes, Problem](), list[Minimum | None]()
    for row, own in enumerate(rows.held):
        if (problem := problems.get(key := own.tobytes())) is None:
            problem = problems[key] = Problem.of(likelihood, own, lower, upper, b.x[row])
        if b.status[row] == CONVERGED:
            point = rows.evaluation(row, HESSIAN)
            point.curvature = b.curvature[row * outer : (row + 1) * outer]
        else:
            earlier = found[b.after[row]] if b.after[row] >= 0 else None
            x = np.where(own, starts[row], np.minimum(np.maximum(earlier.x if earlier else starts[row], lower), upper))
            point = first_point(problem, x, HESSIAN if earlier else order, guide)
        if point.value == math.inf:
            found.append(None)
        else:
            found.append(migrad_minimum(problem, point.x) if by_migrad else local_minimum(problem, point, guide))
    return found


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
    rows = _Rows(likelihood, points, held, likelihood.lower, likelihood.upper, None, None, None, GRADIENT, 0, 0, False)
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
    width = float(profiled is not None)
    rows = _Rows(likelihood, points, held, *bounds, data, which, None, VALUE, 0.0, math.inf, False, width)
    for row in rows.left_by_compiled():
        if profiled is None:
            own = likelihood.with_data(rows.data[rows.batch.which[row]])
            rows.batch.nll[row] = own.evaluate(points[row], VALUE).value
        else:
            rows.in_python(row, row, None)
    return rows.batch.nll


class _Rows:
    """The arguments and results of `fit_many`, as the compiled solver and the Python descent both use them."""

    def __init__(
        self,
        likelihood: Likelihood,
        starts: Floats,
        held: Mask,
        lower: Floats,
        upper: Floats,
        data: Datasets | None,
        which: Indices | None,
        after: Indices | None,
        order: int,
        tolerance: float,
        rivals: Floats | float,
        curvature: bool,
        barrier_width: float = 1.0,
    ) -> None:
        self.likelihood, self.data = likelihood, likelihood.datasets if data is None else data
        x, rows, outer = np.array(starts, np.float64, order="C"), len(starts), likelihood.outer
        self.held, numbers, indices = np.empty(x.shape, bool), np.empty((4, rows)), np.zeros((3, rows), np.intp)
        self.held[:] = held if likelihood.envelopes is None else held | likelihood.envelopes.held(x)
        numbers[0], indices[1] = rivals, -1 if after is None else after
        if data is not None:
            indices[0] = np.arange(rows) if which is None else which
        # Machine code checks nothing itself.
        in_range = data is None or not rows or 0 <= indices[0].min() <= indices[0].max() < len(data)
        sizes = {x.shape[1], len(lower), len(upper), self.data.centres.shape[1], len(likelihood.names)}
        if len(sizes) > 1 or not in_range or (after is not None and (after >= np.arange(rows)).any()):
            raise ValueError("the rows do not match the likelihood, their data or each other")
        self.compiled = likelihood.compiled if likelihood.is_small or self.held[:, :outer].all() else None
        spans = self.data.spans(likelihood.evaluators).reshape(-1) if self.compiled else indices[0]
        self.batch = Batch(
            np.zeros(1, np.intp), tolerance, barrier_width, order, self.held.reshape(-1),
            np.ascontiguousarray(lower, float), np.ascontiguousarray(upper, float), self.data.centres, spans,
            indices[0], indices[1], numbers[0], x, numbers[1], numbers[2], numbers[3], indices[2],
            np.zeros(x.shape), np.zeros((rows * outer * curvature, outer)),
        )  # fmt: skip

    def left_by_compiled(self) -> Iterator[int]:
        """Fits each row in turn in compiled code, and stops at each one that needs Python."""
        batch, compiled, rows = self.batch, self.compiled, len(self.batch.x)
        if compiled is not None:
            solver, packed = compiled.own(solver_of, self.likelihood)[0], pack(batch)
        while (row := int(batch.next_row[0])) < rows:
            if compiled is not None:
                fit_rows(solver.address, packed.address)
                if not solver.source.state[REQUEST] or compiled.serve(solver.source.state):
                    continue
                row = int(batch.next_row[0])
            yield row
            batch.next_row[0] += 1

    def evaluation(self, row: int, order: int) -> Evaluation:
        """The end of a row, without its curvature."""
        b, outer = self.batch, self.likelihood.outer
        point = Evaluation(b.x[row], self.likelihood.data.centres, outer, order, ~self.held[row, outer:])
        point.value, point.barrier, point.gradient = float(b.nll[row]), float(b.barrier[row]), b.gradient[row]
        return point

    def origin(self, row: int) -> int:
        """The row that has this one's start."""
        earlier = int(self.batch.after[row])
        return earlier if earlier >= 0 and self.batch.nll[earlier] < math.inf else row

    def in_python(self, row: int, origin: int, guide: Guide | None) -> None:
        """The safeguarded descent from where the row `origin` is, and MIGRAD if that does not arrive."""
        b, held, outer = self.batch, self.held[row], self.likelihood.outer
        own = self.likelihood.with_data(self.data[b.which[row]])
        x = b.x[row] = np.where(held, b.x[row], b.x[origin].clip(b.lower, b.upper))
        b.status[row], b.nll[row], b.edm[row] = SETTLED, math.inf, math.inf
        problem, arrived, fall = Problem.of(own, held, b.lower, b.upper, x), True, 0.0
        if problem.held.all():
            point = problem.evaluate(x, HESSIAN if len(b.curvature) else min(b.order, GRADIENT))
        elif (point := first_point(problem, x, FISHER, guide)).value < math.inf:
            descent = partial(descend, goal=b.tolerance, rival=b.rivals[row], guide=guide)
            (point, metric, arrived), settled = across_kinks(problem, point, descent)
            arrived = arrived and settled
            whitened = metric.whiten(point.gradient[:outer])
            fall = 0.5 * float(whitened @ whitened)
            # A screened start that is worth a rescue gets it when it is refined.
            if not arrived and point.value - fall <= b.rivals[row] and b.tolerance <= HANDOVER[0]:
                minimum = local_minimum(problem, point, guide)
                point, arrived, fall = first_point(problem, minimum.x, HESSIAN, guide), minimum.valid, minimum.edm
        b.x[row], b.gradient[row], b.barrier[row] = point.x, point.gradient, point.barrier
        if point.value < math.inf and not problem.is_through_barrier(point):
            b.nll[row], b.edm[row], b.status[row] = point.value, fall, CONVERGED if arrived else SETTLED
            if len(b.curvature):
                b.curvature[row * outer : (row + 1) * outer] = point.curvature
