"""What a datacard says, before any histogram is read."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hepprof.io.lines import Line
from hepprof.model.parameters import Bounds, Parameter, checked_bounds

Row = tuple[Line, list[str]]
Entry = float | tuple[float, float]  # a pair is (down, up)

LOG_NORMALS = ("lnN", "lnU")
LINEAR = ("trG", "unif", "dFD", "dFD2")  # the factor is 1 + entry * parameter
_MORPHINGS = ("shape", "shapeN", "shapeL", "shape2", "shapeN2", "shape2N", "shape2a", "shapeN2a", "shape*", "shapeU")
SHAPES = (*_MORPHINGS, *(f"{kind}?" for kind in _MORPHINGS))
EFFECTS = (*LOG_NORMALS, "gmN", "gmM", *LINEAR, *SHAPES)
# What stands between a nuisance line's type and its entries.
ARGUMENTS = {
    "gmN": ("number of events",),
    "unif": ("lower end", "upper end"),
    "dFD": ("steepness",),
    "dFD2": ("steepness",),
}


class Column(NamedTuple):
    channel: str
    process: str

    def __str__(self) -> str:
        return f"process {self.process!r} in channel {self.channel!r}"


@dataclass
class Effect:
    """A nuisance line with one entry per column, of which only those that do something are kept."""

    line: Line
    name: str
    kind: str
    entries: dict[Column, Entry]
    histogram_name: str  # what `$SYSTEMATIC` stands for, which a renaming leaves alone
    arguments: tuple[float, ...] = ()


class Expression(NamedTuple):
    """A rateParam that is a function of other parameters."""

    text: str
    arguments: list[str]


class Imported(NamedTuple):
    """A rateParam or extArg that is a variable or function in a RooWorkspace."""

    file: str
    workspace: str


class Constraint(NamedTuple):
    """A `constr` line: a Gaussian at 0 on a formula. The width is a number or a parameter, as RooFit declares them."""

    line: Line
    name: str
    formula: Expression
    width: str


class Definition(NamedTuple):
    """A rateParam with the columns that it multiplies, or an extArg, which has none."""

    line: Line
    name: str
    value: Parameter | Expression | Imported
    columns: list[Column] | None


class ShapeRule(NamedTuple):
    line: Line
    file: str
    nominal: str
    variation: str | None


class McStatRule(NamedTuple):
    threshold: float
    include_signal: bool
    normalised: bool


@dataclass
class Card:
    rate_line: Line
    columns: list[Column]  # as written, where one may repeat
    rates: dict[Column, float]
    signals: set[Column]
    observation_line: Line
    observed: dict[str, float]
    shapes: dict[Column, ShapeRule]
    effects: list[Effect] = field(default_factory=list)
    definitions: list[Definition] = field(default_factory=list)
    constrained: list[tuple[Line, Parameter]] = field(default_factory=list)
    penalties: list[Constraint] = field(default_factory=list)
    discrete: dict[str, Line] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)  # the new names of `param`s, which a workspace may hold
    edits: list[Row] = field(default_factory=list)  # those that wait for other cards
    flat: set[str] = field(default_factory=set)
    groups: dict[str, dict[str, Line]] = field(default_factory=dict)
    frozen: set[str] = field(default_factory=set)
    mc_stat: dict[str, McStatRule] = field(default_factory=dict)

    def unconstrained_names(self) -> set[str]:
        """The names in `rateParam`, `extArg`, `flatParam` and `discrete` lines so far."""
        return {definition.name for definition in self.definitions} | self.flat | self.discrete.keys()

    def nuisance_names(self) -> set[str]:
        """The names in `param` lines and in lines with entries so far."""
        return {effect.name for effect in self.effects} | {parameter.name for _, parameter in self.constrained}


def parameter_name(word: str) -> str:
    return f"theta{word}" if re.match("[0-9]", word) else word


def parse_entry(line: Line, word: str, kind: str) -> Entry | None:
    """One column's entry in a nuisance line; None if it has no effect."""
    if not word.strip("-"):
        return None
    if "/" in word:
        if kind not in LOG_NORMALS and not kind.endswith("?"):
            line.fail(f"the asymmetric entry {word!r} is possible only for lnN, lnU and shape?")
        down, up = (line.number(side, f"each side of the entry {word[:40]!r}") for side in word.split("/", 1))
        if min(down, up) <= 0:
            line.fail(f"both factors of the entry {word!r} must be positive")
        return None if down == up == 1 else (down, up)
    value = line.number(word, f"an entry of a {kind} line")
    if value < 0 and kind not in LINEAR:
        line.fail(f"an entry of a {kind} line cannot be negative: {word}")
    return None if value == 0 or (value == 1 and kind in LOG_NORMALS) else value


def down_and_up(entry: Entry) -> tuple[float, float]:
    """The factors of a log-normal entry at -1 and +1."""
    return entry if isinstance(entry, tuple) else (1 / entry, entry)


def start_within(line: Line, parameter: Parameter, bounds: Bounds) -> Parameter:
    """The parameter with these bounds. As in RooFit, a start outside them moves to the nearest."""
    lower, upper = checked_bounds(bounds, f"parameter {parameter.name!r}")
    value = min(max(parameter.value, -math.inf if lower is None else lower), math.inf if upper is None else upper)
    if value != parameter.value:
        line.note(f"{parameter.name!r} starts at {value:g}, because {parameter.value:g} is outside its range")
    return replace(parameter, value=value, bounds=bounds)
