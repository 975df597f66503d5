"""Pseudo-experiments, each with a random stream of its own."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.errors import FitError, ModelError
from hepprof.inference.result import Notice
from hepprof.likelihood.likelihood import Dataset, Likelihood
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum

Nuisances = Literal["fitted", "prior"]
CHUNK = 25  # toys per task
_MOST_FAILURES = 0.05


@dataclass(frozen=True, eq=False)
class ToySource:
    """Toys at the parameters `x`. Toy i depends only on (`seed`, `hypothesis`, i).

    The auxiliary measurements fluctuate with the data. With `nuisances="prior"` they stay as observed, and
    each toy draws the constrained parameters from their constraints instead.
    """

    x: Floats
    seed: int
    hypothesis: str
    nuisances: Nuisances = "fitted"

    def datasets(self, likelihood: Likelihood, indices: Iterable[int], held: Mask) -> Iterator[Dataset]:
        if likelihood.is_weighted:
            raise ModelError("toys cannot be drawn for weighted events; the asymptotic methods allow for weights")
        key = hashlib.blake2b(f"{self.seed} {self.hypothesis}".encode(), digest_size=16).digest()
        stream = np.random.Philox(key=np.frombuffer(key, dtype="<u8"))
        random, fresh = np.random.Generator(stream), stream.state
        draw = likelihood.sampler(self.x) if self.nuisances == "fitted" else likelihood.prior_sampler(self.x, held)
        for index in indices:
            fresh["state"]["counter"][3] = index  # 2**192 numbers apart
            stream.state = fresh
            yield draw(random)

    def fitters(self, fitter: Fitter, indices: Iterable[int]) -> Iterator[Fitter]:
        """A fitter for each toy, which starts at the truth."""
        for dataset in self.datasets(fitter.likelihood, indices, fitter.held):
            yield fitter.with_data(dataset, f"a toy of {self.hypothesis}", self.x)


def fit_toy(fitter: Fitter) -> Minimum:
    """The global fit of a toy, from the truth or else from the model's own start."""
    try:
        return fitter.minimize()
    except FitError:
        return fitter.minimize(near=[fitter.likelihood.start])


def chunks(count: int, size: int = CHUNK) -> list[range]:
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


def failure_notices(failed: int, total: int, example: str) -> tuple[Notice, ...]:
    """Says how many toys were lost, or raises if they are too many to leave out."""
    message = f"{failed} of {total} toys failed, and are left out; for example, {example}"
    if failed > _MOST_FAILURES * total:
        raise FitError(f"too many toys failed: {failed} of {total}; for example, {example}")
    return (Notice("failed_toys", message),) if failed else ()
