"""Find the profiled intervals of all coefficients of a quadratic EFT model, beside iminuit's MINOS on NumPy."""

import argparse
import sys
import time

import numpy as np
from iminuit import Minuit

import hepprof as hp

ONE_SIGMA = 0.682689492137


def spectrum(count, bins, seed):
    """Each bin is a sum of four squared amplitudes, so that its yield is positive."""
    random = np.random.default_rng(seed)
    amplitudes = np.concatenate([np.full((bins, 4, 1), 0.5), random.normal(0, 0.05, (bins, 4, count))], axis=2)
    matrices = np.geomspace(2e4, 200, bins)[:, None, None] * amplitudes.swapaxes(1, 2) @ amplitudes
    return matrices, random.poisson(matrices[:, 0, 0]).astype(float)


def ours(matrices, data, **options):
    coefficients = [hp.Parameter(f"c{k}", 0.0) for k in range(matrices.shape[1] - 1)]
    sample = hp.Sample("all", matrices[:, 0, 0], systematics=[hp.Quadratic.from_matrices(coefficients, matrices)])
    model = hp.Model([hp.TemplateChannel("sr", data, [sample])])
    result = hp.eft(model, fits=["quadratic profiled"], cl=ONE_SIGMA, method="profile", workers=1, **options)
    best, sets = result.values["quadratic profiled"], result.intervals["quadratic profiled"]
    return np.array(list(best.values())), np.array([(pieces[0][0], pieces[-1][1]) for pieces in sets.values()])


def likelihood(matrices, data):
    flat = matrices.reshape(-1, matrices.shape[1])

    def nll(c):
        vector = np.append(1.0, c)
        expected = (flat @ vector).reshape(len(data), -1) @ vector
        return (expected - data - data * np.log(expected / data)).sum()

    return nll


def minos(nll, count):
    minuit = Minuit(nll, np.zeros(count))
    minuit.errordef = Minuit.LIKELIHOOD
    minuit.migrad().minos()
    best = np.array(minuit.values)
    return best, best[:, None] + [(error.lower, error.upper) for error in minuit.merrors.values()]


def fastest(repeats, function, *arguments, **options):
    """The least CPU time, and the answer."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        found = function(*arguments, **options)
        times.append(time.process_time() - start)
    return min(times), found


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coefficients", type=int, default=30)
    parser.add_argument("--bins", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=3, help="of each tool; the fastest counts")
    options = parser.parse_args(arguments)
    ours(*spectrum(3, 20, 0))  # loads the kernels
    print("| Seed | Fit | CPU ms | Times faster than MINOS | -ln L above Minuit's | Largest difference, in errors |")
    print("|---|---|---|---|---|---|")
    for seed in range(options.seeds):
        problem = spectrum(options.coefficients, options.bins, seed)
        nll = likelihood(*problem)
        theirs, (their_best, their_ends) = fastest(options.repeats, minos, nll, options.coefficients)
        print(f"| {seed} | MINOS | {1e3 * theirs:.0f} | | | |")
        for name, more in (("hepprof, nearest minimum", {"minimizer": "local"}), ("hepprof, with its search", {})):
            seconds, (best, ends) = fastest(options.repeats, ours, *problem, **more)
            rise, difference = nll(best) - nll(their_best), (2 * abs(ends - their_ends) / np.diff(ends)).max()
            print(f"| {seed} | {name} | {1e3 * seconds:.1f} | {theirs / seconds:.1f} | {rise:.1e} | {difference:.3f} |")
            if rise > 1e-3:
                sys.exit("our minimum is higher than Minuit's")


if __name__ == "__main__":
    main()
