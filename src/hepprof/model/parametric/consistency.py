"""Checks that the components of a channel describe the same events."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hepprof.errors import ModelError
from hepprof.model.shapes.base import Product, Shape, on_simulation
from hepprof.model.shapes.combined import Mixture, Scaled
from hepprof.model.shapes.distribution import names_of
from hepprof.model.shapes.joint.cuts import Restricted

_OPEN_TO_SIMULATIONS = (Product, Mixture, Scaled, Restricted)  # and envelopes


def check_simulations(shapes: Mapping[str, Shape], owner: str) -> None:
    """A simulation's efficiency is not known at the events. It drops out only as a factor of every density."""
    first: dict[str, Any] = {x.name: s for own in shapes.values() for s in on_simulation(own) for x in s.observables}
    for component, whole in shapes.items() if first else ():
        pending = [whole]
        while pending:
            shape = pending.pop()
            if (simulation := getattr(shape, "simulation", None)) is None and shape.children:
                if on_simulation(shape) and not (isinstance(shape, _OPEN_TO_SIMULATIONS) or hasattr(shape, "choice")):
                    raise ModelError(f"{owner}: {shape!r} cannot be made of a shape that is normalised on a simulation")
                pending += shape.children
            elif lacking := [
                x.name
                for x in shape.observables
                if x.name in first and (simulation is None or simulation.key != first[x.name].simulation.key)
            ]:
                raise ModelError(
                    f"{owner}: {first[lacking[0]]!r} is normalised on a simulation, but {shape!r} of component "
                    f"{component!r} is not on the same events, so the efficiency would be missing between them. "
                    "Give every shape of these observables the same simulation=, weights= and region=; a background's "
                    "expression is then its density divided by the efficiency"
                )


def check_densities(
    component: str, shape: Shape, names: Iterable[str], conditional: Sequence[object], arguments: set[str], owner: str
) -> None:
    own = names_of(shape.observables)
    for name in names:
        where = f"{owner}: component {component!r}"
        if name in own and name in conditional:
            raise ModelError(f"{where} has a density of {name!r}, so that cannot also be conditional")
        if name in own or name in conditional:
            continue
        if name not in arguments:
            raise ModelError(f"{where} has no density of {name!r}, as the others do; multiply its shape by one")
        raise ModelError(
            f"{where} has no density of the per-event argument {name!r}. If {name!r} is distributed differently "
            "in the components, a fit without those densities is biased, however many events it has (the Punzi "
            "effect). Multiply each component's shape by its own density:\n"
            f"  shape * hp.shapes.Steps({name}, edges, name=...)    free steps, fitted with the model\n"
            f"  shape * hp.shapes.Histogram({name}, control)        from a control sample, or any other shape\n"
            f"or, in an unbinned channel, state that all components share one with conditional=[{name}], "
            "which the fit then tests."
        )
