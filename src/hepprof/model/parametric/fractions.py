"""The fit fractions of a model's amplitudes, by their names in text."""

from typing import Any

from hepprof.errors import ModelError, check_choice
from hepprof.formula.nodes import Formula
from hepprof.model.hidden import ShiftedParameter
from hepprof.model.shapes.joint.coherent import CoherentSum
from hepprof.tables import listing


def fraction_from_text(model: Any, arguments: str) -> Formula:
    """For what stands between the brackets of `fraction(rho)`, or of `fraction(rho, omega)` for an interference.

    Where several sums have the name, a channel goes before it, or a channel and a component: `fraction(plus.rho)`.
    """
    names = [name.strip() for name in arguments.split(",")]
    if len(names) > 2:
        raise ModelError(f"fraction({arguments}) must name one amplitude, or two for their interference")
    known: dict[str, dict[CoherentSum, str]] = {}
    for channel in model.channels.values():
        for component in getattr(channel, "components", ()):
            for shape in (shape for shape in component.shape.walk() if isinstance(shape, CoherentSum)):
                for prefix in ("", f"{channel.name}.", f"{channel.name}.{component.name}."):
                    for name in shape.amplitudes:
                        known.setdefault(prefix + name, {})[shape] = name
    check_choice("amplitude", names[0], known)
    if len(known[names[0]]) > 1:
        plain = next(iter(known[names[0]].values()))
        choices = [name for name, own in known.items() if list(own.values()) == [plain]]
        raise ModelError(f"several sums have the amplitude {names[0]!r}; write one of {listing(choices)}")
    ((shape, first),) = known[names[0]].items()
    if any(isinstance(symbol, ShiftedParameter) for symbol in shape.symbols):
        raise ModelError(f"fraction({arguments}) is withheld, since it would give a hidden parameter away")
    if len(names) == 1:
        return shape.fraction(first)
    check_choice("other amplitude", names[1], [name for name in shape.amplitudes if name != first])
    return shape.fraction(first, names[1])
