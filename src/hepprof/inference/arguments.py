"""Arguments that several kinds of inference take."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from statistics import NormalDist
from typing import ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.blas import single_threaded
from hepprof.errors import ModelError
from hepprof.inference.edges import refuse_free_jumps
from hepprof.inference.measured_terms import with_measured_terms
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.model.checks import probability, tuple_of
from hepprof.model.histograms import float_array
from hepprof.model.model import Model
from hepprof.model.names import spelled_out
from hepprof.model.parameters import Parameter
from hepprof.tables import percent

ONE_SIGMA = math.erf(1 / math.sqrt(2))
NORMAL = NormalDist()
Target = str | Parameter | None
P = ParamSpec("P")
T = TypeVar("T")


def fitting(function: Callable[P, T]) -> Callable[P, T]:
    """A `public` function that fits a model, and needs -ln L to be continuous in the free parameters."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        model, fix = args[0] if args else kwargs.get("model"), kwargs.get("fix")
        if isinstance(model, Model):
            refuse_free_jumps(model, fix if isinstance(fix, Mapping) else ())
        return function(*args, **kwargs)

    return public(wrapper)


def public(function: Callable[P, T]) -> Callable[P, T]:
    """A public function of a model: it runs on one BLAS thread, and sees only whole names in `fix`."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        model, fix = args[0] if args else kwargs.get("model"), kwargs.get("fix")
        if fix and isinstance(model, Model) and isinstance(fix, Mapping):
            kwargs["fix"] = spelled_out(fix, model.parameters)
        return with_measured_terms(function(*args, **kwargs), model)

    return single_threaded(wrapper)


def freed(
    model: Model, targets: list[Target], fix: Fix | None, minimizer: Minimizer = "newton+migrad"
) -> tuple[Fitter, list[int]]:
    """A fitter in which the targets are free, and their positions. None is the parameter of interest."""
    fitter, indices = Fitter.of(model, fix, minimizer), []
    for target in targets:
        name = target.name if isinstance(target, Parameter) else model.poi if target is None else target
        if name is None:
            raise ModelError("the model has no parameter of interest; set one with poi= or model.with_poi(name)")
        index = fitter.likelihood.index(name)
        if name in (fix or ()) or index in indices:
            raise ModelError(f"{name!r} is to be varied, so it cannot also be in fix= or be given twice")
        if name in model.choices:
            raise ModelError(f"{name!r} is a choice of function, not a number; fix= holds it at one of them")
        if (envelopes := fitter.likelihood.envelopes) and not envelopes.always_uses(index, fitter.start, fitter.held):
            raise ModelError(f"{name!r} belongs to one function of an envelope; choose that function with fix=")
        if fitter.likelihood.unused[index]:
            raise ModelError(f"only masked channels depend on {name!r}, so the fit knows nothing about it")
        refuse_free_jumps(model, model.parameters, [name])
        fitter = fitter.freeing(index)
        indices.append(index)
    return fitter, indices


def values_within_bounds(fitter: Fitter, index: int, values: ArrayLike) -> Floats:
    name, lower, upper = fitter.likelihood.names[index], fitter.lower[index], fitter.upper[index]
    checked = float_array(values, f"the list of values of {name!r}")
    if checked.ndim != 1:
        raise ModelError(f"the values of {name!r} must be a flat list")
    if len(outside := checked[(checked < lower) | (checked > upper)]):
        raise ModelError(
            f"{name!r} cannot be {outside[0]:g}: its bounds are [{lower:g}, {upper:g}]; "
            "change the values or widen the bounds"
        )
    return np.array(checked)


def two_sided_level(cl: float) -> float:
    """The number of standard deviations that holds the probability `cl`."""
    return -NORMAL.inv_cdf((1 - probability(cl, "cl")) / 2)


def checked_quantiles(quantiles: Sequence[float]) -> tuple[float, ...]:
    return tuple(probability(quantile, "a quantile") for quantile in tuple_of(quantiles, object, "quantiles"))


def band_labels(quantiles: Sequence[float]) -> list[str]:
    """Headings for expected results: in standard deviations where a quantile is a whole number of them."""
    sigmas = [round(NORMAL.inv_cdf(quantile), 6) for quantile in quantiles]
    return [
        "expected" if z == 0 else f"expected {z:+.0f}σ" if z.is_integer() else f"expected {percent(quantile)}"
        for quantile, z in zip(quantiles, sigmas, strict=True)
    ]
