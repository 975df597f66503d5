"""What a datacard says, before any histogram is read."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from hepprof.io.lines import Line
from hepprof.model.parameters import Parameter

Entry = float | tuple[float, float]  # a pair is (down, up)

LOG_NORMALS = ("lnN", "lnU")
SHAPES = ("shape", "shapeN", "shapeU", "shape?", "shapeN?", "shape2", "shapeN2")
EFFECTS = (*LOG_NORMALS, "gmN", "trG", *SHAPES)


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
    events: float = 0.0  # the N of gmN


class Expression(NamedTuple):
    """A rateParam that is a function of other parameters."""

    text: str
    arguments: list[str]


class Definition(NamedTuple):
    """A rateParam with the columns that it multiplies, or an extArg, which has none."""

    line: Line
    name: str
    value: Parameter | Expression
    columns: list[Column]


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
    rates: dict[Column, float]
    signals: set[Column]
    observation_line: Line
    observed: dict[str, float]
    shapes: dict[Column, ShapeRule]
    effects: list[Effect] = field(default_factory=list)
    definitions: list[Definition] = field(default_factory=list)
    constrained: list[tuple[Line, Parameter]] = field(default_factory=list)
    flat: set[str] = field(default_factory=set)
    groups: dict[str, dict[str, Line]] = field(default_factory=dict)
    frozen: set[str] = field(default_factory=set)
    mc_stat: dict[str, McStatRule] = field(default_factory=dict)

    def names(self) -> set[str]:
        """Every parameter that a line has named so far."""
        named = {effect.name for effect in self.effects} | {definition.name for definition in self.definitions}
        return named | {parameter.name for _, parameter in self.constrained} | self.flat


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
    if value < 0 and kind != "trG":
        line.fail(f"an entry of a {kind} line cannot be negative: {word}")
    return None if value == 0 or (value == 1 and kind in LOG_NORMALS) else value


def down_and_up(entry: Entry) -> tuple[float, float]:
    """The factors of a log-normal entry at -1 and +1."""
    return entry if isinstance(entry, tuple) else (1 / entry, entry)


def refuse_workspace(line: Line, what: str) -> NoReturn:
    line.fail(
        f"{what} needs a RooWorkspace, which only ROOT can read; declare this part with hp.shapes "
        "(and hp.Envelope for discrete profiling), and join it to the rest with hp.combine"
    )
