"""Every channel of a model beside its data, whatever its kind."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepprof.inference.fits.fit import FitResult
from hepprof.inference.result import Notice, Result, distinct
from hepprof.inference.yields.curves import CurveProjection
from hepprof.inference.yields.prediction import Prediction, predict
from hepprof.inference.yields.projection import Projection, project
from hepprof.inference.yields.slices import WithheldError
from hepprof.model.hidden import depends_on_shifted
from hepprof.model.model import Model, checked_model
from hepprof.model.parametric.channel import Shaped
from hepprof.model.parametric.points import CurveChannel
from hepprof.model.templates.channel import TemplateChannel
from hepprof.tables import Table, number

Values = Mapping[str, Any] | FitResult | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Overview(Result):
    """The expectation and the data of every channel.

    Attributes:
        post_fit: Whether the values come from a fit.
        prediction: The yields of the template channels, if there are any.
        projections: The other channels, by channel and observable; without those that a hidden parameter withholds.
    """

    post_fit: bool
    prediction: Prediction | None
    projections: dict[str, dict[str, Projection | CurveProjection]]

    def table(self) -> Table:
        rows = []
        if self.prediction is not None:
            for name, channel in self.prediction.channels.items():
                alone = replace(self.prediction, channels={name: channel})
                rows += [[name, *row] for row in alone.table().rows]
        for name, by_observable in self.projections.items():
            first = next(iter(by_observable.values()))
            if isinstance(first, CurveProjection):
                continue
            sums = {key: counts[first.fitted].sum() for key, counts in first.components.items()}
            rows += [[name, key, number(events, 6)] for key, events in (*sums.items(), ("total", sum(sums.values())))]
            rows.append([name, "data", "blind" if np.isnan(first.data).all() else number(np.nansum(first.data), 6)])
        title, note = f"{'Post' if self.post_fit else 'Pre'}-fit yields", "Shapes count in their fitted, plotted bins."
        return self._table(title, ["channel", "sample", "yield"], rows, [note])


def overview(model: Model, values: Values = None, *, blind: bool | None = None) -> Overview:
    """Set every channel beside its data: `predict` for templates, and `project` for each observable of shapes.

    Args:
        model: The model.
        values: A fit, or parameter values by name. By default the start values.
        blind: Whether to leave the data out; by default only those of masked channels.

    Returns:
        The prediction and the projections.
    """
    templates = [channel for channel in checked_model(model).channels.values() if isinstance(channel, TemplateChannel)]
    prediction = None if all(map(depends_on_shifted, templates)) else predict(model, values, blind=blind)
    message = "the yields of the template channels are withheld, since they would give a hidden parameter away"
    withheld = [Notice("withheld", message)] * bool(templates and prediction is None)
    post_fit, projections = isinstance(values, FitResult), dict[str, dict[str, Projection | CurveProjection]]()
    notices = [*getattr(values, "warnings", ()), *getattr(prediction, "warnings", ()), *withheld]
    for name, channel in model.channels.items():
        for x in (channel.axes or [None]) if isinstance(channel, Shaped | CurveChannel) else ():
            try:
                found = project(model, values, name, x, blind=blind)
                projections.setdefault(name, {})[found.observable] = found
            except WithheldError as error:
                notices.append(Notice("withheld", str(error)))
    if prediction is None and not projections and (reasons := [n.message for n in notices if n.code == "withheld"]):
        raise WithheldError(reasons[0])
    return Overview(post_fit=post_fit, prediction=prediction, projections=projections, warnings=distinct(notices))
