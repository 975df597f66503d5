"""The parameters that belong to single bins: MC statistics, `ShapeSys` and `ShapeFactor`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.errors import ModelError
from hepprof.formula.compile.program import Program
from hepprof.model.constraints import Gaussian, Poisson
from hepprof.model.parameters import Nuisance, Parameter, parameters_in
from hepprof.model.templates.modifiers import BinFactors, BinShifts, ShapeFactor, ShapeSys
from hepprof.model.templates.samples import Sample

PerBin = Sequence[Parameter | None]
McStat = bool | Literal["histfactory", "scaled"] | PerBin
MC_STAT_GROUP = "mc_stat"
_NON_NEGATIVE = (0.0, None)
_DILUTION = 1.5  # the factor by which a signal may shrink the relative MC error of a bin
_NEGLIGIBLE_VARIANCE = 0.05  # beside the Poisson variance


@dataclass(frozen=True, eq=False)
class BinParameters:
    """A channel's per-bin modifiers in their general forms, by sample name.

    `pooled[i]` shifts bin i by the root of the sum of `pooled_variances`, each at its sample's current scale.
    With `as_factors`, HistFactory's form, a factor takes its place in each bin that has a positive yield.
    """

    factors: dict[str, list[BinFactors]]
    shifts: dict[str, list[BinShifts]]
    pooled: list[Parameter | None] = field(default_factory=list)
    pooled_variances: dict[str, Floats] = field(default_factory=dict)
    as_factors: bool = False

    def lists(self) -> list[PerBin]:
        """Each list of one parameter per bin, once, however many samples share it."""
        factors, shifts = dict.fromkeys(chain(*self.factors.values())), chain(*self.shifts.values())
        return [*(item.parameters for item in factors), *(item.parameters for item in shifts), self.pooled]

    def without_bins(self, hidden: Mask) -> "BinParameters":
        """A copy that expects nothing in the hidden bins, and has no parameters there."""

        def outside(parameters: PerBin) -> list[Parameter | None]:
            return [None if gone else parameter for parameter, gone in zip(parameters, hidden, strict=False)]

        switch = BinFactors("window", [None] * len(hidden), (~hidden).astype(np.float64))
        # Samples that share a list of factors must go on sharing one.
        factors = {f: replace(f, parameters=outside(f.parameters)) for f in chain(*self.factors.values())}
        return replace(
            self,
            factors={name: [*(factors[f] for f in listed), switch] for name, listed in self.factors.items()},
            shifts={n: [replace(s, parameters=outside(s.parameters)) for s in each] for n, each in self.shifts.items()},
            pooled=outside(self.pooled),
        )


def lay_out_bin_parameters(channel: str, samples: Sequence[Sample], mc_stat: McStat) -> BinParameters:
    size = samples[0].nominal.size
    mc_stat = True if mc_stat == "histfactory" else mc_stat
    laid_out = BinParameters({s.name: [] for s in samples}, {s.name: [] for s in samples}, as_factors=mc_stat is True)
    pool: dict[Sample, Floats] = {}
    for sample in samples:
        modifiers = list(sample.systematics)
        if mc_stat is not False and sample.mc_stat and sample.histogram.variances is not None:
            variances = sample.histogram.variances.reshape(-1)
            if sample.mc_stat == "separate":
                name = f"staterror_{channel}_{sample.name}"
                modifiers += _independent_bins(name, sample.nominal, np.sqrt(variances), MC_STAT_GROUP)
            else:
                pool[sample] = variances
        for modifier in modifiers:
            if isinstance(modifier, ShapeSys):
                modifiers += _independent_bins(modifier.name, sample.nominal, modifier.errors.reshape(-1), None)
            elif isinstance(modifier, ShapeFactor):
                free = [Parameter(f"{modifier.name}[{i}]", 1.0, bounds=_NON_NEGATIVE) for i in range(size)]
                modifiers.append(BinFactors(modifier.name, free))
            elif isinstance(modifier, BinFactors | BinShifts) and len(modifier.parameters) != size:
                raise ModelError(f"channel {channel!r}: {modifier.name!r} needs one entry for each of {size} bins")
        laid_out.factors[sample.name] += [item for item in modifiers if isinstance(item, BinFactors)]
        laid_out.shifts[sample.name] += [item for item in modifiers if isinstance(item, BinShifts)]
    if not (isinstance(mc_stat, bool) or mc_stat == "scaled" or _is_per_bin(mc_stat, size)):
        raise ModelError(
            f"mc_stat of channel {channel!r} must be True, False, 'scaled' or one parameter per bin, not {mc_stat!r}"
        )
    if pool:
        _add_pool(laid_out, f"staterror_{channel}", pool, mc_stat)
    return laid_out


def _is_per_bin(mc_stat: object, size: int) -> bool:
    return isinstance(mc_stat, list | tuple) and len(mc_stat) == size


def _independent_bins(name: str, nominal: Floats, errors: Floats, group: str | None) -> list[BinFactors | BinShifts]:
    """Poisson factors; a Gaussian shift where there is an error but no positive yield to scale."""
    factors: list[Parameter | None] = [None] * nominal.size
    shifts: list[Parameter | None] = [None] * nominal.size
    for i in np.flatnonzero(errors):
        if nominal[i] > 0:
            events = (nominal[i] / errors[i]) ** 2
            factors[i] = Parameter(f"{name}[{i}]", 1.0, constraint=Poisson(events, events), group=group)
        else:
            shifts[i] = Nuisance(f"{name}[{i}]", group=group)
    return [BinFactors(name, factors), BinShifts(name, shifts, errors)]


def _add_pool(laid_out: BinParameters, name: str, pool: dict[Sample, Floats], mc_stat: McStat) -> None:
    laid_out.pooled_variances.update({sample.name: variances for sample, variances in pool.items()})
    if not isinstance(mc_stat, bool | str):
        laid_out.pooled.extend(mc_stat)
        return
    total, variance = _pooled(pool)
    error = np.sqrt(variance)
    factors: list[Parameter | None] = [None] * total.size
    laid_out.pooled.extend(factors)
    for i in np.flatnonzero(error):
        if laid_out.as_factors and total[i] > 0:
            constraint = Gaussian(1.0, error[i] / total[i])
            factors[i] = Parameter(
                f"{name}[{i}]", 1.0, bounds=_NON_NEGATIVE, constraint=constraint, group=MC_STAT_GROUP
            )
        else:
            laid_out.pooled[i] = Nuisance(f"{name}[{i}]", group=MC_STAT_GROUP)
    shared = BinFactors(name, factors)
    for sample in pool:
        laid_out.factors[sample.name].append(shared)


def diluting_samples(samples: Sequence[Sample], laid_out: BinParameters, poi: str) -> list[str]:
    """The signals whose share in the pooled factors hides much of the others' MC error.

    Such a factor's relative width is set with the signal at 1. If the signal is large there, say because it is
    normalised to 1 pb, that width is far too small at the signal strengths that a limit is about.
    """
    pool = [sample for sample in samples if sample.name in laid_out.pooled_variances]
    signals = [sample for sample in pool if any(p.name == poi for p in parameters_in([sample.scale]))]
    if not (laid_out.as_factors and 0 < len(signals) < len(pool)):
        return []
    total, variance = _pooled({sample: laid_out.pooled_variances[sample.name] for sample in pool})
    rest, rest_variance = _pooled({s: laid_out.pooled_variances[s.name] for s in pool if s not in signals})
    is_factor = np.array([shift is None for shift in laid_out.pooled])
    hidden = rest_variance * total**2 > _DILUTION**2 * variance * rest**2
    matters = rest_variance > _NEGLIGIBLE_VARIANCE * rest
    return [sample.name for sample in signals] if (is_factor & hidden & matters).any() else []


def _pooled(pool: dict[Sample, Floats]) -> tuple[Floats, Floats]:
    weights = {sample: _weight(sample) for sample in pool}
    total = np.sum([weights[sample] * sample.nominal for sample in pool], axis=0)
    return total, np.sum([weights[sample] ** 2 * variances for sample, variances in pool.items()], axis=0)


def _weight(sample: Sample) -> float:
    """The sample's scale at nominal: free factors at 1, as in HistFactory, so that start values play no role."""
    parameters = {parameter.name: parameter for parameter in parameters_in([sample.scale])}.values()
    program = Program([sample.scale], [parameter.name for parameter in parameters])
    nominal = [
        p.value if p.fixed else p.constraint.centre if p.constraint else np.clip(1.0, *p.limits) for p in parameters
    ]
    for values in (nominal, [parameter.value for parameter in parameters]):
        weight = float(program(np.array(values))[0])
        if np.isfinite(weight) and weight != 0:
            return weight
    return 1.0
