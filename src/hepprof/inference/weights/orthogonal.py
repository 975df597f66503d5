"""Custom orthogonal weights, which also hold where a component does not factorise."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.nodes import Formula, as_formula
from hepprof.inference.fits.fit import FitResult
from hepprof.inference.submodels import rebuilt
from hepprof.inference.weights.discriminant import Discriminant, Values, solved
from hepprof.inference.weights.sweights import SWeights
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.model.checks import dict_of, tuple_of, whole_number
from hepprof.model.model import Model
from hepprof.model.observables import Category
from hepprof.model.parameters import parameters_in
from hepprof.model.parametric.events import Events
from hepprof.model.shapes.base import Shape
from hepprof.model.shapes.distribution import names_of

MAX_DEGREE = 8


def orthogonal_weights(
    model: Model,
    fit: FitResult,
    channel: str | None = None,
    *,
    basis: Mapping[str, int | Sequence[Shape]] | None = None,
    variance: Shape | None = None,
) -> SWeights:
    """Weights that show one component alone even if its shape depends on the control observables.

    These are the custom orthogonal weight functions (COWs) of Dembinski, Kenzie, Langenbruch and Schmelling. They
    hold if, at any value of the control observables, each component's shape is a sum of its basis functions. Each
    further function costs precision.

    Args:
        model: The model.
        fit: A fit of it.
        channel: The name of an unbinned channel; not needed if there is only one.
        basis: By component, a list of shapes; or a degree, for its fitted shape times the polynomials up to that
            degree. Any other component has its fitted shape alone.
        variance: The shape under which the weights have the least variance. The default is the fitted sum of the
            components, which is best for events without weights. No choice biases them.

    Returns:
        The weights by component, as from `sweights`.

    Examples:
        >>> m = hp.Observable("m", 0, 2)
        >>> peak = hp.Component("peak", hp.shapes.Uniform(m, 0, 1), hp.Parameter("s", 1))
        >>> flat = hp.Component("flat", hp.shapes.Uniform(m), hp.Parameter("b", 1))
        >>> model = hp.Model([hp.UnbinnedChannel("c", [0.2, 0.5, 0.7, 1.5], [peak, flat])])
        >>> hp.orthogonal_weights(model, hp.fit(model)).weights["peak"].round(2).tolist()
        [1.0, 1.0, 1.0, -1.0]
    """
    source = Discriminant(model, fit, channel)
    part, given = source.channel, dict_of(basis, "basis")
    for name in given:
        check_choice("component", name, [component.name for component in part.components])
    functions = [_functions(source, c.shape, given.get(c.name, 0), c.name) for c in part.components]
    members = np.repeat(np.eye(len(functions)), list(map(len, functions)), axis=1)
    spread = as_formula(1) if variance is None else _ratio(source, variance, "the variance function")
    graph = Graph([spread, *(function for own in functions for function in own)])
    likelihood = likelihood_of(rebuilt(model, [part]))
    (nodes,) = likelihood.expected(likelihood.vector({name: fit.values[name] for name in likelihood.names})).parts
    at_fit = source.log_density(fit.values, nodes)
    starts = {parameter.name: parameter.value for parameter in parameters_in(graph.inputs)}

    def ratios(values: Values, events: Events) -> tuple[Floats, Floats]:
        found = graph.values({**starts, **values, **events.columns})
        found = np.broadcast_to(found, (len(found), len(events)))
        if not (found[0] > 0).all():
            raise ModelError(f"the variance function must be positive wherever channel {part.name!r} expects events")
        return found[1:], found[1:] / found[0]

    def weights_at(values: Values) -> Floats:
        masses = nodes.weights * np.exp(source.log_density(values, nodes) - at_fit)
        shapes, scaled = ratios(values, nodes)
        weights = solved((shapes * masses) @ scaled.T, ratios(values, part.data)[1], part.name, "basis functions")
        return np.asarray((members * (shapes @ masses)) @ weights * source.own_weights)

    slopes, no_sums = source.slopes(weights_at), np.empty((0, len(part.data)))
    first_fits = {c.name: source.first_fit(i, slopes[:, i], (no_sums, no_sums)) for i, c in enumerate(part.components)}
    return SWeights(
        channel=part.name,
        weights=dict(zip(first_fits, weights_at(fit.values), strict=True)),
        independence={},
        fitted={x.name: part.data.columns[x.name] for x in part.axes},
        titles={x.name: (x.label or x.name, x.unit) for x in part.axes},
        first_fits=first_fits,
        warnings=fit.warnings,
    )


def _functions(source: Discriminant, shape: Shape, basis: int | Sequence[Shape], name: str) -> list[Formula]:
    """A component's basis functions, over the expected density."""
    what = f"the basis of component {name!r}"
    if isinstance(basis, Shape | list | tuple):
        if not (shapes := tuple_of([basis] if isinstance(basis, Shape) else basis, Shape, what)):
            raise ModelError(f"{what} is empty")
        return [_ratio(source, one, what) for one in shapes]
    if (degree := whole_number(basis, f"the degree of {what}")) > MAX_DEGREE:
        raise ModelError(f"the degree of {what} can be at most {MAX_DEGREE}")
    own, scaled = source.ratio(shape), []
    for x in (x for x in source.channel.axes if not isinstance(x, Category)):
        column = source.channel.data.columns[x.name]
        centre, width = np.average(column), np.ptp(column) / 2 or 1.0
        scaled.append((x - float(centre)) / float(width))
    functions = []
    for powers in (p for p in product(range(degree + 1), repeat=len(scaled)) if sum(p) <= degree):
        functions.append(own)
        for u, power in zip(scaled, powers, strict=True):
            functions[-1] = functions[-1] * u**power if power else functions[-1]
    return functions


def _ratio(source: Discriminant, shape: Shape, what: str) -> Formula:
    wanted, known = names_of(source.channel.axes), set(source.channel.observables)
    if not (isinstance(shape, Shape) and names_of(shape.observables) == wanted and known >= set(shape.given)):
        raise ModelError(f"{what} must be a shape of the fitted observables, {wanted}, not {shape!r}")
    return source.ratio(shape)
