"""`nuisance edit` lines, each of which changes what the card has said so far."""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from hepprof.errors import unknown_name
from hepprof.io.datacard.card import (
    EFFECTS,
    LOG_NORMALS,
    SHAPES,
    Card,
    Column,
    Effect,
    Entry,
    down_and_up,
    parameter_name,
    parse_entry,
)
from hepprof.io.lines import Line

# Together these keep a pattern's backtracking short.
MAX_PATTERN_LENGTH, MAX_GROUPS, MAX_TRIALS = 5000, 4, 10_000_000
_UNBOUNDED = re.compile(r"\)[*+{]|\(\?[^:=!<]")  # a repeated group, or flags and comments that could hide one
_LITERAL = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]")
_USAGE = {
    "add": ("PROCESS CHANNEL NAME TYPE VALUE", ("overwrite", "addq")),
    "drop": ("PROCESS CHANNEL NAME", ()),
    "rename": ("PROCESS CHANNEL OLD NEW", ()),
    "changepdf": ("NAME TYPE", ()),
    "freeze": ("NAME", ()),
    "merge": ("PROCESS CHANNEL KEPT MERGED", ()),
    "split": ("PROCESS CHANNEL OLD NEW1 NEW2 VALUE1 VALUE2", ()),
    "flip": ("PROCESS CHANNEL NAME", ("p2n", "n2p")),
}


def apply_edit(card: Card, line: Line, words: list[str]) -> None:
    verb, *words = words or [""]
    if verb not in _USAGE:
        line.fail(unknown_name("nuisance edit", verb, _USAGE))
    usage, known = _USAGE[verb]
    everywhere = verb == "rename" and len(words) < 4
    count, known = 2 if everywhere else len(usage.split()), (*known, "ifexists")
    if len(words) < count or not set(words[count:]) <= set(known):
        line.fail(f"expected 'nuisance edit {verb} {usage} [{'|'.join(known)}]'")
    editor = _Editor(card, line, set(words[count:]))
    action: Callable[..., None] = editor.rename_everywhere if everywhere else getattr(editor, verb)
    try:
        action(*words[:count])
    except OverflowError:
        line.fail("the edit makes an entry too large")
    # An emptied line only keeps its name known, so one will do. Otherwise each rename could double their number.
    empty: dict[tuple[str, str, float], Effect] = {}
    card.effects = [e for e in card.effects if e.entries or empty.setdefault((e.name, e.kind, e.events), e) is e]


