"""autoMCStats: one parameter for a well-filled bin, and one for each process in a sparse one."""

from collections.abc import Mapping, Sequence

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.compile.program import Program
from hepprof.formula.nodes import Formula
from hepprof.io.datacard.card import McStatRule
from hepprof.io.datacard.parameters import GAUSSIAN_RANGE
from hepprof.io.datacard.processes import FLOOR, Process
from hepprof.model.constraints import Poisson
from hepprof.model.parameters import Nuisance, Parameter, parameters_in
from hepprof.model.templates.bin_parameters import MC_STAT_GROUP
from hepprof.model.templates.modifiers import BinFactors, BinShifts

OWN_MODIFIER = "autoMCStats"  # the name of the modifiers that hold a process's own parameters


def bin_parameter_name(channel: str, index: int, process: str | None = None) -> str:
    return f"prop_bin{channel}_bin{index}" + ("" if process is None else f"_{process}")


def add_mc_stat(channel: str, processes: Sequence[Process], rule: McStatRule) -> list[Parameter | None]:
    """Gives the processes their own parameters, and returns those that they share."""
    yields = np.array([np.maximum(process.nominal, FLOOR) for process in processes])
    variances = np.array([np.zeros(yields.shape[1]) if p.variances is None else p.variances for p in processes])
    weights = scales_at([process.scale for process in processes], {}) * [
        rule.include_signal or not process.is_signal for process in processes
    ]
    total_variance = weights**2 @ variances
    active = (total_variance > 0) & (rule.threshold >= 0)
    pooled = active & (effective_events(weights @ yields, total_variance) > rule.threshold)
    for process, nominal, variance in zip(processes, yields, variances, strict=True):
        names = {i: bin_parameter_name(channel, i, process.name) for i in np.flatnonzero(active & ~pooled).tolist()}
        _add_own(process, names, nominal, variance, rule.threshold)
    return [_gaussian(bin_parameter_name(channel, i)) if shared else None for i, shared in enumerate(pooled)]


def _add_own(process: Process, names: dict[int, str], nominal: Floats, variances: Floats, threshold: float) -> None:
    errors, events = np.sqrt(variances), effective_events(nominal, variances)
    factors: list[Parameter | None] = [None] * nominal.size
    shifts, unit = list(factors), np.ones(nominal.size)
    for i, name in names.items():
        if errors[i] > 0 and nominal[i] >= 0.999 * errors[i] and events[i] <= threshold:
            factors[i] = Parameter(name, events[i], constraint=Poisson(events[i]), group=MC_STAT_GROUP)
            unit[i] = 1 / events[i]
        elif errors[i] > 0:
            shifts[i] = _gaussian(name)
    if any(parameter is not None for parameter in factors):
        process.per_bin.append(BinFactors(OWN_MODIFIER, factors, unit))
    if any(parameter is not None for parameter in shifts):
        process.per_bin.append(BinShifts(OWN_MODIFIER, shifts, errors))


def effective_events(yields: Floats, variances: Floats) -> Floats:
    events: Floats = np.floor(0.5 + np.divide(yields**2, variances, out=np.zeros(yields.size), where=variances > 0))
    return events


def scales_at(scales: Sequence[Formula], starts: Mapping[str, float]) -> Floats:
    """The scales with their parameters at the given start values, or else at their own."""
    start = {parameter.name: starts.get(parameter.name, parameter.value) for parameter in parameters_in(scales)}
    values = np.array(Program(scales, list(start))(np.array(list(start.values()))), dtype=float)
    if not np.isfinite(values).all():
        raise ModelError("autoMCStats needs every rateParam formula to be finite at the start values")
    return values


def _gaussian(name: str) -> Parameter:
    return Nuisance(name, bounds=GAUSSIAN_RANGE, group=MC_STAT_GROUP)
