"""The fit with and without each component's density of the per-event arguments."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.formula.compile.kernel import Graph
from hepprof.inference.arguments import fitting
from hepprof.inference.fits.conditional import (
    classes_of,
    per_event_arguments,
    step_edges,
    with_densities,
    without_densities,
)
from hepprof.inference.fits.fit import FitResult, describe
from hepprof.inference.fits.shared_density import shared_density_p_value
from hepprof.inference.result import Notice, Result
from hepprof.inference.submodels import fix_within
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.model.checks import dict_of
from hepprof.model.model import Model, checked_model
from hepprof.model.observables import Observable
from hepprof.model.parametric.channel import UnbinnedChannel
from hepprof.model.parametric.envelope import resolved
from hepprof.model.shapes.marginals import cell_columns, cell_region, marginal
from hepprof.tables import Table, number, rounded_like


@dataclass(frozen=True, eq=False)
class ResolutionDensities:
    """Each component's mean density of one per-event argument between the `edges`, from the complete fit."""

    channel: str
    observable: str
    label: str
    unit: str | None
    edges: Floats
    densities: dict[str, Floats]
    errors: dict[str, Floats]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PunziResult(Result):
    """The conditional and the complete fit of a model with per-event arguments.

    Attributes:
        conditional: The fit without the components' densities of the per-event arguments.
        complete: The fit with them.
        shifts: By parameter, the conditional estimate less the complete one, in errors of the complete fit.
        p_values: By channel, the p-value of the hypothesis that its components share one density.
        densities: Each component's density of each per-event argument, from the complete fit.
    """

    conditional: FitResult
    complete: FitResult
    shifts: dict[str, float]
    p_values: dict[str, float]
    densities: tuple[ResolutionDensities, ...]

    def table(self) -> Table:
        def cell(result: FitResult, name: str) -> str:
            value, error = result.values[name], result.errors[name]
            return f"{rounded_like(value, error)} ± {rounded_like(error, error)}" if error > 0 else number(value)

        rows = [
            [name, cell(self.conditional, name), cell(self.complete, name), "-" if math.isnan(z) else f"{z:+.2f}σ"]
            for name, z in self.shifts.items()
        ]
        notes = [f"{name}: p = {p:.2g} for one shared density" for name, p in self.p_values.items()]
        return self._table("Punzi check", ["parameter", "conditional", "complete", "shift"], rows, notes)


@fitting
def punzi_check(
    model: Model, *, bins: int | ArrayLike | None = None, fix: Fix | None = None, minimizer: Minimizer = "newton+migrad"
) -> PunziResult:
    """Compare the fits with and without each component's density of the per-event arguments.

    Where the model has `conditional=`, each component gets a free step function as its density. Where it has the
    densities, they are taken out. Envelopes keep the functions of the model's own fit.

    Args:
        model: A model with an unbinned channel in which an observable is an argument of a shape.
        bins: The number of equally full steps, or their edges. By default one for every 40 events, from 2 to 10.
        fix: Parameters to hold, with their values.
        minimizer: How each minimum is found, as in `fit`.

    Returns:
        Both fits, the shifts between them, and the fitted densities.
    """
    checked_model(model)
    for name in dict_of(fix, "fix"):
        check_choice("parameter", name, model.parameters)
    if model.choices:  # both likelihoods then have the same functions, so that the shifts are the densities' alone
        fitter = Fitter.of(model, fix, minimizer)
        model = resolved(model, fitter.named(fitter.minimize().x))
        fix = fix_within(model, fix)
    channels = [c for c in model.channels.values() if isinstance(c, UnbinnedChannel) and c.name not in model.masked]
    edges = {(c.name, x.name): step_edges(c, x, bins) for c in channels for x in per_event_arguments(c)}
    if not (channels := [channel for channel in channels if per_event_arguments(channel)]):
        raise ModelError("no unbinned channel of the model has a per-event argument, so there is no Punzi effect")
    without = {channel.name: without_densities(channel) for channel in channels}
    having = {channel.name: with_densities(channel, edges) for channel in channels}
    conditional, complete = (_fitted(model, variant, fix, minimizer) for variant in (without, having))
    shifts = {
        name: (value - complete.values[name]) / error if 0 < (error := complete.errors[name]) < math.inf else math.nan
        for name, value in conditional.values.items()
        if conditional.errors[name] != 0
    }
    return PunziResult(
        conditional=conditional,
        complete=complete,
        shifts=dict(sorted(shifts.items(), key=lambda item: item[0] != model.poi)),
        p_values={n: shared_density_p_value(c.expectation, conditional.values, c.data) for n, c in without.items()},
        densities=tuple(
            _densities(having[channel.name], x, edges[channel.name, x.name], complete)
            for channel in channels
            for x in per_event_arguments(channel)
        ),
        warnings=tuple(
            Notice("punzi", notice.message.partition(". Give each")[0])
            for notice in conditional.warnings
            if notice.code == "punzi"
        ),
    )


def _fitted(model: Model, channels: Mapping[str, UnbinnedChannel], fix: Fix | None, minimizer: Minimizer) -> FitResult:
    variant = model.with_parts([channels.get(part.name, part) for part in model.parts])
    fitter = Fitter.of(variant, fix_within(variant, fix), minimizer)
    return describe(variant, fitter, fitter.minimize())


def _densities(channel: UnbinnedChannel, x: Observable, edges: Floats, result: FitResult) -> ResolutionDensities:
    classes = classes_of(channel)
    graph = Graph([marginal(shape, cell_region([x.name])) for shape in classes.values()])
    named: dict[str, Any] = result.values | cell_columns([x], [edges], [np.ones(len(edges) - 1, dtype=bool)])
    densities = graph.values(named) / np.diff(edges)
    free = [name for name in graph.names if 0 < result.errors.get(name, 0) < math.inf]
    slopes = np.zeros((len(free), *densities.shape))
    for index, name in enumerate(free):
        step = 1e-4 * result.errors[name]
        slopes[index] = (graph.values(named | {name: named[name] + step}) / np.diff(edges) - densities) / step
    errors = np.sqrt(np.einsum("icb,ij,jcb->cb", slopes, result.covariance.of(free), slopes).clip(0))
    by_class = (dict(zip(classes, rows, strict=True)) for rows in (densities, errors))
    return ResolutionDensities(channel.name, x.name, x.label or x.name, x.unit, edges, *by_class)
