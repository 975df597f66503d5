"""Flattening template channels into the arrays of `records.Layout`."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.errors import ModelError
from hepprof.formula.nodes import Call, Constant, Formula, Symbol
from hepprof.likelihood.templates.interpolation import matching_polynomials
from hepprof.likelihood.templates.records import CURVE, INDEX, INTERPOLATIONS, LOCAL, NORM, ROW, Layout
from hepprof.model.constraints import Gaussian, Poisson
from hepprof.model.parameters import Parameter
from hepprof.model.templates.bin_parameters import BinParameters, PerBin
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.modifiers import HistoSys, Morphing, NormSys
from hepprof.model.templates.samples import Sample

_NO_MORPHING = Morphing()
_ROUNDING = 0.003  # of a cell's largest shift
_MAX_FACTORS = 16  # a row's second derivatives cost the cube of this; longer products stay formulas


def local_parameters(
    channels: Sequence[TemplateChannel], parameters: Mapping[str, Parameter], used_elsewhere: Collection[str]
) -> dict[str, int]:
    """The parameters that a bin can solve for by itself, with that bin, in the order of the bins.

    Such a parameter is constrained, acts in one way on one bin, and never multiplies another like it.
    """
    uses: Counter[str] = Counter()
    bin_of: dict[str, int] = {}
    offset = 0
    for channel in channels:
        for per_bin in channel.bin_parameters.lists():
            for index, parameter in enumerate(per_bin):
                if parameter is not None:
                    uses[parameter.name] += 1
                    bin_of[parameter.name] = offset + index
        offset += channel.counts.size
    local = {
        name
        for name, count in uses.items()
        if count == 1 and name not in used_elsewhere and isinstance(parameters[name].constraint, Gaussian | Poisson)
    }
    for channel in channels:
        for factors in channel.bin_parameters.factors.values():
            if len(factors) > 1:
                for together in zip(*(factor.parameters for factor in factors), strict=True):
                    local.difference_update([p.name for p in together if p is not None and p.name in local][:-1])
    return {name: bin_of[name] for name in sorted(local, key=lambda name: (bin_of[name], name))}


@dataclass(frozen=True)
class RowOrigin:
    """Whose yield a row holds, and in which bins of the whole layout. A `variance` row holds no yield."""

    channel: str
    sample: str
    bins: Indices
    variance: bool


class LayoutBuilder:
    """`position` gives each parameter's index: the `outer` ones first, then those of `local` in order."""

    def __init__(
        self,
        channels: Sequence[TemplateChannel],
        parameters: Mapping[str, Parameter],
        position: Mapping[str, int],
        local: Mapping[str, int],
    ) -> None:
        self.position, self.outer = position, len(position) - len(local)
        self.bin_count = sum(channel.counts.size for channel in channels)
        self.formulas: list[Formula] = []
        self.origins: list[RowOrigin] = []
        self._formula_input: dict[int, int] = {}
        self._rows: list[tuple[float, ...]] = []
        self._cells: list[tuple[Floats, Floats, Floats, Indices]] = []
        self._factors: list[int] = []
        self._norms: list[tuple[int, int, float, float]] = []
        self._morphs: list[int] = []
        self._curves: dict[tuple[int, int, float], int] = {}
        self._shifts: list[Floats] = []
        self._roots: set[str] = set()
        self._cell_count = self._shift_count = 0
        offset = 0
        for channel in channels:
            self._add_channel(channel, offset)
            offset += channel.counts.size
        self.layout = self._finish([parameters[name] for name in local], list(local.values()))

    def _add_channel(self, channel: TemplateChannel, offset: int) -> None:
        per_bin, size = channel.bin_parameters, channel.counts.size
        pooled, pooled_columns, outer = self._columns([per_bin.pooled], size, offset)
        if outer:
            raise ModelError(
                f"channel {channel.name!r}: its MC-statistics parameters must keep their Gaussian constraints, "
                "and cannot be the parameter of interest or appear elsewhere in the model"
            )
        self._roots.update(parameter.name for parameter in per_bin.pooled if parameter is not None)
        for sample in channel.samples:
            self._add_sample(channel.name, sample, per_bin, offset)
            if sample.name in per_bin.pooled_variances and pooled.any():
                bins = np.flatnonzero(pooled)
                origin = RowOrigin(channel.name, sample.name, offset + bins, variance=True)
                variances = per_bin.pooled_variances[sample.name][bins]
                self._add_row(origin, sample, variances, np.ones(len(bins)), pooled_columns[bins], (), None)

    def _add_sample(self, channel: str, sample: Sample, per_bin: BinParameters, offset: int) -> None:
        size, factors = sample.nominal.size, per_bin.factors[sample.name]
        unit = np.prod([np.ones(size), *(factor.unit for factor in factors if factor.unit is not None)], axis=0)
        _, columns, outer = self._columns([factor.parameters for factor in factors], size, offset)
        for bins, inputs in _pieces(np.ones(size, dtype=bool), outer):
            share = unit[bins]
            if sample.morphing.keep_total:  # the rescaling needs every bin, so the others are there with no weight
                bins, share = np.arange(size), unit * np.isin(np.arange(size), bins)
            origin = RowOrigin(channel, sample.name, offset + bins, variance=False)
            self._add_row(origin, sample, sample.nominal[bins], share, columns[bins], inputs, bins)
        for shift in per_bin.shifts[sample.name]:
            shifted, columns, outer = self._columns([shift.parameters], size, offset)
            for bins, inputs in _pieces(shifted, outer):
                origin = RowOrigin(channel, sample.name, offset + bins, variance=False)
                self._add_row(origin, sample, shift.sizes[bins], np.ones(len(bins)), columns[bins], inputs, None)

    def _columns(self, lists: Sequence[PerBin], size: int, offset: int) -> tuple[Mask, Indices, dict[int, list[int]]]:
        """For each bin: whether it has a parameter, its column, and the outer parameters that multiply it."""
        present, columns = np.zeros(size, dtype=bool), np.arange(offset, offset + size)
        outer: dict[int, list[int]] = {}
        for per_bin in lists:
            positions = np.array([-1 if p is None else self.position[p.name] for p in per_bin] or [-1] * size)
            present |= positions >= 0
            columns = np.where(positions >= self.outer, positions - self.outer + self.bin_count, columns)
            for index in np.flatnonzero((positions >= 0) & (positions < self.outer)):
                outer.setdefault(int(index), []).append(positions[index])
        return present, columns, outer

    def _add_row(
        self,
        origin: RowOrigin,
        sample: Sample,
        nominal: Floats,
        unit: Floats,
        columns: Indices,
        inputs: Sequence[int],
        morphed_bins: Indices | None,
    ) -> None:
        power = 2 if origin.variance else 1
        scale, factors = self._split_scale(sample.scale)
        factors = [*factors, *inputs] * power
        norms = power * [
            (self.position[item.name], INTERPOLATIONS[item.interpolation], item.up, item.down)
            for item in sample.systematics
            if isinstance(item, NormSys) and not item.up == item.down == 1
        ]
        curves: list[int] = []
        shifts, morphing = np.empty(0), _NO_MORPHING
        if morphed_bins is not None:
            (curves, shifts), morphing = self._morphs_of(sample, morphed_bins), sample.morphing
        floor = -np.inf if morphing.floor is None else morphing.floor
        self._rows.append(
            (
                *(self._cell_count, len(nominal), len(self._factors), len(factors)),
                *(len(self._norms), len(norms), len(self._morphs), len(curves), self._shift_count),
                *(morphing.logarithmic, scale**power, floor, nominal.sum() if morphing.keep_total else 0.0),
            )
        )
        self.origins.append(origin)
        self._cells.append((nominal, unit, _rounding(nominal, shifts, morphing), columns))
        self._factors += factors
        self._norms += norms
        self._morphs += curves
        self._shifts.append(shifts)
        self._cell_count += len(nominal)
        self._shift_count += len(shifts)

    def _split_scale(self, scale: Formula) -> tuple[float, list[int]]:
        """A constant and the inputs whose product is the scale. What is not a parameter becomes a new input."""
        constant, inputs, pending = 1.0, [], [scale]
        while pending:
            node = pending.pop()
            if isinstance(node, Constant):
                constant *= node.value
            elif isinstance(node, Symbol):
                inputs.append(self.position[node.name])
            elif isinstance(node, Call) and node.operation == "mul" and len(inputs) + len(pending) < _MAX_FACTORS:
                pending += node.operands
            else:
                if id(node) not in self._formula_input:
                    self._formula_input[id(node)] = self.outer + len(self.formulas)
                    self.formulas.append(node)
                inputs.append(self._formula_input[id(node)])
        return constant, inputs

    def _morphs_of(self, sample: Sample, bins: Indices) -> tuple[list[int], Floats]:
        """The curves of the variations that change these bins, and their block of shifts."""
        variations = [item for item in sample.systematics if isinstance(item, HistoSys)]
        if not variations:
            return [], np.empty(0)
        chosen, nominal = slice(None) if len(bins) == sample.nominal.size else bins, sample.nominal[bins]
        sides = [(item.up or item.down, item.down or item.up) for item in variations]
        varied = np.array([[side.values.reshape(-1)[chosen] for side in pair if side] for pair in sides])
        if sample.morphing.logarithmic:
            usable = (varied > 0) & (nominal > 0)
            changes = np.log(np.divide(varied, nominal, out=np.ones_like(varied), where=usable))
        else:
            changes = varied - nominal
        changes[np.array([(item.up is None, item.down is None) for item in variations])] *= -1
        effective = changes.any(axis=(1, 2))
        up, down = changes[effective, 0], changes[effective, 1]
        curves = [
            self._curves.setdefault(
                (self.position[item.name], INTERPOLATIONS[item.interpolation], item.width), len(self._curves)
            )
            for item in compress(variations, effective)
        ]
        return curves, (np.concatenate([up - down, up + down]).T / 2).ravel()

    def _finish(self, local: Sequence[Parameter], local_bins: Sequence[int]) -> Layout:
        nominal, unit, rounding, column = (np.concatenate(arrays) for arrays in zip(*self._cells, strict=True))
        norms = np.zeros(len(self._norms), dtype=NORM)
        norms["parameter"], norms["kind"], up, down = np.array(self._norms).reshape(-1, 4).T
        norms["log_up"], norms["log_down"] = np.log(up), np.log(down)
        for power, coefficients in enumerate(matching_polynomials(norms["log_up"], norms["log_down"]), start=1):
            norms[f"c{power}"] = coefficients
        curves, morph_curve = np.array(list(self._curves), dtype=CURVE), np.array(self._morphs, dtype=INDEX)
        shifts = np.empty(self._shift_count)
        end = self._shift_count
        while self._shifts:  # each block is freed as it is copied, since together they can fill the memory
            block = self._shifts.pop()
            shifts[end - len(block) : end] = block
            end -= len(block)
        return Layout(
            rows=np.array(self._rows, dtype=ROW),
            nominal=nominal,
            unit=unit,
            rounding=rounding,
            column=column.astype(INDEX),
            factors=np.array(self._factors, dtype=INDEX),
            norms=norms,
            morph_curve=morph_curve,
            morph_parameter=curves["parameter"][morph_curve],
            curves=curves,
            shifts=shifts,
            first_local=np.searchsorted(local_bins, np.arange(self.bin_count + 1)).astype(INDEX),
            locals=np.array([self._local(index, p) for index, p in enumerate(local)], dtype=LOCAL),
        )

    def _local(self, index: int, parameter: Parameter) -> tuple[int, bool, bool, float, float, float]:
        constraint = parameter.constraint
        assert constraint is not None
        strength = constraint.scale if isinstance(constraint, Poisson) else constraint.width**-2
        poisson, root = isinstance(constraint, Poisson), parameter.name in self._roots
        return (self.bin_count + index, poisson, root, strength, *parameter.limits)


def _rounding(nominal: Floats, shifts: Floats, morphing: Morphing) -> Floats:
    """A bin that the data push onto its floor is a corner of -ln L. The rounding never reaches the nominal."""
    if morphing.floor is None or morphing.logarithmic or not len(shifts):
        return np.zeros(len(nominal))
    reach: Floats = _ROUNDING * abs(shifts.reshape(len(nominal), -1)).max(axis=1)
    np.minimum(reach, nominal - morphing.floor, out=reach, where=nominal > morphing.floor)
    return reach


def _pieces(present: Mask, outer: Mapping[int, list[int]]) -> Iterator[tuple[Indices, list[int]]]:
    """The bins that can share a row. One that outer parameters multiply needs a row of its own, with them."""
    shared = present.copy()
    shared[list(outer)] = False
    if shared.any():
        yield np.flatnonzero(shared), []
    for index, inputs in outer.items():
        yield np.array([index]), inputs
