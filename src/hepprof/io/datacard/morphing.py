"""The `shape` lines of one process, as Combine morphs its template."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import HepprofError
from hepprof.io.datacard.card import Column, Effect
from hepprof.io.datacard.shapes import CardShapes
from hepprof.model.histograms import float_array
from hepprof.model.parameters import Parameter
from hepprof.model.templates.variation_tables import VariationTable

_SIDES = ("Down", "Up")
_NEGLIGIBLE_NORM = 1e-3  # a shape that changes the yield by less is taken not to change it


class Variations(NamedTuple):
    """`sides[i]` holds the down and up templates of `effects[i]`, at 1 / `factors[i]` standard deviations."""

    column: Column
    effects: Sequence[Effect]
    factors: Floats
    sides: Floats

    @property
    def is_logarithmic(self) -> bool:
        return "N" in self.effects[0].kind

    def check_sums(self) -> None:
        sums = self.sides.sum(axis=2)
        for index, side in np.argwhere(sums <= 0).tolist():
            name = f"{self.effects[index].histogram_name}{_SIDES[side]}"
            self.effects[index].line.fail(f"the histogram {name!r} of {self.column} sums to {sums[index, side]:g}")

    def yield_factors(self, nominal_sum: float) -> list[tuple[Effect, float, float]]:
        """The factors at -1 and +1 of each line whose templates change the sum."""
        ratios = self.sides.sum(axis=2) / nominal_sum
        with np.errstate(all="ignore"):  # whatever overflows is refused as not finite
            # Combine passes the factors through text with six decimals.
            downs, ups = np.round(ratios ** self.factors[:, None], 6).T.tolist()
        changing = np.flatnonzero(abs(ratios - 1).max(axis=1) >= _NEGLIGIBLE_NORM).tolist()
        return [(self.effects[i], downs[i], ups[i]) for i in changing]

    def scaled_to(self, total: float) -> "Variations":
        return self._replace(sides=self.sides * (total / self.sides.sum(axis=2, keepdims=True)))

    def table(self, nominal: Floats, parameter: Callable[[str], Parameter]) -> VariationTable:
        sides, factors = self.sides, self.factors[:, None, None]
        with np.errstate(all="ignore"):
            if self.is_logarithmic and (factors != 1).any():
                ratios = np.divide(sides, nominal, out=np.ones(sides.shape), where=(nominal > 0) & (sides > 0))
                sides = np.where(factors == 1, sides, nominal * ratios**factors)
            elif (factors != 1).any():
                sides = np.where(factors == 1, sides, nominal + factors * (sides - nominal))
        for index in np.flatnonzero(~np.isfinite(sides).all(axis=(1, 2))).tolist():
            self.effects[index].line.fail(f"the entry for {self.column} is too large")
        sides, widths = sides[:, ::-1].copy(), (min(1.0, self.factors.min()) / self.factors).tolist()
        kinds = ["linear" if "L" in effect.kind else "polynomial" for effect in self.effects]
        first: dict[str, int] = {}
        for k, effect in enumerate(self.effects):
            if (earlier := first.setdefault(effect.name, k)) != k:  # two lines of one name are one variation
                if (widths[earlier], kinds[earlier]) != (widths[k], kinds[k]) or self.is_logarithmic:
                    effect.line.fail(f"{effect.name!r} morphs {self.column} twice, in ways that cannot be joined")
                sides[earlier] = float_array(sides[earlier] + sides[k] - nominal, effect.name)
        kept = list(first.values())
        rows = sides[kept].reshape(-1, nominal.size)
        rows.flags.writeable = False
        parameters = list(map(parameter, first))
        return VariationTable(list(first), parameters, rows, [kinds[k] for k in kept], [widths[k] for k in kept])


def read_variations(shapes: CardShapes, column: Column, effects: Sequence[Effect], bins: int, size: int) -> Variations:
    """The templates of a column whose histogram has so many `bins`, filled up with zeros to the channel's `size`."""
    for effect in effects:
        if isinstance(effect.entries[column], tuple):
            effect.line.fail(f"{column} has histograms for {effect.name!r}, so its entry must be one number")
        if ("N" in effect.kind) != ("N" in effects[0].kind):
            effect.line.fail(f"{column} cannot mix shape and shapeN")
    names = [f"{effect.histogram_name}{side}" for effect in effects for side in _SIDES]
    try:
        rows = shapes.variations(column, names)
    except HepprofError:
        for index, name in enumerate(names):  # one by one, to find the line
            with effects[index // 2].line.blamed():
                shapes.variations(column, [name])
        raise
    if not (isinstance(rows, np.ndarray) and rows.shape[1] == bins == size):
        for index, row in enumerate(rows):
            line, cause = effects[index // 2].line, f"{names[index]!r} of {column} has {row.size} bins, not {bins}"
            if row.size > size:
                line.fail(cause)
            if row.size != bins:
                line.slip(cause, "the missing bins are empty")
        rows = np.array([np.pad(row, (0, size - row.size)) for row in rows])
    factors = np.array([effect.entries[column] for effect in effects], dtype=float)
    return Variations(column, effects, factors, rows.reshape(len(effects), 2, size))
