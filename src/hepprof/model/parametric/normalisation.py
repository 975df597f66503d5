"""What the points on which shapes are normalised do to a fit: a grid's bias, and a simulation's statistical error."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.compile.program import Program
from hepprof.formula.cubature.rule import Named, Rule, at_rows, table
from hepprof.formula.derivatives import tangents
from hepprof.formula.functions import log, where
from hepprof.formula.nodes import Formula, symbols
from hepprof.model.parameters import parameters_in
from hepprof.model.parametric.bin_errors import Bins, means_and_scores, sample_effects
from hepprof.model.parametric.channel import BinnedChannel, Expectation, Shaped
from hepprof.model.parametric.envelope import with_choices
from hepprof.model.parametric.events import Events
from hepprof.model.shapes.density import ZERO, Density, total
from hepprof.model.shapes.domains.domain import Domain
from hepprof.model.shapes.domains.options import MOST_REFINED
from hepprof.model.shapes.joint.chain import Whole
from hepprof.model.shapes.marginals import multiplied_out, term_marginal
from hepprof.model.shapes.sampling import within

_TOLERATED_SHIFT = 0.05  # in standard errors
_GROUPS = 16  # of events, by their per-event arguments


@lru_cache(maxsize=1024)
def on_points(expectation: Expectation) -> list[Whole]:
    """The densities in a channel that are normalised on a grid or a simulation."""
    factors = (factor for term in multiplied_out(expectation.mixture.terms()) for factor in term.factors)
    return [factor for factor in dict.fromkeys(factors) if isinstance(factor, Whole)]


class _Slopes:
    """Formulas with their derivatives by all their parameters."""

    def __init__(self, formulas: Sequence[Formula]) -> None:
        self.names = list(dict.fromkeys(parameter.name for parameter in parameters_in(formulas)))
        rows = zip(formulas, tangents(formulas, self.names), strict=True)
        self._graph = Graph([entry for f, found in rows for entry in (f, *(found.get(n, ZERO) for n in self.names))])

    def __call__(self, named: Named, size: int = 1) -> Floats:
        """By (formula, value and then each derivative, row); 0 where undefined."""
        found = table(self._graph, named, size).reshape(-1, 1 + len(self.names), size)
        return np.nan_to_num(found, nan=0.0, posinf=0.0, neginf=0.0)


@lru_cache(maxsize=64)
def _heights(domain: Domain) -> _Slopes:
    return _Slopes([where(domain.region, domain.expression, 0)])


def _shares(masses: Floats) -> Floats:
    """The first row over its sum, and the derivatives of that."""
    sums = masses.sum(axis=1, keepdims=True)
    shares = masses / sums[0]
    shares[1:] -= shares[0] * sums[1:] / sums[0]
    return np.asarray(shares)


def remarks_on_points(channel: Shaped, values: Mapping[str, float], data: Any) -> Iterator[tuple[str, str]]:
    """(code, message) for what a reader of a fit that ended at these values should know."""
    events, owner = data.total / (data.typical_weight or 1.0), f"channel {channel.name!r}"
    for domain in (whole.domain for whole in on_points(channel.expectation)):
        if domain.simulation is not None:
            continue
        if (shift := _grid_shift(domain, {**values, **domain.given}, events)) > _TOLERATED_SHIFT:
            cure = f"give its shape refine={domain.refine + 1}" if domain.refine < MOST_REFINED else "smooth its shape"
            yield (
                "coarse_grid",
                f"{owner}: a finer grid over {domain.names} could move the parameters by {shift:.2g} of their errors; "
                f"{cure}, or start the fit nearer to its result",
            )


@lru_cache(maxsize=64)
def _relative_error(domain: Domain) -> tuple[Program, list[str]]:
    """With the names of its inputs."""
    formulas = [domain.whole.error / domain.whole.value]
    return Program(formulas, names := list(dict.fromkeys(symbol.name for symbol in symbols(formulas)))), names


@lru_cache(maxsize=64)
def _change(domain: Domain) -> tuple[Domain, _Slopes]:
    finer = replace(domain, refine=domain.refine + 1)
    return finer, _Slopes([log(finer.whole.value) - log(domain.whole.value)])


def _grid_shift(domain: Domain, named: Named, events: float) -> float:
    """By how many standard errors a finer grid would move the fit if all the events were of this density."""
    error, names = _relative_error(domain)
    if not error(np.array([named[name] for name in names]))[0] * math.sqrt(events) > _TOLERATED_SHIFT / 5:
        return 0.0
    (finer, change), heights = _change(domain), _heights(domain)
    rule: Rule = finer.points(named)
    shares = _shares(rule.weights * heights({**named, **rule.columns}, len(rule.rows))[0])
    shares, moved = shares[:, shares[0] > 0], change(named)[0, :, 0]
    information = (shares[1:] / shares[0]) @ shares[1:].T
    scale = 1 / np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), np.inf))
    by_name = dict(zip(change.names, moved[1:], strict=True))
    slopes = scale * np.array([by_name.get(name, 0.0) for name in heights.names])
    inverse = np.linalg.pinv(information * scale * scale[:, None], 1e-8, hermitian=True)
    return math.sqrt(events * (moved[0] ** 2 + max(slopes @ inverse @ slopes, 0.0)))


@lru_cache(maxsize=64)
def _weights(expectation: Expectation, whole: Whole) -> tuple[_Slopes, _Slopes]:
    """The share of an event that belongs to a density, and its events in the fitted ranges.

    Those are per observed event if the channel is not extended.
    """
    terms = list(multiplied_out(expectation.mixture.terms()))
    own = [whole in term.factors for term in terms]
    values = [term.weight * reduce(Density.times, (f.density() for f in term.factors)).value for term in terms]
    counts = [term.weight * term_marginal(term, expectation.region) for term in terms]
    share = total([1] if all(own) else [v / total(values) for v, is_own in zip(values, own, strict=True) if is_own])
    count = total(count for count, is_own in zip(counts, own, strict=True) if is_own)
    return _Slopes([share]), _Slopes([count if expectation.extended else count / total(counts)])


def simulation_covariance(parts: Iterable[tuple[Shaped, Any, float]], values: Mapping[str, float]) -> Floats:
    """What simulated samples add to the covariance of the gradient of -ln L, over the parameters of `values`.

    A part is a channel, its data, and the factor on its -ln L. Each simulated event's weight scatters
    by itself, as a Poisson count does, and pulls on all the channels that use it.
    """
    position, pulls = {name: index for index, name in enumerate(values)}, dict[bytes, dict[str, Any]]()
    for channel, data, factor in parts:
        for sample, name, pull in _all_pulls(with_choices(channel, values), data, values):
            own = pulls.setdefault(sample, {})
            own[name] = own.get(name, 0.0) + factor * pull
    covariance = np.zeros((len(position), len(position)))
    for own in filter(None, pulls.values()):
        places, matrix = [position[name] for name in own], np.array(list(own.values()))
        covariance[np.ix_(places, places)] += matrix @ matrix.T
    return covariance


def _all_pulls(channel: Shaped, data: Any, values: Mapping[str, float]) -> Iterator[tuple[bytes, str, Floats]]:
    """By sample and parameter, how the gradient follows the logarithm of each simulated event's weight."""
    expectation = channel.expectation
    if isinstance(channel, BinnedChannel):
        if expectation.is_simulated:
            own = {name: values[name] for name in sorted(channel.parameter_names())}
            means, scores = means_and_scores(channel, data, own)
            for sample, on_bins, of_events in sample_effects(expectation, Bins.of(channel), means, own):
                yield from ((sample, *pair) for pair in zip(own, scores.T @ on_bins @ of_events, strict=True))
        return
    for whole in on_points(expectation):
        if (simulation := whole.domain.simulation) is not None:
            for rows in _groups(data, whole.domain):
                yield from ((simulation.key, *pair) for pair in _pulls(expectation, whole, data, rows, values))


