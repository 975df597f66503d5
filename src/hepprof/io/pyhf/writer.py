"""A model as a pyhf workspace with the same likelihood, or the reason why there is none."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.files import PathLike
from hepprof.formula.nodes import Call, Constant, Formula, Symbol
from hepprof.io.pyhf.reader import SCHEMA_VERSION
from hepprof.io.text import write_text
from hepprof.model.constraints import Gaussian, Poisson
from hepprof.model.model import Model
from hepprof.model.parameters import Parameter
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.modifiers import BinFactors, HistoSys, Morphing, NormSys
from hepprof.model.templates.quadratic import Quadratic
from hepprof.model.templates.samples import Sample

Json = dict[str, Any]
# Within ±1, pyhf's polynomial differs from kappa**x by about 5e-5 ln(kappa)**7: under 1e-9 up to this kappa.
MAX_PLAIN_KAPPA = 1.23
# The format has no open ranges. These stand in for them: in widths of the constraint, or else in start values.
_OPEN_WIDTHS, _OPEN_VALUES = 50.0, 1e6
_MAX_FACTORS = 10_000


def write_workspace(model: Model, path: PathLike) -> None:
    """Write the model as pyhf JSON. One whose likelihood the format cannot hold raises a `ModelError`."""
    write_text(path, json.dumps(_Writer(model).workspace(), indent=1, allow_nan=False) + "\n")


def _refuse(reason: str) -> NoReturn:
    raise ModelError(f"pyhf JSON cannot hold this model exactly: {reason}")


class _Writer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.settings: dict[str, Json] = {}  # by pyhf's name for a set of parameters
        self.uses: dict[str, tuple[str, str, int]] = {}  # each parameter's modifier type, set and place in it

    def workspace(self) -> Json:
        channels = [part for part in self.model.parts if isinstance(part, TemplateChannel)]
        for part in self.model.parts:
            if not isinstance(part, TemplateChannel):
                _refuse(f"{part.name!r} is a {type(part).__name__}, and the format has only template channels")
        if self.model.masked:
            _refuse(f"channel {min(self.model.masked)!r} is masked")
        written = [self._channel(channel) for channel in channels]
        poi = "" if self.model.poi is None else self.uses.get(self.model.poi, ("", "", 0))[1]
        if self.model.poi is not None and len(self.settings.get(poi, {}).get("inits", ())) != 1:
            _refuse(f"the parameter of interest {self.model.poi!r} belongs to one of several bins")
        return {
            "channels": written,
            "observations": [{"name": channel.name, "data": channel.counts.tolist()} for channel in channels],
            "measurements": [{"name": "hepprof", "config": {"poi": poi, "parameters": list(self.settings.values())}}],
            "version": SCHEMA_VERSION,
        }

    def _channel(self, channel: TemplateChannel) -> Json:
        per_bin = channel.bin_parameters
        if per_bin.formulas or any(isinstance(item, Quadratic) for s in channel.samples for item in s.systematics):
            _refuse(f"a sample of channel {channel.name!r} has a formula for each bin")
        if (channel.counts_per_unit != 1).any():
            _refuse(f"the data of channel {channel.name!r} are weighted")
        shifts = [per_bin.pooled, *(shift.parameters for items in per_bin.shifts.values() for shift in items)]
        for parameter in (p for parameters in shifts for p in parameters if p is not None):
            _refuse(f"{parameter.name!r} adds to a bin, as in autoMCStats or where a yield is not positive")
        samples = {sample.name: self._sample(sample, channel.name) for sample in channel.samples}
        for factors in dict.fromkeys(item for items in per_bin.factors.values() for item in items):
            members = [sample for sample in channel.samples if factors in per_bin.factors[sample.name]]
            self._per_bin(channel.name, factors, members, [samples[sample.name] for sample in members])
        return {"name": channel.name, "samples": list(samples.values())}

    def _sample(self, sample: Sample, channel: str) -> Json:
        owner = f"sample {sample.name!r} in channel {channel!r}"
        if sample.morphing != Morphing():
            _refuse(f"{owner} morphs as Combine does, with a floor, logarithms or a fixed total")
        constant, names, norms = _factorised(sample.scale, owner)
        modifiers = [self._scale(name, owner) for name in names]
        for item in (*norms, *sample.systematics):
            if isinstance(item, NormSys):
                modifiers.append(self._variation(item.name, "normsys", _norm_data(item, owner)))
            elif isinstance(item, HistoSys):
                modifiers.append(self._variation(item.name, "histosys", _histo_data(item, sample, constant, owner)))
        counts = Counter((modifier["name"], modifier["type"]) for modifier in modifiers)
        for name, _ in (key for key, count in counts.items() if count > 1):
            _refuse(f"{name!r} scales {owner} twice")
        return {"name": sample.name, "data": (constant * sample.nominal).tolist(), "modifiers": modifiers}

    def _scale(self, name: str, owner: str) -> Json:
        parameter = self.model.parameters[name]
        if parameter.constraint is None:
            self._declare(name, "normfactor", [parameter])
            return {"name": name, "type": "normfactor", "data": None}
        if name != "lumi" or not isinstance(parameter.constraint, Gaussian):
            _refuse(f"{name!r} scales {owner} and has a constraint; only a Gaussian one named 'lumi' can")
        self._declare(
            name, "lumi", [parameter], auxdata=[parameter.constraint.mean], sigmas=[parameter.constraint.sigma]
        )
        return {"name": name, "type": "lumi", "data": None}

    def _variation(self, name: str, kind: str, data: Json) -> Json:
        parameter = self.model.parameters[name]
        if not isinstance(parameter.constraint, Gaussian) or parameter.constraint.sigma != 1:
            _refuse(f"the systematic {name!r} does not have a Gaussian constraint of width 1")
        self._declare(name, "normsys or histosys", [parameter], auxdata=[parameter.constraint.mean])
        return {"name": name, "type": kind, "data": data}

    def _per_bin(self, channel: str, factors: BinFactors, members: list[Sample], written: list[Json]) -> None:
        owner = f"{factors.name!r} in channel {channel!r}"
        given = [self.model.parameters[p.name] if isinstance(p, Parameter) else None for p in factors.parameters]
        if factors.unit is not None and (np.asarray(factors.unit) != 1).any():
            _refuse(f"the factors of {owner} have units, as in autoMCStats")
        first = next((p for p in given if p is not None), None)
        if first is None:
            return
        name = first.name.rpartition("[")[0] or factors.name
        if all(p is not None and p.constraint is None for p in given):
            self._declare(name, "shapefactor", given)
            for sample in written:
                if (modifier := {"name": name, "type": "shapefactor", "data": None}) in sample["modifiers"]:
                    _refuse(f"{owner} scales a sample twice")
                sample["modifiers"].append(modifier)
            return
        # pyhf fixes the factor of a bin without an error at 1, which is all that such a parameter does here.
        active = [None if p is None or (p.fixed and p.value == 1) else p for p in given]
        kinds = {type(p.constraint) for p in active if p is not None} or {
            Gaussian if members[1:] else type(first.constraint)
        }
        if kinds != {Gaussian} and (kinds != {Poisson} or len(members) > 1):
            _refuse(f"the factors of {owner} must be all free, all Gaussian, or all Poisson and on one sample")
        kind = "staterror" if kinds == {Gaussian} else "shapesys"
        nominals = np.array([sample["data"] for sample in written])
        relative, auxdata = np.array([_bin_constraint(p) for p in active]).T
        if (nominals.sum(axis=0)[relative > 0] <= 0).any():
            _refuse(f"{owner} has a constrained factor on a yield that is not positive")
        name = f"{name}_{channel}" if name in self.settings else name
        self._declare(name, kind, active, auxdata=auxdata.tolist())
        for sample, errors in zip(written, relative * nominals.sum(axis=0) * _shares(members, nominals), strict=True):
            sample["modifiers"].append({"name": name, "type": kind, "data": abs(errors).tolist()})

    def _declare(self, name: str, kind: str, parameters: Sequence[Parameter | None], **more: list[float]) -> None:
        present = [(index, parameter) for index, parameter in enumerate(parameters) if parameter is not None]
        is_new = [parameter.name not in self.uses for _, parameter in present]
        for index, parameter in present:
            if (earlier := self.uses.setdefault(parameter.name, (kind, name, index))) != (kind, name, index):
                _refuse(f"{parameter.name!r} would be both a {earlier[0]} of {earlier[1]!r} and a {kind} of {name!r}")
        if name in self.settings:
            if any(is_new) or len(parameters) != len(self.settings[name]["inits"]):
                _refuse(f"the name {name!r} would stand for two different sets of parameters")
            return
        if len(fixed := {parameter.fixed for _, parameter in present}) > 1:
            _refuse(f"only some bins of {name!r} are fixed")
        self.settings[name] = {
            "name": name,
            "inits": [1.0 if parameter is None else parameter.value for parameter in parameters],
            "bounds": [[0.0, 2.0] if parameter is None else _closed_range(parameter) for parameter in parameters],
            **more,
            **({"fixed": True} if fixed == {True} else {}),
        }


def _factorised(scale: Formula, owner: str) -> tuple[float, list[str], list[NormSys]]:
    """The constant, the parameters and the powers `kappa**parameter` of which the scale is the product."""
    constant, pending = 1.0, [scale]
    names: list[str] = []
    norms: list[NormSys] = []
    for _ in range(_MAX_FACTORS):
        if not pending:
            return constant, names, norms
        match pending.pop():
            case Constant(value=value):
                constant *= value
            case Symbol(name=name):
                names.append(name)
            case Call(operation="mul", operands=operands):
                pending += reversed(operands)
            case Call(operation="neg", operands=(operand,)):
                pending += [operand, Constant(-1)]
            case Call(operation="div", operands=(operand, Constant(value=value))) if value:
                pending += [operand, Constant(1 / value)]
            case Call(operation="pow", operands=(Constant(value=kappa), Symbol(name=name))) if kappa > 0:
                norms.append(NormSys(name, kappa, interpolation="exponential"))
            case _:
                break
    _refuse(f"the scale of {owner} is a formula, not a product of parameters")


def _norm_data(norm: NormSys, owner: str) -> Json:
    is_power = norm.interpolation != "linear" and math.isclose(norm.up * norm.down, 1, rel_tol=1e-12)
    if norm.interpolation != "polynomial" and not (is_power and max(norm.up, norm.down) <= MAX_PLAIN_KAPPA):
        _refuse(
            f"{norm.name!r} on {owner} has {norm.interpolation!r} interpolation, which pyhf's polynomial matches "
            f"only for a symmetric log-normal of up to {MAX_PLAIN_KAPPA}"
        )
    return {"hi": norm.up, "lo": norm.down}


def _histo_data(item: HistoSys, sample: Sample, constant: float, owner: str) -> Json:
    up, down = (None if side is None else side.values.reshape(-1) - sample.nominal for side in (item.up, item.down))
    is_linear = up is None or down is None or np.allclose(up, -down, rtol=1e-12, atol=0)
    if not is_linear and (item.interpolation != "polynomial" or item.width != 1):
        _refuse(f"{item.name!r} on {owner} is not interpolated by pyhf's polynomial between -1 and 1")
    data = {}
    for key, side, mirrored in (("hi_data", item.up, down), ("lo_data", item.down, up)):
        values = sample.nominal - np.asarray(mirrored) if side is None else side.values.reshape(-1)
        data[key] = (constant * values).tolist()
    return data


def _bin_constraint(parameter: Parameter | None) -> tuple[float, float]:
    """The relative error from which pyhf rebuilds the constraint, and its auxiliary measurement."""
    match None if parameter is None else parameter.constraint:
        case Gaussian(mean=mean, sigma=sigma):
            return sigma, mean
        case Poisson(count=count, scale=scale):
            return scale**-0.5, count
    return 0.0, 1.0


def _shares(samples: Sequence[Sample], nominals: Floats) -> Floats:
    """Each sample's part of a bin's error, with squares that sum to 1. Only that sum enters the likelihood."""
    errors = np.array(
        [
            abs(nominal) if sample.histogram.variances is None else np.sqrt(sample.histogram.variances.reshape(-1))
            for sample, nominal in zip(samples, nominals, strict=True)
        ]
    )
    errors[:, ~errors.any(axis=0)] = 1.0
    shares: Floats = errors / np.hypot.reduce(errors, initial=0)
    return shares


def _closed_range(parameter: Parameter) -> list[float]:
    constraint, (lower, upper) = parameter.constraint, parameter.limits
    if constraint is None:
        reach = _OPEN_VALUES * max(1.0, abs(parameter.value))
    else:
        reach = _OPEN_WIDTHS * constraint.width + abs(parameter.value - constraint.centre)
    return [
        parameter.value - reach if math.isinf(lower) else lower,
        parameter.value + reach if math.isinf(upper) else upper,
    ]
