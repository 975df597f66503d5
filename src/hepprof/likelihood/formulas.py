"""Formulas of parameters with their first and second derivatives."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.program import Program
from hepprof.formula.derivatives import gradient
from hepprof.formula.nodes import Constant, Formula, Symbol, symbols
from hepprof.formula.structure import Tape, record, replay
from hepprof.formula.sums import LONG_SUM, summands, without_long_sums


class ParameterFunctions:
    """Several formulas as functions of the parameter vector. Derivatives cover only `parameters`."""

    def __init__(self, formulas: Sequence[Formula], position: Mapping[str, int]) -> None:
        names = sorted({symbol.name for symbol in symbols(formulas)}, key=position.__getitem__)
        self.parameters = np.array([position[name] for name in names], dtype=np.intp)
        self._given, self._own = list(formulas), {name: index for index, name in enumerate(names)}

    def __len__(self) -> int:
        return len(self._given)

    @cached_property
    def _cut(self) -> tuple[list[Formula], dict[str, Formula]]:
        """Made on first use, since a likelihood that runs compiled needs only the `parameters`."""
        return without_long_sums(self._given) if len(self._own) > LONG_SUM else (self._given, {})

    @cached_property
    def _sums(self) -> "_Sums | None":
        return _Sums(list(self._cut[1].values()), self._own) if self._cut[1] else None

    @cached_property
    def _names(self) -> list[str]:
        return [*self._own, *self._cut[1]]

    @cached_property
    def _column(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self._names)}

    def values(self, x: Floats) -> Floats:
        return np.array(self._values(self._inputs(x)))

    def jacobian(self, x: Floats) -> Floats:
        """One row for each formula."""
        return self._jacobian_at(x) if self._constant_jacobian is None else self._constant_jacobian

    @property
    def is_linear(self) -> bool:
        return self._constant_jacobian is not None

    @cached_property
    def _values(self) -> Program:
        return Program(self._cut[0], self._names)

    def _inputs(self, x: Floats) -> Floats:
        own = x[self.parameters]
        return own if self._sums is None else np.append(own, self._sums.values(own))

    def _through_sums(self, x: Floats, by_inputs: Floats) -> Floats:
        """The chain rule along the last axis."""
        if self._sums is None:
            return by_inputs
        size = len(self.parameters)
        chained = by_inputs[:, :size].copy()
        chained[:, self._sums.parameters] += by_inputs[:, size:] @ self._sums.jacobian(x[self.parameters])
        return chained

    @cached_property
    def _constant_jacobian(self) -> Floats | None:
        if symbols(self._first[2]) or (self._sums is not None and not self._sums.is_linear):
            return None
        matrix = self._jacobian_at(np.zeros(self.parameters.max(initial=0) + 1))
        matrix.flags.writeable = False
        return matrix

    def _jacobian_at(self, x: Floats) -> Floats:
        return self._through_sums(x, self._by_inputs(x))

    def _by_inputs(self, x: Floats) -> Floats:
        program, (rows, columns), _ = self._first
        matrix = np.zeros((len(self), len(self._names)))
        matrix[rows, columns] = program(self._inputs(x))
        return matrix

    def weighted_hessian(self, x: Floats, weights: Floats) -> Floats:
        """The sum of the formulas' second derivatives, each times its weight."""
        (program, (formula, rows, columns)), size, sums = self._second, len(self._names), self._sums
        entries = np.array(program(self._inputs(x))) * weights[formula]
        upper = np.bincount(rows * size + columns, entries, size * size).reshape(size, size).astype(np.float64)
        hessian = self._through_sums(x, self._through_sums(x, upper + upper.T).T)
        if sums is not None and not sums.is_linear:
            slopes = weights @ self._by_inputs(x)[:, len(self.parameters) :]
            hessian[np.ix_(sums.parameters, sums.parameters)] += sums.weighted_hessian(x[self.parameters], slopes)
        return hessian

    @cached_property
    def _first(self) -> tuple[Program, Indices, list[Formula]]:
        partials = {
            (row, self._column[name]): partial
            for row, formula in enumerate(self._cut[0])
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


class _Sums:
    """Long sums as a matrix of constant coefficients times their distinct terms, which are differentiated once."""

    def __init__(self, sums: Sequence[Formula], position: Mapping[str, int]) -> None:
        terms: dict[object, tuple[int, Formula]] = {}
        entries: list[tuple[int, int, float]] = []
        for row, formula in enumerate(sums):
            for weight, node in summands(formula):
                key = node.name if isinstance(node, Symbol) else id(node)
                entries.append((row, terms.setdefault(key, (len(terms), node))[0], weight))
        matrix = np.zeros((len(sums), len(terms)))
        rows, columns, weights = zip(*entries, strict=True)
        np.add.at(matrix, (rows, columns), weights)
        alike: dict[Tape | None, list[tuple[int, Any]]] = {}
        for column, node in terms.values():
            tape, inputs, functions = record([node])
            is_curve = len(inputs) == 1 and isinstance(inputs[0], Symbol) and not functions
            alike.setdefault(tape if is_curve else None, []).append((column, inputs[0] if is_curve else node))
        self._groups: list[tuple[Floats, ParameterFunctions | _Curves]] = []
        for shared, members in alike.items():
            columns, nodes = zip(*members, strict=True)
            own = ParameterFunctions(nodes, position) if shared is None else _Curves(shared, nodes, position)
            self._groups.append((matrix[:, columns], own))
        self.parameters = np.arange(len(position))
        self.is_linear = all(group.is_linear for _, group in self._groups)

    def values(self, x: Floats) -> Floats:
        return np.asarray(sum(matrix @ group.values(x) for matrix, group in self._groups))

    def jacobian(self, x: Floats) -> Floats:
        total = np.zeros((len(self._groups[0][0]), len(x)))
        for matrix, group in self._groups:
            total[:, group.parameters] += matrix @ group.jacobian(x)
        return total

    def weighted_hessian(self, x: Floats, weights: Floats) -> Floats:
        total = np.zeros((len(x), len(x)))
        for matrix, group in self._groups:
            total[np.ix_(group.parameters, group.parameters)] += group.weighted_hessian(x, weights @ matrix)
        return total


class _Curves:
    """One function of each of several parameters, such as an interpolation, evaluated for all of them at once."""

    def __init__(self, tape: Tape, parameters: Sequence[Symbol], position: Mapping[str, int]) -> None:
        self.parameters, self._places = np.unique([position[p.name] for p in parameters], return_inverse=True)
        formulas = replay(tape, [Symbol("x")], ())
        for _ in range(2):
            formulas.append(gradient(formulas[-1]).get("x", Constant(0)))
        self._programs, self.is_linear = [Program([f], ["x"]) for f in formulas], not symbols(formulas[1:2])
        self._rows = np.eye(len(self.parameters))[self._places]

    def _derivative(self, order: int, x: Floats) -> Floats:
        return np.broadcast_to(self._programs[order]([x[self.parameters]])[0], len(self.parameters))

    def values(self, x: Floats) -> Floats:
        return self._derivative(0, x)[self._places]

    def jacobian(self, x: Floats) -> Floats:
        return self._rows * self._derivative(1, x)

    def weighted_hessian(self, x: Floats, weights: Floats) -> Floats:
        return np.diag(weights @ self._rows * self._derivative(2, x))
