"""The expected events in a region, as a term of a derived quantity; and the penalty that ties a parameter to one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepprof.errors import ModelError
from hepprof.formula.nodes import Formula, Symbol, symbols
from hepprof.model.checks import finite, settle, tuple_of
from hepprof.model.names import Names
from hepprof.model.parameters import Parameter, parameters_in
from hepprof.model.parts import Penalty
from hepprof.model.templates.channel import TemplateChannel


class Yield(Symbol):
    """The expected number of events in a region, with all its scales, systematics and MC statistics.

    It is a quantity for `interval`, `scan`, `impacts`, `breakdown` and `measure`, alone or in a formula. In text it is
    `yield(sr)`, `yield(sr, top | wjets)`, `yield(sr, not signal)` or `yield(sr, signal, 120, 130)`.

    Args:
        channels: The channels to sum over: names or patterns. They may be masked or blind.
        samples: The samples or components to count; by default all.
        without: Those to leave out.
        between: The range of the channels' one observable, if not all of it. For templates its ends are bin edges.

    Examples:
        >>> k = hp.Parameter("k", 1.0)
        >>> control = hp.TemplateChannel("cr", [400], [hp.Sample("top", [500], scale=k)])
        >>> search = hp.TemplateChannel("sr", [0], [hp.Sample("top", [50], scale=k)])
        >>> found = hp.interval(hp.Model([control, search]).mask("sr"), hp.Yield("sr"))
        >>> round(found.lower), round(found.upper)
        (38, 42)
    """

    def __init__(
        self, channels: Names, samples: Names = "*", *, without: Names = (), between: Sequence[float] | None = None
    ) -> None:
        self.channels, self.samples, self.without = (
            (names,) if isinstance(names, str) else tuple_of(names, str, "the names in a yield")
            for names in (channels, samples, without)
        )
        self.between = None if between is None else _range(between)
        chosen = [*(() if self.samples == ("*",) else self.samples), *(f"not {name}" for name in self.without)]
        arguments = [
            " | ".join(self.channels),
            " | ".join(chosen) or "*",
            *(f"{end:.12g}" for end in self.between or ()),
        ]
        super().__init__(f"yield({', '.join(arguments).removesuffix(', *')})")

    @classmethod
    def from_text(cls, arguments: str) -> "Yield":
        """Make one from what stands between the brackets of `yield(...)`.

        Args:
            arguments: The channels; then perhaps the samples; and then the two ends of a range.
        """
        parts = [[name.strip() for name in part.split("|")] for part in arguments.split(",")]
        try:
            if len(parts) not in (1, 2, 4):
                raise ValueError
            ends = [float(end) for (end,) in parts[2:]] or None
        except ValueError:
            raise ModelError(
                f"yield({arguments}) must be yield(CHANNELS), yield(CHANNELS, SAMPLES) or "
                "yield(CHANNELS, SAMPLES, LOW, HIGH); join several names with |"
            ) from None
        samples = parts[1] if len(parts) > 1 else []
        without = [name.removeprefix("not ").strip() for name in samples if name.startswith("not ")]
        return cls(
            parts[0], [name for name in samples if not name.startswith("not ")] or "*", without=without, between=ends
        )


def _range(between: Any) -> tuple[float, float]:
    ends = [finite(end, "an end of a yield's range") for end in np.ravel(between)]
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ModelError(f"the range of a yield must be a rising pair of numbers, not {between!r}")
    return ends[0], ends[1]


class TemplateYield(Symbol):
    """The sum of all that some template channels expect. They hold only what is counted, and no data."""

    def __init__(self, name: str, channels: Sequence[TemplateChannel]) -> None:
        super().__init__(f"\0{name}")  # the quantity's own parameter may have the plain name
        self.channels = tuple(channels)
        own = (p for c in channels for p in (*c.implied_parameters(), *c.declared_parameters()))
        self.parameters = {parameter.name: parameter for parameter in own}


def yields_in(formulas: Iterable[Formula]) -> list[TemplateYield]:
    """Each once."""
    return list({s.name: s for s in symbols(formulas) if isinstance(s, TemplateYield)}.values())


def parameters_behind(formulas: Sequence[Formula]) -> dict[str, Parameter]:
    """Those of the formulas and of the yields in them, by name."""
    behind = {name: parameter for one in yields_in(formulas) for name, parameter in one.parameters.items()}
    return behind | {parameter.name: parameter for parameter in parameters_in(formulas)}


@dataclass(frozen=True)
class Ratio(Parameter):
    """A tied ratio whose denominator may change its sign, so that its profile goes on through infinity.

    `ridge` is where the profile would be highest if the likelihood were Gaussian.
    """

    ridge: float = 0.0


@dataclass(frozen=True, eq=False, init=False)
class Tie(Penalty):
    """A stiff penalty on the distance of a parameter from a formula, which may hold yields.

    Only one that `is_bent` can give the likelihood further minima, so the search looks at no other.
    """

    is_bent: bool = False

    def __init__(self, name: str, formula: Formula, *, is_bent: bool) -> None:
        settle(self, name=name, formula=formula, is_bent=is_bent)

    @property
    def has_yields(self) -> bool:
        return bool(yields_in([self.formula]))

    def declared_parameters(self) -> Iterable[Parameter]:
        return parameters_behind([self.formula]).values()

    def scales(self) -> Iterable[Formula]:
        return [self.formula] if self.is_bent else []
