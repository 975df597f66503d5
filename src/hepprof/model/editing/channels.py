"""Template channels with other samples or bins, in their own form of MC statistics."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.compile.program import Program
from hepprof.formula.nodes import as_formula
from hepprof.model.checks import copy_with
from hepprof.model.constraints import Gaussian, Poisson
from hepprof.model.editing.variations import sides_of
from hepprof.model.hidden import is_withheld
from hepprof.model.histograms import Axis, Histogram, float_array
from hepprof.model.parameters import Parameter, parameters_in
from hepprof.model.templates.bin_parameters import BinParameters, lay_out_bin_parameters
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.modifiers import BinFactors, BinShifts, HistoSys, Modifier, NormSys, ShapeSys, Variation
from hepprof.model.templates.quadratic import Quadratic
from hepprof.model.templates.samples import Sample

_COMBINES_OWN = "autoMCStats"  # the modifiers of a card's processes in bins that are too sparse to be pooled


def with_samples(channel: TemplateChannel, samples: Sequence[Sample], *, new_bins: bool) -> TemplateChannel:
    """With `new_bins`, the parameters of single bins are derived from the samples again."""
    if not samples:
        raise ModelError(f"channel {channel.name!r} would have no sample left; mask it instead")
    if not new_bins:
        return copy_with(channel, samples=tuple(samples))
    if type(channel.bin_parameters) is not BinParameters:
        raise ModelError(f"channel {channel.name!r} has a blind window; make this edit first, and then blind it")
    laid_out = lay_out_bin_parameters(channel.name, samples, channel.mc_stat)
    return copy_with(channel, samples=tuple(samples), bin_parameters=laid_out)


def with_systematics(sample: Sample, systematics: Sequence[Modifier]) -> Sample:
    return Sample(
        sample.name,
        sample.histogram,
        scale=sample.scale,
        systematics=systematics,
        mc_stat=sample.mc_stat,
        morphing=sample.morphing,
    )


def all_pooled(channel: TemplateChannel) -> TemplateChannel:
    """A card's channel with Combine's pooled parameter in every bin, which is all that new samples or bins allow."""
    if not isinstance(channel.mc_stat, list | tuple):
        return channel
    samples = [
        copy_with(s, systematics=tuple(m for m in s.systematics if m.name != _COMBINES_OWN)) for s in channel.samples
    ]
    has_parameters = channel.parameter_names() != channel.sample_parameter_names()
    return with_samples(copy_with(channel, mc_stat="scaled" if has_parameters else False), samples, new_bins=True)


def rebinned(
    channel: TemplateChannel, bins: int | Sequence[float], settings: Mapping[str, Parameter]
) -> TemplateChannel:
    if is_withheld(channel) or channel.data.values.ndim != 1:
        raise ModelError(f"channel {channel.name!r} cannot be rebinned: it is blind, or has several dimensions")
    channel = all_pooled(with_samples(channel, channel.samples, new_bins=True))
    axis = channel.axes[0] if channel.axes else Axis(np.arange(channel.counts.size + 1.0))
    kept = _kept_edges(channel.name, axis.edges, bins)

    def summed(values: Floats) -> Floats:
        return float_array(np.add.reduceat(values, kept[:-1]), channel.name)

    def histogram(old: Histogram) -> Histogram:
        return Histogram(
            summed(old.values), None if old.variances is None else summed(old.variances), None, old.outside
        )

    factors: dict[str, BinFactors] = {}

    def modifier(item: Modifier, nominal: Floats) -> Modifier:
        if isinstance(item, Quadratic) or (isinstance(item, BinFactors) and _has_formulas(item)):
            return _averaged(item, nominal, kept)
        if isinstance(item, HistoSys):
            return copy_with(item, up=item.up and histogram(item.up), down=item.down and histogram(item.down))
        if isinstance(item, ShapeSys):
            return ShapeSys(item.name, np.sqrt(summed(item.errors**2)))
        if isinstance(item, BinFactors | BinShifts) and item.name not in factors:
            yields = sum(
                s.nominal
                for s in channel.samples
                if any(m.name == item.name and type(m) is type(item) for m in s.systematics)
            )
            factors[item.name] = BinFactors(item.name, list(_joined_factors(item, np.asarray(yields), kept, settings)))
        return factors[item.name] if isinstance(item, BinFactors) else item

    samples = [
        copy_with(s, histogram=histogram(s.histogram), systematics=tuple(modifier(m, s.nominal) for m in s.systematics))
        for s in channel.samples
    ]
    data = replace(histogram(channel.data), axes=(Axis(axis.edges[kept], axis.label),))
    return TemplateChannel(channel.name, data, samples, mc_stat=channel.mc_stat, data_errors=channel.data_errors)


def _has_formulas(item: BinFactors) -> bool:
    """Whether its entries are functions, such as `scale=[...]`, and not parameters that belong to their bins."""
    return item.name == "scale" or not all(isinstance(entry, Parameter | None) for entry in item.parameters)


def _averaged(item: Quadratic | BinFactors, nominal: Floats, kept: Sequence[int]) -> Modifier:
    """A factor on each joined bin: the mean of those on its parts, weighted by their yields."""
    weights = np.zeros((len(kept) - 1, len(nominal)))
    for row, (start, stop) in zip(weights, pairwise(kept), strict=True):
        if (own := nominal[start:stop]).any() and not own.sum():
            raise ModelError(f"bins {start} to {stop - 1} of a sample cancel, so {item.name!r} cannot scale their sum")
        row[start:stop] = own / (own.sum() or 1.0)
    if isinstance(item, Quadratic):
        second = None if item.quadratic is None else np.tensordot(weights, item.quadratic, 1)
        return Quadratic(item.coefficients, weights @ item.linear, second)
    entries = [as_formula(1 if entry is None else entry) for entry in item.parameters]
    weights = weights if item.unit is None else weights * item.unit
    return BinFactors(
        item.name, [sum((row[i] * entries[i] for i in row.nonzero()[0]), as_formula(0)) for row in weights]
    )


def _kept_edges(channel: str, edges: Floats, bins: int | Sequence[float]) -> list[int]:
    size = len(edges) - 1
    if isinstance(bins, int | np.integer):
        if bins < 1 or size % bins:
            raise ModelError(f"the {size} bins of channel {channel!r} cannot be joined in groups of {bins}")
        return list(range(0, size + 1, bins))
    wanted = float_array(bins, "the new edges")
    kept = abs(edges - wanted[:, None]).argmin(axis=1)
    is_subset = np.allclose(edges[kept], wanted, rtol=1e-6, atol=1e-6 * np.diff(edges).min())
    if not (is_subset and kept[0] == 0 and kept[-1] == size and (np.diff(kept) > 0).all()):
        shown = ", ".join(f"{edge:g}" for edge in edges[:30])
        raise ModelError(
            f"the new edges of channel {channel!r} must rise and be among its own, with both ends: {shown}"
        )
    return [int(index) for index in kept]


def _joined_factors(
    item: BinFactors | BinShifts, yields: Floats, kept: Sequence[int], settings: Mapping[str, Parameter]
) -> Iterator[Parameter | None]:
    """Free factors stay free, and the errors of constrained ones add in quadrature."""
    if isinstance(item, BinShifts) or item.unit is not None:
        raise ModelError(f"the factors or shifts {item.name!r} on single bins cannot be joined")
    for index, (start, stop) in enumerate(pairwise(kept)):
        own = [
            (settings[p.name], y)
            for p, y in zip(item.parameters[start:stop], yields[start:stop], strict=True)
            if isinstance(p, Parameter)
        ]
        floating, total = [(p, y) for p, y in own if not p.fixed], yields[start:stop].sum()
        if any(p.value != 1 for p, _ in own if p.fixed):
            raise ModelError(f"the factors {item.name!r} are fixed at different values, so they cannot be joined")
        error = math.hypot(*(y * p.constraint.width for p, y in floating if p.constraint))
        if not floating or (floating[0][0].constraint and not (error > 0 and total > 0)):
            yield None
            continue
        first = replace(floating[0][0], name=f"{floating[0][0].name.rpartition('[')[0] or item.name}[{index}]")
        if first.constraint is not None:
            count = (total / error) ** 2
            constraint = (
                Poisson(count, count) if isinstance(first.constraint, Poisson) else Gaussian(1.0, error / total)
            )
            first = replace(first, value=1.0, bounds=(0, None), constraint=constraint)
        yield first


def merged(name: str, samples: Sequence[Sample]) -> Sample:
    """The sum of samples with one scale. A variation that differs among them is exact at 0 and ±1."""
    for sample in samples:
        if any(
            isinstance(m, Quadratic) or (isinstance(m, BinFactors) and _has_formulas(m)) for m in sample.systematics
        ):
            raise ModelError(
                f"sample {sample.name!r} is quadratic or has a formula for each bin, so it cannot be merged"
            )
    first = samples[0]
    per_bin = [[m for m in s.systematics if not isinstance(m, Variation)] for s in samples]
    settings = [
        ([(type(m), m.name) for m in own], s.mc_stat, s.morphing.logarithmic)
        for s, own in zip(samples, per_bin, strict=True)
    ]
    symbols = sorted({p.name for p in parameters_in(s.scale for s in samples)})
    scales = Program([s.scale for s in samples], symbols)(np.random.default_rng(0).uniform(0.5, 1.5, (len(symbols), 4)))
    for sample, own, scale in zip(samples, settings, scales, strict=True):
        is_own = any(isinstance(m, ShapeSys) for m in sample.systematics)
        if own != settings[0] or is_own or not np.allclose(scale, scales[0], rtol=1e-12, atol=0):
            raise ModelError(
                f"{first.name!r} and {sample.name!r} cannot be merged: their scales or per-bin factors differ"
            )
    nominal, shape = np.sum([s.nominal for s in samples], axis=0), first.histogram.values.shape
    variances = [s.histogram.variances for s in samples if s.histogram.variances is not None]
    histogram = replace(
        first.histogram,
        values=float_array(nominal.reshape(shape), name),
        variances=np.sum(variances, axis=0) if variances else None,
    )
    morphed = [s.morphing for s in samples if any(isinstance(m, HistoSys) for m in s.systematics)]
    names = dict.fromkeys(m.name for s in samples for m in s.systematics if isinstance(m, Variation))
    variations = [item for systematic in names for item in _merged_variation(systematic, samples, nominal)]
    whole = copy_with(first, name=name, histogram=histogram, morphing=(*morphed, first.morphing)[0])
    return with_systematics(whole, [*variations, *per_bin[0]])


def _merged_variation(name: str, samples: Sequence[Sample], nominal: Floats) -> Iterator[Variation]:
    own = [[m for m in s.systematics if isinstance(m, Variation) and m.name == name] for s in samples]
    items = [item for listed in own for item in listed]
    norms = [item for item in items if isinstance(item, NormSys)]
    if len(norms) == len(items) == len(samples) and len({(n.up, n.down, n.interpolation) for n in norms}) == 1:
        yield norms[0]
        return
    sides = np.zeros((2, nominal.size))
    for sample, listed in zip(samples, own, strict=True):
        shape = next((sides_of(sample, m) for m in listed if isinstance(m, HistoSys)), (sample.nominal,) * 2)
        factors = next(([[m.up], [m.down]] for m in listed if isinstance(m, NormSys)), [[1.0]] * 2)
        sides += np.array(shape) * factors
    parameter, totals = name if items[0].parameter is None else items[0].parameter, sides.sum(axis=1)
    if nominal.sum() > 0 and (totals > 0).all():  # the change of the sum is a factor, as a card needs it
        up, down = (totals / nominal.sum()).tolist()
        yield NormSys(parameter, up, down, interpolation=norms[0].interpolation if norms else "polynomial")
        sides /= [[up], [down]]
    if not np.allclose(sides, nominal, rtol=1e-12, atol=0):
        yield HistoSys(parameter, *sides.reshape(2, *samples[0].histogram.values.shape))


def with_split_variation(sample: Sample, item: Variation) -> Sample:
    """The sample with a further `HistoSys`, whose change of the sum is a factor: a card's morphing keeps the sum."""
    parts = _merged_variation(item.name, [copy_with(sample, systematics=(item,))], sample.nominal)
    return with_systematics(sample, [*sample.systematics, *parts])
