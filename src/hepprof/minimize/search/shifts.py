"""Starts for what moves a template of several peaks or a sharp one, which can lie on the wrong peak of the data."""

from typing import Any

import numpy as np

from hepprof.arrays import Indices
from hepprof.formula.nodes import Formula, as_formula, symbols
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.search.features import Feature, unconstrained
from hepprof.minimize.search.frequencies import Screen, Span, finite_range
from hepprof.minimize.search.pool import Pool
from hepprof.minimize.search.projections import Projection, greatest_gain
from hepprof.model.shapes.curves import landmarks_of

_CELLS = 100  # of the range
_PROMINENT = 0.2  # how far a second peak rises from the valley, as a share of the highest
_SIGNIFICANT = 6.0  # in -ln L


class Shift(Screen):
    """Screens unless the parameter is known to a step of the screening, and the fit leaves no excess or dip."""

    def __init__(self, likelihood: Likelihood, index: int, span: Span | None, feature: Feature) -> None:
        super().__init__(likelihood, index, (), span)
        widths = np.repeat(np.array([0.5, 1, 2]) * (feature.high - feature.low) / _CELLS, _CELLS)
        self._projection = Projection(likelihood, feature, widths[0])
        self._windows = self._projection.windows(np.tile(np.linspace(feature.low, feature.high, _CELLS), 3), widths)

    def doubted(self, pool: Pool) -> Indices:
        counts, means, _ = self._projection.compared(pool.cases, pool.improved, pool.x[pool.improved])
        is_precise = pool.errors(self.coordinates)[:, 0] < np.ptp(self._near) / _CELLS
        return np.asarray(pool.improved[~(is_precise & (greatest_gain(counts, means, *self._windows) < _SIGNIFICANT))])


def shifts_of(likelihood: Likelihood) -> list[Screen]:
    found: dict[int, Screen] = {}
    parts: list[Any] = likelihood.parts
    for place, channel in enumerate(parts, len(likelihood.evaluators) - len(parts)):
        for component in getattr(channel, "components", ()):
            for shape in component.shape.walk():
                if not (motions := _motions(shape)) or not _has_structure(shape):
                    continue
                is_shown = len(shape.observables) == 1 and shape.x.name in (axis.name for axis in channel.axes)
                feature = Feature(likelihood, place, component, shape, (0.0, 0.0)) if is_shown else None
                for index in np.flatnonzero(unconstrained(likelihood, symbols(motions)) & ~likelihood.fixed).tolist():
                    reach = max(np.ptp(finite_range(likelihood, x)) for x in shape.observables) / 2
                    span = None if likelihood.start[index] else (-reach, reach)
                    new = Shift(likelihood, index, span, feature) if feature else Screen(likelihood, index, (), span)
                    found.setdefault(index, new)
    return list(found.values())


def _motions(shape: Any) -> list[Formula]:
    """A template's shifts and scales, or the centres of the resolution that smears one."""
    if hasattr(shape, "resolution"):
        peaks = landmarks_of(shape.resolution.terms(), shape.resolution.observables[0]).peaks
        return [as_formula(centre) for centre, _ in peaks[:1]]
    return list(shape.formulas) if hasattr(shape, "projections") else []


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