def _groups(events: Events, domain: Domain) -> list[Any]:
    """Sets of rows whose per-event arguments are equal, or else near to each other."""
    if not domain.given or not len(events):
        return [slice(None)] * bool(len(events))
    kinds = np.unique([events.columns[name] for name in domain.given], axis=1, return_inverse=True)[1].ravel()
    if kinds.max() < _GROUPS:
        return [np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)]
    return list(np.array_split(kinds.argsort(), _GROUPS))


def _pulls(
    expectation: Expectation, whole: Whole, events: Events, rows: Any, values: Mapping[str, float]
) -> Iterator[tuple[str, Floats]]:
    """By parameter, how the gradient follows the logarithm of each simulated event's weight.

    -ln L follows it by n p + e (q - p). Here n and e are the density's observed and expected events, and p and q are
    the simulated event's shares of the density: in the whole ranges, and in the fitted ones.
    """
    domain, simulation = whole.domain, whole.domain.simulation
    assert simulation is not None
    columns, (share, count), heights = at_rows(events.columns, rows), _weights(expectation, whole), _heights(domain)
    size = len(columns[domain.names[0]])
    weights = np.ones(size) if events.weights is None else events.weights[rows]
    named = {**values, **{name: column[size // 2] for name, column in columns.items()}}
    masses = simulation.weights * heights(named | simulation.columns, len(simulation.weights))[0]
    shares = _shares(masses)
    products = [(share.names, share({**values, **columns}, size)[0] @ weights, shares)]
    if cuts := [within(simulation.columns[name], ends) for name, ends in expectation.ranges if name in domain.names]:
        expected = count({**values, **columns}, size)[0] @ weights / (events.total if expectation.extended else 1.0)
        products.append((count.names, expected, _shares(masses * np.all(cuts, axis=0)) - shares))
    for names, number, own in products:
        yield from zip(heights.names, number[0] * own[1:], strict=True)
        yield from ((name, slope * own[0]) for name, slope in zip(names, number[1:], strict=True))
