"""A datacard's text, and its lines below `rate`."""

import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain

from hepprof.errors import unknown_name
from hepprof.files import PathLike
from hepprof.formula.root_syntax import fold, parse_syntax
from hepprof.io.datacard.card import (
    ARGUMENTS,
    EFFECTS,
    Card,
    Column,
    Constraint,
    Definition,
    Effect,
    Expression,
    Imported,
    McStatRule,
    Row,
    parameter_name,
    parse_entry,
    start_within,
)
from hepprof.io.datacard.edits import apply_waiting_edits
from hepprof.io.datacard.header import Header
from hepprof.io.lines import NUMBER, Line
from hepprof.io.text import read_text
from hepprof.model.constraints import AsymmetricGaussian, Gaussian
from hepprof.model.parameters import Bounds, Parameter

MAX_CHARACTERS = 200_000_000
_PARAM_SIGMAS = 4  # the range of a `param` that states none


def parse_cards(paths: Sequence[PathLike]) -> list[Card]:
    """The cards after their edits. In a lone card an edit acts on what precedes it, and among several on all lines."""
    cards = [_parse_card(path, len(paths) == 1) for path in paths]
    apply_waiting_edits(cards)
    return cards


def _parse_card(path: PathLike, is_alone: bool) -> Card:
    rows = _rows(path)
    header = Header(path, rows)
    card, edited = header.card(), False
    for line, (name, *words) in rows:
        if not words:
            line.note(f"as in Combine, the lone word {name[:40]!r} is skipped")
            continue
        name, (kind, *arguments) = name.removesuffix("[nofloat]"), words  # a label that leaves the likelihood alone
        with line.blamed():
            if kind in EFFECTS:
                _effect(card, line, parameter_name(name), kind, arguments)
            elif kind == "edit":
                edited = True
                card.edits.append((line, arguments))
                if is_alone:
                    apply_waiting_edits([card])
            elif kind in _DIRECTIVES:
                _DIRECTIVES[kind](card, line, name if kind == "autoMCStats" else parameter_name(name), arguments)
            else:
                line.fail(unknown_name("nuisance type", kind[:40], [*EFFECTS, *_DIRECTIVES, "edit"]))
    if not edited:
        header.check_count("kmax", len(card.effects) + len(card.constrained) + len(card.penalties), "nuisance lines")
    return card


def _rows(path: PathLike) -> Iterator[Row]:
    for position, text in enumerate(read_text(path, MAX_CHARACTERS).split("\n"), start=1):
        content = text.strip()
        if "#" in content:  # a histogram's name may hold one, as in t#bar{t}
            content = re.split(r"\s#" if content.startswith("shapes") else "#", content, maxsplit=1)[0]
        if content.strip("-=_* \t") and not content.startswith("--"):
            yield Line(path, position), content.split()


def _effect(card: Card, line: Line, name: str, kind: str, words: list[str]) -> None:
    arguments = tuple(
        line.number(words.pop(0) if words else "", f"the {what} after {kind}") for what in ARGUMENTS.get(kind, ())
    )
    if kind == "gmN" and (arguments[0] < 0 or not arguments[0].is_integer()):
        line.fail(f"the number of events after gmN must be a whole number, not {arguments[0]:g}")
    surplus, miscount = words[len(card.columns) :], f"{name!r} has {len(words)} entries, but the card has"
    if len(words) < len(card.columns):
        line.fail(f"{miscount} {len(card.columns)} columns")
    # A description may follow the entries. Bare numbers there mean that the columns have slipped.
    if any(map(NUMBER.match, surplus)) and all(NUMBER.fullmatch(side) for word in surplus for side in _sides(word)):
        line.slip(f"{miscount} {len(card.columns)} columns", "the last are skipped")
    meaning = {word: parse_entry(line, word, kind) for word in dict.fromkeys(words[: len(card.columns)])}
    written = dict(zip(card.columns, map(meaning.get, words), strict=False))
    entries = {column: entry for column, entry in written.items() if entry}
    card.effects.append(Effect(line, name, kind, entries, name, arguments))


def _sides(word: str) -> list[str]:
    return word.split("/") if word.strip("-") else []


def _split_range(line: Line, words: list[str]) -> tuple[list[str], Bounds | None]:
    """The words before a closing `[low,high]`, and that range."""
    start = next((index for index, word in enumerate(words) if word.startswith("[")), None)
    if start is None:
        return words, None
    text = "".join(words[start:])
    if not text.endswith("]") or text.count(",") != 1:
        line.fail(f"a range is written [low,high], not {text[:40]!r}")
    lower, upper = text[1:-1].split(",")
    return words[:start], (
        None if lower.lower() == "-inf" else line.number(lower, "the lower end of the range"),
        None if upper.lower() in ("inf", "+inf") else line.number(upper, "the upper end of the range"),
    )


def _value(line: Line, name: str, words: list[str], usage: str) -> Parameter | Imported:
    if len(words) == 1 and ":" in words[0]:
        file, _, workspace = words[0].replace(":RecycleConflictNodes", "").rpartition(":")
        return Imported(file, workspace)
    fixed = words[1:] == ["[const]"]
    words, bounds = _split_range(line, words[:1] if fixed else words)
    if len(words) != 1:
        line.fail(f"expected {usage}")
    value = line.number(words[0], f"the start value in {usage}")
    return start_within(line, Parameter(name, value, fixed=fixed), bounds or (None, None))


