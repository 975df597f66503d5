"""Models like the datacards that are slow to fit: very many lines, corners, empty bins and flat directions."""

import numpy as np

import hepprof as hp

BINS = 12


def many_rates(lines, channels=3, samples=4):
    """Counting channels in which every lnN line acts on every sample."""
    random, mu, parts = np.random.default_rng(0), hp.Parameter("mu", 1.0), []
    for channel in range(channels):
        listed = []
        for sample in range(samples):
            factors = np.exp(random.normal(0, 0.1 / np.sqrt(lines), lines)).tolist()
            rates = [hp.NormSys(f"n{k}", factor, interpolation="combine") for k, factor in enumerate(factors)]
            listed.append(hp.Sample(f"p{sample}", [50 if sample else 20], scale=1 if sample else mu, systematics=rates))
        parts.append(hp.TemplateChannel(f"c{channel}", [random.poisson(50 * samples - 30)], listed))
    return hp.Model(parts, poi="mu")


def many_factors(bins):
    """A background with a free factor in each bin, which a control region measures."""
    random, free, flat = np.random.default_rng(0), hp.ShapeFactor("fakes"), np.ones(bins)
    rising = np.linspace(0, 4, bins)
    signal = hp.Sample("s", rising, scale=hp.Parameter("mu", 1.0), systematics=[hp.NormSys("lumi", 1.05)])
    fakes = hp.Sample("fakes", 20 * flat, systematics=[free, hp.NormSys("transfer", 1.1)])
    control = hp.TemplateChannel("cr", random.poisson(50 * flat), [hp.Sample("fakes", 50 * flat, systematics=[free])])
    return hp.Model([hp.TemplateChannel("sr", random.poisson(20 + rising), [signal, fakes]), control], poi="mu")


def shape_card(lines, share, noise, *, channels=10, level=30.0, how="polynomial", empty=0, twins=(), lowest=0, seed=0):
    """Channels of ten falling samples, morphed as in Combine: with a floor, and a fixed sum.

    Each line acts on a `share` of the samples. A third are rates, and the rest shapes with the interpolation `how`,
    whose `noise` grows in the tails. The last `empty` bins of the first channel have no data. The samples at the
    positions `twins` get a pair of free factors, or for the signal one beside "mu", whose lower bound is `lowest`.
    """
    random, position = np.random.default_rng(seed), np.linspace(0, 1, BINS)
    mu, morphing, parts = hp.Parameter("mu", 1.0, bounds=(lowest, None)), hp.Morphing(floor=1e-9, keep_total=True), []
    for channel in range(channels):
        samples = []
        for sample in range(10):
            falling = level * random.uniform(0.1, 2) * np.exp(-random.uniform(2, 7) * position)
            nominal, systematics = falling if sample else np.exp(2 * position - 2), []
            for line in np.flatnonzero(random.random(lines) < share):
                if line % 3 == 0:
                    systematics.append(hp.NormSys(f"n{line}", 1 + abs(random.normal(0, 0.04)), interpolation="combine"))
                    continue
                size = 0.02 + 0.2 * noise / np.sqrt(5 * nominal + 0.1)
                sides = np.maximum(nominal * (1 + size * random.normal(size=(2, BINS))), 1e-9)
                sides *= nominal.sum() / sides.sum(axis=1, keepdims=True)
                systematics.append(hp.HistoSys(f"n{line}", *sides, interpolation=how))
            scale = 1 if sample else mu
            if sample in twins:
                pair = hp.Parameter(f"a{channel}", 1.0) * hp.Parameter(f"b{channel}", 1.0)
                scale = pair if sample else mu * hp.Parameter("twin", 1.0)
            samples.append(hp.Sample(f"p{sample}", nominal, scale=scale, systematics=systematics, morphing=morphing))
        data = random.poisson(sum(sample.nominal for sample in samples[1:]))
        data[BINS - empty * (channel == 0) :] = 0
        parts.append(hp.TemplateChannel(f"c{channel}", data, samples))
    return hp.Model(parts, poi="mu")
