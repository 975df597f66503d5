"""Starts for what moves a peak that no landmark tells of: in a template, a morph, or a formula such as x² - m²."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hepprof.arrays import Indices, Mask
from hepprof.formula.nodes import Formula, as_formula, symbols
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.search.features import Evaluated, Feature, unconstrained
from hepprof.minimize.search.forms import degree_of
from hepprof.minimize.search.frequencies import Screen, Span, finite_range, screened_range
from hepprof.minimize.search.pool import Pool, changed
from hepprof.minimize.search.projections import Projection, greatest_gain
from hepprof.model.observables import Category
from hepprof.model.shapes import Morph, custom
from hepprof.model.shapes.curves import landmarks_of

_CELLS = 100  # of the range
_PROMINENT = 0.2  # how far a second peak rises from the valley, as a share of the highest
_SIGNIFICANT, _STRONG = 6.0, 5.0  # an excess in -ln L, and a yield in standard deviations
_TRIALS, _PLACES, _LOCAL = 9, 400, 0.15  # values of a parameter and of the observable; a share of the second
_ZONES = 20  # of the observable. In the first and the last, a slope would pass for a peak


class Shift(Screen):
    """Screens unless the peak is strong, its place is known to a cell, and the fit leaves no excess or dip."""

    def __init__(self, likelihood: Likelihood, index: int, span: Span | None, feature: Feature) -> None:
        super().__init__(likelihood, index, (), span)
        widths = np.repeat(np.array([0.5, 1, 2]) * (feature.high - feature.low) / _CELLS, _CELLS)
        self._projection, self._strength = Projection(likelihood, feature, widths[0]), np.flatnonzero(feature.strength)
        self._own = feature.yields | feature.shaping
        self._windows = self._projection.windows(np.tile(np.linspace(feature.low, feature.high, _CELLS), 3), widths)

    def faded(self, pool: Pool) -> Mask:
        return self._own  # other peaks stay where they were found

    def doubted(self, pool: Pool) -> Indices:
        x, strength = pool.x[pool.improved], self._strength[~pool.cases.held[self._strength]]
        counts, means, _ = self._projection.compared(pool.cases, pool.improved, x)
        is_sure = pool.errors(self.coordinates)[:, 0] < np.ptp(self._near) / _CELLS
        if len(strength):
            is_sure &= (_STRONG * pool.errors(strength) < abs(x[:, strength])).all(axis=1)
        return np.asarray(pool.improved[~(is_sure & (greatest_gain(counts, means, *self._windows) < _SIGNIFICANT))])


def shifts_of(likelihood: Likelihood, placed: Mask) -> list[Screen]:
    """The parameters that are `placed` belong to peaks with landmarks, which in a formula are reliable."""
    found: dict[int, Screen] = {}
    parts: list[Any] = likelihood.parts
    for place, channel in enumerate(parts, len(likelihood.evaluators) - len(parts)):
        for component, shape in ((c, s) for c in getattr(channel, "components", ()) for s in c.shape.walk()):
            if not (motions := _motions(shape)):
                continue
            free = _loose(likelihood, motions, shape) & ~likelihood.fixed
            indices = [i for i in np.flatnonzero(free > (placed & _is_own(shape))).tolist() if i not in found]
            if not indices:
                continue
            (x, *others), feature = shape.observables, None
            if not (others or isinstance(x, Category)) and x.name in (axis.name for axis in channel.axes):
                feature = Feature(likelihood, place, component, x, shape.symbols, (0.0, 0.0))
            for index, span in _moving(likelihood, shape, indices, feature):
                found[index] = (
                    Shift(likelihood, index, span, feature) if feature else Screen(likelihood, index, (), span)
                )
    return list(found.values())


def _loose(likelihood: Likelihood, motions: list[Formula], shape: Any) -> Mask:
    """Their parameters without a constraint, and those whose constraint leaves a position in the range open."""
    found = unconstrained(likelihood, used := symbols(motions))
    low, high = finite_range(likelihood, shape.observables[0])
    for name in {symbol.name for symbol in used}.intersection(likelihood.position):
        if own := likelihood.parameters[name].constraint:
            is_place = low < own.centre < high or (not _is_own(shape) and name in map(_name_of, motions))
            found[likelihood.position[name]] = is_place and own.width > (high - low) / _CELLS
    return found


def _name_of(formula: Formula) -> str | None:
    return getattr(formula, "name", None)


def _is_own(shape: Any) -> bool:
    return type(shape) is custom.Formula


def _motions(shape: Any) -> list[Formula]:
    """What may move it: the centre of a resolution, a template's shifts and scales, or anything that is not linear."""
    if hasattr(shape, "resolution") and _has_structure(shape):
        peaks = landmarks_of(shape.resolution.terms(), shape.resolution.observables[0]).peaks
        return [as_formula(centre) for centre, _ in peaks[:1]]
    if _is_own(shape):
        is_plain = len(shape.observables) > 1 or shape.built_in or degree_of(shape.formulas[0]) <= 1
        return [] if is_plain else [shape.formulas[0]]
    is_template = hasattr(shape, "projections") and shape.formulas and _has_structure(shape)
    return list(shape.formulas) if is_template or isinstance(shape, Morph) else []


