"""The `systematics` of a config: one class for each kind of modifier."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar

import numpy as np

from hepprof.config.channels.eft import BinFormulaKeys, QuadraticKeys
from hepprof.config.context import Site
from hepprof.config.document import Node
from hepprof.config.schema import Many, Section, one_of, option
from hepprof.config.sources import Numbers, Sources
from hepprof.errors import check_choice
from hepprof.model.parameters import Parameter
from hepprof.model.templates import modifiers

_SIDES = ("up", "down")


class Systematic(Section):
    """Keys that every kind of systematic takes."""

    default_name: ClassVar[str] = "{systematic}"

    samples: Many[str] = option("The samples that it acts on: names, or patterns with `*` and `?`.", ["*"])
    channels: Many[str] = option("The channels where it acts.", ["*"])
    except_samples: Many[str] = option("Samples to leave out of those.", [])
    except_channels: Many[str] = option("Channels to leave out of those.", [])
    name: str | None = option("Its parameter's name, if not its own. `jes_{channel}` gives one for each channel.")
    alias: str | None = option("What `{systematic}` stands for in the names of histograms, if not its own name.")

    @abstractmethod
    def build(self, name: str, site: Site, at: Node) -> modifiers.Modifier: ...


class Variation(Systematic):
    """A systematic with one parameter."""

    group: str | None = option("The group of its parameter.")


class NormSys(Variation):
    """Scales a sample. A side that is left out is the inverse of the other."""

    up: Numbers | None = option("The factor at +1: 1.05 for +5%. May be given by channel.")
    down: Numbers | None = option("The factor at -1.")
    interpolation: str | None = option("`polynomial` (the default), `exponential`, `linear` or `combine`.")

    def build(self, name: str, site: Site, at: Node) -> modifiers.Modifier:
        factors = {side: site.pick(values, at[side])[0] for side, values in self.given(*_SIDES).items()}
        return modifiers.NormSys(site.context.names.parameter(name), **factors, **self.given("interpolation"))


class HistoSys(Variation):
    """Morphs a sample. Without `up` and `down` it reads both by the patterns under `histograms`."""

    up: Sources | None = option("The histogram at +1. If only one side is given, the other mirrors it.")
    down: Sources | None = option("The histogram at -1.")
    one_sided: str | None = option("`up` or `down`: read only that side by its pattern, and mirror it.")
    interpolation: str | None = option("`polynomial` (the default), `linear` or `quadratic`.")
    width: float | None = option("The two sides join smoothly within this distance of 0; 1 if left out.")

    def build(self, name: str, site: Site, at: Node) -> modifiers.Modifier:
        sources = {side: site.pick(values, at[side]) for side, values in self.given(*_SIDES).items()}
        if self.one_sided is not None:
            with at["one_sided"].blamed():
                check_choice("side", self.one_sided, _SIDES)
            if sources.keys() - {self.one_sided}:
                at["one_sided"].fail(f"this keeps only {self.one_sided!r}, but the other side is given")
        if not sources:
            patterns = site.context.config.histograms
            sources = {side: (getattr(patterns, side), at) for side in _SIDES if self.one_sided in (None, side)}
        varied: dict[str, Any] = {side: site.read(*source) for side, source in sources.items()}
        return modifiers.HistoSys(site.context.names.parameter(name), **varied, **self.given("interpolation", "width"))


class ShapeSys(Systematic):
    """An uncertainty on each bin by itself. Its parameters are `NAME_CHANNEL_SAMPLE[i]`."""

    default_name = "{systematic}_{channel}_{sample}"
    errors: Sources = option("The absolute uncertainty of each bin.", ...)

    def build(self, name: str, site: Site, at: Node) -> modifiers.Modifier:
        return modifiers.ShapeSys(name, site.read(*site.pick(self.errors, at["errors"])))


class ShapeFactor(Systematic):
    """A free factor `NAME[i]` on each bin, shared by the channels where it acts."""

    def build(self, name: str, site: Site, at: Node) -> modifiers.Modifier:
        return modifiers.ShapeFactor(name)


class PerBin(Systematic):
    """A systematic with a declared parameter for each bin."""

    parameters: list[str | None] = option("A declared parameter, or `null`, for each bin.", ...)

    def _parameters(self, site: Site, at: Node, numbers: list[float] | None) -> list[Parameter | None]:
        if numbers is not None and len(numbers) != len(self.parameters):
            at.fail(f"there are {len(self.parameters)} parameters, but {len(numbers)} numbers to go with them")
        with at["parameters"].blamed():
            return [None if name is None else site.context.names.parameter(name) for name in self.parameters]


class BinFactors(PerBin):
    """Multiplies each bin by a parameter of your own."""

    unit: list[float] | None = option("A constant factor on each parameter.")

    def build(self, name: str, site: Site, at: Node) -> modifiers.Modifier:
        unit = None if self.unit is None else np.array(self.unit)
        return modifiers.BinFactors(name, self._parameters(site, at, self.unit), unit)


class BinShifts(PerBin):
    """Adds a multiple of a parameter of your own to each bin."""

    sizes: list[float] = option("The events added to each bin when its parameter is 1.", ...)

    def build(self, name: str, site: Site, at: Node) -> modifiers.Modifier:
        return modifiers.BinShifts(name, self._parameters(site, at, self.sizes), np.array(self.sizes))


class Quadratic(QuadraticKeys, Systematic):
    """Makes a sample's bins quadratic in some coefficients, as in an effective field theory."""


class BinFormulas(BinFormulaKeys, Systematic):
    """Multiplies each bin by a formula of its own."""


SYSTEMATICS: dict[str, type[Systematic]] = {
    "normsys": NormSys,
    "histosys": HistoSys,
    "shapesys": ShapeSys,
    "shapefactor": ShapeFactor,
    "binfactors": BinFactors,
    "binshifts": BinShifts,
    "binformulas": BinFormulas,
    "quadratic": Quadratic,
}
AnySystematic = Annotated[Systematic, one_of(SYSTEMATICS)]
