"""`nuisance edit` lines, each of which changes what the cards have said so far."""

import math
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from hepprof.errors import unknown_name
from hepprof.io.datacard.card import (
    ARGUMENTS,
    EFFECTS,
    LINEAR,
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
from hepprof.io.datacard.patterns import matching_names
from hepprof.io.lines import Line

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


def apply_waiting_edits(cards: Sequence[Card]) -> None:
    """As after `combineCards.py`, an edit that names no channel acts on every card, and once if several have it.

    Each card's edits keep their order. One that acts on all waits for those that the other cards can make before it.
    """
    queues, done = [deque(card.edits) for card in cards], set()
    while any(queues):
        for card, queue in zip(cards, queues, strict=True):
            while queue and not _is_global(queue[0][1]):
                _apply([card], *queue.popleft())
        for line, words in [queue.popleft() for queue in queues if queue]:
            if tuple(words) not in done:
                done.add(tuple(words))
                _apply(cards, line, words)
    for card in cards:
        card.edits.clear()


def _is_global(words: list[str]) -> bool:
    return words[:1] in (["changepdf"], ["freeze"]) or (words[:1] == ["rename"] and len(words) < 5)


def _apply(cards: Sequence[Card], line: Line, words: list[str]) -> None:
    renames_everywhere = words[:1] == ["rename"] and _is_global(words)
    verb, *words = words or [""]
    if verb not in _USAGE:
        line.fail(unknown_name("nuisance edit", verb, _USAGE))
    usage, known = _USAGE[verb]
    count, known = 2 if renames_everywhere else len(usage.split()), (*known, "ifexists")
    expected = f"expected 'nuisance edit {verb} {usage} [{'|'.join(known)}]'"
    if len(words) < count or (renames_everywhere and not set(words[count:]) <= set(known)):
        line.fail(expected)
    for word in set(words[count:]) - set(known):
        line.note(f"as in Combine, the option {word[:40]!r} is skipped; {expected}")
    editor = _Editor(cards, line, set(words[count:]))
    action: Callable[..., None] = editor.rename_everywhere if renames_everywhere else getattr(editor, verb)
    try:
        with line.blamed():
            action(*words[:count])
    except OverflowError:
        line.fail("the edit makes an entry too large")
    for card in cards:
        # An emptied line only keeps its name known, so one will do. Otherwise each rename could double their number.
        empty: dict[object, Effect] = {}
        card.effects = [e for e in card.effects if e.entries or empty.setdefault((e.name, e.kind, e.arguments), e) is e]


class _Editor:
    """`cards` are all that a global edit acts on. Any other edit has one."""

    def __init__(self, cards: Sequence[Card], line: Line, options: set[str]) -> None:
        self.cards, self.card, self.line, self.options = cards, cards[0], line, options

    def add(self, process: str, channel: str, name: str, kind: str, value: str) -> None:
        if kind not in EFFECTS:
            self.line.fail(unknown_name("type to add", kind, EFFECTS))
        entries = dict.fromkeys(self._columns(process, channel), parse_entry(self.line, value, kind))
        self._put(parameter_name(name), kind, entries, self.options)

    def drop(self, process: str, channel: str, name: str) -> None:
        self._take(self._columns(process, channel), name)

    def rename(self, process: str, channel: str, old: str, new: str) -> None:
        columns, new = self._columns(process, channel), parameter_name(new)
        taken = self._take(columns, old)
        for existing in self.card.effects:
            if existing.name == new and any(effect.kind == existing.kind for effect, _ in taken):
                for column in [column for column in columns if column in existing.entries]:
                    self.line.slip(f"{new!r} already acts on {column}", "the renaming replaces or erases that entry")
                    del existing.entries[column]
        for effect, entries in taken:
            self.card.effects.append(replace(effect, line=self.line, name=new, entries=entries))
            if not effect.entries:
                _carry_labels(self.card, effect.name, new)

    def rename_everywhere(self, old: str, new: str) -> None:
        new, known = parameter_name(new), set[str]().union(*(card.nuisance_names() for card in self.cards))
        defined = {definition.name for card in self.cards for definition in card.definitions}
        for name in sorted(self._matching("nuisance", old, known | defined)):
            if name in defined:
                self.line.fail(f"{name!r} is a rateParam or extArg, which cannot be renamed")
            for card in self.cards:
                card.effects = [replace(item, name=new) if item.name == name else item for item in card.effects]
                if any(parameter.name == name for _, parameter in card.constrained):
                    card.renamed = {first: new if last == name else last for first, last in card.renamed.items()}
                    card.renamed.setdefault(name, new)
                card.constrained = [(at, replace(p, name=new) if p.name == name else p) for at, p in card.constrained]
                _carry_labels(card, name, new)

    def changepdf(self, name: str, kind: str) -> None:
        for effect in self._effects(name):
            kinds = {effect.kind, kind}
            if len(kinds) == 1:
                continue
            needed = len(ARGUMENTS.get(kind, ()))
            if not (kinds <= {*LOG_NORMALS, *LINEAR} or kinds <= set(SHAPES)) or needed > len(effect.arguments):
                self.line.fail(f"cannot change {effect.name!r} from {effect.kind} to {kind}")
            is_paired = any(isinstance(entry, tuple) for entry in effect.entries.values())
            if is_paired and kind not in LOG_NORMALS and not kind.endswith("?"):
                self.line.fail(f"{effect.name!r} has asymmetric entries, which {kind} cannot hold")
            if kinds & set(LINEAR) and kinds & set(LOG_NORMALS):
                convert: Callable[[float], float] = math.log if kind in LINEAR else math.exp
                given = {column: e for column, e in effect.entries.items() if self._counts(e, effect.kind)}
                effect.entries = {column: convert(down_and_up(entry)[1]) for column, entry in given.items()}
                if not all(effect.entries.values()):
                    raise OverflowError
            effect.kind, effect.arguments = kind, effect.arguments[:needed]

    def freeze(self, name: str) -> None:
        """Combine looks at constrained parameters only if the pattern matches no other."""
        free = set[str]().union(*(card.unconstrained_names() for card in self.cards))
        constrained = set[str]().union(*(card.nuisance_names() for card in self.cards))
        if found := matching_names(self.line, name, free):
            if spared := matching_names(self.line, name, constrained) - found:
                self.line.note(f"as in Combine, {min(spared)!r} stays free, because the pattern matches {min(found)!r}")
        else:
            found = self._matching("parameter", name, constrained | free)
        for card in self.cards:
            card.frozen |= found

    def merge(self, process: str, channel: str, kept: str, merged: str) -> None:
        for effect, entries in self._take(self._columns(process, channel), merged):
            self._put(parameter_name(kept), effect.kind, entries, {"addq"})

    def split(self, process: str, channel: str, old: str, first: str, second: str, *values: str) -> None:
        for effect, entries in self._take(self._columns(process, channel), old):
            columns = [column for column, entry in entries.items() if self._counts(entry, effect.kind)]
            for name, value in zip((first, second), values, strict=True):
                entry = parse_entry(self.line, value, effect.kind)
                self._put(parameter_name(name), effect.kind, dict.fromkeys(columns, entry), {"overwrite"})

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

    def _counts(self, entry: Entry, kind: str) -> bool:
        """Combine's edits take an entry of 1 for none, whatever its type."""
        if entry == 1:
            self.line.slip(f"Combine's edits take the entry 1 of a {kind} line for no entry", "it is left out")
        return entry != 1

    def _put(self, name: str, kind: str, entries: Mapping[Column, Entry | None], options: set[str]) -> None:
        earlier = [effect for effect in self.card.effects if effect.name == name]
        if earlier and all(effect.kind != kind for effect in earlier):
            self.line.fail(f"{name!r} is a {earlier[0].kind}, so it cannot take entries of type {kind}")
        earlier = [effect for effect in earlier if effect.kind == kind]
        if not earlier and kind in ARGUMENTS:
            self.line.fail(f"an edit cannot make a new {kind} line, which needs its {' and '.join(ARGUMENTS[kind])}")
        added = Effect(self.line, name, kind, {}, name, earlier[0].arguments if earlier else ())
        for column, entry in entries.items():
            holder = next((effect for effect in earlier if column in effect.entries), added)
            old = holder.entries.get(column)
            if entry is None and old is not None and "overwrite" in options:
                self.line.note(f"as in Combine, a value without effect leaves {name!r} as it is; 'drop' removes it")
            if entry is None or not self._counts(entry, kind):
                continue
            if old is not None and old != 1 and "addq" in options:
                self._need_log_normal(kind, "adding in quadrature")
                entry = self._quadrature(old, entry)
            elif old is not None and old != 1 and "overwrite" not in options:
                self.line.fail(f"{name!r} already acts on {column}; end the line with overwrite or addq")
            holder.entries[column] = entry
        self.card.effects.append(added)

    def _quadrature(self, first: Entry, second: Entry) -> Entry:
        sides = []
        for factors in zip(down_and_up(first), down_and_up(second), strict=True):
            a, b = map(math.log, factors)
            if a * b < 0:
                self.line.fail("entries that go in opposite directions cannot be added in quadrature")
            sides.append(math.exp(math.hypot(a, b)) ** (1 if a > 0 else -1))  # the direction is that of the first
        if not all(0 < side < math.inf for side in sides):
            raise OverflowError
        return (sides[0], sides[1]) if isinstance(first, tuple) or isinstance(second, tuple) else sides[1]

    def _need_log_normal(self, kind: str, action: str) -> None:
        if kind not in LOG_NORMALS:
            self.line.fail(f"{action} works on lnN and lnU, not on {kind}")

    def _take(self, columns: Sequence[Column], name: str) -> list[tuple[Effect, dict[Column, Entry]]]:
        """Removes the matching entries from their lines."""
        return [
            (effect, {column: effect.entries.pop(column) for column in columns if column in effect.entries})
            for effect in self._effects(name)
        ]

    def _effects(self, pattern: str) -> list[Effect]:
        effects = [effect for card in self.cards for effect in card.effects]
        names = self._matching("nuisance", pattern, set[str]().union(*(card.nuisance_names() for card in self.cards)))
        return [effect for effect in effects if effect.name in names]

    def _columns(self, process: str, channel: str) -> list[Column]:
        processes = self._matching("process", process, {column.process for column in self.card.rates})
        literal = channel if channel in self.card.observed else channel.replace("+", r"\+")  # as in the channel W+
        channels = self._matching("channel", literal, self.card.observed)
        return [column for column in self.card.rates if column.channel in channels and column.process in processes]

    def _matching(self, kind: str, pattern: str, names: Collection[str]) -> set[str]:
        found = matching_names(self.line, pattern, names)
        if not found and "ifexists" not in self.options:
            cause = f"{unknown_name(kind, pattern[:200], sorted(names))} (end the line with ifexists to allow that)"
            self.line.slip(cause, "the edit does nothing")
        return found


def _carry_labels(card: Card, old: str, new: str) -> None:
    if old in card.frozen:
        card.frozen.add(new)
    for members in card.groups.values():
        if old in members:
            members[new] = members.pop(old)
