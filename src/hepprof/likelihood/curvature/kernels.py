"""Compiled loops over the panels of a `BlockPattern`. The first three arguments are its `tables`."""

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.jit import helper, kernel

_ELSEWHERE, _ABSENT = -1, -2


@helper
def _locate(
    members: Indices, groups: Indices, homes: Indices, index: int, others: Indices, columns: Indices, places: Indices
) -> None:
    """Where the entries (index, other) are stored; elsewhere if that is in the other's panel.

    `columns` is scratch with one number for each parameter, and a last one for the group that they describe.
    """
    group = homes[index, 0]
    own, start, width, offset = groups[group, 0], groups[group, 1], groups[group, 2], groups[group, 3]
    if width > own and columns[-1] != group:
        columns[-1] = group
        for column in range(own, width):
            columns[members[start + column]] = column
    row = offset + homes[index, 1] * width
    for k in range(len(others)):
        other = np.uint64(others[k])
        if homes[other, 0] == group:
            places[k] = row + homes[other, 1]
        elif homes[other, 0] < group:
            places[k] = _ELSEWHERE
        else:
            column = columns[other]  # left over from anything, unless the front has this parameter
            places[k] = row + column if own <= column < width and members[start + column] == others[k] else _ABSENT


@kernel
def scatter(members: Indices, groups: Indices, homes: Indices, values: Floats, block: Floats, indices: Indices) -> bool:
    """Add a flat block to the panels. False if it has an entry for which there is no place."""
    columns, places = np.empty(len(homes) + 1, np.intp), np.empty(len(indices), np.intp)
    columns[-1] = -1
    for i in range(len(indices)):
        _locate(members, groups, homes, indices[i], indices, columns, places)
        for k in range(len(indices)):
            if places[k] >= 0:
                values[np.uint64(places[k])] += block[np.uint64(i * len(indices) + k)]
            elif places[k] == _ABSENT:
                return False
    return True


@kernel
def gather(members: Indices, groups: Indices, homes: Indices, values: Floats, indices: Indices, block: Floats) -> None:
    """Copy the stored entries among some parameters into a block."""
    columns, places = np.empty(len(homes) + 1, np.intp), np.empty(len(indices), np.intp)
    columns[-1] = -1
    for i in range(len(indices)):
        _locate(members, groups, homes, indices[i], indices, columns, places)
        for k in range(len(indices)):
            if places[k] >= 0:
                block[i, k] = block[k, i] = values[places[k]]


@kernel
def multiply(
    members: Indices, groups: Indices, homes: Indices, values: Floats, vector: Floats, product: Floats
) -> None:
    """Add the symmetric matrix times a vector to `product`."""
    for group in range(len(groups)):
        own, start, width, offset = groups[group, 0], groups[group, 1], groups[group, 2], groups[group, 3]
        front = members[start : start + width]
        for i in range(own):
            row, total, factor = values[offset + i * width : offset + (i + 1) * width], 0.0, vector[front[i]]
            for k in range(width):
                total += row[k] * vector[np.uint64(front[k])]
            product[front[i]] += total
            for k in range(own, width):
                product[np.uint64(front[k])] += row[k] * factor


@kernel
def forward(members: Indices, groups: Indices, homes: Indices, values: Floats, vector: Floats) -> None:
    """Forward substitution with a `BlockFactor`, in place: from a gradient to whitened coordinates."""
    given, change = np.empty(len(homes)), np.empty(len(homes))
    for group in range(len(groups)):
        own, start, width, offset = groups[group, 0], groups[group, 1], groups[group, 2], groups[group, 3]
        for k in range(width):
            given[k], change[k] = vector[members[start + k]], 0.0
        for i in range(own):
            row, total = values[offset + i * width : offset + (i + 1) * width], 0.0
            for k in range(own):
                total += row[k] * given[k]
            vector[members[start + i]] = total
            for k in range(width - own):
                change[k] += row[np.uint64(own + k)] * total
        for k in range(width - own):
            vector[members[start + own + k]] -= change[k]


@kernel
def backward(members: Indices, groups: Indices, homes: Indices, values: Floats, vector: Floats) -> None:
    """Back substitution with a `BlockFactor`, in place: from whitened coordinates to a step."""
    later, step = np.empty(len(homes)), np.empty(len(homes))
    for group in range(len(groups) - 1, -1, -1):
        own, start, width, offset = groups[group, 0], groups[group, 1], groups[group, 2], groups[group, 3]
        for k in range(width - own):
            later[k] = vector[members[start + own + k]]
        for k in range(own):
            step[k] = 0.0
        for i in range(own):
            row, total = values[offset + i * width : offset + (i + 1) * width], vector[members[start + i]]
            for k in range(width - own):
                total -= row[np.uint64(own + k)] * later[k]
            for k in range(own):
                step[k] += row[k] * total
        for k in range(own):
            vector[members[start + k]] = step[k]
