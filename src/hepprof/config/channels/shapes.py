"""The shapes of a config. Their keys are read off the classes in `hp.shapes`, so a new shape needs no code here.

An entry that is more than a call of a class is a subclass of `ShapeSection`, listed in `_WRITTEN_OUT`.
"""

import inspect
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, get_type_hints

from pydantic import PlainValidator, create_model

from hepprof.config.channels.events import Binning, Contents, Events
from hepprof.config.context import Context
from hepprof.config.document import Node
from hepprof.config.schema import Intervals, Many, NumberOrText, Section, one_of, option
from hepprof.config.sources import filled
from hepprof.errors import check_choice
from hepprof.formula.nodes import Formula
from hepprof.io.inputs import current_inputs
from hepprof.model import shapes
from hepprof.model.observables import Observable
from hepprof.model.parametric.envelope import Envelope, Penalty
from hepprof.model.parametric.families import check_observable, family
from hepprof.model.parametric.spectra import spectrum_channel
from hepprof.model.parts import Channel
from hepprof.model.shapes import Shape

MAX_NAMED_DEPTH = 20
MAX_SHAPES = 2_000  # in one component, with every named shape written out


class ShapeSection(Section):
    """A shape is a mapping with a `type`, or the name of one under `shapes`."""

    @abstractmethod
    def build(self, scope: "Scope", at: Node) -> Shape: ...


SHAPES: dict[str, type[ShapeSection]] = {}
_BY_TYPE = one_of(SHAPES)
AnyShape = Annotated[Any, PlainValidator(lambda entry: entry if isinstance(entry, str) else _BY_TYPE.func(entry))]


@dataclass(frozen=True)
class Scope:
    """Builds the shape of one component. `within` are the named shapes that it is inside."""

    context: Context
    within: tuple[str, ...] = ()
    built: Iterator[int] = field(default_factory=count)

    def shape(self, entry: ShapeSection | str, at: Node) -> Shape:
        if next(self.built) > MAX_SHAPES:
            at.fail(f"with its named shapes written out, a component is over the limit of {MAX_SHAPES:,} shapes")
        with at.blamed():
            if not isinstance(entry, str):
                return entry.build(self, at)
            check_choice("shape", name := self.text(entry, at), self.context.config.shapes)
        within = (*self.within, name)
        if name in self.within:
            at.fail(f"shape {name!r} holds itself: {' -> '.join(within)}")
        if len(within) > MAX_NAMED_DEPTH:
            at.fail(f"shapes refer to each other more than {MAX_NAMED_DEPTH} deep")
        return replace(self, within=within).shape(self.context.config.shapes[name], self.context.root["shapes"][name])

    def formula(self, text: str, at: Node) -> Formula:
        return self.context.names.formula(self.text(text, at), at)

    def shape_or_formula(self, entry: ShapeSection | str, at: Node) -> Shape | Formula:
        if isinstance(entry, str) and self.text(entry, at) not in self.context.config.shapes:
            return self.formula(entry, at)
        return self.shape(entry, at)

    def text(self, text: str, at: Node) -> str:
        with at.blamed():
            return filled(text, self.context.placeholders)

    def observable(self, name: str | None, at: Node) -> Observable:
        known = self.context.names.observables
        if not known:
            at.fail("declare what is measured under 'observables', as in 'm: {range: [110, 150]}'")
        if name is None and len(known) > 1:
            at.fail(f"there are several observables, so give this shape an 'observable': one of {', '.join(known)}")
        chosen = next(iter(known)) if name is None else self.text(name, at)
        with at.blamed():
            check_choice("observable", chosen, known)
        return known[chosen]


class _Argument(NamedTuple):
    """How an argument of a class is written in a config, and what turns that into its value."""

    written: Any
    meaning: str
    convert: Callable[[Scope, Any, Node], Any] = lambda _scope, value, _at: value


def _each(convert: Callable[[Scope, Any, Node], Any]) -> Callable[[Scope, Any, Node], Any]:
    def converted(scope: Scope, entries: Any, at: Node) -> Any:
        if isinstance(entries, dict):
            return {name: convert(scope, entry, at[name]) for name, entry in entries.items()}
        return [convert(scope, entry, at[index]) for index, entry in enumerate(entries)]

    return converted


