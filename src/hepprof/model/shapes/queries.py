"""A shape's density, distribution and random events, for users."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.nodes import Formula
from hepprof.model.checks import finite, whole_number
from hepprof.model.observables import FAR, Category, Observable
from hepprof.model.parameters import Parameter
from hepprof.model.shapes.curves import Curve, Named, Quantiles, landmarks_of
from hepprof.model.shapes.distribution import Distribution
from hepprof.model.shapes.marginals import marginal
from hepprof.model.shapes.sampling import Sampler, within
from hepprof.tables import listing

Points = ArrayLike | Mapping[str, ArrayLike]
Values = Mapping[str, float] | None


def pdf(shape: Distribution, x: Points, values: Values) -> Floats:
    columns, form = _columns((*shape.observables, *shape.given), x, shape)
    inside = np.all([within(columns[o.name], [(o.lower, o.upper)]) for o in shape.observables], axis=0)
    for category in (o for o in shape.observables if isinstance(o, Category)):
        inside &= np.isin(columns[category.name], category.values)
    unknown = np.isnan(list(columns.values())).any(axis=0)
    density = _evaluated(shape, shape.density().value, columns, values)
    return np.where(inside | unknown, density, 0.0).reshape(form)[()]


def cdf(shape: Distribution, x: Points, values: Values) -> Floats:
    columns, form = _columns((*shape.observables, *shape.given), x, shape)
    # Under other names, because an observable may also be integrated over.
    region = {o.name: [(o.ends[0], Observable(f"\0{o.name}", o.lower, o.upper))] for o in shape.observables}
    ends = {f"\0{o.name}": columns[o.name] for o in shape.observables}
    probability = _evaluated(shape, marginal(shape, region), columns | ends, values)
    return np.where(np.isnan(list(columns.values())).any(axis=0), np.nan, probability).reshape(form)[()]


def sample(
    shape: Distribution, size: int, seed: Any, values: Values, given: Mapping[str, ArrayLike] | None
) -> dict[str, Floats]:
    size, named = whole_number(size, "the size of a sample"), _parameter_values(shape, values)
    random = np.random.default_rng(seed if isinstance(seed, np.random.Generator | None) else whole_number(seed, "seed"))
    columns, form = _columns(shape.given, given or {}, shape)
    if form not in ((), (size,)):
        raise ModelError(f"a sample of {size} events from {shape!r} needs as many given values, not {form}")
    columns = {name: np.array(np.broadcast_to(column, size)) for name, column in columns.items()}
    if cause := why_undefined(shape, named | columns):
        raise ModelError(cause)
    sampler = Sampler(shape, {})
    if sampler.whole is not None and not Graph([shape.never_negative()]).values(named).all():
        signed = Curve(shape.density().value, sampler.whole.x, landmarks_of(sampler.terms, sampler.whole.x))
        if Quantiles(signed, named, [(signed.x.lower, signed.x.upper)]).negative_mass > 1e-6:
            raise ModelError(f"{shape!r} is negative in part of its range at these parameter values")
    drawn = sampler.at(named).draw(size, random, columns)
    if len(drawn) == 1 and not columns:
        random.shuffle(next(iter(drawn.values())))
    return drawn | columns


def why_undefined(shape: Distribution, named: Named) -> str | None:
    """The first argument or normalisation that fails, from the inside out."""
    terms = (term for inner in reversed(list(shape.walk())) for term in inner.terms())
    # A smeared shape may lie wholly outside the range, as an Argus below a B mass window does.
    smeared = {part.children[0] for part in shape.walk() if getattr(part, "continues_its_child", False)}
    for part in dict.fromkeys(factor for term in terms for factor in reversed(term.factors)):
        area = part.whole_mass
        failure = "its integral over the range is not positive and finite, or does not converge"
        normalised = [] if part in smeared else [(failure, (area > 0) & (area < np.inf))]
        for cause, test in (*part.requirements, *normalised):
            graph = Graph([test])
            if set(graph.names) <= named.keys() and not (holds := graph.values(named)[0]).all():
                return f"in {part!r}, {cause}" + (" for some events" if holds.any() else "")
    return None


def _evaluated(shape: Distribution, formula: Formula, columns: Mapping[str, Floats], values: Values) -> Floats:
    ranges = {f"{prefix}{o.name}": (o.lower, o.upper) for o in shape.observables for prefix in ("", "\0")}
    inside = {n: c.clip(*ranges.get(n, (None, np.inf))).clip(-FAR, FAR) for n, c in columns.items()}
    named = _parameter_values(shape, values) | inside
    result: Floats = Graph([formula]).values(named)[0]
    if len(result) and np.isnan(result).all() and (cause := why_undefined(shape, named)):
        raise ModelError(cause)
    return result


def _parameter_values(shape: Distribution, values: Values) -> dict[str, Any]:
    if not isinstance(values, Mapping | None):
        raise ModelError(f"parameter values must be a dict by name, such as fit.values, not {type(values).__name__}")
    starts = {symbol.name: symbol.value for symbol in shape.symbols if isinstance(symbol, Parameter)}
    return {name: finite((values or {}).get(name, start), f"the value of {name!r}") for name, start in starts.items()}


def _columns(
    observables: Iterable[Observable], x: Points, shape: Distribution
) -> tuple[dict[str, Floats], tuple[int, ...]]:
    """Flat columns of one length, and the array shape that they came in."""
    names = [observable.name for observable in observables]
    named = x if isinstance(x, Mapping) else {names[0]: x}
    if any(name not in named for name in names):
        raise ModelError(f"{shape!r} needs a dict with values of {listing(names)}")
    try:
        arrays = np.broadcast_arrays(*(np.asarray(named[name], dtype=np.float64) for name in names))
    except (TypeError, ValueError):
        raise ModelError(f"the values of {listing(names)} must be numbers, or arrays of one shape") from None
    return {n: array.flatten() for n, array in zip(names, arrays, strict=True)}, arrays[0].shape if arrays else ()
