"""All template channels of a model as one term of the likelihood."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.linalg.blas import dsyrk

from hepprof.arrays import Floats, Mask
from hepprof.likelihood.evaluation import (
    FISHER,
    GRADIENT,
    HESSIAN,
    VALUE,
    Evaluation,
    Evaluator,
    LocalResponse,
)
from hepprof.likelihood.formulas import ParameterFunctions
from hepprof.likelihood.templates import kernels
from hepprof.likelihood.templates.bins import WALL
from hepprof.likelihood.templates.layout import LayoutBuilder
from hepprof.likelihood.templates.records import EXPONENTIAL, INDEX, LINEAR, TRIAL_VALUES
from hepprof.model.parameters import Parameter
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.histograms import bin_name

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_NO_TRIALS: Floats = np.empty((0, len(TRIAL_VALUES)))


class TemplatePass(NamedTuple):
    """What the kernel returns. The curvature is `half + halfᵀ + jacobianᵀ diag(weights) jacobian`."""

    value: float
    walled: bool
    jacobian: Floats
    weights: Floats
    half: Floats
    expected: Floats  # this and the next three are a `BinState`
    ratio: Floats
    leverage: Floats
    freedom: Floats
    row_scale: Floats
    cell_shape: Floats


class TemplateEvaluator(Evaluator):
    """Its data are the counts of all bins. It also evaluates the local parameters' constraints.

    The kernel's inputs are the outer parameters followed by the formulas that scale samples.
    """

    def __init__(
        self,
        channels: Sequence[TemplateChannel],
        parameters: Mapping[str, Parameter],
        position: Mapping[str, int],
        local: Mapping[str, int],
    ) -> None:
        built = LayoutBuilder(channels, parameters, position, local)
        self._channels, self._layout, self._origins, self._outer = channels, built.layout, built.origins, built.outer
        self._formulas = ParameterFunctions(built.formulas, position) if built.formulas else None
        self._inputs = built.outer + len(built.formulas)
        self._edges = np.cumsum([0, *(channel.counts.size for channel in channels)])
        self.local_bins = np.array(list(local.values()), dtype=np.intp)
        self._none_profiled = np.zeros(len(local), dtype=bool)
        names = {p.name for c in channels for p in (*c.declared_parameters(), *c.implied_parameters())}
        self.parameters = np.array(sorted(position[name] for name in names), dtype=np.intp)
        norms, curves = self._layout.norms, self._layout.curves
        self.kinked = np.union1d(
            norms["parameter"][np.isin(norms["kind"], (LINEAR, EXPONENTIAL)) & (norms["log_up"] != -norms["log_down"])],
            curves["parameter"][curves["kind"] == LINEAR],
        ).astype(np.intp)
        self.interpolated = np.union1d(norms["parameter"], curves["parameter"]).astype(np.intp)

    def observed(self) -> Floats:
        return np.concatenate([channel.counts for channel in self._channels])

    def add(self, total: Evaluation, data: Floats) -> None:
        outer, formulas = self._outer, self._formulas
        gradient = total.gradient[:outer] if formulas is None else np.zeros(self._inputs)
        result = self._pass(total, data, gradient)
        total.value += result.value
        total.walled |= result.walled
        if total.order == VALUE or not result.value < np.inf:
            return
        curvature = _curvature(result) if total.order >= FISHER else None
        if formulas is not None:
            through = formulas.jacobian(total.x)
            total.gradient[:outer] += gradient[:outer]
            total.gradient[formulas.parameters] += gradient[outer:] @ through
            if curvature is not None:
                curvature = self._by_parameters(self._by_parameters(curvature, through).T, through)
            if total.order == HESSIAN and not formulas.is_linear:
                total.add_curvature(formulas.weighted_hessian(total.x, gradient[outer:]), formulas.parameters)
        if curvature is not None:
            total.add_curvature(curvature)

    def expected(self, x: Floats) -> Floats:
        return self._predict(x).expected.clip(0)

    def sample(self, x: Floats, random: np.random.Generator) -> Floats:
        return self.sampler(x)(random)

    def sampler(self, x: Floats) -> Callable[[np.random.Generator], Floats]:
        expected = self.expected(x)
        return lambda random: random.poisson(expected).astype(np.float64)

    def as_model_data(self, data: Floats) -> Mapping[str, Any]:
        return self.by_channel(data)

    def by_channel(self, per_bin: Floats) -> dict[str, Floats]:
        pieces = np.split(per_bin, self._edges[1:-1])
        return {channel.name: piece for channel, piece in zip(self._channels, pieces, strict=True)}

    def why_impossible(self, x: Floats, data: Floats) -> str | None:
        expected = self._predict(x).expected
        for index in np.flatnonzero(
            ~np.isfinite(expected) | ((expected <= 0) & (data > 0)) | (expected < -1e3 * WALL)
        ).tolist():
            return f"{self._place(index)} has {data[index]:g} event(s) but expects {expected[index] + 0.0:g}"
        return None

    def remarks(self, x: Floats, data: Floats) -> list[tuple[str, str]]:
        walled = [] if data.all() else np.flatnonzero(self._predict(x).expected < -1e-3 * WALL).tolist()
        message = "the fit stopped where the expectation of {} reaches zero; errors do not hold there"
        return [
            *self._weighted_data,
            *self._corners(x, data),
            *(("zero_expectation", message.format(self._place(index))) for index in walled),
        ]

    def _corners(self, x: Floats, data: Floats) -> list[tuple[str, str]]:
        if not self._layout.rounding.any():
            return []
        fitting = Evaluation(x, x, self._outer, VALUE, self._none_profiled)
        rounded = self._pass(fitting, data, np.zeros(self._inputs)).cell_shape
        cells = np.flatnonzero(abs(rounded - self._predict(x).cell_shape) > 1e-4 * self._layout.rounding + 1e-12)
        rows = np.searchsorted(self._layout.rows["cell"], cells[self._layout.rounding[cells] > 0], side="right") - 1
        message = "sample {0.sample!r} of channel {0.channel!r} ends on its floor in some bin, a corner of -ln L, "
        message += "so the errors of its variations are too small; use a profile interval"
        return [("kink", message.format(self._origins[row])) for row in np.unique(rows).tolist()]

    @cached_property
    def _weighted_data(self) -> list[tuple[str, str]]:
        return [
            ("weighted_data", f"the data of channel {c.name!r} are weighted, but are fitted as plain Poisson counts")
            for c in self._channels
            if c.data.variances is not None and not np.allclose(c.data.variances, c.data.values, rtol=1e-3)
        ]

    def trial_changes(self, point: Evaluation, data: Floats) -> tuple[Floats, Floats]:
        """The steps from each of the `interpolated` parameters to the trial values, and what the
        interpolations' departure from straight lines then adds to -ln L, to first order in the yields."""
        gradient = np.zeros(self._inputs)
        changes = np.zeros((self._inputs, len(TRIAL_VALUES)))
        self._pass(point.again(GRADIENT), data, gradient, changes)
        steps = TRIAL_VALUES - point.x[self.interpolated, None]
        return steps, changes[self.interpolated] - gradient[self.interpolated, None] * steps

    def local_response(self, point: Evaluation, data: Floats) -> LocalResponse:
        result = self._pass(point.again(HESSIAN), data, np.zeros(self._inputs))
        bins, reach = self.local_bins, result.freedom * result.leverage
        slopes = result.jacobian[bins] * -(reach * result.weights[bins])[:, None]
        slopes -= result.jacobian[len(data) :] * ((1 - result.ratio[bins]) * result.freedom)[:, None]
        slopes = self._outer_slopes(slopes, point.x)
        return LocalResponse(slopes, result.freedom, reach * np.sqrt(result.weights[bins]), bins)

    def sample_yields(self, x: Floats) -> dict[str, dict[str, Floats]]:
        """Each sample's expected counts, by channel. A shift of a whole bin is shared out by variance."""
        cells, _, factors = self._cells(x, self._predict(x))
        cells *= factors
        yields = {c.name: {sample.name: np.zeros(c.counts.size) for sample in c.samples} for c in self._channels}
        first_bin = dict(zip(yields, self._edges[:-1], strict=True))
        for origin, start in zip(self._origins, self._layout.rows["cell"], strict=True):
            row = cells[start : start + len(origin.bins)]
            yields[origin.channel][origin.sample][origin.bins - first_bin[origin.channel]] += row
        return yields

    def expected_slopes(self, x: Floats) -> tuple[Floats, Floats]:
        """The derivatives of every bin's expectation by the outer parameters, and of each local
        parameter's own bin by that parameter."""
        result = self._predict(x, FISHER)
        return self._outer_slopes(result.jacobian[: self._edges[-1]], x), result.leverage

    def sample_total_slopes(self, x: Floats) -> tuple[Floats, "csr_array"]:
        """The derivatives of the sums of `sample_yields`, in its order, by the outer and the local parameters."""
        from scipy.sparse import csr_array

        result, layout, bin_count = self._predict(x, FISHER), self._layout, self._edges[-1]
        pairs = [(channel.name, sample.name) for channel in self._channels for sample in channel.samples]
        number = {pair: index for index, pair in enumerate(pairs)}
        owner = np.repeat([number[origin.channel, origin.sample] for origin in self._origins], layout.rows["cells"])
        cells, shares, factors = self._cells(x, result)
        # The same kernel, on a layout that has each sample for a bin and the local parameters as constants.
        summing = copy.copy(self)
        summing._edges, summing._none_profiled = np.array([0, len(pairs)]), self._none_profiled[:0]
        summing._layout = layout._replace(
            column=owner.astype(INDEX),
            unit=layout.unit * factors,
            first_local=np.zeros(len(pairs) + 1, dtype=INDEX),
            locals=layout.locals[:0],
        )
        held = Evaluation(x[: self._outer], x[: self._outer], self._outer, FISHER, None)
        inputs = summing._pass(held, np.zeros(len(pairs)), np.zeros(self._inputs)).jacobian
        local = layout.column >= bin_count
        places = (owner[local], layout.column[local] - bin_count)
        by_local = csr_array(((cells * shares)[local], places), shape=(len(pairs), len(self.local_bins)))
        # A share of a pooled shift falls as the root of the pooled variance grows.
        root = layout.locals["root"] & (result.leverage > 0)
        dilution = np.divide(x[self._outer :], result.leverage, out=np.zeros(len(root)), where=root)
        inputs -= by_local @ (dilution[:, None] * result.jacobian[bin_count:])
        return self._outer_slopes(inputs, x), by_local

    def _cells(self, x: Floats, result: TemplatePass) -> tuple[Floats, Floats, Floats]:
        """Each cell's content; what makes it a yield per unit of its local parameter; and what makes it a yield."""
        layout, ones = self._layout, np.ones(self._edges[-1])
        leverage = np.where(layout.locals["root"], result.leverage, 1.0)
        share = np.divide(1.0, leverage, out=np.zeros(len(leverage)), where=leverage > 0)
        cells = np.repeat(result.row_scale, layout.rows["cells"]) * result.cell_shape * layout.unit
        shares, factors = (np.concatenate([ones, local])[layout.column] for local in (share, share * x[self._outer :]))
        return cells, shares, factors

    def _outer_slopes(self, by_inputs: Floats, x: Floats) -> Floats:
        return by_inputs if self._formulas is None else self._by_parameters(by_inputs, self._formulas.jacobian(x))

    def _predict(self, x: Floats, order: int = VALUE) -> TemplatePass:
        point = Evaluation(x, x, self._outer, order, None)
        return self._pass(point, np.zeros(self._edges[-1]), np.zeros(self._inputs))

    def _pass(self, point: Evaluation, data: Floats, gradient: Floats, trials: Floats = _NO_TRIALS) -> TemplatePass:
        x, outer = point.x, self._outer
        inputs = x[:outer] if self._formulas is None else np.concatenate([x[:outer], self._formulas.values(x)])
        profiled: Mask = self._none_profiled if point.profiled is None else point.profiled
        return TemplatePass._make(
            kernels.evaluate(
                self._layout, inputs, x[outer:], profiled, 0.0 if point.profiled is None else WALL * point.softness,
                data, point.centres[outer:], point.order, gradient, point.gradient[outer:],
                self._trial_table if len(trials) else _NO_TRIALS, trials,
            )
        )  # fmt: skip

    @cached_property
    def _trial_table(self) -> Floats:
        return kernels.tabulate_norms(self._layout)

    def _by_parameters(self, by_inputs: Floats, through: Floats) -> Floats:
        """The chain rule along the last axis, from the kernel's inputs to the outer parameters."""
        assert self._formulas is not None
        chained = by_inputs[:, : self._outer].copy()
        chained[:, self._formulas.parameters] += by_inputs[:, self._outer :] @ through
        return chained

    def _place(self, index: int) -> str:
        which = int(np.searchsorted(self._edges, index, side="right")) - 1
        channel = self._channels[which]
        return f"channel {channel.name!r}, {bin_name(int(index - self._edges[which]), channel.data.values.shape)}"


def _curvature(result: TemplatePass) -> Floats:
    size = result.jacobian.shape[1]
    matrix = result.half if len(result.half) else np.zeros((size, size))
    scaled, positive, negative = kernels.split_by_sign(result.jacobian, result.weights, matrix)
    for sign, rows in ((1.0, scaled[:positive]), (-1.0, scaled[len(scaled) - negative :])):
        if rows.size:
            dsyrk(sign, rows.T, 1.0, matrix.T, 0, 0, 1)  # adds to one triangle, in place
    kernels.symmetrize(matrix)
    return matrix
