"""The tables of a likelihood, for one dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.packing import address_of
from hepprof.likelihood.compiled.wiring import Piece
from hepprof.likelihood.envelopes.evaluator import EnvelopeEvaluator
from hepprof.likelihood.evaluation import Evaluator
from hepprof.likelihood.parametric.evaluator import ParametricEvaluator

if TYPE_CHECKING:
    from hepprof.likelihood.likelihood import Likelihood

# The columns of `pieces`. A piece counts where the parameter at CHOICE, if any, is OPTION. It has SIZE parameters,
# or -1 if it could not be linked. The last three are the starts of its parts of `words` and `memory`.
CHOICE: Final = 0
OPTION: Final = 1
SIZE: Final = 2
ROWS: Final = 3
CLEAR: Final = 4
PARAMETERS: Final = 5
PROGRAM: Final = 6
MEMORY: Final = 7


@dataclass(frozen=True, eq=False)
class Linked:
    """`words` has each piece's parameters, the addresses of its columns, and its program; see `Wiring`."""

    pieces: Indices
    words: Indices
    memory: Floats
    offsets: Floats
    data: tuple[Any, ...]
    owners: Sequence[Piece | None]  # of what the addresses point to

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # addresses mean nothing in another process


def link(likelihood: "Likelihood") -> Linked | None:
    """None unless it has only channels of shapes and Gaussian constraints, and a function to link in each channel."""
    only_shapes = all(isinstance(part, EnvelopeEvaluator | ParametricEvaluator) for part in likelihood.evaluators)
    if not (only_shapes and likelihood.constraints.are_gaussian) or likelihood.turning:
        return None
    listed: list[tuple[int, int, Piece | None]] = []
    for evaluator, data in zip(likelihood.evaluators, likelihood.data.parts, strict=True):
        if isinstance(evaluator, EnvelopeEvaluator):
            choice, variants = evaluator.plain_variants()
        else:
            choice, variants = -1, [evaluator]
        own = [_piece(likelihood, variant, data) for variant in variants]
        if not any(own):
            return None
        listed += [(choice, option, piece) for option, piece in enumerate(own)]
    penalties = likelihood.envelopes.penalties() if likelihood.envelopes else {}
    words: list[Any] = []
    memory: list[Floats] = []
    rows, offsets, first_word, first_number = [], [], 0, 0
    for choice, option, piece in listed:
        if piece is None:
            rows.append([choice, option, -1, 0, 0, 0, 0, 0])
            offsets.append(0.0)
            continue
        size, wiring, columns = len(piece.parameters), piece.wiring, piece.columns
        program = first_word + size + len(columns)
        rows.append([choice, option, size, len(columns[0]), piece.clear, first_word, program, first_number])
        offsets.append(piece.offset + penalties.pop((choice, option), 0.0))  # once, however many channels share it
        words += [piece.parameters, [address_of(column) for column in columns], wiring.program]
        memory += [np.zeros(size), piece.scalars, wiring.rest]
        first_word, first_number = program + len(wiring.program), first_number + sum(map(len, memory[-3:]))
    tables = np.array(rows), np.concatenate(words), np.concatenate(memory), np.array(offsets)
    return Linked(*tables, likelihood.data.parts, [piece for *_, piece in listed])


def _piece(likelihood: "Likelihood", evaluator: Evaluator, data: Any) -> Piece | None:
    """A function that is known to have several minima needs the general search."""
    if isinstance(evaluator, ParametricEvaluator) and not likelihood.restarted[evaluator.parameters].any():
        return evaluator.piece(data)
    return None
