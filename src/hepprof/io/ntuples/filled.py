"""Histograms that were filled from ntuples, with a record of what was done to them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.files import PathLike, replacing
from hepprof.inference.result import Result
from hepprof.model.histograms import Axis, Histogram
from hepprof.model.parameters import Parameter
from hepprof.model.templates.modifiers import HistoSys, Modifier, NormSys
from hepprof.model.templates.samples import Sample
from hepprof.tables import Table, number

_MOST_CHANGES = 40


class Effect(NamedTuple):
    """The two sides of a systematic, and whether they change the sample's total and its shape."""

    up: Floats
    down: Floats
    on_total: bool = True
    on_shape: bool = True

    def factors(self, nominal: Floats) -> tuple[float, float]:
        """On the total. Unless all three totals are positive there are none, and the shape carries it all."""
        total, up, down = (float(values.sum()) for values in (nominal, self.up, self.down))
        return (up / total, down / total) if min(total, up, down) > 0 else (1.0, 1.0)


class Template(NamedTuple):
    values: Floats
    variances: Floats
    systematics: dict[str, Effect]


class FilledRegion(NamedTuple):
    edges: Floats
    label: str
    samples: dict[str, Template]


class Generated(NamedTuple):
    """A sample's generator-level spectrum, with the names of each bin's sample and strength."""

    edges: Floats
    values: Floats
    samples: tuple[str, ...]
    strengths: tuple[str, ...]


class Change(NamedTuple):
    """What an option did to a sample, or to one of its systematics."""

    region: str
    sample: str
    systematic: str
    option: str
    what: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Filled(Result):
    """The histograms that `hp.ntuples.fill` made.

    Attributes:
        regions: `regions[region].samples[sample]` has `values`, `variances`, and `systematics[name].up` and `.down`.
        changes: What each option, such as smoothing or pruning, did.
        generated: For each sample with a `Truth`, the `edges`, `values` and `strengths` that `hp.unfold` takes.
    """

    regions: dict[str, FilledRegion]
    changes: tuple[Change, ...]
    generated: dict[str, Generated] = field(default_factory=dict)

    def histogram(self, region: str, sample: str) -> Histogram:
        """The nominal histogram of a `sample` in a `region`, as channels and samples take it."""
        check_choice("region", region, self.regions)
        edges, label, samples = self.regions[region]
        check_choice(f"sample in region {region!r}:", sample, samples)
        return Histogram(samples[sample].values, samples[sample].variances, (Axis(edges, label),))

    def modifiers(self, region: str, sample: str) -> list[NormSys | HistoSys]:
        """Each systematic as a factor on the total and a change of shape that keeps it, which share a parameter."""
        nominal, made = self.histogram(region, sample).values, list[NormSys | HistoSys]()
        for name, effect in self.regions[region].samples[sample].systematics.items():
            up, down = effect.factors(nominal)
            made += [NormSys(name, up, down)] if effect.on_total else []
            made += [HistoSys(name, effect.up / up, effect.down / down)] if effect.on_shape else []
        return made

    def sample(self, region: str, name: str, *, systematics: Sequence[Modifier] = (), **options: Any) -> Sample:
        """An `hp.Sample` with its filled systematics.

        Args:
            region: The region's name.
            name: The sample's name.
            systematics: Further systematics, which were not filled.
            **options: Those of `hp.Sample`, such as `scale`.
        """
        return Sample(
            name, self.histogram(region, name), systematics=[*self.modifiers(region, name), *systematics], **options
        )

    def response_samples(self, region: str, name: str, *, systematics: Sequence[Modifier] = ()) -> list[Sample]:
        """A sample with a free strength for each generator-level bin, and last the events outside those bins.

        Args:
            region: The region's name.
            name: The name of a sample with a `Truth`.
            systematics: Further systematics of all of them, which were not filled.
        """
        check_choice("sample with a truth", name, self.generated)
        _, _, samples, strengths = self.generated[name]
        scales = {sample: Parameter(strength, 1.0) for sample, strength in zip(samples, strengths, strict=True)}
        pieces = (*samples, f"{name}_outside")
        return [self.sample(region, piece, systematics=systematics, scale=scales.get(piece, 1.0)) for piece in pieces]

    def without(self, sample: str, regions: Collection[str]) -> Self:
        """A copy that says nothing of one sample in these regions, as of the data where they are blind."""
        kept = {
            name: region._replace(
                samples={s: t for s, t in region.samples.items() if s != sample or name not in regions}
            )
            for name, region in self.regions.items()
        }
        changes = tuple(change for change in self.changes if change.sample in kept[change.region].samples)
        return replace(self, regions=kept, changes=changes)

    def write_root(self, path: PathLike) -> None:
        """Write all histograms to `path`, as `REGION/SAMPLE` and `REGION/SAMPLE_SYSTEMATICUp`, which a config reads."""
        import boost_histogram
        import uproot

        written = set()
        with replacing(path) as partial, uproot.recreate(partial) as file:
            for region, name, values, variances in self._histograms():
                key = f"{region}/{name}"
                if key in written or set(region + name) & set("/;:"):
                    raise ModelError(f"{key!r} cannot name a histogram: it is there twice, or holds one of / ; :")
                written.add(key)
                axis = boost_histogram.axis.Variable(self.regions[region].edges)
                axis.label = self.regions[region].label
                histogram = boost_histogram.Histogram(axis, storage=boost_histogram.storage.Weight())
                histogram[...] = np.column_stack([values, variances])
                file[key] = histogram

    def table(self) -> Table:
        rows = [
            [region, name, number(template.values.sum(), 6), number(np.sqrt(template.variances.sum()), 3), str(kept)]
            for region, filled in self.regions.items()
            for name, template in filled.samples.items()
            for kept in [sum(effect.on_total or effect.on_shape for effect in template.systematics.values())]
        ]
        notes = [f"{option}: {', '.join(filter(None, place))}: {what}" for *place, option, what in self.changes]
        if (more := len(notes) - _MOST_CHANGES) > 0:
            notes[_MOST_CHANGES:] = [f"and {more} more, which the result lists under 'changes'"]
        return self._table("Filled histograms", ["region", "sample", "yield", "MC error", "systematics"], rows, notes)

    def _histograms(self) -> Iterator[tuple[str, str, Floats, Floats]]:
        for region, filled in self.regions.items():
            for sample, template in filled.samples.items():
                yield region, sample, template.values, template.variances
                for name, effect in template.systematics.items():
                    for side, values in (("Up", effect.up), ("Down", effect.down)):
                        yield region, f"{sample}_{name}{side}", values, np.zeros_like(values)
