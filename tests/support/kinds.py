"""One model of every kind. Each has an excess of several standard deviations of `mu`, and a nuisance `efficiency`."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from scipy import stats

import hepprof as hp
from hepprof import shapes

MU, M = hp.Parameter("mu", 1.0), hp.Observable("m", 0, 10)
SIGNAL = MU * 1.08 ** hp.Nuisance("efficiency")
KINDS = {}


def kind(build):
    KINDS[build.__name__] = cache(build)
    return build


def _template(name, data):
    systematics = [hp.NormSys("rate", 1.05), hp.HistoSys("tilt", [412, 240, 76])]
    background = hp.Sample("background", [400, 240, 80], variances=[90, 60, 25], systematics=systematics)
    return hp.TemplateChannel(name, data, [hp.Sample("signal", [15, 60, 25], scale=SIGNAL), background])


def _templates():
    return [_template("first", [431, 305, 101]), _template("second", [405, 288, 112])]


def _masses(seed, signal=90):
    random = np.random.default_rng(seed)
    masses = np.r_[random.normal(5, 0.4, signal), random.exponential(12, 2000)]
    return masses[masses < 10]


def _components(name, peak=None, background=None):
    return [
        hp.Component("signal", peak or shapes.Gaussian(M, 5, 0.4), 90 * SIGNAL),
        hp.Component(
            "background",
            background or shapes.Exponential(M, hp.Parameter(f"slope_{name}", -0.08)),
            hp.Parameter(f"events_{name}", 1100.0),
        ),
    ]


def _unbinned(name, seed, **options):
    return hp.UnbinnedChannel(name, _masses(seed), _components(name, **options))


def _binned(name, seed, **options):
    return hp.BinnedChannel(name, np.histogram(_masses(seed), 25, (0, 10)), _components(name, **options))


def _alone(name, shape, seed, events):
    return hp.UnbinnedChannel(
        name, shape.sample(events, seed), [hp.Component("signal", shape, hp.Parameter(name, events))]
    )


@kind
def templates():
    return hp.Model(_templates(), poi="mu")


@kind
def unbinned():
    return hp.Model([_unbinned("first", 1), _unbinned("second", 2)], poi="mu")


@kind
def binned():
    return hp.Model([_binned("first", 1), _binned("second", 2)], poi="mu")


@kind
def envelope():
    functions = {
        "exponential": shapes.Exponential(M, hp.Parameter("slope", -0.08)),
        "line": shapes.Chebyshev(M, [hp.Parameter("gradient", -0.4)]),
    }
    return hp.Model([_binned("first", 1, background=hp.Envelope("family", functions)), _binned("second", 2)], poi="mu")


@kind
def tags():
    t, q = hp.Observable("t", -1, 12), hp.Category("q", [-1, 1])
    decay = shapes.Decay([t, q], hp.Parameter("tau", 1.5), 0, 0.1, delta_m=0.5, sin=0.2 * q * SIGNAL)
    return hp.Model([_alone(name, decay, seed, 600) for seed, name in enumerate(["first", "second"])], poi="mu")


@kind
def convolution():
    peak = shapes.Convolution(shapes.BreitWigner(M, 5, 0.1), shapes.Gaussian(M, 0, 0.37 * 1.05 ** hp.Nuisance("width")))
    return hp.Model([_unbinned("first", 1, peak=peak), _binned("second", 2, peak=peak)], poi="mu")


@kind
def resolutions():
    error, random, channels = hp.Observable("error", 0.2, 0.6), np.random.default_rng(3), []
    errors = shapes.Uniform(error)
    for name in ("first", "second"):
        sizes = random.uniform(0.2, 0.6, 1190)
        events = {"m": np.r_[random.normal(5, sizes[:90]), random.uniform(0, 10, 1100)], "error": sizes}
        flat = shapes.Exponential(M, hp.Parameter(f"slope_{name}", 0.01))
        components = _components(name, shapes.Gaussian(M, 5, error) * errors, flat * errors)
        channels.append(hp.UnbinnedChannel(name, events, components))
    return hp.Model(channels, poi="mu")


@kind
def amplitudes():
    x, y = hp.Observable("x", 0, 1), hp.Observable("y", 0, 1)
    wave = (
        0.06
        * hp.Parameter("mu", 1.0, bounds=(0, None))
        * 1.08 ** hp.Nuisance("efficiency")
        * hp.exp(1j * hp.Parameter("phase", 0.5))
        / (0.4 - x - 0.08j)
    )
    decay = shapes.CoherentSum([x, y], {"peak": wave, "slope": 1 + y}, region=x + y < 1)
    return hp.Model([_alone(name, decay, seed, 700) for seed, name in enumerate(["first", "second"])], poi="mu")


@kind
def simulated_efficiency():
    c = hp.Observable("c", -1, 1)
    rate, efficiency = 1 + 0.25 * SIGNAL * c, 1 - 0.5 * c**2
    channels = []
    for seed, name in enumerate(["first", "second"]):
        shape = shapes.Formula([c], rate, simulation=shapes.Formula([c], efficiency).sample(100_000, 10 + seed))
        events = shapes.Formula([c], rate * efficiency).sample(1000, seed)
        channels.append(hp.UnbinnedChannel(name, events, [hp.Component("signal", shape, hp.Parameter(name, 1000.0))]))
    return hp.Model(channels, poi="mu")


@kind
def points():
    places, random = np.linspace(0.5, 9.5, 10), np.random.default_rng(6)
    line, chance = hp.Parameter("offset", 0.0) + 0.1 * SIGNAL * M, hp.Parameter("least", 0.5) + 0.02 * SIGNAL * M
    scan = hp.PointsChannel("first", random.normal(0.1 * places, 0.2), line, at=places, errors=0.2)
    passed = random.binomial(100, 0.5 + 0.02 * places)
    return hp.Model([scan, hp.EfficiencyChannel("second", passed, chance, total=np.full(10, 100), at=places)], "mu")


@kind
def morphing():
    edges, random = np.linspace(0, 10, 11), np.random.default_rng(7)
    peaks = {mass: 90 * np.diff(stats.norm.cdf(edges, mass, 0.8)) for mass in (4.0, 5.0, 6.0)}
    signal = hp.morphed_sample("signal", 5 + 0.1 * hp.Nuisance("scale"), peaks, scale=SIGNAL)
    samples = [signal, hp.Sample("background", np.full(10, 100.0), systematics=[hp.NormSys("rate", 1.05)])]
    channels = [
        hp.TemplateChannel(n, random.poisson(peaks[5.0] + 100), samples, edges=edges) for n in ("first", "second")
    ]
    return hp.Model(channels, poi="mu")


@kind
def penalty():
    return hp.Model(
        [*_templates(), hp.Penalty("smoothness", (hp.Nuisance("rate") - hp.Nuisance("tilt")) ** 2 / 8)], "mu"
    )


@kind
def several_pois():
    other = hp.Parameter("k", 1.0)
    samples = [hp.Sample("other", [200, 100], scale=other), hp.Sample("signal", [5, 30], scale=SIGNAL)]
    return hp.Model([*_templates(), hp.TemplateChannel("third", [215, 128], samples)], poi=[MU, other])


@kind
def large():
    random, channels = np.random.default_rng(4), []
    for index, name in enumerate(["first", "second", *(f"region{i}" for i in range(38))]):
        nominal = random.uniform(300, 900, 4)
        own = [hp.HistoSys(f"shape{index}_{i}", nominal * random.normal(1, 0.01, 4)) for i in range(8)]
        background = hp.Sample("background", nominal, systematics=[hp.NormSys("rate", 1.02), *own])
        signal = hp.Sample("signal", [0, 5, 25, 5], scale=SIGNAL)
        channels.append(hp.TemplateChannel(name, random.poisson(nominal + signal.nominal), [signal, background]))
    return hp.Model(channels, poi="mu")


@kind
def mixture():
    counts = _template("counts", [431, 305, 101])
    a, b = hp.Parameter("slope_first", -0.08), hp.Parameter("slope_second", -0.08)
    slopes = hp.MultivariateGaussian("slopes", [a, b], [[1e-3, 5e-4], [5e-4, 1e-3]], [-0.08, -0.09])
    earlier = hp.Term("earlier", ((MU - 1.1) / 0.6) ** 2 / 2)
    return hp.Model([counts, _unbinned("first", 1), _binned("second", 2), slopes, earlier], poi="mu")


@kind
def weights():
    random = np.random.default_rng(5)
    channels = [
        hp.UnbinnedChannel(name, events, _components(name), weights=random.uniform(0.97, 1.03, len(events)))
        for name, events in (("first", _masses(1)), ("second", _masses(2)))
    ]
    return hp.Model(channels, poi="mu")


@kind
def blind_channel():
    return hp.blind(hp.Model([*_templates(), _template("third", [420, 300, 100])], poi="mu"), channels=["third"])


@kind
def hidden_value():
    return hp.blind(templates(), offsets={"mu": 1}, passphrase="three purple kaons")


def _through(writer, model, name, **options):
    with tempfile.TemporaryDirectory() as folder:
        writer(model, Path(folder, name))
        return hp.read(Path(folder, name), **options)


@kind
def hs3():
    return _through(hp.write_hs3, unbinned(), "model.json")


@kind
def datacard():
    return _through(hp.write_datacard, hp.Model([_template("first", [431, 305, 101])], "mu"), "card.txt")
