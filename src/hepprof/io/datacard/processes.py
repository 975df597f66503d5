"""One column of a card, as a template with its scale and variations."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.formula.nodes import Formula
from hepprof.io.datacard.card import LOG_NORMALS, SHAPES, Card, Column, Effect, down_and_up
from hepprof.io.datacard.histograms import CardHistograms
from hepprof.io.datacard.parameters import Parameters
from hepprof.model.templates.histograms import Histogram, float_array
from hepprof.model.templates.modifiers import HistoSys, Modifier, Morphing, NormSys

FLOOR = 1e-9
_NEGLIGIBLE_NORM = 1e-3  # a shape that changes the yield by less is taken not to change it


@dataclass
class Process:
    """`variances` are kept only where the channel has autoMCStats."""

    name: str
    is_signal: bool
    nominal: Floats
    variances: Floats | None
    scale: Formula
    systematics: list[Modifier] = field(default_factory=list)
    morphing: Morphing = field(default_factory=Morphing)


class ProcessBuilder:
    def __init__(
        self, card: Card, column: Column, effects: Sequence[Effect], histograms: CardHistograms, parameters: Parameters
    ) -> None:
        self.card, self.column, self.histograms, self.parameters = card, column, histograms, parameters
        self.effects, self.mc_stat = effects, card.mc_stat.get(column.channel)
        self._norms: dict[str, tuple[float, float]] = {}

    def build(self, scale: Formula) -> Process | None:
        """None if the column is empty."""
        column, gamma = self.column, self._gamma()
        if self.card.rates[column] == 0 and gamma is None:
            return None
        histogram = self.histograms.nominal(column)
        rate = self._rate(histogram)
        if rate == 0 and gamma is None:
            return None
        # With autoMCStats the histogram is the yield. Otherwise it gives only the shape.
        as_given = histogram is not None and self.mc_stat is not None
        if gamma is not None:
            weight = self._weight(gamma, rate)
            scale = scale * self.parameters.free[gamma.name]
            scale, rate = (scale / (gamma.events or 1), rate) if as_given else (scale, weight)
        process = Process(column.process, column in self.card.signals, np.array([rate]), None, scale)
        shapes = self._apply_factors(process)
        if histogram is not None:
            if not histogram.values.sum() > 0:
                self.card.rate_line.fail(f"the histogram of {column} sums to {histogram.values.sum():g}")
            process.nominal = histogram.values if as_given else histogram.values * (rate / histogram.values.sum())
            process.variances = histogram.variances if as_given else None
            self._apply_shapes(process, histogram, shapes, FLOOR if as_given else FLOOR * rate)
        elif shapes:
            shapes[0].line.fail(f"{column} has no histogram, so the {shapes[0].kind} line cannot act on it")
        for name, (down, up) in self._norms.items():
            process.systematics.append(NormSys(self.parameters.free[name], up, down, interpolation="combine"))
        return process

    def _rate(self, histogram: Histogram | None) -> float:
        rate, line = self.card.rates[self.column], self.card.rate_line
        if histogram is None:
            if rate == -1:
                line.fail(f"a rate of -1 stands for the sum of a histogram, and {self.column} has none")
            return rate
        total = float(histogram.values.sum())
        if rate != -1 and (rate < 0 or abs(total - rate) > 0.01 * max(1.0, rate)):
            line.fail(f"the rate of {self.column} is {rate:g}, but its histogram sums to {total:g}")
        return total if rate == -1 else rate

    def _gamma(self) -> Effect | None:
        gammas = [effect for effect in self.effects if effect.kind == "gmN"]
        if len(gammas) > 1:
            gammas[1].line.fail(f"{self.column} already has the gmN {gammas[0].name!r}")
        return gammas[0] if gammas else None

    def _weight(self, gamma: Effect, rate: float) -> float:
        weight = self._number(gamma)
        if abs(weight * gamma.events - rate) > max(0.05 * max(rate, 1.0), weight):
            gamma.line.fail(f"{gamma.events:g} events of weight {weight:g} are not the rate {rate:g} of {self.column}")
        return weight

    def _number(self, effect: Effect) -> float:
        if isinstance(entry := effect.entries[self.column], tuple):
            effect.line.fail(f"{self.column} has histograms for {effect.name!r}, so its entry must be one number")
        return entry

    def _apply_factors(self, process: Process) -> list[Effect]:
        """Applies the effects that only scale the yield, and returns the others."""
        shapes, seen = [], set()
        for effect in self.effects:
            kind = effect.kind
            with effect.line.blamed():
                if kind.endswith("?") and not self.histograms.has_variation(self.column, f"{effect.histogram_name}Up"):
                    kind = "lnN"
            if (key := (effect.name, "shape" if kind in SHAPES else kind)) in seen:
                effect.line.fail(f"{effect.name!r} acts twice as {key[1]} on {self.column}")
            seen.add(key)
            if kind in LOG_NORMALS:
                self._add_norm(effect.name, *down_and_up(effect.entries[self.column]))
            elif kind == "trG":
                process.scale = process.scale * (1 + self._number(effect) * self.parameters.free[effect.name])
            elif kind in SHAPES:
                shapes.append(effect)
        return shapes

    def _add_norm(self, name: str, down: float, up: float) -> None:
        # The logarithm of the factor is linear in those of its two ends, so a lnN and a shape of one name merge.
        earlier_down, earlier_up = self._norms.get(name, (1.0, 1.0))
        self._norms[name] = (earlier_down * down, earlier_up * up)

    def _apply_shapes(self, process: Process, histogram: Histogram, shapes: list[Effect], floor: float) -> None:
        if not shapes:
            floored = np.maximum(process.nominal, floor)
            process.nominal = floored if self.mc_stat else floored * (process.nominal.sum() / floored.sum())
            return
        logarithmic = "N" in shapes[0].kind
        process.morphing = Morphing(logarithmic, floor, keep_total=logarithmic or self.mc_stat is None)
        smooth = min(1.0, *map(self._number, shapes))
        for effect in shapes:
            if ("N" in effect.kind) != logarithmic:
                effect.line.fail(f"{self.column} cannot mix shape and shapeN")
            with effect.line.blamed(), np.errstate(all="ignore"):  # whatever overflows is refused as not finite
                factor = self._number(effect)
                down, up = (
                    _scaled_variation(process.nominal, varied, factor, logarithmic)
                    for varied in self._variations(effect, histogram, process.nominal.sum())
                )
                process.systematics.append(HistoSys(self.parameters.free[effect.name], up, down, width=smooth / factor))

    def _variations(self, effect: Effect, nominal: Histogram, total: float) -> list[Floats]:
        """The down and up templates. Their change of the sum is taken out, and becomes a factor on the yield."""
        sides = []
        for name in (f"{effect.histogram_name}Down", f"{effect.histogram_name}Up"):
            values = self.histograms.variation(self.column, name).values
            if values.shape != nominal.values.shape:
                raise InputError(f"{name!r} of {self.column} has {values.size} bins, not {nominal.values.size}")
            if not values.sum() > 0:
                raise InputError(f"the histogram {name!r} of {self.column} sums to {values.sum():g}")
            sides.append(values)
        if self.mc_stat is not None and not self.mc_stat.normalised:
            return sides
        ratios = np.sum(sides, axis=1) / nominal.values.sum()
        if abs(ratios - 1).max() >= _NEGLIGIBLE_NORM:
            # Combine passes the factors through text with six decimals.
            self._add_norm(effect.name, *(round(kappa, 6) for kappa in (ratios ** self._number(effect)).tolist()))
        return [values * (total / values.sum()) for values in sides]


def _scaled_variation(nominal: Floats, varied: Floats, factor: float, logarithmic: bool) -> Histogram:
    """The template one standard deviation away, for a card whose histograms are 1 / `factor` away."""
    if factor != 1 and logarithmic:
        usable = (nominal > 0) & (varied > 0)
        varied = nominal * np.divide(varied, nominal, out=np.ones(nominal.size), where=usable) ** factor
    elif factor != 1:
        varied = nominal + factor * (varied - nominal)
    return Histogram(float_array(varied, "the scaled variation"))
