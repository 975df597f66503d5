"""`RooMomentMorph`: pdfs at some points of a parameter, each moved and stretched to the moments in between."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from hepprof.errors import InputError
from hepprof.formula.functions import maximum, minimum, sin, sqrt
from hepprof.formula.nodes import Formula, as_formula, constant_value, substitute
from hepprof.io.rooworkspace.classes.composites import Process, Processes, as_one
from hepprof.io.rooworkspace.classes.roofit import area, product
from hepprof.io.rooworkspace.scope import Definition, Members, folded
from hepprof.model import shapes
from hepprof.model.observables import Observable
from hepprof.model.shapes import Shape
from hepprof.model.shapes.density import total

_LINEAR, _NON_LINEAR, _POSITIVE_FRACTIONS, _LINEAR_FRACTIONS, _SINE_LINEAR = range(5)


def _straight(at: Formula, points: Sequence[float], with_sine: bool) -> list[Formula]:
    """The weight of each point, which falls to 0 at its neighbours. Beyond the ends the last one has all."""
    order, passed = sorted(points), [as_formula(1)]
    for low, high in pairwise(order):
        share = minimum(maximum((at - low) / (high - low), 0), 1)
        passed.append(sin(math.pi / 2 * share) if with_sine else share)
    passed.append(as_formula(0))
    return [folded(passed[order.index(point)] - passed[order.index(point) + 1]) for point in points]


def _weights(at: Formula, points: Sequence[float], setting: int) -> tuple[list[Formula], list[Formula]]:
    """Of the pdfs in the sum, and of their moments."""
    straight = _straight(at, points, setting == _SINE_LINEAR)
    if setting in (_LINEAR, _SINE_LINEAR):
        return straight, straight
    curved = [product([(at - other) / (own - other) for other in points if other != own]) for own in points]
    if setting == _POSITIVE_FRACTIONS:
        positive = [folded(maximum(weight, 0)) for weight in curved]
        return [weight / total(positive) for weight in positive], curved
    return straight if setting == _LINEAR_FRACTIONS else curved, curved


def _mean_and_width(shape: Shape, x: Observable) -> tuple[Formula, Formula]:
    # Moments about the lower end are positive, as the integral of a shape must be.
    first, second = (folded(area(shape.density().value * (x - x.lower) ** n, shape.observables)) for n in (1, 2))
    return first + x.lower, folded(sqrt(second - first * first))


def _morph(m: Members) -> Shape:
    points, own = m._mref.tolist(), m.scope.observables_of(m.source, m.given)
    if len(np.unique(points)) != len(m.source["_pdfList"]):
        raise InputError(f"it has {len(np.unique(points))} distinct points for {len(m.source['_pdfList'])} pdfs")
    parts = [m.scope.shape(pdf, m.given) for pdf in m.source["_pdfList"]]
    fractions, weights = _weights(m.m, points, m._setting)
    used = [index for index, fraction in enumerate(fractions) if constant_value(fraction) != 0]
    if not m.optional("_useHorizMorph", True):
        return as_one(Processes([Process("", parts[index], fractions[index]) for index in used], False))
    moved: list[dict[str, Formula]] = [{} for _ in parts]
    for x in (x for x in own if x.name in {variable.name for variable in m.source["_varList"]}):
        moments = [_mean_and_width(part, x) for part in parts]
        mean, width = (total(w * pair[k] for w, pair in zip(weights, moments, strict=True)) for k in (0, 1))
        for places, (own_mean, own_width) in zip(moved, moments, strict=True):
            places[x.name] = own_mean + (x - mean) * (own_width / width)
    # RooFit normalises each term of a sum anew after moving it.
    terms = [
        Process("", shapes.Formula(own, substitute(value, moved[index])), fractions[index] * term.weight)
        for index in used
        for term in parts[index].terms()
        for value in [product([factor.density().value for factor in term.factors])]
    ]
    return as_one(Processes(terms, False))


SHAPES: dict[str, Definition] = {"RooMomentMorph": _morph}
