"""What the evaluators of unbinned and binned channels share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.nodes import Symbol
from hepprof.likelihood.datasets import FlatBatch
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN, STEEP, Evaluation, Evaluator
from hepprof.likelihood.formulas import ParameterFunctions
from hepprof.likelihood.parametric.rows import BARRIER, TOLERATED_PENALTY, barrier_width
from hepprof.likelihood.parametric.sums import RowSums
from hepprof.model.parametric.channel import Shaped
from hepprof.model.parametric.normalisation import remarks_on_points, simulation_covariance

T = TypeVar("T")
_KEPT: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()  # by channel
_LEAST_WEIGHT = 0.1


def magnification(weight: float | None) -> float:
    """The factor on -ln L. With weights such as cross-sections, all of it could be below the precision of a fit."""
    return 1.0 if weight is None else max(_LEAST_WEIGHT / weight, 1.0)


def from_simulations(parts: Sequence[Any], data: Sequence[Any], values: Mapping[str, float]) -> Floats:
    """What simulated samples add to the covariance of the gradient. The data of the `parts` come last."""
    pairs = (pair for pair in zip(parts[::-1], data[::-1], strict=False) if isinstance(pair[0], Shaped))
    return simulation_covariance([(part, own, magnification(own.typical_weight)) for part, own in pairs], values)


class _Scaled(NamedTuple):
    """Data whose -ln L gets this factor, in place of their magnification."""

    data: Any
    factor: float


class ParametricEvaluator(Evaluator):
    """Kernels differentiate by the shapes' arguments and the yields; the chain rule leads on to the parameters."""

    def __init__(self, channel: Shaped, sums: RowSums, position: Mapping[str, int]) -> None:
        self._channel, self._sums, self._size = channel, sums, len(sums.arguments)
        self._position = {parameter.name: position[parameter.name] for parameter in channel.declared_parameters()}
        self._is_direct = all(isinstance(formula, Symbol) for formula in sums.arguments)
        places = [position[name] for name in sums.names]
        self.parameters = np.array(places if self._is_direct else sorted(places), dtype=np.intp)

    @cached_property
    def _chain(self) -> ParameterFunctions | None:
        return None if self._is_direct else ParameterFunctions(self._sums.arguments, self._position)

    def _kept(self, key: str, make: Callable[[], T]) -> T:
        """What follows from the channel alone lasts as long as that, for all its models. It must not refer to it."""
        if key not in (known := _KEPT.setdefault(self._channel, {})):
            known[key] = make()
        found: T = known[key]
        return found

    @abstractmethod
    def _pass(self, arguments: Floats, data: Any, order: int, width: float = BARRIER) -> tuple[Floats, float]:
        """The sums, and how much of the value is the barrier's."""

    @abstractmethod
    def _penalty(self, x: Floats, data: Any) -> float:
        """The barrier's share of the value, without a pass over the events."""

    @abstractmethod
    def _scatter(self, arguments: Floats, data: Any) -> Floats:
        """Sums as for FISHER, whose curvature is the covariance of the gradient for weighted events."""

    def observed(self) -> Any:
        return self._channel.data

    def as_model_data(self, data: Any) -> Mapping[str, Any]:
        return {self._channel.name: data}

    def add(self, total: Evaluation, data: Any) -> None:
        data, factor = data if isinstance(data, _Scaled) else (data, magnification(data.typical_weight))
        sums, penalty = self._pass(self._arguments(total.x), data, total.order, barrier_width(total.barrier_width))
        sums *= factor
        total.barrier += factor * penalty
        total.value += math.inf if penalty > TOLERATED_PENALTY and total.profiled is None else float(sums[0])
        if total.order >= GRADIENT:
            gradient, curvature = self._by_parameters(total.x, sums, total.order)
            total.gradient[self.parameters] += gradient
            if curvature is not None:
                total.add_curvature(curvature, self.parameters)

    def as_drawn(self, toys: FlatBatch) -> FlatBatch:
        if (weight := self.observed().typical_weight) is None:
            return toys
        numbers = toys.numbers.copy()
        numbers[toys.starts + 1] = 1 / weight
        return FlatBatch(numbers, toys.starts, toys.sizes, lambda flat: _Scaled(toys.unflatten(flat), 1 / weight))

    def excess_score_covariance(self, x: Floats, data: Any) -> Floats | None:
        if data.typical_weight is None:
            return None
        arguments, factor = self._arguments(x), magnification(data.typical_weight)
        with np.errstate(all="ignore"):
            scatter = self._by_parameters(x, self._scatter(arguments, data), FISHER)[1]
            curvature = self._by_parameters(x, self._pass(arguments, data, HESSIAN)[0], HESSIAN)[1]
        return np.asarray(np.nan_to_num(factor * (factor * scatter - curvature), posinf=0.0, neginf=0.0))

    def remarks_at(self, point: Evaluation, data: Any) -> list[tuple[str, str]]:
        return self.remarks(point.x, data, point.barrier > 0)

    def remarks(self, x: Floats, data: Any, may_be_zero: bool = True) -> list[tuple[str, str]]:
        name, found = self._channel.name, [*getattr(getattr(data, "first_fit", None), "remarks", ())]
        if data.left_out:
            found.append(("left_out", f"channel {name!r}: {data.left_out:,.10g} events lie outside the fitted range"))
        if getattr(data, "has_unknown_sweights", False):
            cure = "make them with hp.sweights, or `sweights:` in a config, to include their fit's errors"
            found.append(("known_weights", f"channel {name!r}: errors take the weights as known. If sWeights, {cure}"))
        with np.errstate(all="ignore"):
            if may_be_zero and self._penalty(x, data) > 1e-12:
                found.append(
                    ("zero_density", f"channel {name!r}: the expected density is held at 0 somewhere in the range")
                )
            return [*found, *remarks_on_points(self._channel, self._values(x), data)]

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
            np.nan_to_num(sums[1:], copy=False, posinf=STEEP, neginf=-STEEP)
        jacobian = self._chain.jacobian(x)
        if curvature is not None:
            curvature = jacobian.T @ curvature @ jacobian
            if order == HESSIAN and not self._chain.is_linear:
                curvature += self._chain.weighted_hessian(x, gradient)
        return gradient @ jacobian, curvature
