"""One column of a card, as a template or a density, with its scale and variations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.functions import exp
from hepprof.formula.interpolation import shift
from hepprof.formula.nodes import Formula, as_formula
from hepprof.io.datacard.card import EFFECTS, LINEAR, LOG_NORMALS, SHAPES, Column, Effect, Entry, down_and_up
from hepprof.io.datacard.morphing import read_variations
from hepprof.io.datacard.parameters import Parameters
from hepprof.io.datacard.shapes import CardShapes, Reference
from hepprof.model.histograms import Axis, Histogram
from hepprof.model.parameters import Parameter
from hepprof.model.templates.modifiers import Modifier, Morphing
from hepprof.model.templates.variation_tables import Systematics, VariationTable

FLOOR = 1e-9
_SMOOTH_WITHIN = 0.5  # where an asymmetric log-normal passes from one side to the other
_ACTS_AS = {kind: kind for kind in EFFECTS} | {kind: "shape?" if kind.endswith("?") else "shape" for kind in SHAPES}


@dataclass
class Process:
    """`variances` are kept only where the channel has autoMCStats. A `density` has the `nominal` yield in one bin."""

    name: str
    is_signal: bool
    nominal: Floats
    scale: Formula
    variances: Floats | None = None
    density: Reference | None = None
    axes: tuple[Axis, ...] | None = None
    log_normals: list[tuple[Parameter, float, float]] = field(default_factory=list)  # the factors at -1 and +1
    shapes: VariationTable = field(default_factory=VariationTable)
    per_bin: list[Modifier] = field(default_factory=list)
    morphing: Morphing = field(default_factory=Morphing)

    def systematics(self) -> Systematics:
        factors = [factor for _, down, up in self.log_normals for factor in (up, down)]
        norms = VariationTable.of([item[0] for item in self.log_normals], factors, "combine")
        return Systematics(norms, self.shapes, self.per_bin)

    def whole_scale(self) -> Formula:
        """The scale with its log-normal factors."""
        exponent = as_formula(0)
        for x, down, up in self.log_normals:
            up, down = math.log(up), math.log(down)
            exponent += x * up if math.isclose(up, -down, rel_tol=1e-14) else shift(x, up, down, _SMOOTH_WITHIN)
        return self.scale * exp(exponent) if self.log_normals else self.scale


class ProcessBuilder:
    """Finds a column's shape when it is made, so that a workspace's variables are known before any formula."""

    def __init__(
        self, shapes: CardShapes, column: Column, entries: Sequence[tuple[Effect, Entry]], parameters: Parameters
    ) -> None:
        self._card, self._shapes, self._parameters = shapes.card, shapes, parameters
        self.column, self._entries, self._mc_stat = column, entries, shapes.card.mc_stat.get(column.channel)
        self._gamma, self._norms = self._only_gamma(), dict[str, tuple[float, float]]()
        self.is_absent = self._card.rates[column] == 0 and self._gamma is None
        found = None if self.is_absent else shapes.nominal(column, with_errors=self._mc_stat is not None)
        self._place = None if found is None else found[0]
        self.histogram = None if found is None else found[1]
        self.is_density, self._own_norm = False, as_formula(1)
        if self._place is not None and self._place.is_in_workspace:
            self._look_into_workspace(self._place)

    def build(self, scale: Formula, size: int) -> Process | None:
        """The process with `size` bins, or None if the column is empty."""
        column, gamma, histogram = self.column, self._gamma, self.histogram
        if self.is_absent or ((rate := self._rate()) == 0 and gamma is None):
            return None
        # With autoMCStats the histogram is the yield. Otherwise it gives only the shape.
        as_given = histogram is not None and self._mc_stat is not None and not self.is_density
        if gamma is not None:
            weight = self._weight(gamma, rate)
            scale = scale * self._parameters.free[gamma.name]
            scale, rate = (scale / (gamma.arguments[0] or 1), rate) if as_given else (scale, weight)
        process = Process(column.process, column in self._card.signals, np.array([rate]), scale * self._own_norm)
        shapes = self._apply_factors(process)
        if histogram is not None and (shapes or not self.is_density):
            self._apply_histogram(process, histogram, shapes, size, as_given)
        elif shapes and self.is_density:
            shapes[0].line.fail(f"{column} is a pdf, and a {shapes[0].kind} line can morph only histograms")
        else:
            process.density = self._place
            process.nominal = process.nominal if self.is_density else _padded(process.nominal, size)
            for effect in shapes:
                effect.line.slip(f"{column} has no histogram for this {effect.kind} line", "the entry is skipped")
        process.log_normals = [(self._parameters.free[name], down, up) for name, (down, up) in self._norms.items()]
        return process

    def _look_into_workspace(self, place: Reference) -> None:
        files = self._shapes.files
        with self._card.rate_line.blamed():
            self.is_density = files.class_name(place) != "RooDataHist"
            if self.is_density and files.class_name(norm := Reference(place.path, f"{place.name}_norm")):
                kind = "Sig" if self.column in self._card.signals else "Bkg"
                name = f"shape{kind}_{self.column.process}_{self._shapes.prefix}{self.column.channel}__norm"
                self._own_norm = files.workspaces.function(*norm, rename=name)
                self._parameters.note_norm(norm.name.partition(":")[2], name)

    def _rate(self) -> float:
        rate, line = self._card.rates[self.column], self._card.rate_line
        if self.histogram is None or self.is_density:
            if rate == -1:
                cause = f"a rate of -1 stands for the sum of a histogram, and {self.column} has none"
                line.slip(cause, "the rate is negative")
            return rate
        total = float(self.histogram.values.sum())
        if rate > 0 and abs(total - rate) > 0.01 * max(1.0, rate):
            reading = "the rate counts" if self._mc_stat is None else "the histogram counts"
            line.slip(f"the rate of {self.column} is {rate:g}, but its histogram sums to {total:g}", reading)
        if rate != -1 and rate < 0 < total and self._mc_stat is not None:
            line.slip(f"with autoMCStats Combine ignores the negative rate of {self.column}", "the histogram counts")
        return total if rate == -1 else rate

    def _only_gamma(self) -> Effect | None:
        gammas = [effect for effect, _ in self._entries if effect.kind == "gmN"]
        if len(gammas) > 1:
            gammas[1].line.fail(f"{self.column} already has the gmN {gammas[0].name!r}")
        return gammas[0] if gammas else None

    def _weight(self, gamma: Effect, rate: float) -> float:
        weight, (events,) = down_and_up(gamma.entries[self.column])[1], gamma.arguments
        if abs(weight * events - rate) > max(0.05 * max(rate, 1.0), weight):
            cause = f"{events:g} events of weight {weight:g} are not the rate {rate:g} of {self.column}"
            gamma.line.slip(cause, "the weight counts")
        return weight

    def _apply_factors(self, process: Process) -> list[Effect]:
        """Applies the effects that only scale the yield, and returns the others."""
        shapes, seen, column = [], set(), self.column
        for effect, entry in self._entries:
            kind = _ACTS_AS[effect.kind]
            if kind == "shape?":
                with effect.line.blamed():
                    kind = "shape" if self._shapes.has_variation(column, f"{effect.histogram_name}Up") else "lnN"
            if (effect.name, kind) in seen:
                effect.line.slip(f"{effect.name!r} acts twice as {kind} on {column}", "both entries count")
            seen.add((effect.name, kind))
            if kind == "shape":
                shapes.append(effect)
            elif kind in LOG_NORMALS:
                self._add_norm(effect, *down_and_up(entry))
            elif kind in LINEAR:
                process.scale *= 1 + down_and_up(entry)[1] * self._parameters.free[effect.name]
            elif kind == "gmM":
                process.scale *= self._parameters.free[effect.name]
        return shapes

    def _add_norm(self, effect: Effect, down: float, up: float) -> None:
        # The logarithm of the factor is linear in those of its two ends, so a lnN and a shape of one name merge.
        if (earlier := self._norms.get(effect.name)) is not None:
            down, up = earlier[0] * down, earlier[1] * up
        if not (0 < down < math.inf and 0 < up < math.inf):
            effect.line.fail(f"the entry for {self.column} scales its yield to 0 or without bound")
        self._norms[effect.name] = (down, up)

    def _apply_histogram(
        self, process: Process, histogram: Histogram, shapes: list[Effect], size: int, as_given: bool
    ) -> None:
        values, rate = _padded(histogram.values, size), float(process.nominal[0])
        total, process.axes = float(values.sum()), histogram.axes
        if total <= 0:
            self._refuse_sum(values, bool(shapes), as_given)
        if as_given:
            process.nominal, floor = values, FLOOR
            process.variances = None if histogram.variances is None else _padded(histogram.variances, size)
        else:
            # Combine normalises a template only if its sum is positive. The sign of the rate is that of the yield.
            process.nominal, floor = values * (abs(rate) / (total if total > 0 else 1)), FLOOR * abs(rate)
            process.scale *= math.copysign(1, rate)
        if not shapes:
            floored = np.maximum(process.nominal, floor)
            process.nominal = floored if as_given or not rate else floored * (abs(rate) / floored.sum())
            return
        variations = read_variations(self._shapes, self.column, shapes, histogram.values.size, size)
        if not as_given or (self._mc_stat is not None and self._mc_stat.normalised):
            variations.check_sums()
            for effect, down, up in [] if self.is_density else variations.yield_factors(total):
                self._add_norm(effect, down, up)
            variations = variations.scaled_to(float(process.nominal.sum()))
        process.morphing = Morphing(variations.is_logarithmic, floor, variations.is_logarithmic or not as_given)
        process.shapes = variations.table(process.nominal, self._parameters.free.__getitem__)

    def _refuse_sum(self, values: Floats, is_morphed: bool, as_given: bool) -> None:
        line, cause = self._card.rate_line, f"the histogram of {self.column} sums to {values.sum():g}"
        if values.sum() == 0 or is_morphed:
            line.fail(f"{cause}, and Combine cannot normalise or morph one that is empty or negative")
        if as_given or values.size > 1:
            line.slip(
                f"{cause}, and Combine empties negative bins; to subtract a process, give its histogram a positive "
                "sign and multiply it by a constant rateParam of -1",
                "its negative bins are emptied" + ("" if as_given else " and the rest is scaled to the rate"),
            )


def _padded(values: Floats, size: int) -> Floats:
    return values.ravel() if values.size == size else np.pad(values.ravel(), (0, size - values.size))
