"""Models whose data are their own expectation."""

from typing import Any

from hepprof.inference.fits.fit import FitResult
from hepprof.inference.submodels import fix_within
from hepprof.likelihood.likelihood import Dataset, Likelihood, likelihood_of
from hepprof.minimize.fitter import Fitter, Fix
from hepprof.model.blinding import check_predictable, hides_data, without_windows
from hepprof.model.checks import copy_with
from hepprof.model.model import Model, checked_model


def asimov(model: Model, values: Fix | FitResult | None = None) -> Model:
    """Replace a model's data by their expectation.

    Args:
        model: The model. If it is blind, its hidden channels and windows get their expectation too; the channels
            stay masked until `.unmask()`.
        values: The true parameter values by name, or a fit. Those not named take their start values. In a model
            with hidden data they are fitted to the visible data instead, all but those of interest.

    Returns:
        A copy whose data and auxiliary measurements are exactly those expected, so that its fit returns the values.

    Examples:
        >>> samples = [hp.Sample("signal", [10], scale=hp.Parameter("mu", 1.0)), hp.Sample("background", [80])]
        >>> model = hp.Model([hp.TemplateChannel("sr", [100], samples)], poi="mu")
        >>> round(hp.fit(hp.asimov(model, {"mu": 0.5})).values["mu"], 3)
        0.5
    """
    whole = without_windows(checked_model(model))
    for channel in whole.channels.values():
        check_predictable(channel)
    likelihood = likelihood_of(whole.for_prediction())
    given = values.values if isinstance(values, FitResult) else values
    x = likelihood.vector(given)
    if hides_data(model):
        x = likelihood.vector({**visible_values(model, given), **(given or {})})
    return copy_with(holding(whole, likelihood, likelihood.expected(x)), is_asimov=True)


def visible_values(blind: Model, values: Fix | None = None) -> dict[str, float]:
    """The fit to a blind model's visible data, with `values` held, and the parameters of interest at their starts."""
    hypothesis = {name: blind.parameters[name].value for name in blind.pois}
    fitter = Fitter.of(blind, fix_within(blind, {**hypothesis, **(values or {})}))
    return fitter.named(fitter.minimize().x)


def holding(model: Model, likelihood: Likelihood, dataset: Dataset) -> Model:
    """A copy of the model with a dataset of its likelihood as its data."""
    data: dict[str, Any] = {}
    for evaluator, part in zip(likelihood.evaluators, dataset.parts, strict=True):
        data.update(evaluator.as_model_data(part))
    moved = {
        name: {"constraint": constraint.centred(centre)}
        for name, centre in zip(likelihood.names, dataset.centres.tolist(), strict=True)
        if (constraint := model.parameters[name].constraint) is not None and centre != constraint.centre
    }
    return model.with_data(data).with_parameters(moved)
