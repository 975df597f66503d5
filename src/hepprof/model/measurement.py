"""An auxiliary measurement with any density."""

from collections.abc import Mapping
from dataclasses import dataclass

from hepprof.errors import ModelError
from hepprof.model.parametric.channel import Component, UnbinnedChannel
from hepprof.model.shapes.base import Shape


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Measurement(UnbinnedChannel):
    """One observed value whose density is any shape: a constraint that `hp.constraints` does not offer.

    Toys draw a new value from the shape, and Asimov data average over it.

    Args:
        name: The measurement's name.
        shape: The density of the measured quantity, given the parameters.
        observed: The measured value; a dict by observable if the shape has several.

    Examples:
        >>> shape = hp.shapes.BreitWigner(hp.Observable("measured", -50, 50), hp.Parameter("shift", 1.0), 2.0)
        >>> round(hp.fit(hp.Model([hp.Measurement("calibration", shape, 0.4)])).values["shift"], 2)
        0.4
    """

    def __init__(self, name: str, shape: Shape, observed: float | Mapping[str, float]) -> None:
        component = Component("measurement", shape, 1.0)
        if not isinstance(observed, Mapping):
            if len(shape.observables) > 1:
                raise ModelError(f"measurement {name!r} has several observables, so it needs their values as a dict")
            observed = {shape.observables[0].name: observed}
        super().__init__(name, {key: [value] for key, value in observed.items()}, [component], extended=False)
