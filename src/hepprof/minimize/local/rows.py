"""The compiled solver: one fit after another, each with its kinks and barriers."""

import math
from typing import Annotated, Final, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask, Records
from hepprof.formula.compile.jit import call_entry, entry, helper, unpack
from hepprof.formula.compile.packing import Matrix, Packed, pack
from hepprof.likelihood.compiled.passes import BARRIER, REQUEST, SOFTNESS, Pass, run_pass
from hepprof.likelihood.compiled.tables import CompiledLikelihood
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.local.descent import CONVERGED, JAMMED, SETTLED, UNSETTLED, Goal, descend
from hepprof.minimize.local.newton import SOFT_BARRIERS
from hepprof.minimize.local.steps import Solver

# The smallest distance from a kink that still tells its sides apart.
KINK = 1e-100
# The arguments and results of a fit that are single numbers. `factored` is the size of its factor, if it has one.
_COUNTS, _NUMBERS = ("which", "after", "is_done", "status", "factored"), ("rival", "nll", "edm", "barrier")
ROW: Final = np.dtype([*((name, np.intp) for name in _COUNTS), *((name, np.float64) for name in _NUMBERS)])


class Batch(NamedTuple):
    """The arguments of `fit_many`, with `held` flat, then its results. `x` has the starts until their fits end.

    The last three are empty unless they are wanted. A row of `roots` has the columns of the lower Cholesky factor of
    the curvature, for the parameters in that row of `moving`.
    """

    tolerance: float
    barrier_width: float
    order: int
    held: Mask
    lower: Floats
    upper: Floats
    centres: Matrix
    spans: Indices
    rows: Annotated[Records, ROW]
    x: Matrix
    gradient: Matrix
    curvature: Annotated[Floats, 3]
    roots: Matrix
    moving: Annotated[Indices, 2]


@entry
def fit_rows(address: int, arguments: int) -> float:
    """Fits the rows that are not done. Returns the first that makes a request for Python, or else their number."""
    s, b = unpack(address, Solver), unpack(arguments, Batch)
    p, x, size, outer = unpack(s.tables, Pass), s.x, len(s.x), len(s.step)
    for row in range(len(b.x)):
        own, free = b.rows[row], 0
        if own.is_done:
            continue
        earlier = own.after if own.after >= 0 and b.rows[own.after].nll < math.inf else row
        for i in range(size):
            held = b.held[row * size + i]
            x[i] = b.x[row, i] if held else min(max(b.x[earlier, i], b.lower[i]), b.upper[i])
            p.centres[i] = b.centres[own.which, i]
            if i < outer:
                s.held[i], s.lower[i], s.upper[i] = (
                    held,
                    -math.inf if held else b.lower[i],
                    math.inf if held else b.upper[i],
                )
                free += not held
            else:
                p.profiled[i - outer] = not held
        for k in range(len(p.spans)):
            p.spans[k] = b.spans[own.which * len(p.spans) + k]
        s.state[SOFTNESS], count = b.barrier_width, 0
        if free:
            goal = Goal(b.order if earlier == row else HESSIAN, b.tolerance, own.rival, 0)
            status, value, fall = int(call_entry(s.fit_one, address, goal)), s.result[0], s.result[1]
            count = int(s.result[2]) if len(b.roots) else 0
        else:
            order = HESSIAN if len(b.curvature) else min(b.order, GRADIENT)
            status, value, fall = CONVERGED, call_entry(s.run_pass, s.tables, order), 0.0
        if s.state[REQUEST]:
            return row
        if value == math.inf or (status != UNSETTLED and b.barrier_width and s.state[BARRIER] > 1):
            status, value, fall = SETTLED, math.inf, math.inf
        own.is_done, own.status, own.factored = 1, status, count
        own.nll, own.edm, own.barrier = value, fall, s.state[BARRIER]
        for i in range(size):
            b.x[row, i], b.gradient[row, i] = x[i], s.gradient[i]
        for i in range(outer if len(b.curvature) else 0):
            for j in range(outer):
                b.curvature[row, i, j] = s.curvature[i, j]
        for j in range(count):
            b.moving[row, j] = s.moving[j]
            for i in range(j, count):
                b.roots[row, j * count + i] = s.root[i, j]
    return len(b.x)


