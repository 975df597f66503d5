"""Channels of shapes and their data, in the plane of two observables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.inference.fits.fit import FitResult
from hepprof.inference.result import Result
from hepprof.inference.yields.binning import MAX_BINS, common_edges, effective_events, pulls_of
from hepprof.inference.yields.slices import Values, chosen_channels, named_values, refuse_revealing, slices_of
from hepprof.model.checks import tuple_of
from hepprof.model.model import Model, checked_model
from hepprof.model.shapes.curves import Intervals
from hepprof.tables import Table, number

_LISTED = 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Projection2D(Result):
    """Data and expected events in bins of two observables. The arrays have a row for each bin of the first.

    Attributes:
        channel: The channel's name; for a sum, the names joined by " + ".
        observables: The names of the two observables.
        labels: Their titles, for plots.
        units: Their units, or "".
        post_fit: Whether the values come from a fit.
        asimov: Whether the data are Asimov data.
        edges: The bin edges of each.
        data: The observed events; NaN where they are not fitted, or the channel is blind.
        variances: The variances of `data`.
        total: The expected events.
        pulls: The signed root of the Poisson deviance; for weighted events, the residual over its error. It is NaN
            where no event is either expected or seen.
    """

    channel: str
    observables: tuple[str, ...]
    labels: tuple[str, ...]
    units: tuple[str, ...]
    post_fit: bool
    asimov: bool
    edges: tuple[Floats, ...]
    data: Floats
    variances: Floats
    total: Floats
    pulls: Floats

    def table(self) -> Table:
        """The bins with the largest pulls."""
        sizes, rows = np.nan_to_num(abs(self.pulls), nan=-1.0), []
        for flat in np.argsort(-sizes, axis=None)[: min(_LISTED, np.count_nonzero(sizes >= 0))]:
            place = np.unravel_index(flat, sizes.shape)
            ends = [f"[{edges[index]:g}, {edges[index + 1]:g}]" for edges, index in zip(self.edges, place, strict=True)]
            data, total, pull = (float(own.flat[flat]) for own in (self.data, self.total, self.pulls))
            rows.append([*ends, number(data, 6), number(total, 6), f"{pull:+.2f}"])
        title = f"{'Post' if self.post_fit else 'Pre'}-fit projection of {self.channel!r}: the largest pulls"
        return self._table(title, [*self.observables, "data", "expected", "pull"], rows)


def project2d(
    model: Model,
    values: Values = None,
    channel: str | Sequence[str] | None = None,
    observables: Sequence[str] | None = None,
    *,
    bins: Any = None,
    ranges: Mapping[str, Intervals] | None = None,
    blind: bool | None = None,
) -> Projection2D:
    """Project channels of shapes onto two observables, for a map of the pulls.

    Args:
        model: The model.
        values: A fit, or parameter values by name. By default the start values.
        channel: The channel's name; not needed if there is only one. A list or a pattern gives the sum of channels.
        observables: The two observables; not needed if there are only two.
        bins: The number of bins along each axis; or a pair, with a number or edges for each.
        ranges: Narrower ranges for other observables, by name.
        blind: Whether to leave the data out; by default only if the channel is masked.

    Returns:
        The data, the expectation and the pulls.
    """
    parts, named = chosen_channels(checked_model(model), channel), named_values(model, values)
    pair: Any = parts[0].axes if observables is None else tuple_of(observables, object, "the observables")
    if len(pair) != 2:
        raise ModelError(f"name two observables out of {[x.name for x in parts[0].axes]}")
    wanted = [bins] * 2 if bins is None or np.isscalar(bins) else tuple_of(bins, object, "the bins")
    if len(wanted) != 2:
        raise ModelError("bins must be one number, or a pair with a number or a list of edges for each observable")
    slices, usual = slices_of(model, parts, pair, ranges, named, blind), math.sqrt(effective_events(parts) / 20)
    axes = slices[0].axes
    edges = [common_edges(parts, x, own, int(np.clip(usual, 4, 40))) for x, own in zip(axes, wanted, strict=True)]
    if math.prod(len(own) - 1 for own in edges) > 10 * MAX_BINS:
        raise ModelError(f"a projection on two observables can have at most {10 * MAX_BINS:,} bins")
    refuse_revealing(model, slices, edges)
    data, variances = np.sum([one.data(edges) for one in slices], axis=0)
    total = np.sum([one.counts(named, edges).sum(axis=0) for one in slices], axis=0)
    weights = [part.data.typical_weight or 1.0 for part in parts]
    pulls = pulls_of(data, variances, total, None if set(weights) == {1.0} else float(np.mean(weights)))
    return Projection2D(
        channel=" + ".join(part.name for part in parts),
        observables=tuple(x.name for x in axes),
        labels=tuple(x.label or x.name for x in axes),
        units=tuple(x.unit or "" for x in axes),
        post_fit=isinstance(values, FitResult),
        asimov=model.is_asimov,
        edges=tuple(edges),
        data=data,
        variances=variances,
        total=total,
        pulls=np.where((data == 0) & (total <= 0), np.nan, pulls),
        warnings=values.warnings if isinstance(values, FitResult) else (),
    )
