"""Pseudo-experiments, drawn in blocks that each have a random stream of their own."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.batch.tasks import Workers
from hepprof.errors import FitError, check_choice
from hepprof.inference.result import Notice
from hepprof.likelihood.datasets import Dataset, Datasets, FlatBatch
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.model.checks import whole_number

Nuisances = Literal["fitted", "prior"]
CHUNK = 32  # the fewest toys in a task
# A block has a power of two of toys: at most this many, with at most this many numbers in their data and Hessians.
_LARGEST_BLOCK, _NUMBERS_IN_BLOCK = 256, 2**17
_BLOCKS_KEPT = 64  # of the largest, whose toys are small
_LEAST_TASKS, _BLOCKS_IN_TASK = 8, 4
_MOST_FAILURES = 0.05
# Statistics this close are the same outcome of discrete data, seen through the tolerance of the fits.
_TIE = 1e-5


@dataclass(frozen=True)
class ToySettings:
    """`toys` is the number for each hypothesis, or None for the method's own choice."""

    toys: int | None
    seed: int
    nuisances: Nuisances
    workers: Workers

    def __post_init__(self) -> None:
        if self.toys is not None:
            whole_number(self.toys, "toys", least=20)
        whole_number(self.seed, "seed")
        check_choice("value of nuisances", self.nuisances, get_args(Nuisances))


@dataclass(frozen=True, eq=False)
class ToySource:
    """Toys at the parameters `x`. Toy i depends only on the model and on (`x`, `seed`, `hypothesis`, i).

    The auxiliary measurements fluctuate with the data. With `nuisances="prior"` they stay as observed, and
    each toy draws the constrained parameters from their constraints instead.
    """

    x: Floats
    seed: int
    hypothesis: str
    nuisances: Nuisances = "fitted"

    def draw(self, fitter: Fitter, indices: Sequence[int] | Indices) -> Datasets:
        """The toys with these numbers, for the fitter's likelihood."""
        return self._blocks(fitter.likelihood, fitter.held).toys(np.asarray(indices, np.intp))

    def task_size(self, fitter: Fitter, count: int = 0) -> int:
        """How many of `count` toys make a task: whole blocks, and enough to outweigh the Python around them."""
        least = max(self._blocks(fitter.likelihood, fitter.held).size, CHUNK)
        return least * min(max(count // (_LEAST_TASKS * least), 1), _BLOCKS_IN_TASK)

    def datasets(self, likelihood: Likelihood, indices: Sequence[int], held: Mask) -> Iterator[Dataset]:
        """The same toys, one at a time."""
        blocks = self._blocks(likelihood, held)
        return (blocks.block(index // blocks.size)[index % blocks.size] for index in indices)

    def fitters(self, fitter: Fitter, indices: Sequence[int]) -> Iterator[Fitter]:
        """A fitter for each toy, which starts at the truth."""
        return (self.fitter_of(fitter, toy) for toy in self.datasets(fitter.likelihood, indices, fitter.held))

    def fitter_of(self, fitter: Fitter, toy: Dataset) -> Fitter:
        return fitter.with_data(toy, f"a toy of {self.hypothesis}", self.x)

    def __reduce__(self) -> tuple[Any, ...]:
        return ToySource, (self.x, self.seed, self.hypothesis, self.nuisances)

    @cached_property
    def _known(self) -> dict[tuple[Likelihood, bytes], "_Blocks"]:
        return {}

    def _blocks(self, likelihood: Likelihood, held: Mask) -> "_Blocks":
        if (key := (likelihood, held.tobytes() * (self.nuisances == "prior"))) not in self._known:
            self._known[key] = _Blocks(self, likelihood, held)
        return self._known[key]


class _Blocks:
    """The toys of one source for one likelihood. The latest blocks are kept, since toys are fitted several times."""

    def __init__(self, source: ToySource, likelihood: Likelihood, held: Mask) -> None:
        key = hashlib.blake2b(f"{source.seed} {source.hypothesis}".encode(), digest_size=16).digest()
        self._key, self._kept = np.frombuffer(key, dtype="<u8"), dict[int, Datasets]()
        is_prior = source.nuisances == "prior"
        self._draw = likelihood.prior_sampler(source.x, held) if is_prior else likelihood.batch_sampler(source.x)
        numbers = len(source.x) + likelihood.outer**2 + sum(part.toy_size(source.x) for part in likelihood.evaluators)
        self.size = min(1 << max((_NUMBERS_IN_BLOCK // max(numbers, 1)).bit_length() - 1, 0), _LARGEST_BLOCK)
        self._most = _BLOCKS_KEPT if self.size == _LARGEST_BLOCK else _BLOCKS_IN_TASK

    def block(self, number: int) -> Datasets:
        if (found := self._kept.get(number)) is None:
            stream = np.random.Philox(counter=[0, 0, 0, number], key=self._key)  # 2**192 numbers apart
            found = self._draw(np.random.Generator(stream), self.size)
            self._kept = (self._kept if len(self._kept) < self._most else {}) | {number: found}
        return found

    def toys(self, indices: Indices) -> Datasets:
        numbers, places = np.unique(indices // self.size, return_inverse=True)
        blocks = [self.block(number) for number in numbers.tolist()]
        whole = blocks[0] if len(blocks) == 1 else Datasets.joined(blocks)
        return whole.take(places * self.size + indices % self.size)


def distinct_toys(source: ToySource, fitter: Fitter, count: int) -> tuple[Indices, Floats]:
    """The number of the first toy of each distinct outcome, and how often it occurs; all, if the first never repeat."""
    for size in (min(source.task_size(fitter), 64, count), count):
        toys = source.draw(fitter, np.arange(size))
        if not all(isinstance(part, FlatBatch) and part.sizes.min() == part.sizes.max() for part in toys.parts):
            break
        columns = [part.numbers[part.starts[:, None] + np.arange(part.sizes[0])] for part in toys.parts]
        rows = np.hstack([toys.centres, *columns])
        _, first, copies = np.unique(rows.view(f"V{rows.strides[0]}"), return_index=True, return_counts=True)
        if len(first) == size:
            break
        if size == count:
            return np.sort(first), copies[first.argsort()].astype(np.float64)
    return np.arange(count), np.ones(count)


def fit_toy(fitter: Fitter) -> Minimum:
    """The global fit of a toy, from the truth or else from the model's own start."""
    try:
        return fitter.minimize()
    except FitError:
        return fitter.minimize(near=[fitter.likelihood.start])


def chunks(count: int, size: int = CHUNK) -> list[range]:
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


def toy_p_value(toys: Floats, observed: Floats | float) -> tuple[Floats, Floats]:
    """The p-value and its MC error, along the first axis. The data count as a toy, so that it is never too small."""
    p_value = (1 + np.count_nonzero(toys >= tied_with(observed), axis=0)) / (1 + len(toys))
    return p_value, np.sqrt(p_value * (1 - p_value) / len(toys))


def tied_with(q: Floats | float) -> Floats | float:
    """The least statistic that counts as reaching `q`."""
    return q * (1 - _TIE) - _TIE


def failure_notices(failed: int, total: int, example: str) -> tuple[Notice, ...]:
    """Says how many toys were lost, or raises if they are too many to leave out."""
    message = f"{failed} of {total} toys failed, and are left out; for example, {example}"
    if failed > _MOST_FAILURES * total:
        raise FitError(f"too many toys failed: {failed} of {total}; for example, {example}")
    return (Notice("failed_toys", message),) if failed else ()
