"""A formula of many parameters in machine code, as small loops whose inputs are sums of other loops' values.

A yield with a hundred log-normal factors is one exponential of one sum. Its second derivatives as straight-line code
would take seconds to compile for each process; its pieces are the same few loops in every model.
"""

from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Annotated, Final, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Records
from hepprof.formula.compile.jit import array_at, call_loop, entry, helper, stack_space, unpack
from hepprof.formula.compile.packing import pack
from hepprof.formula.compile.scalars import scalar_loop
from hepprof.formula.compile.staged import Routine
from hepprof.formula.nodes import Constant, Formula, Symbol, sources_of, symbols
from hepprof.formula.structure import argument
from hepprof.formula.sums import LONG_SUM, summands, without_long_sums

_MOST_SPACE = 100_000  # words of the stack


def _records(*names: str) -> "np.dtype[np.void]":
    return np.dtype([(name, np.float64 if name == "weight" else np.intp) for name in names])


# `memory` has the parameters, a 1, and for each piece its loop's `scalars` and at `out` its value and derivatives.
_PIECE: Final = _records("loop", "scalars", "out", "link", "links", "pair", "pairs")
# An input of a piece: the sum of its terms. Its derivatives by the parameters from `low` to `high` start at `row`.
_LINK: Final = _records("term", "terms", "low", "high", "row")
# A value in memory, which is that of a `piece` unless this is -1.
_TERM: Final = _records("place", "piece", "weight")
_PAIR: Final = _records("first", "last")


class ScalarRoutine(NamedTuple):
    """A `ScalarLoop`, or pieces that stand for one. In place of columns it takes whether to write the `pairs`."""

    routine: Routine
    names: list[str]
    numbers: list[float]
    pairs: list[tuple[int, int]]


class _Tables(NamedTuple):
    pieces: Annotated[Records, _PIECE]
    links: Annotated[Records, _LINK]
    terms: Annotated[Records, _TERM]
    pairs: Annotated[Records, _PAIR]
    memory: Floats
    parameters: int
    slopes: int


class _Arguments(NamedTuple):
    scalars: int
    second: int
    rows: int
    out: int


_piece_loop = lru_cache(maxsize=4096)(scalar_loop)  # one interpolation of a parameter serves many yields


@lru_cache(maxsize=1024)
def scalar_routine(formula: Formula) -> ScalarRoutine | None:
    """None if the formula calls Python, or is too large even in pieces."""
    if len(sources_of(formula)) <= LONG_SUM or not without_long_sums([argument(formula)])[1]:
        found = scalar_loop(formula)
        return found and ScalarRoutine(Routine(found.loop.address, 0, found.loop), *found[1:])
    builder = _Builder(names := list(dict.fromkeys(symbol.name for symbol in symbols([formula]))))
    if builder.add(argument(formula)) is None or len(builder.memory) + builder.slopes > _MOST_SPACE:
        return None
    lists = (builder.pieces, _PIECE), (builder.links, _LINK), (builder.terms, _TERM), (builder.pairs, _PAIR)
    pieces, links, terms, pairs = (np.array(rows, dtype) for rows, dtype in lists)
    tables = pack(_Tables(pieces, links, terms, pairs, np.array(builder.memory), len(names), builder.slopes))
    routine = Routine(_run_pieces.address, tables.address, (tables, builder.loops))
    return ScalarRoutine(routine, names, [], list(combinations_with_replacement(range(len(names)), 2)))


