"""The steps of a bump hunt, and the report."""

from typing import TYPE_CHECKING, Annotated, Any

import hepprof
from hepprof.errors import ModelError
from hepprof.io.config.schema import Intervals, Many, Section, option
from hepprof.workflow.options import Bands, Fitting, Fixing, Level, Models, OneParameter, Seeded, Step, Toys
from hepprof.workflow.references import CHANNELS, OBSERVABLES, ParameterName, Values, groups_of

if TYPE_CHECKING:
    from hepprof.inference.result import Result
    from hepprof.io.config.document import Node
    from hepprof.model.model import Model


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


class SelectOrders(SelectionOptions, Seeded, Step):
    """Find the orders of background functions that a channel's data need: the F-test."""

    arguments = ("channel", "observable")
    channel: Annotated[str | None, CHANNELS] = option("The channel, if there are several.")
    observable: Annotated[str | None, OBSERVABLES] = option("The observable, if there are several.")

    def compute(self, model: "Model") -> "Result":
        from hepprof.model.blinding.hidden import depends_on_shifted, is_withheld

        shaped = hepprof.BinnedChannel | hepprof.UnbinnedChannel
        channels = {name: one for name, one in model.channels.items() if isinstance(one, shaped)}
        channel = _only("channel of shapes", self.channel, channels)
        if is_withheld(channel) or depends_on_shifted(channel) or channel.name in model.masked:
            raise ModelError(f"the data of channel {channel.name!r} are masked or blind; hide only a window of them")
        x = _only("observable", self.observable, {x.name: x for x in channel.observables})
        return hepprof.select_orders(x, channel, **self.keywords(model, "channel", "observable"))


def _only(kind: str, name: str | None, known: dict[str, Any]) -> Any:
    if name is None and len(known) == 1:
        return next(iter(known.values()))
    if name not in known:
        raise ModelError(f"name one {kind}; there are: {', '.join(known) or 'none'}")
    return known[name]


class BiasStudy(Toys, Fixing, OneParameter, Step):
    """Generate toys with each function of an envelope, and fit them with each and with the envelope."""

    function, can_ignore_data = "bias_study", True
    truth: Values = option("The true values. The parameter otherwise has its start value.")
    envelope: ParameterName = option("The envelope, if there are several.")
    generate: Many[str] | None = option("The functions to generate with, if not all.")
    fit: Many[str] | None = option("The functions to fit with, if not all.")
    blind: bool | None = option("Generate at the start values, without looking at the data.")


class MassScan(Toys, Fixing, Bands, Level, Step):
    """Limits and local p-values against a mass, and the global significance of the largest excess."""

    spans_masses, can_ignore_data, arguments = True, True, ("variable",)
    variable: ParameterName = option(
        "The parameter to hold at each value. Without one, the config's `masses` are used."
    )
    values: Many[float] | None = option("Its values; or some of the config's masses.")
    limits: bool | None = option("`false` leaves out the limits.")
    signal: float | None = option("The value of the parameter of interest for the expected significance, if not 1.")
    method: str | None = option("`auto`, `asymptotic` or `toys`.")
    global_method: str | None = option("`upcrossings`, `toys` or `none`.")
    global_toys: int | None = option("The number of background-only scans.")
    blind: bool | None = option("Only expected results, without looking at the data.")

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
        if self.global_method == "none":
            options["global_method"] = None
        if self.variable is not None:
            return hepprof.mass_scan(first, **options)
        options["values"] = list(built)
        return hepprof.mass_scan(list(built.values()), **options)

    def _masses(self, models: Models) -> list[float | None]:
        if self.variable is not None:
            return [self.mass]
        if not (masses := self.values or models.masses()) or self.mass is not None:
            raise ModelError("a mass scan needs a 'variable' with its 'values', or several 'masses' and no one 'mass'")
        if len(set(masses)) < len(masses):
            raise ModelError("a mass is listed twice")
        return list(masses)


class Report(Seeded, Fitting, Step):
    """Run the checks of a review, and write them as one page with its plots and tables."""

    function, has_plots = "report", False
    heading: str | None = option("The page's title.")
    parts: Many[str] | None = option("The checks to run, if not all.")
    skip: Many[str] | None = option("Checks to leave out.")
    groups: Annotated[dict[str, Many[str]] | None, groups_of("parameter")] = option(
        "For the breakdown: each group's parameters, if not by their own `group`."
    )
    top: int | None = option("Keep only so many impacts.")
    toys: int | None = option("The number of pseudo-experiments for the goodness of fit.")

    def write(self, models: Models, directory: Any, style: dict[str, Any]) -> "hepprof.ReportResult":
        model = self.prepared(models.at(self.mass, self.point), models.hidden)
        return hepprof.report(model, directory, inputs=list(models.inputs.files), **self.keywords(model), **style)


SEARCHES: dict[str, type[Step]] = {
    "select_orders": SelectOrders,
    "bias_study": BiasStudy,
    "mass_scan": MassScan,
    "report": Report,
}
