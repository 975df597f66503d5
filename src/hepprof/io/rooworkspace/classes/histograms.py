"""Histograms, with or without interpolation, and kernel estimates."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.formula.functions import maximum
from hepprof.formula.nodes import Formula, constant_value
from hepprof.io.rooworkspace.classes.composites import Process, Processes, as_one
from hepprof.io.rooworkspace.classes.roofit import REAL_SUMS, with_last
from hepprof.io.rooworkspace.classes.steps import (
    FAST_HISTOGRAMS,
    axes_of,
    axis_edges,
    fixed_heights,
    height_at,
    histogram_axes,
    lookup,
    volumes,
)
from hepprof.io.rooworkspace.graph import Node
from hepprof.io.rooworkspace.scope import Definition, Members, folded
from hepprof.model.observables import Observable, observables_in
from hepprof.model.shapes import Shape
from hepprof.model.shapes.density import ONE, total
from hepprof.model.shapes.tables import interpolating, stencils, tabulated, zero_beyond
from hepprof.model.shapes.tabulated import Histogram, Piecewise
from hepprof.model.shapes.tabulated.kernels import Smoothed
from hepprof.model.shapes.tabulated.tensor import MAX_AXES

# For a kernel estimate of one, two and three observables: the most cells along an axis, and the cells wanted in the
# narrowest kernel's width.
_GRIDS = {1: (16384, 16), 2: (512, 4), 3: (128, 2)}
_MARGIN = 8  # cells beyond the range, over which the spline forgets where its grid ends
_MOST_WORK = 4e9  # kernels times the grid points that they reach


def _value(m: Members) -> Formula:
    node = m.source
    axes, heights = histogram_axes(node), fixed_heights(node)
    assert heights is not None
    if not node["_intOrder"]:
        return lookup(m, axes, heights)
    if len(axes) > 2 or node.get("_cdfBoundaries"):
        raise InputError("only a histogram of one or two variables, without CDF boundaries, can be interpolated")
    placed, order = [(m.scope.argument(x), edges) for x, edges in axes], min(node["_intOrder"], 9)
    if len(axes) == 1:
        value = tabulated(placed[0][0], *zero_beyond(*interpolating(placed[0][1], heights, order)))
    else:
        value = _interpolated_plane(placed, heights, order)
    return maximum(value, 0) if node.is_pdf else value


def _interpolated_plane(axes: Sequence[tuple[Formula, Floats]], heights: Floats, order: int) -> Formula:
    """The sum over the neighbouring bins of their heights times a Lagrange polynomial along each axis."""
    grid, pieces, weights, bins = heights.reshape([len(edges) - 1 for _, edges in axes]), [], [], []
    for x, edges in axes:
        knots, points, own = stencils(edges, order)
        basis = np.linalg.inv((points - knots[:-1, None])[:, :, None] ** np.arange(order, -1, -1)).astype(float)
        weights.append([tabulated(x, *zero_beyond(knots, basis[:, :, k].T)) for k in range(order + 1)])
        pieces.append((x, knots))
        bins.append(own.T)
    return total(
        weights[0][i] * weights[1][j] * height_at(pieces, grid[np.ix_(bins[0][i], bins[1][j])].ravel())
        for i, j in product(range(order + 1), repeat=2)
    )


def _shape(m: Members) -> Shape | None:
    (argument, edges), *others = histogram_axes(m.source)
    x, heights, order = m.scope.argument(argument), fixed_heights(m.source), m.source["_intOrder"]
    if others:
        return sum_of_histograms(m, [ONE], [m.source])
    if order > 1 or heights is None or not isinstance(x, Observable):
        return None
    return Piecewise(x, *interpolating(edges, heights, order))


def sum_of_histograms(m: Members, weights: Sequence[Formula], parts: Sequence[Node]) -> Shape | None:
    """Fixed histograms of several observables times any weights, with exact integrals; None for anything else."""
    own, terms = {x.name: x for x in m.scope.observables_of(m.source)}, []
    if m.given or not 1 < len(own) <= MAX_AXES or observables_in(weights):
        return None
    for weight, part in zip(weights, parts, strict=True):
        if (axes := axes_of(part)) is None or (heights := fixed_heights(part)) is None:
            return None
        if sorted(x.name for x, _ in axes) != sorted(own):
            return None
        placed, edges = [own[x.name] for x, _ in axes], [along for _, along in axes]
        cut = [(x, along.clip(x.lower, x.upper)) for x, along in zip(placed, edges, strict=True)]
        for sign in (1, -1):
            side = (sign * heights).clip(0)
            if size := float(side @ volumes(cut)):
                counts = (side * volumes(axes)).reshape([len(along) - 1 for along in edges])
                terms.append(Process(part.name, Histogram(placed, counts, edges), weight * (sign * size)))
    return as_one(Processes(terms, False)) if terms else None


def _real_sum(m: Members) -> Shape | None:
    parts = m.source["_funcList"]
    return None if m.optional("_doFloor") else sum_of_histograms(m, with_last(m._coefList, len(parts)), parts)


def _fixed_steps(m: Members) -> Formula:
    return lookup(m, axes_of(m.source) or (), np.asarray(fixed_heights(m.source)))


def _root_histogram(m: Members) -> Formula:
    if not m.interpolate:
        return _fixed_steps(m)
    histogram = m.source["hist"]
    return maximum(tabulated(m.x, *interpolating(axis_edges(histogram["fXaxis"]), histogram["fArray"][1:-1], 1)), 0)


def _keys(m: Members) -> Shape | None:
    heights = m._lookupTable.clip(0)
    knots = m._lo + m._binWidth * np.arange(len(heights))
    table = np.array([np.diff(heights) / np.diff(knots), heights[:-1]])
    return Piecewise(m._x, knots, table) if isinstance(m._x, Observable) else None


def _joint_keys(m: Members) -> Shape:
    """The file holds each kernel's place, widths and weight. Their sum is laid on a grid once."""
    from scipy.ndimage import spline_filter

    axes, node = m._varList, m.source
    if len(axes) not in _GRIDS or not all(isinstance(x, Observable) and x.is_finite for x in axes):
        raise InputError("it must be a density of one to three observables with finite ranges")
    if any(constant_value(folded(scale)) != own for scale, own in zip(m._rhoList, m._rho, strict=False)):
        raise InputError("the scales of its kernels must be constants that have not changed since it was made")
    origins, is_adaptive = m._idx.astype(int), "a" in m._options and m.optional("_nAdpt", 1) % 2
    centres, widths = np.array(m._dataPts)[: len(origins)], np.array(m._weights1 if is_adaptive else m._weights0)
    turn = node["_rotMat"]["fElements"].reshape(len(axes), -1) if len(axes) > 1 and m._rotate else np.eye(len(axes))
    # RooFit cuts every kernel off at a multiple of the width that it had before adapting.
    window = np.minimum(7 * widths, m._nSigma * m._n * m._sigmaR if m.optional("_sortInput", True) else np.inf)
    (most, fineness), narrowest, grids = _GRIDS[len(axes)], ((widths**-2.0) @ turn**2).max(axis=0) ** -0.5, []
    for x, width in zip(axes, narrowest, strict=True):
        if x.upper - x.lower > most * width:
            raise InputError(f"its narrowest kernel is under 1/{most} of the range of {x.name!r}")
        cells = min(max(math.ceil(fineness * (x.upper - x.lower) / width), 32), most)
        grids.append(x.lower + (x.upper - x.lower) / cells * np.arange(-_MARGIN, cells + _MARGIN + 1))
    weights = np.array([weight for _, weight in sorted(m._wMap)])
    values = _kernel_sum(grids, centres, turn, widths[origins], window[origins], weights[origins])
    heights = spline_filter(values, mode="nearest")[(slice(_MARGIN - 1, 1 - _MARGIN),) * len(axes)]
    return Smoothed(axes, heights.clip(1e-20))


