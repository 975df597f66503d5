"""Channels in which a formula predicts one number at each point: measured values, or efficiencies."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.errors import ModelError
from hepprof.formula.integrate.integral import integral
from hepprof.formula.nodes import Formula, Operand, as_formula, substitute, symbols
from hepprof.model.checks import checked_name, copy_with, finite, settle
from hepprof.model.columns import column_names, numeric_column
from hepprof.model.first_fit import covariance_from_first_fits
from hepprof.model.histograms import Histogram, HistogramLike, as_histogram, checked_edges, float_array
from hepprof.model.observables import Category, Observable, distinct_observables, observables_in
from hepprof.model.parameters import Parameter, only_parameters, parameters_in
from hepprof.model.parametric.events import Counts
from hepprof.model.parts import Channel
from hepprof.model.shapes.distribution import landmarks_in, marked
from hepprof.model.shapes.marginals import cell_columns, cell_region


@dataclass(frozen=True, eq=False)
class Points:
    """Measured values with their variances. `left_out` points were outside the observables' ranges."""

    values: Floats
    variances: Floats
    left_out: int = 0
    typical_weight: ClassVar[None] = None


@dataclass(frozen=True, eq=False, init=False, repr=False)
class CurveChannel(Channel):
    """What channels of points and of efficiencies share.

    Attributes:
        predictions: One formula for all points, or one for each.
        observables: The observables in the formula.
        columns: Their values at the fitted points; for bins, the centres.
        edges: The edges of the fitted bins, if the points are bins.
        kept: Which of the given points lie in the observables' ranges, and are fitted.
    """

    name: str
    predictions: tuple[Formula, ...]
    observables: tuple[Observable, ...]
    columns: dict[str, Floats]
    edges: Floats | None
    kept: Mask
    data: Any

    @property
    def size(self) -> int:
        """The number of fitted points."""
        return int(np.count_nonzero(self.kept))

    @property
    def axes(self) -> tuple[Observable, ...]:
        """The observables that the data can be shown along."""
        return self.observables

    def declared_parameters(self) -> Iterable[Parameter]:
        return parameters_in(self.predictions)

    def scales(self) -> Iterable[Formula]:
        if not self.columns:
            return self.predictions
        rows = {int(pick(column)) for column in self.columns.values() for pick in (np.argmin, np.argmax)}
        places = ({name: float(column[row]) for name, column in self.columns.items()} for row in sorted(rows))
        return [substitute(self.predictions[0], place) for place in places]

    def mean(self) -> tuple[Formula, dict[str, Floats]]:
        """The one formula as it is fitted, averaged over each bin if there are bins; and the columns that it needs."""
        formula = marked(self.predictions[0])
        if self.edges is None or not self.observables or isinstance(x := self.observables[0], Category):
            return formula, self.columns
        ((low, high),) = cell_region([x.name])[x.name]
        average = integral(formula, x, low, high, landmarks_in(formula, x)) / (high - low)
        return average, cell_columns([x], [self.edges], [np.ones(self.size, dtype=bool)])

    @abstractmethod
    def holding(self, numbers: Floats) -> Any:
        """Data with these `values`."""

    @abstractmethod
    def expected(self, means: Floats) -> Floats:
        """The `values` of the Asimov data, for these predictions."""

    @abstractmethod
    def drawn(self, means: Floats, random: np.random.Generator, count: int) -> Floats:
        """A row of `values` for each of so many toys."""

    @property
    def _owner(self) -> str:
        return f"channel {self.name!r}"

    def _declare(self, predictions: Sequence[Operand], first: Histogram, at: Any, edges: Any) -> None:
        owner, size = self._owner, first.values.size
        what = f"the prediction of {owner}"
        formulas = tuple(p if isinstance(p, Formula) else as_formula(finite(p, what)) for p in predictions)
        for symbol in symbols(formulas):
            if not isinstance(symbol, Parameter | Observable):
                raise ModelError(f"{what} holds {symbol.name!r}, which is neither a parameter nor an observable")
        observables = distinct_observables(observables_in(formulas), owner)
        if shared := {x.name for x in observables} & {p.name for p in parameters_in(formulas)}:
            raise ModelError(f"{owner} has both a parameter and an observable named {min(shared)!r}")
        if at is not None and edges is not None:
            raise ModelError(f"{owner} takes either points, at=, or bins, edges=")
        edges = first.axes[0].edges if at is None and edges is None and first.axes else edges
        kept, columns = np.ones(size, dtype=bool), {}
        if edges is not None:
            if len(edges := checked_edges(edges, owner)) != size + 1 or len(observables) > 1:
                raise ModelError(f"{owner} has {size} bins, so it needs {size + 1} edges and at most one observable")
            for x in observables:
                columns[x.name] = (edges[1:] + edges[:-1]) / 2
                kept = (edges[:-1] >= x.lower - 1e-4 * np.diff(edges)) & (edges[1:] <= x.upper + 1e-4 * np.diff(edges))
            edges = edges[np.append(kept, False) | np.append(False, kept)]
        for x in observables if edges is None else ():
            columns[x.name] = column = self._column(at, x, size, len(observables))
            kept &= (x.lower <= column) & (column <= x.upper) | isinstance(x, Category)
        for x in observables:
            if isinstance(x, Category) and len(others := np.setdiff1d(columns[x.name], x.values)):
                raise ModelError(f"{owner} has a point at {x.name} = {others[0]:g}, which is not among its values")
        if not kept.any():
            raise ModelError(f"{owner} has no point in the range of its observables")
        columns = {name: column[kept] for name, column in columns.items()}
        settle(self, predictions=formulas, observables=observables, columns=columns, edges=edges, kept=kept)

    def _column(self, at: Any, x: Observable, size: int, observables: int) -> Floats:
        names = column_names(at)
        if at is None or (x.name not in names if names is not None else observables > 1):
            raise ModelError(f"{self._owner} needs the values of {x.name!r}: give at={{{x.name!r}: ...}}")
        column: Floats = numeric_column(at if names is None else at[x.name], f"column {x.name!r} of {self._owner}")
        if len(column) != size:
            raise ModelError(f"{self._owner} has {size} points, but {len(column)} values of {x.name!r}")
        return column

    def _listed(self, numbers: HistogramLike, what: str, size: int | None = None) -> Histogram:
        histogram = as_histogram(numbers, f"{what} of {self._owner}")
        if histogram.values.ndim != 1 or size not in (None, histogram.values.size):
            count = "" if size is None else f" of the {size}"
            raise ModelError(f"{what} of {self._owner} must be a flat list, with one number for each{count} points")
        return histogram

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} of {self.size} points>"


