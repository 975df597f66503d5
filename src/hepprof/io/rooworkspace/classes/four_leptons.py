"""Combine's pdfs for the Higgs boson in four leptons: line shapes, backgrounds, spin and parity, and lifetime."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from operator import mul

import numpy as np

from hepprof.errors import InputError
from hepprof.formula.functions import cos, exp, sin, sqrt, where
from hepprof.formula.interpolation import polynomial
from hepprof.formula.nodes import Formula, as_formula
from hepprof.io.rooworkspace.classes.combine import mixed, turn_on
from hepprof.io.rooworkspace.classes.higgs_widths import line_shape
from hepprof.io.rooworkspace.classes.histograms import sum_of_histograms
from hepprof.io.rooworkspace.classes.roofit import along
from hepprof.io.rooworkspace.scope import Definition, Members, folded
from hepprof.model import shapes
from hepprof.model.shapes import Shape
from hepprof.model.shapes.density import ONE, ZERO, total
from hepprof.model.shapes.tables import tabulated

_ROUNDING = 1e-10


def _zz_continuum(m: Members) -> Formula:
    low, high = (turn_on(m.m4l, c, w) * exp(-m.m4l / t) for c, w, t in ((m.a1, m.a2, m.a3), (m.b1, m.b2, m.b3)))
    return as_formula(m.frac * low + (1 - m.frac) * high)


def _zz_thresholds(m: Members, *chosen: int) -> Formula:
    """Some of three thresholds, each with its falling edges. Numbers say which of the members a0, a1, ... is meant."""
    parts = [((0, 1), [(3, 2)]), ((4, 5), [(7, 6), (9, 8)]), ((10, 11), [(13, 12)])]

    def a(index: int) -> Formula:
        return as_formula(getattr(m, f"a{index}"))

    return total(
        turn_on(m.m4l, a(start), a(width)) * total(a(size) / (1 + exp((m.m4l - a(start)) / a(f))) for size, f in edges)
        for (start, width), edges in (parts[index] for index in chosen)
    )


def _tsallis(m: Members) -> Formula:
    kinetic = sqrt(m.x**2 + m.m**2) - m.m
    return as_formula(m.x**m.n2 * exp(-m.bb * m.x) * (1 + kinetic / (m.n * m.T)) ** -m.n + m.fexp * exp(-m.bb2 * m.x))


def _amplitude(fraction: Formula) -> Formula:
    """The sign of a fraction is that of its amplitude. It is rounded off at 0, where a fit must see a slope."""
    return as_formula(fraction / (fraction**2 + _ROUNDING**2) ** 0.25)


def _interfering(fractions: Sequence[Formula], phases: Sequence[Formula] = ()) -> list[Formula]:
    """The weights of the pure states, then of each pair's real part, then with `phases` of its imaginary part."""
    amplitudes = list(map(_amplitude, fractions))
    pure = [1 - total(a * a for a in amplitudes), *(a * a for a in amplitudes)]
    states = zip([sqrt(pure[0]), *amplitudes], [ZERO, *(phases or [ZERO])], strict=True)
    pairs = [(a * b, second - first) for (a, first), (b, second) in combinations(states, 2)]
    return [*pure, *(size * part(turn) for part in ((cos, sin) if phases else (cos,)) for size, turn in pairs)]


def _in_both_vertices(usual: Formula, anomalous: Formula) -> list[Formula]:
    return [usual ** (4 - power) * anomalous**power for power in range(5)]


def _weighted(weights: Callable[[Members], Sequence[Formula]], as_shape: bool, m: Members) -> Shape | Formula | None:
    """It has no floor, since Combine normalises the sum as it is."""
    templates, own = m.source.get("_coefList") or m.source["coefList"], list(map(folded, weights(m)))
    if len(templates) != len(own):
        raise InputError(f"it has {len(templates)} templates for {len(own)} terms")
    return sum_of_histograms(m, own, templates) if as_shape else total(map(mul, own, map(m.scope.value, templates)))


def _positive_fraction(m: Members) -> list[Formula]:
    """Combine leaves this class undefined for a negative fraction."""
    return _in_both_vertices(sqrt(1 - m.fai1), sqrt(m.fai1))


def _between_lifetimes(m: Members, templates: Sequence[Formula]) -> Formula:
    """Straight lines between templates at even steps. Combine picks the step by the whole part of the distance."""
    step = (m.ctau_max - m.ctau_min) / (len(templates) - 1)
    places = step * np.arange(len(templates))
    knots, pieces = m.ctau_min + np.append(np.ceil(places[:-1] - 1e-9), math.inf), np.arange(len(templates) - 1.0)
    piece = tabulated(m.ctau, knots, pieces[None])
    share, weights = (m.ctau - m.ctau_min) / step - piece, []
    for index in range(len(templates)):
        weights.append(folded(where(abs(piece + 0.5 - index) < 1, where(piece < index, share, 1 - share), 0)))
    return total(map(mul, weights, templates))


