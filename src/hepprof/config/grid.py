"""A config's `grid` of signal points, each of which fills in the placeholders that it names."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from hepprof.config.document import Node
from hepprof.config.sources import PLACEHOLDER
from hepprof.errors import check_choice


@dataclass(frozen=True)
class SignalGrid:
    points: Sequence[Mapping[str, str]]
    at: Node

    def __post_init__(self) -> None:
        for index, point in enumerate(self.points):
            if not point or point.keys() != self.points[0].keys():
                self.at[index].fail(f"every point needs the same keys; the first has {', '.join(self.points[0])}")
            for key in point.keys() & {"channel", "sample", "systematic", "nominal"}:
                self.at[index].fail(f"{{{key}}} already has a meaning; give this key another name")

    def index(self, wanted: Mapping[str, float] | None) -> int | None:
        """Of the one point with these values; None if there is no grid."""
        if not self.points and not wanted:
            return None
        if not self.points:
            self.at.fail("a point is chosen, but there is no 'grid'")
        places = self.places(list(wanted or ()))
        found = [index for index, place in enumerate(places) if place == tuple((wanted or {}).values())]
        if len(found) != 1:
            example = ", ".join(f"{key}: {text}" for key, text in list(self.points[0].items())[:2])
            problem = f"{len(found)} points of the grid match the one chosen" if wanted else "no point is chosen"
            self.at.fail(f"{problem}; give for example 'point: {{{example}}}'")
        return found[0]

    def places(self, variables: Sequence[str]) -> list[tuple[float, ...]]:
        with self.at.blamed():
            for name in variables:
                check_choice("key of the grid", name, self.points[0])
        return [tuple(self._number(index, name) for name in variables) for index in range(len(self.points))]

    def _number(self, index: int, name: str) -> float:
        try:
            value = float(self.points[index][name])
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            self.at[index][name].fail(f"{name} must be a number here, not {self.points[index][name]!r}")
        return value


def substituted(node: Node, texts: Mapping[str, str]) -> Node:
    """The tree with each `{key}` in its values replaced. Other placeholders are left for later."""
    if isinstance(node.value, list):
        return replace(node, value=[substituted(child, texts) for child in node.value])
    if isinstance(node.value, dict):
        return replace(node, value={key: substituted(child, texts) for key, child in node.value.items()})
    return replace(node, value=node.value and PLACEHOLDER.sub(lambda match: texts.get(match[1], match[0]), node.value))
