"""CPU seconds of the public functions on one core, as a Markdown table.

Each row runs in a fresh process. A cell is the first call on a new model, then the second call on it. The very first
call also loads the libraries, and compiles whatever is not yet cached on disk.
"""

import argparse
import math
import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import hepprof as hp

SIZES = ("tiny", "usual", "tenfold")
REPEATED_BELOW = 1.0  # seconds; a slower call gains too little from a second one


def templates(channels, bins, systematics):
    random, mu, built = np.random.default_rng(5), hp.Parameter("mu", 1.0, bounds=(0, None)), []
    for channel in range(channels):
        samples = [hp.Sample("signal", random.uniform(0, 30, bins) / np.sqrt(channels * bins), scale=mu)]
        for index in range(3):
            nominal, variations = random.uniform(20, 90, bins), []
            for number in random.choice(systematics, min(systematics, 10), replace=False):
                size, shift = random.uniform(0.005, 0.04), random.normal(0, 0.02, bins)
                variations.append(hp.NormSys(f"norm{number}", 1 + size, 1 - size))
                variations.append(hp.HistoSys(f"shape{number}", nominal * (1 + shift), nominal * (1 - 0.9 * shift)))
            samples.append(hp.Sample(f"b{index}", nominal, systematics=variations, variances=nominal / 20))
        built.append(hp.TemplateChannel(f"c{channel}", random.poisson(sum(s.nominal for s in samples)), samples))
    return hp.Model(built, "mu")


def few_events(channels, bins, systematics):
    """About five background events in all, so that the default method is toys."""
    random, mu, built = np.random.default_rng(5), hp.Parameter("mu", 1.0, bounds=(0, None)), []
    for channel in range(channels):
        nominal, peak = random.uniform(0, [[10], [6]], (2, bins)) / (channels * bins)
        sizes = random.uniform(0.02, 0.3, systematics) / np.sqrt(systematics)
        variations = [hp.NormSys(f"norm{number}", 1 + size, 1 - size) for number, size in enumerate(sizes)]
        samples = [hp.Sample("signal", peak, scale=mu), hp.Sample("b", nominal, systematics=variations)]
        built.append(hp.TemplateChannel(f"c{channel}", random.poisson(nominal), samples))
    return hp.Model(built, "mu")


def spectrum(events, seed=1):
    """The observable, the masses, and the signal."""
    random, m, count = np.random.default_rng(seed), hp.Observable("m", 100, 160), int(3 * events**0.5)
    masses = np.concatenate([random.normal(125, 2, count), 100 + random.exponential(40, events)])
    mass, resolution = hp.Parameter("mass", 125.0, fixed=True), 2 * 1.05 ** hp.Nuisance("resolution")
    peak = hp.shapes.Gaussian(m, mass * 1.002 ** hp.Nuisance("norm0"), resolution)
    return m, masses, hp.Component("signal", peak, count * hp.Parameter("mu", 1.0, bounds=(0, None)))


