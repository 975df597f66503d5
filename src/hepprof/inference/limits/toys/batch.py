"""The toys of one source, kept with their fits."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.batch.tasks import Workers
from hepprof.errors import FitError, ZeroLikelihoodError
from hepprof.inference.toys.source import ToySource, fit_toy
from hepprof.minimize.fitter import Fitter


class ToyBatch:
    """Identical toys are fitted once, and `copies` has their number. `estimates` is NaN where a fit failed."""

    def __init__(self, fitter: Fitter, indices: Sequence[int], source: ToySource, count: int, workers: Workers) -> None:
        self._indices, self.error = list(indices), ""
        distinct: dict[object, list[Fitter]] = {}
        for number, toy in enumerate(source.fitters(fitter, range(count))):
            data = toy.likelihood.data
            is_binned = all(isinstance(part, np.ndarray) for part in data.parts)
            key = (data.centres.tobytes(), *(part.tobytes() for part in data.parts)) if is_binned else number
            distinct.setdefault(key, []).append(toy)
        self._toys = [toys[0] for toys in distinct.values()]
        self.copies = np.array([len(toys) for toys in distinct.values()], dtype=float)
        self._x, self._nll = np.full((len(self._toys), len(fitter.start)), np.nan), np.full(len(self._toys), np.nan)
        for row, toy in enumerate(self._toys):
            try:
                best = fit_toy(toy)
                self._x[row], self._nll[row] = best.x, best.nll
            except FitError as failure:
                self.error = str(failure)
        self.estimates = self._x[:, self._indices]

    def twice_delta(self, values: Floats, wanted: Mask | None = None) -> Floats:
        table = np.where(np.ones((len(self._toys), len(values))) if wanted is None else wanted, np.nan, 0.0)
        for row, column in zip(*(np.isnan(table) & np.isfinite(self._nll)[:, None]).nonzero(), strict=True):
            with suppress(FitError):
                try:
                    fit = self._toys[row].minimize(
                        dict(zip(self._indices, values[column], strict=True)), [self._x[row]]
                    )
                    table[row, column] = 2 * max(fit.nll - self._nll[row], 0.0)
                except ZeroLikelihoodError:
                    table[row, column] = np.inf
        return table

    def log_densities(self, points: Floats) -> Floats:
        return np.array([[toy.likelihood.log_density(x) for x in points] for toy in self._toys])