def _moving(
    likelihood: Likelihood, shape: Any, indices: list[int], feature: Feature | None
) -> Iterator[tuple[int, Span | None]]:
    """Those of the parameters that are worth screening, each with a range for where it has no bounds."""
    ranges = [finite_range(likelihood, x) for x in shape.observables if not isinstance(x, Category)]
    if not (_is_own(shape) or isinstance(shape, Morph)):
        reach = max(high - low for low, high in ranges) / 2
        yield from ((index, None if likelihood.start[index] else (-reach, reach)) for index in indices)
    elif feature:
        heights = Evaluated(shape.formulas[0] if _is_own(shape) else shape.density().value)
        for index in indices:
            start = float(likelihood.start[index])
            reach = 2 * abs(start) or 1.0
            span = ranges[0] if feature.low < start < feature.high else (start - reach, start + reach)
            if _carries_a_feature(likelihood, heights, index, span, feature):
                yield index, span


def _carries_a_feature(likelihood: Likelihood, heights: Evaluated, index: int, span: Span, feature: Feature) -> bool:
    """Whether, at values across its range, the shape differs from its median in one small region, which moves."""
    bounds = screened_range(likelihood, index)
    low, high = np.where(np.isinf(bounds), span, bounds).tolist()
    values = np.linspace(low, high, _TRIALS + 2)[1:-1]
    x, places = likelihood.start[None].repeat(_TRIALS, axis=0), np.linspace(feature.low, feature.high, _PLACES)
    with np.errstate(all="ignore"):
        rows = heights(
            likelihood.position, changed(x, index, values), feature.typical | {feature.x.name: places}, _PLACES
        )
        rows = np.where(np.isfinite(rows), rows, 0.0)
        rows = np.nan_to_num(rows / rows.sum(axis=1, keepdims=True))
        squares = (rows - np.median(rows, axis=0)) ** 2
        is_local = squares.sum(axis=1) ** 2 < _LOCAL * _PLACES * (squares**2).sum(axis=1)
    return len(set((squares[is_local].argmax(axis=1) * _ZONES // _PLACES).tolist()) - {0, _ZONES - 1}) > 2


def _has_structure(shape: Any) -> bool:
    """Several peaks; or, unless it is smeared, one much narrower than the spread that the screening of peaks takes."""
    for template in (inner for inner in shape.walk() if hasattr(inner, "projections")):
        for (places, shares), (_, spread) in zip(template.projections(), template.moments, strict=True):
            cells = np.add.reduceat(shares, np.arange(0, len(shares), len(shares) // _CELLS + 1))
            brim = np.minimum(np.maximum.accumulate(cells), np.maximum.accumulate(cells[::-1])[::-1])
            is_narrow = template is shape and np.ptp(places[shares >= shares.max() / 2]) < spread
            if is_narrow or (brim - cells).max() > _PROMINENT * cells.max():
                return True
    return False
