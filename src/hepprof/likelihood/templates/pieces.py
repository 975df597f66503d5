"""Calling the kernel from Python, on all of a layout's blocks or on one, with the chain rule through formulas."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Indices, Records
from hepprof.formula.compile.packing import Packed, pack
from hepprof.formula.nodes import Formula
from hepprof.likelihood.curvature import zeros
from hepprof.likelihood.entry import Call
from hepprof.likelihood.evaluation import FISHER, HESSIAN, VALUE, Evaluation
from hepprof.likelihood.formulas import ParameterFunctions
from hepprof.likelihood.templates.kernel import add_templates
from hepprof.likelihood.templates.records import Layout, work_view


class Piece:
    """Some blocks, as a function of the outer `parameters` at these positions, followed by `formulas` of them."""

    def __init__(
        self, layout: Layout, parameters: Indices, formulas: Sequence[Formula], position: Mapping[str, int]
    ) -> None:
        self.layout, self.parameters, self.formulas, self._position = layout, parameters, formulas, position
        self.size = len(parameters) + len(formulas)

    @cached_property
    def packed(self) -> Packed:
        return pack(self.layout)

    @cached_property
    def functions(self) -> ParameterFunctions:
        return ParameterFunctions(self.formulas, self._position)

    def split(self) -> Iterator["Piece"]:
        """A piece for each block of one that covers all outer parameters."""
        whole, outer, numbers = self.layout, len(self.parameters), np.empty_like(self.layout.inputs)
        known: dict[bytes, ParameterFunctions] = {}
        for index, (first, count) in enumerate(whole.blocks[["input", "inputs"]].tolist()):
            inputs = whole.inputs[first : first + count]
            parameters = ordered = np.sort(inputs)
            chosen = ordered[ordered.searchsorted(outer) :]
            piece = Piece(whole._replace(blocks=whole.blocks[index : index + 1], inputs=numbers), ordered, (), {})
            if len(chosen):
                formulas = [self.formulas[k - outer] for k in chosen]
                functions = known.get(chosen.tobytes()) or ParameterFunctions(formulas, self._position)
                parameters = np.union1d(ordered[: -len(chosen)], functions.parameters)
                piece = Piece(piece.layout, parameters, formulas, self._position)
                piece.functions = known[chosen.tobytes()] = functions
            numbers[first : first + count] = np.concatenate([parameters, chosen]).searchsorted(inputs)
            yield piece

    def inputs(self, x: Floats) -> Floats:
        return np.concatenate([x[self.parameters], self.functions.values(x)]) if self.formulas else x[self.parameters]

    def call(self, point: Evaluation, data: Floats, scratch: Floats, curvature: bool = False) -> Call:
        """The kernel's arguments. It solves for the point's local parameters in place, and adds to their gradient."""
        x, outer, side = point.x, point.size, self.size if curvature else 0
        profiled = np.zeros(len(x) - outer, dtype=bool) if point.profiled is None else point.profiled
        barrier_width = 0.0 if point.profiled is None else point.barrier_width
        data, centres, profiled = np.ascontiguousarray(data), point.centres[outer:].copy(), profiled.copy()
        return Call(
            point.order, barrier_width, data, self.inputs(x), np.zeros(self.size), zeros(side, side),
            x[outer:], point.gradient[outer:], profiled, centres, scratch, np.zeros(2),
        )  # fmt: skip

    def run(self, call: Call) -> float:
        arguments = pack(call)
        return add_templates(self.packed.address, arguments.address)

    def add(self, total: Evaluation, data: Floats, scratch: Floats, order: int) -> None:
        call = self.call(total, data, scratch, order >= FISHER)._replace(order=order)
        value = self.run(call)
        total.value += value
        total.barrier += float(call.barrier[0])
        if order == VALUE or not value < np.inf:
            return
        through = self.functions.jacobian(total.x) if self.formulas else None
        total.gradient[self.parameters] += self._chain(call.gradient, through)
        if order >= FISHER:
            curvature = (
                self._chain(self._chain(call.curvature, through).T, through) if self.formulas else call.curvature
            )
            total.add_curvature(curvature, None if len(self.parameters) == total.size else self.parameters)
        if order == HESSIAN and self.formulas and not self.functions.is_linear:
            second = self.functions.weighted_hessian(total.x, call.gradient[len(self.parameters) :])
            total.add_curvature(second, self.functions.parameters)

    def jacobian(self, point: Evaluation, data: Floats, scratch: Floats, of_locals: bool = False) -> Floats:
        """The derivatives by `parameters` of one block's bins, or of its local parameters."""
        self.run(self.call(point, data, scratch))
        ((bins, columns, first, count),) = self.layout.blocks[["bins", "columns", "input", "inputs"]].tolist()
        own = self.view(scratch, "jacobian")[: columns * count].reshape(columns, count)
        places = np.full(self.size, -1)  # -1 for a parameter that only acts through formulas
        places[self.layout.inputs[first : first + count]] = np.arange(count)
        own = own[bins:] if of_locals else own[:bins]
        by_inputs = own.take(places, axis=1, out=zeros(len(own), self.size), mode="clip")
        by_inputs[:, places < 0] = 0.0
        return self._chain(by_inputs, self.functions.jacobian(point.x) if self.formulas else None)

    def view(self, scratch: Floats, name: str) -> Records:
        return work_view(self.layout, scratch, name)

    def _chain(self, by_inputs: Floats, through: Floats | None) -> Floats:
        """The chain rule along the last axis, from the inputs to the parameters."""
        if through is None:
            return by_inputs
        count = len(self.parameters)
        chained = by_inputs[..., :count].copy()
        chained[..., self.parameters.searchsorted(self.functions.parameters)] += by_inputs[..., count:] @ through
        return chained


def stacked(pieces: Sequence[Piece], matrices: Sequence[Floats], outer: int, sparse: bool = True) -> Any:
    """One matrix over all outer parameters, from some rows for each piece."""
    if not sparse and len(matrices) == 1 and matrices[0].shape[1] == outer:
        return matrices[0]
    if not sparse:
        whole, ends = np.zeros((sum(map(len, matrices)), outer)), np.cumsum([len(rows) for rows in matrices])
        for piece, rows, end in zip(pieces, matrices, ends, strict=True):
            whole[end - len(rows) : end, piece.parameters] = rows
        return whole
    from scipy.sparse import csr_array

    columns = [np.tile(p.parameters.astype(np.int32), len(rows)) for p, rows in zip(pieces, matrices, strict=True)]
    widths = np.repeat([len(piece.parameters) for piece in pieces], [len(rows) for rows in matrices])
    values, starts = np.concatenate([rows.ravel() for rows in matrices]), np.concatenate([[0], widths.cumsum()])
    return csr_array((values, np.concatenate(columns), starts), shape=(len(widths), outer))
