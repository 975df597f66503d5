"""Seeded models with several minima, each with its true values; and the means to hold a search against them."""

import io
import itertools
import pickle
from dataclasses import replace

import numpy as np

import hepprof as hp
from hepprof.formula.compile.kernel import Graph
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.many import fit_many
from hepprof.model.parameters import Choice


def floating_peaks(seed):
    """One or two peaks, from none to 20 standard deviations, whose positions start anywhere in the range."""
    random, m, truth, components = np.random.default_rng(seed), hp.Observable("m", 100, 160), {}, []
    binned = random.random() < 0.7
    level = 10 ** random.uniform(2, 6 if binned else 3.3)
    for tag in "ab"[: 1 + (random.random() < 0.25)]:
        width = 10 ** random.uniform(-0.2, 0.5)
        mass = hp.Parameter(f"mass_{tag}", random.uniform(105, 155), bounds=(105, 155))
        sigma = hp.Parameter(f"width_{tag}", random.uniform(0.6, 4), bounds=(0.5, 5), fixed=random.random() < 0.5)
        shape = [hp.shapes.Gaussian, hp.shapes.BreitWigner][random.integers(2)](m, mass, sigma)
        error = np.sqrt(1 + level * width / 15)
        events = hp.Parameter(
            f"s_{tag}",
            error * 10 ** random.uniform(-1, 1),
            bounds=(0 if random.random() < 0.7 or level < 1e3 else None, None),
        )
        truth |= {mass.name: random.uniform(106, 154), events.name: error * random.choice([0, 2, 3, 5, 20])}
        truth |= {} if sigma.fixed else {sigma.name: width}
        components.append(hp.Component(f"peak_{tag}", shape, events))
    if random.random() < 0.6:
        background, more = hp.shapes.Exponential(m, hp.Parameter("c", -0.02)), {"c": random.uniform(-0.06, 0)}
    else:
        background, more = (
            hp.shapes.Chebyshev(m, [hp.Parameter(f"c{k}", 0.0) for k in range(2)]),
            {"c0": -0.5, "c1": 0.1},
        )
    components.append(hp.Component("rest", background, hp.Parameter("b", level * random.uniform(0.5, 2))))
    empty = hp.BinnedChannel("c", np.ones(80), components) if binned else hp.UnbinnedChannel("c", [110.0], components)
    truth |= more | {"b": level}
    return hp.toy(hp.Model([empty], poi="s_a"), truth, seed=seed, blind=True), truth


def categories(seed):
    """Spectra of few or many events, with a common peak of known mass and free width, and a background each."""
    random, x, channels = np.random.default_rng(seed), hp.Observable("x", 0, 10), []
    width = hp.Parameter("width", 0.5, bounds=[(0.25, 0.75), (0.05, 3)][random.integers(2)])
    mu, level, kind = hp.Parameter("mu", 1.0, bounds=(0, None)), 10 ** random.uniform(0.5, 2.7), random.integers(4)
    truth = {"mu": random.choice([0, 0, 1, 3]), "width": random.uniform(*width.bounds)}
    mass, count = random.uniform(1, 8), random.integers(1, 6)
    peak = hp.shapes.Gaussian(x, mass, width)
    if random.random() < 0.25:
        peak = hp.shapes.Formula(x, hp.exp(-0.5 * ((x - mass) / width) ** 2))
    for tag in range(count):
        slope, bend = (
            hp.Parameter(f"slope{tag}", -0.3, bounds=(-2, -0.01)),
            hp.Parameter(f"bend{tag}", 5, bounds=(1, 9)),
        )
        rest = [
            hp.shapes.Exponential(x, slope),
            hp.shapes.Formula(x, hp.exp(slope * x)),
            hp.shapes.Formula(x, hp.exp(slope * x) + 0.2 / (1 + (x - bend) ** 2)),
            hp.shapes.Sum([hp.shapes.Exponential(x, slope), hp.shapes.Gaussian(x, bend, 1.5)], [0.7]),
        ][kind]
        truth |= {slope.name: random.uniform(-0.6, -0.1)} | ({bend.name: random.uniform(2, 8)} if kind > 1 else {})
        events = hp.Parameter(f"events{tag}", level, bounds=(0, None))
        components = [hp.Component("s", peak, mu * (level / count) ** 0.5), hp.Component("b", rest, events)]
        channels.append(hp.UnbinnedChannel(f"c{tag}", [5.0], components))
    return hp.toy(hp.Model(channels, poi="mu"), truth, seed=seed, blind=True), truth


