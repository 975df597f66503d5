"""Seeded template models that are hard to fit, and the best minimum that plain Minuit finds for them."""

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
