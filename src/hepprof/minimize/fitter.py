"""Global and conditional fits of one likelihood."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, NoReturn, Self, get_args

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.errors import FitError, ZeroLikelihoodError, check_choice
from hepprof.likelihood.evaluation import FISHER, HESSIAN, VALUE, Evaluation
from hepprof.likelihood.likelihood import Dataset, Likelihood, likelihood_of
from hepprof.minimize.local.local import Minimum, local_minimum, migrad_minimum
from hepprof.minimize.local.newton import descend
from hepprof.minimize.problem import Problem
from hepprof.minimize.search.basins import lowest_minimum
from hepprof.minimize.search.choices import best_functions, first_functions
from hepprof.minimize.search.restarts import further_starts, restarted, unstuck
from hepprof.minimize.search.sketches import Search
from hepprof.model.model import Model

Minimizer = Literal["newton+migrad", "migrad"]
Fix = Mapping[str, float | str]
_MINIMIZERS = get_args(Minimizer)
_MOST_RESCUES = 100  # combinations of functions to try when the first cannot describe the data
_NOTHING: Mapping[int, float] = {}


@dataclass(frozen=True, eq=False)
class Fitter:
    """A likelihood, with the start, bounds and held parameters that a series of fits has in common.

    `subject` names the data in error messages.
    """

    likelihood: Likelihood
    start: Floats
    held: Mask
    lower: Floats
    upper: Floats
    minimizer: Minimizer
    subject: str = "the data"

    @classmethod
    def of(cls, model: Model, fix: Fix | None = None, minimizer: Minimizer = "newton+migrad") -> Self:
        check_choice("minimizer", minimizer, _MINIMIZERS)
        likelihood = likelihood_of(model)
        start = likelihood.vector(fix)
        if likelihood.envelopes and (
            own := [n for n in fix or () if likelihood.envelopes.optional[likelihood.index(n)]]
        ):
            # A function pays no penalty for these.
            likelihood = likelihood_of(model.with_parameters({name: {"fixed": True} for name in own}))
        held = likelihood.fixed | likelihood.unused
        held[[likelihood.index(name) for name in fix or ()]] = True
        return cls(likelihood, start, held, likelihood.lower, likelihood.upper, minimizer)

    def with_data(self, data: Dataset, subject: str, start: Floats | None = None) -> Self:
        start = self.start if start is None else np.where(self.held, self.start, start)
        return replace(self, likelihood=self.likelihood.with_data(data), subject=subject, start=start)

    def for_many_fits(self) -> Self:
        return replace(self, likelihood=self.likelihood.for_many_fits())

    def freeing(self, index: int, bounds: tuple[float, float] | None = None) -> Self:
        """A copy in which this parameter is free, within other bounds if they are given."""
        start, held, lower, upper = self.start.copy(), self.held.copy(), self.lower.copy(), self.upper.copy()
        lower[index], upper[index] = bounds or (lower[index], upper[index])
        start[index], held[index] = min(max(start[index], lower[index]), upper[index]), False
        return replace(self, start=start, held=held, lower=lower, upper=upper)

    def minimize(self, fix: Mapping[int, float] = _NOTHING, near: Sequence[Floats] = ()) -> Minimum:
        """The lowest minimum found with the parameters at these positions held too.

        `near` are guesses at the minimum, the best first; the model's own start is the last resort.
        """
        held, start = self.held.copy(), self.start.copy()
        for index, value in fix.items():
            held[index], start[index] = True, value
        search = Search(self.likelihood, start, held, self.lower, self.upper)
        envelopes = self.likelihood.envelopes
        if envelopes is None or held[envelopes.positions].all():
            return self._continuous(search, fix, near)

        def refit(x: Floats) -> Minimum:
            chosen = start.copy()
            chosen[envelopes.positions] = x[envelopes.positions]
            return self._continuous(search._replace(start=chosen), fix, [x])

        is_cold = not (len(near) or self.likelihood.data.is_random)
        try:
            first = self._continuous(search._replace(start=first_functions(search)) if is_cold else search, fix, near)
        except ZeroLikelihoodError as impossible:
            for x in islice(search.combinations(start), _MOST_RESCUES):
                with suppress(ZeroLikelihoodError):
                    return best_functions(search, refit(x), refit)
            raise impossible
        return best_functions(search, first, refit)

    def named(self, x: Floats) -> dict[str, float]:
        return dict(zip(self.likelihood.names, x.tolist(), strict=True))

    def _continuous(self, search: Search, fix: Mapping[int, float], near: Sequence[Floats]) -> Minimum:
        """The fit of the continuous parameters, from each guess in turn until one converges."""
        failed = None
        for attempt, guess in enumerate([*near, search.start]):
            x = np.where(search.held, search.start, np.minimum(np.maximum(guess, self.lower), self.upper))
            problem = Problem.of(self.likelihood, search.held, self.lower, self.upper, x)
            start = problem.evaluate(x, HESSIAN if attempt < len(near) else FISHER)
            if start.value == math.inf:
                if attempt < len(near) or failed:
                    continue
                start = self._possible_start(problem, x, fix, near[-1] if len(near) else self.likelihood.start)
            by_migrad = self.minimizer == "migrad"
            minimum = migrad_minimum(problem, start.x) if by_migrad else local_minimum(problem, start)
            if problem.is_through_wall(minimum.point):
                if attempt < len(near) or failed:
                    continue
                self._refuse(fix, minimum.x)
            # A success above the place where another start failed is no success.
            if minimum.valid and (failed is None or minimum.nll < failed.nll + 1e-3):
                if self.likelihood.has_restarts:
                    minimum = restarted(minimum, further_starts(problem, minimum.x))
                if attempt == len(near) and self.likelihood.components and not self.likelihood.data.is_random:
                    minimum = unstuck(minimum, start)
                return lowest_minimum(minimum)
            failed = minimum if failed is None or minimum.nll < failed.nll else failed
        assert failed is not None
        message = f"{self._name(fix, failed.x)} did not converge: {_diagnosis(failed)}"
        raise FitError(message, self.named(failed.x), failed.nll)

    def _possible_start(self, problem: Problem, x: Floats, fix: Mapping[int, float], origin: Floats) -> Evaluation:
        """A start at which the data are possible: reached in small steps from `origin`, or else by chance."""
        held = np.concatenate([problem.held, ~problem.profiled])
        if held.all():
            self._refuse(fix, x)
        reached, stride = origin.copy(), 0.5
        if (envelopes := self.likelihood.envelopes) is not None:
            reached[envelopes.positions] = x[envelopes.positions]
        for _ in range(40 if (reached != x)[held].any() and problem.evaluate(reached, VALUE).value < math.inf else 0):
            trial = problem.evaluate(np.where(held, reached + stride * (x - reached), reached), FISHER)
            if trial.value == math.inf:
                stride /= 2
                continue
            reached, stride = descend(problem, trial, 1e-2).point.x, min(2 * stride, 0.5)
            if (start := problem.evaluate(np.where(held, x, reached), FISHER)).value < math.inf:
                return start
        random, size = np.random.default_rng(0), len(problem.held)
        for spread in np.geomspace(0.01, 3, 24):
            step = spread * np.maximum(abs(x[:size]), 1) * random.standard_normal(size) * ~problem.held
            if (start := problem.evaluate(problem.moved(x, step), FISHER)).value < math.inf:
                return start
        self._refuse(fix, x)

    def _refuse(self, fix: Mapping[int, float], x: Floats) -> NoReturn:
        cause = self.likelihood.why_impossible(x)
        raise ZeroLikelihoodError(f"{self._name(fix, x)} is impossible: {cause}", self.named(x), math.inf)

    def _name(self, fix: Mapping[int, float], x: Floats) -> str:
        held = {self.likelihood.names[index]: f"{value:.6g}" for index, value in fix.items()}
        where = ", ".join(f"{name} = {value}" for name, value in (held | self.likelihood.choices(x)).items())
        return f"the fit to {self.subject}" + (f" at {where}" if where else "")


def _diagnosis(failed: Minimum) -> str:
    """Names the parameter that is most likely to blame."""
    point, names = failed.point, failed.problem.likelihood.names
    free = ~failed.problem.pinned(point)
    size = np.where(free, abs(point.x[: point.size]), 0)
    if size.max(initial=0) > 1e12:
        return f"{names[size.argmax()]!r} runs away to {point.x[size.argmax()]:.3g}; bound or constrain it"
    pull = np.where(free, abs(point.gradient[: point.size]) / np.sqrt(abs(failed.curvature.diagonal()) + 1e-300), 0)
    worst = int(np.nan_to_num(pull).argmax())
    return f"-ln L still slopes along {names[worst]!r}, at {point.x[worst]:.6g}"