def _kernel_sum(
    grids: Sequence[Floats], centres: Floats, turn: Floats, widths: Floats, windows: Floats, weights: Floats
) -> Floats:
    """Widths and windows are along the rows of `turn`."""
    values, reach = np.zeros([len(grid) for grid in grids]), windows @ abs(turn)
    ends = np.array([g.searchsorted([c - r, c + r]) for g, c, r in zip(grids, centres.T, reach.T, strict=True)])
    if np.diff(ends, axis=1).prod(axis=0, dtype=float).sum() > _MOST_WORK:
        raise InputError(f"its {len(centres):,} kernels are too many for a grid of {values.size:,} points")
    for index, (centre, width, window) in enumerate(zip(centres, widths, windows, strict=True)):
        box = tuple(slice(*own) for own in ends[:, :, index])
        steps = np.ix_(*(grid[part] - place for grid, part, place in zip(grids, box, centre, strict=True)))
        kernel = weights[index] / np.prod(math.sqrt(2 * math.pi) * width)
        for row, sigma, edge in zip(turn, width, window, strict=True):
            distance = sum(share * step for share, step in zip(row, steps, strict=True) if share)
            kernel = kernel * np.exp(-0.5 * (distance / sigma) ** 2) * (abs(distance) <= edge)
        values[box] += kernel
    return values


VALUES: dict[str, Definition] = {
    "RooHistFunc": _value,
    "RooHistPdf": _value,
    **dict.fromkeys(("RooBinWidthFunction", *FAST_HISTOGRAMS), _fixed_steps),
    "RooTH1DPdf": _root_histogram,
    "RooKeysPdf": _keys,
    "RooNDKeysPdf": _joint_keys,
}
SHAPES: dict[str, Definition] = {"RooHistPdf": _shape, **dict.fromkeys(REAL_SUMS, _real_sum)}
