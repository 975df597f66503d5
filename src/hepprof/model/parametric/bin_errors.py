"""What scatters a channel's bins besides their own events: a simulated sample, or the fit behind their sWeights."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.cubature.rule import table
from hepprof.formula.functions import where
from hepprof.formula.nodes import Formula
from hepprof.formula.rows import FormulaRows
from hepprof.model.observables import Observable
from hepprof.model.parametric.channel import BinnedChannel, Expectation
from hepprof.model.parametric.events import Counts
from hepprof.model.shapes.density import total
from hepprof.model.shapes.domains.domain import Domain, typical
from hepprof.model.shapes.joint.chain import Whole
from hepprof.model.shapes.marginals import cell_columns, multiplied_out
from hepprof.model.shapes.sampling import within

Values = Mapping[str, float]


class Bins(NamedTuple):
    """The bins that are `fitted` along every axis; flat, the last axis runs fastest."""

    axes: Sequence[Observable]
    edges: Sequence[Floats]
    fitted: Sequence[Mask]

    @classmethod
    def of(cls, channel: BinnedChannel) -> "Bins":
        return cls(channel.axes, channel.edges, channel.fitted)


class SampleEffect(NamedTuple):
    """How expected counts follow the logarithms of a simulation's weights, as `on_bins @ of_events`.

    Both matrices are sparse. Between them stand the sample's sums: one in each cell of its observables, and the total.
    """

    sample: bytes
    on_bins: Any
    of_events: Any


def bin_mean(expectation: Expectation, axes: Sequence[str]) -> Formula:
    """The events in a cell, before a channel that is not extended is scaled to its data."""
    return total(term.weight * expectation.cell_share(term, axes) for term in expectation.mixture.terms())


@lru_cache(maxsize=64)
def _rows(expectation: Expectation, axes: tuple[str, ...], names: tuple[str, ...], size: int) -> FormulaRows:
    mean = bin_mean(expectation, axes)
    return FormulaRows(mean if expectation.extended else mean * expectation.per_fitted_event, names, size)


def means_and_scores(channel: BinnedChannel, data: Counts, values: Values) -> tuple[Floats, Floats]:
    """The expected counts, and the derivatives of their logarithms by all the `values`, as (bin, parameter)."""
    rows = _rows(channel.expectation, tuple(x.name for x in channel.axes), tuple(values), len(data.values))
    named = {**values, **cell_columns(*Bins.of(channel))}
    with np.errstate(all="ignore"):
        means = rows.values(named)
        scores = np.nan_to_num(rows.jacobian(named) / means[:, None], posinf=0.0, neginf=0.0)
    return means * (1.0 if channel.expectation.extended else data.total), scores


@lru_cache(maxsize=64)
def _simulated(expectation: Expectation, axes: tuple[str, ...]) -> list[tuple[Domain, Graph, Graph]]:
    """Each density that is normalised on a sample, with its share of a cell's events and its height."""
    terms = list(multiplied_out(expectation.mixture.terms()))
    counts = [term.weight * expectation.cell_share(term, axes) for term in terms]
    found = []
    for whole in dict.fromkeys(factor for term in terms for factor in term.factors):
        if isinstance(whole, Whole) and (domain := whole.domain).simulation is not None:
            own = total(count for count, term in zip(counts, terms, strict=True) if whole in term.factors)
            found.append((domain, Graph([own / total(counts)]), Graph([where(domain.region, domain.expression, 0)])))
    return found


def sample_effects(expectation: Expectation, bins: Bins, means: Floats, values: Values) -> Iterator[SampleEffect]:
    """For these expected counts. Per-event arguments are at the bins' centres, or else at typical or given `values`."""
    names, cells = tuple(x.name for x in bins.axes), cell_columns(*bins)
    ends = np.reshape(list(cells.values()), (len(names), 2, -1))
    centres = dict(zip(names, ends.mean(axis=1), strict=True))
    named = {x.name: typical(x) for x in (*expectation.observables, *expectation.conditional)} | dict(values)
    for domain, share, height in _simulated(expectation, names):
        assert domain.simulation is not None
        own = means * np.nan_to_num(table(share, named | centres | cells, len(means))[0], posinf=0.0, neginf=0.0)
        of_bins, of_events = _cells(expectation, domain, bins)
        given = {name: centres[name] for name in domain.given if name in centres}
        kinds = np.unique([*given.values(), np.zeros(len(means))], axis=1, return_inverse=True)[1].ravel()
        for rows in (np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)):
            at = named | {name: column[rows[0]] for name, column in given.items()} | domain.simulation.columns
            masses = domain.simulation.weights * np.nan_to_num(table(height, at, len(of_events))[0])
            yield SampleEffect(domain.simulation.key, *_factors(own, rows, of_bins, masses, of_events))


