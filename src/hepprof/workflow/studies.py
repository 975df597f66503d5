"""The steps that study a model: its projections, toys, marginals and the checks of a review."""

from typing import TYPE_CHECKING, Annotated, Any

import hepprof
from hepprof.io.config.schema import Intervals, Many, Section, option
from hepprof.workflow.options import Fitting, Fixing, Level, OneParameter, Parallel, Seeded, Step, Toys
from hepprof.workflow.references import (
    CHANNELS,
    OBSERVABLES,
    PARAMETERS,
    ParameterPatterns,
    Priors,
    Values,
    ValuesOrStart,
    Weights,
    groups_of,
)

if TYPE_CHECKING:
    from hepprof.inference.result import Result
    from hepprof.model.model import Model


class Hiding(Section):
    blind: bool | None = option("Whether to hide the data; by default only those of masked channels are hidden.")


class Bins(Section):
    bins: Many[float] | None = option("The number of bins, or their edges.")

    def binning(self) -> dict[str, Any]:
        if self.bins is None:
            return {}
        return {"bins": int(self.bins[0]) if len(self.bins) == 1 and self.bins[0].is_integer() else self.bins}


class Project(Hiding, Bins, Fitting, Step):
    """Project a channel of shapes on one observable."""

    arguments = ("channel", "observable")
    channel: Annotated[str | None, CHANNELS] = option("The channel, if there are several.")
    observable: Annotated[str | None, OBSERVABLES] = option("The observable, if there are several.")
    values: ValuesOrStart = option("Parameter values, or `start`, in place of a fit.")
    ranges: Annotated[dict[str, Intervals] | None, OBSERVABLES] = option("Narrower ranges of other observables.")

    def compute(self, model: "Model") -> "Result":
        options = self.keywords(model, "bins") | self.binning()
        fitting = {key: options.pop(key) for key in Fitting.model_fields if key in options}
        values = (
            hepprof.fit(model, **fitting) if self.values is None else options.pop("values") | fitting.get("fix", {})
        )
        return hepprof.project(model, values, **options)


class PunziCheck(Bins, Fixing, Step):
    """Fit with and without the densities of per-event arguments."""

    def compute(self, model: "Model") -> "Result":
        return hepprof.punzi_check(model, **self.keywords(model, "bins") | self.binning())


class ToyStudy(Toys, Fixing, Step):
    """Fit pseudo-experiments, for pulls, bias and coverage."""

    function, can_ignore_data = "toy_study", True
    truth: Values = option("The true values; other parameters come from a fit to the data.")
    parameters: Annotated[Many[str] | None, PARAMETERS] = option("The parameters to follow, if not that of interest.")
    blind: bool | None = option("Use start values in place of that fit.")


class Marginal(Seeded, Fixing, Level, OneParameter, Step):
    """Integrate out the nuisance parameters."""

    function, arguments = "marginal", ("parameter",)
    priors: Priors = option("For free parameters: a density as a formula, or a constraint such as `{type: gaussian}`.")
    weights: Weights = option("For each envelope, the prior weights of its functions, such as `{exp: 2, pow: 1}`.")
    method: str | None = option("`auto`, `importance`, `laplace` or `nuts`.")
    precision: float | None = option("How well the interval's ends must be known, in standard deviations.")


class ProfileVsMarginal(Marginal):
    """Compare the profile and the marginal likelihood."""

    function = "profile_vs_marginal"
    toys: int | None = option("The number of pseudo-experiments for each interval's coverage; none if left out.")


class Validate(Step):
    """Find suspect histograms and variations."""

    function = "validate"
    large: float | None = option("The change of a yield, as a fraction, above which a variation is large.")
    mc_error: float | None = option("The relative MC error above which a bin's statistics are poor.")


class Impacts(Parallel, Fitting, OneParameter, Step):
    """Rank the other parameters by their effect on one."""

    function, arguments = "impacts", ("parameter",)
    method: str | None = option("`refit`, `hessian-refit` or `covariance`.")
    of: ParameterPatterns = option("The parameters to rank, if not all: names or patterns.")
    top: int | None = option("Keep only so many.")


class Breakdown(Parallel, Fitting, OneParameter, Step):
    """Split an uncertainty into statistical and systematic parts."""

    function, arguments = "breakdown", ("parameter",)
    groups: Annotated[dict[str, Many[str]] | None, groups_of("parameter")] = option(
        "Each group's parameters, as names or patterns, if not by their own `group`."
    )


class GoodnessOfFit(Seeded, Fitting, Step):
    """Test the fit against the saturated model."""

    function = "goodness_of_fit"
    method: str | None = option("`auto`, `asymptotic` or `toys`.")
    toys: int | None = option("The number of pseudo-experiments.")


class Compatibility(Parallel, Fitting, OneParameter, Step):
    """Test whether the channels agree on a parameter."""

    function, arguments = "compatibility", ("parameter",)
    groups: Annotated[dict[str, Many[str]] | None, groups_of("channel")] = option(
        "Channels that share a value, as names or patterns, by group."
    )


STUDIES: dict[str, type[Step]] = {
    "project": Project,
    "punzi_check": PunziCheck,
    "toy_study": ToyStudy,
    "marginal": Marginal,
    "profile_vs_marginal": ProfileVsMarginal,
    "validate": Validate,
    "impacts": Impacts,
    "breakdown": Breakdown,
    "goodness_of_fit": GoodnessOfFit,
    "compatibility": Compatibility,
}
