"""Outcomes of the whole experiment: one, or a batch of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.packing import address_of
from hepprof.likelihood.evaluation import Evaluator


class Dataset(NamedTuple):
    """One outcome of the whole experiment: each evaluator's data, and the auxiliary measurements."""

    parts: tuple[Any, ...]
    centres: Floats


@dataclass(frozen=True, eq=False)
class FlatBatch:
    """One evaluator's data of many outcomes, each as its entry reads it: `sizes[i]` numbers from `starts[i]`."""

    numbers: Floats
    starts: Indices
    sizes: Indices
    unflatten: Callable[[Floats], Any] = np.asarray

    @classmethod
    def of_rows(cls, rows: Floats, unflatten: Callable[[Floats], Any] = np.asarray) -> "FlatBatch":
        count, size = rows.shape
        return cls(np.ascontiguousarray(rows, float).ravel(), np.arange(count) * size, np.full(count, size), unflatten)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> Any:
        return self.unflatten(self.numbers[self.starts[index] : self.starts[index] + self.sizes[index]])


class Datasets:
    """Many outcomes. `centres` has a row for each; a part is a `FlatBatch`, an array of rows, or a list of data."""

    def __init__(self, parts: Sequence[Any], centres: Floats) -> None:
        self.parts = tuple(FlatBatch.of_rows(part) if isinstance(part, np.ndarray) else part for part in parts)
        self.centres = np.ascontiguousarray(centres, float)
        self._flat: list[tuple[Any, Indices, list[Any]]] = []  # threads may each add one, and each must stay valid

    @classmethod
    def of(cls, datasets: Sequence[Dataset]) -> "Datasets":
        parts = zip(*(dataset.parts for dataset in datasets), strict=True)
        return cls(list(parts), np.array([dataset.centres for dataset in datasets]))

    @classmethod
    def joined(cls, batches: Sequence["Datasets"]) -> "Datasets":
        """One after the other."""
        parts = [joined_part(pieces) for pieces in zip(*(batch.parts for batch in batches), strict=True)]
        return cls(parts, np.concatenate([batch.centres for batch in batches]))

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, index: int) -> Dataset:
        return Dataset(tuple([part[index] for part in self.parts]), self.centres[index])

    def __reduce__(self) -> tuple[Any, ...]:
        return Datasets, (self.parts, self.centres)  # addresses mean nothing in another process

    def take(self, indices: Indices) -> "Datasets":
        """Some of the outcomes; their data are not copied."""
        parts = [
            FlatBatch(part.numbers, part.starts[indices], part.sizes[indices], part.unflatten)
            if isinstance(part, FlatBatch)
            else [part[index] for index in indices]
            for part in self.parts
        ]
        return Datasets(parts, self.centres[indices])

    def spans(self, evaluators: Sequence[Evaluator]) -> Indices:
        """For each outcome, the address and the size of each evaluator's flat data."""
        if not (known := [spans for own, spans, _ in self._flat if own is evaluators]):
            spans, kept = np.empty((len(self), len(self.parts), 2), np.intp), []
            for index, (evaluator, part) in enumerate(zip(evaluators, self.parts, strict=True)):
                if isinstance(part, FlatBatch):
                    kept.append(part := evaluator.with_terms(part))
                    spans[:, index, 0], spans[:, index, 1] = address_of(part.numbers) + 8 * part.starts, part.sizes
                else:
                    kept.append(flat := [evaluator.flat(data) for data in part])
                    spans[:, index] = [(address_of(numbers), len(numbers)) for numbers in flat]
            known = [spans.reshape(len(self), 2 * len(self.parts))]
            self._flat.append((evaluators, known[0], kept))
        return known[0]


def joined_part(pieces: Sequence[Any]) -> Any:
    if not isinstance(pieces[0], FlatBatch):
        return [data for piece in pieces for data in piece]
    offsets = np.cumsum([0, *(len(piece.numbers) for piece in pieces)])
    starts = np.concatenate([piece.starts + offset for piece, offset in zip(pieces, offsets, strict=False)])
    numbers, sizes = np.concatenate([p.numbers for p in pieces]), np.concatenate([p.sizes for p in pieces])
    return FlatBatch(numbers, starts, sizes, pieces[0].unflatten)