def shapes(events, bins=None, channels=2):
    built = []
    for index in range(channels):
        m, masses, peak = spectrum(events // channels, index)
        falling = hp.shapes.Exponential(m, hp.Parameter(f"slope{index}", -0.02))
        components = [peak, hp.Component("background", falling, hp.Parameter(f"events{index}", 0.8 * len(masses)))]
        if bins is None:
            built.append(hp.UnbinnedChannel(f"c{index}", masses, components))
        else:
            built.append(hp.BinnedChannel(f"c{index}", np.histogram(masses, bins, (100, 160)), components))
    return hp.Model(built, "mu")


def envelopes(channels, functions):
    kinds, built = [("exponential", 1), ("power_law", 1), ("bernstein", 3), ("laurent", 2)][:functions], []
    for index in range(channels):
        m, masses, peak = spectrum(10_000, index)
        counts = np.histogram(masses, 60, (100, 160))
        options = {kind: hp.family(kind, m, order, name=f"{kind}{index}", data=counts) for kind, order in kinds}
        background = hp.Component("b", hp.Envelope(f"family{index}", options), hp.Parameter(f"events{index}", 8000.0))
        built.append(hp.BinnedChannel(f"c{index}", counts, [peak, background]))
    return hp.Model(built, "mu")


def resolutions(events):
    random, x, sigma = np.random.default_rng(1), hp.Observable("x", -10, 10), hp.Observable("sigma", 0.5, 3)
    widths = random.uniform(0.8, 2, events)
    data = {"x": random.normal(random.random(events) < 0.7, widths), "sigma": widths}
    yields = [hp.Parameter(name, events / 2) for name in "ab"]
    components = [hp.Component(n.name, hp.shapes.Gaussian(x, mean, sigma), n) for mean, n in enumerate(yields)]
    return hp.Model([hp.UnbinnedChannel("c0", data, components, conditional=[sigma])], "a")


MODELS = {
    "templates": (templates, [(2, 2, 2), (4, 10, 20), (20, 20, 200)]),
    "unbinned": (shapes, [(300,), (20_000,), (200_000,)]),
    "binned": (shapes, [(20_000, 20), (20_000, 200), (20_000, 2000)]),
    "envelopes": (envelopes, [(1, 2), (2, 4), (20, 4)]),
    "few events": (few_events, [(1, 1, 1), (2, 3, 5), (6, 10, 50)]),
    "resolutions": (resolutions, [(300,), (20_000,), (200_000,)]),
}
ALL, SHAPES = ("templates", "unbinned", "binned", "envelopes"), ("unbinned", "binned", "envelopes")


def of_first_channel(model):
    channel = model.channels["c0"]
    return {"observable": channel.observables[0], "data": channel}


def use_shape(model):
    shape, size = model.channels["c0"].components[0].shape, len(model.channels["c0"].data)
    drawn = shape.sample(size, seed=1)
    return shape.pdf(drawn), shape.cdf(drawn)


def alone(name, *arguments, **options):
    """A public function, kept to this process. Looking it up imports it, so that is left to the call."""
    return lambda model: getattr(hp, name)(model, *arguments, workers=1, **options)


# The kinds of model to try, and the call. For "Model" that is the building itself.
FUNCTIONS = {
    "Model": (ALL, None),
    "combine": (ALL, lambda model: hp.combine([model.with_parts([part]) for part in model.parts])),
    "family": (["unbinned"], lambda model: hp.family("exponential", order=3, **of_first_channel(model))),
    "pdf, cdf, sample": (["unbinned"], use_shape),
    "blind": (ALL, lambda model: hp.blind(model, offsets={"mu": 5.0}, passphrase="benchmark")),
    "inspect": (ALL, lambda model: str(hp.inspect(model))),
    "validate": (ALL, lambda model: hp.validate(model)),
    "nll": (ALL, lambda model: hp.nll(model)),
    "minuit": (["templates"], lambda model: hp.minuit(model)),
    "asimov": (ALL, lambda model: hp.asimov(model)),
    "toy": (ALL, lambda model: hp.toy(model)),
    "fit": (ALL, lambda model: hp.fit(model)),
    "predict": (["templates"], lambda model: hp.predict(model, hp.fit(model))),
    "project": (SHAPES, lambda model: hp.project(model, hp.fit(model), "c0")),
    "overview": (ALL, lambda model: hp.overview(model, hp.fit(model))),
    "scan": (ALL, alone("scan")),
    "scan2d": (ALL, alone("scan2d", "mu", "norm0", points=11)),
    "contour": (ALL, alone("contour", "mu", "norm0")),
    "interval": (ALL, alone("interval")),
    "interval, Feldman-Cousins": (["few events"], alone("interval", method="feldman-cousins")),
    "hypotest": ([*ALL, "few events"], alone("hypotest")),
    "cls_scan": (ALL, alone("cls_scan")),
    "limit": ([*ALL, "few events"], alone("limit")),
    "limits": (["templates"], lambda model: hp.limits({1: model, 2: model}, workers=1)),
    "significance": ([*ALL, "few events"], alone("significance")),
    "mass_scan": (SHAPES, alone("mass_scan", "mass", [120, 122, 124, 126, 128], global_toys=20)),
    "impacts": (ALL, alone("impacts")),
    "breakdown": (ALL, alone("breakdown")),
    "compatibility": (ALL, alone("compatibility")),
    "goodness_of_fit": (ALL, alone("goodness_of_fit")),
    "toy_study": (ALL, alone("toy_study", toys=40)),
    "bias_study": (["envelopes"], alone("bias_study", envelope="family0", toys=20)),
    "select_orders": (["unbinned", "binned"], lambda model: hp.select_orders(**of_first_channel(model), workers=1)),
    "punzi_check": (["resolutions"], lambda model: hp.punzi_check(model)),
    "marginal": (ALL, alone("marginal")),
    "profile_vs_marginal": (["templates", "binned"], alone("profile_vs_marginal")),
}


def give_up(*_):
    raise TimeoutError


def seconds_of(call, most):
    """Infinite if the call was given up."""
    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, most)
    start = time.thread_time()  # while the timer runs, the clock of the process moves in coarse steps
    try:
        call()
    except TimeoutError:
        return math.inf
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return time.thread_time() - start


def cells(name, kind, most):
    function, (build, sizes), found = FUNCTIONS[name][1], MODELS[kind], []
    for size in sizes:
        call = partial(build, *size) if function is None else partial(function, build(*size))
        try:
            first = seconds_of(call, most)
        except hp.ModelError:  # such as a comparison of channels, where there is one
            found.append("-")
            continue
        if first == math.inf:
            return [*found, *[f"over {most:g}"] * (len(sizes) - len(found))]
        repeated = first < REPEATED_BELOW or not found
        found.append(f"{first:.3f} / {seconds_of(call, most):.3f}" if repeated else f"{first:.1f}")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--functions", nargs="+", choices=FUNCTIONS, default=list(FUNCTIONS), metavar="NAME")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--most", type=float, default=8.0, help="the seconds after which a call is given up")
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", HEPPROF_THREADS="1")
    print(f"| Function | Model | {' | '.join(SIZES)} |\n|---|---|{'---|' * len(SIZES)}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        fresh.submit(cells, "fit", "templates", 600).result()  # so that no row is given up while this compiles
        for name in options.functions:
            for kind in (kind for kind in FUNCTIONS[name][0] if kind in options.models):
                row = fresh.submit(cells, name, kind, options.most).result()
                print(f"| {name} | {kind} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
