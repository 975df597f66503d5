"""The steps that show what a model predicts, before or after a fit."""

from typing import TYPE_CHECKING, Annotated, Any

from hepprof.config.references import OBSERVABLES, Values, ValuesOrStart
from hepprof.config.schema import Intervals, option
from hepprof.workflow.step import Step

if TYPE_CHECKING:
    from hepprof.inference.result import Result
    from hepprof.model.model import Model

_HIDE = "Whether to hide the data; by default only those of masked channels are hidden."


class Prefit(Step):
    """Yields, stacked plots and projections before the fit."""

    blind: bool | None = option(_HIDE)
    values: ValuesOrStart = option("Parameter values, if not the start values.")

    def compute(self, model: "Model") -> "Result":
        return _shown(model, **self.keywords(model))


class Postfit(Step):
    """Yields, stacked plots and projections after a fit."""

    function = "inference.fits.fit:fit"
    blind: bool | None = option(_HIDE)

    def compute(self, model: "Model") -> "Result":
        return _shown(model, values=self.callee()(model, **self.keywords(model, "blind")), **self.given("blind"))


def _shown(model: "Model", **options: Any) -> "Result":
    from hepprof.inference.yields.overview import overview
    from hepprof.inference.yields.prediction import predict
    from hepprof.model.templates.channel import TemplateChannel

    if all(isinstance(channel, TemplateChannel) for channel in model.channels.values()):
        return predict(model, **options)
    return overview(model, **options)


class Project(Step):
    """Project a channel of shapes on one observable."""

    function, arguments = "inference.yields.projection:project", ("channel", "observable")
    values: ValuesOrStart = option("Parameter values, or `start`, in place of a fit.")
    ranges: Annotated[dict[str, Intervals] | None, OBSERVABLES] = option("Narrower ranges of other observables.")
    fix: Values = option("Parameters to hold at these values, and envelopes at these functions.")
    minimizer: str | None = option("The fit's minimiser, as in `fit`.")

    def compute(self, model: "Model") -> "Result":
        from hepprof.inference.fits.fit import fit
        from hepprof.model.names import spelled_out

        options = self.keywords(model)
        fitting = {key: options.pop(key) for key in ("fix", "minimizer") if key in options}
        held = spelled_out(fitting.get("fix", {}), model.parameters)
        values = fit(model, **fitting) if self.values is None else options.pop("values") | held
        result: Result = self.callee()(model, values, **options)
        return result