class _Editor:
    def __init__(self, card: Card, line: Line, options: set[str]) -> None:
        self.card, self.line, self.options = card, line, options

    def add(self, process: str, channel: str, name: str, kind: str, value: str) -> None:
        if kind not in EFFECTS or kind == "gmN":
            self.line.fail(unknown_name("type to add", kind, [known for known in EFFECTS if known != "gmN"]))
        entries = dict.fromkeys(self._columns(process, channel), parse_entry(self.line, value, kind))
        self._put(parameter_name(name), kind, entries, self.options)

    def drop(self, process: str, channel: str, name: str) -> None:
        self._take(process, channel, name)

    def rename(self, process: str, channel: str, old: str, new: str) -> None:
        for effect, entries in self._take(process, channel, old):
            self.card.effects.append(replace(effect, line=self.line, name=parameter_name(new), entries=entries))
            if not effect.entries:
                self._carry_labels(effect.name, parameter_name(new))

    def rename_everywhere(self, old: str, new: str) -> None:
        card, new = self.card, parameter_name(new)
        for name in self._matching("nuisance", old, card.names()):
            card.effects = [replace(item, name=new) if item.name == name else item for item in card.effects]
            card.constrained = [(at, replace(p, name=new) if p.name == name else p) for at, p in card.constrained]
            if any(item.name == name for item in card.definitions):
                self.line.fail(f"{name!r} is a rateParam or extArg, which cannot be renamed")
            self._carry_labels(name, new)

    def changepdf(self, name: str, kind: str) -> None:
        for effect in self._effects(name):
            kinds = {effect.kind, kind}
            is_paired = any(isinstance(entry, tuple) for entry in effect.entries.values())
            if not (kinds <= {*LOG_NORMALS, "trG"} or kinds <= set(SHAPES)):
                self.line.fail(f"cannot change {effect.name!r} from {effect.kind} to {kind}")
            if is_paired and kind not in LOG_NORMALS and not kind.endswith("?"):
                self.line.fail(f"{effect.name!r} has asymmetric entries, which {kind} cannot hold")
            if "trG" in kinds and len(kinds) == 2:
                convert: Callable[[float], float] = math.log if kind == "trG" else math.exp
                effect.entries = {column: convert(down_and_up(entry)[1]) for column, entry in effect.entries.items()}
                if not all(effect.entries.values()):
                    raise OverflowError
            effect.kind = kind

    def freeze(self, name: str) -> None:
        self.card.frozen.update(self._matching("parameter", name, self.card.names()))

    def merge(self, process: str, channel: str, kept: str, merged: str) -> None:
        for effect, entries in self._take(process, channel, merged):
            self._need_log_normal(effect.kind, "merge")
            self._put(parameter_name(kept), effect.kind, entries, {"addq"})

    def split(self, process: str, channel: str, old: str, first: str, second: str, *values: str) -> None:
        for effect, entries in self._take(process, channel, old):
            if effect.kind == "gmN":
                self.line.fail("a gmN cannot be split")
            for name, value in zip((first, second), values, strict=True):
                entry = parse_entry(self.line, value, effect.kind)
                self._put(parameter_name(name), effect.kind, dict.fromkeys(entries, entry), {"overwrite"})

    def flip(self, process: str, channel: str, name: str) -> None:
        if not self.options & {"p2n", "n2p"}:
            self.line.fail("flip needs p2n (turn rising entries round), n2p (falling ones), or both")
        columns = self._columns(process, channel)
        for effect in self._effects(name):
            self._need_log_normal(effect.kind, "flip")
            for column in effect.entries.keys() & columns:
                down, up = down_and_up(effect.entries[column])
                if down != 1 and ("p2n" if down < 1 else "n2p") in self.options:
                    effect.entries[column] = (1 / down, 1 / up) if isinstance(effect.entries[column], tuple) else down

    def _put(self, name: str, kind: str, entries: Mapping[Column, Entry | None], options: set[str]) -> None:
        earlier = [effect for effect in self.card.effects if effect.name == name]
        if earlier and all(effect.kind != kind for effect in earlier):
            self.line.fail(f"{name!r} is a {earlier[0].kind}, so it cannot take entries of type {kind}")
        added = Effect(self.line, name, kind, {}, name)
        for column, entry in entries.items():
            holder = next((effect for effect in earlier if effect.kind == kind and column in effect.entries), added)
            old = holder.entries.pop(column, None)
            if old is not None and "addq" in options:
                self._need_log_normal(kind, "addq")
                entry = self._quadrature(old, entry or 1.0)
            elif old is not None and "overwrite" not in options:
                self.line.fail(f"{name!r} already acts on {column}; end the line with overwrite or addq")
            if entry is not None:
                holder.entries[column] = entry
        self.card.effects.append(added)

    def _quadrature(self, first: Entry, second: Entry) -> Entry:
        sides = []
        for factors in zip(down_and_up(first), down_and_up(second), strict=True):
            a, b = map(math.log, factors)
            if a * b < 0:
                self.line.fail("entries that go in opposite directions cannot be added in quadrature")
            sides.append(math.exp(math.hypot(a, b)) ** math.copysign(1, a + b))
        if not all(0 < side < math.inf for side in sides):
            raise OverflowError
        return (sides[0], sides[1]) if isinstance(first, tuple) or isinstance(second, tuple) else sides[1]

    def _need_log_normal(self, kind: str, action: str) -> None:
        if kind not in LOG_NORMALS:
            self.line.fail(f"{action} works on lnN and lnU, not on {kind}")

    def _carry_labels(self, old: str, new: str) -> None:
        if old in self.card.frozen:
            self.card.frozen.add(new)
        for members in self.card.groups.values():
            if old in members:
                members[new] = members.pop(old)

    def _take(self, process: str, channel: str, name: str) -> list[tuple[Effect, dict[Column, Entry]]]:
        """Removes the matching entries from their lines."""
        columns = self._columns(process, channel)
        return [
            (effect, {column: effect.entries.pop(column) for column in columns if column in effect.entries})
            for effect in self._effects(name)
        ]

    def _effects(self, pattern: str) -> list[Effect]:
        names = self._matching("nuisance", pattern, {effect.name for effect in self.card.effects})
        return [effect for effect in self.card.effects if effect.name in names]

    def _columns(self, process: str, channel: str) -> list[Column]:
        processes = self._matching("process", process, {column.process for column in self.card.rates})
        channels = self._matching("channel", channel, self.card.observed)
        return [column for column in self.card.rates if column.process in processes and column.channel in channels]

    def _matching(self, kind: str, pattern: str, candidates: Iterable[str]) -> set[str]:
        names = set(candidates)
        if pattern in names:  # whatever characters it holds
            return {pattern}
        found = names if pattern == "*" else set(filter(self._compiled(pattern, names).fullmatch, names))
        if not found and "ifexists" not in self.options:
            self.line.fail(f"{unknown_name(kind, pattern, sorted(names))} (end the line with ifexists to allow that)")
        return found

    def _compiled(self, pattern: str, names: set[str]) -> re.Pattern[str]:
        if len(pattern) > MAX_PATTERN_LENGTH or pattern.count("(") > MAX_GROUPS or _UNBOUNDED.search(pattern):
            self.line.fail(
                f"a pattern may hold {MAX_PATTERN_LENGTH} characters and {MAX_GROUPS} groups, none of them repeated, "
                f"and no flags: {pattern[:40]!r}"
            )
        try:
            with warnings.catch_warnings(action="ignore"):  # about what later Pythons may make of "[["
                compiled = re.compile(pattern)
        except (re.error, OverflowError) as error:
            self.line.fail(f"{pattern[:40]!r} is not a regular expression: {error}")
        if _trials(pattern, max(map(len, names), default=0)) > MAX_TRIALS:
            self.line.fail(f"{pattern[:40]!r} has too many repeats or alternatives to match quickly; simplify it")
        return compiled


def _trials(pattern: str, length: int) -> int:
    """A bound on the ways in which a valid pattern, with no repeated group, can be tried on a name of that length."""
    text, paths = "(" + re.sub(r"[^*+?{|()]|(?<=\()\?", "", _LITERAL.sub("x", pattern)) + ")", 1
    while group := re.search(r"\(([^()]*)\)", text):
        branches = group[1].split("|")
        text, paths = text[: group.start()] + max(branches, key=len) + text[group.end() :], paths * len(branches)
    # What is left is one character for each repeat on the worst path, and the repeats share out the name.
    return paths * math.comb(length + len(text), length)
