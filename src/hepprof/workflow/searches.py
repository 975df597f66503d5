"""The steps of a bump hunt, and the report."""

from typing import TYPE_CHECKING, Annotated, Any

from hepprof.config.references import CHANNELS, OBSERVABLES, ParameterName
from hepprof.config.schema import Intervals, Many, option
from hepprof.errors import ModelError
from hepprof.workflow.step import Models, Step

if TYPE_CHECKING:
    from hepprof.config.document import Node
    from hepprof.inference.result import Result
    from hepprof.model.model import Model
    from hepprof.reporting.attention import ReportResult


class SelectOrders(Step):
    """Find the orders of background functions that a channel's data need: the F-test."""

    function, withheld = "inference.bump_hunt.order_selection:select_orders", ("data", "edges")
    arguments = ("channel", "observable")
    ranges: Intervals | None = option("The intervals of the data to use, such as `[[110, 120], [130, 150]]`.")
    channel: Annotated[str | None, CHANNELS] = option("The channel, if there are several.")
    observable: Annotated[str | None, OBSERVABLES] = option("The observable, if there are several.")

    def compute(self, model: "Model") -> "Result":
        from hepprof.model.hidden import depends_on_shifted, is_withheld
        from hepprof.model.parametric.channel import ParametricChannel

        channels = {name: one for name, one in model.channels.items() if isinstance(one, ParametricChannel)}
        channel = _only("channel of shapes", self.channel, channels)
        if is_withheld(channel) or depends_on_shifted(channel) or channel.name in model.masked:
            raise ModelError(f"the data of channel {channel.name!r} are masked or blind; hide only a window of them")
        x = _only("observable", self.observable, {x.name: x for x in channel.observables})
        result: Result = self.callee()(x, channel, **self.keywords(model, "channel", "observable"))
        return result


def _only(kind: str, name: str | None, known: dict[str, Any]) -> Any:
    if name is None and len(known) == 1:
        return next(iter(known.values()))
    if name not in known:
        raise ModelError(f"name one {kind}; there are: {', '.join(known) or 'none'}")
    return known[name]


class MassScan(Step):
    """Limits and local p-values against a mass, and the global significance of the largest excess."""

    function = "inference.bump_hunt.mass_scan:mass_scan"
    spans_masses, can_ignore_data, arguments = True, True, ("variable",)
    variable: ParameterName = option(
        "The parameter to hold at each value. Without one, the config's `masses` are used."
    )
    values: Many[float] | None = option("Its values; or some of the config's masses.")

    def check(self, models: Models, at: "Node") -> None:
        self.check_against(models.at(self._masses(models)[0], self.point), at, models.hidden)

    def inputs(self, models: Models) -> object:
        return [Step.inputs(self.model_copy(update={"mass": mass}), models) for mass in self._masses(models)]

    def run(self, models: Models) -> "Result":
        step = self.under(models.hidden)
        built = {mass: step.prepared(models.at(mass, self.point), models.hidden) for mass in self._masses(models)}
        self.check_blinding(models)
        first = next(iter(built.values()))
        options = step.keywords(first)
        if options.get("global_method") == "none":
            options["global_method"] = None
        if self.variable is None:
            options["values"] = list(built)
        result: Result = self.callee()(list(built.values()) if self.variable is None else first, **options)
        return result

    def _masses(self, models: Models) -> list[float | None]:
        if self.variable is not None:
            return [self.mass]
        if not (masses := self.values or models.masses()) or self.mass is not None:
            raise ModelError("a mass scan needs a 'variable' with its 'values', or several 'masses' and no one 'mass'")
        if len(set(masses)) < len(masses):
            raise ModelError("a mass is listed twice")
        return list(masses)


class Report(Step):
    """Run the checks of a review, and write them as one page with its plots and tables."""

    function, withheld, has_plots = "reporting.report:report", ("directory", "inputs"), False

    def write(self, models: Models, directory: Any, style: dict[str, Any]) -> "ReportResult":
        model = self.prepared(models.at(self.mass, self.point), models.hidden)
        result: ReportResult = self.callee()(
            model, directory, inputs=list(models.inputs.files), **self.keywords(model), **style
        )
        return result