def frequencies(seed):
    """Neutrinos that disappear in bins of energy, or a decay that oscillates; the frequency starts anywhere."""
    random = np.random.default_rng(seed)
    frequency = hp.Parameter("frequency", random.uniform(0.2, 10), bounds=(0, 10))
    depth = hp.Parameter("depth", random.uniform(0.1, 0.9), bounds=(0, 1))
    truth = {"frequency": random.uniform(0.5, 9.5), "depth": random.uniform(0.1, 0.9)}
    if random.random() < 0.75:
        energies, level = np.linspace(0.3, 3, 16), 10 ** random.uniform(1.3, 4)
        samples = [
            hp.Sample(
                f"e{index}",
                level * np.exp(-((energy - 1.2) ** 2)) * (energies == energy),
                scale=1 - depth * hp.sin(1.03 * frequency / energy) ** 2,
                systematics=[hp.NormSys("flux", 1.1)],
            )
            for index, energy in enumerate(energies)
        ]
        empty = hp.TemplateChannel("c", np.ones(16), [*samples, hp.Sample("rest", np.ones(16))])
    else:
        t, level = hp.Observable("t", 0, 6), 10 ** random.uniform(2.3, 3.2)
        phase = hp.Parameter("phase", 0.0, bounds=(-4, 4), fixed=random.random() < 0.5)
        truth |= {} if phase.fixed else {"phase": random.uniform(-3, 3)}
        shape = hp.shapes.Formula(t, hp.exp(-t / 1.5) * (1 + depth * hp.cos(frequency * t + phase)))
        empty = hp.UnbinnedChannel("c", [1.0], [hp.Component("decay", shape, hp.Parameter("n", level))])
    return hp.toy(hp.Model([empty], poi="depth"), truth, seed=seed, blind=True), truth


def effective_theory(seed, size=None):
    """Bins that are quadratic in 2 to 30 coefficients, as the squares of a few interfering amplitudes."""
    random = np.random.default_rng(seed)
    size = size or int(2 * 15.5 ** random.random() ** 1.5)
    bins = int(size * random.uniform(1.2, 3)) + 2
    growth = random.random(bins)
    standard = 10 ** random.uniform(1.5, 3.5) * np.exp(-3 * growth) + 2
    amplitudes = random.normal(size=(bins, size + 1, random.integers(2, 5))) * (0.05 + 0.3 * growth)[:, None, None]
    amplitudes[:, 1:, 0] *= 10 ** random.uniform(-1.3, 0)
    amplitudes[:, 0] = np.eye(amplitudes.shape[2])[0]
    form = amplitudes @ amplitudes.swapaxes(1, 2) * standard[:, None, None]
    true = np.append(1, random.normal(size=size) * (random.random(size) < 0.3) * random.choice([0, 1]))
    c = [1.0, *(hp.Parameter(f"c{index}", 0.0) for index in range(size))]
    pairs = itertools.combinations_with_replacement(range(size + 1), 2)
    samples = [hp.Sample(f"s{i}_{j}", form[:, i, j] * (2 - (i == j)), scale=c[i] * c[j]) for i, j in pairs]
    model = hp.Model([hp.TemplateChannel("c", random.poisson(form @ true @ true), samples)], poi="c0")
    return model, {parameter.name: value for parameter, value in zip(c[1:], true[1:], strict=True)}


