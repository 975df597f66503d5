"""The compiled entry points, the same for every model."""

import math

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN
from hepprof.likelihood.jit import helper, kernel
from hepprof.likelihood.templates.bins import column_slopes, project, solve_bins
from hepprof.likelihood.templates.interpolation import even_curve, norm_curve
from hepprof.likelihood.templates.records import TRIAL_VALUES, Layout
from hepprof.likelihood.templates.rows import RowState, backward, forward, weigh_cells

_TRIALS = len(TRIAL_VALUES)


@kernel
def evaluate(
    layout: Layout,
    z: Floats,
    local_values: Floats,
    profiled: Mask,
    wall: float,
    counts: Floats,
    centres: Floats,
    order: int,
    gradient: Floats,
    local_gradient: Floats,
    trial_table: Floats,
    trial_changes: Floats,
) -> tuple[float, bool, Floats, Floats, Floats, Floats, Floats, Floats, Floats, Floats, Floats]:
    """One pass over all template channels at the inputs `z`; see `TemplatePass` for what it returns.

    The gradients are added to. Unless it is empty, so is `trial_changes`: see `_try_values`.
    """
    columns, size = len(counts) + len(local_values), len(z)
    yields, slopes, weights = np.zeros(columns), np.empty(columns), np.empty(columns)
    rows = forward(layout, z, order >= GRADIENT, wall > 0, yields)
    value, bins = solve_bins(layout, yields, counts, centres, local_values, profiled, wall)
    jacobian = np.zeros((columns if order >= FISHER else 0, size))
    half = np.zeros((size if order == HESSIAN else 0, size))
    if order >= GRADIENT:
        column_slopes(layout, bins, centres, local_values, slopes, local_gradient)
        backward(layout, z, rows, slopes, gradient, jacobian, half)
    if order >= FISHER:
        project(layout, bins, counts, local_values, order == HESSIAN, jacobian, weights)
    if len(trial_changes):
        _try_values(layout, z, rows, slopes, trial_table, trial_changes)
    return (
        value, bins.walled, jacobian, weights, half,
        bins.expected, bins.ratio, bins.leverage, bins.freedom, rows.scale, rows.shape,
    )  # fmt: skip


@helper
def _try_values(layout: Layout, z: Floats, state: RowState, slopes: Floats, table: Floats, changes: Floats) -> None:
    """The change in `slopes · yields` when one input at a time moves to each of the trial values."""
    pulls, sums = np.empty(len(layout.nominal)), np.empty(2 * len(layout.curves))
    even, morphed = np.empty((len(layout.curves), _TRIALS)), np.zeros((len(z), _TRIALS))
    for k in range(len(layout.curves)):
        curve = layout.curves[k]
        for t in range(_TRIALS):
            even[k, t] = even_curve(np.int64(curve.kind), curve.width, TRIAL_VALUES[t])[0] - state.curves[k, 0]
    for r in range(len(layout.rows)):
        row, scale = layout.rows[r], state.scale[r]
        weighted = weigh_cells(layout, r, state, slopes, pulls, sums)
        for k in range(row.morphs):
            p, curve = layout.morph_parameter[row.morph + k], layout.morph_curve[row.morph + k]
            odd_sum, even_sum, now = sums[k], sums[row.morphs + k], z[p]
            for t in range(_TRIALS):
                morphed[p, t] = odd_sum * (TRIAL_VALUES[t] - now) + even_sum * even[curve, t]
                changes[p, t] += scale * morphed[p, t]
        for k in range(row.norms):
            e = row.norm + k
            p, inverse = layout.norms[e].parameter, 1 / state.norms[e, 0]
            for t in range(_TRIALS):
                changes[p, t] += scale * (table[e, t] * inverse - 1) * (weighted + morphed[p, t])
        for k in range(row.morphs):
            for t in range(_TRIALS):
                morphed[layout.morph_parameter[row.morph + k], t] = 0.0


@kernel
def tabulate_norms(layout: Layout) -> Floats:
    """Each norm's factor at the trial values."""
    table = np.empty((len(layout.norms), _TRIALS))
    for e in range(len(layout.norms)):
        for t in range(_TRIALS):
            table[e, t] = norm_curve(layout.norms[e], TRIAL_VALUES[t])[0]
    return table


@kernel
def split_by_sign(jacobian: Floats, weights: Floats, half: Floats) -> tuple[Floats, int, int]:
    """Rows times the root of their |weight|, the positive ones first and the negative ones last, and their
    numbers. Also doubles the diagonal of `half`, which `symmetrize` takes as it is."""
    scaled, positive, negative = np.empty(jacobian.shape), 0, 0
    for i in range(len(weights)):
        if weights[i] == 0:
            continue
        if weights[i] < 0:
            negative += 1
            target = len(weights) - negative
        else:
            target = positive
            positive += 1
        root = math.sqrt(abs(weights[i]))
        for p in range(jacobian.shape[1]):
            scaled[target, p] = root * jacobian[i, p]
    for p in range(len(half)):
        half[p, p] *= 2
    return scaled, positive, negative


@kernel
def symmetrize(matrix: Floats) -> None:
    """Replace each pair of entries off the diagonal by their sum."""
    for i in range(len(matrix)):
        for j in range(i):
            matrix[i, j] = matrix[j, i] = matrix[i, j] + matrix[j, i]
