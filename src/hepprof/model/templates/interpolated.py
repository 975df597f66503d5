"""A sample that follows a mass or a width, between templates at some of its values."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal, get_args

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.errors import ModelError, check_choice
from hepprof.formula.compile.program import Program
from hepprof.formula.functions import maximum, minimum
from hepprof.formula.nodes import Formula, Operand, as_formula
from hepprof.model.checks import checked_name, copy_with, finite, tuple_of, whole_number
from hepprof.model.histograms import Axis, Histogram, HistogramLike, as_histogram
from hepprof.model.parameters import Parameter, only_parameters, parameters_in
from hepprof.model.templates.mc_statistics import typical_weights
from hepprof.model.templates.modifiers import BinFactors, HistoSys, Modifier, ShapeSys
from hepprof.model.templates.samples import Sample

Direction = Literal["horizontal", "vertical"]
MORPHING = "morphing"  # the name of the factors among the sample's modifiers
_Curve = Callable[[Floats], Floats]  # from values of the parameter to a row for each
_MARGIN = 0.1  # of the templates' span, which a formula may pass them by
_STEPS_PER_BIN, _LEVELS, _GRID = 32, 1000, 1025  # of the observable, the quantiles and the parameter
_NEGLIGIBLE = 1e-8  # of the largest bin: what counts as 0
_ACCURACY, _MOST_PIECES = 1e-3, 32  # of a bin's formula, relative to how much the bin changes
_MOST_UNCOVERED = 0.01  # of the yield, in bins where a varied template has no ratio to the nominal one


def morphed_sample(
    name: str,
    parameter: str | Formula,
    templates: Mapping[float, HistogramLike],
    *,
    method: Direction = "horizontal",
    degree: int | None = None,
    scale: Operand = 1.0,
    systematics: Sequence[Modifier] = (),
    reference: float | None = None,
    mc_stat: bool = True,
) -> Sample:
    """Make a sample whose histogram is a smooth function of a parameter, from templates at some of its values.

    Args:
        name: The sample's name.
        parameter: A `Parameter` with bounds within the templates' values, or a name to make such a one. It may also
            be a formula, such as `mass * (1 + 0.01 * energy_scale)`.
        templates: The expected events at each of two or more values.
        method: "horizontal" interpolates the quantiles and the total, so that a peak moves or widens. "vertical"
            interpolates each bin's content, which suits small changes, negative contents and several dimensions.
        degree: Fit a polynomial of this degree through the templates, which averages out their MC fluctuations. By
            default a cubic spline passes through all of them.
        scale: A number, parameter or formula that multiplies the sample.
        systematics: Its modifiers. A `HistoSys` or `ShapeSys` is given for one template, and has the same relative
            size in each bin at all values.
        reference: The value of that template; by default the parameter's start value.
        mc_stat: False ignores the templates' variances.

    Returns:
        The sample. Its `histogram` holds each bin's largest content, which a formula for each bin scales down.

    Examples:
        >>> peak = hp.morphed_sample("peak", "mass", {1: [10, 80, 10, 0, 0], 3: [0, 0, 10, 80, 10]})
        >>> model = hp.Model([hp.TemplateChannel("sr", [0, 10, 80, 10, 0], [peak])])
        >>> round(hp.fit(model).values["mass"], 2)
        2.0
    """
    owner = f"sample {checked_name(name, 'sample')!r}"
    check_choice("method of morphing", method, get_args(Direction))
    if not isinstance(templates, Mapping):
        raise ModelError(f"the templates of {owner} must be a dict from the parameter's values to histograms")
    given = {finite(at, f"a template's value in {owner}"): one for at, one in templates.items()}
    histograms = {at: as_histogram(given[at], f"the template of {owner} at {at:g}") for at in sorted(given)}
    places, first = np.array(list(histograms)), _first_of_alike(histograms, owner)
    if degree is not None and whole_number(degree, "the degree", 1) >= len(places):
        raise ModelError(f"a polynomial of degree {degree} needs {degree + 1} templates, and {owner} has {len(places)}")
    variable, start = _variable(parameter, places, owner)
    contents = np.array([one.values.ravel() for one in histograms.values()])
    through = partial(_through, places, degree)
    curve = through(contents) if method == "vertical" else _by_quantiles(through, contents, first, owner)
    ends = places[[0, -1]] + np.array([-1, 1]) * _MARGIN * np.ptp(places) * (not isinstance(variable, Parameter))
    formulas, largest = _formulas(curve, variable, ends, is_positive=method == "horizontal")

    variances = None
    if all(one.variances is not None for one in histograms.values()):
        summed = np.sum([np.ravel(one.variances) for one in histograms.values()], axis=0)  # type: ignore[arg-type]
        # A bin has one relative error at all values: that of its content where it matters most.
        sizes, weights = (
            abs(curve(np.linspace(places[0], places[-1], _GRID))),
            typical_weights(abs(contents).sum(0), summed),
        )
        typical = (sizes**2).sum(axis=0) / sizes.sum(axis=0).clip(1e-300)
        variances = (largest**2 * weights / typical.clip(1e-300)).reshape(first.values.shape)
    base = Histogram(largest.reshape(first.values.shape), variances, first.axes, first.outside)
    own = list(tuple_of(systematics, Modifier, f"the systematics of {owner}"))
    if any(isinstance(item, HistoSys | ShapeSys) for item in own):
        if (at := start if reference is None else reference) not in histograms:
            raise ModelError(f"{owner} has no template at {at:g}; say with reference= which one its variations vary")
        _refuse_uncovered(contents, histograms[at].values.ravel() != 0, owner)
        own = [_rescaled(item, histograms[at].values, base.values, owner) for item in own]
    return Sample(name, base, scale=scale, systematics=[*own, BinFactors(MORPHING, formulas)], mc_stat=mc_stat)


def _first_of_alike(histograms: Mapping[float, Histogram], owner: str) -> Histogram:
    if len(histograms) < 2:
        raise ModelError(f"{owner} needs templates at two or more values")
    (first_place, first), *others = histograms.items()
    for at, one in others:
        same_edges = not (first.axes and one.axes) or all(map(Axis.matches, first.axes, one.axes))
        if one.values.shape != first.values.shape or not same_edges:
            raise ModelError(f"the templates of {owner} at {first_place:g} and {at:g} have different bins")
    return first


def _variable(given: str | Formula, places: Floats, owner: str) -> tuple[Formula, float]:
    """What the sample follows, and its start value."""
    low, high = float(places[0]), float(places[-1])
    if isinstance(given, str):
        given = Parameter(given, float(places[(len(places) - 1) // 2]), bounds=(low, high))
    if not parameters_in([only_parameters(as_formula(given), f"the morphing of {owner}")]):
        raise ModelError(f"{owner} must be morphed in a parameter, not in a number")
    start, reach = start_value(given), f"the templates of {owner} reach from {low:g} to {high:g}"
    if isinstance(given, Parameter) and not given.fixed and not low <= given.limits[0] <= given.limits[1] <= high:
        raise ModelError(f"{reach}; give {given.name!r} bounds within that")
    if not low <= start <= high:
        raise ModelError(f"{reach}, but its morphing starts at {start:g}")
    return given, start


def start_value(formula: Formula) -> float:
    starts = {parameter.name: parameter.value for parameter in parameters_in([formula])}
    return float(Program([formula], list(starts))(np.array(list(starts.values())))[0])


def _through(places: Floats, degree: int | None, rows: Floats) -> _Curve:
    """The spline through the rows, or the polynomial that is closest to them."""
    from scipy.interpolate import CubicSpline

    if degree is None:
        return CubicSpline(places, rows)

    def powers(values: Floats) -> Floats:
        return np.vander((values - places.mean()) / np.ptp(places), degree + 1)

    coefficients = np.linalg.lstsq(powers(places), rows, rcond=None)[0]
    return lambda values: powers(values) @ coefficients


def _by_quantiles(through: Callable[[Floats], _Curve], contents: Floats, like: Histogram, owner: str) -> _Curve:
    """Read's interpolation: each quantile moves smoothly. The quantiles are counted on the normal scale."""
    from scipy.special import ndtr, ndtri

    from hepprof.model.templates.within_bins import distributions

    axis = like.axes[0] if like.axes else Axis(np.arange(like.values.size + 1.0))
    if like.values.ndim > 1 or axis.categories or not np.isfinite(axis.edges).all():
        raise ModelError(f"{owner} can be morphed horizontally only along one finite axis; use the method 'vertical'")
    if (contents < 0).any() or not contents.any(axis=1).all():
        raise ModelError(f"a template of {owner} is empty or has a negative bin; use the method 'vertical'")
    whole = distributions(axis.edges, contents)
    edges, at_edges = whole.edges, ndtri(whole.below)
    fine = np.append(np.linspace(edges[:-1], edges[1:], _STEPS_PER_BIN, endpoint=False).T, edges[-1])
    levels = np.union1d(at_edges, np.linspace(at_edges.min(), at_edges.max(), _LEVELS))
    rows = [np.interp(levels, row, fine) for row in ndtri(whole.at(fine))]
    quantiles, log_total = through(np.array(rows)), through(np.log(whole.totals))

    def curve(values: Floats) -> Floats:
        reached = [np.interp(axis.edges, row, levels) for row in np.maximum.accumulate(quantiles(values), axis=1)]
        return np.asarray(np.exp(log_total(values))[:, None] * np.diff(ndtr(reached)))

    return curve


