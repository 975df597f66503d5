"""The profile of a signal strength in an Asimov set, which needs far less searching than that of data."""

from collections.abc import Sequence

from hepprof.arrays import Floats
from hepprof.errors import FitError
from hepprof.minimize.fitter import Attempt, Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.points import NOISE
from hepprof.minimize.profile.profile import Profile
from hepprof.minimize.search.pool import KEPT
from hepprof.model.parts import Term

_SAME = 2e-3  # in -ln L


class AsimovProfile(Profile):
    """For a fitter whose data are the expectation at `truth`, and a parameter that moves the expectation along a line.

    No fit is better than the truth, unless a term or an envelope's penalty prefers another. So if `is_single` says that
    the search of the real data met only one minimum, there is no global search. And these data have no fluctuations: a
    second valley is another way to hide the signal, which shows the more clearly the further that is from the truth.
    So where the search finds a single minimum, nearer values need only their local fits, if those lie in its valley.
    """

    def __init__(self, fitter: Fitter, index: int, truth: Floats, is_single: bool) -> None:
        likelihood = fitter.likelihood
        has_penalties = likelihood.envelopes is not None or any(isinstance(part, Term) for part in likelihood.parts)
        best = fitter.nearest({}, [truth]).minimum if is_single and not has_penalties else None
        super().__init__(fitter, index, best if best and best.valid else fitter.minimize(near=[truth]))
        self._outermost = {True: self.best, False: self.best}  # above and below the truth, with a single minimum
        # The valleys of templates' variations come and go along the way, and one search serves all values.
        self._has_rivals = likelihood.envelopes is not None or fitter.has_thorough_search or self.best.has_rivals

    def _searched(self, attempts: Sequence[Attempt], thorough: bool) -> list[Minimum | FitError]:
        found: dict[int, Minimum | FitError] = {}
        offsets = [attempt.fix[self.index] - self.estimate for attempt in attempts]
        outer = dict(self._outermost)
        for row in sorted(range(len(attempts)), key=lambda row: -abs(offsets[row])):
            local, side = attempts[row].minimum, offsets[row] > 0
            if self._has_rivals or thorough or local is None or not local.valid:
                continue
            if abs(offsets[row]) <= abs(outer[side].x[self.index] - self.estimate):
                self._has_rivals = not self._continues(outer[side], local)
                if not self._has_rivals:
                    found[row] = outer[side] = local
                continue
            found[row] = lowest = self.fitter.searched([attempts[row]], self.best)[0]
            self._has_rivals = isinstance(lowest, FitError) or lowest.nll < local.nll - NOISE or lowest.has_rivals
            if local.nll < self.best.nll + KEPT:  # further out, a rival could be too far behind to be listed
                outer[side] = self._outermost[side] = local
        if rest := [row for row in range(len(attempts)) if row not in found]:
            again = self.fitter.searched([attempts[row] for row in rest], self.best, thorough)
            found.update(zip(rest, again, strict=True))
        return [found[row] for row in range(len(attempts))]

    def _continues(self, outer: Minimum, inner: Minimum) -> bool:
        """Whether the way back from a minimum leads to a nearer one. On the way out, local fits may change valleys."""
        fix = {self.index: float(inner.x[self.index])}
        back = self._rough(outer.x, fix) or self.fitter.nearest(fix, [outer.x], outer).minimum
        return back is not None and abs(back.nll - inner.nll) < _SAME
