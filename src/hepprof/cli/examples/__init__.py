"""The examples of `hepprof demo`. Each is an entry here, a file in configs/, and a module if it needs inputs."""

import importlib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Example:
    """`module` has a `write_inputs(folder)`. The config reads from `inputs/` and writes to `results/`."""

    summary: str
    config: str
    module: str | None = None

    def write_inputs(self, folder: Path) -> None:
        if self.module is not None:
            importlib.import_module(f"{__name__}.{self.module}").write_inputs(folder)


EXAMPLES = {
    "resonance": Example("a search in histograms, with control regions", "demo.yaml", "resonance"),
    "punzi": Example("the bias from per-event resolutions, and its cure", "punzi.yaml"),
    "ntuples": Example("from ntuples to an exclusion plot for a grid of signals", "ntuples.yaml", "ntuples"),
    "diphoton": Example("a bump hunt with an envelope of background functions", "diphoton.yaml", "diphoton"),
    "unfolding": Example("an unfolded spectrum, with and without regularisation", "unfolding.yaml"),
    "eft": Example("three operators of an effective field theory in a spectrum", "eft.yaml"),
    "cp": Example("a blind measurement of time-dependent CP violation, with sWeights", "cp.yaml", "cp"),
}
