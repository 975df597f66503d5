"""Models whose data are their own expectation."""

from collections.abc import Mapping
from typing import Any

from hepprof.inference.fits.fit import FitResult
from hepprof.likelihood.likelihood import Dataset, Likelihood, likelihood_of
from hepprof.model.blinding.blinding import check_predictable
from hepprof.model.model import Model, checked_model


def asimov(model: Model, values: Mapping[str, float] | FitResult | None = None) -> Model:
    """A copy of the model whose data and auxiliary measurements are exactly those expected at `values`.

    Parameters that are not named take their start values. A fit of the copy returns the values.
    """
    for channel in checked_model(model).channels.values():
        check_predictable(channel)
    likelihood = likelihood_of(model.for_prediction())
    x = likelihood.vector(values.values if isinstance(values, FitResult) else values)
    return holding(model, likelihood, likelihood.expected(x))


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
