"""Seeded models that are hard to fit, and the best minimum that plain Minuit finds for them."""

import itertools

import numpy as np

import hepprof as hp

ORDERS = {"exponential": (1, 3), "power_law": (1, 3), "laurent": (1, 2), "bernstein": (2, 3, 4), "chebyshev": (2, 3)}
FAMILIES = [("dijet", 2), *((kind, order) for kind, orders in ORDERS.items() for order in orders)]


def hard_model(seed):
    """Tiny or huge yields, nearly degenerate parameters, active bounds, one-sided variations and poor starts."""
    random = np.random.default_rng(seed)
    bins, level = int(random.integers(1, 7)), 10 ** random.uniform(-1, 6.5)
    start = 10 ** random.uniform(-1.5, 1.5)
    mu = hp.Parameter("mu", start, bounds=[(0, None), (None, None), (0, max(start, 1.2))][random.integers(3)])
    base = level * random.uniform(0.1, 1, bins)
    samples = [hp.Sample("signal", np.sqrt(level) * random.uniform(0, 3, bins), scale=mu)]
    for index in range(random.integers(1, 4)):
        alike = random.random() < 0.3
        nominal = base * (1 + 0.01 * random.normal(size=bins) if alike else random.uniform(0.05, 1, bins))
        systematics = []
        for name in random.choice(list("abcdef"), random.integers(0, 4), replace=False):
            size = 10 ** random.uniform(-2.5, -0.3)
            systematics.append(hp.NormSys(str(name), 1 + size, 1 - size * random.uniform(-0.3, 1.2)))
        for name in random.choice(list("defghi"), random.integers(0, 4), replace=False):
            shift = 10 ** random.uniform(-2.5, -0.5) * random.normal(size=bins)
            down = 1 - shift * random.uniform(-0.5, 1.5, bins)
            systematics.append(hp.HistoSys(str(name), nominal * (1 + shift).clip(0), nominal * down.clip(0)))
        if random.random() < 0.3:
            systematics.append(hp.ShapeSys(f"u{index}", nominal * 10 ** random.uniform(-4, 0, bins)))
        free = hp.Parameter(f"k{index}", 10 ** random.uniform(-1, 1), bounds=(0, None))
        variances = (nominal * 10 ** random.uniform(-3, -0.3)) ** 2 if random.random() < 0.5 else None
        scale = free if random.random() < 0.4 else 1
        samples.append(hp.Sample(f"b{index}", nominal, scale=scale, systematics=systematics, variances=variances))
    total = sum(sample.nominal for sample in samples)
    data = random.poisson(total * np.exp(random.normal(0, min(0.3, 3 / np.sqrt(level)), bins)))
    return hp.Model([hp.TemplateChannel("c", data, samples)], poi="mu")


