"""Flattening template channels into the arrays of `records.Layout`."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.errors import ModelError
from hepprof.formula.nodes import Formula, Symbol
from hepprof.likelihood.curvature import zeros
from hepprof.likelihood.templates.interpolation import morph_shifts, norm_records
from hepprof.likelihood.templates.records import (
    BLOCK,
    CELL,
    INDEX,
    INTERPOLATIONS,
    LOCAL,
    MORPH,
    ROW,
    Layout,
    slope_words,
)
from hepprof.model.constraints import Gaussian, Poisson
from hepprof.model.parameters import Parameter
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.mc_statistics import PartialFactors, factors_of, is_scale
from hepprof.model.templates.modifiers import Morphing
from hepprof.model.templates.quadratic import Quadratic
from hepprof.model.templates.samples import Sample, tables_of

_NO_MORPHING = Morphing()
_ROUNDING = 0.003  # of a cell's largest shift
_BINS_PER_BLOCK = 16  # of a channel whose bins have inputs of their own, so that its cost is linear in them


def local_parameters(
    channels: Sequence[TemplateChannel], parameters: Mapping[str, Parameter], used_elsewhere: Collection[str]
) -> dict[str, int]:
    """The parameters that a bin can solve for by itself, with that bin, in the order of the bins.

    Such a parameter is constrained, acts in one way on one bin, and never multiplies another like it.
    """
    use: dict[str, tuple[int, int]] = {}
    outer, offset = set(used_elsewhere), 0
    for channel in channels:
        shifts = {id(shift.parameters) for listed in channel.bin_parameters.shifts.values() for shift in listed}
        for number, per_bin in enumerate(channel.bin_parameters.lists()):
            way = -1 if id(per_bin) in shifts else number
            for index, p in enumerate(per_bin, offset):
                if p is not None and use.setdefault(p.name, (index, way)) != (index, way):
                    outer.add(p.name)
        offset += channel.counts.size
    local = {name for name in use if name not in outer and isinstance(parameters[name].constraint, Gaussian | Poisson)}
    for factors in (listed for c in channels for listed in c.bin_parameters.factors.values() if len(listed) > 1):
        for together in zip(*(factor.parameters for factor in factors), strict=True):
            local.difference_update([p.name for p in together if isinstance(p, Symbol) and p.name in local][:-1])
    return {name: index for index, name in sorted((use[name][0], name) for name in local)}


class Cells(NamedTuple):
    """Whose yield each cell holds: the bin and the sample, counted through all channels, and its local or -1."""

    bin: Indices
    sample: Indices
    local: Indices


class _Template(NamedTuple):
    """A sample's nominal histogram, one of its per-bin shifts, or its variances. It becomes one or more rows."""

    start: int  # of its bins among those of all templates
    sample: int
    factors: list[int]
    own: dict[int, list[Formula]]  # the factors of single bins
    fields: tuple[Any, ...]  # those of its rows, from `norm` on
    norms: int
    width: int  # the numbers in each bin at `shift`
    terms: int
    keeps_total: bool


