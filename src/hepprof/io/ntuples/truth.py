"""Splitting a sample by its generator-level bins, for unfolding."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from hepprof.io.ntuples.declarations import Region, Sample, Systematic


def pieces(sample: Sample) -> Iterator[Sample]:
    """A sample for each generator-level bin, and one for all other events; or else the sample itself."""
    if (truth := sample.truth) is None:
        yield sample
        return
    x = f"({truth.observable})"

    def inside(low: float, high: float) -> str:
        return f"(({truth.selection}) && {x} >= {low!r} && {x} < {high!r})"

    cuts = [*(inside(*ends) for ends in pairwise(truth.edges)), f"!{inside(truth.edges[0], truth.edges[-1])}"]
    for name, cut in zip(sample.piece_names(), cuts, strict=True):
        selection = cut if sample.selection == "1" else f"({sample.selection}) && {cut}"
        yield replace(sample, name=name, selection=selection, truth=None)


def on_pieces(systematic: Systematic, samples: Sequence[Sample]) -> Systematic:
    """The systematic, acting on the pieces of the samples that it names."""
    if systematic.samples is None:
        return systematic
    names = [name for sample in samples if sample.name in systematic.samples for name in sample.piece_names()]
    return replace(systematic, samples=names)


def fiducial_region(sample: Sample) -> Region:
    """The one whose histogram is the sample's generated spectrum."""
    truth = sample.truth
    assert truth is not None
    return Region("(generated)", truth.observable, selection=truth.selection, edges=truth.edges)
