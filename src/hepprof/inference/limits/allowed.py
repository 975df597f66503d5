"""The signals that CLs does not exclude, by the asymptotic formulae."""

import math
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from scipy.special import ndtri_exp

from hepprof.errors import FitError
from hepprof.inference.arguments import NORMAL
from hepprof.inference.limits.asymptotics import log_tails
from hepprof.inference.limits.hypotheses import SignalTest
from hepprof.inference.limits.stretches import Pieces, negative_stretches
from hepprof.minimize.profile.roots import crossing

_MOST_CONFIRMATIONS = 5
_ON_LEVEL = 1e-4  # standard deviations
# Values of twice the log-likelihood ratio: of a signal that no test can see, of one that every test excludes, and of
# one so large that the nuisance parameters which can hide it will hide any.
_INVISIBLE, _EXCLUDED, _ENORMOUS = 0.05, 400.0, 1e8
_LEVEL = 0.1  # the relative change of a ratio, for a signal e times as large, at which it has levelled off
_FAR = 6.0  # times the expected limit
_DEEPEST_VALLEY = 5.0  # standard deviations above the best fit, beyond which a minimum is excluded
_FINE_STEP, _FINE_STEPS_PER_FIT = 1.15, 3


class Allowed:
    """Sets of distances from the null, on the side of one test. A set that reaches `test.reach` is open."""

    def __init__(self, test: SignalTest) -> None:
        self.test = test
        self._by_level: dict[float, Pieces] = {}
        self._observed: dict[float, Pieces] = {}

    def limit(self, pieces: Pieces) -> float:
        """The far end of a set; infinite if it is open."""
        return pieces[-1][1] if pieces[-1][1] < self.test.reach else math.inf

    def expected(self, cl: float, quantile: float) -> Pieces:
        return self.band(cl, [quantile])[0]

    def band(self, cl: float, quantiles: Sequence[float]) -> list[Pieces]:
        """The expected set at each quantile."""
        levels = [NORMAL.inv_cdf(quantile) - NORMAL.inv_cdf((1 - cl) * quantile) for quantile in quantiles]
        if self.test.side.is_linear:  # one search then serves them all
            self.test.background.crossings([(level, self.test.sign) for level in levels])
        return list(map(self.within, levels))

    def within(self, level: float) -> Pieces:
        """The signals that are within so many standard deviations of the null's Asimov set."""
        if level not in self._by_level:
            self._by_level[level] = self.test.background.settled(lambda: self._below(level))
        return self._by_level[level]

    def observed(self, cl: float) -> Pieces:
        if cl not in self._observed:
            for _ in range(_MOST_CONFIRMATIONS):
                pieces = self.test.data.settled(lambda: self._unexcluded(cl))
                if all(self.test.data.confirm(self.test.place(end)) for end in self.roots(pieces)):
                    break
            self._observed[cl] = pieces
        return self._observed[cl]

    def roots(self, pieces: Pieces) -> list[float]:
        """The ends at which CLs crosses its threshold."""
        return [end for piece in pieces for end in piece if 0 < end < self.test.reach]

    @cached_property
    def faintest(self) -> float:
        """About the distance at which a signal starts to show if all else is known."""
        return next((value for value, ratio in self._survey if ratio > 1), self._survey[-1][0])

    def _below(self, level: float) -> Pieces:
        test = self.test

        def probe(value: float) -> tuple[float, float]:
            twice_delta, slope = test.ratio(test.background, value)
            root = math.sqrt(twice_delta)
            return root - level, slope / (2 * root) if root else math.nan

        if test.side.is_linear:
            found = test.background.crossing(level, test.sign)
            pieces: Pieces = ((0.0, test.reach if found is None else test.value_at(found)),)
        else:
            pieces = negative_stretches(probe, self._places, test.reach)
        for root in self.roots(pieces):
            probe(root)  # so that Minuit has judged the fit at each reported value
        return pieces

    def _unexcluded(self, cl: float) -> Pieces:
        test = self.test

        def probe(value: float, is_local: bool = False) -> tuple[float, float]:
            observed, slope = test.ratio(test.data, value, True) if is_local else test.observed(value)
            asimov, asimov_slope = self._asimov(value, observed, is_local)
            here, step = self._sigmas(observed, asimov), 1e-5 * value
            ahead = self._sigmas(observed + step * slope, asimov + step * asimov_slope) if here < math.inf else here
            return here + NORMAL.inv_cdf((1 - cl) / 2), (ahead - here) / step

        estimate, median = max(test.value_at(test.data.estimate), 0.0), self.limit(self.expected(cl, 0.5))
        valleys = [value for value in (estimate, *self._valleys()) if 0 < value <= test.reach]
        if test.side.is_linear and median < math.inf:
            # Local fits lead to the root. It stands unless the search there ends elsewhere.
            guess = estimate + median * (0.85 if estimate else 0.7)
            found = crossing(partial(probe, is_local=True), estimate, guess, test.reach) if guess < test.reach else None
            if found is not None:
                test.data.confirm(test.place(found))
            if found is None or abs(probe(found)[0]) > _ON_LEVEL:
                found = crossing(probe, 0.0, found or guess, test.reach)
            if found is None or all(value < found or probe(value)[0] > 0 for value in valleys):
                if found is not None:
                    probe(found)  # so that Minuit has judged the fit at the reported value
                return ((0.0, found or test.reach),)
        elif test.side.is_linear and self._is_blind_to_signal():
            return ((0.0, test.reach),)
        return negative_stretches(probe, sorted({*self._places, *valleys}), test.reach)

    def _asimov(self, value: float, observed: float, is_local: bool) -> tuple[float, float]:
        """The Asimov set's statistic and its slope; or a smaller one, where that already makes CLb 1. Fits that are
        hundreds of standard deviations out are slow."""
        test = self.test
        if test.side.is_linear and value > (far := _FAR * self.limit(self.expected(0.95, 0.5))):
            twice_delta = test.ratio(test.background, far, is_local)[0]
            if math.sqrt(twice_delta) > math.sqrt(min(observed, 16.0)) + 5:
                return twice_delta, 0.0
        return test.ratio(test.background, value, is_local)

    def _sigmas(self, observed: float, asimov: float) -> float:
        """CLs on a scale on which it is nearly straight."""
        log_cls = log_tails(self.test.statistic, max(observed, 0.0), max(asimov, 0.0)).log_cls
        return -float(ndtri_exp(log_cls - math.log(2)))

    def _valleys(self) -> list[float]:
        """The other minima of the data, around which larger signals may be allowed again."""
        return list(map(self.test.value_at, self.test.data.valleys(_DEEPEST_VALLEY)))

    def _is_blind_to_signal(self) -> bool:
        """Whether other parameters make up for any signal at no cost, so that CLs is 1 throughout."""
        return self.test.ratio(self.test.background, min(30 * self.faintest, self.test.reach))[0] < 1e-4

    @cached_property
    def _places(self) -> list[float]:
        """Where to fit so that no crossing is missed: in even ratios, and where the survey turns."""
        test, (values, ratios) = self.test, np.array(self._survey).T
        rises = np.diff(ratios.clip(max=2 * _ENORMOUS)) >= 0
        turns = values[1:-1][(rises[1:] != rises[:-1]) & (ratios[1:-1] + ratios[2:] + ratios[:-2] > _INVISIBLE)]
        if test.side.is_linear:  # only nuisance parameters can make it turn, and they do so slowly
            regular = values[values >= self.faintest][:: 3 * _FINE_STEPS_PER_FIT]
        else:
            regular = values[max(int((ratios > _INVISIBLE).argmax()) - 1, 0) :: _FINE_STEPS_PER_FIT]
        places: list[float] = []
        for value in np.unique([*regular, *turns, values[-1]]).tolist():
            try:
                fits = [test.ratio(test.background, value), *([] if test.blind else [test.observed(value)])]
            except FitError:
                if value < 100 * self.faintest:
                    raise
                break  # far out along a level valley, rounding defeats the fits
            places.append(value)
            is_level = value > 30 * self.faintest and all(abs(slope) * value < _LEVEL * t for t, slope in fits)
            if value > 2 * turns.max(initial=0.0) and (is_level or min(t for t, _ in fits) > _EXCLUDED):
                break
        return places

    @cached_property
    def _survey(self) -> list[tuple[float, float]]:
        """Distances, each with twice the Asimov set's log-likelihood ratio if no other parameter moves. That needs no
        fit, so it can be finely spaced and go from invisible signals to enormous ones."""
        test = self.test
        likelihood, x = test.background.fitter.likelihood, test.generator(0.0)
        best = likelihood.log_density(x)

        def ratio(value: float) -> float:
            x[test.index] = test.place(value)
            return 2 * (best - likelihood.log_density(x))

        value = min(abs(test.value_at(float(test.interest.fitter.start[test.index]))) or 1.0, test.reach)
        while value > 1e-30 and max(ratio(value), ratio(value / 3), ratio(value / 10)) > _INVISIBLE:
            value /= 4
        survey, furthest = [(value, ratio(value))], min(1e30, test.reach)
        while value < furthest and survey[-1][1] < _ENORMOUS:
            if survey[-1][1] > _INVISIBLE:
                furthest = min(furthest, 1e8 * value)
            step = _FINE_STEP if furthest < 1e30 or survey[-1][1] > 1e-2 * _INVISIBLE else 3.0
            value = min(value * step, value + test.reach / 150, test.reach)
            survey.append((value, ratio(value)))
        return survey
