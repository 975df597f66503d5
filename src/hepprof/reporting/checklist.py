"""All the checks of a review, run on one model. One that fails does not stop the others."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

from hepprof.errors import HepprofError, ModelError, ZeroLikelihoodError
from hepprof.inference.checks.compatibility import compatibility
from hepprof.inference.checks.goodness_of_fit import goodness_of_fit
from hepprof.inference.checks.punzi import punzi_check
from hepprof.inference.checks.validation import validate
from hepprof.inference.fits.asimov import asimov
from hepprof.inference.fits.fit import fit
from hepprof.inference.measurement.measure import measure
from hepprof.inference.result import Notice, Result
from hepprof.inference.systematics.breakdown import breakdown
from hepprof.inference.systematics.impacts import impacts
from hepprof.inference.yields.prediction import predict
from hepprof.inference.yields.projection import project
from hepprof.inference.yields.summary import inspect
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.model.model import Model
from hepprof.model.names import Names
from hepprof.model.parametric.channel import Shaped
from hepprof.model.parametric.points import CurveChannel
from hepprof.model.templates.channel import TemplateChannel
from hepprof.tables import listing

# In the order of the report.
PARTS = {
    "fit": "Fit and pulls",
    "measure": "Parameters of interest",
    "background_fit": "Background-only fit",
    "closure": "Asimov closure",
    "impacts": "Impacts",
    "breakdown": "Breakdown",
    "goodness_of_fit": "Goodness of fit",
    "compatibility": "Compatibility",
    "punzi": "Punzi check",
    "postfit": "After the fit",
    "prefit": "Before the fit",
    "validate": "Inputs",
    "inspect": "The model",
}
_CLOSED = 0.1  # standard deviations
Status = Literal["done", "does not apply", "failed"]


class Outcome(NamedTuple):
    """A result, or the `reason` why there is none. `subject` tells several of one part apart."""

    part: str
    subject: str
    status: Status
    result: Result | None = None
    reason: str = ""


def attempt(part: str, subject: str, compute: Callable[[], Result]) -> Outcome:
    try:
        return Outcome(part, subject, "done", compute())
    except ModelError as error:
        return Outcome(part, subject, "does not apply", reason=str(error))
    except Exception as error:
        return Outcome(part, subject, "failed", reason=cause_of(error))


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, HepprofError) else f"{type(error).__name__}: {error}"


@dataclass(frozen=True, kw_only=True)
class Checklist:
    model: Model
    fix: Fix | None
    minimizer: Minimizer
    groups: Mapping[str, Names] | None
    top: int | None
    toys: int | None
    seed: int
    workers: int | None
    executor: Executor | None

    def outcomes(self, part: str) -> Sequence[Outcome]:
        if part == "fit":
            return [self._fit]
        if part == "measure" and len(self.model.pois) < 2:  # the breakdown has a single one
            return []
        if part in ("prefit", "postfit"):
            if part == "postfit" and self._fit.result is None:
                return [Outcome(part, "", "does not apply", reason="there is no fit")]
            found = [
                attempt(part, *job) for job in self._expectations(self._fit.result if part == "postfit" else self.fix)
            ]
            return found or [Outcome(part, "", "does not apply", reason="the model has no channel")]
        options: dict[str, Any] = {"fix": self.fix, "minimizer": self.minimizer}
        options |= {"workers": self.workers, "executor": self.executor}
        checks: dict[str, Callable[[Model], Result]] = {
            "measure": partial(self._measure, groups=self.groups, seed=self.seed, **options),
            "background_fit": self._background_fit,
            "closure": self._closure,
            "impacts": partial(impacts, top=self.top, **options),
            "breakdown": partial(breakdown, groups=self.groups, **options),
            "goodness_of_fit": partial(goodness_of_fit, toys=self.toys, seed=self.seed, **options),
            "compatibility": partial(compatibility, **options),
            "punzi": partial(punzi_check, fix=self.fix),
            "validate": validate,
            "inspect": inspect,
        }
        return [attempt(part, "", partial(checks[part], self.model))]

    @cached_property
    def _fit(self) -> Outcome:
        outcome = attempt("fit", "", partial(fit, self.model, fix=self.fix, minimizer=self.minimizer))
        return outcome if outcome.result is not None else outcome._replace(status="failed")

    def _measure(self, model: Model, **options: Any) -> Result:
        return measure(model, [name for name in model.pois if name not in (self.fix or ())], **options)

    def _background_fit(self, model: Model) -> Result:
        if not model.pois or any(model.parameters[name].limits[0] > 0 for name in model.pois) or model.blind_parameters:
            raise ModelError("the model has no signal that can be switched off")
        try:
            return fit(model, fix={**(self.fix or {}), **dict.fromkeys(model.pois, 0.0)}, minimizer=self.minimizer)
        except ZeroLikelihoodError:
            raise ModelError("without the signal the data are impossible") from None

    def _closure(self, model: Model) -> Result:
        """The fit to Asimov data at the start values, which must give those back."""
        if model.blind_parameters:
            raise ModelError("a fit with a known answer would give the offset away")
        truth = {name: parameter.value for name, parameter in model.parameters.items()} | dict(self.fix or {})
        result = fit(asimov(model, truth), fix=self.fix, minimizer=self.minimizer)
        errors = {name: error for name, error in result.errors.items() if error > 0}
        if off := [
            name for name, error in errors.items() if abs(result.values[name] - float(truth[name])) > _CLOSED * error
        ]:
            notice = Notice("no_closure", f"a fit to Asimov data does not give back the true {listing(off)}")
            return replace(result, warnings=(*result.warnings, notice))
        return result

    def _expectations(self, values: Any) -> Iterator[tuple[str, Callable[[], Result]]]:
        """The stacks of the template channels, and each other channel along each of its observables."""
        channels = self.model.channels.values()
        if any(isinstance(channel, TemplateChannel) for channel in channels):
            yield "", partial(predict, self.model, values)
        for channel in channels:
            if isinstance(channel, Shaped | CurveChannel):
                names: list[str | None] = [x.name for x in channel.axes]
                for name in names or [None]:
                    subject = channel.name if name is None else f"{channel.name}, {name}"
                    yield subject, partial(project, self.model, values, channel.name, name)
