"""What is done to histograms after filling. Each step gives notes: the option, and what it changed."""

import numpy as np

from hepprof.arrays import Floats
from hepprof.io.ntuples.declarations import Region, Systematic
from hepprof.io.ntuples.filled import Effect
from hepprof.model.editing.variations import smoothed_ratio
from hepprof.tables import number

Notes = list[tuple[str, str]]
_ROUNDING = 1e-12


def binned(region: Region, sums: Floats) -> tuple[Floats, Notes]:
    """Values and variances in the region's final bins, from those of the filled ones with their flow."""
    kept, notes = region.kept_edges(), []
    joined = np.add.reduceat(sums, [0, *(position + 1 for position in kept)], axis=1)
    inside, outside = joined[:, 1:-1], joined[:, [0, -1]]
    if len(kept) < len(region.edges):
        notes.append(("rebin", f"{len(region.edges) - 1} bins became {len(kept) - 1}"))
    if outside[1].any():
        fate = "added to the end bins" if region.flow == "fold" else "left out"
        notes.append(("flow", f"{number(outside[0, 0])} below and {number(outside[0, 1])} above the range {fate}"))
    if region.flow == "fold":
        inside[:, 0] += outside[:, 0]
        inside[:, -1] += outside[:, 1]
    return inside.copy(), notes


def effect_of(systematic: Systematic, nominal: Floats, sides: dict[str, Floats], prune: float) -> tuple[Effect, Notes]:
    """Smooths, symmetrises and prunes, in that order."""
    notes: Notes = []

    def change(option: str, changed: dict[str, Floats]) -> dict[str, Floats]:
        if (most := max(_largest(changed[side] - sides[side], nominal) for side in sides)) > _ROUNDING:
            notes.append((option, f"bins moved by up to {_share(most)}"))
        return changed

    if systematic.smooth:
        sides = change("smooth", {side: smoothed_ratio(v, nominal, systematic.smooth) for side, v in sides.items()})
    if len(sides) == 1:
        ((given, varied),) = sides.items()
        sides = {given: varied, "down" if given == "up" else "up": 2 * nominal - varied}
        notes.append(("mirror", f"the other side mirrors {given}"))
    elif systematic.symmetrise:
        half = (sides["up"] - sides["down"]) / 2
        sides = change("symmetrise", {"up": nominal + half, "down": nominal - half})
    up, down = sides["up"], sides["down"]
    factors = Effect(up, down).factors(nominal)
    on_total = max(abs(factor - 1) for factor in factors)
    on_shape = max(
        _largest(varied / factor - nominal, nominal) for varied, factor in zip((up, down), factors, strict=True)
    )
    for part, size in (("total", on_total), ("shape", on_shape)):
        if _ROUNDING < size < prune:
            notes.append(("prune", f"the effect on the {part}, at most {_share(size)}, is dropped"))
    has_total, has_shape = (bool(size > _ROUNDING and size >= prune) for size in (on_total, on_shape))
    if max(on_total, on_shape) <= _ROUNDING and nominal.any():
        notes.append(("no effect", "both sides equal the nominal"))
    # What is dropped goes from the histograms too, so that a written file gives the same model.
    up, down = (
        (varied / (1.0 if has_total else factor) if has_shape else nominal * (factor if has_total else 1.0))
        for varied, factor in zip((up, down), factors, strict=True)
    )
    return Effect(up, down, has_total, has_shape), notes


def _largest(shifts: Floats, nominal: Floats) -> float:
    """Relative to the nominal; infinite if an empty bin moves."""
    empty = np.where(shifts == 0, 0.0, np.inf)
    return float(np.divide(abs(shifts), abs(nominal), out=empty, where=nominal != 0).max())


def _share(fraction: float) -> str:
    return f"{100 * fraction:.3g}%" if fraction < np.inf else "all that they hold"
