"""The likelihood at a point, and its maximum."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.blas import single_threaded
from hepprof.errors import FitError, ModelError
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.result import Result
from hepprof.likelihood.evaluation import GRADIENT, VALUE
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.minimize.covariance import Covariance, Uncertainty, uncertainty
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.profile import Profile
from hepprof.minimize.profile.regions import confidence_set
from hepprof.model.model import Model, checked_model
from hepprof.tables import Table, number, rounded_like

_MAX_ONE_SIDED = 5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitResult(Result):
    """A converged fit; one that did not converge raises `FitError`.

    An error is 0 for a fixed parameter, infinite along a flat direction, and NaN at a bound, where
    `one_sided` has the 68% profile interval of free parameters instead. `measurements` has the centre and
    width of each constraint, and `choices` the function that each envelope chose. The errors hold for
    those functions only; `envelope_intervals` is the 68% confidence set of the parameter of interest that
    allows for the choice. The other functions' parameters are `inactive`, and their values mean nothing.
    """

    values: dict[str, float]
    errors: dict[str, float]
    covariance: Covariance
    nll: float
    edm: float
    poi: str | None
    one_sided: dict[str, tuple[float, float]]
    measurements: dict[str, tuple[float, float]]
    choices: dict[str, str] = field(default_factory=dict)
    envelope_intervals: tuple[tuple[float, float], ...] = ()
    inactive: tuple[str, ...] = ()
    converged: bool = True

    @property
    def pulls(self) -> dict[str, tuple[float, float]]:
        """For each free, constrained parameter: its shift and its error, in units of its constraint's width."""
        return {
            name: ((self.values[name] - centre) / width, self.errors[name] / width)
            for name, (centre, width) in self.measurements.items()
            if self.errors[name] != 0
        }

    def correlation(self, first: str, second: str) -> float:
        """The correlation of two parameters; `covariance.correlation()` has the matrix."""
        return float(self.covariance.correlation([first, second])[0, 1])

    def table(self) -> Table:
        hidden = {*self.choices, *self.inactive}
        names = sorted(
            (name for name in self.values if name not in hidden),
            key=lambda name: (name != self.poi, name in self.measurements),
        )
        pulls = self.pulls
        rows = [[name, *self._estimate(name), f"{pulls[name][0]:+.2f}" if name in pulls else ""] for name in names]
        rows += [[name, choice, "", ""] for name, choice in self.choices.items()]
        header = ["parameter", "value", "error (chosen functions only)" if self.choices else "error", "pull"]
        pieces = " and ".join(f"[{number(low)}, {number(high)}]" for low, high in self.envelope_intervals)
        notes = [f"68% interval of {self.poi} under the envelope: {pieces}"] * bool(pieces)
        title = f"Fit converged: -ln L = {self.nll:.4f}, distance to the minimum {self.edm:.0e}"
        return self._table(title, header, rows, notes)

    def _estimate(self, name: str) -> tuple[str, str]:
        value, error = self.values[name], self.errors[name]
        if name in self.one_sided:
            return number(value), "at bound; 68%: [{}, {}]".format(*map(number, self.one_sided[name]))
        if 0 < error < math.inf:
            return rounded_like(value, error), rounded_like(error, error)
        return number(value, 6), "fixed" if error == 0 else "undetermined" if error > 0 else "at bound"


def errors_of(spread: Uncertainty) -> Floats:
    """Each parameter's error: NaN at a bound, and infinite along a flat direction."""
    errors: Floats = np.sqrt(spread.covariance.variances().clip(0))
    errors[spread.at_bound] = math.nan
    for group in spread.flat:
        errors[group] = math.inf
    return errors


def nll(model: Model, values: Fix | FitResult | None = None) -> float:
    """-ln L, up to a constant set by the data. Parameters that are not named stay at their start values."""
    likelihood = likelihood_of(model)
    x = likelihood.vector(values.values if isinstance(values, FitResult) else values)
    return float(likelihood.evaluate(x, VALUE).value)


@single_threaded
def fit(model: Model, *, fix: Fix | None = None, minimizer: Minimizer = "newton+migrad") -> FitResult:
    """The maximum of the likelihood, with the parameters in `fix` held at the given values.

    `minimizer="migrad"` leaves the whole job to Minuit, which is slower and serves as a cross-check.
    """
    fitter = Fitter.of(model, fix, minimizer)
    return describe(model, fitter, fitter.minimize())


def describe(model: Model, fitter: Fitter, minimum: Minimum) -> FitResult:
    """The result of a fit that ended at this minimum."""
    spread = uncertainty(minimum)
    errors = errors_of(spread)
    names, measurements = fitter.likelihood.names, model.derived(Model.measurements)
    bounded = [int(index) for index in spread.at_bound.nonzero()[0] if names[index] not in measurements]
    bounded.sort(key=lambda index: names[index] != model.poi)
    one_sided = {}
    for index in bounded[:_MAX_ONE_SIDED]:
        profile = Profile(fitter, index, minimum)
        with suppress(FitError):  # the fit itself stands; hp.interval would tell what is wrong
            one_sided[names[index]] = profile.interval(1.0)
        if profile.best is not minimum:
            return describe(model, fitter, profile.best)
    envelopes, pieces, idle = fitter.likelihood.envelopes, [], np.zeros(0, dtype=np.intp)
    if envelopes is not None:
        idle = np.flatnonzero(envelopes.held(minimum.x) & envelopes.optional)
        if minimum.alternatives and model.poi is not None and errors[poi := fitter.likelihood.index(model.poi)] != 0:
            profile = Profile(fitter, poi, minimum)
            pieces = confidence_set(profile, 1.0)
            if profile.best is not minimum:
                return describe(model, fitter, profile.best)
    return FitResult(
        choices=fitter.likelihood.choices(minimum.x),
        envelope_intervals=tuple(pieces),
        inactive=tuple(names[index] for index in idle),
        values=fitter.named(spread.point.x),
        errors=fitter.named(errors),
        covariance=spread.covariance,
        nll=float(spread.point.value),
        edm=minimum.edm,
        poi=model.poi,
        one_sided=one_sided,
        measurements=dict(measurements),
        warnings=tuple(review(fitter, minimum, spread)),
    )


def minuit(model: Model) -> Any:
    """A plain `iminuit.Minuit` over all of the model's parameters, with the gradient attached."""
    from iminuit import Minuit

    from hepprof.model.parametric.envelope import resolved

    if not all(choice.fixed for choice in checked_model(model).choices.values()):
        raise ModelError(
            "Minuit cannot vary an envelope's choice; fix it with with_parameter(name, value=, fixed=True)"
        )
    model = resolved(model)
    likelihood = likelihood_of(model)
    none_profiled = np.zeros(len(likelihood.names) - likelihood.outer, dtype=bool)

    def value(x: Floats) -> float:
        return likelihood.evaluate(np.asarray(x), VALUE, none_profiled).value

    def gradient(x: Floats) -> Floats:
        return likelihood.evaluate(np.asarray(x), GRADIENT, none_profiled).gradient

    instance = Minuit(value, likelihood.start, grad=gradient, name=likelihood.names)
    instance.errordef = Minuit.LIKELIHOOD
    instance.limits = list(zip(likelihood.lower, likelihood.upper, strict=True))
    instance.fixed = (likelihood.fixed | likelihood.unused).tolist()
    for name, (_, width) in model.measurements().items():
        instance.errors[name] = width
    return instance