def precise_theory(seed):
    """Up to ten million events in a bin, and 1 to 12 coefficients that can nearly turn one amplitude round."""
    random = np.random.default_rng(seed)
    size, ranks = int(random.integers(1, 13)), int(random.integers(1, 4))
    bins, units = int(size * random.uniform(1.5, 8)) + 2, 10 ** random.uniform(-1.5, 0.3, size)
    slopes, far = random.normal(size=(bins, ranks, size)), random.normal(size=size)
    turned = np.arange(ranks) < random.integers(1, ranks + 1)
    wanted = -2 * turned * random.normal(1, 10 ** random.uniform(-4, -1), (bins, ranks))
    slopes += (wanted - slopes @ far)[..., None] * far / (far @ far)
    amplitudes = np.concatenate([np.ones((bins, ranks, 1)), slopes * units], axis=2)
    form = amplitudes.swapaxes(1, 2) @ amplitudes
    form[:, 0, 0] += 10 ** random.uniform(-2, 1)
    form *= 10 ** random.uniform(2, 7) * np.exp(-3 * random.random((bins, 1, 1)))
    true, c = np.append(1, far / units * random.choice([0, 1, 1])), [hp.Parameter(f"c{k}", 0.0) for k in range(size)]
    sample = hp.Sample("all", form[:, 0, 0], systematics=[hp.Quadratic.from_matrices(c, form)])
    model = hp.Model([hp.TemplateChannel("c", random.poisson(form @ true @ true), [sample])], poi="c0")
    return model, {parameter.name: value for parameter, value in zip(c, true[1:], strict=True)}


def tails(seed):
    """A peak with tails on a curved background, in a histogram of up to 100 million events, from poor starts."""
    random, x, truth = np.random.default_rng(seed), hp.Observable("x", 1, 11), {}

    def free(name, low, high, bounds):
        truth[name], start = random.uniform(low, high), random.uniform(1.5 * low - 0.5 * high, 2 * high - low)
        return hp.Parameter(name, float(np.clip(start, *bounds)), bounds=bounds)

    def tail(side):
        return free(f"alpha{side}", 0.8, 2.2, (0.2, 10)), free(f"n{side}", 2, 8, (1.05, 50))

    mean, sigma = free("mean", 4.5, 7, (2, 10)), free("sigma", 0.25, 0.6, (0.05, 3))
    peak = [
        lambda: hp.shapes.CrystalBall(x, mean, sigma, *tail(0)),
        lambda: hp.shapes.DoubleCrystalBall(x, mean, sigma, sigma, *tail(0), *tail(1)),
        lambda: hp.shapes.JohnsonSU(x, mean, sigma, free("gamma", -0.5, 0.5, (-3, 3)), free("delta", 1, 2, (0.3, 9))),
        lambda: hp.shapes.Sum(
            [hp.shapes.Gaussian(x, mean, width) for width in (sigma, free("broad", 0.9, 1.5, (0.1, 5)))],
            [free("core", 0.5, 0.8, (0, 1))],
        ),
    ][random.integers(4)]()
    rest = [
        lambda: hp.shapes.Exponential(x, free("slope", -0.5, -0.1, (-3, 1))),
        lambda: hp.shapes.Chebyshev(x, [free(f"a{k}", -0.2, 0.15, (-1, 1)) for k in range(3)]),
        lambda: hp.shapes.Formula(
            x, hp.exp(free("tilt", -0.5, 0, (-3, 3)) * x + free("bend", -0.02, 0.01, (-1, 1)) * x * x)
        ),
        lambda: hp.shapes.Sum(
            [hp.shapes.Exponential(x, free(name, 3 * c, c, (-5, 0))) for name, c in (("steep", -0.5), ("flat", -0.07))],
            [free("share", 0.2, 0.6, (0, 1))],
        ),
    ][random.integers(4)]()
    truth["rest"] = 10 ** random.uniform(6, 8)
    truth["s"] = truth["rest"] * 10 ** random.uniform(-2.5, 0)
    components = [
        hp.Component(name, shape, hp.Parameter(name, truth[name] * 10 ** random.uniform(-1, 1), bounds=(0, None)))
        for name, shape in (("s", peak), ("rest", rest))
    ]
    return hp.toy(
        hp.Model([hp.BinnedChannel("c", np.ones(80), components)], poi="s"), truth, seed=seed, blind=True
    ), truth


