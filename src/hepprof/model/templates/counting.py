"""Template channels in the forms that the yield of a region needs."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from hepprof.arrays import Mask
from hepprof.formula.functions import exp, log, sqrt
from hepprof.formula.interpolation import norm_factor
from hepprof.formula.nodes import Call, Formula, as_formula, call
from hepprof.model.checks import copy_with
from hepprof.model.histograms import Histogram
from hepprof.model.parameters import Nuisance, Parameter
from hepprof.model.templates.bin_parameters import BinParameters
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.mc_statistics import is_scale
from hepprof.model.templates.modifiers import BinFactors, NormSys
from hepprof.model.templates.samples import Sample

_POOLED = "(MC statistics)"
_TINY = 1e-30  # keeps the root of a variance smooth where every scale is 0


def counted(channel: TemplateChannel, samples: Collection[str], bins: Mask) -> TemplateChannel:
    """The channel with only these samples and bins, without data, and in events even if its data are weighted."""
    channel = unpooled(channel, samples)
    layout, kept = (
        channel.bin_parameters,
        [s for s in channel.samples if s.name in samples or s.name.startswith(_POOLED)],
    )
    layout = BinParameters(
        {sample.name: layout.factors[sample.name] for sample in kept},
        {sample.name: layout.shifts[sample.name] for sample in kept},
    ).without_bins(~bins)
    entries = (entry for factors in layout.factors.values() for item in factors for entry in item.parameters)
    formulas = {id(entry): entry for entry in entries if not isinstance(entry, Parameter | None)}
    return copy_with(
        channel,
        samples=tuple(kept),
        bin_parameters=replace(layout, formulas=list(formulas.values())),
        data=Histogram(np.zeros(channel.data.values.shape)),
        counts_per_unit=np.ones(len(bins)),
    )


def unpooled(channel: TemplateChannel, samples: Collection[str] | None = None) -> TemplateChannel:
    """The channel with Combine's shift of each bin as further samples, so that other parts may use its parameter.

    The shift is θ sqrt(Σ v F²), over the samples' variances v and sizes F. That is homogeneous in the sizes, so it is
    the sum of each size times its derivative. With those derivatives taken as constants, values and gradients are
    exact. Only a slight part of the curvature is lost, which would cost far more than all the rest.

    If `samples` are named, only their share of the shift is kept, which is their share of the variance.
    """
    layout = channel.bin_parameters
    if not any(parameter is not None for parameter in layout.pooled):
        return channel
    pool = [sample for sample in channel.samples if sample.name in layout.pooled_variances]
    sizes, entries = [_size(sample) for sample in pool], [list[Formula]() for _ in pool]
    is_counted = [samples is None or sample.name in samples for sample in pool]
    for index, parameter in enumerate(layout.pooled):
        own = [_bin_scale(layout.factors[sample.name], index) for sample in pool]
        slopes = [
            float(layout.pooled_variances[s.name][index]) * size * f
            for s, size, f in zip(pool, sizes, own, strict=True)
        ]
        terms = [slope * size * factor for slope, size, factor in zip(slopes, sizes, own, strict=True)]
        variance = sum(terms, as_formula(_TINY))
        share = as_formula(1) if samples is None else sum(compress(terms, is_counted), as_formula(0)) / variance
        width = sqrt(variance)
        for listed, slope, factor, counts in zip(entries, slopes, own, is_counted, strict=True):
            derivative = call("frozen", slope * (2 * counts - share) / width)
            listed.append(as_formula(0) if parameter is None else parameter * factor * derivative)
    shifts = [
        Sample(
            f"{_POOLED} {sample.name}",
            np.ones(channel.data.values.shape),
            scale=sample.scale,
            systematics=[item for item in sample.systematics if isinstance(item, NormSys)],
        )
        for sample in pool
    ]
    layout = BinParameters(
        layout.factors | {s.name: [BinFactors(_POOLED, listed)] for s, listed in zip(shifts, entries, strict=True)},
        layout.shifts | {sample.name: [] for sample in shifts},
        # To the search a shift is straight in its parameter, as it was.
        formulas=[*layout.formulas, *(parameter for parameter in layout.pooled if parameter is not None)],
    )
    return copy_with(channel, samples=(*channel.samples, *shifts), bin_parameters=layout)


def _bin_scale(factors: Sequence[BinFactors], index: int) -> Formula:
    """The product of the factors on one bin that set its size, and so scale its MC error."""
    entries = (item.parameters[index] for item in factors)
    return math.prod((entry for entry in entries if entry is not None and is_scale(entry)), start=as_formula(1))


def _size(sample: Sample) -> Formula:
    """The sample's scale times its `NormSys` factors; through a sum of logarithms, which is quick to differentiate."""
    logarithm = as_formula(0)
    for item in sample.systematics:
        if isinstance(item, NormSys):
            parameter = Nuisance(item.name) if item.parameter is None else item.parameter
            factor = norm_factor(parameter, item.up, item.down, item.interpolation)
            is_exponential = isinstance(factor, Call) and factor.operation == "exp"
            logarithm = logarithm + (factor.operands[0] if is_exponential else log(factor))
    return sample.scale * exp(logarithm)