def _matches(name: str, pattern: str, is_glob: bool) -> bool:
    return fnmatchcase(name, pattern) if is_glob else name == pattern


def _rate_param(card: Card, line: Line, name: str, words: list[str]) -> None:
    usage = "'NAME rateParam CHANNEL PROCESS VALUE [low,high]' or 'NAME rateParam CHANNEL PROCESS FORMULA A,B'"
    if len(words) < 3:
        line.fail(f"expected {usage}")
    channel, process, *rest = words
    is_glob = "*" in channel + process
    columns = [Column(channel, process)] if Column(channel, process) in card.rates else []
    if is_glob:
        channels = {known for known in card.observed if fnmatchcase(known, channel)}
        columns = [
            column for column in card.rates if column.channel in channels and fnmatchcase(column.process, process)
        ]
    # A process that this one channel lacks is no fault: cards are often written by a loop over both.
    processes = {} if columns else dict.fromkeys(column.process for column in card.rates)
    for kind, pattern, known in (("channel", channel, card.observed), ("process", process, processes)):
        if not columns and not any(_matches(candidate, pattern, is_glob) for candidate in known):
            line.slip(unknown_name(kind, pattern, known), "the line multiplies nothing")
    is_formula = len(rest) > 1 and not rest[1].startswith("[")
    if is_formula and (len(rest) > 2 or NUMBER.fullmatch(rest[0])):
        line.fail(f"expected {usage}, with no spaces in the formula or its arguments")
    value = Expression(rest[0], rest[1].split(",")) if is_formula else _value(line, name, rest, usage)
    card.definitions.append(Definition(line, name, value, columns))


def _ext_arg(card: Card, line: Line, name: str, words: list[str]) -> None:
    card.definitions.append(Definition(line, name, _value(line, name, words, "'NAME extArg VALUE [low,high]'"), None))


def _param(card: Card, line: Line, name: str, words: list[str]) -> None:
    words, bounds = _split_range(line, words)
    if len(words) > 2 and bounds is None and not any(map(NUMBER.match, words[2:])):
        line.note(f"{words[2][:40]!r} and what follows it are skipped; a comment starts with #")
    elif len(words) != 2:
        line.fail("expected 'NAME param MEAN SIGMA [low,high]'")
    mean, (down, slash, up) = line.number(words[0], "the mean"), words[1].partition("/")
    if slash and not (down.startswith("-") and up.startswith("+")):
        line.fail(f"an asymmetric width is written -DOWN/+UP, not {words[1][:40]!r}")
    below, above = (line.number(side, "the width") for side in ((down[1:], up[1:]) if slash else (down, down)))
    constraint = Gaussian(mean, above) if below == above else AsymmetricGaussian(mean, below, above)
    bounds = bounds or (mean - _PARAM_SIGMAS * below, mean + _PARAM_SIGMAS * above)
    card.constrained.append((line, start_within(line, Parameter(name, mean, constraint=constraint), bounds)))


def _constr(card: Card, line: Line, name: str, words: list[str]) -> None:
    if len(words) not in (2, 3):
        line.fail("expected 'NAME constr FORMULA [A,B] WIDTH', with no spaces in the formula or its arguments")
    if len(words) == 3:
        arguments = re.findall(r"(?:[^,\[]|\[[^\[\]]*\])+", words[1].strip("{}"))
    else:
        names = fold(
            parse_syntax(words[0]), lambda node, inner: [node.label] if node.kind == "name" else [*chain(*inner)]
        )
        arguments = list(dict.fromkeys(names))
    card.penalties.append(Constraint(line, name, Expression(words[0], arguments), words[-1]))


def _flat_param(card: Card, line: Line, name: str, words: list[str]) -> None:
    card.flat.add(name)  # it only marks a parameter as free, which it is anyway


def _group(card: Card, line: Line, name: str, words: list[str]) -> None:
    if not words or words[0] not in ("=", "+="):
        line.fail("expected 'NAME group = A B' or 'NAME group += C'")
    if (name in card.groups) != (words[0] == "+="):
        line.fail(f"group {name!r} must be defined once with =, and only then extended with +=")
    card.groups.setdefault(name, {}).update(dict.fromkeys(map(parameter_name, words[1:]), line))


def _auto_mc_stats(card: Card, line: Line, pattern: str, words: list[str]) -> None:
    flags = [*words[1:], *["0", "1"][len(words) - 1 :]]
    if not 1 <= len(words) <= 3 or flags[0] not in ("0", "1") or flags[1] not in ("1", "2"):
        line.fail("expected 'CHANNEL autoMCStats THRESHOLD [include signal: 0 or 1] [mode: 1 or 2]'")
    rule = McStatRule(line.number(words[0], "the threshold"), flags[0] == "1", flags[1] == "1")
    if not (channels := [name for name in card.observed if _matches(name, pattern, "*" in pattern)]):
        line.slip(unknown_name("channel", pattern, card.observed), "the line has no effect")
    card.mc_stat.update(dict.fromkeys(channels, rule))


def _discrete(card: Card, line: Line, name: str, words: list[str]) -> None:
    card.discrete[name] = line


_DIRECTIVES: dict[str, Callable[[Card, Line, str, list[str]], None]] = {
    "rateParam": _rate_param,
    "extArg": _ext_arg,
    "param": _param,
    "constr": _constr,
    "flatParam": _flat_param,
    "group": _group,
    "autoMCStats": _auto_mc_stats,
    "discrete": _discrete,
}
