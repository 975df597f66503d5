"""What one pass over the likelihood yields, and what each kind of part must provide for it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, Final, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask

# How much a pass computes; each includes value and gradient. FISHER is a cheap curvature that is
# positive where it can be, for steps far from the minimum. HESSIAN is exact.
VALUE: Final = 0
GRADIENT: Final = 1
FISHER: Final = 2
HESSIAN: Final = 3


class Evaluation:
    """-ln L and its derivatives at `x`, summed over the parts.

    The first `size` parameters are *outer*: the minimiser moves them, and the curvature covers them.
    The rest are *local* to one bin each; those in `profiled` are solved for during the pass.
    `centres` are the outcomes of the parameters' auxiliary measurements.

    In a fit, walls keep expectations from going negative. `softness` widens them, and `walled` tells
    whether one is touched.
    """

    __slots__ = ("centres", "curvature", "gradient", "order", "profiled", "size", "softness", "value", "walled", "x")

    def __init__(self, x: Floats, centres: Floats, size: int, order: int, profiled: Mask | None) -> None:
        self.x, self.centres, self.size, self.order, self.profiled = x, centres, size, order, profiled
        self.value, self.softness, self.walled = 0.0, 1.0, False
        self.gradient: Floats = np.zeros(len(x))
        self.curvature: Floats = _NOT_YET

    def again(self, order: int) -> "Evaluation":
        """An empty evaluation at the same point."""
        return Evaluation(self.x.copy(), self.centres, self.size, order, self.profiled)

    def add_curvature(self, matrix: Floats, indices: Indices | None = None) -> None:
        """Add a symmetric matrix over the given parameters. One over all of them is taken over, not copied."""
        if indices is not None:
            self.own_curvature().reshape(-1)[_flat_places(indices.tobytes(), self.size)] += matrix.reshape(-1)
        elif self.curvature is _NOT_YET:
            self.curvature = matrix
        else:
            self.curvature += matrix

    def own_curvature(self) -> Floats:
        """The curvature so far, to add to in place."""
        if self.curvature is _NOT_YET:
            self.curvature = np.zeros((self.size, self.size))
        return self.curvature


_NOT_YET: Floats = np.empty((0, 0))


@lru_cache(maxsize=1024)
def _flat_places(indices: bytes, size: int) -> Indices:
    """Indexing a matrix by rows and columns is several times slower than by these."""
    positions = np.frombuffer(indices, dtype=np.intp)
    return (positions[:, None] * size + positions).reshape(-1)


class LocalResponse(NamedTuple):
    """How the local parameters follow the outer ones, and how they scatter when those are held.

    That covariance is `diag(freedom) - coupling couplingᵀ` within each bin, and zero between bins.
    """

    slopes: Floats
    freedom: Floats
    coupling: Floats
    bins: Indices


class Evaluator(ABC):
    """Some of a model's parts, laid out for speed. It holds no data and no state that a pass changes."""

    parameters: Indices
    """The positions in `x` that it depends on."""
    is_density = True
    """Whether it is the very density that `sample` draws from, so that toys can be reweighted with it."""

    @abstractmethod
    def observed(self) -> Any:
        """The model's own data, in the form that the other methods take."""

    @abstractmethod
    def add(self, total: Evaluation, data: Any) -> None:
        """Add the value, and the derivatives that `total.order` asks for. Impossible data add infinity."""

    @abstractmethod
    def expected(self, x: Floats) -> Any:
        """The Asimov data: those whose fit gives `x`."""

    @abstractmethod
    def sample(self, x: Floats, random: np.random.Generator) -> Any:
        """Random data at `x`."""

    @abstractmethod
    def as_model_data(self, data: Any) -> Mapping[str, Any]:
        """The data by part name, as `Model.with_data` takes them."""

    @abstractmethod
    def why_impossible(self, x: Floats, data: Any) -> str | None:
        """The place and cause, if the value at `x` is not finite."""

    def sampler(self, x: Floats) -> Callable[[np.random.Generator], Any]:
        """`sample` at one point, for many draws."""
        return partial(self.sample, x)

    def touches_wall(self, x: Floats, data: Any) -> bool:
        """For a channel of shapes: whether its expectation is negative anywhere."""
        return False

    def remarks(self, x: Floats, data: Any) -> list[tuple[str, str]]:
        """(code, message) for whatever a reader of a fit that ended at `x` should know."""
        return []

    def excess_score_covariance(self, x: Floats, data: Any) -> Floats | None:
        """For weighted events: the covariance of this part's gradient less its Hessian, over `parameters`.

        None where the two are equal on average, as for any true likelihood.
        """
        return None

    def for_many_fits(self) -> "Evaluator":
        """The evaluator that toys and batch tasks use. Its numbers do not depend on what ran before."""
        return self
