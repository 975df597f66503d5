"""Outcomes of the whole experiment: one, or a batch of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats


class Dataset(NamedTuple):
    """One outcome of the whole experiment: each evaluator's data, and the auxiliary measurements."""

    parts: tuple[Any, ...]
    centres: Floats
    is_random: bool = False


@dataclass(frozen=True, eq=False)
class Datasets:
    """Many outcomes. `parts` has a sequence of data for each evaluator, and `centres` a row for each outcome."""

    parts: tuple[Any, ...]
    centres: Floats

    @classmethod
    def of(cls, datasets: Sequence[Dataset]) -> "Datasets":
        parts = zip(*(dataset.parts for dataset in datasets), strict=True)
        return cls(tuple(parts), np.array([dataset.centres for dataset in datasets]))

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, index: int) -> Dataset:
        return Dataset(tuple([part[index] for part in self.parts]), self.centres[index])