def _cells(expectation: Expectation, domain: Domain, bins: Bins) -> tuple[Indices, Indices]:
    """Along the axes that the sample has, the cell of each bin, and of each simulated event; -1 outside the fit."""
    assert domain.simulation is not None
    columns, size = domain.simulation.columns, len(domain.simulation.weights)
    places = np.indices([int(kept.sum()) for kept in bins.fitted]).reshape(len(bins.axes), -1)
    of_bins, of_events, inside = np.zeros(places.shape[1], np.intp), np.zeros(size, np.intp), np.ones(size, bool)
    for x, edges, kept, place in zip(*bins, places, strict=True):
        if x.name in domain.names:
            own = (kept.cumsum() - 1)[edges[1:-1].searchsorted(columns[x.name], "right")]
            of_bins, of_events = of_bins * kept.sum() + place, of_events * kept.sum() + own
    for name, intervals in expectation.ranges:
        inside &= within(columns[name], intervals) if name in domain.names else True
    return of_bins, np.where(inside, of_events, -1)


def _factors(counts: Floats, rows: Indices, of_bins: Indices, masses: Floats, of_events: Indices) -> tuple[Any, Any]:
    """A bin's count goes as the sum over its cell, divided by the total. Only these `rows` of bins take part."""
    from scipy import sparse

    size, inside = int(of_bins.max()) + 1, np.flatnonzero(of_events >= 0)
    cell, shares = of_events[inside], masses / masses.sum()
    sums = np.bincount(cell, shares[inside], size)[cell]
    of_cell = np.divide(shares[inside], sums, out=np.zeros(len(inside)), where=sums != 0)
    # Averaged over a per-event argument, the cells' shares are those of the counts, and not those at a typical value.
    expected = np.bincount(of_bins[rows], counts[rows], size)
    shares[inside] = of_cell * expected[cell] * (shares[inside].sum() / (expected.sum() or 1.0))
    by_cell = sparse.coo_array((counts[rows], (rows, of_bins[rows])), (len(counts), size))
    by_event = sparse.coo_array((of_cell, (cell, inside)), (size, len(masses)))
    by_total = sparse.coo_array(-by_cell.sum(axis=1).reshape(-1, 1))
    return sparse.hstack([by_cell, by_total], "csr"), sparse.vstack([by_event, sparse.coo_array(shares[None])], "csr")


def covariance_from_samples(effects: Sequence[SampleEffect]) -> Any:
    """That of the counts. Each simulated event's weight scatters by itself, as a Poisson count does."""
    pairs = ((first, second) for first in effects for second in effects if first.sample == second.sample)
    return sum((a.on_bins @ (a.of_events @ b.of_events.T) @ b.on_bins.T).toarray() for a, b in pairs)


class BinScatter:
    """The Asimov set and the toys of a histogram of sWeights, or of a channel that is normalised on a sample."""

    def __init__(self, channel: BinnedChannel, expected: Counts, values: Values) -> None:
        self._extended, self._observed = channel.expectation.extended, channel.data
        self._effects = list(sample_effects(channel.expectation, Bins.of(channel), expected.values, values))
        self.asimov = expected if self._observed.first_fit is None else self._weighted(expected.values)

    def _weighted(self, contents: Floats) -> Counts:
        """The background's variance is that in the data, and the signal's follows its contents."""
        observed = self._observed
        assert observed.first_fit is not None
        assert observed.variances is not None
        each = observed.first_fit.shares
        variances = np.maximum(observed.variances + each * (contents - observed.values), each * abs(contents) / 2)
        return Counts(contents, variances, first_fit=replace(observed.first_fit, remarks=()))

    def toy(self, random: np.random.Generator) -> Counts:
        """Its truth has a bootstrap of the sample, so it differs from that sample as nature does."""
        sizes = {effect.sample: effect.of_events.shape[1] for effect in self._effects}
        changes = {sample: random.standard_exponential(size) - 1 for sample, size in sizes.items()}
        moved = sum(effect.on_bins @ (effect.of_events @ changes[effect.sample]) for effect in self._effects)
        means, weight = (self.asimov.values + moved).clip(0), self._observed.typical_weight
        if self.asimov.first_fit is not None:
            return self._of_sweights(means, random)
        if self._extended:
            counts = random.poisson(means / (weight or 1.0))
        else:
            counts = random.multinomial(max(round(self._observed.total / (weight or 1.0)), 1), means / means.sum())
        return Counts(counts * (weight or 1.0), counts * weight**2 if weight and counts.any() else None)

    def _of_sweights(self, means: Floats, random: np.random.Generator) -> Counts:
        """Gaussian sums, and the first fit repeated to first order."""
        fit, variances = self.asimov.first_fit, self.asimov.variances
        assert fit is not None
        assert variances is not None
        noise = np.sqrt(variances) * random.standard_normal(len(means))
        along = fit.scores / np.where(variances > 0, variances, np.inf)
        rest = fit.unexplained(along @ fit.scores.T) @ random.standard_normal(len(fit.own))
        contents = means + noise + (fit.response[fit.own] @ along @ noise + rest) @ fit.slopes
        return replace(self.asimov, values=contents)
