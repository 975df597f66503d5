"""A template channel as a `histfactory_dist`. What its modifiers cannot say becomes a function for each bin."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.functions import exp, maximum, sqrt
from hepprof.formula.interpolation import norm_factor, parabola, shift, two_sided
from hepprof.formula.nodes import Formula, constant_value
from hepprof.io.hs3.functions import Functions
from hepprof.model.model import Model
from hepprof.model.parameters import Parameter
from hepprof.model.shapes.density import ONE, ZERO, total
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.mc_statistics import PartialFactors, is_scale
from hepprof.model.templates.modifiers import BinFactors, BinShifts, HistoSys, NormSys, ShapeFactor, ShapeSys
from hepprof.model.templates.quadratic import Quadratic
from hepprof.model.templates.samples import Sample

Entry = dict[str, Any]


class TemplateWriter:
    """`constraints` are the names of the parameters' constraints. Those that a modifier names are noted in `used`."""

    def __init__(self, model: Model, functions: Functions, constraints: dict[str, str]) -> None:
        self._parameters, self._functions, self._constraints = model.parameters, functions, constraints
        self.used: set[str] = set()
        self._steps: dict[BinFactors, Entry] = {}
        self._axes: list[Entry] = []

    def channel(self, channel: TemplateChannel) -> tuple[Entry, Entry]:
        """The distribution and the data, without their names. Several axes become one."""
        if (channel.counts_per_unit != 1).any():
            raise ModelError("weighted data")
        size, layout = channel.counts.size, channel.bin_parameters
        name, self._steps = self._functions.variable(f"obs_x_{channel.name}", 0.5, 0, size), {}
        axes = self._axes = [{"name": name, "min": 0, "max": size, "nbins": size}]
        samples = [entry for sample in channel.samples for entry in self._samples(channel, sample)]
        if any(parameter is not None for parameter in layout.pooled):
            pool = [
                (self._scale(s), _bin_scales(channel, s), layout.pooled_variances[s.name])
                for s in channel.samples
                if s.name in layout.pooled_variances
            ]
            shifts = [
                ZERO if p is None else p * sqrt(total((scale * own[i]) ** 2 * float(v[i]) for scale, own, v in pool))
                for i, p in enumerate(layout.pooled)
            ]
            samples.append(self._entry(channel, "mc_stat", np.ones(size), [self._step("mc_stat", shifts)]))
        data = {"type": "binned", "axes": axes, "contents": channel.counts.tolist()}
        return {"type": "histfactory_dist", "axes": axes, "samples": samples}, data

    def _entry(self, channel: TemplateChannel, name: str, contents: Floats, modifiers: list[Entry]) -> Entry:
        own = self._functions.name(f"{name}_{channel.name}")
        return {"name": own, "data": {"contents": contents.tolist()}, "modifiers": modifiers}

    def _samples(self, channel: TemplateChannel, sample: Sample) -> Iterator[Entry]:
        """The sample, and another for each of its additive per-bin modifiers."""
        layout, contents = channel.bin_parameters, sample.nominal
        scales = list(self._scale_modifiers(sample))
        variations = [item for item in sample.systematics if isinstance(item, HistoSys)]
        if all(self._is_standard(sample, variation) for variation in variations):
            shapes = [self._histosys(sample, variation) for variation in variations]
        else:
            contents, shapes = np.ones(contents.size), [self._step(sample.name, self._morphed(sample, variations))]
        for item in sample.systematics:
            if isinstance(item, Quadratic):
                shapes.append(self._step(f"quadratic_{sample.name}", _polynomials(item)))
            elif not isinstance(item, NormSys | HistoSys | ShapeSys | ShapeFactor | BinFactors | BinShifts):
                raise ModelError(f"the {type(item).__name__} of {sample.name!r}")
        factors = [self._factors(item) for item in layout.factors[sample.name]]
        yield self._entry(channel, sample.name, contents, [*scales, *shapes, *factors])
        for item in layout.shifts[sample.name]:
            if any(parameter is not None for parameter in item.parameters):
                pairs = zip(item.parameters, _bin_scales(channel, sample), strict=True)
                step = self._step(item.name, [ZERO if p is None else p * scale for p, scale in pairs])
                yield self._entry(channel, f"{sample.name}_{item.name}", np.ravel(item.sizes), [*scales, step])

    def _scale(self, sample: Sample) -> Formula:
        return reduce(
            Formula.__mul__, (self._norm(n) for n in sample.systematics if isinstance(n, NormSys)), sample.scale
        )

    def _norm(self, norm: NormSys) -> Formula:
        return norm_factor(self._parameters[norm.name], norm.up, norm.down, norm.interpolation)

    def _scale_modifiers(self, sample: Sample) -> Iterator[Entry]:
        rest = sample.scale
        if isinstance(rest, Parameter):
            name, rest = self._functions.parameters[rest.name], ONE
            yield {"name": name, "parameter": name, "type": "normfactor"}
        for norm in (item for item in sample.systematics if isinstance(item, NormSys)):
            if norm.interpolation == "polynomial" and norm.name in self._constraints:
                yield self._constrained(norm.name, "normsys", {"hi": norm.up, "lo": norm.down})
            else:
                rest = rest * self._norm(norm)
        if constant_value(rest) != 1:
            name = self._functions.add(f"scale_{sample.name}", "product", factors=[self._functions.argument(rest)])
            yield {"name": name, "type": "custom"}

    def _constrained(self, parameter: str, kind: str, data: Entry) -> Entry:
        self.used.add(constraint := self._constraints[parameter])
        name = self._functions.parameters[parameter]
        return {"name": name, "parameter": name, "type": kind, "constraint_name": constraint, "data": data}

    def _is_standard(self, sample: Sample, variation: HistoSys) -> bool:
        """ROOT's `histosys` clips at 0, which matters little unless a template is itself negative."""
        morphing = sample.morphing
        is_additive = not (morphing.logarithmic or morphing.keep_total or morphing.floor)
        is_clipped = (
            morphing.floor == 0 or min(side.min() for side in (sample.nominal, *_sides(sample, variation))) >= 0
        )
        is_usual = variation.interpolation == "polynomial" and variation.width == 1
        return is_additive and is_clipped and is_usual and variation.name in self._constraints

    def _histosys(self, sample: Sample, variation: HistoSys) -> Entry:
        sides = {
            key: {"contents": side.tolist()} for key, side in zip(("hi", "lo"), _sides(sample, variation), strict=True)
        }
        return self._constrained(variation.name, "histosys", sides)

    def _morphed(self, sample: Sample, variations: Sequence[HistoSys]) -> list[Formula]:
        nominal, morphing = sample.nominal, sample.morphing
        changes = [ZERO] * nominal.size
        for variation in variations:
            up, down = (_change(nominal, side, morphing.logarithmic) for side in _sides(sample, variation))
            x, width = self._parameters[variation.name], variation.width
            # Each curve is x times the odd part, plus a rounded |x| times the even part.
            even = {
                "polynomial": shift(x, 1, 1, width),
                "linear": two_sided(x, 1, 1),
                "quadratic": width * parabola(x / width, 1, 1),
            }[variation.interpolation]
            self._functions.named(even, f"even_{variation.name}")
            pairs = zip(changes, ((up - down) / 2).tolist(), ((up + down) / 2).tolist(), strict=True)
            changes = [change + x * odd + even * both for change, odd, both in pairs]
        pairs_ = zip(nominal.tolist(), changes, strict=True)
        values = [n * exp(change) if morphing.logarithmic else n + change for n, change in pairs_]
        values = values if morphing.floor is None else [maximum(value, morphing.floor) for value in values]
        if not morphing.keep_total:
            return values
        for value in values:
            self._functions.argument(value, f"morphed_{sample.name}")
        self._functions.named(factor := float(nominal.sum()) / total(values), f"rescaled_{sample.name}")
        return [value * factor for value in values]

    def _factors(self, item: BinFactors) -> Entry:
        if item not in self._steps:
            units = np.ones(len(item.parameters)) if item.unit is None else np.ravel(item.unit)
            values = [ONE if factor is None else factor for factor in item.parameters]
            if isinstance(item, PartialFactors):
                values = [f if s == 1 else 1 + s * (f - 1) for f, s in zip(values, item.shares.tolist(), strict=True)]
            self._steps[item] = self._step(item.name, [f * u for f, u in zip(values, units.tolist(), strict=True)])
        return self._steps[item]

    def _step(self, name: str, values: Sequence[Formula]) -> Entry:
        parameters = [self._functions.argument(value, f"{name}_bin_{i}") for i, value in enumerate(values)]
        keys = {"variables": [axis["name"] for axis in self._axes], "axes": self._axes, "parameters": parameters}
        return {"name": self._functions.add(name, "step", **keys), "type": "custom"}


