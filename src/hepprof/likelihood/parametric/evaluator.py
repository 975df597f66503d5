"""What the evaluators of unbinned and binned channels share."""

import copy
import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.external import Route
from hepprof.formula.nodes import Symbol
from hepprof.likelihood.compiled.wiring import Piece
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN, Evaluation, Evaluator
from hepprof.likelihood.formulas import ParameterFunctions
from hepprof.likelihood.parametric.sums import LossOf, RowSums
from hepprof.model.parametric.channel import BinnedChannel, UnbinnedChannel

# A fit that would gain from a negative expectation meets a wall there, soft by this many events.
WALL = 1e-4
_LEAST_WEIGHT = 0.1
# Outside a fit, an expectation that is further below 0 than a fit could push it is impossible.
TOLERATED_PENALTY = 1.0


def _magnification(data: Any) -> float:
    """With weights such as cross-sections, all of -ln L could be below the precision of a fit."""
    return float(max(_LEAST_WEIGHT / data.typical_weight, 1.0))


class ParametricEvaluator(Evaluator):
    """Kernels differentiate by the shapes' arguments and the yields; the chain rule leads on to the parameters."""

    def __init__(self, channel: UnbinnedChannel | BinnedChannel, sums: RowSums, position: Mapping[str, int]) -> None:
        self._channel, self._sums, self._size = channel, sums, len(sums.arguments)
        self._route: Route = "auto"
        self._position = {parameter.name: position[parameter.name] for parameter in channel.declared_parameters()}
        self._chain = None
        if len(names := [f.name for f in sums.arguments if isinstance(f, Symbol)]) == self._size:
            self.parameters = np.array([position[name] for name in names], dtype=np.intp)
        else:
            self._chain = ParameterFunctions(sums.arguments, position)
            self.parameters = self._chain.parameters

    @abstractmethod
    def _pass(self, arguments: Floats, data: Any, order: int, wall: float = WALL) -> tuple[Floats, float]:
        """The sums, and how much of the value is the wall's."""

    @abstractmethod
    def _scatter(self, arguments: Floats, data: Any) -> Floats:
        """Sums as for FISHER, whose curvature is the covariance of the gradient for weighted events."""

    def sample(self, x: Floats, random: np.random.Generator) -> Any:
        return self.sampler(x)(random)

    def observed(self) -> Any:
        return self._channel.data

    def as_model_data(self, data: Any) -> Mapping[str, Any]:
        return {self._channel.name: data}

    def for_many_fits(self) -> Self:
        changed = copy.copy(self)
        changed._route = "compiled"
        return changed

    def add(self, total: Evaluation, data: Any) -> None:
        wall = max(WALL, 1e-6 * total.softness)  # as soft as that of templates, once that is the softer one
        sums, penalty = self._pass(self._arguments(total.x), data, total.order, wall)
        total.walled |= bool(penalty > 0)
        if data.typical_weight is not None:
            sums = sums * _magnification(data)
        total.value += math.inf if penalty > TOLERATED_PENALTY and total.profiled is None else float(sums[0])
        if total.order >= GRADIENT:
            gradient, curvature = self._by_parameters(total.x, sums, total.order)
            total.gradient[self.parameters] += gradient
            if curvature is not None:
                total.add_curvature(curvature, self.parameters)

    @abstractmethod
    def piece(self, data: Any) -> Piece | None:
        """What `add` does away from walls, for compiled callers; None if that cannot be had."""

    def _piece(self, data: Any, loss: LossOf, named: Mapping[str, Any], offset: float, clear: bool) -> Piece | None:
        if data.typical_weight is not None or (wired := self._sums.wired(loss, named)) is None:
            return None
        parameters = np.array([self._position[name] for name in wired[0].names], dtype=np.intp)
        return Piece(*wired, parameters, offset, clear)

    def touches_wall(self, x: Floats, data: Any) -> bool:
        with np.errstate(all="ignore"):
            return self._penalty(self._arguments(x), data) > 0

    def excess_score_covariance(self, x: Floats, data: Any) -> Floats | None:
        if data.typical_weight is None:
            return None
        arguments, factor = self._arguments(x), _magnification(data)
        with np.errstate(all="ignore"):
            scatter = self._by_parameters(x, self._scatter(arguments, data), FISHER)[1]
            curvature = self._by_parameters(x, self._pass(arguments, data, HESSIAN)[0], HESSIAN)[1]
        return np.asarray(np.nan_to_num(factor * (factor * scatter - curvature), posinf=0.0, neginf=0.0))

    def remarks(self, x: Floats, data: Any) -> list[tuple[str, str]]:
        name, found = self._channel.name, []
        if data.left_out:
            found.append(("left_out", f"channel {name!r}: {data.left_out:,.10g} events lie outside the fitted range"))
        with np.errstate(all="ignore"):
            if self._penalty(self._arguments(x), data) > 1e-12:
                cause = "the expected density is held at 0 somewhere in the range, so the errors are too small"
                found.append(("zero_density", f"channel {name!r}: {cause}; use a profile interval or toys"))
        return found

    @abstractmethod
    def _penalty(self, arguments: Floats, data: Any) -> float:
        """The wall's share of the value, without a pass over the events."""

    def _arguments(self, x: Floats) -> Floats:
        return x[self.parameters] if self._chain is None else self._chain.values(x)

    def _values(self, x: Floats) -> dict[str, float]:
        return {name: float(x[index]) for name, index in self._position.items()}

    def _by_parameters(self, x: Floats, sums: Floats, order: int) -> tuple[Floats, Any]:
        size = self._size
        gradient = sums[1 : 1 + size]
        curvature = sums[1 + size : 1 + size + size * size].reshape(size, size) if order >= FISHER else None
        if self._chain is None:
            return gradient, curvature
        if not math.isfinite(sums.sum()):  # one undefined slope must not spread to the others
            np.nan_to_num(sums[1:], copy=False, posinf=1e15, neginf=-1e15)
        jacobian = self._chain.jacobian(x)
        if curvature is not None:
            curvature = jacobian.T @ curvature @ jacobian
            if order == HESSIAN and not self._chain.is_linear:
                curvature += self._chain.weighted_hessian(x, gradient)
        return gradient @ jacobian, curvature
