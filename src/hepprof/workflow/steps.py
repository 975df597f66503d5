"""The steps of an analysis. Each entry of `STEPS` is a step in a config, a command, and a part of the manual.

To add one, name the public function and list its options; the docstring is its help.
"""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import PlainValidator, TypeAdapter

import hepprof
from hepprof.errors import unknown_name
from hepprof.io.config.schema import Many, mistake, option
from hepprof.workflow.options import (
    Bands,
    Excluding,
    Fitting,
    Grid,
    Level,
    OneParameter,
    Parallel,
    Step,
    Testing,
    Toys,
    TwoParameters,
)
from hepprof.workflow.references import ValuesOrStart
from hepprof.workflow.searches import SEARCHES
from hepprof.workflow.series import Fill, Limits
from hepprof.workflow.studies import STUDIES, Hiding

if TYPE_CHECKING:
    from hepprof.inference.result import Result
    from hepprof.model.model import Model


class Inspect(Step):
    """List the channels, samples, yields and parameters."""

    function, has_plots = "inspect", False


class Fit(Fitting, Step):
    """Fit all parameters; plot the pulls and correlations."""

    function = "fit"


class Prefit(Hiding, Step):
    """Yields, stacked plots and projections before the fit."""

    values: ValuesOrStart = option("Parameter values, if not the start values.")

    def compute(self, model: "Model") -> "Result":
        return _shown(model, **self.keywords(model))


class Postfit(Hiding, Fitting, Step):
    """Yields, stacked plots and projections after a fit."""

    def compute(self, model: "Model") -> "Result":
        return _shown(model, values=hepprof.fit(model, **self.keywords(model, "blind")), **self.given("blind"))


def _shown(model: "Model", **options: Any) -> "Result":
    if all(isinstance(channel, hepprof.TemplateChannel) for channel in model.channels.values()):
        return hepprof.predict(model, **options)
    return hepprof.overview(model, **options)


class Scan(Parallel, Fitting, Grid, OneParameter, Step):
    """Scan the profile likelihood of one parameter."""

    function, arguments = "scan", ("parameter",)


class Scan2D(Parallel, Fitting, TwoParameters, Step):
    """Scan the profile likelihood of two parameters."""

    function, arguments = "scan2d", ("x", "y")
    x_values: Many[float] | None = option("The values of the first, if not an automatic range.")
    y_values: Many[float] | None = option("The values of the second.")
    points: int | None = option("The number of values in an automatic range.")


class Interval(Toys, Fitting, Level, OneParameter, Step):
    """Find the confidence interval of one parameter."""

    function, arguments = "interval", ("parameter",)
    method: str | None = option("`profile` or `feldman-cousins`.")


class Contour(Parallel, Fitting, TwoParameters, Step):
    """Trace the confidence regions of two parameters."""

    function, arguments = "contour", ("x", "y")
    cl: Many[float] | None = option("The confidence levels.")
    points: int | None = option("The number of points on each contour.")


class Hypotest(Excluding, Bands, Step):
    """Compute CLs for one value of the parameter of interest."""

    function, arguments, can_ignore_data = "hypotest", ("value",), True
    value: float | None = option("The value to test, if not 1.")


class ClsScan(Excluding, Grid, Level, Step):
    """Compute CLs against the parameter of interest."""

    function, can_ignore_data = "cls_scan", True


class Limit(Excluding, Bands, Level, Step):
    """Set a CLs upper limit, with its expected band."""

    function, can_ignore_data = "limit", True


class Significance(Testing, Step):
    """Compute the significance of an excess."""

    function, can_ignore_data = "significance", True
    signal: float | None = option("The value of the parameter of interest for the expected significance, if not 1.")


STEPS: dict[str, type[Step]] = {
    "fill": Fill,
    "inspect": Inspect,
    "fit": Fit,
    "prefit": Prefit,
    "postfit": Postfit,
    "scan": Scan,
    "scan2d": Scan2D,
    "interval": Interval,
    "contour": Contour,
    "hypotest": Hypotest,
    "cls_scan": ClsScan,
    "limit": Limit,
    "limits": Limits,
    "significance": Significance,
    **STUDIES,
    **SEARCHES,
}


def _named_step(entry: Any) -> tuple[str, Step]:
    """`fit`, or `fit: {options}`."""
    entry = {entry: None} if isinstance(entry, str) else entry
    if not isinstance(entry, dict) or len(entry) != 1:
        raise mistake("a step is one name, such as '- fit' or '- limit: {cl: 0.9}'; indent its options beneath it")
    ((name, options),) = entry.items()
    if (kind := name.replace("-", "_")) not in STEPS:
        raise mistake(unknown_name("step", name, STEPS))
    adapter = TypeAdapter[dict[str, Step]](dict[str, STEPS[kind]])  # type: ignore[valid-type]
    return kind, adapter.validate_python({name: options})[name]


NamedStep = Annotated[tuple[str, Step], PlainValidator(_named_step)]
