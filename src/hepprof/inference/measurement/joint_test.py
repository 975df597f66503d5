"""The p-value of a prediction for several parameters at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers
from hepprof.errors import ZeroLikelihoodError
from hepprof.inference.result import Notice
from hepprof.inference.toys.fits import ToyBatch
from hepprof.inference.toys.source import ToySource, failure_notices, tied_with
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.profile import Profile
from hepprof.model.checks import whole_number

_TOYS, _TOYS_IN_TAIL = 2000, 10


class Outcome(NamedTuple):
    statistic: float
    p_value: float
    toys: int = 0
    notices: Sequence[Notice] = ()


class JointTest:
    """The likelihood ratio of the parameters at `indices`, held at their `predicted` values, against the `best` fit.

    `null` is that conditional fit, or None if the data are impossible there.
    """

    def __init__(self, fitter: Fitter, indices: list[int], predicted: Floats, best: Minimum) -> None:
        self._fitter, self._indices, self._predicted, self._best = fitter, indices, predicted[indices], best
        self.null: Minimum | None
        try:
            self.null = fitter.minimize({i: predicted[i] for i in indices}, [best.x], best) if indices else best
        except ZeroLikelihoodError:
            self.null = None

    @property
    def needs_toys(self) -> bool:
        """Whether the prediction lies on a bound, or events are weighted."""
        fitter, indices = self._fitter, self._indices
        on_bound = (self._predicted == [fitter.lower[indices], fitter.upper[indices]]).any()
        return bool(on_bound or (indices and Profile(fitter, indices[0], self._best).calibration != 1))

    def outcome(self, by_toys: bool, toys: int | None, seed: int, workers: Workers) -> Outcome:
        """Beyond the last few toys, the tail is continued in the shape of the chi-squared distribution."""
        degrees = len(self._indices)
        statistic = math.inf if self.null is None else max(2 * (self.null.nll - self._best.nll), 0.0)
        if not (by_toys and degrees and self.null is not None):
            return Outcome(statistic, float(chdtrc(degrees, statistic)) if degrees else math.nan)
        count, source = (
            whole_number(toys or _TOYS, "toys", 20),
            ToySource(self.null.x, seed, "the prediction", "fitted"),
        )
        batch = ToyBatch(self._fitter, self._indices, source, count, workers)
        q = np.sort(np.repeat(batch.twice_delta(self._predicted[None])[:, 0], batch.copies.astype(int)))
        q, failed = q[~np.isnan(q)], int(np.isnan(q).sum())
        notices, anchor = list(failure_notices(failed, count, batch.error)), min(statistic, q[-_TOYS_IN_TAIL])
        if anchor < tied_with(statistic):
            message = f"the p-value is beyond the reach of {len(q)} toys, so it is approximate"
            notices.append(Notice("extrapolated", message))
        p_value = np.mean(q >= tied_with(anchor)) * chdtrc(degrees, statistic) / chdtrc(degrees, anchor)
        return Outcome(statistic, float(p_value), count, notices)