class LayoutBuilder:
    """`position` gives each parameter's index: the outer ones first, then those of `local` in order.

    The layout's inputs are the outer parameters, followed by `formulas`. `normed` and `morphed` name the parameters
    of `NormSys` and `HistoSys`, and `kinked` those with a kink at 0.
    """

    def __init__(
        self,
        channels: Sequence[TemplateChannel],
        parameters: Mapping[str, Parameter],
        position: Mapping[str, int],
        local: Mapping[str, int],
    ) -> None:
        self.outer, self.formulas = len(position) - len(local), list[Formula]()
        self._input: dict[Any, int] = dict(position)  # formulas go by their id
        self._number: dict[str | int, int] = {}  # the same within the current block
        self._local = {name: index for index, name in enumerate(local)}
        self._locals = np.array([_local_record(parameters[name]) for name in local], dtype=LOCAL)
        self._tables: dict[str, list[Any]] = defaultdict(list)
        self._local_bins, self._used = list(local.values()), (0, 0, 0, 0)  # the first four fields of the next row
        self._bin_count = self._sample_count = self._template_bins = self._shift_count = 0
        self.normed, self.morphed, self.kinked = set[str](), set[str](), set[str]()
        for channel in channels:
            self._add_channel(channel)
        self.layout, self.cells = self._finish()

    def _add_channel(self, channel: TemplateChannel) -> None:
        size, tables, shared = channel.counts.size, self._tables, dict[str | int, int]()
        self._number, self._size = shared, size
        self._sorted: dict[int, tuple[Indices, dict[int, list[Formula]]]] = {}
        templates = [template for sample in channel.samples for template in self._templates(channel, sample)]
        # Each block repeats the shared inputs' curvature, so where they are many it takes more bins.
        step = max(_BINS_PER_BLOCK, len(shared) // 3) if any(template.own for template in templates) else size
        for start in range(0, size, step):
            self._number, stop, first_row = dict(shared), min(start + step, size), len(tables["rows"])
            first_bin = self._bin_count + start
            first, last = (bisect_left(self._local_bins, self._bin_count + end) for end in (start, stop))
            columns = stop - start + last - first
            self._locals["column"][first:last] = np.arange(stop - start, columns)
            for template in templates:
                singles = [i for i in range(start, stop) if i in template.own] if template.own else []
                for low, high in pairwise(sorted({start, stop, *singles, *(i + 1 for i in singles)})):
                    self._add_row(template, low, high, start)
            rows, inputs = len(tables["rows"]) - first_row, [self._input[key] for key in self._number]
            tables["blocks"].append(
                (first_bin, stop - start, first_row, rows, len(tables["inputs"]), len(inputs), columns)
            )
            tables["inputs"] += inputs
        self._bin_count += size

    def _templates(self, channel: TemplateChannel, sample: Sample) -> Iterator[_Template]:
        per_bin, number, tables = channel.bin_parameters, self._number, self._tables
        constant, factors = factors_of(sample.scale)
        rates, shapes, _ = tables_of(sample)
        listed = zip(rates.names, rates.interpolations, *[iter(rates.sides)] * 2, strict=True)
        norms = []
        for name, how, up, down in listed:
            if not up == down == 1:
                norms.append((number.setdefault(name, len(number)), INTERPOLATIONS[how], up, down))
                self.normed.add(name)
                if how == "linear" or (how == "exponential" and math.log(up) != -math.log(down)):
                    self.kinked.add(name)
        unit, local = channel.counts_per_unit, self._sort(())[0]
        own: dict[int, list[Formula]] = {}
        scales: dict[int, list[Formula]] = {}  # they also multiply what is added to the sample
        for factor in per_bin.factors[sample.name]:
            indices, outer = self._sort(factor.parameters)
            unit, local = unit if factor.unit is None else unit * factor.unit, np.maximum(local, indices)
            shares = factor.shares if isinstance(factor, PartialFactors) else None
            if shares is not None:
                self._locals["share"][indices[indices >= 0]] = shares[indices >= 0]
            for i, (item,) in outer.items():
                own.setdefault(i, []).append(item if shares is None else 1 + float(shares[i]) * (item - 1))
                if is_scale(item):
                    scales.setdefault(i, []).append(item)

        def template(values: Floats, unit: Floats, local: Indices, own: Any, power: int, morphed: bool) -> _Template:
            morphing = sample.morphing if morphed else _NO_MORPHING
            variations, shifts = morph_shifts(values, shapes.sides if morphed else (), morphing.logarithmic)
            floor, width = -np.inf if morphing.floor is None else morphing.floor, sum(map(len, shifts))
            rounding, keeps_total = np.zeros(len(values)), morphing.keep_total and bool(width or values.min() < floor)
            if morphing.floor is not None and width and not morphing.logarithmic:  # it never reaches the nominal
                largest = reduce(np.maximum, [abs(chunk).max(axis=0) for chunk in shifts])
                rounding = np.minimum(_ROUNDING * largest, np.where(values > floor, values - floor, np.inf))
            terms, form = self._quadratic(sample) if morphed else ([], [])
            evens, names = width - len(variations), [shapes.names[k] for k in variations]
            self.morphed.update(names)
            self.kinked.update(shapes.names[k] for k in variations[:evens] if shapes.interpolations[k] == "linear")
            fields = (
                *(len(tables["norms"]), power * len(norms), len(tables["morphs"]), len(variations), evens),
                *(len(tables["factors"]), len(terms), len(form) > 1, len(values)),
                *(constant**power, floor, values.sum() if keeps_total else 0.0),
                *(self._store(len(values), shifts), self._store_lines(form), morphing.logarithmic),
            )
            tables["factors"] += terms
            tables["norms"] += power * norms
            tables["morphs"] += [number.setdefault(name, len(number)) for name in names]
            tables["kinds"] += [INTERPOLATIONS[shapes.interpolations[k]] for k in variations]
            tables["widths"] += [shapes.widths[k] for k in variations]
            tables["bins"].append((values, unit, rounding, local))
            self._template_bins += len(values)
            inputs, own = power * self._numbered(factors), {i: power * items for i, items in own.items()}
            start, sizes = self._template_bins - len(values), (power * len(norms), width, len(terms))
            return _Template(start, self._sample_count, inputs, own, fields, *sizes, keeps_total)

        yield template(sample.nominal, unit, local, own, 1, morphed=True)
        added = [(shift.parameters, shift.sizes, 1) for shift in per_bin.shifts[sample.name]]
        if sample.name in per_bin.pooled_variances:
            added.append((per_bin.pooled, per_bin.pooled_variances[sample.name], 2))
        for parameters, sizes, power in added:
            local, outer = self._sort(parameters)
            if power == 2 and outer:
                raise ModelError(
                    f"channel {channel.name!r}: its MC-statistics parameters must keep their Gaussian constraints, "
                    "and cannot be the parameter of interest or appear elsewhere in the model"
                )
            present = local >= 0
            self._locals["root"][local[present]] = power == 2
            present[list(outer)] = True
            own = {i: scales.get(i, []) + outer.get(i, []) for i in {*scales, *outer} if present[i]}
            if present.any():
                yield template(present * sizes, channel.counts_per_unit**power, local, own, power, morphed=False)
        self._sample_count += 1

    def _quadratic(self, sample: Sample) -> tuple[list[int], list[Floats]]:
        """The inputs of the sample's `Quadratic`, and by bin its linear terms and each row of its triangle."""
        for item in [item for item in tables_of(sample).others if type(item) is Quadratic]:
            form = [item.linear]
            if item.quadratic is not None:
                form += [item.quadratic[:, a, : a + 1] for a in range(len(item.coefficients))]
            return self._numbered(item.coefficients), form
        return [], []

    def _store_lines(self, matrices: list[Floats]) -> int:
        """Where in `shifts` the columns of these matrices will start, one after the other."""
        return [*(self._store(matrix.shape[1], [matrix]) for matrix in matrices), 0][0]

    def _store(self, size: int, chunks: list[Floats]) -> int:
        """Where in `shifts` a matrix of so many bins will start, whose columns come as chunks of rows."""
        if width := sum(map(len, chunks)):
            self._tables["shifts"].append((self._shift_count, size, width, chunks))
        self._shift_count += size * width
        return self._shift_count - size * width

    def _sort(self, per_bin: Sequence[Formula | None]) -> tuple[Indices, dict[int, list[Formula]]]:
        """Each bin's local parameter or -1, and by bin the entries that are not local."""
        if id(per_bin) not in self._sorted:
            indices = [self._local.get(item.name, -1) if isinstance(item, Symbol) else -1 for item in per_bin]
            outer = {i: [item] for i, item in enumerate(per_bin) if indices[i] < 0 and item is not None}
            self._sorted[id(per_bin)] = np.array(indices or [-1] * self._size), outer
        return self._sorted[id(per_bin)]

    def _numbered(self, factors: Sequence[Formula]) -> list[int]:
        """Their numbers in the current block. What is not a parameter becomes a new input."""
        for factor in factors:
            if not isinstance(factor, Symbol) and id(factor) not in self._input:
                self._input[id(factor)] = self.outer + len(self.formulas)
                self.formulas.append(factor)
        keys = (factor.name if isinstance(factor, Symbol) else id(factor) for factor in factors)
        return [self._number.setdefault(key, len(self._number)) for key in keys]

    def _add_row(self, template: _Template, low: int, high: int, block_start: int) -> None:
        # The rescaling to the total needs every bin, so the others are there with no weight.
        first, count = (0, self._size) if template.keeps_total else (low, high - low)
        factors, tables = template.factors, self._tables
        if low in template.own:
            factors = factors + self._numbered(template.own[low])
        *fields, shift, form, logarithmic = template.fields
        places = shift + first * template.width, form + first
        tables["rows"].append((*self._used, count, len(tables["factors"]), len(factors), *fields, *places, logarithmic))
        cell, norms, sums, slopes = self._used
        tables["runs"].append((first - cell, template.start, low, high, self._bin_count, block_start, template.sample))
        self._used = (
            cell + count,
            norms + template.norms,
            sums + template.width,
            slopes + slope_words(count, template.terms),
        )
        tables["factors"] += factors

    def _finish(self) -> tuple[Layout, Cells]:
        tables = self._tables
        rows, blocks = np.array(tables["rows"], dtype=ROW), np.array(tables["blocks"], dtype=BLOCK)
        index, start, low, high, first_bin, block_start, sample = np.array(tables["runs"]).T.repeat(
            rows["cells"], axis=1
        )
        index += np.arange(len(index))  # each cell's bin in its channel
        inside, start = (low <= index) & (index < high), start + index
        nominal, unit, rounding, local = (np.concatenate(pieces)[start] for pieces in zip(*tables["bins"], strict=True))
        index, local = np.where(inside, index, low), np.where(inside, local, -1)
        cells, has_local = np.zeros(len(index), dtype=CELL), local >= 0
        cells["nominal"], cells["unit"], cells["rounding"], cells["column"] = (
            nominal,
            unit * inside,
            rounding,
            index - block_start,
        )
        cells["column"][has_local] = self._locals["column"][local[has_local]]
        first_local = np.array(self._local_bins).searchsorted(np.arange(self._bin_count + 1))

        shifts = zeros(self._shift_count)
        for at, size, width, chunks in tables["shifts"]:
            matrix = shifts[at : at + size * width].reshape(size, width)
            np.concatenate(chunks, out=matrix.T)
            chunks.clear()  # together they can fill the memory
        morphs = np.empty(len(tables["morphs"]), MORPH)
        morphs["input"], morphs["kind"], morphs["width"] = tables["morphs"], tables["kinds"], tables["widths"]
        layout = Layout(
            *(blocks, np.array(tables["inputs"], dtype=np.intp), rows, cells, np.array(tables["factors"], dtype=INDEX)),
            *(norm_records(tables["norms"]), morphs, shifts),
            *(first_local.astype(INDEX), self._locals, np.empty(0, dtype=np.intp)),
        )
        return layout, Cells(first_bin + index, sample.copy(), local)


def _local_record(parameter: Parameter) -> tuple[Any, ...]:
    constraint = parameter.constraint
    assert constraint is not None
    strength = constraint.scale if isinstance(constraint, Poisson) else constraint.width**-2
    return (0, strength, *parameter.limits, 1.0, isinstance(constraint, Poisson), False)