@dataclass(frozen=True, eq=False, init=False, repr=False)
class PointsChannel(CurveChannel):
    """Measured values with Gaussian errors, and a formula that predicts them: -ln L = χ² / 2.

    `hp.goodness_of_fit` gives the χ² and its p-value.

    Args:
        name: The channel's name.
        values: The measured values. A histogram brings its edges and errors.
        prediction: A formula of parameters and observables; or a list, with a formula of parameters for each point.
        at: Where the points lie: an array, or a dict or data frame by observable. Points outside an observable's
            range are left out and counted.
        edges: In place of `at`, the edges of bins. The formula is averaged over each.
        errors: The standard deviation of each value, or one for all.
        covariance: The covariance matrix of the values. The squares of any `errors` are added to its diagonal.

    Examples:
        >>> x = hp.Observable("x", 0, 4)
        >>> line = hp.Parameter("a", 0.0) + hp.Parameter("b", 1.0) * x
        >>> model = hp.Model([hp.PointsChannel("scan", [1.0, 2.5, 3.0], line, at=[1, 2, 3], errors=0.5)])
        >>> round(hp.fit(model).values["b"], 3), round(hp.goodness_of_fit(model).statistic, 3)
        (1.0, 0.667)
    """

    data: Points
    root: Floats | None  # the lower Cholesky factor of the covariance; None if the points are independent

    def __init__(
        self,
        name: str,
        values: HistogramLike,
        prediction: Formula | float | Sequence[Formula | float],
        *,
        at: Any = None,
        edges: Any = None,
        errors: Any = None,
        covariance: Any = None,
    ) -> None:
        settle(self, name=checked_name(name, "channel"))
        owner, measured = self._owner, self._listed(values, "the values")
        size, given = measured.values.size, list[Any]([prediction])
        if isinstance(prediction, list | tuple | np.ndarray):
            if len(given := list(prediction)) != size:
                raise ModelError(f"{owner} has {size} values, but {len(given)} predictions")
            for formula in (formula for formula in given if isinstance(formula, Formula)):
                only_parameters(formula, f"the list of predictions of {owner}")
        self._declare(given, measured, at, edges)
        variances = np.zeros(size)
        if errors is not None:
            errors = np.full(size, errors) if np.ndim(errors) == 0 else errors
            variances = (errors := self._listed(errors, "the errors", size).values) * abs(errors)
        elif covariance is None:
            if measured.variances is None:
                raise ModelError(f"{owner} needs errors= or covariance=")
            variances = measured.variances
            if measured.first_fit is not None:
                shared = covariance_from_first_fits([(measured.first_fit, 1.0, lambda sums: sums)])
                covariance, variances = np.diag(variances) + shared, np.zeros(size)
        for index in np.flatnonzero(self.kept & (variances <= 0 if covariance is None else variances < 0))[:1]:
            raise ModelError(f"the error of point {index} of {owner} is not positive")
        variances, root = variances[self.kept], None
        if covariance is not None:
            root = self._root(float_array(covariance, f"the covariance of {owner}"), variances)
            variances = (root * root).sum(axis=1)
        settle(self, root=root, data=Points(measured.values[self.kept], variances, size - self.size))

    def _root(self, matrix: Floats, variances: Floats) -> Floats:
        size, what = len(self.kept), f"the covariance of {self._owner}"
        if matrix.shape != (size, size):
            raise ModelError(f"{what} must be {size}x{size}, not of the shape {matrix.shape}")
        scale = np.sqrt(abs(matrix.diagonal()))
        if (abs(matrix - matrix.T) > 1e-6 * scale * scale[:, None]).any():
            raise ModelError(f"{what} is not symmetric")
        matrix = matrix[np.ix_(self.kept, self.kept)] + np.diag(variances)
        try:
            root = np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            root = 0 * matrix
        if not (root.diagonal() ** 2 > 1e-12 * abs(matrix.diagonal())).all():
            raise ModelError(f"{what} is not positive definite; of a normalised spectrum, leave out one point")
        return np.asarray(root, np.float64)

    def with_data(self, data: HistogramLike | Points) -> Self:
        """A copy with other values, and the same errors.

        Args:
            data: One for each point that the channel was given.
        """
        if not isinstance(data, Points):
            data = self.holding(self._listed(data, "the values", len(self.kept)).values[self.kept])
        return copy_with(self, data=data)

    def holding(self, numbers: Floats) -> Points:
        return Points(numbers, self.data.variances)

    def expected(self, means: Floats) -> Floats:
        return means

    def drawn(self, means: Floats, random: np.random.Generator, count: int) -> Floats:
        noise = random.standard_normal((count, self.size))
        return means + (noise * np.sqrt(self.data.variances) if self.root is None else noise @ self.root.T)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class EfficiencyChannel(CurveChannel):
    """How many trials passed at each point, and a formula for the probability of passing: a binomial likelihood.

    Args:
        name: The channel's name.
        passed: For each event, whether it passed; or with `total`, how many did. A histogram brings its edges.
        efficiency: A formula of parameters and observables. A fit keeps it between 0 and 1 at the points.
        total: The number of trials at each point or in each bin; by default one.
        at: Where the events or points lie: an array, or a dict or data frame by observable. Those outside an
            observable's range are left out and counted.
        edges: In place of `at`, the edges of bins. The formula is averaged evenly over each.

    Examples:
        >>> trigger = hp.EfficiencyChannel("trigger", [45], hp.Parameter("eff", 0.5), total=[50])
        >>> fit = hp.fit(hp.Model([trigger]))
        >>> round(fit.values["eff"], 3), round(fit.errors["eff"], 3)
        (0.9, 0.042)
    """

    data: Counts  # those that passed at each point, and then those that failed
    total: Floats

    def __init__(
        self,
        name: str,
        passed: HistogramLike,
        efficiency: Operand,
        *,
        total: HistogramLike | None = None,
        at: Any = None,
        edges: Any = None,
    ) -> None:
        settle(self, name=checked_name(name, "channel"))
        size = (first := self._listed(passed, "the passed counts")).values.size
        total = np.full(size, 1 if total is None else total) if total is None or np.isscalar(total) else total
        trials = self._listed(total, "the totals", size)
        if first.axes and trials.axes and not first.axes[0].matches(trials.axes[0]):
            raise ModelError(f"the passed and the total histogram of {self._owner} have different bins")
        self._declare([efficiency], first if first.axes else trials, at, edges)
        settle(self, total=self._counted(trials, "totals")[self.kept])
        settle(self, data=self._counts(first))

    @property
    def is_per_event(self) -> bool:
        return bool(self.total.max() == 1 and self.edges is None)

    def with_data(self, data: HistogramLike | Counts) -> Self:
        """A copy in which others passed, out of the same totals.

        Args:
            data: The passed counts, one for each point that the channel was given.
        """
        is_own = isinstance(data, Counts)
        return copy_with(self, data=data if is_own else self._counts(self._listed(data, "the counts", len(self.kept))))

    def _counted(self, histogram: Histogram, what: str) -> Floats:
        values, variances = histogram.values, histogram.variances
        if (values < 0).any() or (values % 1).any() or not (variances is None or np.array_equal(values, variances)):
            raise ModelError(
                f"the {what} of {self._owner} must be numbers of unweighted events; "
                "fit efficiencies of weighted events, with their errors, in a PointsChannel"
            )
        return values

    def _counts(self, histogram: Histogram) -> Counts:
        passed = self._counted(histogram, "passed counts")[self.kept]
        for row in np.flatnonzero(passed > self.total)[:1]:
            raise ModelError(
                f"at point {np.flatnonzero(self.kept)[row]} of {self._owner}, {passed[row]:g} passed out of "
                f"{self.total[row]:g}; total= counts the passed and the failed together"
            )
        return Counts(np.append(passed, self.total - passed), None, len(self.kept) - self.size)

    def holding(self, numbers: Floats) -> Counts:
        return Counts(numbers)

    def expected(self, means: Floats) -> Floats:
        return np.append(passed := self.total * means.clip(0, 1), self.total - passed)

    def drawn(self, means: Floats, random: np.random.Generator, count: int) -> Floats:
        passed = random.binomial(self.total.astype(np.int64), means.clip(0, 1), (count, self.size))
        return np.hstack([passed, self.total - passed])
