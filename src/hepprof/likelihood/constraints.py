"""The constraint terms of single parameters. Their data are the centres of the auxiliary measurements."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Final, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Records
from hepprof.formula.compile.jit import entry, helper, unpack
from hepprof.formula.compile.packing import pack
from hepprof.likelihood.curvature import add_diagonal
from hepprof.likelihood.evaluation import FISHER, GRADIENT, Evaluation
from hepprof.model.constraints import AsymmetricGaussian, Gaussian, LogNormal, Poisson
from hepprof.model.parameters import Parameter

_GAUSSIAN: Final = 0
_LOG_NORMAL: Final = 1
_POISSON: Final = 2
# The widths below and above the centre: for a log-normal of the logarithm, and for a Poisson the count per unit.
_CONSTRAINT: Final = np.dtype([("index", np.intp), ("kind", np.intp), ("down", np.float64), ("up", np.float64)])


class _Table(NamedTuple):
    rows: Annotated[Records, _CONSTRAINT]


class ConstraintCall(NamedTuple):
    """`gradient` is added to. `diagonal` becomes the curvature by each outer parameter."""

    order: int
    x: Floats
    centres: Floats
    gradient: Floats
    diagonal: Floats


@entry
def add_constraints(tables: int, arguments: int) -> float:
    rows, call, total = unpack(tables, _Table).rows, unpack(arguments, ConstraintCall), 0.0
    for index in range(len(call.diagonal)):
        call.diagonal[index] = 0.0
    for k in range(len(rows)):
        row = rows[k]
        value, slope, call.diagonal[row.index] = _terms(row, call.x[row.index], call.centres[row.index])
        call.gradient[row.index] += slope if call.order >= GRADIENT else 0.0
        total += value
    return total


@helper
def _terms(row: Any, x: float, centre: float) -> tuple[float, float, float]:
    """The value of one constraint, and its first two derivatives."""
    offset = x - centre
    if row.kind == _POISSON:
        if centre == 0:
            return row.up * x if x >= 0 else math.inf, row.up, 0.0
        # As a deviance, because counts of 1e11 occur and would drown n ln(nu) - nu in rounding.
        return row.up * (offset - centre * math.log1p(offset / centre)), row.up * offset / x, row.up * centre / (x * x)
    precision = 1 / (row.down * row.down if offset < 0 else row.up * row.up)
    if row.kind == _LOG_NORMAL:
        distance = math.log(x / centre)
        return 0.5 * precision * distance * distance, precision * distance / x, precision * (1 - distance) / (x * x)
    return 0.5 * precision * offset * offset, precision * offset, precision


def _row(constraint: Any) -> tuple[int, float, float]:
    if isinstance(constraint, AsymmetricGaussian):
        return _GAUSSIAN, constraint.down, constraint.up
    if isinstance(constraint, LogNormal):
        return _LOG_NORMAL, math.log(constraint.kappa), math.log(constraint.kappa)
    if isinstance(constraint, Poisson):
        return _POISSON, constraint.scale, constraint.scale
    return _GAUSSIAN, constraint.sigma, constraint.sigma


class Constraints:
    """Evaluates the outer parameters' constraints, and draws new measurements for all parameters."""

    def __init__(self, parameters: Sequence[Parameter], outer: int) -> None:
        constraints = [parameter.constraint for parameter in parameters]
        self.constrained = np.array([constraint is not None for constraint in constraints], dtype=bool)
        self.centres = np.array([constraint.centre if constraint else 0.0 for constraint in constraints])
        self.widths = np.array([constraint.width for constraint in constraints if constraint])
        self.precision = np.array([c.sigma**-2 if isinstance(c, Gaussian) else 0.0 for c in constraints[:outer]])
        self._rows = np.array([(index, *_row(c)) for index, c in enumerate(constraints) if c], _CONSTRAINT)
        self._normal = self._rows[self._rows["kind"] != _POISSON]
        self._poisson = self._rows[self._rows["kind"] == _POISSON]
        self.packed = pack(_Table(self._rows[self._rows["index"] < outer]))

    def add(self, total: Evaluation) -> None:
        if len(self.packed.source.rows):
            call = pack(ConstraintCall(total.order, total.x, total.centres, total.gradient, np.empty(total.size)))
            total.value += add_constraints(self.packed.address, call.address)
            if total.order >= FISHER:
                add_diagonal(total.own_curvature(), call.source.diagonal)

    def expected(self, x: Floats) -> Floats:
        return np.where(self.constrained, x, 0.0)

    def sample(self, x: Floats, random: np.random.Generator, count: int | None = None) -> Floats:
        """The centres of new measurements of `x`; with a `count`, a row for each."""
        centres, scales = self._scattered(x, random, count or 1, 1.0), self._poisson["up"]
        means = scales * x[self._poisson["index"]].clip(0)
        centres[:, self._poisson["index"]] = random.poisson(means, (len(centres), len(means))) / scales
        return centres if count else centres[0]

    def sample_prior(self, centres: Floats, random: np.random.Generator) -> Floats:
        """Parameter values drawn from the constraints, taken as densities of the parameters."""
        x: Floats = self._scattered(centres, random, 1, -1.0)[0]
        indices, scales = self._poisson["index"], self._poisson["up"]
        x[indices] = random.gamma(scales * centres[indices] + 1) / scales
        return x

    def _scattered(self, x: Floats, random: np.random.Generator, count: int, sign: float) -> Floats:
        """A measurement lies above the parameter, by the lower width, where the parameter lies below it."""
        rows, scattered = self._normal, np.zeros((count, len(x)))
        down, up, here = rows["down"], rows["up"], x[rows["index"]]
        shifts = random.standard_normal((count, len(rows))) * down
        if (down != up).any():
            shifts = sign * abs(shifts) * np.where(random.random(shifts.shape) * (down + up) < down, 1.0, -up / down)
        logarithmic = rows["kind"] == _LOG_NORMAL
        shifts[:, logarithmic] = here[logarithmic] * np.expm1(shifts[:, logarithmic])
        scattered[:, rows["index"]] = here + shifts
        return scattered

    def impossible(self, x: Floats, centres: Floats) -> list[int]:
        """The parameters that lie outside the domain of their constraint."""
        indices = self._rows["index"][self._rows["kind"] != _GAUSSIAN]
        return [int(index) for index in indices if x[index] < 0 or x[index] == 0 < centres[index]]
