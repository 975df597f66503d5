"""Points that cover a channel's observables."""

from hepprof.model.parametric.grids import crossed, typical_conditions

__all__ = ["crossed", "typical_conditions"]