def _formulas(curve: _Curve, variable: Formula, ends: Floats, is_positive: bool) -> tuple[list[Formula | None], Floats]:
    """Each bin as a piecewise cubic in the variable, over its largest content; and those contents.

    A positive curve is tabulated by its root, so that the cubics cannot make it negative.
    """
    from hepprof.model.shapes.tables import tabulated

    values, power = curve(grid := np.linspace(ends[0], ends[1], _GRID)).T, 1 + is_positive
    largest = np.take_along_axis(values, abs(values).argmax(axis=1)[:, None], axis=1)[:, 0]
    filled = abs(largest) > _NEGLIGIBLE * abs(largest).max()
    ratios, changes = values[filled] / largest[filled, None], np.ptp(values[filled], axis=1)
    tolerances = (
        _ACCURACY * np.maximum(changes, 0.01 * changes.max() + 1e-12 * abs(largest).max()) / abs(largest[filled])
    )
    knots, cubics = _cubics(grid, ratios.clip(0) ** 0.5 if is_positive else ratios, power, tolerances)
    within = minimum(maximum(variable, ends[0]), ends[1])
    formulas = (tabulated(within, *table) ** power for table in zip(knots, cubics, strict=True))
    return [next(formulas) if is_filled else None for is_filled in filled], largest * filled


