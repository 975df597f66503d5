"""Results from toys, against exact sums over Poisson counts and published tables."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import optimize, stats
from support.models import codes, counting, gaussian_measurement, on_off, random_templates

import hepprof as hp
from hepprof.inference.toys.source import ToySource
from hepprof.minimize.fitter import Fitter


def known_background(n, b):
    return counting([1], [b], [n], bounds=(0, None))


def exact_limit(n, b):
    return optimize.brentq(lambda s: stats.poisson.logcdf(n, s + b) - stats.poisson.logcdf(n, b) - np.log(0.05), 0, 200)


@pytest.mark.parametrize(("n", "b"), [(0, 0.1), (0, 10), (5, 3), (3, 0), (26, 41), (45, 45), (60, 45)])
def test_the_default_limit_and_bands_are_near_the_exact_ones(n, b):
    limit = hp.limit(known_background(n, b), seed=1)
    exact = [exact_limit(count, b) for count in (n, *(stats.poisson.ppf(limit.quantiles, b) if b else [0] * 5))]
    assert limit.method == ("toys" if b < 40 else "asymptotic")
    assert ("less than one event" if b < 1 else f"about {b}") in limit.reason
    assert [limit.observed, *limit.expected] == pytest.approx(exact, rel=0.005 if b < 40 else 0.1)


def test_the_default_method_does_not_depend_on_how_the_signal_is_parametrised():
    coupling = hp.Parameter("g", 1.0)
    samples = [hp.Sample("s", [1], scale=coupling**2), hp.Sample("b", [3])]
    limit = hp.limit(hp.Model([hp.TemplateChannel("sr", [2], samples)], poi="g"), quantiles=[])
    assert limit.observed**2 == pytest.approx(exact_limit(2, 3), rel=0.03)


@pytest.mark.parametrize("nuisances", ["fitted", "prior"])
def test_ties_count_and_errors_are_honest(nuisances):
    exact = stats.poisson.cdf(2, 7) / stats.poisson.cdf(2, 3)
    assert hp.hypotest(known_background(2, 3), 4, nuisances=nuisances).cls == pytest.approx(exact, rel=1e-3)
    # An unrelated measurement leaves the ties, but no toy repeats.
    unrelated = hp.MultivariateGaussian("unrelated", [hp.Parameter("x", 0.0)], [[1.0]])
    model = hp.Model([*known_background(2, 3).parts, unrelated], poi="mu")
    tests = [hp.hypotest(model, 4, toys=500, seed=seed, nuisances=nuisances) for seed in range(12)]
    pulls = np.array([(test.cls - exact) / test.cls_error for test in tests])
    assert abs(pulls.mean()) < 1
    assert 0.4 < pulls.std() < 1.8


def test_toys_of_a_gaussian_measurement_give_the_asymptotic_limits():
    model = gaussian_measurement(0.5)
    toys, exact = hp.limit(model, toys=400), hp.limit(model, method="asymptotic")
    differences = np.array([toys.observed, *toys.expected]) - [exact.observed, *exact.expected]
    assert (abs(differences) < 4 * np.array([toys.observed_error, *toys.expected_errors])).all()
    assert toys.observed_error < 0.1


@pytest.mark.parametrize(("n", "b"), [(6, 3), (15, 3), (12, 0.1)])
def test_significance_reaches_far_into_the_tail(n, b):
    result = hp.significance(known_background(n, b), toys=2000, signal=5)
    assert result.p_value == pytest.approx(stats.poisson.sf(n - 1, b), rel=0.2)
    assert result.expected_p_value == pytest.approx(stats.poisson.sf(stats.poisson.median(b + 5) - 1, b), rel=0.2)
    assert 0 < result.observed_error < 0.05


def test_significance_with_a_control_region_matches_the_exact_sum():
    def q0(on, off):
        mean = (on + off) / 2
        return np.where(on > off, 2 * stats.poisson.logpmf([on, off], [on, off]).sum(axis=0), 0) - np.where(
            on > off, 2 * stats.poisson.logpmf([on, off], mean).sum(axis=0), 0
        )

    on, off = np.meshgrid(np.arange(30), np.arange(30))
    exact = (stats.poisson.pmf(on, 2) * stats.poisson.pmf(off, 2))[q0(on, off) >= q0(4, 0) - 1e-9].sum()
    result = hp.significance(on_off(4, 0, 1.0), toys=3000)
    assert abs(result.p_value - exact) < 4 * result.p_value_error < 0.5 * exact


def test_toys_are_drawn_at_the_conditional_fit_with_fluctuating_measurements():
    mu, k = hp.Parameter("mu", 1.0), hp.Parameter("k", 1.0)
    signal = hp.Sample("s", [5], scale=mu, systematics=[hp.NormSys("eff", 1.1)])
    channels = [
        hp.TemplateChannel("sr", [20], [signal, hp.Sample("b", [10], scale=k)]),
        hp.TemplateChannel("cr", [200], [hp.Sample("b", [100], scale=k)]),
    ]
    toys = [hp.toy(hp.Model(channels, poi="mu"), {"mu": 0}, index=index) for index in range(100)]
    assert np.mean([toy.channels["cr"].counts[0] for toy in toys]) == pytest.approx(200, abs=5)
    assert np.std([toy.parameters["eff"].constraint.mean for toy in toys]) == pytest.approx(1, abs=0.25)


def test_a_toy_depends_only_on_seed_hypothesis_and_index():
    fitter = Fitter.of(random_templates(0))

    def draw(indices, seed=1, hypothesis="a"):
        toys = ToySource(fitter.start, seed, hypothesis).datasets(fitter.likelihood, indices, fitter.held)
        return [np.concatenate([*toy.parts, toy.centres]).tolist() for toy in toys]

    assert draw(range(100)) == [toy for first in (0, 25, 50, 75) for toy in draw(range(first, first + 25))]
    assert len({tuple(toy) for toy in [*draw([0, 1]), *draw([0], seed=2), *draw([0], hypothesis="b")]}) == 4


def test_workers_change_nothing():
    model = counting([3, 1], [4, 9], [5, 8], [hp.NormSys("x", 1.2)])
    with ThreadPoolExecutor(3) as threads:
        results = [
            hp.hypotest(model, toys=60, **how) for how in ({"workers": 1}, {"workers": 2}, {"executor": threads})
        ]
    assert len({(result.cls, result.cls_error, result.expected) for result in results}) == 1


def test_prior_sampled_nuisances_average_over_the_constraint():
    model = counting([1], [5], [3], [hp.NormSys("x", 1.3)], bounds=(0, None))
    result = hp.hypotest(model, 4, toys=1500, nuisances="prior")
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    tails = [weights @ stats.poisson.cdf(3, signal + 5 * 1.3**nodes) for signal in (4, 0)]
    assert abs(result.cls - tails[0] / tails[1]) < 4 * result.cls_error < 0.1


@pytest.mark.parametrize(
    ("n", "b", "cl", "table"), [(6, 3, 0.9, (0.15, 8.47)), (0, 3, 0.9, (0, 0.953)), (1, 0, 0.95, (0.052, 5.143))]
)
def test_feldman_cousins_for_a_count(n, b, cl, table):
    interval = hp.interval(known_background(n, b), cl=cl, method="feldman-cousins")
    assert (interval.lower, interval.upper) == pytest.approx(table, abs=0.015)


def test_feldman_cousins_for_a_bounded_gaussian():
    interval = hp.interval(gaussian_measurement(1.7, (0, None)), cl=0.9, method="feldman-cousins", toys=600)
    assert abs(interval.lower - 0.38) < 4 * interval.lower_error < 0.3
    assert abs(interval.upper - 3.345) < 4 * interval.upper_error < 0.3


@pytest.mark.parametrize("model", [counting([30], [400], [430], [hp.NormSys("x", 1.05)]), random_templates(2)])
def test_a_regular_fit_has_unit_pulls_and_covers(model):
    study = hp.toy_study(model, {"mu": 1}, toys=200)
    assert not study.failures
    assert abs(np.mean(study.pulls("mu"))) < 0.25
    assert np.std(study.pulls("mu")) == pytest.approx(1, abs=0.17)
    assert study.coverage("mu")[0] == pytest.approx(0.6827, abs=0.1)
    assert hp.fit(hp.toy(model, {"mu": 1}, index=7)).values["mu"] == pytest.approx(study.estimates["mu"][7], abs=1e-3)


def test_failed_toys_are_counted_and_shown():
    x = hp.Parameter("x", 0.0)
    # Tilted by more than 1, as about a third of the toys are, this term has no minimum.
    model = hp.Model([hp.Term("wide", hp.sqrt(1 + x**2))], poi="x")
    study = hp.toy_study(model, toys=30)
    assert len(study.failures) == np.isnan(study.estimates["x"]).sum() > 2
    assert f"{len(study.failures)} failed" in str(study)
    assert codes(study) == {"failed_toys", "measured_terms"}
    with pytest.raises(hp.FitError, match="too many toys failed"):
        hp.hypotest(model, toys=30)


def test_feldman_cousins_stops_where_the_expectation_would_be_negative():
    shifted = hp.interval(counting([1], [3], [3]), cl=0.9, method="feldman-cousins", toys=5000)
    assert (shifted.lower + 3, shifted.upper + 3) == pytest.approx((1.103, 7.425), abs=0.1)
