"""The parameters that belong to single bins: MC statistics, `ShapeSys` and `ShapeFactor`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Literal

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.errors import ModelError
from hepprof.formula.compile.program import Program
from hepprof.formula.nodes import Formula
from hepprof.model.constraints import Gaussian, Poisson
from hepprof.model.parameters import Nuisance, Parameter, parameters_in
from hepprof.model.templates.mc_statistics import MC_STAT_GROUP as MC_STAT_GROUP
from hepprof.model.templates.mc_statistics import barlow_beeston
from hepprof.model.templates.modifiers import BinFactors, BinShifts, ShapeFactor, ShapeSys
from hepprof.model.templates.quadratic import Quadratic
from hepprof.model.templates.samples import Sample, tables_of

PerBin = Sequence[Parameter | None]
McStat = bool | Literal["histfactory", "scaled"] | PerBin
_NON_NEGATIVE = (0.0, None)


@dataclass(frozen=True, eq=False)
class BinParameters:
    """A channel's per-bin modifiers in their general forms, by sample name.

    `pooled[i]` shifts bin i by the root of the sum of `pooled_variances`, each at its sample's current scale.
    `formulas` are the entries of `factors` that are not single parameters.
    """

    factors: dict[str, list[BinFactors]]
    shifts: dict[str, list[BinShifts]]
    pooled: list[Parameter | None] = field(default_factory=list)
    pooled_variances: dict[str, Floats] = field(default_factory=dict)
    formulas: list[Formula] = field(default_factory=list)

    def lists(self) -> list[PerBin]:
        """Each list of one parameter per bin, once, however many samples share it."""
        factors: list[Any] = [item.parameters for item in dict.fromkeys(chain(*self.factors.values()))]
        if self.formulas:
            factors = [[item if isinstance(item, Parameter) else None for item in per_bin] for per_bin in factors]
        return [*factors, *(item.parameters for item in chain(*self.shifts.values())), self.pooled]

    def without_bins(self, hidden: Mask) -> "BinParameters":
        """A copy that expects nothing in the hidden bins, and has no parameters there."""

        def outside(parameters: Sequence[Any]) -> list[Any]:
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
    """The samples' own per-bin modifiers, followed by those of MC statistics."""
    size = samples[0].nominal.size
    if not (isinstance(mc_stat, bool) or _is_per_bin(mc_stat, size) or mc_stat in ("histfactory", "scaled")):
        raise ModelError(
            f"mc_stat of channel {channel!r} must be True, False, 'histfactory', 'scaled' or one parameter per bin, "
            f"not {mc_stat!r}"
        )
    laid_out = BinParameters({s.name: [] for s in samples}, {s.name: [] for s in samples})
    modifiers = [(sample, item) for sample in samples for item in _own_modifiers(channel, sample)]
    variances = {
        s: s.histogram.variances.reshape(-1) for s in samples if s.mc_stat and s.histogram.variances is not None
    }
    if mc_stat is True:
        modifiers += barlow_beeston(channel, list(variances))
    elif mc_stat is not False:
        for sample in [sample for sample in variances if sample.mc_stat == "separate"]:
            name, errors = f"staterror_{channel}_{sample.name}", np.sqrt(variances.pop(sample))
            modifiers += ((sample, item) for item in _independent_bins(name, sample.nominal, errors, MC_STAT_GROUP))
        if variances:
            modifiers += _add_pool(laid_out, f"staterror_{channel}", variances, mc_stat)
    for sample, item in modifiers:
        if isinstance(item, BinFactors):
            laid_out.factors[sample.name].append(item)
        else:
            laid_out.shifts[sample.name].append(item)
    entries = chain(*(item.parameters for item in dict.fromkeys(chain(*laid_out.factors.values()))))
    laid_out.formulas.extend(item for item in entries if not (item is None or isinstance(item, Parameter)))
    return laid_out


def _own_modifiers(channel: str, sample: Sample) -> Iterator[BinFactors | BinShifts]:
    size = sample.nominal.size
    for item in tables_of(sample).others:
        if isinstance(item, ShapeSys):
            yield from _independent_bins(item.name, sample.nominal, item.errors.reshape(-1), None)
        elif isinstance(item, ShapeFactor):
            yield _free_factors(item.name, size)
        elif isinstance(item, Quadratic) and len(item.linear) != size:
            raise ModelError(
                f"channel {channel!r} has {size} bins, but {sample.name!r} has terms for {len(item.linear)}"
            )
        elif isinstance(item, BinFactors | BinShifts):
            if len(item.parameters) != size:
                raise ModelError(f"channel {channel!r}: {item.name!r} needs one entry for each of {size} bins")
            yield item


def _free_factors(name: str, size: int) -> BinFactors:
    return BinFactors(name, [Parameter(f"{name}[{i}]", 1.0, bounds=_NON_NEGATIVE) for i in range(size)])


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


def _add_pool(
    laid_out: BinParameters, name: str, pool: dict[Sample, Floats], mc_stat: McStat
) -> list[tuple[Sample, BinFactors]]:
    """One Gaussian parameter for all samples of a bin: HistFactory's factor, which is returned, or Combine's shift."""
    laid_out.pooled_variances.update({sample.name: variances for sample, variances in pool.items()})
    if not isinstance(mc_stat, bool | str):
        laid_out.pooled.extend(mc_stat)
        return []
    total, variance = _pooled(pool)
    error = np.sqrt(variance)
    factors: list[Parameter | None] = [None] * total.size
    laid_out.pooled.extend(factors)
    for i in np.flatnonzero(error):
        if mc_stat == "histfactory" and total[i] > 0:
            constraint = Gaussian(1.0, error[i] / total[i])
            factors[i] = Parameter(
                f"{name}[{i}]", 1.0, bounds=_NON_NEGATIVE, constraint=constraint, group=MC_STAT_GROUP
            )
        else:
            laid_out.pooled[i] = Nuisance(f"{name}[{i}]", group=MC_STAT_GROUP)
    shared = BinFactors(name, factors)
    return [(sample, shared) for sample in pool]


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
