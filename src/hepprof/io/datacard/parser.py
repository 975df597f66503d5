"""A datacard's text, and its lines below `rate`."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from hepprof.errors import unknown_name
from hepprof.files import PathLike
from hepprof.io.datacard.card import (
    EFFECTS,
    Card,
    Definition,
    Effect,
    Expression,
    McStatRule,
    parameter_name,
    parse_entry,
    refuse_workspace,
)
from hepprof.io.datacard.edits import apply_edit
from hepprof.io.datacard.header import Header, Row
from hepprof.io.lines import NUMBER, Line
from hepprof.io.text import read_text
from hepprof.model.constraints import AsymmetricGaussian, Gaussian
from hepprof.model.parameters import Bounds, Parameter

MAX_CHARACTERS = 200_000_000
_PARAM_SIGMAS = 4  # the range of a `param` that states none


def parse_card(path: PathLike) -> Card:
    rows = _rows(path)
    header = Header(path, rows)
    card, edited = header.card(), False
    for line, (name, *words) in rows:
        if not words:
            line.fail(f"{name[:40]!r} is not a nuisance line, which reads 'NAME TYPE ...' (a comment starts with #)")
        if name.endswith("[nofloat]"):
            line.fail("[nofloat] is not supported; to fix a parameter, write 'nuisance edit freeze NAME'")
        kind, *arguments = words
        with line.blamed():
            if kind in EFFECTS:
                _effect(card, line, parameter_name(name), kind, arguments)
            elif kind == "edit":
                apply_edit(card, line, arguments)
                edited = True
            elif kind in _DIRECTIVES:
                _DIRECTIVES[kind](card, line, parameter_name(name), arguments)
            else:
                line.fail(unknown_name("nuisance type", kind[:40], [*EFFECTS, *_DIRECTIVES, "edit"]))
    if not edited:
        header.check_count("kmax", len(card.effects) + len(card.constrained), "nuisance lines")
    return card


def _rows(path: PathLike) -> Iterator[Row]:
    for position, text in enumerate(read_text(path, MAX_CHARACTERS).split("\n"), start=1):
        # A histogram's name may hold a #, as in t#bar{t}.
        comment = re.search(r"\s#" if text.lstrip().startswith("shapes") else "#", text)
        content = text[: comment.start() if comment else None].strip()
        if content.strip("-=_* \t") and not content.startswith("--"):
            yield Line(path, position), content.split()


def _effect(card: Card, line: Line, name: str, kind: str, words: list[str]) -> None:
    events = 0.0
    if kind == "gmN":
        events = line.number(words.pop(0) if words else "", "the number of events after gmN")
        if events < 0 or not events.is_integer():
            line.fail(f"the number of events after gmN must be a whole number, not {events:g}")
    surplus = words[len(card.rates) :]
    # A description may follow the entries. Bare numbers there mean that the columns have slipped.
    slipped = any(map(NUMBER.match, surplus)) and all(NUMBER.fullmatch(w) for s in surplus for w in _sides(s))
    if slipped or len(words) < len(card.rates):
        line.fail(f"{name!r} has {len(words)} entries, but the card has {len(card.rates)} columns")
    entries = {
        column: entry
        for column, word in zip(card.rates, words, strict=False)
        if word != "-" and (entry := parse_entry(line, word, kind)) is not None
    }
    card.effects.append(Effect(line, name, kind, entries, name, events))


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


def _free(line: Line, name: str, words: list[str], usage: str) -> Parameter:
    fixed = words[1:] == ["[const]"]
    words, bounds = _split_range(line, words[:1] if fixed else words)
    if words and ".root:" in words[0]:
        refuse_workspace(line, f"the parameter {name!r}")
    if len(words) != 1:
        line.fail(f"expected {usage}")
    value = line.number(words[0], f"the start value in {usage}")
    return Parameter(name, value, bounds=bounds or (None, None), fixed=fixed)


def _matches(name: str, pattern: str, is_glob: bool) -> bool:
    return fnmatchcase(name, pattern) if is_glob else name == pattern


def _rate_param(card: Card, line: Line, name: str, words: list[str]) -> None:
    usage = "'NAME rateParam CHANNEL PROCESS VALUE [low,high]' or 'NAME rateParam CHANNEL PROCESS FORMULA A,B'"
    if len(words) < 3:
        line.fail(f"expected {usage}")
    channel, process, *rest = words
    is_glob = "*" in channel + process
    columns = [c for c in card.rates if _matches(c.channel, channel, is_glob) and _matches(c.process, process, is_glob)]
    # A process that this one channel lacks is no fault: cards are often written by a loop over both.
    for kind, pattern, known in (
        ("channel", channel, card.observed),
        ("process", process, dict.fromkeys(column.process for column in card.rates)),
    ):
        if not columns and not any(_matches(candidate, pattern, is_glob) for candidate in known):
            line.fail(unknown_name(kind, pattern, known))
    is_formula = len(rest) > 1 and not rest[1].startswith("[")
    if is_formula and (len(rest) > 2 or NUMBER.fullmatch(rest[0])):
        line.fail(f"expected {usage}, with no spaces in the formula or its arguments")
    value = Expression(rest[0], rest[1].split(",")) if is_formula else _free(line, name, rest, usage)
    card.definitions.append(Definition(line, name, value, columns))


def _ext_arg(card: Card, line: Line, name: str, words: list[str]) -> None:
    card.definitions.append(Definition(line, name, _free(line, name, words, "'NAME extArg VALUE [low,high]'"), []))


def _param(card: Card, line: Line, name: str, words: list[str]) -> None:
    words, bounds = _split_range(line, words)
    if len(words) != 2:
        line.fail("expected 'NAME param MEAN SIGMA [low,high]'")
    mean, (down, slash, up) = line.number(words[0], "the mean"), words[1].partition("/")
    if slash and not (down.startswith("-") and up.startswith("+")):
        line.fail(f"an asymmetric width is written -DOWN/+UP, not {words[1][:40]!r}")
    below, above = (line.number(side, "the width") for side in ((down[1:], up[1:]) if slash else (down, down)))
    constraint = Gaussian(mean, above) if below == above else AsymmetricGaussian(mean, below, above)
    bounds = bounds or (mean - _PARAM_SIGMAS * below, mean + _PARAM_SIGMAS * above)
    card.constrained.append((line, Parameter(name, mean, bounds=bounds, constraint=constraint)))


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
        line.fail(unknown_name("channel", pattern, card.observed))
    card.mc_stat.update(dict.fromkeys(channels, rule))


def _discrete(card: Card, line: Line, name: str, words: list[str]) -> None:
    refuse_workspace(line, f"the discrete index {name!r}")


_DIRECTIVES: dict[str, Callable[[Card, Line, str, list[str]], None]] = {
    "rateParam": _rate_param,
    "extArg": _ext_arg,
    "param": _param,
    "flatParam": _flat_param,
    "group": _group,
    "autoMCStats": _auto_mc_stats,
    "discrete": _discrete,
}
