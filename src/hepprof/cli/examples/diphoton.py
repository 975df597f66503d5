"""Simulated pairs of photons: a falling spectrum with a small peak at 125 GeV."""

from pathlib import Path

import numpy as np
import uproot

from hepprof.files import replacing

_LOW, _HIGH, _POWER = 100.0, 160.0, -4.5
_BACKGROUND, _SIGNAL = 15_000, 180  # in each of the two files, before the selection


def write_inputs(folder: Path) -> None:
    random, rise = np.random.default_rng(5), _POWER + 1
    for run in (1, 2):
        falling = random.uniform(_HIGH**rise, _LOW**rise, random.poisson(_BACKGROUND)) ** (1 / rise)
        mass = random.permutation(np.concatenate([falling, random.normal(125, 1.5, random.poisson(_SIGNAL))]))
        branches = {
            "m_gg": mass,
            "lead_pt": mass * random.uniform(0.33, 0.6, len(mass)),
            "photon_id": random.beta(5, 1, len(mass)),
        }
        with replacing(folder / f"run{run}.root") as partial, uproot.recreate(partial) as file:
            file.mktree("diphotons", branches)