_OBSERVABLE = _Argument(str | None, "an observable", Scope.observable)
_FORMULAS = _Argument(Many[str], "formulas", _each(Scope.formula))
_NUMBERS = _Argument(list[float], "numbers")
_ARGUMENTS: dict[Any, _Argument] = {
    Observable: _OBSERVABLE,
    Observable | Sequence[Observable]: _Argument(
        Many[str] | None,
        "one or several observables",
        lambda scope, names, at: _each(Scope.observable)(scope, names or [None], at),
    ),
    Formula | float: _Argument(str, "a formula", Scope.formula),
    Iterable[Formula | float]: _FORMULAS,
    Sequence[Formula | float]: _FORMULAS,
    Formula | float | Sequence[Formula | float]: _Argument(Many[str], "one or several formulas", _each(Scope.formula)),
    Shape: _Argument(AnyShape, "a shape", Scope.shape),
    shapes.Spline | None: _Argument(AnyShape, "a spline", Scope.shape),
    Sequence[float] | Sequence[Sequence[float]]: _Argument(list[Many[float]], "numbers, or lists of them"),
    Literal["moments", "vertical"]: _Argument(Literal["moments", "vertical"], "`moments` or `vertical`"),
    int: _Argument(int, "a whole number"),
    bool: _Argument(bool, "true or false"),
    Sequence[Shape]: _Argument(list[AnyShape], "shapes", _each(Scope.shape)),
    Mapping[str, Shape]: _Argument(dict[str, AnyShape], "shapes by name", _each(Scope.shape)),
    Formula | Shape: _Argument(AnyShape, "a formula or a shape", Scope.shape_or_formula),
    Penalty: _Argument(NumberOrText, "a number or `p-value`"),
    str: _Argument(str, "text", Scope.text),
    float | None: _Argument(float, "a number"),
}


class _Call(ShapeSection):
    """An entry whose keys are the arguments of a class."""

    builds: ClassVar[Callable[..., Shape]]
    takes: ClassVar[dict[str, _Argument]]

    def build(self, scope: Scope, at: Node) -> Shape:
        given = {key: getattr(self, key) for key in self.takes if key in self.model_fields_set or key == "observable"}
        return type(self).builds(
            **{key: self.takes[key].convert(scope, value, at[key]) for key, value in given.items()}
        )


def section_for(kind: type[Shape]) -> type[ShapeSection]:
    """The entry that calls a class."""
    hints = get_type_hints(kind.__init__, localns={"Formula": Formula})  # not the shape of that name
    arguments = inspect.signature(kind).parameters
    takes = {name: _ARGUMENTS.get(hints[name], _NUMBERS) for name in arguments}
    fields: dict[str, Any] = {}
    for name, argument in arguments.items():
        is_needed = argument.default is argument.empty and name != "observable"
        fields[name] = (takes[name].written, option(takes[name].meaning, ... if is_needed else None))
    summary = (kind.__doc__ or "").partition("\n")[0]
    section: type[_Call] = create_model(kind.__name__, __base__=_Call, __doc__=summary, **fields)
    section.builds, section.takes = kind, takes
    return section


class OfObservable(ShapeSection):
    observable: str | None = option(_OBSERVABLE.meaning)


class _TemplateSection(ShapeSection):
    observable: Many[str] | None = option("one to three observables")
    shift: Many[str] | None = option("a formula for each observable")
    scale: Many[str] | None = option("a formula for each observable")

    def axes(self, scope: Scope, at: Node) -> list[Observable]:
        return list(_each(Scope.observable)(scope, self.observable or [None], at["observable"]))

    def motion(self, scope: Scope, at: Node) -> dict[str, Any]:
        return {key: _FORMULAS.convert(scope, texts, at[key]) for key, texts in self.given("shift", "scale").items()}


class HistogramSection(Binning, _TemplateSection):
    """A fixed histogram, as from a control sample. `edges` and `bins` are as in a binned channel."""

    histogram: Contents = option("a histogram, or events to fill one", ...)
    order: int = option("0 for flat bins, 1 for straight lines, 2 for a smooth curve", 0)

    def build(self, scope: Scope, at: Node) -> Shape:
        axes = self.axes(scope, at)
        histogram = self.binned(self.histogram, axes, scope.context, at, "histogram")
        return shapes.Histogram(axes, histogram, order=self.order, **self.motion(scope, at))


