"""Every channel of a model beside its data, whatever its kind."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepprof.inference.fits.fit import FitResult
from hepprof.inference.result import Result, distinct
from hepprof.inference.yields.prediction import Prediction, predict
from hepprof.inference.yields.projection import Projection, project
from hepprof.model.model import Model, checked_model
from hepprof.model.parametric.channel import Shaped
from hepprof.model.templates.channel import TemplateChannel
from hepprof.tables import Table, number

Values = Mapping[str, Any] | FitResult | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Overview(Result):
    """The expectation and the data of every channel.

    Attributes:
        post_fit: Whether the values come from a fit.
        prediction: The yields of the template channels, if there are any.
        projections: The channels of shapes, by channel and observable.
    """

    post_fit: bool
    prediction: Prediction | None
    projections: dict[str, dict[str, Projection]]

    def table(self) -> Table:
        rows = []
        if self.prediction is not None:
            for name, channel in self.prediction.channels.items():
                alone = replace(self.prediction, channels={name: channel})
                rows += [[name, *row] for row in alone.table().rows]
        for name, by_observable in self.projections.items():
            first = next(iter(by_observable.values()))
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
    has_templates = any(isinstance(channel, TemplateChannel) for channel in checked_model(model).channels.values())
    prediction = predict(model, values, blind=blind) if has_templates else None
    projections = {
        name: {x.name: project(model, values, channel=name, observable=x.name, blind=blind) for x in channel.axes}
        for name, channel in model.channels.items()
        if isinstance(channel, Shaped)
    }
    post_fit = isinstance(values, FitResult)
    notices = [*getattr(values, "warnings", ()), *getattr(prediction, "warnings", ())]
    return Overview(post_fit=post_fit, prediction=prediction, projections=projections, warnings=distinct(notices))
