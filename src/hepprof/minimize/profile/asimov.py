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


class AsimovProfile(Profile):
    """For a fitter whose data are the expectation at `truth`, and a parameter that moves the expectation along a line.

    No fit is better than the truth, unless a term or an envelope's penalty prefers another. So if `is_single` says that
    the search of the real data met only one minimum, there is no global search. And these data have no fluctuations: a
    second valley is another way to hide the signal, which shows the more clearly the further that is from the truth.
    So where the search finds a single minimum, nearer values need only their local fits.
    """

    def __init__(self, fitter: Fitter, index: int, truth: Floats, is_single: bool) -> None:
        likelihood = fitter.likelihood
        has_penalties = likelihood.envelopes is not None or any(isinstance(part, Term) for part in likelihood.parts)
        best = fitter.nearest({}, [truth]).minimum if is_single and not has_penalties else None
        super().__init__(fitter, index, best if best and best.valid else fitter.minimize(near=[truth]))
        self._settled = self.estimate, self.estimate  # the values between these have a single minimum
        self._has_rivals = likelihood.envelopes is not None or self.best.has_rivals

    def _searched(self, attempts: Sequence[Attempt], thorough: bool) -> list[Minimum | FitError]:
        guide, values = self.best, [attempt.fix[self.index] for attempt in attempts]
        found: dict[int, Minimum | FitError] = {}
        for row in sorted(range(len(values)), key=lambda row: -abs(values[row] - self.estimate)):
            (low, high), local = self._settled, attempts[row].minimum
            if self._has_rivals or thorough or local is None or not local.valid:
                continue
            if low <= values[row] <= high:
                found[row] = local
                continue
            found[row] = lowest = self.fitter.searched([attempts[row]], guide)[0]
            self._has_rivals = isinstance(lowest, FitError) or lowest.nll < local.nll - NOISE or lowest.has_rivals
            if local.nll < self.best.nll + KEPT:  # further out, a rival could be too far behind to be listed
                self._settled = min(low, values[row]), max(high, values[row])
        if rest := [row for row in range(len(values)) if row not in found]:
            found.update(zip(rest, self.fitter.searched([attempts[row] for row in rest], guide, thorough), strict=True))
        return [found[row] for row in range(len(values))]
