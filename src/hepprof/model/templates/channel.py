"""Channels whose expectation is a sum of scaled and morphed histograms."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, Self

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.nodes import Formula
from hepprof.model.checks import checked_name, copy_with, refuse_repeats, settle, tuple_of
from hepprof.model.parameters import Nuisance, Parameter, parameters_in
from hepprof.model.parts import Channel
from hepprof.model.templates.bin_parameters import BinParameters, McStat, diluting_samples, lay_out_bin_parameters
from hepprof.model.templates.histograms import Axis, Histogram, HistogramLike, as_histogram, float_array, non_negative
from hepprof.model.templates.modifiers import Variation
from hepprof.model.templates.samples import Sample


@dataclass(frozen=True, eq=False, init=False)
class TemplateChannel(Channel):
    """Observed counts, and the samples that predict them.

    Where samples have variances, each bin gets one parameter `staterror_NAME[i]` for their sum
    (Barlow-Beeston lite). `mc_stat=True` is HistFactory's form, a factor on the bin with a fixed relative
    width. `"scaled"` is Combine's, a shift whose width follows each sample's current scale; a list gives
    the parameters of that form, one or None per bin. `False` switches them off.

    `edges` and `label` give the axis of plain arrays, for plots. Bins of several dimensions are numbered
    with the last axis running fastest.
    """

    name: str
    data: Histogram
    samples: tuple[Sample, ...]
    axes: tuple[Axis, ...] | None
    mc_stat: McStat
    data_errors: Literal["poisson", "weighted"] | None
    bin_parameters: BinParameters

    def __init__(
        self,
        name: str,
        data: HistogramLike,
        samples: Sequence[Sample],
        *,
        mc_stat: McStat = True,
        data_errors: Literal["poisson", "weighted"] | None = None,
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
        settle(self, axes=axes, bin_parameters=lay_out_bin_parameters(name, samples, mc_stat))

    @property
    def counts(self) -> Floats:
        """The observed counts, flat."""
        return self.data.values.reshape(-1)

    def sample_parameter_names(self) -> set[str]:
        """The parameters that act on whole samples, not on single bins."""
        scales = parameters_in(sample.scale for sample in self.samples)
        modifiers = (modifier for sample in self.samples for modifier in sample.systematics)
        return {p.name for p in scales} | {item.name for item in modifiers if isinstance(item, Variation)}

    def declared_parameters(self) -> Iterable[Parameter]:
        yield from parameters_in(sample.scale for sample in self.samples)
        for sample in self.samples:
            for modifier in sample.systematics:
                if isinstance(modifier, Variation) and modifier.parameter is not None:
                    yield modifier.parameter
        for per_bin in self.bin_parameters.lists():
            yield from (parameter for parameter in per_bin if parameter is not None)

    def for_poi(self, poi: str, settled: Collection[str]) -> Self:
        laid_out = self.bin_parameters
        if not (signals := diluting_samples(self.samples, laid_out, poi)):
            return self
        if any(
            parameter.name in settled for per_bin in laid_out.lists() for parameter in per_bin if parameter is not None
        ):
            return self
        samples = tuple(copy_with(s, mc_stat="separate") if s.name in signals else s for s in self.samples)
        return copy_with(self, samples=samples, bin_parameters=lay_out_bin_parameters(self.name, samples, True))

    def scales(self) -> Iterable[Formula]:
        return [sample.scale for sample in self.samples]

    def implied_parameters(self) -> Iterable[Parameter]:
        names = {
            modifier.name
            for sample in self.samples
            for modifier in sample.systematics
            if isinstance(modifier, Variation) and modifier.parameter is None
        }
        return map(_implied_nuisance, sorted(names))

    def with_data(self, data: HistogramLike) -> Self:
        owner = f"channel {self.name!r}"
        counts = _counts(data, owner)
        if counts.axes is None and counts.values.shape == self.counts.shape:
            counts = Histogram(counts.values.reshape(self.data.values.shape))
        _common_axes([("the data", replace(self.data, axes=self.axes)), ("the new data", counts)], owner)
        return copy_with(self, data=counts)

    def _histograms(self) -> Iterator[tuple[str, Histogram]]:
        yield "the data", self.data
        for sample in self.samples:
            yield from sample.histograms()


_implied_nuisance = lru_cache(maxsize=4096)(Nuisance)


def _counts(data: HistogramLike, owner: str) -> Histogram:
    counts = as_histogram(data, f"the data of {owner}")
    non_negative(counts.values, f"the data of {owner}")
    return counts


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
