"""Models made of some of another's parts."""

from collections.abc import Sequence

from hepprof.minimize.fitter import Fix
from hepprof.model.model import Model
from hepprof.model.parts import Part


def fix_within(model: Model, fix: Fix | None) -> dict[str, float | str]:
    """The entries of another model's `fix` whose parameters this model has."""
    return {name: value for name, value in (fix or {}).items() if name in model.parameters}


def fitted_parts(model: Model) -> list[Part]:
    return [part for part in model.parts if part.name not in model.masked]


def rebuilt(model: Model, parts: Sequence[Part]) -> Model:
    """A model of these parts, in which the parameters keep the settings that they have in `model`."""
    return model.for_prediction().with_parts(parts)
