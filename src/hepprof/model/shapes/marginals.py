"""Integrals of a shape over some of its observables."""

import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import reduce
from itertools import compress
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.formula.functions import where
from hepprof.formula.nodes import Formula, Symbol, as_formula, substitute
from hepprof.model.observables import Category, Observable
from hepprof.model.shapes.density import ONE, total
from hepprof.model.shapes.distribution import Distribution, Factor, Term, depends_on
from hepprof.model.shapes.domains.domain import OnDomain
from hepprof.model.shapes.domains.domain import Region as Region


def marginal(shape: Distribution, region: Region, kept: Collection[str] = ()) -> Formula:
    """The density of the `kept` observables, integrated over the others: in the region, or else everywhere."""
    return total(term.weight * term_marginal(term, region, kept) for term in shape.terms())


def term_marginal(term: Term, region: Region, kept: Collection[str] = ()) -> Formula:
    """`marginal` for a term, without its weight. What does not depend on an observable stays out of its integral."""
    parts: list[Formula] = []
    waiting = list(term.factors)
    while waiting:
        chain = [waiting.pop()]
        while waiting and waiting[-1].inner is chain[-1]:
            chain.append(waiting.pop())
        own = chain[0].domain.observables if isinstance(chain[0], OnDomain) else [factor.x for factor in chain]
        inside = [any(depends_on(part, x) for x in own) for part in parts]
        result = reduce(operator.mul, compress(parts, inside), ONE)
        if isinstance(chain[0], OnDomain):
            result = _with_domain(result, chain[0], region, kept) if chain[0].inner is None else result
        elif len(chain) > 1 and result is ONE:
            result = _joint_marginal(chain, region, kept)
        else:
            for factor in chain:
                result = _with_factor(result, factor, region, kept)
        parts = [part for part, is_inside in zip(parts, inside, strict=True) if not is_inside]
        parts += [] if result is ONE else [result]
    return reduce(operator.mul, parts, ONE)


def _with_factor(result: Formula, factor: Factor, region: Region, kept: Collection[str]) -> Formula:
    x = factor.x
    if x.name in kept:
        return result * factor.density().value
    if depends_on(result, x):
        density = factor.density().value
        # Far beyond its density's reach, an argument may have values at which other shapes are undefined.
        share = density if isinstance(x, Category) else density * x
        integrand = where(abs(share) < 1e-25, 0, result * density)
        return total(factor.integral(integrand, *ends) for ends in region.get(x.name, [x.ends]))
    return result * total(factor.probability(*ends) for ends in region[x.name]) if x.name in region else result


def _with_domain(result: Formula, whole: Any, region: Region, kept: Collection[str]) -> Formula:
    domain = whole.domain
    if any(depends_on(result, x) for x in domain.observables):
        return as_formula(domain.integral(result * domain.expression, region, kept).value * whole.normalisation)
    if not any(name in region or name in kept for name in domain.names):
        return result
    return as_formula(result * domain.integral(domain.expression, region, kept).value * whole.normalisation)


def _joint_marginal(chain: Sequence[Factor], region: Region, kept: Collection[str]) -> Formula:
    """For the factors of one joint density. Their normalisations cancel but for the last, and are left out."""
    part: Formula | None = None  # None while every observable so far is integrated over its whole range
    for factor in chain:
        x = factor.x
        if x.name in kept:
            part = factor.curve().value if part is None else part
        elif part is not None:
            part = total(factor.integral(part, *ends) for ends in region.get(x.name, [x.ends]))
        elif x.name in region:
            part = total(factor.mass(*ends) for ends in region[x.name])
    return ONE if part is None else part * chain[-1].normalisation


def per_event_sum(factor: Factor) -> Any:
    """If a factor is of the chain that stands for a `Sum` whose fractions differ from event to event, that sum."""
    owner = getattr(factor, "owner", None)
    return owner if hasattr(owner, "_weights") and len(getattr(owner, "children", ())) else None


def multiplied_out(terms: Iterable[Term]) -> Iterator[Term]:
    """The terms with such sums written out, so that their weights may hold observables."""
    for term in terms:
        if (owner := next(filter(None, map(per_event_sum, term.factors)), None)) is None:
            yield term
            continue
        others = tuple(factor for factor in term.factors if per_event_sum(factor) is not owner)
        for child, weight in zip(owner.children, owner._weights, strict=True):
            yield from multiplied_out(Term(term.weight * weight * t.weight, others + t.factors) for t in child.terms())


def cell_region(names: Collection[str]) -> Region:
    """A region whose ends are the columns that `cell_columns` gives."""
    return {name: [(Symbol(f"\0from {name}"), Symbol(f"\0to {name}"))] for name in names}


def at_cell_centre(density: Formula, names: Collection[str]) -> Formula:
    """A density of the named observables at the centre of a cell, times the cell's volume."""
    ends = {name: intervals[0] for name, intervals in cell_region(names).items()}
    centres = {name: 0.5 * (low + high) for name, (low, high) in ends.items()}
    return reduce(operator.mul, (high - low for low, high in ends.values()), substitute(density, centres))


def cell_columns(axes: Sequence[Observable], edges: Sequence[Floats], kept: Sequence[Mask]) -> dict[str, Floats]:
    """The ends of the bins that are kept along every axis, with the last axis running fastest."""
    columns: dict[str, Floats] = {}
    places = np.meshgrid(*(mask.nonzero()[0] for mask in kept), indexing="ij")
    for axis, bins, place in zip(axes, edges, places, strict=True):
        ends = bins.clip(axis.lower, axis.upper)
        columns |= {f"\0from {axis.name}": ends[place.ravel()], f"\0to {axis.name}": ends[place.ravel() + 1]}
    return columns
