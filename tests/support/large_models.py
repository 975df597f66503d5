"""Models like a precision measurement (dense) and a combination (many channels), at any size, as plain arrays."""

from typing import NamedTuple

import numpy as np


class Region(NamedTuple):
    """Systematic `which[i]` multiplies sample `where[i]` by exp(theta * effects[i]). Sample 0 is the signal."""

    observed: np.ndarray
    nominal: np.ndarray
    which: np.ndarray
    where: np.ndarray
    effects: np.ndarray


def _varied(nominal, which, where, effects, x):
    return nominal * np.exp(np.where(where == np.arange(len(nominal))[:, None], x[which], 0.0) @ effects)


def _observed(nominal, which, where, effects, truth, random):
    expected = _varied(nominal, which, where, effects, truth).sum(axis=0)
    return Region(1.0 * random.poisson(expected), nominal, which, where, effects)


def precision(systematics, bins=2880, seed=0):
    """One well-filled channel. Each systematic ripples all bins of the signal and of one background, by per mille."""
    random, position = np.random.default_rng(seed), (np.arange(bins) + 0.5) / bins
    nominal = np.array([[3e4], [2e3], [1e3], [5e2]]) * (0.8 - 0.5 * np.cos(6 * position + 2 * np.arange(4)[:, None]))
    height, frequency, phase = random.uniform(0, [2e-3, 60, 2 * np.pi], (systematics, 3)).T[..., None]
    effects = np.repeat(height * np.sin(frequency * position + phase), 2, axis=0)
    effects *= random.normal(1, 0.3, (len(effects), 1))
    where = np.column_stack([np.zeros(systematics, dtype=int), random.integers(1, 4, systematics)]).ravel()
    which = np.repeat(np.arange(systematics), 2)
    return [_observed(nominal, which, where, effects, random.normal(size=systematics), random)]


def combination(systematics, shared=200, own=12, seed=0):
    """Channels of 10 bins and 8 samples, each with a fifth of the shared systematics and its own.

    Each systematic acts on three samples; every other one changes only their rates.
    """
    random, position = np.random.default_rng(seed), np.linspace(-1, 1, 10)
    truth, regions = random.normal(size=systematics), []
    for channel in range((systematics - shared) // own):
        sizes, slopes = random.uniform([5, -2], [300, 0], (8, 2)).T
        sizes[0], slopes[0] = random.uniform(1, 5), 2
        acting = np.concatenate([random.permutation(shared)[: shared // 5], shared + channel * own + np.arange(own)])
        which, where = np.repeat(acting, 3), random.random((len(acting), 8)).argsort()[:, :3].ravel()
        shapes = np.where(which[:, None] % 2, position + random.normal(size=(len(which), 1)), 1.0)
        effects, nominal = (
            random.normal(0, 0.03, (len(which), 1)) * shapes,
            sizes[:, None] * np.exp(np.outer(slopes, position)),
        )
        regions.append(_observed(nominal, which, where, effects, truth, random))
    return regions


def as_model(regions, mc_events=None):
    """With `mc_events`, every sample has that many MC events for each one expected."""
    import hepprof as hp

    mu, morphing, channels = hp.Parameter("mu", 1.0), hp.Morphing(logarithmic=True), []
    for number, region in enumerate(regions):
        samples = []
        for sample, nominal in enumerate(region.nominal):
            own = region.where == sample
            systematics = [
                hp.NormSys(f"nuisance{which}", ratio[0])
                if ratio[0] == ratio[-1]
                else hp.HistoSys(f"nuisance{which}", nominal * ratio, nominal / ratio)
                for which, ratio in zip(region.which[own].tolist(), np.exp(region.effects[own]), strict=True)
            ]
            options = {"scale": 1.0 if sample else mu, "variances": nominal / mc_events if mc_events else None}
            samples.append(
                hp.Sample(f"process{sample}", nominal, systematics=systematics, morphing=morphing, **options)
            )
        channels.append(hp.TemplateChannel(f"region{number}", region.observed, samples))
    return hp.Model(channels, poi="mu")


def gradient(regions, x):
    """The gradient of -ln L by the systematics and, last, the signal strength; written without hepprof."""
    slopes = np.append(x[:-1], 0.0)
    for region in regions:
        yields = _varied(region.nominal, region.which, region.where, region.effects, x)
        signal = yields[0].copy()
        yields[0] *= x[-1]
        residual = 1 - region.observed / yields.sum(axis=0)
        by_sample = region.effects @ (yields * residual).T
        np.add.at(slopes, region.which, by_sample[np.arange(len(region.where)), region.where])
        slopes[-1] += signal @ residual
    return slopes


def misfit(regions, fit, systematics):
    """How far a fit is from `gradient`, in errors: its minimum, and its covariance with the signal strength."""
    index = {name: position for position, name in enumerate(fit.covariance.names)}
    names, row = [*(f"nuisance{number}" for number in range(systematics)), "mu"], fit.covariance["mu"]
    x, errors = (np.array([known.get(name, 0.0) for name in names]) for known in (fit.values, fit.errors))
    step = 1e-3 * np.array([row[index[name]] if name in index else 0.0 for name in names]) / errors[-1]
    # Along that row of the covariance only the signal strength's own slope changes, by one over its error.
    change = (gradient(regions, x + step) - gradient(regions, x - step)) / 2e-3 * errors
    change[-1] -= 1
    return max(abs(gradient(regions, x) * errors).max(), abs(change).max())
