"""Nodes whose values do not come from a formula's own code: tables, users' functions, integrals."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

import numpy as np

from hepprof.errors import FormulaError
from hepprof.formula.nodes import Call, Formula

# Which code runs a kernel. "auto" compiles only for many rows.
Route = Literal["auto", "numpy", "compiled"]
# A partial derivative, as the sorted positions of the operands that it is taken by; () is the value.
Partial = tuple[int, ...]


class ExternalFunction(Protocol):
    def __call__(self, operands: Sequence[Any], wanted: tuple[Partial, ...], route: Route) -> Sequence[Any]:
        """The wanted partials, up to second order. They are arrays if any operand is, and numbers otherwise."""


class External(Formula):
    """One partial derivative of an `ExternalFunction`."""

    def __init__(self, function: Any, operands: Sequence[Formula], by: Partial = ()) -> None:
        self.function, self.operands, self.by = function, tuple(operands), by

    def with_operands(self, operands: Sequence[Formula]) -> Formula:
        return External(self.function, operands, self.by)

    def __repr__(self) -> str:
        return repr(Call("argument", (self,)))

    def partial(self, index: int) -> "External":
        return External(self.function, self.operands, tuple(sorted((*self.by, index))))


class Spline:
    """A piecewise polynomial of SciPy's, as a function of one operand."""

    def __init__(self, spline: Any) -> None:
        self.spline = spline

    def __call__(self, operands: Sequence[Any], wanted: tuple[Partial, ...], route: Route) -> Sequence[Any]:
        return [self.spline(operands[0], len(by))[()] for by in wanted]


class Differenced:
    """A user's function of an array and some numbers, differentiated by fourth-order differences."""

    def __init__(self, function: Callable[..., Any], names: Sequence[str]) -> None:
        self._function, self._names = function, tuple(names)

    def __call__(self, operands: Sequence[Any], wanted: tuple[Partial, ...], route: Route) -> Sequence[Any]:
        centre = self._at(operands, {})
        steps = {index: self._step(operands, index, centre) for by in wanted for index in by}

        def along(*indices: int) -> tuple[Any, Any]:
            """The first and second derivative along one step in each of these operands."""
            up, down, far_up, far_down = (
                self._at(operands, {index: length * steps[index] for index in indices}) for length in (1, -1, 2, -2)
            )
            return (8 * (up - down) - (far_up - far_down)) / 12, (
                16 * (up + down) - far_up - far_down - 30 * centre
            ) / 12

        single = {index: along(index) for index in steps}

        def partial(by: Partial) -> Any:
            if len(by) < 2:
                return single[by[0]][0] / steps[by[0]] if by else centre
            first, second = by
            if first == second:
                return single[first][1] / steps[first] ** 2
            return (along(*by)[1] - single[first][1] - single[second][1]) / (2 * steps[first] * steps[second])

        return [partial(by) for by in wanted]

    def _step(self, operands: Sequence[Any], index: int, centre: Any) -> float:
        """A step with a relative second difference near 1e-5. An operand's size says little: a mass of 5279 ± 0.1."""
        size = float(np.max(np.abs(operands[index]), initial=0.0))
        step, limit = 1e-4 * (size or 1.0), 1e-2 * max(size, 1.0)
        for _ in range(8):
            up, down = (self._at(operands, {index: sign * step}) for sign in (1, -1))
            second = np.sum(abs(up + down - 2 * centre)) / np.sum(abs(centre))
            if 1e-6 < second < 1e-4 or (second <= 1e-6 and step == limit):
                break
            step = min(step * float(np.clip(np.sqrt(1e-5 / second), 1e-2, 1e2)) if second >= 0 else step / 100, limit)
        return step

    def _at(self, operands: Sequence[Any], shifts: dict[int, float]) -> Any:
        x, *others = (value + shifts.get(index, 0.0) for index, value in enumerate(operands))
        shape = np.broadcast_shapes(*{np.shape(value) for value in (x, *others)})
        points = np.broadcast_to(x, shape or (1,))
        result = np.asarray(self._function(points, **dict(zip(self._names, others, strict=True))), dtype=np.float64)
        if result.shape != points.shape:
            raise FormulaError(
                f"a shape's function must return one value for each point: it got {points.shape} "
                f"and returned {result.shape}"
            )
        return result if shape else result[0]
