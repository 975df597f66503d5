"""Global and conditional fits of one likelihood."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self, get_args
from weakref import WeakKeyDictionary

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.errors import FitError, ZeroLikelihoodError, check_choice
from hepprof.likelihood.datasets import Dataset, Datasets
from hepprof.likelihood.evaluation import FISHER, VALUE
from hepprof.likelihood.likelihood import Likelihood, likelihood_of
from hepprof.minimize.local.local import Alternative, Minimum
from hepprof.minimize.local.many import minima
from hepprof.minimize.local.newton import descend
from hepprof.minimize.problem import Problem
from hepprof.minimize.search.loop import TIE, search
from hepprof.minimize.search.pool import Cases, Moves, Pool, Proposer
from hepprof.minimize.search.proposers import distinct, proposers_of
from hepprof.model.model import Model
from hepprof.model.names import spelled_out

Minimizer = Literal["newton+migrad", "migrad", "local"]
Fix = Mapping[str, float | str]
_MINIMIZERS = get_args(Minimizer)
_NOTHING: Mapping[int, float] = {}
_UNSETTLED = 1e-3  # a converged fit may be this far above the place where another one failed
_CASES_AT_ONCE, _MOST_NUMBERS = 1024, 2**22  # a case may need a row of parameters for each parameter
_SEEDS = 6  # of a guide's other minima
_THOROUGH: WeakKeyDictionary[Minimum, tuple[Alternative, ...]] = WeakKeyDictionary()


class Attempt(NamedTuple):
    """A local fit from `start`, with the parameters in `fix` held. It may be invalid, or None if it was impossible.

    One that has converged at `start` and awaits MIGRAD's verdict has only its `nll`.
    """

    fix: Mapping[int, float]
    start: Floats
    minimum: Minimum | None
    nll: float = math.inf


class Minima(NamedTuple):
    """The lowest minimum of each dataset; `nll` is infinite where the data are impossible."""

    x: Floats
    nll: Floats
    converged: Mask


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
        fix = spelled_out(fix, likelihood.position) if isinstance(fix, Mapping) else fix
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

    def freeing(self, index: int, bounds: tuple[float, float] | None = None) -> Self:
        """A copy in which this parameter is free, within other bounds if they are given."""
        start, held, lower, upper = self.start.copy(), self.held.copy(), self.lower.copy(), self.upper.copy()
        lower[index], upper[index] = bounds or (lower[index], upper[index])
        start[index], held[index] = min(max(start[index], lower[index]), upper[index]), False
        return replace(self, start=start, held=held, lower=lower, upper=upper)

    @property
    def has_thorough_search(self) -> bool:
        """Whether that has further starts, as only the variations of templates do."""
        templates = self.likelihood.templates
        return templates is not None and len(templates.interpolated) > 0 and self.minimizer != "local"

    def named(self, x: Floats) -> dict[str, float]:
        return dict(zip(self.likelihood.names, x.tolist(), strict=True))

    def minimize(
        self,
        fix: Mapping[int, float] = _NOTHING,
        near: Sequence[Floats] = (),
        guide: Minimum | None = None,
    ) -> Minimum:
        """The lowest minimum found with the parameters at these positions held too, with MIGRAD's verdict.

        `near` are guesses at the minimum, the best first; the model's own start is the last resort. The `guide` is
        a minimum of the same data with fewer parameters held. Its other minima are starts wherever they are low enough
        to compete, and a large model reuses its Hessian.
        """
        (found,) = self.searched([self.nearest(fix, near, guide)], guide)
        if isinstance(found, FitError):
            raise found
        return found

    def nearest(self, fix: Mapping[int, float], near: Sequence[Floats] = (), guide: Minimum | None = None) -> Attempt:
        """A local fit from each guess in turn, and last from the start, until one converges."""
        (held, start), failed, first = self.holding(fix), None, None
        for count, guess in enumerate((*near, start)):
            x, is_last = np.minimum(np.maximum(guess, self.lower), self.upper), count == len(near)
            np.copyto(x, start, where=held)
            first = x if first is None else first
            (minimum,) = self._local(x[None], held, guide, near=not is_last)
            if minimum is None and is_last and failed is None:
                problem = Problem.of(self.likelihood, held, self.lower, self.upper, x)
                x = _approached(problem, x, near[-1] if len(near) else self.likelihood.start)
                (minimum,) = self._local(x[None], held, guide, near=False)
            if minimum is None:
                continue
            if minimum.problem.is_through_barrier(minimum.point):
                first = minimum.x if is_last and failed is None else first
            elif minimum.valid and (failed is None or minimum.nll < failed.nll + _UNSETTLED):
                return Attempt(fix, x, minimum)
            elif failed is None or minimum.nll < failed.nll:
                failed = minimum
        assert first is not None
        return Attempt(fix, first, failed)

    def holding(self, fix: Mapping[int, float]) -> tuple[Mask, Floats]:
        """The held parameters and the start, with those at these positions held too."""
        held, start = self.held.copy(), self.start.copy()
        for index, value in fix.items():
            held[index], start[index] = True, value
        return held, start

    def along(self, index: int, values: Sequence[float], guide: Minimum) -> list[Attempt]:
        """Local fits in one batch with a parameter held at each value, each from the one before or from the guide."""
        x, rows = guide.x[None].repeat(len(values), axis=0), np.arange(len(values))
        x[:, index], cases = values, self._cases([{index: 0.0}], x)
        after = np.where(abs(np.diff(x[:, index], prepend=np.inf)) < abs(x[:, index] - guide.x[index]), rows - 1, -1)
        fits = cases.fit(rows, x, after=after, near=True, tolerance=_UNSETTLED, fallback=False)
        ends = zip(values, fits.x, (fits.nll - fits.edm.clip(0, 1)).tolist(), fits.converged, strict=True)
        return [
            Attempt({index: value}, end, None, nll)
            if converged
            else self.nearest({index: value}, [end, guide.x], guide)
            for value, end, nll, converged in ends
        ]

    def searched(
        self, attempts: Sequence[Attempt], guide: Minimum | None = None, thorough: bool = False
    ) -> list[Minimum | FitError]:
        """The lowest minimum for each attempt, or the error to raise. They may hold different parameters."""
        cases = self._cases([attempt.fix for attempt in attempts], np.array([attempt.start for attempt in attempts]))
        if cases.own is not None and self.likelihood.components:  # the starts for shapes depend on what is held
            return [found for attempt in attempts for found in self.searched([attempt], guide, thorough)]
        proposers, firsts = proposers_of(cases, self.minimizer == "local"), [attempt.minimum for attempt in attempts]
        valid = [first for first in firsts if first and first.valid]
        if len(valid) == len(firsts) and not any(proposer.finds_minima for proposer in proposers):
            return list(valid)
        cases = replace(cases, guide=guide or next(iter(valid), None), is_conditional=guide is not None)
        x = np.array([attempt.minimum.x if attempt.minimum else attempt.start for attempt in attempts])
        nll = np.array([m.nll + _UNSETTLED * (not m.valid) if m else nll for _, _, m, nll in attempts])
        seeds = [(np.flatnonzero(other.nll < nll - TIE), other.x) for other in (guide.others[:_SEEDS] if guide else ())]
        pool = Pool(cases, x, nll, thorough)
        if len(valid) == len(firsts):
            pool.derivatives = np.array([first.point.gradient for first in valid]), [first.curvature for first in valid]
        search(pool, proposers, [Moves(case, np.where(cases.held, cases.starts[case], other)) for case, other in seeds])
        # MIGRAD finishes each lowest minimum that it has not seen.
        new = np.flatnonzero(pool.moved | [attempt.nll < math.inf for attempt in attempts])
        for case, minimum in zip(
            new, self._local(pool.x[new], cases.held_in(new), guide) if len(new) else (), strict=True
        ):
            first = firsts[case]  # it stands unless the search found a valid minimum, or a clearly lower place
            if not (first and first.valid and minimum and not minimum.valid and minimum.nll > first.nll - _UNSETTLED):
                firsts[case] = minimum
        others = pool.others()
        return [self._reported(pool, c, attempts[c], first, others.get(c, ())) for c, first in enumerate(firsts)]

    def minimize_many(
        self,
        data: Datasets,
        starts: Floats,
        fix: Mapping[int, float | Floats] = _NOTHING,
        near: Sequence[Floats] = (),
        guide: Minimum | None = None,
    ) -> Minima:
        """`minimize` for each of many datasets, without MIGRAD's verdict. No result depends on the other datasets.

        `starts` and each of `near` have a row for each dataset, or one for all; so have the values in `fix`.
        """
        rows = np.arange(len(data))
        guesses = [
            np.where(self.held, self.start, np.broadcast_to(x, (len(rows), len(self.held)))) for x in (*near, starts)
        ]
        for x in guesses:
            for index, value in fix.items():
                x[:, index] = value
        cases = replace(self._cases([fix], guesses[0], data), guide=guide)
        proposers, found = proposers_of(cases, self.minimizer == "local"), []
        block = min(_CASES_AT_ONCE, 1 + _MOST_NUMBERS // (1 + self.likelihood.outer * len(self.held)))
        for first in range(0, len(rows) or 1, block):
            own = rows[first : first + block]
            some = replace(cases, starts=cases.starts[own], which=own)
            found.append(_lowest_of(some, [guess[own] for guess in guesses], proposers))
        return Minima(*map(np.concatenate, zip(*found, strict=True)))

    def other_minima(
        self, minimum: Minimum, within: float, thorough: bool = False, apart: tuple[int, float] | None = None
    ) -> list[Minimum]:
        """The other local minima less than `within` above this one, lowest first, each with MIGRAD's verdict.

        They have the same functions of envelopes. A `thorough` search also follows up the less promising starts.
        `apart` are a parameter's position and the distance in it by which each must differ from all lower ones.
        """
        problem, others, found, (index, gap) = minimum.problem, minimum.others, [minimum], apart or (0, 0.0)
        fix = {i: minimum.x[i] for i in np.flatnonzero(np.append(problem.held, ~problem.profiled)).tolist()}
        if thorough and self.has_thorough_search:
            if minimum not in _THOROUGH:  # the profiles of all parameters share it
                (again,) = self.searched([Attempt(fix, minimum.x, minimum)], thorough=True)
                _THOROUGH[minimum] = (
                    (Alternative(again.nll, again.x), *again.others) if isinstance(again, Minimum) else ()
                )
            others += _THOROUGH[minimum]
        cases, ceiling, choices = self._cases([fix], minimum.x[None]), minimum.nll + within, self.likelihood.choices
        for nll, x in sorted(others, key=lambda other: other.nll):
            is_apart = nll < minimum.nll - TIE or all(abs(x[index] - other.x[index]) >= gap for other in found)
            if nll < ceiling + 0.5 and is_apart and choices(x) == choices(minimum.x) and distinct(cases, x, nll, found):
                (other,) = self._local(x[None], cases.held, minimum)
                if other and other.valid and other.nll < ceiling and distinct(cases, other.x, other.nll, found):
                    found.append(other)
        return sorted(found[1:], key=lambda other: other.nll)

    def _cases(self, fixes: Sequence[Mapping[int, object]], starts: Floats, data: Datasets | None = None) -> Cases:
        """A case for each start, with one of the `fixes` each or one for all."""
        held, own = self.held.copy(), None
        held[list(set(fixes[0]).intersection(*fixes[1:]))] = True
        if any(fix.keys() != fixes[0].keys() for fix in fixes):
            own = np.zeros(starts.shape, dtype=bool)
            for row, fix in zip(own, fixes, strict=True):
                row[list(fix)] = True
        by_migrad, rows = self.minimizer == "migrad", np.arange(len(starts))
        return Cases(self.likelihood, starts, held, self.lower, self.upper, data, rows, by_migrad, own=own)

    def _local(self, x: Floats, held: Mask, guide: Minimum | None, near: bool = True) -> list[Minimum | None]:
        by_migrad = self.minimizer == "migrad"
        return minima(self.likelihood, x, held, self.lower, self.upper, near=near, guide=guide, by_migrad=by_migrad)

    def _reported(
        self, pool: Pool, case: int, attempt: Attempt, minimum: Minimum | None, others: tuple[Alternative, ...]
    ) -> Minimum | FitError:
        """The minimum with what else the pool knows of its case, or the error to raise."""
        fix, x = attempt.fix, attempt.start
        if minimum is None:
            message = f"{self._name(fix, x)} is impossible: {self.likelihood.why_impossible(x)}"
            return ZeroLikelihoodError(message, self.named(x), math.inf)
        if not minimum.valid:
            message = f"{self._name(fix, minimum.x)} did not converge: {_diagnosis(minimum)}"
            return FitError(message, self.named(minimum.x), minimum.nll)
        alternatives: tuple[Alternative, ...] = ()
        if pool.rises.size:
            np.copyto(minimum.x[: minimum.point.size], pool.x[case, : minimum.point.size], where=minimum.problem.held)
            heights = zip((minimum.nll + pool.rises[case]).tolist(), pool.neighbours[case], strict=True)
            alternatives = tuple([Alternative(nll, x) for nll, x in heights if nll < math.inf])
        return replace(minimum, alternatives=alternatives, others=others) if alternatives or others else minimum

    def _name(self, fix: Mapping[int, float], x: Floats) -> str:
        held = {self.likelihood.names[index]: f"{value:.6g}" for index, value in fix.items()}
        where = ", ".join(f"{name} = {value}" for name, value in (held | self.likelihood.choices(x)).items())
        return f"the fit to {self.subject}" + (f" at {where}" if where else "")


def _lowest_of(cases: Cases, guesses: Sequence[Floats], proposers: Sequence[Proposer]) -> Minima:
    """Local fits from each of the guesses in turn until one converges, and then the search."""
    rows, searches = np.arange(len(cases.starts)), any(proposer.finds_minima for proposer in proposers)
    has_shapes = searches and bool(cases.likelihood.components)
    x, nll, _, converged, gradient, curvature = cases.fit(rows, guesses[0], curvature=has_shapes)
    derivatives = (gradient, curvature) if has_shapes else None
    for guess in guesses[1:]:
        if len(left := np.flatnonzero(~converged)):
            again = cases.fit(left, guess[left], curvature=has_shapes)
            better = again.nll < nll[left] + _UNSETTLED * again.converged
            for whole, part in zip((x, nll, converged, *(derivatives or ())), again[:2] + again[3:], strict=False):
                whole[left[better]] = part[better]
    if searches or not converged.all():
        pool = Pool(cases, x.copy(), nll + _UNSETTLED * ~converged)
        if derivatives:
            pool.derivatives = derivatives
        search(pool, proposers)
        x[pool.moved], nll[pool.moved] = pool.x[pool.moved], pool.nll[pool.moved]
        x, converged = pool.carried(x), converged | pool.moved
    return Minima(x, nll, converged)


def _approached(problem: Problem, x: Floats, origin: Floats) -> Floats:
    """A start at which the data are possible, if the held values can be reached from `origin` in small steps."""
    held, reached, stride = np.concatenate([problem.held, ~problem.profiled]), origin.copy(), 0.5
    if (envelopes := problem.likelihood.envelopes) is not None:
        reached[envelopes.positions] = x[envelopes.positions]
    if held.all() or (reached == x)[held].all() or problem.evaluate(reached, VALUE).value == math.inf:
        return x
    for _ in range(40):
        trial = problem.evaluate(np.where(held, reached + stride * (x - reached), reached), FISHER)
        if trial.value == math.inf:
            stride /= 2
            continue
        reached, stride = descend(problem, trial, 1e-2).point.x, min(2 * stride, 0.5)
        if problem.evaluate(start := np.where(held, x, reached), VALUE).value < math.inf:
            return start
    return x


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
