"""The entries of shapes that have regions, simulated samples or amplitudes."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import PlainValidator, TypeAdapter

from hepprof.config.channels.events import Events
from hepprof.config.channels.shapes import SHAPES, AnyShape, Scope, ShapeSection
from hepprof.config.document import Node
from hepprof.config.schema import Many, Section, option
from hepprof.formula.nodes import Formula
from hepprof.model import shapes
from hepprof.model.amplitudes import DalitzPlot, flatte
from hepprof.model.observables import Observable
from hepprof.model.shapes import Shape
from hepprof.model.shapes.density import all_of


class DalitzSection(Section):
    """The kinematics of a decay to three particles without spin, numbered 1, 2 and 3."""

    observables: tuple[str, str] = option("The squared masses of the pairs (1, 2) and (1, 3).", ...)
    parent: float = option("The mass of the particle that decays.", ...)
    daughters: tuple[float, float, float] = option("The masses that it decays to.", ...)
    radius: float | None = option("The barrier radius of resonances, such as 1.5 for masses in GeV.")
    parent_radius: float | None = option("That of the parent, if not 0.")

    def build(self, scope: Scope, at: Node) -> DalitzPlot:
        axes = [scope.observable(name, at["observables"][index]) for index, name in enumerate(self.observables)]
        with at.blamed():
            return DalitzPlot(self.parent, self.daughters, axes, **self.given("radius", "parent_radius"))


class FlatteSection(Section):
    couplings: list[str] = option("A formula for the coupling to each channel.", ...)
    channels: list[tuple[float, float]] = option("The two masses of each channel.", ...)


class ResonanceSection(Section):
    """An amplitude in a Dalitz plot."""

    pair: tuple[int, int] = option("The numbers of the particles that it decays to.", ...)
    mass: str = option("A formula for its mass.", ...)
    width: str | None = option("A formula for its width, for a relativistic Breit-Wigner amplitude.")
    flatte: FlatteSection | None = option("In place of `width`: the `couplings` and `channels` of Flatté's amplitude.")
    spin: int = option("Its spin.", 0)
    coefficient: str = option("A complex formula, such as `a * exp(1j * phi)`.", "1")

    def build(self, plot: DalitzPlot | None, scope: Scope, at: Node) -> Formula:
        if plot is None:
            at.fail("a resonance needs the kinematics of its plot, under 'dalitz'")
        if (self.width is None) == (self.flatte is None):
            at.fail("a resonance needs either a 'width' or 'flatte'")
        mass, coefficient = scope.formula(self.mass, at["mass"]), scope.formula(self.coefficient, at["coefficient"])
        with at.blamed():
            if self.flatte is None:
                return coefficient * plot.resonance(
                    self.pair, mass, scope.formula(str(self.width), at["width"]), self.spin
                )
            lines = at["flatte"]["couplings"]
            couplings = [scope.formula(text, lines[index]) for index, text in enumerate(self.flatte.couplings)]
            line = flatte(plot.squared_mass(self.pair), mass, couplings, self.flatte.channels)
            return coefficient * (line * plot.angular(self.pair, self.spin))


def _text_or(kind: type[Section]) -> PlainValidator:
    return PlainValidator(lambda value: TypeAdapter(kind if isinstance(value, dict) else str).validate_python(value))


RegionEntry = Many[Annotated[Any, _text_or(DalitzSection)]]
REGION = "A condition on observables, the `dalitz` kinematics of a plot, or a list of such that must all hold."
_REFINE = "Each step makes the grid finer. A fit says when one is needed."


def built_region(entries: Sequence[Any] | None, scope: Scope, at: Node) -> Formula | None:
    conditions = [
        scope.formula(entry, at[index]) if isinstance(entry, str) else entry.build(scope, at[index]).region
        for index, entry in enumerate(entries or ())
    ]
    return all_of(conditions) if conditions else None


class _Normalised(ShapeSection):
    observable: Many[str] | None = option("one or several observables")
    region: RegionEntry | None = option(REGION)
    simulation: Events | None = option("Simulated events after the selection, on which the shape is normalised.")
    efficiency: AnyShape = option("A formula or a shape, such as a `histogram`, that multiplies the density.")
    refine: int | None = option(_REFINE)

    def _axes(self, scope: Scope, at: Node, default: Sequence[str | None] = (None,)) -> list[Observable]:
        return [scope.observable(name, at["observable"][i]) for i, name in enumerate(self.observable or default)]

    def _options(self, axes: Sequence[Observable], scope: Scope, at: Node) -> dict[str, Any]:
        options = {"region": built_region(self.region, scope, at["region"]), **self.given("refine")}
        if self.efficiency is not None:
            options["efficiency"] = scope.shape_or_formula(self.efficiency, at["efficiency"])
        if self.simulation is not None:
            read = self.simulation.read([x.name for x in axes], scope.context, at["simulation"])
            options["simulation"], options["weights"] = read
        return options


class FormulaSection(_Normalised):
    """Any expression of one or several observables and of parameters, normalised numerically."""

    expression: str = option("a formula", ...)

    def build(self, scope: Scope, at: Node) -> Shape:
        axes = self._axes(scope, at)
        return shapes.Formula(axes, scope.formula(self.expression, at["expression"]), **self._options(axes, scope, at))


class CoherentSumSection(_Normalised):
    """The squared size of a sum of complex amplitudes."""

    amplitudes: dict[str, Annotated[Any, _text_or(ResonanceSection)]] = option(
        "By name, complex formulas; or resonances, with a `pair`, `mass`, `width`, `spin` and `coefficient`.", ...
    )
    dalitz: DalitzSection | None = option(
        "The `observables`, `parent`, `daughters` and `radius` of a Dalitz plot, whose boundary joins the region."
    )

    def build(self, scope: Scope, at: Node) -> Shape:
        plot = None if self.dalitz is None else self.dalitz.build(scope, at["dalitz"])
        axes, lines = self._axes(scope, at, self.dalitz.observables if self.dalitz else [None]), at["amplitudes"]
        amplitudes = {
            name: scope.formula(own, lines[name]) if isinstance(own, str) else own.build(plot, scope, lines[name])
            for name, own in self.amplitudes.items()
        }
        options = self._options(axes, scope, at)
        if plot is not None:
            options["region"] = plot.region if options["region"] is None else plot.region & options["region"]
        return shapes.CoherentSum(axes, amplitudes, **options)


class RestrictedSection(ShapeSection):
    """A shape where a condition on its observables holds, normalised anew, and 0 elsewhere."""

    shape: AnyShape = option("a shape", ...)
    region: RegionEntry = option(REGION, ...)
    refine: int | None = option(_REFINE)

    def build(self, scope: Scope, at: Node) -> Shape:
        region: Any = built_region(self.region, scope, at["region"])
        return shapes.Restricted(scope.shape(self.shape, at["shape"]), region, **self.given("refine"))


class TruncatedSection(ShapeSection):
    """A shape of one observable between two ends, normalised anew, and 0 beyond them."""

    shape: AnyShape = option("a shape", ...)
    lower: str | None = option("a formula")
    upper: str | None = option("a formula")

    def build(self, scope: Scope, at: Node) -> Shape:
        ends = {key: scope.formula(text, at[key]) for key, text in self.given("lower", "upper").items()}
        return shapes.Truncated(scope.shape(self.shape, at["shape"]), **ends)


SHAPES.update(
    formula=FormulaSection, coherent_sum=CoherentSumSection, restricted=RestrictedSection, truncated=TruncatedSection
)
