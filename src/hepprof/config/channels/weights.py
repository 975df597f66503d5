"""sWeights from a first fit to other channels of the config."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.config.channels.shapes import AnyShape, Scope
from hepprof.config.context import Context
from hepprof.config.document import Node
from hepprof.config.schema import Many, Section, option
from hepprof.errors import check_choice
from hepprof.model.model import Model

if TYPE_CHECKING:
    from hepprof.inference.fits.fit import FitResult


class FirstModel:
    """The parts that sWeights come from. They are fitted once, and are not in the config's model."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached_property
    def fit(self) -> "FitResult":
        from hepprof.inference.fits.fit import fit

        return fit(self.model)


class WeightsSection(Section):
    """In place of `data`: another channel's events, weighted to show one of its components."""

    channel: str = option("That unbinned channel. It leaves the model, and is fitted first.", ..., alias="from")
    component: str = option("The component to show.", ...)
    together: Many[str] = option("Further channels, terms or correlated measurements of that fit.", [], alias="with")
    basis: dict[str, int] | None = option(
        "For custom orthogonal weights: by component, the degree of the polynomials that multiply its shape."
    )
    variance: AnyShape | None = option("For custom orthogonal weights: their variance function.")

    def read(self, names: Sequence[str], context: Context, at: Node) -> tuple[dict[str, Floats], Floats]:
        """The named columns of the events that the first fit has used, and their weights."""
        from hepprof.inference.weights.orthogonal import orthogonal_weights
        from hepprof.inference.weights.sweights import sweights

        first: Any = context.first
        section, place = context.config.channels[self.channel], context.root["channels"][self.channel]["data"]
        if not hasattr(section, "conditional") or getattr(section, "data", None) is None:
            at["from"].fail(f"sWeights come from an unbinned channel with 'data', which {self.channel!r} is not")
        source = first.model.channels[self.channel]
        with at["component"].blamed():
            check_choice("component", self.component, [component.name for component in source.components])
        if shared := [name for name in names if name in [x.name for x in source.axes]]:
            at.fail(f"sWeights do not hold for {shared[0]!r}, which channel {self.channel!r} fits")
        fitted = source.data.columns
        own = {**context.placeholders, "channel": self.channel}
        everything = list(dict.fromkeys([*fitted, *names]))
        columns, weights = section.data.read(everything, replace(context, placeholders=own), place)  # type: ignore[attr-defined]
        # Whether a row was in the fitted ranges follows from its values alone.
        kept = np.isin(*(_rows([table[name] for name in fitted]) for table in (columns, fitted)))
        kept &= True if weights is None else weights != 0
        columns = {name: columns[name][kept] for name in names}
        with at.blamed():
            if self.basis is None and self.variance is None:
                found = sweights(first.model, first.fit, self.channel, control=columns)
            else:
                variance = None if self.variance is None else Scope(context).shape(self.variance, at["variance"])
                found = orthogonal_weights(first.model, first.fit, self.channel, basis=self.basis, variance=variance)
        return columns, found.weights[self.component]


def _rows(columns: Sequence[Floats]) -> Any:
    return np.column_stack(columns).astype(np.float64).view(f"V{8 * len(columns)}").ravel()
