"""Which proposers a model needs. -ln L is convex in linear yields, so only the coordinates found here hide minima."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.derivatives import gradient
from hepprof.formula.nodes import Call, Formula, walk
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.search.couplings import Couplings
from hepprof.minimize.search.forms import (
    PERIODIC,
    POLYNOMIAL,
    TURNING,
    Form,
    beyond_squares,
    degree_of,
    forms_of,
    is_localised,
    shapes_in,
    turns_back,
)
from hepprof.minimize.search.frequencies import Mixing, Screen, Span, Swaps
from hepprof.minimize.search.pool import Cases, Proposer
from hepprof.minimize.search.scatter import Afresh, Feasible
from hepprof.model.parameters import parameters_in
from hepprof.model.parts import Term
from hepprof.model.templates.channel import TemplateChannel

_FEW_PLACES = 6
_SAME = 0.01  # in -ln L
_PULLS = np.linspace(-4, 4, 17)


@dataclass(frozen=True)
class _Proposers:
    """`exchangeable` are the positions, widths and slopes of shapes."""

    exchangeable: Mask
    of_channels: list[Proposer]
    of_functions: list[Proposer]


def proposers_of(cases: Cases, is_local: bool = False) -> list[Proposer]:
    """All that these cases need. A local fit only chooses the envelopes' functions, and looks for a possible start."""
    likelihood = cases.likelihood
    if (key := f"proposers {is_local}") not in likelihood.cache:
        likelihood.cache[key] = _find(likelihood, is_local)
    found: _Proposers = likelihood.cache[key]
    shaping = likelihood.in_shapes & ~likelihood.constraints.constrained
    feasible = Feasible(np.arange(likelihood.outer), shaping)
    if likelihood.envelopes is None or cases.held[likelihood.envelopes.positions].all():
        return [feasible, *found.of_channels, *found.of_functions]
    from hepprof.likelihood.categories import categories_of
    from hepprof.minimize.search.choices import Choices

    choices = Choices(partial(proposers_of, is_local=is_local))
    if len(categories_of(likelihood)) == 1:
        return [choices]
    return [choices, feasible, *found.of_channels]


def distinct(cases: Cases, x: Floats, nll: float, known: Sequence[Minimum]) -> bool:
    """Whether a minimum of the first case is none of those known, nor one of them in another guise.

    Components may have been exchanged, or a phase be a period further. Two minima are one unless
    -ln L rises somewhere between them.
    """
    proposers: _Proposers = cases.likelihood.cache.get("proposers False") or cases.likelihood.cache["proposers True"]
    if any(isinstance(one, Screen) and one.is_beyond(x) for one in proposers.of_channels):
        return False
    shaping = proposers.exchangeable
    for other in known:
        if abs(other.nll - nll) < _SAME and np.count_nonzero(shaping) > 1:
            pair = np.array([x[shaping], other.x[shaping]])
            if np.ptp(np.sort(pair), axis=0).sum() < 0.05 * np.ptp(pair, axis=0).sum():
                return False
    ends = np.array([(other.nll, *other.x) for other in known])
    between = x + np.array([0.1, 0.3, 0.5, 0.8])[:, None, None] * (ends[:, 1:] - x)
    found = cases.heights(np.zeros(4 * len(known), dtype=np.intp), between.reshape(-1, len(x))).reshape(4, -1)
    return bool((found.max(axis=0) > np.maximum(ends[:, 0], nll) + _SAME).all())


def _find(likelihood: Likelihood, is_local: bool) -> _Proposers:
    taken = np.zeros(len(likelihood.names), dtype=bool)
    found = [] if is_local else [*_of_formulas(likelihood, taken), *_of_templates(likelihood)]
    exchangeable, of_functions = taken & False, list[Proposer]()
    if not is_local and np.count_nonzero(likelihood.in_shapes & ~likelihood.fixed & ~taken):
        from hepprof.minimize.search.shapes import proposers_of_shapes

        exchangeable, of_channels, of_functions = proposers_of_shapes(likelihood, taken)
        found += of_channels
    screened = [int(one.coordinates[0]) for one in found if isinstance(one, Screen) and not one.is_phase]
    peaks = [index for one in found if (index := getattr(one, "position", None)) is not None]
    if screened and 1 < len(places := sorted({*screened, *peaks})) <= _FEW_PLACES:
        found.append(Swaps(places))
        exchangeable[places] = True
    return _Proposers(exchangeable, found, of_functions)


def _of_templates(likelihood: Likelihood) -> Iterator[Proposer]:
    if (templates := likelihood.templates) is None:
        return
    from hepprof.minimize.search.variations import Variations

    factors = templates.parameters[templates.parameters < likelihood.outer]
    factors = factors[~(likelihood.constraints.constrained | likelihood.fixed)[factors]]
    signed = {likelihood.names[index] for index in factors if likelihood.lower[index] < 0}
    varied, has_locals = templates.interpolated, likelihood.outer < len(likelihood.names)
    if len(varied) or (len(factors) > 1 and (has_locals or _are_multiplied(likelihood, signed))):
        yield Variations(varied, factors[(factors[:, None] != varied).all(axis=1)])


def _are_multiplied(likelihood: Likelihood, names: set[str]) -> bool:
    scales = (formula for part in likelihood.all_parts for formula in part.scales())
    return len(names) > 1 and any(
        len(names.intersection(p.name for p in parameters_in([formula]))) > 1 for formula in scales
    )


