"""What one pass over the likelihood yields, and what each kind of part must provide for it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.curvature import BlockPattern, Curvature, add_block, zero_curvature
from hepprof.likelihood.entry import Entry

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# How much a pass computes; each includes value and gradient. FISHER is a cheap curvature that is
# positive where it can be, for steps far from the minimum. HESSIAN is exact.
VALUE: Final = 0
GRADIENT: Final = 1
FISHER: Final = 2
HESSIAN: Final = 3
# At a point like sqrt(0) the slope is infinite. Beyond HUGE, where products would overflow, a slope becomes STEEP.
HUGE: Final = 1e50
STEEP: Final = 1e15


class Evaluation:
    """-ln L and its derivatives at `x`, summed over the parts.

    The first `size` parameters are *outer*: the minimiser moves them, and the curvature covers them.
    The rest are *local* to one bin each; those in `profiled` are solved for during the pass.
    `centres` are the outcomes of the parameters' auxiliary measurements.

    In a fit, quadratic barriers keep expectations from going negative. `barrier_width` widens them, and `barrier` is
    their share of the value.
    """

    __slots__ = (
        "barrier",
        "barrier_width",
        "centres",
        "curvature",
        "gradient",
        "order",
        "pattern",
        "profiled",
        "size",
        "value",
        "x",
    )  # fmt: skip

    def __init__(
        self,
        x: Floats,
        centres: Floats,
        size: int,
        order: int,
        profiled: Mask | None,
        pattern: BlockPattern | None = None,
    ) -> None:
        self.x, self.centres, self.size, self.order, self.profiled = x, centres, size, order, profiled
        self.value, self.barrier_width, self.barrier, self.pattern = 0.0, 1.0, 0.0, pattern
        self.gradient: Floats = np.zeros(len(x))
        self.curvature: Curvature = _NOT_YET

    def again(self, order: int) -> "Evaluation":
        """An empty evaluation at the same point."""
        return Evaluation(self.x.copy(), self.centres, self.size, order, self.profiled, self.pattern)

    def add_curvature(self, matrix: Floats, indices: Indices | None = None) -> None:
        """Add a symmetric matrix over the given parameters. One over all of them is taken over, not copied."""
        if indices is None and self.curvature is _NOT_YET and self.pattern is None:
            self.curvature = matrix
        else:
            add_block(self.own_curvature(), matrix, np.arange(self.size) if indices is None else indices)

    def own_curvature(self) -> Curvature:
        """The curvature so far, to add to in place."""
        if self.curvature is _NOT_YET:
            self.curvature = zero_curvature(self.size, self.pattern)
        return self.curvature


_NOT_YET: Floats = np.empty((0, 0))


class LocalResponse(NamedTuple):
    """How the local parameters follow the outer ones, and how they scatter when those are held.

    That covariance is `diag(variances) - coupling couplingᵀ` within each bin, and zero between bins.
    """

    slopes: "Floats | csr_array"
    variances: Floats
    coupling: Floats
    bins: Indices


class Evaluator(ABC):
    """Some of a model's parts, laid out for speed. It holds no data and no state that a pass changes."""

    parameters: Indices
    """The positions in `x` that it depends on."""
    is_density = True
    """Whether it is the very density that `batch_sampler` draws from, so that toys can be reweighted with it."""
    measured_numbers: int | None = 0
    """How many bins or points it has, if its value is 0 where all are met exactly; None if it has no such floor."""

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
    def batch_sampler(self, x: Floats) -> Callable[[np.random.Generator, int], Any]:
        """Draws so many random datasets at `x`, as a part of `Datasets`."""

    @abstractmethod
    def as_model_data(self, data: Any) -> Mapping[str, Any]:
        """The data by part name, as `Model.with_data` takes them."""

    @abstractmethod
    def why_impossible(self, x: Floats, data: Any) -> str | None:
        """The place and cause, if the value at `x` is not finite."""

    def entries(self, data: Any) -> list[Entry] | None:
        """What `add` does, for compiled callers and data like these; None if it needs Python."""
        return None

    def flat(self, data: Any) -> Floats:
        """The data as its entries read them."""
        return np.ascontiguousarray(data, np.float64)

    def with_terms(self, toys: Any) -> Any:
        """Flat toys, which any model of the same observables may have drawn, with what `flat` adds to them."""
        return toys

    def as_drawn(self, toys: Any) -> Any:
        """Toys in a form whose -ln L is that of the density they were drawn from, also if they have weights."""
        return toys

    def toy_size(self, x: Floats) -> int:
        """About how many numbers a random dataset at `x` has."""
        return len(self.flat(self.observed()))

    def blocks(self) -> Iterable[Indices]:
        """The sets of parameters that its curvature couples."""
        return [self.parameters]

    def remarks(self, x: Floats, data: Any) -> list[tuple[str, str]]:
        """(code, message) for whatever a reader of a fit that ended at `x` should know."""
        return []

    def remarks_at(self, point: Evaluation, data: Any) -> list[tuple[str, str]]:
        """The same, for a point whose pass may have settled some of it."""
        return self.remarks(point.x, data)

    def excess_score_covariance(self, x: Floats, data: Any) -> Floats | None:
        """For weighted events: the covariance of this part's gradient less its Hessian, over `parameters`.

        None where the two are equal on average, as for any true likelihood.
        """
        return None
