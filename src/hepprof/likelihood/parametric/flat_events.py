"""Unbinned toys in one array. Each has a header, then a column for each observable by name, then the weights."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.likelihood.datasets import FlatBatch
from hepprof.likelihood.parametric.rows import HEADER
from hepprof.model.parametric.events import Events


def unflattened(names: list[str], weight: float | None, flat: Floats) -> Events:
    *columns, weights = flat[HEADER:].reshape(len(names) + 1, -1)
    is_weighted = weight is not None and len(weights) > 0
    return Events(dict(zip(names, columns, strict=True)), *((weights, weight) if is_weighted else ()))


def packed(header: Any, sizes: Indices, names: list[str], columns: Mapping[str, Any]) -> tuple[Floats, Any, Any]:
    """The numbers, starts and lengths of flat toys, from columns that run through all of them."""
    lengths = HEADER + len(names) * sizes
    starts, numbers = lengths.cumsum() - lengths, np.empty(lengths.sum())
    (numbers[starts], numbers[starts + 1]), (first, step) = header, event_places(starts, sizes)
    for index, name in enumerate(names if columns else ()):
        numbers[first + index * step] = columns[name]
    return numbers, starts, lengths


def event_places(starts: Indices, sizes: Indices) -> tuple[Indices, Indices]:
    """Where each event is in the first column of flat toys, and how far on in the next."""
    return np.arange(sizes.sum()) + (starts + HEADER - (sizes.cumsum() - sizes)).repeat(sizes), sizes.repeat(sizes)


def thinned_toys(toys: FlatBatch, names: list[str], size: int, seed: int) -> tuple[FlatBatch, Indices]:
    """As `Events.thinned`, for toys without weights that are cut to at least `size` events; and the step of each."""
    counts = (toys.sizes - HEADER) // (len(names) + 1)
    sizes = counts // (steps := np.maximum(counts // size, 1))
    rows = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
    shares = np.random.default_rng(seed).random(sizes.max(initial=0))
    step = steps.repeat(sizes)
    first = (toys.starts + HEADER).repeat(sizes) + rows * step + (shares[rows] * step).astype(np.intp)
    columns = {name: toys.numbers[first + index * counts.repeat(sizes)] for index, name in enumerate(names)}
    columns[""] = (counts / np.maximum(sizes, 1)).repeat(sizes)
    header = toys.numbers[[toys.starts, toys.starts + 1]]
    return FlatBatch(*packed(header, sizes, list(columns), columns), partial(_standing_for_more, names)), steps


def _standing_for_more(names: list[str], flat: Floats) -> Events:
    *columns, weights = flat[HEADER:].reshape(len(names) + 1, -1)
    return Events(dict(zip(names, columns, strict=True)), weights)
