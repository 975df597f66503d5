"""Simulated histograms for the demo: a resonance search in a mass spectrum, with two control regions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import boost_histogram as bh
import numpy as np
import uproot

from hepprof.arrays import Floats
from hepprof.files import replacing

SEED = 11
MASSES = range(400, 1001, 50)
_THRESHOLD = 200.0  # GeV
_EDGES = {
    "signal_region": np.arange(300.0, 1201.0, 50.0),
    "top_region": np.arange(300.0, 1201.0, 150.0),
    "w_region": np.arange(300.0, 1201.0, 150.0),
}
# The scale of each falling spectrum in GeV, and its events above the threshold in each region.
_BACKGROUNDS = {
    "ttbar": (95.0, {"signal_region": 3600, "top_region": 14000, "w_region": 1700}),
    "wjets": (115.0, {"signal_region": 1500, "top_region": 700, "w_region": 11000}),
    "diboson": (140.0, {"signal_region": 350, "top_region": 120, "w_region": 600}),
}
_SIGNAL_EVENTS, _RESOLUTION, _ENERGY_SCALE = 100.0, 0.065, 0.02
_SIMULATED_PER_EVENT = 30
# What nature does in the demo, and the fit should find.
_TRUE_FACTORS = {"ttbar": 0.92, "wjets": 1.12, "diboson": 1.0}
_TRUE_ENERGY_SCALE, _TRUE_MASS, _TRUE_STRENGTH = 1.008, 700, 0.45


def write_inputs(folder: Path) -> None:
    """Write data.root, backgrounds.root and signals.root, with the same contents every time."""
    random = np.random.default_rng(SEED)
    files = {"data": _data(random), "backgrounds": _backgrounds(random), "signals": _signals(random)}
    for name, histograms in files.items():
        with replacing(folder / f"{name}.root") as partial, uproot.recreate(partial) as file:
            file.update(dict(histograms))


def _histogram(region: str, masses: Floats, weights: Floats | float = 1.0) -> Any:
    edges = _EDGES[region]
    histogram = bh.Histogram(bh.axis.Variable(edges.tolist()), storage=bh.storage.Weight())
    selected = (masses >= edges[0]) & (masses < edges[-1])
    return histogram.fill(masses[selected], weight=np.broadcast_to(weights, masses.shape)[selected])


def _falling(random: np.random.Generator, scale: float, count: int) -> Floats:
    return _THRESHOLD + random.gamma(1.5, scale, count)


def _with_energy_scale(name: str, region: str, masses: Floats, weight: float) -> Iterator[tuple[str, Any]]:
    for suffix, factor in (("", 1.0), ("_jesUp", 1 + _ENERGY_SCALE), ("_jesDown", 1 - _ENERGY_SCALE)):
        yield f"{region}/{name}{suffix}", _histogram(region, masses * factor, weight)


def _backgrounds(random: np.random.Generator) -> Iterator[tuple[str, Any]]:
    weight = 1 / _SIMULATED_PER_EVENT
    for name, (scale, events) in _BACKGROUNDS.items():
        for region, count in events.items():
            masses = _falling(random, scale, count * _SIMULATED_PER_EVENT)
            yield from _with_energy_scale(name, region, masses, weight)
            tilt = (masses / masses.mean()) ** 0.12
            if name == "ttbar":
                yield f"{region}/{name}_top_generatorUp", _histogram(region, masses, weight * tilt)
            if name == "wjets":
                yield f"{region}/{name}_w_scaleUp", _histogram(region, masses, weight * tilt)
                yield f"{region}/{name}_w_scaleDown", _histogram(region, masses, weight / tilt)


def _signals(random: np.random.Generator) -> Iterator[tuple[str, Any]]:
    for mass in MASSES:
        smearing = _RESOLUTION * random.standard_normal(20_000)
        name, weight = f"signal_m{mass}", _SIGNAL_EVENTS / len(smearing)
        yield from _with_energy_scale(name, "signal_region", mass * (1 + smearing), weight)
        for side, factor in (("Up", 1.1), ("Down", 0.9)):
            yield f"signal_region/{name}_jer{side}", _histogram("signal_region", mass * (1 + factor * smearing), weight)


def _data(random: np.random.Generator) -> Iterator[tuple[str, Any]]:
    for region in _EDGES:
        events = [
            _falling(random, scale, random.poisson(_TRUE_FACTORS[name] * counts[region]))
            for name, (scale, counts) in _BACKGROUNDS.items()
        ]
        if region == "signal_region":
            count = random.poisson(_TRUE_STRENGTH * _SIGNAL_EVENTS)
            events.append(random.normal(_TRUE_MASS, _RESOLUTION * _TRUE_MASS, count))
        yield region, _histogram(region, _TRUE_ENERGY_SCALE * np.concatenate(events))
