"""Choosing between the asymptotic formulae and toys, and saying which was used."""

import math
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import FitError, check_choice
from hepprof.inference.limits.asymptotics import Asymptotics
from hepprof.inference.result import Result
from hepprof.likelihood.likelihood import Likelihood

Method = Literal["auto", "asymptotic", "toys"]
# The effective numbers of background events from which asymptotic limits and bands are within 10% of exact
# ones: if the statistic is continuous, and if it moves in steps, as in a single bin without systematics.
_ENOUGH_IF_SMOOTH = 14.0
_ENOUGH_IF_STEPPED = 40.0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MethodResult(Result):
    """A result that says how it was computed. `toys` counts all that were drawn, the failed ones too.

    `choices` has the function that each envelope chose in the best fit to the data.
    """

    method: str
    reason: str = ""
    toys: int = 0
    failed_toys: int = 0
    seed: int | None = None
    choices: dict[str, str] = field(default_factory=dict)

    def _method_notes(self) -> list[str]:
        notes = [f"{name} at the best fit: {choice}" for name, choice in self.choices.items()]
        notes += [f"{self.method}: {self.reason}"] * bool(self.reason)
        return notes + [f"{self.toys} toys, {self.failed_toys} failed, seed {self.seed}"] * bool(self.toys)


def chosen(method: Method, test: Asymptotics, toys: int | None) -> tuple[str, str]:
    """The method to use, and why if the choice was ours."""
    check_choice("method", method, get_args(Method))
    if method != "auto":
        return method, ""
    if toys is not None:
        return "toys", "a number of toys was given"
    if test.fitter.likelihood.is_weighted:
        return "asymptotic", "toys cannot be drawn for weighted events"
    try:
        background = test.generator(0.0)
        excluded = test.background.at(test.expected_limit(0.95, 0.5)).x
    except FitError:
        return "asymptotic", "there is no expected limit at which to count events"
    events = effective_events(test.fitter.likelihood, background, excluded, test.index)
    steps = _steppedness(test.fitter.likelihood, background, excluded)
    needed = _ENOUGH_IF_SMOOTH + steps * (_ENOUGH_IF_STEPPED - _ENOUGH_IF_SMOOTH)
    amount = "over 1000" if events > 1000 else f"about {events:.2g}" if events < 10 else f"about {events:.0f}"
    reason = f"{amount} background events carry the sensitivity, and the formulae need {needed:.0f}"
    return "asymptotic" if events >= needed else "toys", reason


def effective_events(likelihood: Likelihood, background: Floats, excluded: Floats, index: int) -> float:
    """The background of the counting experiment whose likelihood ratio is as lopsided as this model's.

    Between Gaussians the divergence is the same in both directions; between Poisson means it is not. That
    holds for any kind of channel and however the signal is parametrised. It is taken both with the nuisance
    parameters refitted and held, because a control region can cancel the lopsidedness but not its effects.
    """
    held = background.copy()
    held[index] = excluded[index]
    return min(_counting_equivalent(likelihood, background, signal) for signal in (excluded, held))


def _counting_equivalent(likelihood: Likelihood, background: Floats, signal: Floats) -> float:
    def divergence(truth: Floats, other: Floats) -> float:
        asimov = likelihood.with_data(likelihood.expected(truth))
        return asimov.log_density(truth) - asimov.log_density(other)

    forward, backward = divergence(background, signal), divergence(signal, background)
    if backward == math.inf:
        return 0.0
    if not backward > forward * (1 + 1e-6) > 0:
        return math.inf
    # For a count b and a signal of b * s: forward = b (s - ln(1 + s)), backward = b ((1 + s) ln(1 + s) - s).
    signals = np.geomspace(1e-4, 1e9, 400)
    unit = signals - np.log1p(signals)
    ratios = ((1 + signals) * np.log1p(signals) - signals) / unit
    return forward / math.exp(np.interp(math.log(backward / forward), np.log(ratios), np.log(unit)))


def _steppedness(likelihood: Likelihood, background: Floats, excluded: Floats) -> float:
    """1 if the log-likelihood ratio takes evenly spaced values, 0 if it is smooth: the size of its
    characteristic function at the frequency of the most sensitive bin's steps."""
    if likelihood.templates is None:
        return 0.0
    before, after = (likelihood.templates.expected(x).clip(1e-300) for x in (background, excluded))
    steps = np.log(after / before)
    step = steps[(before * steps**2).argmax()]
    if step == 0:
        return 0.0
    shifts = (excluded - background)[likelihood.constraints.constrained] / likelihood.constraints.widths
    blur = before @ (1 - np.cos(2 * np.pi * steps / step)) + 2 * (np.pi / step) ** 2 * (shifts @ shifts)
    return math.exp(-blur)
