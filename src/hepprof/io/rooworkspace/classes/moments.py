"""RooFit's morphs: shapes at some points of parameters, moved to the moments or the quantiles in between."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.formula.functions import maximum, minimum, sqrt, where
from hepprof.formula.integrate.quadrature import gauss_rule
from hepprof.formula.nodes import Formula, as_formula, call, constant_value, substitute, symbols
from hepprof.io.rooworkspace.classes.composites import Process, Processes, as_one
from hepprof.io.rooworkspace.classes.horizontal import curved_weights, moment_weights, positive_part
from hepprof.io.rooworkspace.classes.roofit import area, product, with_last
from hepprof.io.rooworkspace.classes.steps import HISTOGRAMS, axes_of
from hepprof.io.rooworkspace.graph import Node
from hepprof.io.rooworkspace.scope import Definition, Members, folded
from hepprof.model import shapes
from hepprof.model.observables import Observable
from hepprof.model.shapes import Shape
from hepprof.model.shapes.density import total
from hepprof.model.shapes.tables import tabulated

_LINEAR, _NON_LINEAR, _POSITIVE_FRACTIONS = 0, 2, 3  # the settings of the morphs in several parameters
_KEEP_BINS = ("RooAddPdf", "RooProdPdf", "RooRealSumPdf", "RooRealSumFunc", "RooProduct", "PiecewiseInterpolation")
_CELLS, _BISECTIONS = 8192, 16


class _Morph(NamedTuple):
    """What is morphed along which variables; the `fractions` of each in the sum, and the `weights` of its moments."""

    parts: Sequence[Node]
    variables: Sequence[Node]
    fractions: Sequence[Formula]
    weights: Sequence[Formula]

    def used(self) -> list[int]:
        return [index for index, fraction in enumerate(self.fractions) if constant_value(fraction) != 0]


def _on_line(m: Members) -> _Morph:
    points, parts = m._mref.tolist(), m.source["_pdfList"]
    if len(np.unique(points)) != len(parts):
        raise InputError(f"it has {len(np.unique(points))} distinct points for {len(parts)} pdfs")
    return _Morph(parts, m.source["_varList"], *moment_weights(m.m, points, m._setting))


def _on_grid(m: Members) -> _Morph:
    """Here straight lines go on beyond the outer points."""
    points, parts = np.array(m.source["_referenceGrid"]["_nref"]), m.source["_pdfList"]
    if not len(np.unique(points, axis=0)) == len(parts) == math.prod(len(np.unique(own)) for own in points.T):
        raise InputError("its points must hold every combination of their values once")
    if m._setting not in (_LINEAR, _NON_LINEAR, _POSITIVE_FRACTIONS):
        raise InputError("with the settings SineLinear and NonLinearLinFractions RooFit itself gives no density")
    weights = [as_formula(1)] * len(parts)
    for at, column in zip(m._parList, points.T, strict=True):
        knots, places = np.unique(column, return_inverse=True)
        tents = (np.array([np.diff(own) / np.diff(knots), own[:-1]]) for own in np.eye(len(knots)))
        along = curved_weights(at, knots.tolist()) if m._setting else [tabulated(at, knots, tent) for tent in tents]
        weights = [weight * along[place] for weight, place in zip(weights, places, strict=True)]
    fractions = positive_part(weights) if m._setting == _POSITIVE_FRACTIONS else weights
    return _Morph(parts, m.source["_obsList"], fractions, weights)


def _edges_along(m: Members, part: Node, name: str) -> Floats | None:
    """The edges of the histograms that it is made of; None if it depends on the variable in any other way."""
    pending, found = [part], []
    for node in pending:
        axes = axes_of(node) if node.kind in (*HISTOGRAMS, "ParamHistFunc") else None
        if own := [edges for x, edges in axes or () if x.name == name]:
            found += own
        elif node.kind in _KEEP_BINS:
            pending += [a for a in node.arguments if name in a.leaves and a not in pending]
        else:
            return None
    return np.concatenate(found) if found else None


def _raw_sum(m: Members, pdf: Node) -> Formula:
    """RooFit takes the moments of a sum before it has normalised the terms."""
    if pdf.kind != "RooAddPdf" or not pdf["_coefList"] or pdf.get("_refCoefNorm"):
        return m.scope.value(pdf)
    weights = with_last([m.scope.argument(coefficient) for coefficient in pdf["_coefList"]], len(pdf["_pdfList"]))
    return total(weight * _raw_sum(m, term) for weight, term in zip(weights, pdf["_pdfList"], strict=True))


def _mean_and_width(m: Members, part: Node, x: Observable) -> tuple[Formula, Formula]:
    """As in RooFit, the contents of a histogram lie at the centres of its bins."""
    shape, place = m.scope.shape(part, m.given), as_formula(x)
    if part.kind == "RooAddPdf":
        shape = shapes.Formula(list(shape.observables), _raw_sum(m, part))
    if (edges := _edges_along(m, part, x.name)) is not None:
        if len(shape.observables) > 1:
            raise InputError(f"it cannot move the steps of {part}, which is a histogram of several observables")
        inside = np.unique(edges.clip(x.lower, x.upper))
        place = tabulated(x, inside, (inside[1:] + inside[:-1])[None] / 2)
    # Moments about the lower end are positive, as the integral of a shape must be.
    first, second = (folded(area(shape.density().value * (place - x.lower) ** n, shape.observables)) for n in (1, 2))
    return first + x.lower, folded(sqrt(second - first * first))


def _places(m: Members, morph: _Morph) -> Sequence[Mapping[str, Formula]]:
    """For each part, where it is evaluated along each variable."""
    places: list[dict[str, Formula]] = [{} for _ in morph.parts]
    for variable in morph.variables if m.optional("_useHorizMorph", True) else ():
        if not isinstance(x := m.scope.value(variable), Observable) or x.name in m.given:
            raise InputError(f"it moves its shapes along {variable.name!r}, so it must be a density of that")
        moments = [_mean_and_width(m, part, x) for part in morph.parts]
        mean, width = (total(w * pair[k] for w, pair in zip(morph.weights, moments, strict=True)) for k in (0, 1))
        for own, (own_mean, own_width) in zip(places, moments, strict=True):
            own[x.name] = own_mean + (x - mean) * (own_width / width)
    return places


def _pdf(m: Members, morph: _Morph) -> Shape:
    parts, places = [m.scope.shape(pdf, m.given) for pdf in morph.parts], _places(m, morph)
    if not any(places):
        return as_one(Processes([Process("", parts[index], morph.fractions[index]) for index in morph.used()], False))
    # RooFit normalises each term of a sum anew after moving it.
    own = m.scope.observables_of(m.source, m.given)
    terms = [
        Process("", shapes.Formula(own, substitute(value, places[index])), morph.fractions[index] * term.weight)
        for index in morph.used()
        for term in parts[index].terms()
        for value in [product([factor.density().value for factor in term.factors])]
    ]
    return as_one(Processes(terms, False))


def _function(m: Members, morph: _Morph) -> Formula:
    """The parts keep their heights as they are moved."""
    places = _places(m, morph)
    return total(morph.fractions[k] * substitute(m.scope.value(morph.parts[k]), places[k]) for k in morph.used())


def _in_several(m: Members) -> Shape | Formula:
    if m.optional("_isPdfMode"):
        return _pdf(m, _on_grid(m)).density().value
    return _function(m, _on_grid(m))


def _quantile_morph(m: Members) -> Formula:
    """Each quantile of `pdf2` moves the share `alpha` of the way to that of `pdf1`.

    With u halfway between the two, they are u + d(u) and u - d(u), and the moved one is u + (2 alpha - 1) d(u).
    """
    x, ends = m.x, [m.scope.shape(m.source[name], m.given) for name in ("pdf1", "pdf2")]
    densities = [shape.density().value for shape in ends]
    if not (isinstance(x, Observable) and x.is_finite) or {own.name for own in symbols(densities)} - {x.name}:
        raise InputError("both of its pdfs must be fixed shapes of its observable alone, on a finite range")
    offsets, median = _half_distances(ends, x)
    lean, knots, step = 2 * m.alpha - 1, offsets.x, (x.upper - x.lower) / 2
    peak = median + lean * float(offsets(median))  # the quadrature looks closely at what x is measured from

    def miss(u: Formula) -> Formula:
        return as_formula((u - peak) + lean * tabulated(u, knots, offsets.c) - (x - peak))

    u = where(x < x.lower + step + lean * float(offsets(x.lower + step)), -step / 2, step / 2) + (x.lower + step)
    for halvings in range(2, _BISECTIONS):
        u += where(miss(u) > 0, -step / 2**halvings, step / 2**halvings)
    u, reach = call("frozen", u), 4 * step / 2**_BISECTIONS
    for _ in range(2):  # Newton's steps, which make two derivatives exact
        slope = maximum(1 + lean * tabulated(u, knots, offsets.derivative().c), 1e-9)
        u -= minimum(maximum(miss(u) / slope, -reach), reach)
    places = (minimum(maximum(u + side * tabulated(u, knots, offsets.c), x.lower), x.upper) for side in (1, -1))
    first, second = (maximum(substitute(f, {x.name: at}), 1e-50) for f, at in zip(densities, places, strict=True))
    return where(abs(lean) <= 1, first * second / (m.alpha * second + (1 - m.alpha) * first), math.nan)


def _half_distances(ends: Sequence[Shape], x: Observable) -> tuple[Any, float]:
    """The spline d(u) of `_quantile_morph`, and the u of the median."""
    from scipy.interpolate import PchipInterpolator

    knots, (nodes, weights) = np.linspace(x.lower, x.upper, _CELLS + 1), gauss_rule(4)
    below, above = [], []  # each is precise in its own tail
    for shape in ends:
        masses = shape.pdf(knots[:-1, None] + np.diff(knots)[:, None] * nodes).clip(1e-50) @ weights
        below.append(PchipInterpolator(knots, np.append(0, np.cumsum(masses)) / masses.sum()))
        above.append(PchipInterpolator(knots, np.append(np.cumsum(masses[::-1])[::-1], 0) / masses.sum()))
    found, step = np.zeros(len(knots)), np.minimum(knots - x.lower, x.upper - knots)
    for _ in range(50):
        first, second, step = knots + found, knots - found, step / 2
        found += np.where(below[0](first) * above[1](second) > below[1](second) * above[0](first), -step, step)
    return PchipInterpolator(knots, found), float(knots[(below[0](knots + found) > 0.5).argmax()])


VALUES: dict[str, Definition] = {
    "RooMomentMorphFunc": lambda m: _function(m, _on_line(m)),
    "RooMomentMorphFuncND": _in_several,
    "RooIntegralMorph": _quantile_morph,
}
SHAPES: dict[str, Definition] = {
    "RooMomentMorph": lambda m: _pdf(m, _on_line(m)),
    "RooMomentMorphND": lambda m: _pdf(m, _on_grid(m)),
}