def _bin_scales(channel: TemplateChannel, sample: Sample) -> list[Formula]:
    """For each bin, the product of its own factors that also multiply what is added to the sample."""
    listed: list[Any] = [item.parameters for item in channel.bin_parameters.factors[sample.name]]
    return [math.prod((own[i] for own in listed if is_scale(own[i])), start=ONE) for i in range(sample.nominal.size)]


def _polynomials(item: Quadratic) -> list[Formula]:
    """The factor in each bin."""
    terms, weights = list(item.coefficients), item.linear
    if item.quadratic is not None:
        terms += [first * second for first in item.coefficients for second in item.coefficients]
        weights = np.hstack([weights, item.quadratic.reshape(len(weights), -1)])
    return [1 + total(term * weight for term, weight in zip(terms, row, strict=True)) for row in weights.tolist()]


def _sides(sample: Sample, variation: HistoSys) -> tuple[Floats, Floats]:
    """The up and down templates. A missing one mirrors the other."""
    up, down = (None if side is None else side.values.ravel() for side in (variation.up, variation.down))
    given, nominal = up if down is None else down, sample.nominal
    assert given is not None
    is_log = sample.morphing.logarithmic
    mirrored = nominal * np.exp(-_change(nominal, given, True)) if is_log else 2 * nominal - given
    return mirrored if up is None else up, mirrored if down is None else down


def _change(nominal: Floats, side: Floats, logarithmic: bool) -> Floats:
    if not logarithmic:
        return side - nominal
    return np.asarray(np.log(np.divide(side, nominal, out=np.ones(nominal.size), where=(nominal > 0) & (side > 0))))
