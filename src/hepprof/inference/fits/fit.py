"""The likelihood at a point, and its maximum."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.inference.arguments import fitting
from hepprof.inference.fits.diagnostics import conditional_channels, review
from hepprof.inference.fits.profile_errors import LowerMinimum, fit_errors
from hepprof.inference.fits.profile_errors import errors_of as errors_of
from hepprof.inference.result import Notice, Result
from hepprof.likelihood.evaluation import GRADIENT, VALUE
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.minimize.covariance import Covariance, Uncertainty, uncertainty
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.points import NOISE
from hepprof.model.constraints import Poisson
from hepprof.model.model import Model, checked_model
from hepprof.tables import Table, number, rounded_like, with_error

# Up to this many events a conditional fit is always compared with the complete one, which takes ten times as long.
# A larger sample is only if it fails the test of a shared density.
_FEW_EVENTS = 5000
_LISTED, _WARNED = 9.0, 4.0  # in 2 Δ(-ln L), for other minima
_MOST_MINIMA = 10
_AT_ZERO = 1e-5  # of the width of a constraint


@dataclass(frozen=True)
class OtherMinimum:
    """A local minimum of -ln L besides the best fit.

    Attributes:
        twice_delta_nll: How far it lies above the best fit, as 2 Δ(-ln L).
        values: The parameters there, by name.
    """

    twice_delta_nll: float
    values: dict[str, float]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitResult(Result):
    """A converged fit. One that does not converge raises `FitError`.

    Attributes:
        values: The best fit of each parameter, by name.
        errors: The standard error of each parameter: 0 if it is fixed, infinite along a flat direction, and NaN
            at a bound. It comes from the curvature, except for the parameters in `intervals`.
        covariance: The inverse curvature, with each envelope's chosen function. Index it by name or position.
        nll: -ln L at the minimum, envelopes' penalties included.
        edm: Minuit's estimated distance to the minimum.
        poi: The name of the parameter of interest, if the model has one.
        one_sided: The 68% profile interval of free parameters that ended at a bound.
        measurements: The centre and width of each parameter's constraint.
        choices: The function that each envelope chose.
        envelope_intervals: The pieces of the 68% confidence set of the parameter of interest under the envelopes.
        inactive: The parameters of the functions that were not chosen. Their values mean nothing.
        converged: Always true.
        intervals: The 68% interval behind each error that the curvature would get wrong: at a kink, where an
            expectation reaches zero, or where another function of an envelope fits nearly as well. The error is
            half its length, or its longer side if the other is cut short. At a kink or zero, up to five free
            parameters have one, the parameter of interest first; beyond 100 parameters, only the first.
        punzi_shifts: For channels with `conditional=`: how far each parameter moves when every component gets its
            own density of the per-event arguments, and the error of that shift. It is left out for over 5,000
            events that pass the test of a shared density.
        other_minima: Up to ten other minima within 9 in 2 Δ(-ln L) at which a free parameter lies over half its
            error away, lowest first. The errors are those of the best minimum alone; `interval` covers them all.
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
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    punzi_shifts: dict[str, tuple[float, float]] = field(default_factory=dict)
    other_minima: tuple[OtherMinimum, ...] = ()

    @property
    def pulls(self) -> dict[str, tuple[float, float]]:
        """For each free, constrained parameter: its shift and its error, in units of its constraint's width."""
        return {
            name: ((self.values[name] - centre) / width, self.errors[name] / width)
            for name, (centre, width) in self.measurements.items()
            if self.errors[name] != 0
        }

    def correlation(self, first: str, second: str) -> float:
        """The correlation of two parameters. `covariance.correlation()` has the whole matrix.

        Args:
            first: A parameter's name.
            second: Another parameter's name.

        Returns:
            A number from -1 to 1; 0 if either is fixed.
        """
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
        header = ["parameter", "value", "error", "pull"]
        pieces = " and ".join(f"[{number(low)}, {number(high)}]" for low, high in self.envelope_intervals)
        notes = [f"68% interval of {self.poi} under the envelope: {pieces}"] * bool(pieces)
        for other in self.other_minima:
            moved = [name for name in names if abs(other.values[name] - self.values[name]) > self.errors[name] / 2]
            place = ", ".join(f"{name} = {number(other.values[name])}" for name in (moved or names)[:3])
            notes.append(f"another minimum, {other.twice_delta_nll:.2f} higher in 2 Δ(-ln L): {place}")
        if self.punzi_shifts:
            shifts = (f"{name} {with_error(*self.punzi_shifts[name])}" for name in names if name in self.punzi_shifts)
            notes.append("shifts with a free density for each component in place of conditional=: " + ", ".join(shifts))
        title = f"Fit converged: -ln L = {self.nll:.4f}, distance to the minimum {self.edm:.0e}"
        return self._table(title, header, rows, notes)

    def _estimate(self, name: str) -> tuple[str, str]:
        value, error = self.values[name], self.errors[name]
        if name in self.one_sided:
            return number(value), "at bound; 68%: [{}, {}]".format(*map(number, self.one_sided[name]))
        if 0 < error < math.inf:
            return rounded_like(value, error), rounded_like(error, error)
        return number(value, 6), "fixed" if error == 0 else "undetermined" if error > 0 else "at bound"


