"""The expectation of a bin that lies so far out in the tails of all peaks that it underflows."""

from hepprof.formula.external import External
from hepprof.formula.functions import exp, log, maximum, where
from hepprof.formula.nodes import Formula, call, constant_value, substitute, walk
from hepprof.model.observables import Category
from hepprof.model.parametric.channel import Expectation
from hepprof.model.shapes.density import ONE, Density, mean_exp
from hepprof.model.shapes.distribution import depends_on
from hepprof.model.shapes.marginals import cell_region


def far_bin(expectation: Expectation) -> Density | None:
    """A bin's events if the density falls exponentially from its higher edge, with an exponent without derivatives.

    Thirty widths from a Gaussian that is good to 1e-3 at worst. None if one of several components has no peak and so
    fills every bin, or if the density is not a plain formula of one observable.
    """
    x, *others = expectation.observables
    if others or isinstance(x, Category):
        return None
    factors = [factor for term in expectation.mixture.terms() for factor in term.factors]
    if len(factors) > 1 and not all(factor.landmarks().peaks for factor in factors):
        return None
    density = expectation.mixture.density()
    is_tabulated = any(isinstance(node, External) and depends_on(node, x) for node in walk(density))
    if is_tabulated or any(constant_value(factor.curve().exponent) == 0 for factor in factors):
        return None

    def at(place: Formula) -> Density:
        return Density(*(substitute(part, {x.name: place}) for part in density))

    def height(place: Formula) -> Formula:
        factor, exponent = at(place)
        return log(factor) + exponent

    low, high = cell_region([x.name])[x.name][0]
    if expectation.at_centres:
        top, mean = at(0.5 * (low + high)), ONE
    else:
        fall = call("frozen", height(low) - height(high))
        near, inwards = where(fall > 0, low, high), where(fall > 0, high - low, low - high)
        # The chord over two decay lengths makes up for the curvature, to first order.
        share = 2 / maximum(abs(fall), 2)
        top, mean = at(near), mean_exp((height(near + share * inwards) - height(near)) / share)
    level = call("frozen", top.exponent)
    return Density(top.factor * exp(top.exponent - level) * (high - low) * mean, level)