def _varied_lifetimes(m: Members) -> Formula:
    """Its templates are listed by the later variations, then by the earlier ones, then by lifetime."""
    parameters, later = m._coefList, m.nLinearVariations
    earlier = len(parameters) - later
    rows = np.array(m._funcList, dtype=object).reshape(2 * later + 1, 2 * earlier + 1, -1)

    def varied(values: Sequence[Formula], own: Sequence[Formula]) -> Formula:
        algorithm = int(m.smoothAlgo == 1)
        return values[0] if m.smoothAlgo < 0 else mixed(values[0], values[1:], own, algorithm, m.smoothRegion)

    inner = [varied([_between_lifetimes(m, row) for row in block], parameters[:earlier]) for block in rows]
    return varied(inner, parameters[earlier:])


_SPIN_ZERO: dict[str, Callable[[Members], Sequence[Formula]]] = {
    **dict.fromkeys(("HZZ4L_RooSpinZeroPdf", "HZZ4L_RooSpinZeroPdf_1D"), lambda m: _interfering([m.fai])),
    "HZZ4L_RooSpinZeroPdf_1D_fast": lambda m: _interfering([m.fai1]),
    "HZZ4L_RooSpinZeroPdf_phase": lambda m: _interfering([abs(m.fai)], [m.phi]),
    "HZZ4L_RooSpinZeroPdf_phase_fast": lambda m: _interfering([m.fai1], [m.phi1]),
    **dict.fromkeys(
        ("HZZ4L_RooSpinZeroPdf_2D", "HZZ4L_RooSpinZeroPdf_2D_fast"),
        lambda m: _interfering([m.fai1, m.fai2], [m.phi1, m.phi2]),
    ),
    "VBFHZZ4L_RooSpinZeroPdf": lambda m: _in_both_vertices(m.a1, m.ai),
    "VBFHZZ4L_RooSpinZeroPdf_fast": lambda m: _in_both_vertices(m.a1, m.ai1),
    "VVHZZ4L_RooSpinZeroPdf_1D_fast": _positive_fraction,
}
VALUES: dict[str, Definition] = {
    "RooRelBWUFParam": lambda m: line_shape(m.m4l, m.mH, m.scaleParam, m.optional("widthSF", 1.0)),
    "RooRelBWUFParamWidth": lambda m: along(m.m4l, shapes.BreitWigner, m.mH, m.width),
    "RooqqZZPdf": lambda m: _zz_continuum(m) * polynomial(m.m4l, [1, 0.001074, -7.851e-7]),
    "RooggZZPdf": lambda m: (
        _zz_continuum(m) * polynomial(m.m4l, [0.17, -2.95e-4, 1.55e-7]) * turn_on(m.m4l, 169.2, 45.94)
    ),
    "RooqqZZPdf_v2": lambda m: _zz_thresholds(m, 0, 1, 2),
    "RooggZZPdf_v2": lambda m: _zz_thresholds(m, 0, 1),
    "RooVBFZZPdf": lambda m: _zz_thresholds(m, 0, 1, 2) + m.a14 * exp(-abs((m.m4l - m.a16) / m.a15)),
    "RooVBFZZPdf_v2": lambda m: _zz_thresholds(m, 1, 2),
    "RooRelBWUF": lambda m: line_shape(m.m4l, m.mH, ONE, 1.0),
    "RooRelBWHighMass": lambda m: m.m4l / ((m.m4l**2 - m.mH**2) ** 2 + (m.m4l * m.gamma) ** 2),
    "RooRelBW1": lambda m: m.mean * m.gamma / ((m.m**2 - m.mean**2) ** 2 + (m.mean * m.gamma) ** 2),
    "RooTsallis": _tsallis,
    **{kind: partial(_weighted, weights, False) for kind, weights in _SPIN_ZERO.items()},
    **{f"HZZ4L_RooCTauPdf_{n}D": lambda m: _between_lifetimes(m, m._coefList) for n in (1, 2)},
    "HZZ4L_RooCTauPdf_1D_Expanded": _varied_lifetimes,
}
SHAPES: dict[str, Definition] = {kind: partial(_weighted, weights, True) for kind, weights in _SPIN_ZERO.items()}
