"""Time an angular fit and a three-resonance Dalitz fit beside RooFit and a hand-written fit.

All run warm on one core, from the same start, and give errors. "Again" fits an existing model once more, as RooFit
does its likelihood; in brackets is a new model of the same channel. "Anew" also builds the density, its integrals and
each event's terms. hepprof searches for the lowest minimum in the phases; the others run MIGRAD once. "First" is a
fit anew whose formulas have never been compiled.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

ONE_CORE = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "HEPPROF_THREADS"], "1")
os.environ.update(ONE_CORE)

import iminuit  # noqa: E402
import numpy as np  # noqa: E402

import hepprof as hp  # noqa: E402
from hepprof.formula.compile import kernel, native, scalars  # noqa: E402

ROOFIT = Path(__file__).parent / "peers" / "amplitudes_roofit.py"
TRUTH = {
    "angular": {"FL": 0.6, "S3": 0.02, "S4": -0.15, "S5": -0.2, "AFB": 0.1},
    "dalitz": {"a1": 0.45, "phi1": 2.8, "a2": 0.4, "phi2": -0.5},
}
STARTS = {
    "angular": {"FL": 0.5, "S3": 0.0, "S4": 0.0, "S5": 0.0, "AFB": 0.0},
    "dalitz": {"a1": 0.6, "phi1": 2.0, "a2": 0.6, "phi2": 0.0},
}
VALUE_TOLERANCE, ERROR_TOLERANCE = 0.1, 0.02  # in errors, and relative


def angular_terms(maths, cl, ck, phi):
    """Of B -> K* mu mu, each times an efficiency: without a parameter, and then those of FL, S3, S4, S5 and AFB."""
    sk, sl, turn = 1 - ck**2, 1 - cl**2, maths.cos(2 * phi)
    odd, transverse = maths.sqrt(sk) * ck * maths.sqrt(sl) * maths.cos(phi), sk * (1 + cl**2) / 2
    efficiency = (1 - 0.3 * cl**2) * (1 - 0.2 * ck - 0.15 * ck**2) * (1 + 0.05 * turn * cl**2)
    terms = transverse, 2 * ck**2 * sl - transverse, sk * sl * turn, 4 * cl * odd, 2 * odd, 4 / 3 * sk * cl
    return [term * efficiency for term in terms]


def shape_of(case):
    p = [hp.Parameter(name, start) for name, start in STARTS[case].items()]
    if case == "angular":
        angles = [hp.Observable("cl", -1, 1), hp.Observable("ck", -1, 1), hp.Observable("phi", -np.pi, np.pi)]
        first, *others = angular_terms(hp, *angles)
        return hp.shapes.Formula(angles, sum((own * term for own, term in zip(p, others, strict=True)), first))
    plot = hp.amplitudes.DalitzPlot(1.865, [0.494, 0.1396, 0.135], radius=1.5)
    amplitudes = {
        "rho": plot.resonance((2, 3), 0.775, 0.149, 1),
        "charged": p[0] * hp.exp(1j * p[1]) * plot.resonance((1, 3), 0.892, 0.051, 1),
        "neutral": p[2] * hp.exp(1j * p[3]) * plot.resonance((1, 2), 0.896, 0.047, 1),
    }
    return hp.shapes.CoherentSum(plot.observables, amplitudes)


def along_chord(s12, s13):
    """RooFit's second observable: -1 and 1 at the boundary of the plot."""
    first, third = (s12 + 0.494**2 - 0.1396**2) / (2 * s12**0.5), (1.865**2 - s12 - 0.135**2) / (2 * s12**0.5)
    return (s13 - 0.494**2 - 0.135**2 - 2 * first * third) / (
        2 * np.sqrt((first**2 - 0.494**2) * (third**2 - 0.135**2))
    )


def channel_of(shape, events):
    return hp.UnbinnedChannel("events", events, [hp.Component("signal", shape, 1)], extended=False)


def fitted(given):
    result = hp.fit(given if isinstance(given, hp.Model) else hp.Model([given]))
    return {name: (value, result.errors[name]) for name, value in result.values.items()}


