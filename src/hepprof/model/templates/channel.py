"""Channels whose expectation is a sum of scaled and morphed histograms."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, compress, repeat
from operator import is_
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.formula.nodes import Formula
from hepprof.model.checks import checked_name, copy_with, refuse_repeats, settle, tuple_of
from hepprof.model.histograms import (
    Axis,
    Histogram,
    HistogramLike,
    as_histogram,
    bin_name,
    float_array,
    non_negative,
)
from hepprof.model.parameters import Nuisance, Parameter, parameters_in
from hepprof.model.parts import Channel
from hepprof.model.templates.bin_parameters import BinParameters, McStat, lay_out_bin_parameters
from hepprof.model.templates.mc_statistics import typical_weights
from hepprof.model.templates.quadratic import Quadratic
from hepprof.model.templates.samples import Sample, tables_of

DataErrors = Literal["poisson", "weighted"]


class _Variations(NamedTuple):
    """The parameters of a channel's `NormSys` and `HistoSys`, each once, and the terms of its `Quadratic`s."""

    declared: list[Parameter]
    implied: list[str]
    names: list[str]
    terms: list[Formula]


@dataclass(frozen=True, eq=False, init=False)
class TemplateChannel(Channel):
    """A binned channel: observed counts, and the samples that predict them.

    Args:
        name: The channel's name, unique in a model.
        data: The observed counts: numbers in any shape, or a histogram. Bins of several dimensions are numbered
            with the last axis running fastest.
        samples: The processes whose sum is the expectation.
        mc_stat: How the samples' variances enter. True gives Barlow and Beeston's Poisson terms, with parameters
            `staterror_NAME[i]`. "histfactory" is one Gaussian factor on each bin, of a fixed relative width.
            "scaled" is Combine's Gaussian shift, whose width follows the samples' scales; a list gives the
            parameters of that form, one or None for each bin. False ignores the variances.
        data_errors: Needed if the data have variances that are not their contents. "weighted" fits them as weighted
            events, by their effective counts; "poisson" ignores the variances, as pseudo-data ask for.
        edges: The bin edges of plain arrays, for plots.
        label: The title of the axis, for plots.

    Examples:
        >>> signal = hp.Sample("signal", [2, 8], scale=hp.Parameter("mu", 1.0))
        >>> top = hp.Sample("top", [50, 20], variances=[5, 2])
        >>> list(hp.Model([hp.TemplateChannel("sr", [55, 31], [signal, top])]).parameters)
        ['mu', 'staterror_sr[0]', 'staterror_sr[1]']
    """

    name: str
    data: Histogram
    samples: tuple[Sample, ...]
    axes: tuple[Axis, ...] | None
    mc_stat: McStat
    data_errors: DataErrors | None
    bin_parameters: BinParameters
    counts_per_unit: Floats  # by bin: the effective count of a unit of yield; 1 unless the data are weighted

    def __init__(
        self,
        name: str,
        data: HistogramLike,
        samples: Sequence[Sample],
        *,
        mc_stat: McStat = True,
        data_errors: DataErrors | None = None,
        edges: HistogramLike | None = None,
        label: str | None = None,
    ) -> None:
        owner = f"channel {checked_name(name, 'channel')!r}"
        samples = tuple_of(samples, Sample, f"the samples of {owner}")
        if not samples:
            raise ModelError(f"{owner} has no samples")
        refuse_repeats((sample.name for sample in samples), "sample", owner)
        settle(self, name=name, samples=samples, data=_counts(data, owner), mc_stat=mc_stat, data_errors=data_errors)
        axes = _common_axes(self._histograms(), owner)
        if edges is not None or (label is not None and axes is None):
            axes = (_axis_from(edges, self.data.values, owner),)
        if axes is not None and label is not None:
            axes = (replace(axes[0], label=label), *axes[1:])
        settle(self, counts_per_unit=_counts_per_unit(self.data, data_errors, owner))
        settle(self, axes=axes, bin_parameters=lay_out_bin_parameters(name, samples, mc_stat))

    @property
    def counts(self) -> Floats:
        """The observed counts, flat."""
        return self.data.values.reshape(-1)

    def sample_parameter_names(self) -> set[str]:
        """The names of the parameters that act on whole samples or through formulas, not directly on single bins."""
        return {p.name for p in parameters_in(self.scales())}.union(self._variations.names)

    def parameter_names(self) -> set[str]:
        """The names of all its parameters."""
        return self.sample_parameter_names().union(p.name for p in self._per_bin_parameters())

    def declared_parameters(self) -> Iterable[Parameter]:
        """The parameter objects in its scales, systematics and per-bin modifiers."""
        return [*parameters_in(self.scales()), *self._variations.declared, *self._per_bin_parameters()]

    def implied_parameters(self) -> Iterable[Parameter]:
        """A unit Gaussian parameter for each systematic that is given by name."""
        return map(_implied_nuisance, self._variations.implied)

    def scales(self) -> Iterable[Formula]:
        """The formulas that multiply samples or their bins."""
        return [*(sample.scale for sample in self.samples), *self.bin_parameters.formulas, *self._variations.terms]

    def with_data(self, data: HistogramLike) -> Self:
        """A copy with other observed counts. Plain numbers in place of weighted data keep each bin's weight."""
        owner, per_unit = f"channel {self.name!r}", self.counts_per_unit
        counts = _counts(data, owner)
        if counts.axes is None and counts.values.shape == self.counts.shape != self.data.values.shape:
            counts = Histogram(counts.values.reshape(self.data.values.shape))
        _common_axes([("the data", replace(self.data, axes=self.axes)), ("the new data", counts)], owner)
        if counts.variances is not None:
            per_unit = _counts_per_unit(counts, self.data_errors, owner)
        elif self.data_errors == "weighted":
            counts = replace(counts, variances=counts.values / per_unit.reshape(counts.values.shape))
        return copy_with(self, data=counts, counts_per_unit=per_unit)

    def __getstate__(self) -> dict[str, Any]:
        """Copies may get other samples, so they leave out what was gathered from these."""
        return {name: value for name, value in vars(self).items() if name != "_variations"}

    @cached_property
    def _variations(self) -> _Variations:
        listed = [tables_of(sample) for sample in self.samples]
        names = list(chain.from_iterable(table.names for tables in listed for table in tables[:2]))
        given = list(chain.from_iterable(table.parameters for tables in listed for table in tables[:2]))
        declared = [p for p in dict(zip(map(id, given), given, strict=True)).values() if p is not None]
        implied = sorted(set(compress(names, map(is_, given, repeat(None)))))
        terms = [t for tables in listed for item in tables.others if type(item) is Quadratic for t in item.terms()]
        return _Variations(declared, implied, [*(parameter.name for parameter in declared), *implied], terms)

    def _per_bin_parameters(self) -> list[Parameter]:
        return [parameter for parameter in chain(*self.bin_parameters.lists()) if parameter is not None]

    def _histograms(self) -> Iterator[tuple[str, Histogram]]:
        yield "the data", self.data
        for sample in self.samples:
            yield from sample.histograms()


