"""The curvature where there are far more rate uncertainties than samples, at a cost that is linear in them.

A sample's `NormSys` act only through their product. So the kernel gives the curvature by those products and the few
other parameters, and the chain rule turns that into a diagonal plus a matrix of low rank.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hepprof.arrays import Floats, Indices, Records
from hepprof.likelihood.curvature.low_rank import LowRankMatrix
from hepprof.likelihood.evaluation import HESSIAN, Evaluation
from hepprof.likelihood.templates.layout import LayoutBuilder
from hepprof.likelihood.templates.pieces import Piece
from hepprof.likelihood.templates.records import with_work_space
from hepprof.model.checks import copy_with
from hepprof.model.parameters import Parameter
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.samples import Sample, tables_of
from hepprof.model.templates.variation_tables import VariationTable


class Rates:
    """The channels with one factor in place of each sample's `NormSys`, and the way back to those.

    `norms` has the sample, the parameter and the place in `Work.norms` of each `NormSys`, as three rows.
    """

    def __init__(
        self,
        channels: Sequence[TemplateChannel],
        parameters: Mapping[str, Parameter],
        position: Mapping[str, int],
        local: Mapping[str, int],
        norms: Indices,
    ) -> None:
        rates: list[str] = []

        def merged(sample: Sample) -> Sample:
            rates.append(f"\0{len(rates)}")
            scale, tables = sample.scale * Parameter(rates[-1], 1.0), tables_of(sample)._replace(norms=VariationTable())
            return Sample(sample.name, sample.histogram, scale=scale, systematics=tables, morphing=sample.morphing)

        channels = [copy_with(channel, samples=tuple(map(merged, channel.samples))) for channel in channels]
        direct = sorted(set().union(*(channel.parameter_names() for channel in channels)).difference(rates, local))
        own = {name: index for index, name in enumerate([*rates, *direct, *local])}
        built = LayoutBuilder(channels, parameters, own, local)
        self._piece = Piece(with_work_space(built.layout), np.arange(built.outer), built.formulas, own)
        self._norms, self._count, self._direct = norms, len(rates), [position[name] for name in direct]

    def curvature(self, point: Evaluation, data: Floats, states: Records) -> LowRankMatrix:
        """From the `states` of the norms, as a pass at this point has left them."""
        (sample, parameter, place), count, size = self._norms, self._count, self._piece.parameters.size
        rates, states = np.ones(count), states[place]
        np.multiply.at(rates, sample, states["value"])
        x = np.concatenate([rates, point.x[self._direct], point.x[point.size :]])
        inner = Evaluation(x, np.append(np.zeros(size), point.centres[point.size :]), size, point.order, point.profiled)
        inner.barrier_width = point.barrier_width
        self._piece.add(inner, data, np.empty(self._piece.layout.spans[-1]), point.order)
        vectors, units = np.zeros((point.size, size)), np.append(rates, np.ones(size - count))
        vectors[parameter, sample], vectors[self._direct, np.arange(count, size)] = states["log_slope"], 1.0
        # By the logarithms of the rates, in which the norms add.
        values, slopes = np.asarray(inner.own_curvature()) * units * units[:, None], rates * inner.gradient[:count]
        slopes *= point.order == HESSIAN
        values[np.diag_indices(count)] += slopes
        own = np.bincount(parameter, slopes[sample] * states["log_second"], point.size).astype(np.float64)
        return LowRankMatrix(own, vectors, values)
