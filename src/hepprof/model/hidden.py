"""The marks of what is blind. They sit on the data and the parameter, so every model built from those keeps them."""

from dataclasses import dataclass

from hepprof.model.parameters import Parameter, parameters_in
from hepprof.model.parts import Part


class Withheld:
    """Empty data that stand in for those of a blind channel."""


@dataclass(frozen=True)
class ShiftedParameter(Parameter):
    """Another parameter plus a secret offset."""


def is_withheld(part: Part) -> bool:
    return isinstance(getattr(part, "data", None), Withheld)


def depends_on_shifted(part: Part) -> bool:
    """Whether its data or its yields would give a hidden parameter away."""
    return any(isinstance(parameter, ShiftedParameter) for parameter in part.declared_parameters())


def yields_depend_on_shifted(part: Part) -> bool:
    """Whether its numbers of events would, which a hidden parameter in a shape does not change."""
    return any(isinstance(parameter, ShiftedParameter) for parameter in parameters_in(part.scales()))