def _cubics(grid: Floats, rows: Floats, power: int, tolerances: Floats) -> tuple[Floats, Floats]:
    """By row, the knots and Hermite cubics whose power follows the row's. Knots are added where they miss it most.

    All rows get as many, so that their formulas share one piece of machine code.
    """
    slopes, row = np.gradient(rows, grid, axis=1, edge_order=2), np.arange(len(rows))[:, None]
    is_knot = np.zeros(rows.shape, dtype=bool)
    is_knot[:, [0, -1]] = True
    while True:
        places = is_knot.nonzero()[1].reshape(len(rows), -1)
        knots, heights, tangents = grid[places], rows[row, places], slopes[row, places]
        widths, left, right = np.diff(knots), tangents[:, :-1], tangents[:, 1:]
        chords = np.diff(heights) / widths
        cubics = np.array(
            [(left + right - 2 * chords) / widths**2, (3 * chords - 2 * left - right) / widths, left, heights[:, :-1]]
        )
        piece = (is_knot.cumsum(axis=1) - 1).clip(max=widths.shape[1] - 1)
        misses = abs(np.polyval(cubics[:, row, piece], grid - knots[row, piece]) ** power - rows**power)
        if (misses.max(axis=1) <= tolerances).all() or widths.shape[1] == _MOST_PIECES:
            # A coefficient of exactly 0, or equal to its neighbour, would change the form of its formula.
            return knots, (cubics + 1e-100 * np.arange(1, widths.shape[1] + 1)).swapaxes(0, 1)
        is_knot[row[:, 0], np.where(is_knot, -1.0, misses).argmax(axis=1)] = True


def _refuse_uncovered(contents: Floats, is_filled: Mask, owner: str) -> None:
    if (abs(contents) @ ~is_filled > _MOST_UNCOVERED * abs(contents).sum(axis=1)).any():
        raise ModelError(
            f"the variations of {owner} say nothing of bins that its reference template leaves empty and others fill; "
            "describe a shift or a widening by morphing in a formula, such as mass * (1 + 0.01 * scale)"
        )


def _rescaled(item: Modifier, nominal: Floats, base: Floats, owner: str) -> Modifier:
    """The modifier with the same relative size on `base` that it has on `nominal`."""

    def moved(values: Floats, otherwise: float) -> Floats:
        if values.shape != nominal.shape:
            raise ModelError(f"{item.name!r} has other bins than the templates of {owner}")
        return np.asarray(base * np.divide(values, nominal, out=np.full(base.shape, otherwise), where=nominal != 0))

    if isinstance(item, HistoSys):
        up, down = (side and Histogram(moved(side.values, 1.0), None, side.axes) for side in (item.up, item.down))
        return copy_with(item, up=up, down=down)
    return ShapeSys(item.name, abs(moved(item.errors, 0.0))) if isinstance(item, ShapeSys) else item
