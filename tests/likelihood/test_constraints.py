"""Auxiliary measurements, drawn in batches, follow the densities that their constraints stand for."""

import numpy as np
import pytest
from scipy import stats

import hepprof as hp
from hepprof.likelihood.constraints import Constraints

KINDS = [
    hp.constraints.Gaussian(1, 0.2),
    hp.constraints.AsymmetricGaussian(1, 0.1, 0.3),
    hp.constraints.LogNormal(1, 1.3),
    hp.constraints.Poisson(7, 5),
]
CONSTRAINTS = Constraints([hp.Parameter(f"p{i}", 1.0, constraint=kind) for i, kind in enumerate(KINDS)], len(KINDS))


def two_sided(below, above):
    """The distribution function of two halves of Gaussians that meet at 0."""
    share = below / (below + above)
    return lambda d: np.where(
        d < 0, 2 * share * stats.norm.cdf(d / below), 1 - 2 * (1 - share) * stats.norm.sf(d / above)
    )


def test_measurements():
    normal, skewed, logarithmic, counted = CONSTRAINTS.sample(np.full(4, 2.0), np.random.default_rng(0), 4000).T
    assert stats.kstest(normal, stats.norm(2, 0.2).cdf).pvalue > 0.01
    assert stats.kstest(2 - skewed, two_sided(0.1, 0.3)).pvalue > 0.01
    assert stats.kstest(logarithmic, stats.lognorm(np.log(1.3), scale=2).cdf).pvalue > 0.01
    assert ((5 * counted).mean(), (5 * counted).var()) == pytest.approx((10, 10), rel=0.07)


def test_priors():
    random = np.random.default_rng(0)
    _, skewed, _, counted = np.array([CONSTRAINTS.sample_prior(CONSTRAINTS.centres, random) for _ in range(1000)]).T
    assert stats.kstest(skewed - 1, two_sided(0.1, 0.3)).pvalue > 0.01
    assert stats.kstest(counted, stats.gamma(8, scale=1 / 5).cdf).pvalue > 0.01
