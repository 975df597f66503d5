"""What method="auto" gives where the asymptotic formulae fail, against exact sums over Poisson counts."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats
from support.models import codes, counting, gaussian_measurement, on_off

import hepprof as hp
from hepprof.inference.limits.region import confidence_region


def deviance(n, nu):
    return 2 * (nu - n + special.xlogy(n, n) - special.xlogy(n, nu))


def channel(name, n, **scales):
    return hp.TemplateChannel(name, [n], [hp.Sample(key, [1.0], scale=scale) for key, scale in scales.items()])


def removal(n, b):
    return hp.Model([channel("sr", n, b=b * (1 - hp.Parameter("lost", 0.3, bounds=(0, 1))))], poi="lost")


@pytest.mark.parametrize(("n", "b"), [(1, 6), (0, 4), (9, 25)])
def test_a_signal_that_removes_events(n, b):
    found = hp.significance(removal(n, b))
    assert found.method == "toys"
    assert found.observed == pytest.approx(stats.norm.isf(stats.poisson.cdf(n, b)), abs=0.04)
    assert hp.significance(counting([-b / 2], [b], [n])).observed == pytest.approx(found.observed, abs=0.01)


def test_the_limit_on_a_removed_share():
    def cls(lost):
        return stats.poisson.sf(6, 8 * (1 - lost)) / stats.poisson.sf(6, 8)

    assert hp.limit(removal(7, 8), quantiles=[]).observed == pytest.approx(
        optimize.brentq(lambda lost: cls(lost) - 0.05, 0, 1), rel=0.02
    )


@pytest.mark.parametrize("bounds", [(0, 1), (0, None)])
def test_a_removed_share_ends_where_nothing_is_left(bounds):
    limit = hp.limit(removal(0, 3).with_parameter("lost", bounds=bounds))
    median = optimize.brentq(lambda lost: stats.poisson.sf(2, 3 * (1 - lost)) / stats.poisson.sf(2, 3) - 0.05, 0, 1)
    assert (limit.observed, limit.expected[2]) == (math.inf, pytest.approx(median, rel=0.02))


def exact_on_off_significance(n, m, tau):
    def q0(on, off):
        b = (on + off) / (1 + tau)
        return np.where(on * tau > off, deviance(on, b) + deviance(off, tau * b), 0)

    on, off, b = np.arange(400.0)[:, None], np.arange(80.0), (n + m) / (1 + tau)
    chances = stats.poisson.pmf(on, b) * stats.poisson.pmf(off, tau * b)
    return stats.norm.isf(chances[q0(on, off) >= q0(n, m) - 1e-7].sum())


def auxiliary_count(n, m, tau):
    b = hp.Parameter("b", 10.0, constraint=hp.constraints.Poisson(m, tau))
    return hp.Model([channel("on", n, s=hp.Parameter("s", 1.0), b=b)], poi="s")


@pytest.mark.parametrize(("build", "place"), [(on_off, "channel 'off'"), (auxiliary_count, "the constraint of 'b'")])
@pytest.mark.parametrize(("n", "m", "tau"), [(60, 0, 0.05), (200, 1, 0.025)])
def test_few_events_that_measure_the_background(build, place, n, m, tau):
    found = hp.significance(build(n, m, tau))
    assert place in found.reason
    assert found.observed == pytest.approx(exact_on_off_significance(n, m, tau), abs=0.08)


def test_few_simulated_events_are_few_events():
    samples = [hp.Sample("s", [30], scale=hp.Parameter("mu", 1.0)), hp.Sample("b", [100], variances=[100**2 / 2])]
    found = hp.significance(hp.Model([hp.TemplateChannel("sr", [320], samples)], poi="mu"))
    assert found.method == "toys"
    assert found.observed == pytest.approx(exact_on_off_significance(320, 2, 0.02), abs=0.12)


def test_events_in_a_bin_that_expects_none_are_not_judged_by_the_others():
    found = hp.significance(counting([100, 0.1], [1e4, 0.001], [1e4, 1]))
    mu, (n, m) = np.linspace(0, 8, 401)[:, None, None], np.ogrid[9500:10700, 0:4]
    t = deviance(n, 1e4 + 100 * mu) + deviance(m, 0.001 + 0.1 * mu)
    q = t[0] - t.min(axis=0)
    exact = (stats.poisson.pmf(n, 1e4) * stats.poisson.pmf(m, 0.001))[q >= q[500, 1]].sum()
    assert (found.method, found.p_value) == ("toys", pytest.approx(exact, rel=0.2))


def test_a_trace_of_signal_without_background_leaves_the_median():
    found = hp.significance(counting([30, 1e-4], [400, 0], [410, 0]))
    assert (found.observed, found.expected) == pytest.approx((0.48, 1.48), abs=0.06)  # of Poisson counts of 410 and 430


@pytest.mark.parametrize(
    "model",
    [
        counting([30, 1e-4], [400, 1e-5], [410, 0]),
        counting([30], [4000], [4100], [hp.NormSys("x", 1.3)]),
        on_off(500, 4000, 10),
        removal(900, 1000),
    ],
)
def test_many_events_stay_asymptotic(model):
    assert [question(model).method for question in (hp.limit, hp.significance)] == ["asymptotic"] * 2
    assert hp.interval(model).method == "profile"


def peak(events, weights=None, background=2.0, mass=5.0):
    m = hp.Observable("m", 0, 10)
    signal = hp.Component("s", hp.shapes.Gaussian(m, mass, 0.2), hp.Parameter("s", 1.0, bounds=(0, None)))
    components = [signal, hp.Component("b", hp.shapes.Uniform(m), background)]
    return hp.Model([hp.UnbinnedChannel("c", np.array(events), components, weights=weights)], poi="s")


@pytest.mark.parametrize("weight", [1.0, 0.01, 40.0])
def test_weights_keep_the_limit_of_no_events(weight):
    limit = hp.limit(peak([1.0, 8.0], weight * np.array([1.01, 0.99]), 2 * weight), quantiles=[0.5], toys=None)
    assert limit.method == "toys"
    assert limit.observed / weight == pytest.approx(-math.log(0.05), rel=0.07)


@pytest.mark.parametrize(("events", "method"), [(4, "feldman-cousins"), (300, "profile")])
def test_the_place_of_a_peak_rests_on_its_events(events, method):
    data = [*stats.norm.ppf((np.arange(events) + 0.5) / events, 5, 0.2), 1.0, 8.0]
    model = peak(data, mass=hp.Parameter("mass", 5.0, bounds=(4, 6))).with_parameter("s", value=events, fixed=True)
    assert hp.interval(model.with_poi("mass")).method == method


def test_a_deficit_beyond_all_toys_has_the_limit_of_no_events():
    limit = hp.limit(peak([0.5, 1.0, 9.0], np.array([0.7, 1.0, 1.2]), background=90.0), quantiles=[], toys=500)
    assert 2.9 < limit.observed < 3.7


@pytest.mark.parametrize("cl", [0.6827, 0.95])
def test_the_default_interval_covers_every_small_signal(cl):
    found = [hp.interval(counting([1], [0.5], [n], bounds=(0, None)), cl=cl) for n in range(8)]
    truths = np.linspace(0, 2, 201)
    covers = [(one.lower <= truths) & (truths <= one.upper) for one in found]
    assert (stats.poisson.pmf(np.arange(8)[:, None], truths + 0.5) * covers).sum(axis=0).min() > cl - 0.015


def test_an_interval_keeps_the_profile_beside_its_construction():
    found = hp.interval(counting([1], [0], [0], bounds=(0, None)))
    assert (found.method, found.lower_cut, found.upper_cut) == ("feldman-cousins", "bound", "")
    assert found.upper == pytest.approx(1.29, abs=0.03)  # table II of Feldman and Cousins
    assert found.profile == ((0, pytest.approx(0.5, abs=1e-3)),)


def test_a_construction_is_the_same_in_the_logarithm():
    logarithm = hp.Model([channel("sr", 4, s=10 ** hp.Parameter("x", 0.0))], poi="x")
    found = hp.interval(logarithm, cl=0.9)
    assert 10 ** np.array([found.lower, found.upper]) == pytest.approx([1.47, 8.60], abs=0.02)  # their table IV


def test_a_construction_closes_an_end_that_the_profile_leaves_open():
    def interval(scale):
        return hp.interval(hp.Model([channel("sr", 1, s=scale, b=0.4)], poi="x"))

    plain, logarithm = interval(hp.Parameter("x", 1.0, bounds=(0, None))), interval(hp.exp(hp.Parameter("x", 0.0)))
    assert logarithm.profile[0][0] == -math.inf
    assert np.exp([logarithm.lower, logarithm.upper]) == pytest.approx([plain.lower, plain.upper], abs=0.01)


@pytest.mark.parametrize("method", ["profile", "auto"])
def test_an_end_at_an_expectation_of_zero_is_marked(method):
    found = hp.interval(counting([1], [3], [0]), method=method)
    assert (found.lower, found.lower_cut) == (pytest.approx(-3, abs=0.01), "zero expectation")
    assert "(zero expectation)" in str(found)


def test_a_number_of_toys_is_never_ignored():
    assert hp.interval(gaussian_measurement(1.0), toys=50).method == "feldman-cousins"
    for question, method in ((hp.interval, "profile"), (hp.limit, "asymptotic"), (hp.significance, "asymptotic")):
        with pytest.raises(hp.ModelError, match="uses no toys"):
            question(gaussian_measurement(1.0), method=method, toys=100)


def test_a_construction_keeps_both_islands():
    model = hp.Model([channel("sr", 9, s=hp.Parameter("g", 1.0) ** 2)], poi="g")
    ends = np.sqrt([6.33, 12.79])  # table II of Feldman and Cousins
    assert np.ravel(hp.interval(model).intervals) == pytest.approx([*-ends[::-1], *ends], abs=0.03)


def six_places(counts):
    """A signal in any one of six bins, which a floating parameter chooses."""
    place, s = hp.Parameter("place", 2.2, bounds=(0, 5)), hp.Parameter("s", 30.0, bounds=(0, None))
    m = hp.Observable("m", -0.5, 5.5)
    signal = hp.Component("s", hp.shapes.Gaussian(m, place, 0.5), s)
    return hp.Model([hp.BinnedChannel("c", counts, [signal, hp.Component("b", hp.shapes.Uniform(m), 6000)])], poi="s")


@pytest.mark.parametrize("excess", [80, 150])
def test_a_floating_mass_makes_the_significance_global(excess):
    found = hp.significance(six_places(1000 + excess * (np.arange(6) == 2)), toys=800)
    # The tube formula: the length of the path that the normalised signal takes, as its place runs through its range.
    shapes = np.diff(stats.norm.cdf(np.arange(7) - 0.5, np.linspace(0, 5, 500)[:, None], 0.5))
    length = np.linalg.norm(np.diff(shapes / np.linalg.norm(shapes, axis=1, keepdims=True), axis=0), axis=1).sum()
    p_value = stats.norm.sf(found.local) + length / (2 * math.pi) * math.exp(-(found.local**2) / 2)
    assert (found.floating, found.is_global) == (("place",), True)
    assert found.p_value == pytest.approx(p_value, rel=0.35)


def test_a_floating_mass_is_seen_by_default():
    model = six_places(1000 + 60 * (np.arange(6) == 2))
    assert "'place'" in hp.significance(model, blind=True).reason
    assert codes(hp.significance(model, method="asymptotic")) == {"local"}
    assert hp.significance(model, fix={"place": 2}).method == "asymptotic"


def test_a_region_of_two_counts_matches_the_exact_sums():
    a, b = (hp.Parameter(name, 1.0, bounds=(0, None)) for name in "ab")
    model = hp.Model([channel("x", 1, s=a, b=1.0), channel("y", 3, s=b)])
    region = confidence_region(model, "a", "b", cl=0.9, points=7, toys=4000, workers=1)
    n, m = np.arange(50.0)[:, None], np.arange(60.0)
    for (i, j), p_value in np.ndenumerate(region.p_values):
        x, y = region.x_values[i] + 1, region.y_values[j]
        t = deviance(n, x) - deviance(n, np.maximum(n, 1)) + deviance(m, y)
        exact = (stats.poisson.pmf(n, x) * stats.poisson.pmf(m, y))[t >= t[1, 3] - 1e-6].sum()
        assert p_value == pytest.approx(exact, abs=0.03)
    assert hp.plot(region).axes


def test_a_region_of_a_gaussian_measurement_is_the_ellipse():
    a, b = hp.Parameter("a", 0.0), hp.Parameter("b", 0.0)
    model = hp.Model([hp.MultivariateGaussian("ab", [a, b], [[1, 0], [0, 4]], [1, 2])])
    (curve,) = confidence_region(model, "a", "b", cl=0.6827, points=9, workers=1).curves
    assert np.hypot(*((curve - [1, 2]) / [1, 2]).T) == pytest.approx(math.sqrt(stats.chi2.ppf(0.6827, 2)), abs=0.12)
