"""The top of a datacard, down to the `rate` line: channels, processes and where their histograms are."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from hepprof.errors import InputError, unknown_name
from hepprof.files import PathLike
from hepprof.io.datacard.card import EFFECTS, Card, Column, Row, ShapeRule
from hepprof.io.lines import NUMBER, Line
from hepprof.model.checks import refuse_repeats

_KEYWORDS = ("imax", "jmax", "kmax", "shapes", "bin", "observation", "process", "rate")
_BELOW_RATE = (*EFFECTS, "param", "flatParam", "rateParam", "extArg", "constr", "discrete", "autoMCStats", "edit")
_INTEGER = re.compile("[-+]?[0-9]{1,9}")


class Header:
    """Takes rows up to and including `rate`, and leaves the rest."""

    def __init__(self, path: PathLike, rows: Iterator[Row]) -> None:
        self._rows: dict[str, list[Row]] = {keyword: [] for keyword in _KEYWORDS}
        for line, (first, *words) in rows:
            keyword = "observation" if first == "Observation" else first
            if keyword in self._rows:
                self._rows[keyword].append((line, words))
            else:
                self._skip(line, first, words)
            if keyword == "rate":
                break
        else:
            raise InputError(f"{path}: not a complete datacard: it has no 'rate' line")
        for keyword, most in {"imax": 1, "jmax": 1, "kmax": 1, "observation": 1, "bin": 2, "process": 2}.items():
            if len(found := self._rows[keyword]) > most:
                cause = f"one {keyword!r} line too many"
                if most > 1:
                    found[most][0].fail(cause)
                found[most][0].slip(cause, "the last counts")
                del found[:-1]

    def _skip(self, line: Line, first: str, words: list[str]) -> None:
        """Combine passes over any other line. That does harm only if the line was meant to count."""
        meant = difflib.get_close_matches(first[:40].lower(), ("shapes", "observation"), n=1, cutoff=0.6)
        has_counts = words and all(map(NUMBER.fullmatch, words))
        if words and words[0] in _BELOW_RATE:
            line.slip(f"this {words[0]} line must come after the 'rate' line", "it is skipped")
        elif (meant == ["observation"] and has_counts) or (meant == ["shapes"] and _names_shapes(words)):
            line.slip(unknown_name("keyword", first[:40], meant), "the line is skipped")
        elif any(self._rows.values()):  # a title comes first
            line.note(f"as in Combine, the line is skipped: {unknown_name('keyword', first[:40], _KEYWORDS)}")

    def card(self) -> Card:
        line, rates = self._rows["rate"][0]
        if not self._rows["bin"] or len(self._rows["process"]) < 2:
            line.fail("'rate' must follow a 'bin' line and two 'process' lines, of names and of numbers")
        columns, signals = self._columns()
        _check_length(line, rates, len(columns), "columns")
        observation_line, observed = self._observed(list(dict.fromkeys(column.channel for column in columns)), line)
        self.check_count("imax", len(observed), "channels")
        self.check_count("jmax", len({column.process for column in columns}) - 1, "processes besides the first")
        by_column = {column: line.number(rate, "a rate") for column, rate in zip(columns, rates, strict=True)}
        return Card(line, columns, by_column, signals, observation_line, observed, self._shapes())

    def check_count(self, keyword: str, found: int, what: str) -> None:
        for line, words in self._rows[keyword]:
            if not words or not (words[0] == "*" or _INTEGER.fullmatch(words[0])):
                line.fail(f"{keyword} must be a whole number or *")
            if words[0] != "*" and int(words[0]) != found:
                line.slip(f"{keyword} is {words[0]}, but the card has {found} {what}", "it is not checked")

    def _columns(self) -> tuple[list[Column], set[Column]]:
        line, channels = self._rows["bin"][-1]
        if not channels:
            line.fail("the 'bin' line is empty")
        if numbered := [channel for channel in channels if re.match("[0-9]", channel)]:
            line.note(f"today's Combine refuses a channel whose name starts with a digit, such as {numbered[0]!r}")
        for process_line, words in self._rows["process"]:
            _check_length(process_line, words, len(channels), "columns")
        (name_line, names), (id_line, ids) = sorted(
            self._rows["process"], key=lambda row: all(map(_INTEGER.fullmatch, row[1]))
        )
        if not all(map(_INTEGER.fullmatch, ids)):
            id_line.fail("one 'process' line must hold whole numbers: 0 or below for signals")
        columns = list(map(Column, channels, names))
        for column, count in Counter(columns).items():
            if count > 1:
                name_line.slip(f"the card has {column} twice", "the last column counts")
        is_signal: dict[str, bool] = {}
        for name, index in zip(names, ids, strict=True):
            if is_signal.setdefault(name, int(index) <= 0) != (int(index) <= 0):
                id_line.fail(f"process {name!r} is a signal in one channel and a background in another")
        return columns, {column for column in columns if is_signal[column.process]}

    def _observed(self, channels: list[str], rate_line: Line) -> tuple[Line, dict[str, float]]:
        if len(self._rows["bin"]) == 2:
            line, listed = self._rows["bin"][0]
            with line.blamed():
                refuse_repeats(listed, "channel", "the card")
            if odd := set(listed) ^ set(channels):
                line.fail(f"channel {min(odd)!r} is in only one of the two 'bin' lines")
            channels = listed
        if not self._rows["observation"]:
            return rate_line, dict.fromkeys(channels, -1.0)
        line, counts = self._rows["observation"][0]
        _check_length(line, counts, len(channels), "channels")
        return line, {name: line.number(n, "an observation") for name, n in zip(channels, counts, strict=True)}

    def _shapes(self) -> dict[Column, ShapeRule]:
        rules: dict[Column, ShapeRule] = {}
        for line, words in self._rows["shapes"]:
            if words[2:] != ["FAKE"] and len(words) < 4:
                line.fail("expected 'shapes PROCESS CHANNEL FILE NOMINAL [VARIATION]' or 'shapes PROCESS CHANNEL FAKE'")
            process, channel, file, *patterns = words
            if len(patterns) > 2:
                line.note(f"as in Combine, {patterns[2][:40]!r} and what follows it are skipped")
            if any("*" in name and name != "*" for name in (process, channel)):
                line.slip("a 'shapes' line takes exact names or a lone *, not patterns", "it matches nothing")
            if (key := Column(channel, process)) in rules:
                line.fail(f"the shapes of {key} were already given on line {rules[key].line.position}")
            rules[key] = ShapeRule(line, file, patterns[0] if patterns else "", patterns[1] if patterns[1:] else None)
        return rules


def _names_shapes(words: list[str]) -> bool:
    return len(words) > 2 and (words[2] == "FAKE" or Path(words[2]).suffix in (".root", ".csv"))


def _check_length(line: Line, words: list[str], needed: int, what: str) -> None:
    if len(words) != needed:
        line.fail(f"the line has {len(words)} entries, but the card has {needed} {what}")
