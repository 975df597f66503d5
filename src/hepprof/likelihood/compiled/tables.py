"""The tables that a compiled pass reads, from the entries of a likelihood's evaluators."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.linked import scalar_routine
from hepprof.formula.compile.packing import Packed, pack
from hepprof.formula.nodes import Formula, Symbol
from hepprof.likelihood.compiled.passes import (
    BARRIER,
    BLOCK,
    DERIVATIVE,
    INPUT,
    REQUEST,
    REQUESTER,
    SOFTNESS,
    Pass,
    run_pass,
)
from hepprof.likelihood.constraints import Constraints, add_constraints
from hepprof.likelihood.entry import Entry
from hepprof.likelihood.evaluation import FISHER, GRADIENT, Evaluation

T = TypeVar("T")


class CompiledLikelihood:
    """For the `entries` of each evaluator. `penalties` has a row for each envelope's choice, which is at `choices`."""

    def __init__(
        self,
        entries: Sequence[Sequence[Entry]],
        position: Mapping[str, int],
        constraints: Constraints,
        choices: Indices,
        penalties: Floats,
    ) -> None:
        self._entries = [one for own in entries for one in own]
        self._position, self._constraints, self._parts = position, constraints, len(entries)
        self._memory = [0.0] * len(position) + [1.0]  # the parameters, and the slope of a bare one
        self._owners: list[Any] = []  # of what the addresses point to
        self._local = threading.local()
        self._inputs, self._slopes, self._pairs = (list[tuple[int, ...]]() for _ in range(3))
        blocks, indices = [], list[int]()
        for part, one in ((part, one) for part, own in enumerate(entries) for one in own):
            runs: tuple[list[Any], ...] = self._inputs, indices, self._slopes, self._pairs
            starts, function, tables = [len(run) for run in runs], 0, 0
            if one.function is not None and all(map(self._add_input, range(len(one.inputs)), one.inputs)):
                self._owners.append(packed := pack(one.tables))
                function, tables = one.function.address, packed.address
            indices += [number for choice in one.choices for number in choice]
            spans = [number for start, run in zip(starts, runs, strict=True) for number in (start, len(run) - start)]
            blocks.append((function, tables, part, one.exact, *spans))
        self.is_usable = all(block[0] or one.choices for block, one in zip(blocks, self._entries, strict=True))
        self._tables = (
            np.array(blocks, BLOCK), np.array(self._inputs, INPUT), np.array(self._slopes, DERIVATIVE),
            np.array(self._pairs, DERIVATIVE), np.array(indices, np.intp),
            add_constraints.address, constraints.packed.address, choices, penalties,
        )  # fmt: skip

    def _add_input(self, number: int, formula: Formula) -> bool:
        """False if the formula needs Python."""
        if isinstance(formula, Symbol):
            self._inputs.append((0, 0, 0, 0, 0, place := self._position[formula.name]))
            self._slopes.append((number, place, 0, len(self._position)))
            return True
        if (found := scalar_routine(formula)) is None:
            return False
        routine, names, numbers, pairs = found
        places, out = [self._position[name] for name in names], len(self._memory) + len(names) + len(numbers)
        self._owners.append(routine)
        self._inputs.append((*routine[:2], len(self._slopes), len(names), len(self._memory), out))
        self._slopes += [(number, place, 0, k) for k, place in enumerate(places, out + 1)]
        self._pairs += [(number, places[i], places[j], k) for k, (i, j) in enumerate(pairs, out + 1 + len(names))]
        self._memory += [*[0.0] * len(names), *numbers, *[0.0] * (1 + len(names) + len(pairs))]
        return True

    def own(self, build: Callable[..., T], *arguments: Any) -> T:
        """What `build` makes of this, once for each thread: working space."""
        known: dict[Any, T] = vars(self._local)
        if build not in known:
            known[build] = build(self, *arguments)
        return known[build]

    def workspace(self) -> Packed:
        """A new `Pass`."""
        size, outer = len(self._position), len(self._constraints.precision)
        scratch = max(((2 + len(one.inputs)) * len(one.inputs) + one.scratch for one in self._entries), default=0)
        memory = np.array(self._memory)
        read = memory[:size], np.zeros(size - outer, bool), np.zeros(size), np.zeros(2 * self._parts, np.intp)
        written = np.zeros(4), np.zeros(size), np.zeros((outer, outer)), np.zeros(outer), memory
        return pack(Pass(*self._tables, *read, *written, np.zeros(scratch)))

    def serve(self, state: Floats) -> bool:
        """Close the request that ended a pass. False if the pass is one for Python."""
        request, state[REQUEST] = int(state[REQUEST]), 0.0
        block = int(state[REQUESTER])
        if request > 0 and (supply := self._entries[block].supply) and supply(request):
            return True
        self._tables[0][block]["function"] = 0
        self.is_usable &= bool(self._entries[block].choices)
        return False

    def add(self, total: Evaluation, spans: Indices) -> bool:
        """Fill in a new evaluation, unless it is one for Python."""
        work = self.own(CompiledLikelihood.workspace)
        p: Pass = work.source
        p.centres[:], p.spans[:] = total.centres, spans
        p.profiled[:], p.state[SOFTNESS] = (
            (False, 0.0) if total.profiled is None else (total.profiled, total.barrier_width)
        )
        while True:
            p.x[:] = total.x
            value = run_pass(work.address, total.order)
            if not p.state[REQUEST]:
                break
            if not self.serve(p.state):
                return False
        total.value, total.barrier, total.x[:] = value, float(p.state[BARRIER]), p.x
        if total.order >= GRADIENT:
            total.gradient[:] = p.gradient
        if total.order >= FISHER:
            total.curvature = p.curvature.copy()
        return True
