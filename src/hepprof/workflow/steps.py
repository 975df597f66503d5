"""The steps of an analysis. Each entry of `STEPS` is a step in a config, a command, and a part of the manual.

To add one, name the public function. Its arguments become the step's options, and the class's docstring its help.
"""

from typing import TYPE_CHECKING, Annotated

from hepprof.config.references import groups_of
from hepprof.config.schema import Many, option
from hepprof.workflow.measurements import Measure, Unfold
from hepprof.workflow.searches import MassScan, Report, SelectOrders
from hepprof.workflow.series import Fill, Limits
from hepprof.workflow.step import EitherFit, Step
from hepprof.workflow.yields import Asymmetry, Postfit, Prefit, Project, Project2D, Sweights

if TYPE_CHECKING:
    pass


class Inspect(EitherFit):
    """List the channels, samples, yields and parameters."""

    function = "inference.yields.summary:inspect"
    has_plots = False


class Fit(EitherFit):
    """Fit all parameters; plot the pulls and correlations."""

    function = "inference.fits.fit:fit"


class Scan(EitherFit):
    """Scan the profile likelihood of one parameter."""

    function, arguments = "inference.fits.scan:scan", ("parameter",)


class Scan2D(Step):
    """Scan the profile likelihood of two parameters."""

    function, arguments = "inference.fits.scan2d:scan2d", ("x", "y")


class Interval(EitherFit):
    """Find the confidence interval of one parameter."""

    function, arguments = "inference.limits.interval:interval", ("parameter",)


class FitEdge(Step):
    """Measure a parameter that moves a hard edge of an unbinned density."""

    function, arguments = "inference.edge_fit:fit_edge", ("parameter",)


class Eft(Step):
    """Find the intervals of EFT coefficients: linear and quadratic, individual and profiled."""

    function, arguments = "inference.measurement.eft:eft", ("coefficients",)


class Contour(Step):
    """Trace the confidence regions of two parameters."""

    function, arguments = "inference.fits.contour:contour", ("x", "y")


class ConfidenceRegion(Step):
    """Construct the Feldman-Cousins regions of two parameters."""

    function, arguments = "inference.limits.region:confidence_region", ("x", "y")


class Hypotest(Step):
    """Compute CLs for one value of the parameter of interest."""

    function, arguments, can_ignore_data = "inference.limits.hypotest:hypotest", ("value",), True


class ClsScan(Step):
    """Compute CLs against the parameter of interest."""

    function, can_ignore_data = "inference.limits.cls_scan:cls_scan", True


class Limit(Step):
    """Set a CLs upper limit, with its expected band."""

    function, can_ignore_data = "inference.limits.limit:limit", True


class Significance(Step):
    """Compute the significance of an excess."""

    function, can_ignore_data = "inference.limits.significance:significance", True


class PunziCheck(Step):
    """Fit with and without the densities of per-event arguments."""

    function = "inference.checks.punzi:punzi_check"


class ToyStudy(EitherFit):
    """Fit pseudo-experiments, for pulls, bias and coverage."""

    function, can_ignore_data = "inference.toys.toy_study:toy_study", True


class Marginal(Step):
    """Integrate out the nuisance parameters."""

    function, arguments = "inference.marginal.marginal:marginal", ("parameter",)


class ProfileVsMarginal(Step):
    """Compare the profile and the marginal likelihood."""

    function, arguments = "inference.marginal.comparison:profile_vs_marginal", ("parameter",)


class Validate(EitherFit):
    """Find suspect histograms and variations."""

    function = "inference.checks.validation:validate"


class Impacts(Step):
    """Rank the other parameters by their effect on one."""

    function, arguments = "inference.systematics.impacts:impacts", ("parameter",)


class Breakdown(Step):
    """Split an uncertainty into statistical and systematic parts."""

    function, arguments = "inference.systematics.breakdown:breakdown", ("parameter",)


class GoodnessOfFit(EitherFit):
    """Test the fit against the saturated model."""

    function = "inference.checks.goodness_of_fit:goodness_of_fit"


class Compatibility(Step):
    """Test whether the channels agree on a parameter."""

    function, arguments = "inference.checks.compatibility:compatibility", ("parameter",)
    groups: Annotated[dict[str, Many[str]] | None, groups_of("channel")] = option(
        "Channels that share a value, as names or patterns, by group."
    )


class BiasStudy(Step):
    """Generate toys with each function of an envelope, and fit them with each and with the envelope."""

    function, can_ignore_data = "inference.toys.bias_study:bias_study", True


STEPS: dict[str, type[Step]] = {
    "fill": Fill,
    "inspect": Inspect,
    "fit": Fit,
    "prefit": Prefit,
    "postfit": Postfit,
    "scan": Scan,
    "scan2d": Scan2D,
    "interval": Interval,
    "fit_edge": FitEdge,
    "measure": Measure,
    "eft": Eft,
    "unfold": Unfold,
    "contour": Contour,
    "confidence_region": ConfidenceRegion,
    "hypotest": Hypotest,
    "cls_scan": ClsScan,
    "limit": Limit,
    "limits": Limits,
    "significance": Significance,
    "project": Project,
    "project2d": Project2D,
    "asymmetry": Asymmetry,
    "sweights": Sweights,
    "punzi_check": PunziCheck,
    "toy_study": ToyStudy,
    "marginal": Marginal,
    "profile_vs_marginal": ProfileVsMarginal,
    "validate": Validate,
    "impacts": Impacts,
    "breakdown": Breakdown,
    "goodness_of_fit": GoodnessOfFit,
    "compatibility": Compatibility,
    "select_orders": SelectOrders,
    "bias_study": BiasStudy,
    "mass_scan": MassScan,
    "report": Report,
}
