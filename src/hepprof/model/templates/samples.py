"""One process in a template channel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.nodes import Formula, Operand, as_formula
from hepprof.model.checks import checked_name, refuse_repeats, settle, tuple_of
from hepprof.model.parameters import only_parameters
from hepprof.model.templates.histograms import Histogram, HistogramLike, as_histogram, non_negative
from hepprof.model.templates.modifiers import BinFactors, HistoSys, Modifier, Morphing, ShapeSys

_ADDITIVE = Morphing()


@dataclass(frozen=True, eq=False, init=False)
class Sample:
    """A histogram of expected counts, times `scale`, changed by `systematics`.

    `variances` (sums of squared weights) default to the histogram's own; plain arrays have none.
    `mc_stat=False` ignores them. `"separate"` gives this sample Poisson parameters of its own,
    `staterror_CHANNEL_SAMPLE[i]`, in place of a share in the channel's.
    """

    name: str
    histogram: Histogram
    scale: Formula
    systematics: tuple[Modifier, ...]
    mc_stat: bool | Literal["separate"]
    morphing: Morphing

    def __init__(
        self,
        name: str,
        histogram: HistogramLike,
        *,
        scale: "Operand | Sequence[Operand] | Floats" = 1.0,
        systematics: Sequence[Modifier] = (),
        variances: HistogramLike | None = None,
        mc_stat: bool | Literal["separate"] = True,
        morphing: Morphing = _ADDITIVE,
    ) -> None:
        owner = f"sample {checked_name(name, 'sample')!r}"
        nominal = as_histogram(histogram, owner)
        if variances is not None:
            what = f"the variances of {owner}"
            given = non_negative(as_histogram(variances, what).values, what)
            if given.shape != nominal.values.shape:
                raise ModelError(f"{owner} has {nominal.values.size} bins but {given.size} variances")
            nominal = replace(nominal, variances=given)
        if mc_stat not in (True, False, "separate"):
            raise ModelError(f"mc_stat of {owner} must be True, False or 'separate', not {mc_stat!r}")
        systematics = tuple_of(systematics, Modifier, f"the systematics of {owner}")
        by_kind: dict[type, list[str]] = {}
        for modifier in systematics:
            by_kind.setdefault(type(modifier), []).append(modifier.name)
        for kind, names in by_kind.items():
            refuse_repeats(names, kind.__name__, owner)
        if isinstance(scale, Sequence | np.ndarray) and not isinstance(scale, str):
            if len(scale) != nominal.values.size:
                raise ModelError(f"{owner} has {nominal.values.size} bins but {len(scale)} scales")
            per_bin = [only_parameters(as_formula(item), f"the scale of {owner}") for item in scale]
            scale, systematics = 1.0, (*systematics, BinFactors("scale", per_bin))
        settle(self, name=name, histogram=nominal, systematics=systematics, mc_stat=mc_stat, morphing=morphing)
        settle(self, scale=only_parameters(as_formula(scale), f"the scale of {owner}"))

    @property
    def nominal(self) -> Floats:
        """The expected counts before any scale or systematic, flat."""
        return self.histogram.values.reshape(-1)

    def histograms(self) -> Iterator[tuple[str, Histogram]]:
        """Every histogram that must have the channel's binning, with a description."""
        owner = f"sample {self.name!r}"
        yield owner, self.histogram
        for modifier in self.systematics:
            if isinstance(modifier, HistoSys):
                for side, varied in (("up", modifier.up), ("down", modifier.down)):
                    if varied is not None:
                        yield f"the {side} variation {modifier.name!r} of {owner}", varied
            elif isinstance(modifier, ShapeSys):
                yield f"ShapeSys {modifier.name!r} of {owner}", Histogram(modifier.errors)
