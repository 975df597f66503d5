"""Template channels in the forms that the yield of a region needs."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from hepprof.arrays import Mask
from hepprof.formula.functions import exp, log, sqrt
from hepprof.formula.interpolation import norm_factor
from hepprof.formula.nodes import Call, Formula, as_formula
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
    layout, kept = channel.bin_parameters, [s for s in channel.samples if s.name in samples or s.name == _POOLED]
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
    """The same channel, with Combine's shift of each bin as a sample, so that other parts may use its parameters.

    If `samples` are named, only their share of the shift is kept, which is their share of the variance.
    """
    layout = channel.bin_parameters
    if not any(parameter is not None for parameter in layout.pooled):
        return channel
    squares = {s.name: _size(s) ** 2 for s in channel.samples if s.name in layout.pooled_variances}

    def variance(names: Collection[str], index: int) -> Formula:
        total = as_formula(0)
        for name in names:
            term = float(layout.pooled_variances[name][index]) * squares[name]
            for item in layout.factors[name]:
                if (entry := item.parameters[index]) is not None and is_scale(entry):
                    term = term * entry**2
            total = total + term
        return total

    shifts: list[Formula] = []
    for index, parameter in enumerate(layout.pooled):
        whole = variance(squares, index)
        part = whole if samples is None else variance([name for name in squares if name in samples], index)
        shifts.append(as_formula(0) if parameter is None else parameter * part / sqrt(whole + _TINY))
    factors = BinFactors(_POOLED, shifts)
    layout = replace(
        layout,
        factors=layout.factors | {_POOLED: [factors]},
        shifts=layout.shifts | {_POOLED: []},
        pooled=[],
        pooled_variances={},
        formulas=[*layout.formulas, *shifts],
    )
    shift = Sample(_POOLED, np.ones(channel.data.values.shape))
    return copy_with(channel, samples=(*channel.samples, shift), bin_parameters=layout)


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
