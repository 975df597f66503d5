"""Priors that are infinite at a bound, against gamma and beta distributions and plain sums."""

import numpy as np
import pytest
from scipy import special, stats
from support.models import on_off

import hepprof as hp

S = hp.Parameter("s", 1.0, bounds=(0, None))


def count(n, background, s=S):
    return hp.Model([hp.TemplateChannel("sr", [n], [hp.Sample("s", [1], scale=s), hp.Sample("b", [background])])], "s")


@pytest.mark.parametrize(("n", "power"), [(0, 0.5), (0, 0.9), (1, 0.5), (2, 1.0), (40, 0.5)])
def test_a_count_without_background_has_a_gamma_posterior(n, power):
    found = hp.marginal(count(n, 0), priors={"s": S**-power}, cl=0.9)
    exact = stats.gamma(n + 1 - power).ppf([0.05, 0.5, 0.9, 0.95])
    assert [found.lower, found.median, found.upper_limit, found.upper] == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize("s", [S, hp.Parameter("s", 1.0)])
def test_one_over_root_s_over_a_background(s):
    root = np.linspace(0, 7, 70001)
    cumulative = stats.poisson.pmf(3, root**2 + 3).cumsum()
    found = hp.marginal(count(3, 3, s), priors={"s": 1 / hp.sqrt(s)})
    assert found.upper_limit == pytest.approx(np.interp(0.95, cumulative / cumulative[-1], root) ** 2, rel=3e-3)
    assert found.mode == found.shortest_lower == 0


@pytest.mark.parametrize(("passed", "failed"), [(0, 5), (5, 0), (3, 4)])
def test_jeffreys_prior_of_an_efficiency(passed, failed):
    e = hp.Parameter("e", 0.5, bounds=(0, 1))
    samples = [hp.Sample("pass", [6, 0], scale=e), hp.Sample("fail", [0, 6], scale=1 - e)]
    model = hp.Model([hp.TemplateChannel("c", [passed, failed], samples)], "e")
    found = hp.marginal(model, priors={"e": 1 / hp.sqrt(e * (1 - e))}, cl=0.68)
    exact = stats.beta(passed + 0.5, failed + 0.5).ppf([0.16, 0.84])
    assert [found.lower, found.upper] == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize("both", [False, True])
@pytest.mark.parametrize(("on", "off"), [(4, 0), (3, 2)])
def test_a_pole_in_a_nuisance_parameter(on, off, both):
    """Expanding (s + b)^on makes the posterior of s a mixture of gamma distributions."""
    model, k, power = on_off(on, off, 1.0), np.arange(on + 1), 0.5 * both
    priors = {name: 1 / hp.sqrt(model.parameters[name]) for name in "bs"[: 1 + both]}
    background = on - k + off + 0.5
    weights = special.comb(on, k) * special.gamma(k + 1 - power) * special.gamma(background) / 2**background
    found = hp.marginal(model, priors=priors, workers=1)
    below = [weights @ stats.gamma(k + 1 - power).cdf(s) / weights.sum() for s in (found.median, found.upper_limit)]
    assert below == pytest.approx([0.5, 0.95], abs=0.008)


def test_a_pole_that_cannot_be_integrated_is_refused():
    with pytest.raises(hp.ModelError, match="improper: the prior of 's' cannot be integrated at 0"):
        hp.marginal(count(3, 3), priors={"s": 1 / S})
    model = on_off(4, 0, 1.0)
    b = model.parameters["b"]
    with pytest.raises(hp.ModelError, match="improper: the prior of 'b'"):
        hp.marginal(model, priors={"b": 1 / b}, workers=1)
    with pytest.raises(hp.ModelError, match="its own factor"):
        hp.marginal(model, priors={"s": 1 / hp.sqrt(S * b)})
