"""The steps that show what a model predicts, before or after a fit."""

from typing import TYPE_CHECKING, Annotated, Any

from hepprof.config.references import CHANNEL_PATTERNS, OBSERVABLES, Refers, Values, ValuesOrStart
from hepprof.config.schema import Intervals, Many, option
from hepprof.workflow.step import EitherFit

if TYPE_CHECKING:
    from hepprof.inference.result import Result
    from hepprof.model.model import Model

_HIDE = "Whether to hide the data; by default only those of masked channels are hidden."


class Prefit(EitherFit):
    """Yields, stacked plots and projections before the fit."""

    blind: bool | None = option(_HIDE)
    values: ValuesOrStart = option("Parameter values, if not the start values.")

    def compute(self, model: "Model") -> "Result":
        return _shown(model, **self.keywords(model))


class Postfit(EitherFit):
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


class _Projecting(EitherFit):
    channel: Annotated[str | None, CHANNEL_PATTERNS] = option("The channel, or a pattern for a sum of channels.")
    channels: Annotated[Many[str] | None, CHANNEL_PATTERNS] = option("Further channels to add: names or patterns.")
    values: ValuesOrStart = option("Parameter values, or `start`, in place of a fit.")
    ranges: Annotated[dict[str, Intervals] | None, OBSERVABLES] = option("Narrower ranges of other observables.")
    fix: Values = option("Parameters to hold at these values, and envelopes at these functions.")
    minimizer: str | None = option("The fit's minimiser, as in `fit`.")

    def compute(self, model: "Model") -> "Result":
        from hepprof.inference.fits.fit import fit
        from hepprof.model.names import spelled_out

        options = self.keywords(model)
        if names := [*options.pop("channel", ()), *options.pop("channels", ())]:
            options["channel"] = names
        fitting = {key: options.pop(key) for key in ("fix", "minimizer") if key in options}
        held = spelled_out(fitting.get("fix", {}), model.parameters)
        values = fit(model, **fitting) if self.values is None else options.pop("values") | held
        result: Result = self.callee()(model, values, **options)
        return result


class Project(_Projecting):
    """Project channels of shapes on one observable, or show points or efficiencies."""

    function, arguments = "inference.yields.projection:project", ("channel", "observable")


class Project2D(_Projecting):
    """Map the pulls in the plane of two observables."""

    function, arguments = "inference.yields.maps:project2d", ("channel",)
    bins: Annotated[Many[int] | None, Refers(lambda bins, _: bins[0] if len(bins) == 1 else bins)] = option(
        "The number of bins along each axis: one for both, or two."
    )


class Asymmetry(_Projecting):
    """Show the asymmetry between the signs of a tag, or between channels."""

    function, arguments = "inference.yields.curves:asymmetry", ("channel", "observable")


class Sweights(EitherFit):
    """Fit, and give each event of an unbinned channel a weight for each component."""

    function, arguments, withheld = "inference.weights.sweights:sweights", ("channel",), ("fit", "control")
    basis: dict[str, int] | None = option("For custom orthogonal weights: by component, a degree of polynomials.")

    def compute(self, model: "Model") -> "Result":
        from hepprof.inference.fits.fit import fit
        from hepprof.inference.weights.orthogonal import orthogonal_weights

        function = self.callee() if self.basis is None else orthogonal_weights
        result: Result = function(model, fit(model), **self.keywords(model))
        return result
