"""The tables that a compiled pass reads, from the entries of a likelihood's evaluators."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.packing import Packed, pack
from hepprof.formula.compile.scalars import scalar_loop
from hepprof.formula.nodes import Formula, Symbol
from hepprof.likelihood.compiled.passes import BARRIER, BLOCK, INPUT, REQUEST, REQUESTER, SOFTNESS, Pass, run_pass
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
        self._indices: list[int] = []
        self._memory: list[float] = []
        self._owners: list[Any] = []  # of what the addresses point to
        self._local = threading.local()
        blocks, inputs = [], list[Any]()
        for part, one in ((part, one) for part, own in enumerate(entries) for one in own):
            own = [self._input(formula) for formula in one.inputs]
            function = tables = 0
            if one.function is not None and None not in own:
                self._owners.append(packed := pack(one.tables))
                function, tables = one.function.address, packed.address
            size = len(own) if function else 0
            blocks.append((function, tables, part, len(inputs), size, len(self._indices), len(one.choices), one.exact))
            inputs += own[:size]
            self._indices += [number for choice in one.choices for number in choice]
        self.is_usable = all(block[0] or one.choices for block, one in zip(blocks, self._entries, strict=True))
        self._tables = (
            np.array(blocks, BLOCK), np.array(inputs, INPUT), np.array(self._indices, np.intp),
            add_constraints.address, constraints.packed.address, choices, penalties,
        )  # fmt: skip

    def _input(self, formula: Formula) -> tuple[int, ...] | None:
        first, start = len(self._indices), len(self._memory)
        if isinstance(formula, Symbol):
            self._indices.append(self._position[formula.name])
            self._memory += [0.0, 1.0]
            return 0, first, 1, 0, start, start
        if (found := scalar_loop(formula)) is None:
            return None
        loop, names, numbers, pairs = found
        places = [self._position[name] for name in names]
        self._owners.append(loop)
        self._indices += [*places, *(places[index] for pair in pairs for index in pair)]
        self._memory += [*[0.0] * len(names), *numbers, *[0.0] * (1 + len(names) + len(pairs))]
        return loop.address, first, len(names), len(pairs), start, start + len(names) + len(numbers)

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
        read = np.zeros(size), np.zeros(size - outer, bool), np.zeros(size), np.zeros(2 * self._parts, np.intp)
        written = np.zeros(4), np.zeros(size), np.zeros((outer, outer)), np.zeros(outer), np.array(self._memory)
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