def by_hand(events):
    """The angular fit in NumPy and iminuit, by someone who knows that the density is linear in its parameters."""
    nodes, weights = np.polynomial.legendre.leggauss(20)
    grid = np.meshgrid(nodes, nodes, np.pi * nodes, indexing="ij")
    integrals = np.array(angular_terms(np, *grid)) @ weights @ weights @ weights
    terms = np.array(angular_terms(np, events["cl"], events["ck"], events["phi"]))

    def nll(p):
        densities = (terms[0] + p @ terms[1:]).clip(1e-30)
        return len(densities) * np.log(integrals[0] + p @ integrals[1:]) - np.log(densities).sum()

    minuit = iminuit.Minuit(nll, list(STARTS["angular"].values()), name=list(STARTS["angular"]))
    minuit.errordef, minuit.errors = 0.5, 0.01
    minuit.migrad().hesse()
    return {name: (minuit.values[name], minuit.errors[name]) for name in STARTS["angular"]}


def fastest(function, *arguments):
    times = []
    while len(times) < 3 or sum(times[1:]) < 0.3:
        began = time.perf_counter()
        found = function(*arguments)
        times.append(time.perf_counter() - began)
    return min(times), found


def compared(seconds, found, our_seconds, ours):
    agrees = all(
        abs(math.remainder(found[name][0] - value, math.tau)) < VALUE_TOLERANCE * error
        and abs(found[name][1] / error - 1) < ERROR_TOLERANCE
        for name, (value, error) in ours.items()
    )
    return f"{1e3 * seconds:,.1f} ({seconds / our_seconds:.1f}x{'' if agrees else ', another answer'})"


def roofit(case, samples, python):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "starts.json").write_text(json.dumps(STARTS[case]))
        for size, events in samples.items():
            np.savez(folder / f"{size}.npz", **events, **({"along": along_chord(**events)} if case == "dalitz" else {}))
        subprocess.run([python, ROOFIT, case, folder, *map(str, samples)], check=True, stdout=subprocess.DEVNULL)
        return json.loads((folder / "roofit.json").read_text())


def compiling(case, events):
    """A whole first fit, in which every formula is derived and compiled anew."""
    kernel._structure.cache_clear()
    scalars._derived.cache_clear()
    with mock.patch.object(native, "cached", lambda _text, make: make()):
        began = time.perf_counter()
        fitted(channel_of(shape_of(case), events))
        return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=TRUTH, default=list(TRUTH))
    parser.add_argument("--sizes", nargs="+", type=lambda text: int(float(text)), default=[5000, 500_000])
    parser.add_argument("--root-python", metavar="PATH", help="a Python that can import ROOT")
    options = parser.parse_args()
    header = ["case", "events", "again [ms]", "RooFit, again", "by hand", "anew [ms]", "RooFit, anew", "first [s]"]
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for case in options.cases:
        samples = {size: shape_of(case).sample(size, 1, TRUTH[case]) for size in options.sizes}
        theirs = roofit(case, samples, options.root_python) if options.root_python else {}
        for size, events in samples.items():
            again, ours = fastest(fitted, hp.Model([channel := channel_of(shape_of(case), events)]))
            ours_again = f"{1e3 * again:,.2f} ({1e3 * fastest(fitted, channel)[0]:,.2f})"
            if any(abs(ours[name][0] - value) > 5 * ours[name][1] for name, value in TRUTH[case].items()):
                sys.exit(f"{case}, {size}: the fit misses the truth: {ours}")
            anew = fastest(lambda case, events: fitted(channel_of(shape_of(case), events)), case, events)[0]
            peer = theirs.get(str(size))
            cells = [
                compared(peer[k], peer["found"], t, ours) if peer else "no ROOT"
                for k, t in (("again", again), ("anew", anew))
            ]
            hand = compared(*fastest(by_hand, events), again, ours) if case == "angular" else "-"
            row = [case, f"{size:,}", ours_again, cells[0], hand, f"{1e3 * anew:,.1f}", cells[1]]
            print(f"| {' | '.join(row)} | {compiling(case, events):.2f} |", flush=True)


if __name__ == "__main__":
    main()
