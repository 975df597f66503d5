"""Simulated ntuples for a search for pairs of particles that each decay to a jet and something invisible."""

from pathlib import Path

import awkward
import numpy as np
import uproot

from hepprof.files import replacing

_POINTS = [
    (heavy, light) for heavy in (400, 600, 800, 1000) for light in (0, 150, 300, 450, 600) if heavy - light >= 100
]
# Expected events before any selection, the scale of the missing momentum, and the chance of a lepton.
_BACKGROUNDS = {"top": (6000, 70.0, 0.4), "zjets": (2500, 95.0, 0.02)}


def write_inputs(folder: Path) -> None:
    random = np.random.default_rng(7)
    for name, (_, scale, leptonic) in _BACKGROUNDS.items():
        for part in range(3):
            _write(folder / f"{name}_{part}.root", _events(random, random.exponential(scale, 20_000), leptonic))
    for heavy, light in _POINTS:
        met = random.gamma(4, 0.15 * (heavy**2 - light**2) / heavy, 3000)
        _write(folder / f"signal_{heavy}_{light}.root", _events(random, met, 0.02))
    for part, (count, scale, leptonic) in enumerate(_BACKGROUNDS.values()):
        events = _events(random, random.exponential(scale, random.poisson(count)), leptonic)
        _write(folder / f"data_{part}.root", {name: events[name] for name in ("met", "n_leptons", "jet_pt")})


def _events(random: np.random.Generator, met: np.ndarray, leptonic: float) -> dict[str, object]:
    size, jets = len(met), random.poisson(3, len(met))
    momenta = awkward.unflatten(30 + random.exponential(np.repeat(40 + 0.5 * met, jets)), jets)
    return {
        "met": met,
        "met_jes_up": met * 1.03,
        "met_jes_down": met * 0.97,
        "n_leptons": random.binomial(1, leptonic, size).astype(np.int32),
        "jet_pt": awkward.sort(momenta, ascending=False),
        "weight": random.normal(1, 0.2, size),
        "pileup_up": random.normal(1.01, 0.03, size),
        "scale_up": 1 + 0.0002 * met,
        "scale_down": 1 - 0.00015 * met,
    }


def _write(path: Path, branches: dict[str, object]) -> None:
    with replacing(path) as partial, uproot.recreate(partial) as file:
        file.mktree("events", branches)
