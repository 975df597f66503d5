"""A sample's systematics by column. Files hold up to millions, and an object for each would cost more than the fit."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hepprof.arrays import Floats
from hepprof.model.checks import settle
from hepprof.model.histograms import Histogram
from hepprof.model.parameters import Parameter
from hepprof.model.templates.modifiers import HistoSys, Modifier, NormSys


class VariationTable(NamedTuple):
    """The fields of many `NormSys` or of many `HistoSys`.

    `sides` has the up and the down side of each in turn: factors, or flat histograms with None for a mirrored one.
    """

    names: Sequence[str] = ()
    parameters: Sequence[Parameter | None] = ()
    sides: Sequence[Any] | Floats = ()
    interpolations: Sequence[str] = ()
    widths: Sequence[float] = ()

    @classmethod
    def of(cls, parameters: Sequence[Parameter], sides: Sequence[float] | Floats, how: str) -> "VariationTable":
        """Variations that all have one interpolation, of the default width."""
        return cls([p.name for p in parameters], parameters, sides, [how] * len(parameters), [1.0] * len(parameters))


class Systematics(NamedTuple):
    """All systematics of a sample. A reader that makes one must have checked its numbers and sizes."""

    norms: VariationTable = VariationTable()
    shapes: VariationTable = VariationTable()
    others: Sequence[Modifier] = ()

    @classmethod
    def of(cls, modifiers: Sequence[Modifier]) -> "Systematics":
        norms = [item for item in modifiers if isinstance(item, NormSys)]
        shapes = [item for item in modifiers if isinstance(item, HistoSys)]
        rows = [side and side.values.ravel() for item in shapes for side in (item.up, item.down)]
        return cls(
            _table(norms, [side for item in norms for side in (item.up, item.down)], ()),
            _table(shapes, rows, [item.width for item in shapes]),
            [item for item in modifiers if not isinstance(item, NormSys | HistoSys)],
        )

    def modifiers(self) -> Iterator[Modifier]:
        """An object for each."""
        for kind, table in ((NormSys, self.norms), (HistoSys, self.shapes)):
            sides = iter(table.sides if kind is NormSys else map(Histogram, table.sides))
            for name, parameter, how, width in zip(table.names, table.parameters, *table[3:], strict=True):
                item: Modifier = object.__new__(kind)
                settle(item, name=name, parameter=parameter, up=next(sides), down=next(sides), interpolation=how)
                if kind is HistoSys:
                    settle(item, width=width)
                yield item
        yield from self.others


def _table(items: Sequence[NormSys | HistoSys], sides: list[Any], widths: Sequence[float]) -> VariationTable:
    names, parameters = [item.name for item in items], [item.parameter for item in items]
    return VariationTable(names, parameters, sides, [item.interpolation for item in items], widths)
