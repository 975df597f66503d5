"""The parameters of a model for which -ln L is not smooth."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.likelihood.likelihood import Likelihood
from hepprof.model.model import Model

if TYPE_CHECKING:
    from hepprof.model.parametric.edges import Edge


def edges_in(model: Model) -> "list[tuple[Any, Edge]]":
    """Each with its channel."""
    return _edges(channel for channel in model.channels.values() if channel.name not in model.masked)


def _edges(parts: Iterable[Any]) -> "list[tuple[Any, Edge]]":
    channels = [part for part in parts if hasattr(part, "expectation")]
    if not channels:  # so that a fit of templates does not load the shapes
        return []
    from hepprof.model.parametric.edges import edges_of

    pairs = ((channel, edge) for channel in channels for edge in edges_of(channel.expectation))
    return [(channel, edge) for channel, edge in pairs if is_unbinned(channel) or (edge.is_jump and not edge.is_end)]


def is_unbinned(channel: Any) -> bool:
    return hasattr(channel.data, "columns")


def refuse_free_jumps(model: Model, held: Collection[str], freed: Collection[str] = ()) -> None:
    """No method that rests on a parabola holds for the place of a jump."""
    for channel, edge in model.derived(edges_in):
        parameter = model.parameters[name := edge.parameter.name]
        is_held = name in held or parameter.fixed or parameter.limits[0] == parameter.limits[1]
        if edge.is_jump and (name in freed or not is_held):
            cause = f"{name!r} moves a hard edge of component {edge.component!r} in channel {channel.name!r}"
            if not is_unbinned(channel):
                raise ModelError(f"{cause} within a formula, which has no derivative by it; write it with Truncated")
            raise ModelError(
                f"{cause}, so -ln L jumps at every event and has no parabola. Measure it with hp.fit_edge (the step "
                "fit_edge), and fix it for everything else; or smear the edge with its resolution, in a Convolution"
            )


def kinks_among_events(likelihood: Likelihood, x: Floats) -> list[int]:
    """The parameters that move a kink with events on both sides. The curvature between two events misleads."""
    found = set()
    for channel, edge in (pair for pair in _edges(likelihood.parts) if not pair[1].is_jump):
        values = dict(zip(likelihood.names, x.tolist(), strict=True))
        beyond = edge.beyond(values | channel.data.columns, len(channel.data))
        if beyond.any() and not beyond.all():
            found.add(likelihood.position[edge.parameter.name])
    return sorted(found)
