"""Pruning, smoothing and symmetrising a sample's variations. Each gives the new modifier, or None to drop it."""

import math

import numpy as np

from hepprof.arrays import Floats
from hepprof.model.checks import copy_with
from hepprof.model.histograms import Histogram, float_array
from hepprof.model.templates.modifiers import HistoSys, NormSys, Variation
from hepprof.model.templates.samples import Sample

_ROUNDING = 1e-12


def sides_of(sample: Sample, item: HistoSys) -> tuple[Floats, Floats]:
    """The flat templates up and down. A missing one mirrors the other."""
    up, down = (None if side is None else side.values.ravel() for side in (item.up, item.down))
    given, nominal = down if up is None else up, sample.nominal
    assert given is not None
    mirrored = 2 * nominal - given
    if sample.morphing.logarithmic:
        mirrored = np.divide(nominal**2, given, out=nominal.copy(), where=given > 0)
    return mirrored if up is None else up, mirrored if down is None else down


def with_sides(sample: Sample, item: HistoSys, up: Floats, down: Floats) -> HistoSys:
    """The modifier itself, if these are its sides already."""
    if np.allclose((up, down), sides_of(sample, item), rtol=_ROUNDING, atol=0):
        return item
    up_side, down_side = (
        Histogram(float_array(v.reshape(sample.histogram.values.shape), item.name)) for v in (up, down)
    )
    return copy_with(item, up=up_side, down=down_side)


def pruned(sample: Sample, item: Variation, threshold: float) -> Variation | None:
    if isinstance(item, HistoSys):
        is_small = (abs(np.array(sides_of(sample, item)) - sample.nominal) <= threshold * abs(sample.nominal)).all()
        return None if is_small else item
    return None if isinstance(item, NormSys) and max(abs(item.up - 1), abs(item.down - 1)) <= threshold else item


def smoothed(sample: Sample, item: Variation, passes: int) -> Variation:
    if not isinstance(item, HistoSys) or sample.histogram.values.ndim > 1:
        return item
    return with_sides(sample, item, *(smoothed_ratio(side, sample.nominal, passes) for side in sides_of(sample, item)))


def smoothed_ratio(varied: Floats, nominal: Floats, passes: int) -> Floats:
    """The template with a 1-2-1 average of its ratio to the nominal. Its sum is kept, and so is a straight ratio."""
    filled = nominal > 0
    ratio = varied[filled] / nominal[filled]
    for _ in range(passes):
        ratio[1:-1] = (ratio[:-2] + 2 * ratio[1:-1] + ratio[2:]) / 4
    smooth = varied.copy()
    if filled.any():
        missing = varied[filled].sum() - nominal[filled] @ ratio
        smooth[filled] = nominal[filled] * (ratio + missing / nominal[filled].sum())
    return smooth


def symmetrised(sample: Sample, item: Variation) -> Variation:
    """Each side gets half of the difference between the two; for factors, that of their logarithms."""
    if isinstance(item, HistoSys):
        (up, down), nominal = sides_of(sample, item), sample.nominal
        if sample.morphing.logarithmic:
            ratio = np.sqrt(np.divide(up, down, out=np.ones(up.size), where=(up > 0) & (down > 0)))
            return with_sides(sample, item, nominal * ratio, nominal / ratio)
        return with_sides(sample, item, nominal + (up - down) / 2, nominal - (up - down) / 2)
    if isinstance(item, NormSys) and not math.isclose(item.up * item.down, 1, rel_tol=_ROUNDING):
        factor = math.sqrt(item.up / item.down)
        return copy_with(item, up=factor, down=1 / factor)
    return item