def _of_formulas(likelihood: Likelihood, taken: Mask) -> Iterator[Proposer]:
    """It marks the coefficients of amplitudes as `taken`."""
    # A quadratic term, such as a chi-squared, has one minimum.
    parts = (part for part in likelihood.all_parts if not (isinstance(part, Term) and degree_of(part.formula) <= 2))
    scales = [formula for part in parts for formula in part.scales()]
    shapes = shapes_in(likelihood.components)
    arguments = [formula for shape in shapes for formula in shape.formulas]
    constrained, position = likelihood.constraints.constrained, likelihood.position
    # Imported nuisance parameters' interpolations, and a shape's widths and squared coefficients, hide no other fit.
    in_scales = forms_of(scales)
    turning = {n for n, f in in_scales.items() if (POLYNOMIAL in f if constrained[position[n]] else turns_back(f))}
    turning -= _monotonic(likelihood, scales, [name for name in turning if constrained[position[name]]])
    signed, polynomial, periodic = _of_arguments(tuple(formula for formula in arguments if formula.operands))
    signed = signed | beyond_squares([formula for formula in arguments if not formula.operands])
    turning |= {name for name in signed & polynomial if not constrained[position[name]]}
    bent = {n for n, forms in in_scales.items() if forms != {()} and not likelihood.fixed[position[n]]}
    curves: list[Any] = [part for part in likelihood.parts if hasattr(part, "predictions")]
    curves, loose = [c for c in curves if c.observables], {name for name in bent if not constrained[position[name]]}
    rates: dict[str, list[Formula]] = {name: [] for name in _positions(likelihood, turning, in_scales)}
    for name, rate in (*_rates([*scales, *(curve.predictions[0] for curve in curves)]), *periodic):
        rates.setdefault(name, []).append(rate)
    spans: dict[str, Span | None] = {}
    if curves:
        from hepprof.minimize.search.curves import proposers_of_curves

        spans, of_curves = proposers_of_curves(likelihood, curves, bent, screened=rates)
        loose.difference_update(*(curve.parameter_names() for curve in curves))
        yield from of_curves
    if sums := [shape for shape in shapes if hasattr(shape, "amplitudes")]:
        from hepprof.minimize.search.amplitudes import Amplitudes

        yield (amplitudes := Amplitudes(likelihood, sums))
        taken[amplitudes.coordinates], names = True, amplitudes.coefficients.names - in_scales.keys()
        turning, rates = turning - names, {name: own for name, own in rates.items() if name not in names}
    mixing = {name: [rate] for s in shapes if hasattr(s, "phase") for name, rate in gradient(s.phase).items()}
    for name, own in (mixing | rates).items():
        if name in position and not likelihood.fixed[index := position[name]]:
            screen = (Screen if name in rates else Mixing)(likelihood, index, own, spans.get(name))
            yield from () if constrained[index] and screen.is_narrow else [screen]
    # Beyond a ridge of a periodic function lie only its repeats.
    if turning := {name for name in turning if constrained[position[name]] or not rates.get(name)}:
        yield Couplings(np.array(sorted(position[name] for name in turning)))
        yield Afresh(np.flatnonzero(~constrained[: likelihood.outer]), along_profiles=True)
    elif loose:  # a fit may end on a plateau
        yield Afresh(np.flatnonzero(~constrained[: likelihood.outer]), along_profiles=False)


def _positions(likelihood: Likelihood, turning: set[str], in_scales: Mapping[str, set[Form]]) -> list[str]:
    """Of the parameters in which yields turn back, those that may matter only near some value."""
    forms = {name: in_scales.get(name, set()) for name in turning}
    found = [name for name, own in forms.items() if any(map(is_localised, own))]
    if irregular := {n for n, own in forms.items() if TURNING in own and not likelihood.parameters[n].constraint}:
        # In a formula for each bin, as of a morphed sample, a few such parameters are likely to be positions.
        channels = (part for part in likelihood.all_parts if isinstance(part, TemplateChannel))
        irregular &= {p.name for p in parameters_in([f for part in channels for f in part.bin_parameters.formulas])}
    return sorted({*found, *irregular} if len(irregular) <= _FEW_PLACES else found)


@lru_cache(maxsize=256)
def _of_arguments(formulas: tuple[Formula, ...]) -> tuple[set[str], set[str], list[tuple[str, Formula]]]:
    """The names beyond squares and those in polynomials, and the rates. Many models share a shape's large formula."""
    polynomial = {name for name, forms in forms_of(formulas).items() if POLYNOMIAL in forms}
    return beyond_squares(formulas), polynomial, _rates(formulas)


def _rates(formulas: Sequence[Formula]) -> list[tuple[str, Formula]]:
    """By name, the derivatives of the phases of periodic functions."""
    phases = (node.operands[0] for node in walk(formulas) if isinstance(node, Call) and node.operation in PERIODIC)
    return [pair for phase in phases for pair in gradient(phase).items()]


def _monotonic(likelihood: Likelihood, formulas: Sequence[Formula], names: Sequence[str]) -> set[str]:
    """Those of these constrained parameters along which no formula turns back, as far as they can be pulled."""
    left = set(names)
    for formula in formulas if left else ():
        named: dict[str, Any] = {
            p.name: likelihood.start[likelihood.position[p.name]] for p in parameters_in([formula])
        }
        if own := list(left.intersection(named)):
            for row, name in zip(np.eye(len(own), dtype=bool), own, strict=True):
                parameter: Any = likelihood.parameters[name]
                pulled = (parameter.constraint.centre + parameter.constraint.width * _PULLS).clip(*parameter.limits)
                named[name] = np.where(row[:, None], pulled, named[name]).ravel()
            steps = np.diff(Graph([formula]).values(named).reshape(len(own), -1))
            left.difference_update(np.array(own)[(steps > 0).any(axis=1) & (steps < 0).any(axis=1)].tolist())
    return left
