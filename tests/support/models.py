"""Small models that several test files use."""

import numpy as np

import hepprof as hp


def counting(signal, background, observed, systematics=(), bounds=(None, None), **options):
    """mu * signal + background, in one channel."""
    mu = hp.Parameter("mu", 1.0, bounds=bounds)
    samples = [
        hp.Sample("signal", signal, scale=mu),
        hp.Sample("background", background, systematics=systematics, **options),
    ]
    return hp.Model([hp.TemplateChannel("sr", observed, samples)], poi="mu")


def on_off(on, off, tau):
    """A signal s over a background b, which a control region tau times as large measures."""
    s, b = hp.Parameter("s", 1.0, bounds=(0, None)), hp.Parameter("b", 3.0, bounds=(0, None))
    channels = [
        hp.TemplateChannel("on", [on], [hp.Sample("s", [1], scale=s), hp.Sample("b", [1], scale=b)]),
        hp.TemplateChannel("off", [off], [hp.Sample("b", [tau], scale=b)]),
    ]
    return hp.Model(channels, poi="s")


def gaussian_measurement(value, bounds=(None, None)):
    """One measurement of mu with an error of 1."""
    mu = hp.Parameter("mu", 1.0, bounds=bounds)
    return hp.Model([hp.MultivariateGaussian("measurement", [mu], [[1.0]], [value])], poi="mu")


def linear_gaussian(covariance, mean):
    """Parameters p0, p1, ... whose likelihood is exactly a Gaussian."""
    parameters = [hp.Parameter(f"p{i}", 0.0) for i in range(len(mean))]
    return hp.Model([hp.MultivariateGaussian("all", parameters, covariance, mean)], poi="p0")


def random_templates(seed, smooth=True):
    """A model with every kind of modifier, constraint and term, and data drawn near its expectation."""
    random = np.random.default_rng(seed)
    mu, bins = hp.Parameter("mu", 1.0), int(random.integers(2, 5))
    lumi = hp.Parameter("lumi", 1.0, constraint=hp.constraints.Gaussian(1, 0.03))
    skew = hp.Parameter("skew", 1.0, constraint=hp.constraints.AsymmetricGaussian(1, 0.1, 0.2))
    rate = hp.Parameter("rate", 1.0, constraint=hp.constraints.LogNormal(1, 1.2))
    side = hp.Parameter("side", 1.0, constraint=hp.constraints.Poisson(25, 25))
    first, second = hp.Parameter("first", 0.0), hp.Parameter("second", 0.0)
    norm_kinds = ["polynomial", "combine"] + ([] if smooth else ["exponential", "linear"])
    histo_kinds = ["polynomial", "quadratic"] + ([] if smooth else ["linear"])

    def sample(name, level, scale, extra=(), **options):
        nominal = level * random.uniform(0.5, 1.5, bins)
        systematics = list(extra)
        for systematic in random.choice(["a", "b", "c", "d"], 2, replace=False):
            up, down = random.uniform(1.02, 1.2), random.uniform(0.85, 0.99)
            systematics.append(hp.NormSys(str(systematic), up, down, interpolation=random.choice(norm_kinds)))
        for systematic in random.choice(["a", "b", "e", "f"], 2, replace=False):
            shift = random.normal(0, 0.08, bins)
            up, down = nominal * (1 + shift), nominal * (1 - shift * random.uniform(0.5, 1.5, bins))
            systematics.append(hp.HistoSys(str(systematic), up, down, interpolation=random.choice(histo_kinds)))
        return hp.Sample(name, nominal, scale=scale, systematics=systematics, variances=0.3 * nominal, **options)

    def channel(name, mc_stat):
        morphing = hp.Morphing(logarithmic=bool(random.integers(2)), floor=1e-9, keep_total=bool(random.integers(2)))
        samples = [
            sample("signal", 15 if name == "sr" else 1, mu * lumi, mc_stat=False),
            sample("top", 60, lumi * skew * hp.exp(0.1 * first - 0.05 * second * first), morphing=morphing),
            sample("fakes", 20, rate * rate, [hp.ShapeSys(f"closure_{name}", random.uniform(1, 3, bins))]),
            sample("rare", 10, side, mc_stat="separate"),
            sample("driven", 300 if name == "cr" else 20, 1, [hp.ShapeFactor("driven")], mc_stat=False),
        ]
        return hp.TemplateChannel(name, random.poisson(sum(s.nominal for s in samples)), samples, mc_stat=mc_stat)

    parts = [
        channel("sr", True),
        channel("cr", "scaled"),
        hp.MultivariateGaussian("pair", [first, second], [[1, 0.5], [0.5, 2]]),
        hp.Term("external", 0.1 * (mu - 1) ** 2 + 0.01 * (mu * first) ** 2),
    ]
    return hp.Model(parts, poi="mu")


def codes(result):
    return {warning.code for warning in result.warnings}
