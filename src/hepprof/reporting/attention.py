"""What a reviewer should look at first, and the result that sums up a report."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from hepprof.inference.checks.compatibility import CompatibilityResult
from hepprof.inference.checks.findings import CODES
from hepprof.inference.checks.goodness_of_fit import GoodnessOfFit
from hepprof.inference.checks.validation import ValidationResult
from hepprof.inference.fits.fit import FitResult
from hepprof.inference.result import Result
from hepprof.model.names import is_per_bin
from hepprof.reporting.checklist import Outcome
from hepprof.tables import Table, listing, number

LEVELS = ("problem", "check", "note")
_UNLIKELY, _VERY_UNLIKELY = 0.05, 0.003
_PULLED, _PULLED_FAR, _CONSTRAINED = 2.0, 3.0, 0.5
_WEIGHTY = 0.05  # of a bin's prediction
_PROBLEM_CODES = {*CODES[: CODES.index("signal_without_background")], "negative_total", "impossible_start", "punzi"}
_NOTE_CODES = {"masked", "withheld", "chosen_functions", "not_fitted", "overflow", "no_effect", "empty_sample"}
_MOST_QUOTED = 3


@dataclass(frozen=True)
class Concern:
    """`level` is one of "problem", "check" and "note". `part` names the part of the report that has the details."""

    level: str
    part: str
    message: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReportResult(Result):
    """The summary of a report.

    Attributes:
        index: The path of its page.
        created: When it was written.
        attention: What a reviewer should look at, the most serious first.
        status: Whether each part was done, did not apply or failed, by the stem of its files.
        settings: The options that it ran with.
        versions: The versions of hepprof, Python and the libraries.
        hashes: The SHA-256 of each input file.
        fingerprints: The SHA-256 of each part of the model as it was fitted.
    """

    index: str
    created: str
    attention: tuple[Concern, ...]
    status: dict[str, str]
    settings: dict[str, str]
    versions: dict[str, str]
    hashes: dict[str, str]
    fingerprints: dict[str, str]

    @property
    def failed(self) -> tuple[str, ...]:
        return tuple(name for name, status in self.status.items() if status == "failed")

    def table(self) -> Table:
        rows = [[concern.level, concern.part, concern.message] for concern in self.attention]
        return self._table(
            f"Report in {self.index}", ["", "part", "what needs attention"], rows or [["", "", "nothing"]]
        )


def concerns(outcomes: Sequence[Outcome]) -> list[Concern]:
    """The most serious first. A warning that several results repeat is listed once."""
    found: list[Concern] = []
    warnings: dict[str, tuple[str, dict[str, str]]] = {}
    for outcome in outcomes:
        if outcome.status == "failed":
            found.append(Concern("problem", outcome.part, f"{outcome.subject} failed: {outcome.reason}".strip()))
        if outcome.result is not None and outcome.part in ("background_fit", "closure"):  # the main fit has the rest
            found += [
                Concern("problem", outcome.part, n.message) for n in outcome.result.warnings if n.code == "no_closure"
            ]
        elif outcome.result is not None:
            found += [Concern(level, outcome.part, message) for level, message in _judged(outcome.result)]
            # The Punzi check warns of its own conditional fit; if that is the model's, the fit says so too.
            for notice in () if outcome.part == "punzi" else outcome.result.warnings:
                gist = notice.message.partition(" (")[0]  # without figures that differ from fit to fit
                warnings.setdefault(notice.code, (outcome.part, {}))[1].setdefault(gist, notice.message)
    for code, (part, messages) in warnings.items():
        more = f"; and {len(messages) - _MOST_QUOTED} more like these" * (len(messages) > _MOST_QUOTED)
        found.append(Concern(_level(code), part, "; ".join(list(messages.values())[:_MOST_QUOTED]) + more))
    return sorted(found, key=lambda concern: LEVELS.index(concern.level))


def _level(code: str) -> str:
    return "problem" if code in _PROBLEM_CODES else "note" if code in _NOTE_CODES else "check"


def _judged(result: Result) -> Iterator[tuple[str, str]]:
    if isinstance(result, FitResult):
        yield from _pulls(result)
    if isinstance(result, ValidationResult):
        yield from _findings(result)
    if isinstance(result, GoodnessOfFit | CompatibilityResult) and result.p_value < _UNLIKELY:
        what = "the model describes the data poorly" if isinstance(result, GoodnessOfFit) else "the channels disagree"
        yield "problem" if result.p_value < _VERY_UNLIKELY else "check", f"{what}: p = {number(result.p_value, 2)}"
    if isinstance(result, GoodnessOfFit) and (count := len(result.channels)) > 1:
        # Among many channels some have a small p-value by chance. Toys cannot go below one in their number.
        least = max(_UNLIKELY / count, 1.5 / (result.toys + 1) if result.toys else 0.0)
        if poor := [name for name, test in result.channels.items() if test.p_value < least]:
            yield "check", f"the data of {listing(poor)} are described poorly: p < {number(least, 2)}"


def _pulls(result: FitResult) -> Iterator[tuple[str, str]]:
    pulls = result.pulls
    far = {n: abs(z) for n, (z, _) in pulls.items() if abs(z) > (_PULLED_FAR if is_per_bin(n) else _PULLED)}
    if far:
        names, most = sorted(far, key=lambda name: -far[name]), max(far.values())
        yield "problem" if most > _PULLED_FAR else "check", f"pulled by up to {most:.1f}σ: {listing(names)}"
    tight = {n: error for n, (_, error) in pulls.items() if error < _CONSTRAINED and not is_per_bin(n)}
    if tight:
        names = sorted(tight, key=lambda name: tight[name])
        yield "check", f"constrained to as little as {min(tight.values()):.2f} of the pre-fit error: {listing(names)}"


def _findings(result: ValidationResult) -> Iterator[tuple[str, str]]:
    slight = 0
    for code, group in groupby(result.findings, key=lambda finding: finding.code):
        found = list(group)
        weighty = [f for f in found if f.weight >= _WEIGHTY or math.isnan(f.weight)]
        slight += len(found) - len(weighty)
        if weighty:
            first = weighty[0]
            place = " / ".join(filter(None, (first.channel, first.sample, first.systematic)))
            more = f" (and {len(weighty) - 1} more)" * (len(weighty) > 1)
            yield _level(code), f"{code.replace('_', ' ')} in {place}: {first.message}{more}"
    if slight:
        yield "note", f"{slight} finding(s) each concern less than {_WEIGHTY:.0%} of a bin's prediction"