def interference(seed):
    """Two to five resonances in one spectrum, whose coefficients are polar or Cartesian and start anywhere."""
    random, x, truth = np.random.default_rng(seed), hp.Observable("x", -1, 1), {}
    size, is_polar, amplitudes = random.choice([2, 3, 3, 3, 4, 5]), random.random() < 0.5, {}
    for tag, centre in enumerate(random.permutation(np.linspace(-0.6, 0.6, size)) + random.uniform(-0.1, 0.1, size)):
        true, start = 10 ** random.uniform(-0.7, 0.3, 2) * np.exp(2j * np.pi * random.random(2))
        parts = (np.abs, np.angle) if is_polar else (np.real, np.imag)
        a, b = (hp.Parameter(f"{name}{tag}", part(start)) for name, part in zip("ab", parts, strict=True))
        truth |= {own.name: part(true) for own, part in zip((a, b), parts, strict=True) if tag}
        coefficient = 1 if not tag else a * hp.exp(1j * b) if is_polar else a + 1j * b
        amplitudes[f"r{tag}"] = coefficient / (centre - x - 1j * random.uniform(0.06, 0.25))
    shape = hp.shapes.CoherentSum(x, amplitudes)
    events = shape.sample(int(10 ** random.uniform(2.7, 4.2)), seed, truth)
    return hp.Model([hp.UnbinnedChannel("c", events, [hp.Component("all", shape, 1)], extended=False)], poi="a1"), truth


class Drawn:
    """Makes parameters whose true value and start are drawn from one range, and keeps the `truth`."""

    def __init__(self, seed):
        self.random, self.truth = np.random.default_rng(seed), {}

    def __call__(self, name, low, high, bounds=(None, None)):
        self.truth[name], start = self.random.uniform(low, high, 2)
        return hp.Parameter(name, start, bounds=bounds)

    def model(self, shape, size):
        events = shape.sample(int(size), self.random, self.truth)
        channel = hp.UnbinnedChannel("c", events, [hp.Component("all", shape, 1)], extended=False)
        return hp.Model([channel], poi="f"), self.truth


def turn_ons(seed):
    """A step in efficiencies or in points with errors, which starts anywhere."""
    drawn, x, at = Drawn(seed), hp.Observable("x", 0, 10), np.linspace(0, 10, 40)
    place, width = drawn("place", 1, 9), drawn("width", 0.1, 1.2, (0.01, 10))
    steps = (
        (1 + hp.erf((x - place) / width)) / 2,
        1 / (1 + hp.exp((place - x) / width)),
        (1 + hp.tanh(x / width - place)) / 2,
    )
    curve = 0.005 + drawn("f", 0.5, 0.95, (0, 0.99)) * steps[seed % 3]
    means, random = Graph([curve]).values(drawn.truth | {"x": at})[0], drawn.random
    if random.random() < 0.5:
        channel = hp.PointsChannel("c", random.normal(means, 0.02), curve, at=at, errors=0.02)
    else:
        total = np.full(len(at), int(10 ** random.uniform(1.3, 3.5)))
        channel = hp.EfficiencyChannel("c", random.binomial(total, means), curve, total=total, at=at)
    return hp.Model([channel], poi="f"), drawn.truth


def shifted_templates(seed):
    """A histogram of three lines, or of one on a broad base, whose shift starts anywhere."""
    drawn, x, edges = Drawn(seed), hp.Observable("x", 0, 10), np.linspace(-4, 14, 181)
    lines = [(1, 3, 0.1), (0.7, 5, 0.2), (0.9, 6.5, 0.1)] if seed % 2 else [(1, 5, 0.03), (0.03, 4, 8)]
    counts = sum(height * np.exp(-((edges[1:] - centre) ** 2) / square) for height, centre, square in lines)
    template = hp.shapes.Histogram(x, counts, edges, order=2, shift=drawn("shift", -2.5, 2.5, (-3, 3)))
    shape = hp.shapes.Sum([template, hp.shapes.Uniform(x)], [drawn("f", 0.1, 0.8, (0, 1))])
    return drawn.model(shape, 10 ** drawn.random.uniform(2.5, 3.7))