@entry
def fit_one(address: int, arguments: int) -> float:
    """As `descend`, but past barriers and kinks. A kink at 0 is a bound until the other side is downhill too."""
    s, g = unpack(address, Solver), unpack(arguments, Goal)
    order, goal, rival = g.order, g.fall, g.rival
    x, lower, upper, stage, rounds = s.x, s.lower, s.upper, -1, 0
    for i in s.kinked:
        if not s.held[i] and lower[i] < 0 < upper[i]:
            s.far[i] = lower[i] if x[i] >= 0 else upper[i]
            x[i] = max(x[i], KINK) if x[i] >= 0 else min(x[i], -KINK)
            lower[i], upper[i] = (KINK, upper[i]) if x[i] > 0 else (lower[i], -KINK)
    while True:
        # Along a steep, curved barrier only tiny steps succeed. So a jammed fit softens it, and hardens it by stages.
        is_soft = 0 <= stage < len(SOFT_BARRIERS)
        s.state[SOFTNESS] = SOFT_BARRIERS[stage] if is_soft else 1.0
        status = int(
            call_entry(s.descend, address, Goal(order, max(goal, 1e-4) if is_soft else goal, rival, int(stage < 0)))
        )
        order = FISHER
        if is_soft and s.result[0] > rival + 1:  # a harder barrier only adds to that
            return SETTLED
        if is_soft and goal > 1e-3 and 0 < s.state[BARRIER] < goal:  # close enough to screen; see `newton.descend`
            s.result[0] += s.state[BARRIER]
            return status
        if status == JAMMED or is_soft:
            stage = stage + 1 if status == JAMMED or s.state[BARRIER] else len(SOFT_BARRIERS)
            continue
        if status == UNSETTLED or not _cross_kinks(s):
            return status
        stage, rounds = -1, rounds + 1
        if rounds > 10 + 2 * len(s.kinked):
            return UNSETTLED


@helper
def _cross_kinks(s: Solver) -> bool:
    """Moves the parameters that rest against a kink to its other side, if -ln L falls there."""
    resting, crossed = False, False
    x, lower, upper = s.x, s.lower, s.upper
    for i in s.kinked:
        if not s.held[i] and abs(x[i]) == KINK:
            x[i], resting = -x[i], True
    if resting:
        call_entry(s.run_pass, s.tables, GRADIENT)
        for i in s.kinked:
            if not s.held[i] and abs(x[i]) == KINK:
                if not s.gradient[i] * x[i] < -1e-6 * KINK:
                    x[i] = -x[i]
                elif x[i] > 0:
                    s.far[i], lower[i], upper[i], crossed = lower[i], KINK, s.far[i], True
                else:
                    s.far[i], lower[i], upper[i], crossed = upper[i], s.far[i], -KINK, True
        call_entry(s.run_pass, s.tables, HESSIAN)
    return crossed


def solver_of(compiled: CompiledLikelihood, likelihood: Likelihood) -> tuple[Packed, Packed]:
    """The working space of fits, and the pass that it points to."""
    work, outer = compiled.own(CompiledLikelihood.workspace), likelihood.outer
    p, kinked = work.source, likelihood.templates.kinked if likelihood.templates else ()
    lower, upper, far, origin, step, vector = np.zeros((6, outer))
    solver = Solver(
        run_pass.address, work.address, descend.address, fit_one.address, np.zeros(4),
        p.x, p.gradient, p.curvature, p.state,
        likelihood.constraints.precision, np.array(kinked, np.intp), np.zeros(outer, bool),
        lower, upper, far, origin, step, vector, np.zeros(outer, np.intp), np.zeros((outer, outer)),
        np.zeros((2, outer)),
    )  # fmt: skip
    return pack(solver), work
