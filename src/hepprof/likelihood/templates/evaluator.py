"""All template channels of a model as one term of the likelihood."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Indices, Records
from hepprof.formula.compile.packing import pack
from hepprof.formula.compile.program import Program
from hepprof.formula.nodes import Symbol
from hepprof.likelihood.curvature import LARGE, zeros
from hepprof.likelihood.entry import Entry
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN, VALUE, Evaluation, Evaluator, LocalResponse
from hepprof.likelihood.templates.bins import BARRIER
from hepprof.likelihood.templates.kernel import add_templates
from hepprof.likelihood.templates.layout import LayoutBuilder
from hepprof.likelihood.templates.pieces import Piece, stacked
from hepprof.likelihood.templates.rates import Rates
from hepprof.likelihood.templates.records import PENDING, TRIAL_VALUES, Layout, with_work_space
from hepprof.likelihood.templates.trials import Trials, try_values
from hepprof.model.histograms import bin_name
from hepprof.model.parameters import Parameter
from hepprof.model.templates.channel import TemplateChannel

_MANY_FORMULAS = 64  # with more, the chain rule is applied block by block


class TemplateEvaluator(Evaluator):
    """Its data are the counts of all bins. It also evaluates the local parameters' constraints.

    `interpolated` are the parameters of `NormSys` and `HistoSys`, and `kinked` those with a kink at 0.
    """

    def __init__(
        self,
        channels: Sequence[TemplateChannel],
        parameters: Mapping[str, Parameter],
        position: Mapping[str, int],
        local: Mapping[str, int],
    ) -> None:
        built = LayoutBuilder(channels, parameters, position, local)
        self.channels, self.layout, self.cells, self.outer = channels, built.layout, built.cells, built.outer
        self._formulas, self._parameters = built.formulas, dict(parameters)
        self._position, self._local = position, local
        self.edges = np.array(list(accumulate((channel.counts.size for channel in channels), initial=0)))
        self.measured_numbers = int(self.edges[-1])
        self.counts_per_unit = np.concatenate([channel.counts_per_unit for channel in channels])
        self.local_bins = np.array(list(local.values()), dtype=np.intp)
        names = set().union(*(channel.parameter_names() for channel in channels))
        self.parameters, self.interpolated, self.kinked = (
            np.array(sorted(map(position.__getitem__, own)), dtype=np.intp)
            for own in (names, built.normed | built.morphed, built.kinked)
        )
        self._is_low_rank = self.outer >= LARGE and self._gains_from_low_rank(len(built.normed - built.morphed))

    def _gains_from_low_rank(self, only_norms: int) -> bool:
        """Whether the form of `Rates` takes under half as many numbers as the whole curvature, or as its blocks."""
        rank = self.outer - only_norms + sum(len(channel.samples) for channel in self.channels)
        return bool(2 * rank * self.outer < min(self.outer**2, np.sum(self.layout.blocks["inputs"] ** 2.0)))

    def piece_of(self, layout: Layout) -> Piece:
        """All blocks of a layout that has this one's inputs."""
        return Piece(
            with_work_space(layout, not self._is_low_rank), np.arange(self.outer), self._formulas, self._position
        )

    @cached_property
    def _whole(self) -> Piece:
        return self.piece_of(self.layout)

    @cached_property
    def _by_block(self) -> list[Piece]:
        return list(self._whole.split())

    @cached_property
    def _rates(self) -> Rates:
        rows, blocks, counts = self.layout.rows, self.layout.blocks, self.layout.rows["norms"]
        records = np.arange(counts.sum(dtype=np.intp)) + (rows["norm"].astype(np.intp) - rows["norm_state"]).repeat(
            counts
        )
        inputs = blocks["input"].repeat(blocks["rows"]).repeat(counts) + self.layout.norms["input"][records]
        samples, parameters = self.cells.sample[rows["cell"]].repeat(counts), self.layout.inputs[inputs]
        # A sample with several rows has its norms in each.
        places = np.unique(samples * self.outer + parameters, return_index=True)[1]
        norms = np.array([samples[places], parameters[places], places])
        return Rates(self.channels, self._parameters, self._position, self._local, norms)

    @cached_property
    def _scales(self) -> Program:
        return Program(self._formulas, list(self._position))

    @cached_property
    def _trial_norms(self) -> Floats:
        return np.full((len(self.layout.norms), len(TRIAL_VALUES)), np.nan)

    def __getstate__(self) -> dict[str, Any]:
        """Pieces hold the addresses of BLAS, which mean nothing in another process."""
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("_whole", "_by_block", "_rates", "_threads")
        }

    def _pieces(self, sparse: bool) -> list[Piece]:
        return self._by_block if sparse or len(self._formulas) > _MANY_FORMULAS else [self._whole]

    @cached_property
    def _threads(self) -> threading.local:
        return threading.local()

    def _scratch(self) -> Floats:
        """This thread's working space, which the next pass overwrites."""
        own = vars(self._threads)
        scratch: Floats = own["scratch"] if own else own.setdefault("scratch", zeros(self._whole.layout.spans[-1]))
        return scratch

    def observed(self) -> Floats:
        return np.concatenate([channel.counts for channel in self.channels]) * self.counts_per_unit

    def add(self, total: Evaluation, data: Floats) -> None:
        scratch, order = self._scratch(), min(total.order, GRADIENT) if self._is_low_rank else total.order
        for piece in self._pieces(order >= FISHER and total.pattern is not None):
            piece.add(total, data, scratch, order)
        if order < total.order:  # templates come first, so there is none yet
            total.curvature = self._rates.curvature(total, data, self._whole.view(scratch, "norms"))

    def entries(self, data: Floats) -> list[Entry]:
        names, scratch = list(self._position), int(self._whole.layout.spans[-1])
        return [
            Entry(add_templates, p.layout, [*(Symbol(names[i]) for i in p.parameters), *p.formulas], scratch)
            for p in self._pieces(sparse=False)
        ]

    def blocks(self) -> Iterator[Indices]:
        yield from [np.arange(self.outer)] if self._is_low_rank else (piece.parameters for piece in self._by_block)

    def state(self, x: Floats, fitting: bool = False) -> Callable[[str], Records]:
        """The fields of `Work` by name, after a pass with no data and with the local parameters as given."""
        held = np.zeros(len(x) - self.outer, dtype=bool) if fitting else None
        point, scratch = Evaluation(x.copy(), x, self.outer, VALUE, held), np.empty(self._whole.layout.spans[-1])
        self._whole.run(self._whole.call(point, np.zeros(self.edges[-1]), scratch))
        return lambda name: self._whole.view(scratch, name)

    def expected(self, x: Floats) -> Floats:
        expected: Floats = self.state(x)("bins")["expected"].clip(0)
        return expected

    def batch_sampler(self, x: Floats) -> Callable[[np.random.Generator, int], Floats]:
        expected = self.expected(x)
        return lambda random, count: random.poisson(expected, (count, len(expected))).astype(np.float64)

    def as_model_data(self, data: Floats) -> Mapping[str, Any]:
        return self.by_channel(data / self.counts_per_unit)

    def by_channel(self, per_bin: Floats) -> dict[str, Floats]:
        pieces = np.split(per_bin, self.edges[1:-1])
        return {channel.name: piece for channel, piece in zip(self.channels, pieces, strict=True)}

    def why_impossible(self, x: Floats, data: Floats) -> str | None:
        expected = self.state(x)("bins")["expected"]
        impossible = ~np.isfinite(expected) | ((expected <= 0) & (data > 0)) | (expected < -1e3 * BARRIER)
        for index in np.flatnonzero(impossible).tolist():
            return f"{self._place(index)} has {data[index]:g} event(s) but expects {expected[index] + 0.0:g}"
        return None

    def remarks(self, x: Floats, data: Floats) -> list[tuple[str, str]]:
        rounding, found = self.layout.cells["rounding"], []
        if rounding.any():
            change = abs(self.state(x, fitting=True)("cells")["shape"] - self.state(x)("cells")["shape"])
            samples = [f"sample {s.name!r} of channel {c.name!r}" for c in self.channels for s in c.samples]
            floored = np.unique(self.cells.sample[(change > 1e-4 * rounding + 1e-12) & (rounding > 0)])
            found = [("kink", f"{samples[k]} ends on its floor in some bin, a corner of -ln L") for k in floored]
        negative = [] if data.all() else np.flatnonzero(self.state(x)("bins")["expected"] < -1e-3 * BARRIER).tolist()
        message = "the fit stopped where the expectation of {} reaches zero"
        return [*found, *(("zero_expectation", message.format(self._place(index))) for index in negative)]

    def trial_changes_many(self, x: Floats, counts: Floats, centres: Floats) -> Floats:
        """What the interpolations' departure from straight lines adds to -ln L, to first order in the yields.

        The arguments have a row for each point, whose local parameters are already solved for. The result is by
        point, `interpolated` parameter and value of `TRIAL_VALUES`.
        """
        whole, held = self._whole, np.zeros(x.shape[1] - self.outer, dtype=bool)
        point = Evaluation(x[0].copy(), centres[0], self.outer, GRADIENT, held)
        call = pack(whole.call(point, counts[0].copy(), self._scratch()))
        inputs = np.empty((len(x), whole.size))
        inputs[:, : self.outer] = x[:, : self.outer]
        for index, scale in enumerate(self._scales(x.T) if self._formulas else (), self.outer):
            inputs[:, index] = scale
        arrays = inputs, x[:, self.outer :].copy(), np.ascontiguousarray(counts)
        changes = np.zeros((len(x), whole.size, len(TRIAL_VALUES)))
        tables = self._trial_norms, changes[0].copy(), np.zeros(whole.size, PENDING), changes.ravel()
        trials = pack(Trials(add_templates.address, call.address, *arrays, *tables))
        try_values(whole.packed.address, trials.address)
        return changes.take(self.interpolated, axis=1)

    def local_response(self, point: Evaluation, data: Floats) -> LocalResponse:
        """How the local parameters follow the outer ones at a minimum, and how they scatter about that."""
        again, scratch = point.again(HESSIAN), self._scratch()
        slopes = [piece.jacobian(again, data, scratch, of_locals=True) for piece in self._by_block]
        matrix = stacked(self._by_block, slopes, self.outer, sparse=point.pattern is not None)
        state = self._whole.view(scratch, "locals")
        return LocalResponse(matrix, state["variance"].copy(), state["coupling"].copy(), self.local_bins)

    def sample_yields(self, x: Floats) -> dict[str, dict[str, Floats]]:
        """Each sample's expected yields, by channel. A shift of a whole bin is shared out by variance."""
        contents, factors, _ = self.cell_yields(x)
        sizes = np.repeat(np.diff(self.edges), counts := [len(channel.samples) for channel in self.channels])
        ends = sizes.cumsum()
        places = (ends - self.edges[1:].repeat(counts))[self.cells.sample] + self.cells.bin
        yields = iter(np.split(np.bincount(places, contents * factors, ends[-1]).astype(np.float64), ends[:-1]))
        return {channel.name: {sample.name: next(yields) for sample in channel.samples} for channel in self.channels}

    def cell_yields(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """Each cell's content, the factor that makes it a yield, and the factor's derivative by its local parameter."""
        state, locals_ = self.state(x), self.layout.locals
        scales = state("rows")["scale"].repeat(self.layout.rows["cells"])
        coefficient = np.where(locals_["root"], state("locals")["coefficient"], 1.0)
        slopes = np.divide(locals_["share"], coefficient, out=np.zeros(len(locals_)), where=coefficient > 0)
        factors, per_unit = 1 - locals_["share"] + slopes * x[self.outer :], self.counts_per_unit[self.cells.bin]
        factors, slopes = (np.append(*ends)[self.cells.local] / per_unit for ends in ((factors, 1), (slopes, 0)))
        return scales * state("cells")["shape"] * state("cells")["unit"], factors, slopes

    def local_coefficients(self, x: Floats) -> Floats:
        """The derivative of the yield in each local parameter's bin by that parameter."""
        coefficients: Floats = self.state(x)("locals")["coefficient"] / self.counts_per_unit[self.local_bins]
        return coefficients

    def _place(self, index: int) -> str:
        which = int(np.searchsorted(self.edges, index, side="right")) - 1
        channel = self.channels[which]
        return f"channel {channel.name!r}, {bin_name(int(index - self.edges[which]), channel.data.values.shape)}"
