"""Simulated tagged decays of neutral B mesons, among two backgrounds, and the passphrase that blinds the result."""

from pathlib import Path

import numpy as np
import uproot

from hepprof.arrays import Floats
from hepprof.files import replacing

SEED = 1
S, C, LIFETIME, MIXING, MISTAG = 0.69, 0.0, 1.517, 0.5069, 0.2
_PRODUCED, _PROMPT, _COMBINATORIAL = 7000, 1500, 6000


def write_inputs(folder: Path) -> None:
    with replacing(folder / "candidates.root") as partial, uproot.recreate(partial) as file:
        file.mktree("candidates", candidates(np.random.default_rng(SEED)))
    with replacing(folder / "passphrase.txt") as partial:
        partial.write_text("in a real analysis, a colleague keeps this\n")


def candidates(random: np.random.Generator) -> dict[str, Floats]:
    signal, prompt, combinatorial = random.poisson([_PRODUCED, _PROMPT, _COMBINATORIAL])
    times = np.concatenate(
        [random.exponential(LIFETIME, signal), np.zeros(prompt), random.exponential(0.6, combinatorial)]
    )
    is_signal = np.arange(len(times)) < signal
    asymmetry = is_signal * (1 - 2 * MISTAG) * (S * np.sin(MIXING * times) - C * np.cos(MIXING * times))
    errors = random.lognormal(np.log(np.repeat([0.2, 0.35, 0.3], [signal, prompt, combinatorial])), 0.3)
    falling = 5200 - 250 * np.log(random.uniform(np.exp(-160 / 250), 1, combinatorial))
    columns = {
        "m": np.append(random.normal(5279.7, 9, signal + prompt), falling),
        "t": random.normal(times, errors),
        "sigma_t": errors,
        "tag": np.where(2 * random.random(len(times)) < 1 + asymmetry, 1.0, -1.0),
    }
    # The acceptance falls along a straight line, from 1 at -2 ps to 0.4 at 10 ps.
    kept = random.permutation(np.flatnonzero(~is_signal | (random.random(len(times)) < 0.9 - 0.05 * columns["t"])))
    return {name: column[kept] for name, column in columns.items()}
