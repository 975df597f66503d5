"""The marginal of more combinations of functions than can each be integrated."""

import numpy as np
import pytest
from scipy import integrate, stats

import hepprof as hp

EDGES = np.linspace(0, 1, 6)
SLOPES = {"flat": 0.0, "falling": -0.4}


def shares(cdf):
    return np.diff(cdf(EDGES)) / (cdf(1) - cdf(0))


def test_ten_categories_give_the_product_of_their_sums_over_functions():
    x, mu, random = hp.Observable("x", 0, 1), hp.Parameter("mu", 1.0, bounds=(0, None)), np.random.default_rng(4)
    peak = 6 * shares(stats.norm(0.15, 0.1).cdf)
    backgrounds = [100 * shares(lambda x, c=c: np.expm1((c or 1e-9) * x)) for c in SLOPES.values()]
    counts, channels = random.poisson(peak + np.mean(backgrounds, axis=0), (10, 5)), []
    for index, own in enumerate(counts):
        options = {name: hp.shapes.Exponential(x, slope) for name, slope in SLOPES.items()}
        signal = hp.Component("s", hp.shapes.Gaussian(x, 0.15, 0.1), 6 * mu)
        background = hp.Component("b", hp.Envelope(f"family{index}", options), 100)
        channels.append(hp.BinnedChannel(f"c{index}", (own, EDGES), [signal, background]))
    result = hp.marginal(hp.Model(channels, poi="mu"), cl=0.9, workers=1)

    grid = np.linspace(0, 4, 2001)
    means = grid[:, None, None, None] * peak + np.array(backgrounds)
    likelihoods = stats.poisson.pmf(counts[:, None], means).prod(axis=-1)  # by (mu, category, function)
    density = likelihoods.sum(axis=-1).prod(axis=-1)
    below = integrate.cumulative_trapezoid(density, grid, initial=0)
    ends = np.interp([0.05, 0.5, 0.95], below / below[-1], grid)
    width = (ends[2] - ends[0]) / 3.3
    assert [result.lower, result.median, result.upper] == pytest.approx(ends, abs=0.06 * width)
    flat = np.trapezoid(density * likelihoods[:, 0, 0] / likelihoods[:, 0].sum(axis=-1), grid) / below[-1]
    assert result.weights["family0"]["flat"] == pytest.approx(flat, abs=0.06)