def hard_spectrum(seed):
    """A peak on a background, binned or not, with few or many events and poor starts; and its true values."""
    random, x, truth = np.random.default_rng(seed), hp.Observable("x", 1, 11), {}

    def free(name, value, spread, bounds):
        truth[name] = value
        return hp.Parameter(name, float(np.clip(value + spread * random.normal(), *bounds)), bounds=bounds)

    def events(name, value):
        truth[name] = value
        return hp.Parameter(name, max(value, 1) * 10 ** random.uniform(-1, 1), bounds=(0, None))

    width = 10 ** random.uniform(-0.8, 0)
    mean, sigma = free("mean", random.uniform(4, 8), width, (3, 9)), free("sigma", width, 0.4 * width, (0.1, 2))
    peak = [
        lambda: hp.shapes.Gaussian(x, mean, sigma),
        lambda: hp.shapes.CrystalBall(x, mean, sigma, free("alpha", 1.2, 0.5, (0.3, 5)), 3),
        lambda: hp.shapes.Voigtian(x, mean, free("gamma", 0.3, 0.2, (0.01, 3)), sigma),
        lambda: hp.shapes.JohnsonSU(x, mean, sigma, free("gamma", 0.3, 0.3, (-2, 2)), 1.5),
        lambda: hp.shapes.BreitWigner(x, mean, sigma),
    ][random.integers(5)]()
    background = [
        lambda: hp.shapes.Exponential(x, free("slope", random.uniform(-0.6, 0.1), 0.3, (-3, 3))),
        lambda: hp.shapes.PowerLaw(x, free("p", random.uniform(-2.5, 0), 1, (-8, 3))),
        lambda: hp.shapes.Bernstein(x, [1, *(free(f"b{k}", random.uniform(0, 1), 0.5, (0, 20)) for k in range(3))]),
        lambda: hp.shapes.Chebyshev(x, [free(f"a{k}", random.uniform(-0.3, 0.3), 0.05, (-1, 1)) for k in range(2)]),
    ][random.integers(4)]()
    binned = random.random() < 0.5
    level = 10 ** random.uniform(1, 8 if binned else 3.7)
    signal = events("s", np.sqrt(level) * random.uniform(2, 15))
    components = [hp.Component("s", peak, signal * 1.1 ** hp.Nuisance("efficiency"))]
    components.append(hp.Component("b", background, events("rest", level)))
    empty = hp.BinnedChannel("c", np.ones(50), components) if binned else hp.UnbinnedChannel("c", [5.0], components)
    return hp.toy(hp.Model([empty], poi="s"), truth, seed=seed, blind=True), truth


def hard_resolutions(seed):
    """Per-event resolutions, with or without each component's density of them, from poor starts; and the truth."""
    random, truth = np.random.default_rng(seed), {}
    x, sigma = hp.Observable("x", -4, 12), hp.Observable("sigma", 0.2, 1.4)

    def free(name, value, bounds):
        truth[name] = value
        return hp.Parameter(name, float(np.clip(value * 10 ** random.uniform(-0.5, 0.5), *bounds)), bounds=bounds)

    width = free("k", random.uniform(0.8, 1.3), (0.2, 5)) * sigma
    if random.random() < 0.5:
        signal = hp.shapes.DecayGaussian(x, free("tau", random.uniform(0.5, 3), (0.05, 20)), 0, width)
    else:
        signal = hp.shapes.Gaussian(x, free("mean", random.uniform(0.5, 1.5), (0, 4)), width)
    prompt = hp.shapes.Gaussian(x, 0.05 * hp.Nuisance("bias"), width)
    level = 10 ** random.uniform(1.3, 3.7)
    yields = [free(name, level * random.uniform(0.1, 1), (0, np.inf)) for name in ("s", "b")]
    kind, slopes = random.integers(3), random.uniform(-3, 3, 2)

    def channel(densities, data, **options):
        shapes = [
            shape * density if density else shape for shape, density in zip((signal, prompt), densities, strict=True)
        ]
        return hp.UnbinnedChannel("c", data, list(map(hp.Component, "sb", shapes, yields)), **options)

    known = [hp.shapes.Exponential(sigma, slope) for slope in slopes]
    source = hp.Model([channel(known, {"x": [0.0], "sigma": [1.0]})], poi="s")
    data = hp.toy(source, truth, seed=seed, blind=True).parts[0].data.columns
    if kind == 0:
        return hp.Model([channel([None, None], data, conditional=[sigma])], poi="s"), truth
    steps = [hp.shapes.Steps(sigma, np.linspace(0.2, 1.4, 5), name=f"{name}_sigma") for name in "sb"]
    fitted = [hp.shapes.Exponential(sigma, hp.Parameter(f"c{index}", 0.0, bounds=(-20, 20))) for index in range(2)]
    return hp.Model([channel(steps if kind == 1 else fitted, data)], poi="s"), truth