def nll(model: Model, values: Fix | FitResult | None = None) -> float:
    """The negative log-likelihood at a point.

    Args:
        model: The model, with its data.
        values: Parameter values by name, or a fit. The others stay at their start values. An envelope's choice is
            given by the function's name or position.

    Returns:
        -ln L, up to a constant that the data alone set, with the envelopes' penalties.

    Examples:
        >>> mu = hp.Parameter("mu", 0.0)
        >>> hp.nll(hp.Model([hp.Term("measured", (mu - 1) ** 2 / 2)]), {"mu": 3})
        2.0
    """
    likelihood = likelihood_of(model)
    x = likelihood.vector(values.values if isinstance(values, FitResult) else values)
    return float(likelihood.evaluate(x, VALUE).value)


@fitting
def fit(model: Model, *, fix: Fix | None = None, minimizer: Minimizer = "newton+migrad") -> FitResult:
    """Fit a model to its data by maximum likelihood.

    Args:
        model: The model, with its data.
        fix: Parameters to hold, with their values. An envelope's choice is given by the function's name or position.
        minimizer: "newton+migrad" searches for the lowest minimum, and Minuit finishes it. "local" takes the
            minimum nearest the start values, without a search. "migrad" gives Minuit every local fit, which is
            slower and serves as a cross-check.

    Returns:
        The values, errors and covariance, and warnings about what a reviewer would ask.

    Raises:
        FitError: If the fit does not converge, or no parameter value can describe the data.

    Examples:
        >>> samples = [hp.Sample("signal", [10], scale=hp.Parameter("mu", 1.0)), hp.Sample("background", [80])]
        >>> result = hp.fit(hp.Model([hp.TemplateChannel("sr", [100], samples)], poi="mu"))
        >>> round(result.values["mu"], 3), round(result.errors["mu"], 3)
        (2.0, 1.0)
    """
    fitter = Fitter.of(model, fix, minimizer)
    minimum = fitter.minimize()
    result = describe(model, fitter, minimum)
    events = sum(len(data) for _, data in conditional_channels(fitter.likelihood))
    if not (0 < events <= _FEW_EVENTS or any(warning.code == "punzi" for warning in result.warnings)):
        return result
    from hepprof.inference.fits.conditional import shifts_to_complete  # it loads the shapes

    if result.nll < minimum.nll - NOISE:
        minimum = fitter.minimize(near=[fitter.likelihood.vector(result.values)])
    return replace(result, punzi_shifts=shifts_to_complete(model, fitter, minimum))


def describe(model: Model, fitter: Fitter, minimum: Minimum) -> FitResult:
    """The result of a fit that ended at this minimum."""
    likelihood, spread, measurements = fitter.likelihood, uncertainty(minimum), model.derived(Model.measurements)
    names, envelopes, warnings = likelihood.names, likelihood.envelopes, tuple(review(fitter, minimum, spread))
    poi = None if model.poi is None else likelihood.index(model.poi)
    try:
        found = fit_errors(fitter, minimum, spread, poi, measurements, {warning.code for warning in warnings})
    except LowerMinimum as lower:
        return describe(model, fitter, lower.minimum)
    for name in model.derived(_empty_counts) if measurements else ():
        if minimum.x[index := likelihood.position[name]] < _AT_ZERO * measurements[name][1]:
            found.errors[index] = math.nan
    others = _other_minima(fitter, minimum, spread, poi)
    if others and others[0].twice_delta_nll < _WARNED:
        message = "another minimum fits nearly as well, and the errors leave it out; hp.interval includes it"
        warnings += (Notice("other_minimum", message),)
    inactive = () if envelopes is None else np.flatnonzero(envelopes.held(minimum.x) & envelopes.optional)
    return FitResult(
        values=fitter.named(spread.point.x),
        errors=fitter.named(found.errors),
        covariance=spread.covariance,
        nll=float(spread.point.value),
        edm=minimum.edm,
        poi=model.poi,
        one_sided={names[index]: ends for index, ends in found.at_bound.items()},
        intervals={names[index]: ends for index, ends in found.intervals.items()},
        measurements=dict(measurements),
        choices=likelihood.choices(minimum.x),
        envelope_intervals=tuple(found.pieces),
        inactive=tuple(names[index] for index in inactive),
        other_minima=others,
        warnings=warnings,
    )


def _empty_counts(model: Model) -> list[str]:
    """The parameters whose auxiliary count is 0, as in a bin without MC events. Near 0 they are at a bound."""
    return [n for n, p in model.parameters.items() if isinstance(p.constraint, Poisson) and p.constraint.count == 0]


def _other_minima(fitter: Fitter, minimum: Minimum, spread: Uncertainty, poi: int | None) -> tuple[OtherMinimum, ...]:
    """The minima that matter. One in which only a systematic is on its other side changes no measurement."""
    if not minimum.others:
        return ()
    measured = ~fitter.likelihood.constraints.constrained
    measured[[] if poi is None else [poi]] = True
    errors = np.nan_to_num(errors_of(spread), posinf=math.inf)
    apart = np.where(measured & (errors > 0) | measured & spread.at_bound, errors / 2, math.inf)
    moved = tuple(other for other in minimum.others if (abs(other.x - minimum.x) > apart).any())
    found = fitter.other_minima(replace(minimum, others=moved), _LISTED / 2)[:_MOST_MINIMA]
    return tuple(OtherMinimum(max(2 * (other.nll - minimum.nll), 0.0), fitter.named(other.x)) for other in found)


def minuit(model: Model) -> Any:
    """Hand a model to iminuit, for what only Minuit's own interface offers.

    Args:
        model: The model, with its data. Envelopes must have their choices fixed.

    Returns:
        An `iminuit.Minuit` over all of the model's parameters, with their bounds and the exact gradient.
    """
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
