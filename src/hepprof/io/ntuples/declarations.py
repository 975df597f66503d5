"""What to fill: regions, samples and systematics. Every text is a formula over branches, unless it is a name."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, get_args

import numpy as np

from hepprof.errors import ModelError, check_choice
from hepprof.files import PathLike
from hepprof.model.checks import checked_name, finite, positive, settle, tuple_of, whole_number
from hepprof.model.histograms import checked_edges, float_array

DATA = "data"
MAX_BINS = 100_000
Flow = Literal["drop", "fold"]
Files = PathLike | Sequence[PathLike]


@dataclass(frozen=True)
class Region:
    """A selection of events, with the histogram to fill from them.

    Args:
        name: The name of the channel that it becomes.
        observable: A formula of branches, for the histogram's axis.
        selection: A formula that is true for the region's events.
        bins: The number of equal bins, the low end and the high end.
        edges: The bin edges, in place of `bins`.
        rebin: How many bins to join after filling, or the edges to keep.
        flow: "drop" leaves out what lies outside the bins, and "fold" adds it to the end bins.
        label: The title of the axis, if not the observable's formula.
    """

    name: str
    observable: str
    _: KW_ONLY
    selection: str = "1"
    bins: tuple[int, float, float] | None = None
    edges: Sequence[float] = ()
    rebin: int | Sequence[float] = 1
    flow: Flow = "drop"
    label: str = ""

    def __post_init__(self) -> None:
        owner = f"region {checked_name(self.name, 'region')!r}"
        check_choice("flow", self.flow, get_args(Flow))
        if (self.bins is None) == (not np.size(self.edges)) or (self.bins is not None and np.shape(self.bins) != (3,)):
            raise ModelError(f"{owner} needs either bins (their number, the low end, the high end) or edges")
        edges = self.edges
        if self.bins is not None:
            if whole_number(self.bins[0], f"the number of bins of {owner}", least=1) > MAX_BINS:
                raise ModelError(f"{owner} is over the limit of {MAX_BINS:,} bins")
            low, high = (finite(end, f"an end of {owner}") for end in self.bins[1:])
            # Rounded, so that a value of 0.3 is on the edge at 0.3 and not under one at 0.30000000000000004.
            digits = 12 - int(np.log10(max(abs(low), abs(high), 1e-300)))
            edges = [round(edge, digits) for edge in np.linspace(low, high, self.bins[0] + 1).tolist()[1:-1]]
            edges = [low, *edges, high]
        array = float_array(edges, f"the edges of {owner}")
        if array.ndim != 1 or len(array) < 2 or (np.diff(array) <= 0).any():
            raise ModelError(f"the edges of {owner} must be two or more rising numbers")
        settle(self, edges=tuple(array.tolist()), bins=None)
        self.kept_edges()

    def kept_edges(self) -> list[int]:
        """The positions of the edges that are left after rebinning."""
        edges, what = np.array(self.edges), f"rebin of region {self.name!r}"
        if not np.ndim(self.rebin):
            if (len(edges) - 1) % (step := whole_number(self.rebin, what, least=1)):
                raise ModelError(f"{what} is {step}, which does not divide its {len(edges) - 1} bins")
            return list(range(0, len(edges), step))
        wanted = float_array(self.rebin, what).ravel()
        kept = np.searchsorted((edges[1:] + edges[:-1]) / 2, wanted)
        for edge in wanted[abs(edges[kept] - wanted) > 1e-6 * np.diff(edges).min()]:
            raise ModelError(f"{what} lists {edge:g}, which is not one of its edges")
        if len(kept) < 2 or (np.diff(kept) <= 0).any():
            raise ModelError(f"{what} must be two or more rising edges")
        return [int(position) for position in kept]


@dataclass(frozen=True)
class Truth:
    """The generator-level bins of a sample that is to be unfolded. Its tree must also hold unreconstructed events.

    The sample is filled as `NAME_0`, `NAME_1` and so on, and `NAME_outside` for the events outside these bins.

    Args:
        observable: A formula of branches, for the generator-level variable.
        edges: Its bin edges.
        selection: A formula that is true in the fiducial region.
        weight: The weight of a generated event, if the sample's own includes corrections for the detector.
        luminosity: What the generated events are divided by, to give a cross-section.
        strength: The bins' free strengths are named this, followed by 0, 1 and so on.
    """

    observable: str
    edges: Sequence[float]
    _: KW_ONLY
    selection: str = "1"
    weight: str | None = None
    luminosity: float = 1.0
    strength: str = "r"

    def __post_init__(self) -> None:
        checked_name(self.strength, "strength")
        settle(self, edges=tuple(checked_edges(self.edges, "the generator-level bins").tolist()))
        settle(self, luminosity=positive(self.luminosity, "the luminosity"))


@dataclass(frozen=True)
class Sample:
    """The events of one process, or of the data.

    Args:
        name: Its name. The sample called "data" has no systematics.
        files: ROOT files; names may hold `*`, `?` and `**`.
        tree: The TTree or RNTuple, if a file has several.
        selection: A formula that is true for the events to use, in every region.
        weight: A formula for each event's weight.
        normalisation: A factor on all weights, such as the cross-section times the luminosity.
        sum_of_weights: A formula whose total over all entries, before any selection, divides the weights.
        sum_tree: The tree that this total is taken from, if not the sample's own.
        regions: The regions that it is filled in, if not all.
        truth: Its generator-level bins, if it is to be unfolded.
    """

    name: str
    files: Files
    _: KW_ONLY
    tree: str | None = None
    selection: str = "1"
    weight: str = "1"
    normalisation: float = 1.0
    sum_of_weights: str | None = None
    sum_tree: str | None = None
    regions: Sequence[str] | None = None
    truth: Truth | None = None

    def __post_init__(self) -> None:
        owner = f"sample {checked_name(self.name, 'sample')!r}"
        settle(self, files=_patterns(self.files, owner), regions=_names(self.regions, f"the regions of {owner}"))
        settle(self, normalisation=positive(self.normalisation, f"the normalisation of {owner}"))
        if self.sum_tree is not None and self.sum_of_weights is None:
            raise ModelError(f"{owner} has a sum_tree, but no sum_of_weights to read from it")
        if self.truth is not None and (self.name == DATA or not isinstance(self.truth, Truth)):
            raise ModelError(f"the truth of {owner} must be an hp.ntuples.Truth, and the data have none")

    def piece_names(self) -> list[str]:
        """The names that it is filled under."""
        if self.truth is None:
            return [self.name]
        return [f"{self.name}_{piece}" for piece in (*range(len(self.truth.edges) - 1), "outside")]


@dataclass(frozen=True, kw_only=True)
class Variation:
    """One side of a systematic: what differs from the nominal sample.

    Args:
        weight: Another weight.
        factor: A formula that multiplies the weight.
        branches: For a branch, the one to read in its place in every selection, observable and weight.
        tree: Another tree.
        files: Other files.
        normalisation: Another normalisation.
    """

    weight: str | None = None
    factor: str = "1"
    branches: Mapping[str, str] = field(default_factory=dict)
    tree: str | None = None
    files: Files | None = None
    normalisation: float | None = None

    def __post_init__(self) -> None:
        if self.files is not None:
            settle(self, files=_patterns(self.files, "a variation"))
        if self.normalisation is not None:
            settle(self, normalisation=positive(self.normalisation, "the normalisation of a variation"))
        if not isinstance(self.branches, Mapping):
            raise ModelError(f"branches must be a dict such as {{'met': 'met_up'}}, not {self.branches!r}")
        if (
            self.factor == "1"
            and not self.branches
            and {self.weight, self.tree, self.files, self.normalisation} == {None}
        ):
            raise ModelError("a variation needs another weight, factor, branches, tree, files or normalisation")


@dataclass(frozen=True)
class Systematic:
    """An uncertainty that is filled from events. A missing side mirrors the other.

    Args:
        name: The name of its parameter. Systematics of one name share it.
        up: The variation at +1 standard deviation.
        down: The variation at -1.
        samples: The samples that it acts on, if not all but the data.
        regions: The regions where it acts, if not all.
        symmetrise: Put both sides at half their difference from the nominal.
        smooth: The number of passes of a 1-2-1 filter over the ratio to the nominal.
        theory: Whether it also changes the generated spectrum of a sample with a `Truth`, as scales, PDFs and other
            generators do. That change is divided out, which leaves the effect on efficiencies and migrations.
    """

    name: str
    up: Variation | None = None
    down: Variation | None = None
    _: KW_ONLY
    samples: Sequence[str] | None = None
    regions: Sequence[str] | None = None
    symmetrise: bool = False
    smooth: int = 0
    theory: bool = False

    def __post_init__(self) -> None:
        owner = f"systematic {checked_name(self.name, 'systematic')!r}"
        if not tuple_of(list(self.sides().values()), Variation, f"up and down of {owner}"):
            raise ModelError(f"{owner} needs up, down or both")
        if whole_number(int(self.smooth) if self.smooth in (True, False) else self.smooth, f"smooth of {owner}") > 100:
            raise ModelError(f"smooth of {owner} is over the limit of 100 passes")
        settle(self, **{key: _names(getattr(self, key), f"the {key} of {owner}") for key in ("samples", "regions")})

    def sides(self) -> dict[str, Variation]:
        return {side: varied for side, varied in (("up", self.up), ("down", self.down)) if varied is not None}

    def acts_on(self, region: str, sample: str) -> bool:
        in_region = self.regions is None or region in self.regions
        return in_region and (sample != DATA if self.samples is None else sample in self.samples)


def _patterns(files: Files, owner: str) -> tuple[str, ...]:
    listed = files if isinstance(files, list | tuple) else [files]
    if not listed or not all(isinstance(file, str | os.PathLike) and "\0" not in str(file) for file in listed):
        raise ModelError(f"the files of {owner} must be one or more names or patterns, not {files!r:.60}")
    return tuple(map(str, listed))


def _names(names: Sequence[str] | None, what: str) -> tuple[str, ...] | None:
    return None if names is None else tuple_of([names] if isinstance(names, str) else names, str, what)