class _Builder:
    """Each piece comes after those that it takes."""

    def __init__(self, names: list[str]) -> None:
        self._position = {name: index for index, name in enumerate(names)}
        self.pieces, self.links, self.terms, self.pairs = (list[tuple[float, ...]]() for _ in range(4))
        self.memory, self.slopes, self.loops = [0.0] * len(names) + [1.0], 0, list[object]()
        self._added: dict[Formula, tuple[int, int, int, int] | None] = {}

    def _term(self, node: Formula) -> tuple[int, int, int, int] | None:
        """The place of its value, its piece, and the span of its parameters."""
        if isinstance(node, Constant):
            return len(self._position), -1, len(self._position), 0
        if isinstance(node, Symbol):
            return (place := self._position[node.name]), -1, place, place + 1
        if node not in self._added:
            self._added[node] = self.add(node)
        return self._added[node]

    def add(self, formula: Formula) -> tuple[int, int, int, int] | None:
        (outer,), sums = without_long_sums([formula])
        if (found := scalar_loop(outer) if sums else _piece_loop(formula)) is None:
            return None
        inputs = []
        for name in found.names:
            parts = list(summands(sums[name])) if name in sums else [(1.0, Symbol(name))]
            terms = [own for _, node in parts if (own := self._term(node)) is not None]
            if len(terms) < len(parts):
                return None
            inputs.append((terms, [w * node.value if isinstance(node, Constant) else w for w, node in parts]))
        scalars, out = len(self.memory), len(self.memory) + len(inputs) + len(found.numbers)
        runs = len(self.links), len(inputs), len(self.pairs), len(found.pairs)
        self.pieces.append((found.loop.address, scalars, out, *runs))
        self.memory += [*[0.0] * len(inputs), *found.numbers, *[0.0] * (1 + len(inputs) + len(found.pairs))]
        self.loops.append(found.loop)
        self.pairs += found.pairs
        lowest, highest = len(self._position), 0
        for terms, weights in inputs:
            low, high = min(term[2] for term in terms), max(term[3] for term in terms)
            self.links.append((len(self.terms), len(terms), low, high, self.slopes - low))
            self.terms += [(place, piece, w) for (place, piece, _, _), w in zip(terms, weights, strict=True)]
            self.slopes, lowest, highest = self.slopes + max(high - low, 0), min(lowest, low), max(highest, high)
        return out, len(self.pieces) - 1, lowest, highest


@entry
def _run_pieces(tables: int, arguments: int) -> float:
    t, call = unpack(tables, _Tables), unpack(arguments, _Arguments)
    size, last = t.parameters, len(t.pieces) - 1
    start = stack_space(len(t.memory))
    memory = array_at(start, (len(t.memory),), np.float64)
    slopes = array_at(stack_space(t.slopes), (t.slopes,), np.float64)
    out = array_at(call.out, (1 + size + size * (size + 1) // 2,), np.float64)
    for i in range(len(memory)):
        memory[i] = array_at(call.scalars, (size,), np.float64)[i] if i < size else t.memory[i]
    for i in range(t.slopes):
        slopes[i] = 0.0
    for p in range(last + 1):
        piece = t.pieces[p]
        for k in range(piece.links):
            link, value = t.links[piece.link + k], 0.0
            for n in range(link.term, link.term + link.terms):
                term = t.terms[n]
                value += term.weight * memory[term.place]
                if term.piece >= 0:
                    _add_gradient(t, memory, slopes, term.piece, term.weight, slopes, link.row)
                elif term.place < size:
                    slopes[link.row + term.place] += term.weight
            memory[piece.scalars + k] = value
        call_loop(piece.loop, start + 8 * piece.scalars, 0, 0, 1, start + 8 * piece.out)
    for i in range(len(out) if call.second else 1 + size):
        out[i] = 0.0
    out[0] = memory[t.pieces[last].out]
    _add_gradient(t, memory, slopes, last, 1.0, out, 1)
    if not call.second:
        return 0.0
    # Each piece adds its own curvature, times the derivative of the whole by its value.
    adjoints = array_at(stack_space(last + 1), (last + 1,), np.float64)
    for p in range(last + 1):
        adjoints[p] = p == last
    for p in range(last, -1, -1):
        piece = t.pieces[p]
        for k in range(piece.links):
            link = t.links[piece.link + k]
            for n in range(link.term, link.term + link.terms):
                if t.terms[n].piece >= 0:
                    adjoints[t.terms[n].piece] += adjoints[p] * memory[piece.out + 1 + k] * t.terms[n].weight
        for k in range(piece.pairs):
            pair, second = t.pairs[piece.pair + k], adjoints[p] * memory[piece.out + 1 + piece.links + k]
            for turn in range(1 if pair.first == pair.last else 2):
                one = t.links[piece.link + (pair.last if turn else pair.first)]
                other = t.links[piece.link + (pair.first if turn else pair.last)]
                for i in range(one.low, one.high):
                    factor, row = second * slopes[one.row + i], 1 + size + i * size - (i * (i + 1) >> 1)
                    for j in range(max(i, other.low), other.high):
                        out[row + j] += factor * slopes[other.row + j]
    return 0.0


@helper
def _add_gradient(t: _Tables, memory: Floats, slopes: Floats, number: int, weight: float, to: Floats, at: int) -> None:
    """Adds the weighted derivatives of a piece's value by the parameters, the first of which is `at` that place."""
    piece = t.pieces[number]
    for k in range(piece.links):
        link, slope = t.links[piece.link + k], weight * memory[piece.out + 1 + k]
        for i in range(link.low, link.high):
            to[at + i] += slope * slopes[link.row + i]
