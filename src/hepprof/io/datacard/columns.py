"""A model's template channels as the channels and columns of a card to be written.

A card has no factor on a single bin but autoMCStats, so a channel with other such factors becomes one channel per bin.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.nodes import Formula, as_formula
from hepprof.io.datacard.card import McStatRule
from hepprof.io.datacard.mc_stat import OWN_MODIFIER, effective_events, scales_at
from hepprof.io.datacard.processes import FLOOR
from hepprof.model.constraints import Poisson
from hepprof.model.parameters import Parameter
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.mc_statistics import PartialFactors, factors_of
from hepprof.model.templates.modifiers import BinFactors, HistoSys, Morphing, NormSys
from hepprof.model.templates.quadratic import Quadratic
from hepprof.model.templates.samples import Sample

_UNNORMALISED = McStatRule(-1.0, False, False)  # histograms are yields and morph as they are, with no parameters
_SIGMAS_KEPT_POSITIVE = 5


@dataclass(frozen=True)
class ShapeEntry:
    """The templates at -1 and +1 of a `shape` line's parameter, and the line's entry."""

    name: str
    down: Floats
    up: Floats
    entry: float


@dataclass(frozen=True)
class CardColumn:
    """`nominal` times the `factors` and `norms`. A signal's factor of the parameter of interest is left out."""

    process: str
    nominal: Floats
    factors: list[Formula]
    is_signal: bool = False
    norms: list[NormSys] = field(default_factory=list)
    shapes: list[ShapeEntry] = field(default_factory=list)
    morphing: Morphing = field(default_factory=Morphing)
    variances: Floats | None = None


@dataclass(frozen=True)
class CardChannel:
    """`automatic` maps the parameters that autoMCStats makes to their bin and, if they have one, their column."""

    name: str
    data: Floats
    columns: list[CardColumn]
    mc_stat: McStatRule | None = None
    automatic: Mapping[str, tuple[int, CardColumn | None]] = field(default_factory=dict)

    @property
    def is_counting(self) -> bool:
        return self.data.size == 1 and self.mc_stat is None and not any(column.shapes for column in self.columns)


def refuse(reason: str) -> NoReturn:
    raise ModelError(f"a datacard cannot hold this model exactly: {reason}")


def card_channels(channel: TemplateChannel, poi: str | None, starts: Mapping[str, float]) -> Iterator[CardChannel]:
    if channel.data_errors == "weighted":
        refuse(f"the data of channel {channel.name!r} are weighted")
    for sample in channel.samples:
        if any(isinstance(item, Quadratic) for item in sample.systematics):
            refuse(f"sample {sample.name!r} is quadratic in coefficients; give each term a sample of its own")
    per_bin = channel.bin_parameters
    modifiers = [
        item for sample in channel.samples for item in (*per_bin.factors[sample.name], *per_bin.shifts[sample.name])
    ]
    columns = [_column(sample, poi) for sample in channel.samples]
    is_pooled = any(parameter is not None for parameter in per_bin.pooled)
    if modifiers and is_pooled and any(item.name != OWN_MODIFIER for item in modifiers):
        refuse(f"channel {channel.name!r} has Combine's MC statistics and other parameters on single bins")
    if is_pooled or (modifiers and all(item.name == OWN_MODIFIER for item in modifiers)):
        yield _with_auto_mc_stats(channel, columns, poi, starts)
    elif not modifiers:
        yield _plain(channel.name, channel.counts, columns)
    elif any(column.shapes and column.morphing.keep_total for column in columns):
        refuse(f"channel {channel.name!r} has parameters on single bins, and shapes that keep their sum")
    else:
        for index in range(channel.counts.size):
            name = channel.name if channel.counts.size == 1 else f"{channel.name}_bin{index}"
            in_bin = [
                c
                for sample, whole in zip(channel.samples, columns, strict=True)
                for c in _in_bin(channel, sample, whole, index)
            ]
            yield _plain(name, channel.counts[index : index + 1], in_bin)


def control_channel(parameter: Parameter, constraint: Poisson) -> CardChannel:
    """A Poisson constraint as the counting channel that it stands for."""
    column = CardColumn("constraint", np.array([constraint.scale]), [parameter])
    return CardChannel(f"{parameter.name}_constraint", np.array([constraint.count]), [column])


def _column(sample: Sample, poi: str | None) -> CardColumn:
    constant, factors = factors_of(sample.scale)
    strength = next((i for i, factor in enumerate(factors) if getattr(factor, "name", None) == poi is not None), None)
    factors = [factor for index, factor in enumerate(factors) if index != strength]
    nominal, size = sample.nominal, abs(constant)
    shapes = [_shape(sample, item, size) for item in sample.systematics if isinstance(item, HistoSys)]
    return CardColumn(
        sample.name,
        nominal * size,
        factors if constant >= 0 else [*factors, as_formula(-1)],
        strength is not None,
        [item for item in sample.systematics if isinstance(item, NormSys)],
        shapes,
        sample.morphing,
        None if sample.histogram.variances is None else sample.histogram.variances.ravel() * size**2,
    )


