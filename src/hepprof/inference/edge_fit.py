"""The place of a hard edge among unbinned events, where -ln L is a sawtooth."""

import math

from hepprof.errors import ModelError
from hepprof.inference.arguments import ONE_SIGMA, Target, public
from hepprof.inference.edges import refuse_free_jumps
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.fits.sawtooth import measured_edge
from hepprof.inference.limits.interval import IntervalResult
from hepprof.inference.result import Notice
from hepprof.minimize.fitter import Fitter, Fix
from hepprof.model.checks import probability
from hepprof.model.model import Model, checked_model
from hepprof.model.parameters import Parameter


@public
def fit_edge(
    model: Model, parameter: Target = None, *, cl: float = ONE_SIGMA, fix: Fix | None = None
) -> IntervalResult:
    """Measure a parameter that moves a hard edge of an unbinned density, such as an end point without resolution.

    -ln L jumps whenever the edge passes an event, so it is compared on both sides of the events, with all other
    parameters fitted. The interval's level in it is that of a step in a Poisson process, and not that of chi-squared.

    Args:
        model: The model with its data, which must have no weights.
        parameter: The parameter or its name. By default the parameter of interest.
        cl: The confidence level. By default one standard deviation, 68.27%.
        fix: Parameters to hold, with their values. Any other that moves a hard edge must be held.

    Returns:
        The place of the lowest -ln L, which lies beside an event, and the interval that encloses all accepted places.

    Examples:
        >>> x, end = hp.Observable("x", 0, 10), hp.Parameter("end", 9, bounds=(1, 10))
        >>> box = hp.Component("box", hp.shapes.Truncated(hp.shapes.Uniform(x), upper=end), 1)
        >>> found = hp.fit_edge(hp.Model([hp.UnbinnedChannel("c", [1, 2.5, 4], [box], extended=False)]), end, cl=0.875)
        >>> round(found.lower, 3), round(found.upper, 3)
        (4.0, 8.0)
    """
    name = parameter.name if isinstance(parameter, Parameter) else parameter or checked_model(model).poi
    if name is None or name in (fix or ()):
        raise ModelError("name the parameter of the edge, or set it with poi=; it cannot also be in fix=")
    fitter, cl = Fitter.of(model, fix), probability(cl, "cl")
    fitter = fitter.freeing(index := fitter.likelihood.index(name))
    refuse_free_jumps(model, [name, *(fix or ())])
    best, lower, upper = measured_edge(model, fitter, index, cl)
    cuts = {
        side: ("bound" if math.isfinite(end) else "open") if end in (fitter.lower[index], fitter.upper[index]) else ""
        for side, end in (("lower", lower), ("upper", upper))
    }
    notices = [Notice("open_interval", f"the data set no {side} end for {name!r}") for side in cuts if cuts[side]]
    return IntervalResult(
        method="edge",
        parameter=name,
        cl=cl,
        best_fit=float(best.x[index]),
        lower=lower,
        upper=upper,
        intervals=((lower, upper),),
        lower_cut=cuts["lower"],
        upper_cut=cuts["upper"],
        choices=fitter.likelihood.choices(best.x),
        warnings=(*review(fitter, best), *notices),
    )
