"""Integrals of a shape over some of its observables."""

import operator
from collections.abc import Collection, Mapping, Sequence
from functools import reduce

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.formula.functions import where
from hepprof.formula.nodes import Formula, Symbol, substitute
from hepprof.model.observables import Category, Observable
from hepprof.model.shapes.density import ONE, total
from hepprof.model.shapes.distribution import Distribution, Term, depends_on

# For some observables, by name, the intervals to integrate over.
Region = Mapping[str, Sequence[tuple[Formula, Formula]]]


def marginal(shape: Distribution, region: Region, kept: Collection[str] = ()) -> Formula:
    """The density of the `kept` observables, integrated over the others: in the region, or else everywhere."""
    return total(term.weight * term_marginal(term, region, kept) for term in shape.terms())


def term_marginal(term: Term, region: Region, kept: Collection[str] = ()) -> Formula:
    """`marginal` for a term, without its weight."""
    result: Formula = ONE
    for factor in reversed(term.factors):
        x = factor.x
        if x.name in kept:
            result = result * factor.density().value
        elif depends_on(result, x):
            density = factor.density().value
            # Far beyond its density's reach, an argument may have values at which other shapes are undefined.
            share = density if isinstance(x, Category) else density * x
            integrand = where(abs(share) < 1e-25, 0, result * density)
            intervals = region.get(x.name, [x.ends])
            result = total(factor.integral(integrand, *ends) for ends in intervals)
        elif x.name in region:
            result = result * total(factor.probability(*ends) for ends in region[x.name])
    return result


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