def mixing(seed):
    """A tagged decay, whose frequency starts anywhere."""
    drawn, t, q = Drawn(seed), hp.Observable("t", -0.5, 10), hp.Category("q", [-1, 1])
    tau, frequency = drawn("tau", 1, 2, (0.3, 5)), drawn("dm", 2, 18, (0, 20))
    cosine, sine = drawn("f", 0.2, 0.6, (-1, 1)) * q, drawn("sine", -0.5, 0.5, (-1, 1)) * q
    shape = hp.shapes.Decay([t, q], tau, 0, 0.04, frequency, cos=cosine, sin=sine)
    return drawn.model(shape, 10 ** drawn.random.uniform(2.7, 3.5))


def mirrored(name):
    """A name that sorts the other way round."""
    letters = "abcdefghijklmnopqrstuvwxyz"
    return name if "[" in name else name.translate(str.maketrans(f"{letters}0123456789", f"{letters[::-1]}9876543210"))


def renamed(model):
    """The same model with its parameters `mirrored`, and its parts, samples and components in reverse order."""

    def copied(whole):
        kept = []

        class Writer(pickle.Pickler):
            def persistent_id(self, item):
                if isinstance(item, hp.Parameter | hp.NormSys | hp.HistoSys) and not isinstance(item, Choice):
                    kept.append(item := pickle.loads(pickle.dumps(item)))
                    object.__setattr__(item, "name", mirrored(item.name))
                elif isinstance(item, hp.Component):
                    kept.append(hp.Component(item.name, *copied([item.shape, item.events])))
                elif type(item) is tuple and item and isinstance(item[0], hp.Sample | hp.Component):
                    kept.append(tuple(map(copied, reversed(item))))
                else:
                    return None
                return len(kept) - 1

        class Reader(pickle.Unpickler):
            def persistent_load(self, number):
                return kept[number]

        stream = io.BytesIO()
        Writer(stream).dump(whole)
        return Reader(io.BytesIO(stream.getvalue())).load()

    parameters = [p for p in model.parameters.values() if not isinstance(p, Choice)]
    parameters = [replace(parameter, name=mirrored(parameter.name)) for parameter in parameters]
    return hp.Model(copied(list(model.parts))[::-1], poi=mirrored(model.poi), parameters=parameters)


def brute_force(model, truth, fix, count):
    """The lowest -ln L of local fits from the truth and from `count` random starts, for each choice of functions."""
    fitter, random = Fitter.of(model, fix), np.random.default_rng(count)
    likelihood, lower, upper = fitter.likelihood, fitter.lower, fitter.upper
    true = likelihood.vector(truth | fix)
    normal = random.standard_normal((count, len(true))) * random.choice([0.3, 1.0], (count, 1))
    with np.errstate(invalid="ignore"):
        anywhere = lower + random.random(normal.shape) * (upper - lower)
    around = np.where((true == 0) | likelihood.constraints.constrained, true + normal, true * np.exp(normal / 2))
    around = np.where(model.poi == "c0", normal, around)
    starts = np.vstack([true, np.where(np.isfinite(anywhere) & (random.random(normal.shape) < 0.8), anywhere, around)])
    starts = np.where(fitter.held | (np.arange(len(true)) >= likelihood.outer), true, starts)
    lowest, positions = np.inf, [likelihood.position[name] for name in model.choices]
    for chosen in itertools.product(*(range(len(choice.options)) for choice in model.choices.values())):
        starts[:, positions] = chosen
        fits = fit_many(likelihood, starts, fitter.held, lower, upper, tolerance=1e-4, fallback=False)
        lowest = min(lowest, fits.nll[fits.converged].min(initial=np.inf))
    return float(lowest)