_implied_nuisance = lru_cache(maxsize=65536)(Nuisance)


def _counts(data: HistogramLike, owner: str) -> Histogram:
    counts = as_histogram(data, f"the data of {owner}")
    if counts.first_fit is not None:
        raise ModelError(
            f"the data of {owner} are sums of sWeights, and a template channel cannot take the errors of their fit; "
            "use a BinnedChannel whose shapes are hp.shapes.Histogram, or a PointsChannel"
        )
    non_negative(counts.values, f"the data of {owner}")
    return counts


def _counts_per_unit(data: Histogram, errors: DataErrors | None, owner: str) -> Floats:
    """One over the weight of each bin's events (Bohm and Zech's scaled Poisson distribution)."""
    if errors is not None:
        check_choice("data_errors", errors, ("poisson", "weighted"))
    counts = data.values.reshape(-1)
    variances = np.zeros(len(counts)) if data.variances is None else data.variances.reshape(-1) * (counts > 0)
    if errors == "weighted" and counts.any():
        if not variances.any():
            raise ModelError(f"the data of {owner} are said to be weighted, but have no variances; give a histogram")
        return 1 / typical_weights(counts, variances)
    for i in np.flatnonzero(abs(variances - counts) > 1e-3 * counts).tolist() if variances.any() and not errors else ():
        raise ModelError(
            f"the data of {owner} are not plain counts: {bin_name(i, data.values.shape)} holds {counts[i]:g} with a "
            f"variance of {variances[i]:g}. Set data_errors to 'weighted' if they are weighted events, or to "
            "'poisson' if they are pseudo-data made from MC"
        )
    return np.ones(len(counts))


def _common_axes(histograms: Iterable[tuple[str, Histogram]], owner: str) -> tuple[Axis, ...] | None:
    """The binning that all the histograms share."""
    (first_name, first), *others = histograms
    axes_name, axes = first_name, first.axes
    for name, histogram in others:
        if histogram.values.shape != first.values.shape:
            sizes = ["x".join(map(str, item.values.shape)) for item in (histogram, first)]
            raise ModelError(f"{owner}: {name} has {sizes[0]} bins, but {first_name} has {sizes[1]}")
        if axes is None:
            axes_name, axes = name, histogram.axes
        elif histogram.axes is not None and not all(map(Axis.matches, axes, histogram.axes)):
            raise ModelError(f"{owner}: {name} has other bin edges than {axes_name}")
    return axes


def _axis_from(edges: HistogramLike | None, counts: Floats, owner: str) -> Axis:
    values = np.arange(counts.size + 1.0) if edges is None else float_array(edges, f"the edges of {owner}")
    if counts.ndim != 1 or values.shape != (counts.size + 1,) or (np.diff(values) <= 0).any():
        raise ModelError(f"the edges of {owner} must be {counts.size + 1} increasing numbers, for one dimension")
    return Axis(values)
