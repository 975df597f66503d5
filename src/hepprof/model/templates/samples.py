"""One process in a template channel."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.nodes import Formula, Operand, as_formula
from hepprof.model.checks import checked_name, refuse_repeats, settle, tuple_of
from hepprof.model.histograms import Histogram, HistogramLike, as_histogram, non_negative
from hepprof.model.parameters import only_parameters
from hepprof.model.templates.modifiers import BinFactors, HistoSys, Modifier, Morphing, ShapeSys
from hepprof.model.templates.variation_tables import Systematics

_ADDITIVE = Morphing()


@dataclass(frozen=True, eq=False, init=False)
class Sample:
    """One process in a template channel: a histogram of expected counts, with what scales and varies it.

    Args:
        name: Its name within the channel.
        histogram: An array, the pair from `numpy.histogram`, or a histogram of boost-histogram, hist or uproot.
        scale: A number, parameter or formula that multiplies it; or a list with one for each bin.
        systematics: Its `NormSys`, `HistoSys`, `ShapeSys` and `ShapeFactor` modifiers.
        variances: The sums of squared MC weights; by default the histogram's own. A plain array has none.
        mc_stat: False ignores the variances. "separate" gives the sample Poisson parameters of its own,
            `staterror_CHANNEL_SAMPLE[i]`, in place of a share in the channel's.
        morphing: How its `HistoSys` variations combine.

    Examples:
        >>> mu = hp.Parameter("mu", 1.0)
        >>> signal = hp.Sample("signal", [2.0, 8.0], scale=mu, systematics=[hp.NormSys("lumi", 1.02)])
        >>> signal.nominal.tolist()
        [2.0, 8.0]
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
        systematics: Sequence[Modifier] | Systematics = (),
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
        per_bin = []
        if isinstance(scale, Sequence | np.ndarray) and not isinstance(scale, str):
            if len(scale) != nominal.values.size:
                raise ModelError(f"{owner} has {nominal.values.size} bins but {len(scale)} scales")
            formulas = [only_parameters(as_formula(item), f"the scale of {owner}") for item in scale]
            scale, per_bin = 1.0, [BinFactors("scale", formulas)]
        if isinstance(systematics, Systematics):
            settle(self, _tables=systematics._replace(others=[*systematics.others, *per_bin]))
        else:
            settle(self, systematics=(*_checked(systematics, owner), *per_bin))
        settle(self, name=name, histogram=nominal, mc_stat=mc_stat, morphing=morphing)
        settle(self, scale=only_parameters(as_formula(scale), f"the scale of {owner}"))

    @cached_property
    def _tables(self) -> Systematics:
        return Systematics.of(self.systematics)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """A reader gives only the tables, so `systematics` is made when it is first asked for."""
            if name != "systematics" or "_tables" not in vars(self):
                raise AttributeError(f"'Sample' object has no attribute {name!r}")
            return vars(self).setdefault(name, tuple(self._tables.modifiers()))

    def __getstate__(self) -> dict[str, Any]:
        """Copies may get other systematics, so they leave out the tables."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def nominal(self) -> Floats:
        """The expected counts before any scale or systematic, flat."""
        return self.histogram.values.reshape(-1)

    def histograms(self) -> Iterator[tuple[str, Histogram]]:
        """Every histogram that must have the channel's binning, with a description.

        Variations that are plain arrays of the nominal's shape are left out, since they add nothing to check.
        """
        owner, shape = f"sample {self.name!r}", self.histogram.values.shape
        yield owner, self.histogram
        for modifier in vars(self).get("systematics") or self._tables.others:
            if isinstance(modifier, HistoSys):
                if (up := modifier.up) is not None and (up.axes or up.values.shape != shape):
                    yield f"the up variation {modifier.name!r} of {owner}", up
                if (down := modifier.down) is not None and (down.axes or down.values.shape != shape):
                    yield f"the down variation {modifier.name!r} of {owner}", down
            elif isinstance(modifier, ShapeSys):
                yield f"ShapeSys {modifier.name!r} of {owner}", Histogram(modifier.errors)


def tables_of(sample: Sample) -> Systematics:
    """The sample's systematics by column, for code that must be quick with very many."""
    return sample._tables


def _checked(systematics: Sequence[Modifier], owner: str) -> tuple[Modifier, ...]:
    systematics = tuple_of(systematics, Modifier, f"the systematics of {owner}")
    by_kind: dict[type, list[str]] = defaultdict(list)
    for modifier in systematics:
        by_kind[type(modifier)].append(modifier.name)
    for kind, names in by_kind.items():
        refuse_repeats(names, kind.__name__, owner)
    return systematics
