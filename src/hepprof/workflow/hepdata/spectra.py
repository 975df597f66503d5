"""The HEPData tables of yields, projections and unfolded spectra."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from hepprof.inference.unfolding.result import UnfoldResult
from hepprof.inference.yields.curves import CurveProjection
from hepprof.inference.yields.maps import Projection2D
from hepprof.inference.yields.overview import Overview
from hepprof.inference.yields.prediction import Prediction
from hepprof.inference.yields.projection import Projection
from hepprof.model.histograms import Axis
from hepprof.workflow.hepdata.tables import DataTable, Variable, binned, data_tables, matrix, variable


@data_tables.register
def _(result: UnfoldResult) -> Iterator[DataTable]:
    # HEPData adds a value's errors in quadrature, so the parts must make up the interval.
    total = np.column_stack([result.lower, result.upper]) - result.values[:, None]
    share = (result.statistical_covariance.diagonal() / result.covariance.diagonal()).clip(0, 1)[:, None]
    errors = {"Statistical": total * np.sqrt(share), "Systematic": total * np.sqrt(1 - share)}
    columns = [variable("Unfolded", result.values, errors)]
    columns += [variable("Predicted", values, Prediction=name) for name, values in result.predictions.items()]
    columns += [variable("Bias of the regularisation", one.bias, Truth=name) for name, one in result.closures.items()]
    bins = list(itertools.pairwise(result.edges))
    yield DataTable("The unfolded spectrum, not divided by the bins' widths.", [binned("Bin", bins)], columns)
    pairs = zip(("First bin", "Second bin"), zip(*itertools.product(bins, bins), strict=True), strict=True)
    axes = [binned(name, ends) for name, ends in pairs]
    for name, values in (("covariance", result.covariance), ("statistical covariance", result.statistical_covariance)):
        yield matrix(name, result.parameters, values, "correlations")._replace(independent=axes)


@data_tables.register
def _(result: Prediction) -> Iterator[DataTable]:
    stage = "Post-fit" if result.post_fit else "Pre-fit"
    for name, channel in result.channels.items():
        columns = [] if np.isnan(channel.data).all() else [variable("Events", channel.data, Process=_data(result))]
        columns.append(variable("Events", channel.total, {"Total": channel.errors}, Process="Total prediction"))
        columns += [variable("Events", yields, Process=sample) for sample, yields in channel.samples.items()]
        yield DataTable(f"{stage} yields in {name}.", _bins(channel.shape, channel.axes), columns, name, name)


def _data(result: Prediction | Projection | CurveProjection | Projection2D) -> str:
    return "Asimov data" if result.asimov else "Data"


def _bins(shape: Sequence[int], axes: Sequence[Axis]) -> list[Variable]:
    columns = []
    for place, index in enumerate(np.indices(shape).reshape(len(shape), -1)):
        axis = axes[place] if axes else None
        name = (axis and axis.label) or "Bin" + f" of axis {place + 1}" * (len(shape) > 1)
        if axis is None or axis.categories:
            columns.append(variable(name, index if axis is None else [axis.categories[i] for i in index]))
        elif np.isfinite(axis.edges).all():
            columns.append(binned(name, np.column_stack([axis.edges[index], axis.edges[index + 1]])))
        else:
            columns.append(variable(name, [f"[{axis.edges[i]:g}, {axis.edges[i + 1]:g})" for i in index]))
    return columns


@data_tables.register
def _(result: Projection) -> Iterator[DataTable]:
    errors = {"Statistical": np.sqrt(result.variances)} if result.weighted else None
    columns = [] if np.isnan(result.data).all() else [variable("Events", result.data, errors, Process=_data(result))]
    columns += [
        variable("Events", c, Process=name)
        for name, c in {"Total prediction": result.total, **result.components}.items()
    ]
    axis = binned(result.label or result.observable, itertools.pairwise(result.edges), result.unit)
    yield DataTable(f"{'Post' if result.post_fit else 'Pre'}-fit yields in {result.channel}.", [axis], columns)


@data_tables.register
def _(result: CurveProjection) -> Iterator[DataTable]:
    name, title = result.quantity.capitalize(), result.label or result.observable
    errors = {"Statistical": np.column_stack([result.lower, result.upper]) - result.data[:, None]}
    columns = [] if np.isnan(result.data).all() else [variable(name, result.data, errors, Process=_data(result))]
    columns.append(variable(name, result.expected, Process="Prediction"))
    if result.edges is None:
        axis = variable(title + f" [{result.unit}]" * bool(result.unit), result.centres)
    else:
        axis = binned(title, itertools.pairwise(result.edges), result.unit)
    yield DataTable(f"{name} in {result.channel}, {'after' if result.post_fit else 'before'} the fit.", [axis], columns)


@data_tables.register
def _(result: Projection2D) -> Iterator[DataTable]:
    cells = zip(*itertools.product(*map(itertools.pairwise, result.edges)), strict=True)
    axes = [binned(*parts) for parts in zip(result.labels, cells, result.units, strict=True)]
    columns = [] if np.isnan(result.data).all() else [variable("Events", result.data.ravel(), Process=_data(result))]
    columns.append(variable("Events", result.total.ravel(), Process="Total prediction"))
    yield DataTable(f"{'Post' if result.post_fit else 'Pre'}-fit yields in {result.channel}.", axes, columns)


@data_tables.register
def _(result: Overview) -> Iterator[DataTable]:
    yield from () if result.prediction is None else data_tables(result.prediction)
    for channel, projections in result.projections.items():
        for name, projection in projections.items():
            view = f"{channel}_{name}"
            yield from (table._replace(part=view, view=view) for table in data_tables(projection))