def hard_mixture(seed):
    """Templates, a spectrum, correlated and skewed constraints and a term, which share parameters; and the truth."""
    random, templates = np.random.default_rng([seed, 1]), hard_model(seed)
    (spectrum, truth), mu = hard_spectrum(seed), templates.parameters["mu"]
    (channel,), (peak, rest) = spectrum.parts, spectrum.parts[0].components
    constraints = [
        hp.constraints.LogNormal(1, 1.3),
        hp.constraints.AsymmetricGaussian(1, 0.1, 0.3),
        hp.constraints.Poisson(9, 9),
    ]
    rate = hp.Parameter("rate", 1.0, bounds=(0.01, None), constraint=constraints[random.integers(3)])
    pair = [hp.Parameter(name, 0.0) for name in ("u", "v")]
    events = truth.pop("s") * (0.5 + 0.5 * mu) * rate * 1.2 ** hp.Nuisance("a") * hp.exp(0.1 * pair[0])
    components = [
        hp.Component("s", peak.shape, events),
        hp.Component("b", rest.shape, rest.events * (1 + 0.1 * pair[1])),
    ]
    data = channel.data.columns if isinstance(channel, hp.UnbinnedChannel) else channel.data.values
    correlation = random.uniform(-0.999, 0.999)
    parts = [
        *templates.parts,
        type(channel)("spectrum", data, components),
        hp.MultivariateGaussian("pair", pair, [[1, correlation], [correlation, 1]]),
        hp.Term("external", (mu * rate - 1) ** 2 * 10 ** random.uniform(-2, 1)),
    ]
    return hp.Model(parts, poi="mu"), truth


def hard_envelopes(seed):
    """One or two categories of few or many events, each with some ready functions; and no truth."""
    random, m, channels = np.random.default_rng(seed), hp.Observable("m", 110, 150), []
    mu = hp.Parameter("mu", 1.0, bounds=[(0, None), (None, None)][random.integers(2)])
    peak = hp.shapes.Gaussian(m, 125 * (1 + 0.01 * hp.Nuisance("scale")), 2.5)
    for tag in range(random.integers(1, 3)):
        size = int(10 ** random.uniform(1.3, 3.7))
        truth = hp.shapes.Sum(
            [peak, hp.shapes.PowerLaw(m, random.uniform(-12, -1))], [random.uniform(0, 2) / size**0.5]
        )
        masses = truth.sample(size, random)["m"]
        functions = {
            f"{kind}{order}": hp.family(kind, m, order, name=f"{kind}{order}_{tag}", data=masses, energy=13000)
            for kind, order in (FAMILIES[index] for index in random.choice(len(FAMILIES), 3, replace=False))
        }
        rest = hp.Component("b", hp.Envelope(f"family{tag}", functions), hp.Parameter(f"events{tag}", size))
        components = [hp.Component("s", peak, size**0.5 * mu), rest]
        if random.random() < 0.5:
            channels.append(hp.UnbinnedChannel(f"c{tag}", masses, components))
        else:
            channels.append(hp.BinnedChannel(f"c{tag}", np.histogram(masses, 40, (110, 150))[0], components))
    return hp.Model(channels, poi="mu"), {}


def random_starts(model, seed, count):
    """For the parameters of whole samples."""
    random, parameters = np.random.default_rng(seed), [p for name, p in model.parameters.items() if "[" not in name]
    return [
        {p.name: random.normal() if p.constraint else random.uniform(0.3, 1.2) for p in parameters}
        for _ in range(count)
    ]


def minuit_minimum(model, start):
    """The lowest -ln L that plain Minuit finds from these values and the model's own, over all of its functions."""
    lowest = np.inf
    for names in itertools.product(*(choice.options for choice in model.choices.values())):
        chosen = dict(zip(model.choices, names, strict=True))
        minuit = hp.minuit(model.with_parameters({key: {"value": name, "fixed": True} for key, name in chosen.items()}))
        for name in start.keys() & set(minuit.parameters):
            minuit.values[name] = start[name]
        penalty = sum(int(name[-1]) for name in names) / 2  # a name ends with the order
        lowest = np.fmin(lowest, minuit.migrad().fval + penalty)
    return lowest
