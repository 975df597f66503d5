"""Channels of points with errors, and of efficiencies."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any

from pydantic import PlainValidator, TypeAdapter

from hepprof.config.channels.events import Events
from hepprof.config.channels.shapes import Scope
from hepprof.config.context import ChannelSection, Context
from hepprof.config.document import Node
from hepprof.config.schema import Many, NumberOrText, option
from hepprof.config.sources import OneSource
from hepprof.formula.nodes import Formula
from hepprof.model.observables import observables_in
from hepprof.model.parametric.points import EfficiencyChannel, PointsChannel
from hepprof.model.parts import Channel


def _numbers(value: Any) -> Any:
    return TypeAdapter(list[float] if isinstance(value, list) else NumberOrText).validate_python(value)


Numbers = Annotated[Any, PlainValidator(_numbers)]


class CurveSection(ChannelSection):
    data: Events | None = option(
        "A table with a row for each point, and a column for each observable. Other keys can then be formulas of "
        "its columns; without it, a text there names a histogram."
    )
    at: dict[str, list[float]] | None = option("In place of `data`: where the points lie, by observable.")
    edges: list[float] | None = option("The edges, if the points are bins over which the formula is averaged.")

    def build(self, name: str, at: Node, context: Context) -> Channel:
        if self.data is not None and self.at is not None:
            at["at"].fail("give 'data' or 'at', not both")
        if self.data is not None and self.data.weight is not None:
            at["data"]["weight"].fail("points take no weights")
        return self._channel(name, at, replace(context, placeholders={**context.placeholders, "channel": name}))

    @abstractmethod
    def _channel(self, name: str, at: Node, context: Context) -> Channel: ...

    def _places(self, formulas: list[Formula], context: Context, at: Node) -> dict[str, Any]:
        names = [x.name for x in observables_in(formulas)]
        if self.data is None or self.edges is not None or not names:
            return self.given("at", "edges")
        return {"at": self.data.read(names, context, at["data"])[0]}

    def _read(self, key: str, context: Context, at: Node) -> Any:
        """The numbers that a key lists or names."""
        if not isinstance(entry := getattr(self, key), str):
            return entry
        if self.data is not None:
            return self.data.read([entry], context, at["data"])[0][entry]
        return context.histograms.get(entry, context.config.histograms.file, context.placeholders, at[key])


class PointsSection(CurveSection):
    """Measured values with Gaussian errors, predicted by a formula."""

    prediction: Many[str] = option("A formula of parameters and observables, or a list with one for each point.", ...)
    values: Numbers = option("The measured values: a list, a column or a histogram.", ...)
    errors: Numbers = option("Their standard deviations: a number, a list or a column. A histogram has its own.")
    covariance: OneSource | None = option("Their covariance, as rows or a histogram. Any `errors` are added to it.")

    def _channel(self, name: str, at: Node, context: Context) -> PointsChannel:
        lines = at["prediction"]
        formulas = [Scope(context).formula(text, lines[index]) for index, text in enumerate(self.prediction)]
        options = self._places(formulas, context, at) | {"errors": self._read("errors", context, at)}
        if self.covariance is not None:
            file = context.config.histograms.file
            options["covariance"] = context.histograms.get(
                self.covariance, file, context.placeholders, at["covariance"]
            ).values
        prediction = formulas[0] if len(formulas) == 1 else formulas
        return PointsChannel(name, self._read("values", context, at), prediction, **options)


class EfficiencySection(CurveSection):
    """How many trials passed, with a formula for the probability of passing."""

    efficiency: str = option("A formula of parameters and observables.", ...)
    passed: Numbers = option("Whether each event passed, or how many did: a list, a column or a histogram.", ...)
    total: Numbers = option("The number of trials, in the same forms; by default one for each row.")

    def _channel(self, name: str, at: Node, context: Context) -> EfficiencyChannel:
        formula = Scope(context).formula(self.efficiency, at["efficiency"])
        passed, total = (self._read(key, context, at) for key in ("passed", "total"))
        return EfficiencyChannel(name, passed, formula, total=total, **self._places([formula], context, at))