class KernelDensitySection(_TemplateSection):
    """A Gaussian kernel estimate from a sample."""

    sample: Events = option("events", ...)
    bandwidth: Many[float] | None = option("a number for each observable")

    def build(self, scope: Scope, at: Node) -> Shape:
        axes = self.axes(scope, at)
        columns, weights = self.sample.read([x.name for x in axes], scope.context, at["sample"])
        return shapes.KernelDensity(axes, columns, weights, self.bandwidth, **self.motion(scope, at))


class _FromOwnData(OfObservable):
    """A shape that looks at its channel's data, as far as they are not blind."""

    def build(self, scope: Scope, at: Node) -> Shape:
        x, own = scope.observable(self.observable, at["observable"]), scope.context.own_data
        check_observable(x)
        own.is_wanted = True
        return shapes.Uniform(x) if own.is_draft else self.from_data(x, own.visible, scope, at)

    @abstractmethod
    def from_data(self, x: Observable, data: Channel | None, scope: Scope, at: Node) -> Shape: ...


class FamilyOptions(Section):
    ranges: Intervals | None = option("The intervals of the data to use, such as `[[110, 120], [130, 150]]`.")
    energy: float | None = option("The collision energy in the observable's unit, which `dijet` needs.")
    power: float | None = option("The power of the first term of `laurent`, if not -4.")


class SelectionOptions(FamilyOptions):
    families: Many[str] | None = option("The kinds to try, if not `bernstein`, `exponential`, `power_law`, `laurent`.")
    max_order: int | None = option("The most free parameters of a function, if not 6.")
    p_preferred: float | None = option("The p-value of a gain below which an order is preferred, if not 0.05.")
    p_envelope: float | None = option("The same for an order to enter the envelope, if not 0.1.")
    p_fit: float | None = option("The least goodness of fit in the envelope, if not 0.01.")
    toys: int | None = option("The number of pseudo-experiments for a goodness of fit at low counts.")
    seed: int | None = option("The seed of the random numbers.")


class FamilySection(FamilyOptions, _FromOwnData):
    """A function of `hp.family` with `order` free parameters, which start near the channel's data."""

    kind: str = option("a family", ...)
    order: int = option("the number of free parameters", ...)
    name: str | None = option("text")

    def from_data(self, x: Observable, data: Channel | None, scope: Scope, at: Node) -> Shape:
        name = scope.text(self.name or f"{{channel}}_{self.kind}{self.order}", at["name"])
        return family(self.kind, x, self.order, name=name, data=data, **self.given(*FamilyOptions.model_fields))


class SelectedEnvelopeSection(SelectionOptions, _FromOwnData):
    """The envelope of the functions that `hp.select_orders` finds for the channel's data."""

    name: str = option("text", ...)
    penalty: NumberOrText = option("a number or `p-value`")

    def from_data(self, x: Observable, data: Channel | None, scope: Scope, at: Node) -> Shape:
        from hepprof.batch.keys import key_of
        from hepprof.batch.tasks import unsaved
        from hepprof.inference.bump_hunt.order_selection import select_orders

        if data is None:
            at.fail("the order selection needs the channel's 'data'; if they are blind, hide only a window of them")
        options, made = self.given(*SelectionOptions.model_fields), current_inputs().made
        spectrum = spectrum_channel(x, data)  # the same for every signal
        if (key := key_of(spectrum, data.data.typical_weight, options)) not in made:  # type: ignore[attr-defined]
            with unsaved():
                made[key] = select_orders(x, data, **options)
        envelope: Shape = made[key].envelope(scope.text(self.name, at["name"]), **self.given("penalty"))
        return envelope


_WRITTEN_OUT: dict[str, type[ShapeSection]] = {
    "histogram": HistogramSection,
    "kernel_density": KernelDensitySection,
    "family": FamilySection,
    "selected_envelope": SelectedEnvelopeSection,
}
# A config runs no code, so it has no `Function`.
_CLASSES = [*(getattr(shapes, name) for name in shapes.__all__ if name not in ("Shape", "Function")), Envelope]
_BY_NAME = {re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind.__name__).lower(): kind for kind in _CLASSES}
SHAPES.update({name: section_for(kind) for name, kind in _BY_NAME.items() if name not in _WRITTEN_OUT} | _WRITTEN_OUT)
