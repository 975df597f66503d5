"""Which entries of a sparse curvature are stored, and the order in which its parameters are eliminated.

Parameters are eliminated in groups (supernodes): first each channel's own, then those that an analysis's channels
share, and so on. A group's *front* is its own parameters, followed by the later ones that they are coupled to. The
last group, the *root*, has what is shared too widely to gain from this.
"""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices

# From this many outer parameters on, a Hessian costs as much as many gradients, and blocks may pay.
LARGE: Final = 256
# Blocks are used if they store less than this share of the dense matrix.
_MAX_FILL = 0.3
# A parameter that is coupled to more than this share of those left goes into the root.
_ROOT_SHARE = 0.6
# Successive groups are merged, for larger matrix products, while the front grows by less than this factor.
_PADDING = 1.3


@dataclass(frozen=True, eq=False)
class BlockPattern:
    """Group g has the front `members[starts[g]:starts[g + 1]]`, of which the first `own[g]` are its own.

    A matrix stores one panel for each group: the rows of its own parameters, over the columns of its front.
    """

    members: Indices
    starts: Indices
    own: Indices

    def __post_init__(self) -> None:
        """Compiled loops trust these indices, and a saved covariance supplies them."""
        if not (
            all(array.dtype == np.intp and array.ndim == 1 for array in (self.members, self.starts, self.own))
            and len(self.starts) == len(self.own) + 1
            and (self.starts[0], self.starts[-1]) == (0, len(self.members))
            and ((self.own >= 0) & (self.own <= np.diff(self.starts)) & (np.diff(self.starts) <= self.size)).all()
            and ((self.members >= 0) & (self.members < self.size)).all()
            and (self.tables[2] >= 0).all()
        ):
            raise ValueError("the blocks of a matrix do not fit together")

    @cached_property
    def size(self) -> int:
        return int(self.own.sum())

    @property
    def entries(self) -> int:
        return int(self._offsets[-1])

    @cached_property
    def tables(self) -> tuple[Indices, Indices, Indices]:
        """For the kernels: the members; each group's (own, start, width, offset); each parameter's (group, row)."""
        groups = np.column_stack([self.own, self.starts[:-1], np.diff(self.starts), self._offsets[:-1]])
        group = np.repeat(np.arange(len(self.own)), self.own)
        row = np.arange(self.size) - (np.cumsum(self.own) - self.own)[group]
        homes = np.full((self.size, 2), -1, dtype=np.intp)
        homes[self.members[self.starts[group] + row]] = np.column_stack([group, row])
        return self.members, groups, homes

    @cached_property
    def diagonal(self) -> Indices:
        """Where each parameter's diagonal entry is stored."""
        _, groups, homes = self.tables
        places: Indices = groups[homes[:, 0], 3] + homes[:, 1] * (groups[homes[:, 0], 2] + 1)
        return places

    def front(self, group: int) -> tuple[Indices, Indices]:
        """A group's own parameters, and the later ones that they are coupled to."""
        members, own = self.members[self.starts[group] : self.starts[group + 1]], self.own[group]
        return members[:own], members[own:]

    def panel(self, values: Floats, group: int) -> Floats:
        """A view of a group's rows in the stored entries."""
        return values[self._offsets[group] : self._offsets[group + 1]].reshape(self.own[group], -1)

    def places_of(self, index: int) -> Indices:
        """Where the entries of a parameter's row and column are stored."""
        _, groups, homes = self.tables
        (home, row), at = homes[index], np.flatnonzero(self.members == index)
        places = [groups[home, 3] + row * groups[home, 2] + np.arange(groups[home, 2])]
        for member, (own, start, width, offset) in zip(
            at, groups[np.searchsorted(self.starts, at, side="right") - 1], strict=True
        ):
            places.append(offset + member - start + width * np.arange(own))
        return np.concatenate(places)

    @cached_property
    def _offsets(self) -> Indices:
        return np.concatenate([[0], np.cumsum(self.own * np.diff(self.starts))])


def block_pattern(size: int, blocks: Iterable[Indices]) -> BlockPattern | None:
    """The pattern for a curvature that is a sum of blocks and a diagonal; None if a dense matrix serves better.

    Args:
        size: The number of outer parameters.
        blocks: The sets of parameters that some term couples. Positions from `size` on are ignored. They are
            not read for a small model.
    """
    if size < LARGE:
        return None
    blocks = [block[block < size] for block in blocks]
    if max(map(len, blocks), default=0) ** 2 >= 2 * _MAX_FILL * size**2:
        return None
    pattern = elimination_pattern(size, blocks)
    return pattern if pattern.entries < _MAX_FILL * size**2 else None


class _Group(NamedTuple):
    own: list[int]
    later: set[int]
    first_width: int  # of its front, before any merging


def elimination_pattern(size: int, blocks: Sequence[Indices]) -> BlockPattern:
    """Minimum-degree ordering: always eliminate the parameter that is coupled to the fewest others."""
    cliques = [set(block.tolist()) for block in blocks]
    cliques_of: list[set[int]] = [set() for _ in range(size)]
    for number, clique in enumerate(cliques):
        for index in clique:
            cliques_of[index].add(number)
    # The keys are estimates, which are checked when they come up.
    queue = [(sum(len(cliques[number]) for number in numbers), index) for index, numbers in enumerate(cliques_of)]
    heapq.heapify(queue)
    groups: dict[int, _Group] = {}  # by the clique that its elimination leaves
    left = set(range(size))
    while queue:
        estimate, index = heapq.heappop(queue)
        if index not in left:
            continue
        front, absorbed = {index}, set(cliques_of[index])
        for number in absorbed:
            front |= cliques[number]
            if len(front) > _ROOT_SHARE * len(left):
                break
        else:
            if len(front) > max(estimate, 1):
                heapq.heappush(queue, (len(front), index))
                continue
            for member in front:
                cliques_of[member] -= absorbed
            own = sorted(member for member in front if not cliques_of[member])
            later = front.difference(own)
            left.difference_update(own)
            for member in later:
                cliques_of[member].add(len(cliques))
            groups[len(cliques)] = _merged(_Group(own, later, len(front)), groups, absorbed)
            cliques.append(later)
    ordered = [*groups.values(), _Group(sorted(left), set(), len(left))]
    fronts = [[*group.own, *sorted(group.later)] for group in ordered]
    return BlockPattern(
        np.array([index for front in fronts for index in front], dtype=np.intp),
        np.cumsum([0, *map(len, fronts)]),
        np.array([len(group.own) for group in ordered]),
    )


def _merged(group: _Group, earlier: dict[int, _Group], absorbed: set[int]) -> _Group:
    """The group together with one that it follows from, if that stores few more zeros. That one leaves `earlier`."""
    for number in sorted(absorbed & earlier.keys(), reverse=True):
        child = earlier[number]
        if len(child.own) + group.first_width <= _PADDING * child.first_width:
            del earlier[number]
            return _Group(child.own + group.own, group.later, child.first_width)
    return group
