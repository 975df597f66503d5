"""Formulas of parameters with their first and second derivatives."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.program import Program
from hepprof.formula.derivatives import gradient
from hepprof.formula.nodes import Formula, symbols


class ParameterFunctions:
    """Several formulas as functions of the parameter vector. Derivatives cover only `parameters`."""

    def __init__(self, formulas: Sequence[Formula], position: Mapping[str, int]) -> None:
        self._formulas = list(formulas)
        self._names = sorted({symbol.name for symbol in symbols(formulas)}, key=position.__getitem__)
        self.parameters = np.array([position[name] for name in self._names], dtype=np.intp)
        self._column = {name: index for index, name in enumerate(self._names)}
        self._values = Program(formulas, self._names)

    def __len__(self) -> int:
        return len(self._formulas)

    def values(self, x: Floats) -> Floats:
        return np.array(self._values(x[self.parameters]))

    def jacobian(self, x: Floats) -> Floats:
        """One row for each formula."""
        return self._jacobian_at(x) if self._constant_jacobian is None else self._constant_jacobian

    @property
    def is_linear(self) -> bool:
        return self._constant_jacobian is not None

    @cached_property
    def _constant_jacobian(self) -> Floats | None:
        if symbols(self._first[2]):
            return None
        matrix = self._jacobian_at(np.zeros(self.parameters.max(initial=0) + 1))
        matrix.flags.writeable = False
        return matrix

    def _jacobian_at(self, x: Floats) -> Floats:
        program, (rows, columns), _ = self._first
        matrix = np.zeros((len(self), len(self.parameters)))
        matrix[rows, columns] = program(x[self.parameters])
        return matrix

    def weighted_hessian(self, x: Floats, weights: Floats) -> Floats:
        """The sum of the formulas' second derivatives, each times its weight."""
        program, (formula, rows, columns) = self._second
        size = len(self.parameters)
        entries = np.array(program(x[self.parameters])) * weights[formula]
        upper = np.bincount(rows * size + columns, entries, size * size).reshape(size, size)
        return np.asarray(upper + upper.T, dtype=np.float64)

    @cached_property
    def _first(self) -> tuple[Program, Indices, list[Formula]]:
        partials = {
            (row, self._column[name]): partial
            for row, formula in enumerate(self._formulas)
            for name, partial in gradient(formula).items()
        }
        places = np.array(list(partials), dtype=np.intp).reshape(-1, 2).T
        return Program(list(partials.values()), self._names), places, list(partials.values())

    @cached_property
    def _second(self) -> tuple[Program, Indices]:
        """The upper triangle, with half the diagonal."""
        _, places, first = self._first
        partials = {
            (formula, row, self._column[name]): second / 2 if self._column[name] == row else second
            for (formula, row), partial in zip(places.T, first, strict=True)
            for name, second in gradient(partial).items()
            if self._column[name] >= row
        }
        return Program(list(partials.values()), self._names), np.array(list(partials), np.intp).reshape(-1, 3).T