def _shape(sample: Sample, modifier: HistoSys, size: float) -> ShapeEntry:
    if modifier.interpolation != "polynomial":
        refuse(f"{modifier.name!r} on sample {sample.name!r} has {modifier.interpolation!r} interpolation")
    nominal, sides = sample.nominal, []
    for side, other in ((modifier.down, modifier.up), (modifier.up, modifier.down)):
        given, sign = (other, -1) if side is None else (side, 1)
        assert given is not None
        values, reach = given.values.ravel(), sign * modifier.width
        if sample.morphing.logarithmic:
            ratio = np.divide(values, nominal, out=np.ones(nominal.size), where=(nominal > 0) & (values > 0))
            values = values if reach == 1 else nominal * ratio**reach
            sides.append(values * (nominal.sum() / values.sum()))  # another sum would become a factor on the yield
        else:
            sides.append(nominal + reach * (values - nominal))
    return ShapeEntry(modifier.name, size * sides[0], size * sides[1], 1 / modifier.width)


def _in_bin(channel: TemplateChannel, sample: Sample, whole: CardColumn, index: int) -> Iterator[CardColumn]:
    here, per_bin = slice(index, index + 1), channel.bin_parameters
    factors = [_bin_factor(item, index) for item in per_bin.factors[sample.name]]
    constant, own = factors_of(math.prod(factors, start=as_formula(1)))
    if constant != 0:
        own = [*whole.factors, *own, *([] if constant == 1 else [as_formula(constant)])]
        shapes = [replace(shape, down=shape.down[here], up=shape.up[here]) for shape in whole.shapes]
        shapes = [shape for shape in shapes if not shape.down == shape.up == whole.nominal[here]]
        yield replace(whole, nominal=whole.nominal[here], factors=own, shapes=shapes, variances=None)
    for shift in per_bin.shifts[sample.name]:
        if (parameter := shift.parameters[index]) is not None:
            size = shift.sizes[here] * abs(factors_of(sample.scale)[0])
            name = f"{whole.process}_{shift.name}"
            yield CardColumn(name, size, [*whole.factors, parameter], whole.is_signal, whole.norms)


def _bin_factor(modifier: BinFactors, index: int) -> Formula:
    factor = as_formula(1 if (entry := modifier.parameters[index]) is None else entry)
    if isinstance(modifier, PartialFactors) and modifier.shares[index] != 1:
        factor = 1 + float(modifier.shares[index]) * (factor - 1)
    return factor * (1 if modifier.unit is None else float(modifier.unit[index]))


def _plain(name: str, data: Floats, columns: list[CardColumn]) -> CardChannel:
    columns = [part for column in columns for part in _positive_parts(column)]
    morphed = [column.morphing for column in columns if column.shapes]
    return CardChannel(name, data, columns, None if all(item.keep_total for item in morphed) else _UNNORMALISED)


def _positive_parts(column: CardColumn) -> Iterator[CardColumn]:
    """Combine empties negative bins, so a template that has them, or can get them, is the difference of two."""
    lift = np.maximum(-column.nominal, 0)
    if column.shapes and column.morphing == Morphing():
        # Between its two sides the interpolation dips, by less than a tenth of their difference.
        falls = [
            np.maximum(column.nominal - np.minimum(item.down, item.up), abs(item.up - item.down) / 10) * item.entry
            for item in column.shapes
        ]
        lift = np.maximum(_SIGMAS_KEPT_POSITIVE * np.hypot.reduce(falls) - column.nominal, 0)
    elif column.shapes:
        lift = 0 * lift
    shapes = [replace(shape, down=shape.down + lift, up=shape.up + lift) for shape in column.shapes]
    if (nominal := column.nominal + lift).any() or shapes:
        yield replace(column, nominal=nominal if nominal.sum() > 0 else np.maximum(nominal, FLOOR), shapes=shapes)
    if lift.any():
        factors = [*column.factors, as_formula(-1)]
        yield CardColumn(f"{column.process}_negative", lift, factors, column.is_signal, column.norms)


def _with_auto_mc_stats(
    channel: TemplateChannel, columns: list[CardColumn], poi: str | None, starts: Mapping[str, float]
) -> CardChannel:
    """Finds a threshold at which Combine pools the same bins, and gives the same kind of parameter to each process."""
    per_bin, counts = channel.bin_parameters, [0.0]
    automatic: dict[str, tuple[int, CardColumn | None]] = {
        p.name: (i, None) for i, p in enumerate(per_bin.pooled) if p is not None
    }
    for sample, column in zip(channel.samples, columns, strict=True):
        factors, shifts = per_bin.factors[sample.name], per_bin.shifts[sample.name]
        for parameters in [item.parameters for item in factors] + [item.parameters for item in shifts]:
            for index, parameter in enumerate(parameters):
                if isinstance(parameter, Parameter):
                    automatic[parameter.name] = (index, column)
                    counts += [parameter.constraint.count] if isinstance(parameter.constraint, Poisson) else []
    is_pooled = np.array([parameter is not None for parameter in per_bin.pooled] or [False] * channel.counts.size)
    scales = scales_at([sample.scale for sample in channel.samples], {**starts, poi or "": 1.0})
    yields = np.array([np.maximum(sample.nominal, FLOOR) for sample in channel.samples])
    variances = np.array(
        [0 * s.nominal if s.histogram.variances is None else s.histogram.variances.ravel() for s in channel.samples]
    )
    for with_signal in (False, True):
        weights = scales * [with_signal or not column.is_signal for column in columns]
        events = effective_events(weights @ yields, weights**2 @ variances)
        threshold = float(max([*counts, *events[~is_pooled]]))
        if (events[is_pooled] > threshold).all():
            return CardChannel(
                channel.name, channel.counts, columns, McStatRule(threshold, with_signal, False), automatic
            )
    refuse(f"no threshold of autoMCStats pools the MC errors of the same bins as channel {channel.name!r} does")
