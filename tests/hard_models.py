"""Seeded models that are hard to fit, and the best minimum that plain Minuit finds for them."""

import numpy as np

import hepprof as hp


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
        lambda: hp.shapes.Exponential(x, free("c", random.uniform(-0.6, 0.1), 0.3, (-3, 3))),
        lambda: hp.shapes.PowerLaw(x, free("p", random.uniform(-2.5, 0), 1, (-8, 3))),
        lambda: hp.shapes.Bernstein(x, [1, *(free(f"b{k}", random.uniform(0, 1), 0.5, (0, 20)) for k in range(3))]),
        lambda: hp.shapes.Chebyshev(x, [free(f"a{k}", random.uniform(-0.3, 0.3), 0.05, (-1, 1)) for k in range(2)]),
    ][random.integers(4)]()
    binned = random.random() < 0.5
    level = 10 ** random.uniform(1, 8 if binned else 3.7)
    signal = events("s", np.sqrt(level) * random.uniform(2, 15))
    components = [hp.Component("s", peak, signal * 1.1 ** hp.Nuisance("efficiency"))]
    components.append(hp.Component("b", background, events("b", level)))
    empty = hp.BinnedChannel("c", np.ones(50), components) if binned else hp.UnbinnedChannel("c", [5.0], components)
    return hp.toy(hp.Model([empty], poi="s"), truth, seed=seed, blind=True), truth


def minuit_minima(model, seed, starts=4):
    """(-ln L, values) from the model's start and from random ones."""
    random, found = np.random.default_rng(seed), []
    for attempt in range(starts):
        minuit = hp.minuit(model)
        for name, parameter in model.parameters.items():
            if attempt and "[" not in name:
                value = random.normal() if parameter.constraint else random.uniform(0.3, 1.2)
                minuit.values[name] = value
        if np.isfinite(minuit.migrad().fval):
            found.append((minuit.fval, minuit.values.to_dict()))
    return found
