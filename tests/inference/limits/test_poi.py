"""Parameters of interest that are no plain signal strength, against NumPy on a fine grid."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats
from support.models import codes

import hepprof as hp

ASYMPTOTIC = {"method": "asymptotic"}
SIGNAL, BACKGROUND, DATA = np.array([20.0, 12]), np.array([400.0, 90]), np.array([420.0, 104])


def deviance(n, nu):
    return 2 * np.sum(nu - n + special.xlogy(n, n / nu), axis=-1)


def scaled(formula, start=1.0, bounds=(None, None), data=DATA, templates=(SIGNAL,), background=BACKGROUND, sys=True):
    scales = formula(hp.Parameter("x", start, bounds=bounds))
    scales = scales if isinstance(scales, list) else [scales]
    samples = [hp.Sample(f"s{i}", t, scale=scale) for i, (t, scale) in enumerate(zip(templates, scales, strict=True))]
    samples.append(hp.Sample("b", background, systematics=[hp.NormSys("norm", 1.05)] * sys))
    return hp.Model([hp.TemplateChannel("sr", data, samples)], poi="x")


def pieces_of(grid, is_allowed):
    return grid[np.flatnonzero(np.diff(is_allowed, prepend=False, append=False)).clip(max=len(grid) - 1)].reshape(-1, 2)


def allowed_on(grid, means, data):
    """The observed and the five expected sets, for a grid that runs outwards from the null."""
    t, asimov = deviance(data, means), np.maximum(deviance(means[0], means), 1e-12)
    q = t - np.minimum.accumulate(t)
    x = np.where(q > asimov, (q + asimov) / (2 * asimov**0.5), q**0.5)
    log_cls = special.log_ndtr(-x) - special.log_ndtr(asimov**0.5 - x)
    levels = [z - stats.norm.ppf(0.05 * stats.norm.cdf(z)) for z in range(-2, 3)]
    flags = [(log_cls > math.log(0.05)) | (asimov < 1e-9), *(asimov < level**2 for level in levels)]
    return [pieces_of(grid, row) for row in flags]


MAPS = {
    "log10": (lambda x: 10**x, np.log10, 0.0, (-6, 3)),
    "log, unbounded": (lambda x: hp.exp(x - 3), lambda mu: np.log(mu) + 3, -2.0, (None, None)),
    "square": (lambda x: x**2, np.sqrt, 0.0, (None, None)),
    "root": (hp.sqrt, np.square, 7.0, (0, None)),
    "scale of new physics": (lambda x: (500 / x) ** 4, lambda mu: 500 * mu**-0.25, 1000.0, (1, None)),
    "mixing angle": (lambda x: 9 * hp.sin(2 * x) ** 2, lambda mu: np.arcsin((mu / 9) ** 0.5) / 2, 0.1, (0, np.pi / 4)),
    "logit": (lambda x: 8 / (1 + hp.exp(-x)), lambda mu: special.logit(mu / 8), 0.0, (None, None)),
    "shifted": (lambda x: 2 * (x - 3), lambda mu: 3 + mu / 2, 4.0, (3, None)),
    "negative": (lambda x: -x, np.negative, -1.0, (None, 0)),
    "tiny unit": (lambda x: 1e12 * x, lambda mu: mu / 1e12, 1e-12, (None, None)),
}


@pytest.mark.parametrize(("formula", "inverse", "start", "bounds"), MAPS.values(), ids=MAPS)
def test_a_monotonic_map_changes_no_result(formula, inverse, start, bounds):
    plain, mapped = scaled(lambda x: x), scaled(formula, start, bounds)
    want, got = hp.limit(plain), hp.limit(mapped)
    assert [got.observed, *got.expected] == pytest.approx(inverse(np.array([want.observed, *want.expected])), rel=1e-3)
    assert got.alternative == ("greater" if inverse(2.0) > inverse(1.0) else "less")
    two = float(inverse(2.0))
    assert hp.hypotest(mapped, two).cls == pytest.approx(hp.hypotest(plain, 2).cls, rel=1e-4)
    ours, theirs = hp.significance(mapped, signal=two), hp.significance(plain, signal=2)
    assert (ours.p_value, ours.expected) == pytest.approx((theirs.p_value, theirs.expected), rel=1e-4)
    scan = hp.cls_scan(mapped, [got.observed])
    assert scan.observed[0] == pytest.approx(0.05, rel=1e-2)


@pytest.mark.parametrize("name", ["log10", "log, unbounded", "scale of new physics", "logit"])
@pytest.mark.parametrize("data", [DATA + 30, BACKGROUND - 10])
def test_a_map_with_its_null_at_infinity_changes_no_interval(name, data):
    formula, inverse, start, bounds = MAPS[name]
    want = hp.interval(scaled(lambda x: x, bounds=(0, None), data=data))
    got = hp.interval(scaled(formula, start, bounds, data))
    with np.errstate(divide="ignore"):
        ends = np.sort(inverse(np.array([want.lower, want.upper])).clip(bounds[0], bounds[1] or math.inf))
    assert [got.lower, got.upper] == pytest.approx(ends, rel=1e-3)
    assert (got.parameter, got.intervals) == ("x", ((got.lower, got.upper),))
    assert bool(got.lower_cut or got.upper_cut) == (want.lower == 0)


def test_a_value_behind_the_null_is_refused():
    with pytest.raises(hp.ModelError, match="'x' cannot be -1"):
        hp.hypotest(scaled(lambda x: x), -1)


def test_a_lower_limit_says_so():
    limit = hp.limit(scaled(lambda x: (500 / x) ** 4, 1000.0))
    assert "lower limit" in str(limit)
    assert (limit.null, limit.allowed, limit.excluded) == (
        math.inf,
        ((limit.observed, math.inf),),
        ((0, limit.observed),),
    )


@pytest.mark.parametrize("seed", range(6))
def test_interference_has_every_piece(seed):
    random = np.random.default_rng(seed)
    background = random.uniform(300, 3000, 1 + seed % 3)
    signal = np.sqrt(background) * random.uniform(0.8, 2)
    cross = -signal * random.uniform(3.5, 5) * random.uniform(0.95, 1.05, len(signal))
    data, root = random.poisson(background).astype(float), np.linspace(0, 8, 40001)
    model = scaled(lambda x: [x, hp.sqrt(x)], 1.0, (0, None), data, (signal, cross), background, sys=False)
    limit = hp.limit(model)
    wanted = allowed_on(root, root[:, None] ** 2 * signal + root[:, None] * cross + background, data)
    for got, want in zip((limit.allowed, *limit.expected_allowed), wanted, strict=True):
        assert np.sqrt(got) == pytest.approx(want, abs=2e-3)
    assert [limit.observed, *limit.expected] == pytest.approx([want[-1, 1] ** 2 for want in wanted], rel=2e-3)
    assert np.ravel(limit.excluded).tolist() == [*np.ravel(limit.allowed)[1:], math.inf]
    assert any(len(pieces) > 1 for pieces in wanted)


def test_interference_at_low_counts_has_every_piece():
    root, n = np.linspace(0, 5, 501), np.arange(120.0)[:, None, None]
    means = (3 * root**2 - 9 * root + 9)[:, None]
    t = deviance(n, means)
    q = t - np.minimum.accumulate(t, axis=1)
    is_as_large = q >= q[9] - 1e-9
    tails = [(stats.poisson.pmf(n[:, 0], mean) * is_as_large).sum(axis=0) for mean in (means.T, means[0])]
    want = pieces_of(root, tails[0] > 0.05 * tails[1])
    limit = hp.limit(scaled(lambda x: [x, hp.sqrt(x)], 1, (0, None), [9], ([3], [-9]), [9], sys=False), quantiles=[])
    assert (limit.method, len(want)) == ("toys", 2)
    assert np.sqrt(limit.allowed) == pytest.approx(want, abs=0.06)


STANDARD = np.array([1000, 500, 200, 60.0])
LINEAR, SQUARE = np.array([-10, -20, -25, -18.0]), np.array([2, 4, 7, 8.0])


def coupling(value, **options):
    data = STANDARD + value * LINEAR + value**2 * SQUARE
    return scaled(lambda x: [x, x**2], 0.0, data=data, templates=(LINEAR, SQUARE), background=STANDARD, **options), data


@pytest.mark.parametrize("value", [-0.8, 0.6])
def test_a_coupling_counts_with_both_signs(value):
    model, data = coupling(value, sys=False)
    found = hp.significance(model, **ASYMPTOTIC)
    assert found.observed == pytest.approx(math.sqrt(deviance(data, STANDARD)), rel=1e-4)
    assert (found.alternative, found.p_value) == ("two-sided", pytest.approx(stats.chi2.sf(found.observed**2, 1)))
    one_sided = hp.significance(model, alternative="greater" if value > 0 else "less", **ASYMPTOTIC)
    assert one_sided.p_value == pytest.approx(found.p_value / 2)
    limit, sides = hp.limit(model, **ASYMPTOTIC), []
    for grid in (np.linspace(0, -8, 16001), np.linspace(0, 8, 16001)):
        sides.append(allowed_on(grid, STANDARD + grid[:, None] * LINEAR + grid[:, None] ** 2 * SQUARE, data)[0])
    want = [*sides[0].ravel()[:0:-1], *sides[1].ravel()[1:]]
    assert np.ravel(limit.allowed) == pytest.approx(want, abs=2e-3)
    assert hp.cls_scan(model, [want[0], 0, want[-1]], **ASYMPTOTIC).observed == pytest.approx([0.05, 1, 0.05], rel=0.02)


def test_a_stated_null_is_tested_on_both_sides():
    data = BACKGROUND + 0.5 * SIGNAL
    found = hp.significance(scaled(lambda x: x, data=data, sys=False), null=3, signal=1)
    assert found.observed == pytest.approx(math.sqrt(deviance(data, BACKGROUND + 3 * SIGNAL)), rel=1e-4)
    assert "tests x = 3 against values on both sides" in str(found)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (scaled(lambda x: 1 + x), "null=-1 or null=0"),
        (scaled(lambda x: 1 - 10**x, -1, (-6, 0)), "null=0 or null=-inf"),
        (scaled(lambda x: hp.sin(x) ** 2), "periodic"),
        (scaled(lambda x: 2 + hp.sin(x), 2, (1, 5)), "hp.interval"),
        (scaled(lambda x: hp.exp(x + hp.Nuisance("u"))), "hp.interval"),
    ],
)
def test_a_question_without_one_meaning_is_refused(model, message):
    for question in (hp.limit, hp.significance, hp.hypotest, hp.cls_scan):
        with pytest.raises(hp.ModelError, match=message):
            question(model)


def test_a_stated_null_settles_it():
    want = hp.limit(scaled(lambda x: x)).observed
    assert hp.limit(scaled(lambda x: 1 + x), null=-1).observed == pytest.approx(want - 1, rel=1e-4)
    lost = hp.limit(scaled(lambda x: 1 - x, 0.1, (0, 1), templates=[10 * SIGNAL], data=BACKGROUND + 10 * SIGNAL))
    logarithm = scaled(lambda x: 1 - 10**x, -1, (-6, 0), templates=[10 * SIGNAL], data=BACKGROUND + 10 * SIGNAL)
    assert 10 ** hp.limit(logarithm, null=-math.inf).observed == pytest.approx(lost.observed, rel=1e-4)


def test_a_strength_with_a_few_negative_bins_stays_one_sided():
    found = hp.significance(scaled(lambda x: x, templates=[[20, -0.5]], data=[300, 90]))
    assert (found.alternative, found.observed) == ("greater", 0)


def test_a_linear_term_is_a_coupling_if_it_has_both_signs_or_the_data_say_so():
    mixed = hp.significance(scaled(lambda x: x, templates=[[20, -12]], data=[320, 138], sys=False))
    assert (mixed.alternative, mixed.observed**2) == (
        "two-sided",
        pytest.approx(deviance(np.array([320, 138]), BACKGROUND)),
    )
    assert hp.significance(scaled(lambda x: x, templates=[-SIGNAL])).observed == 0
    with pytest.raises(hp.ModelError, match='alternative="two-sided"'):
        hp.significance(scaled(lambda x: x, templates=[-SIGNAL], data=BACKGROUND + 5 * SIGNAL))


def test_a_ratio_has_an_observed_limit_and_an_open_band():
    ratio, k, b = (hp.Parameter(name, 1.0, bounds=(0, None)) for name in ("ratio", "k", "b"))
    first, second, background = np.array([[200, 0, 0], [0, 240, 0], [1000, 1000, 300.0]])
    samples = [hp.Sample("first", first, scale=ratio * k), hp.Sample("second", second, scale=k)]
    data = np.array([1195, 1240, 300.0])
    model = hp.Model([hp.TemplateChannel("sr", data, [*samples, hp.Sample("b", background, scale=b)])], poi="ratio")
    limit = hp.limit(model, **ASYMPTOTIC)

    def fit(counts, value):
        def means(x):
            return x[0] * (value * first + second) + x[1] * background

        found = optimize.minimize(lambda x: deviance(counts, means(x)), [0.5, 1], bounds=[(0, 9), (0.1, 9)], tol=1e-12)
        return found.fun, means(found.x)

    q, asimov = fit(data, limit.observed)[0], fit(fit(data, 0)[1], limit.observed)[0]
    x = (q + asimov) / (2 * math.sqrt(asimov)) if q > asimov else math.sqrt(q)
    assert stats.norm.sf(x) / stats.norm.cdf(asimov**0.5 - x) == pytest.approx(0.05, rel=0.01)
    assert limit.expected[2:] == (math.inf,) * 3
    assert "open_interval" in codes(limit)


def test_nothing_is_excluded_within_bounds_that_the_limit_passes():
    limit = hp.limit(scaled(lambda x: x, 0.1, (0, 1)))
    assert (limit.observed > 1, limit.excluded, codes(limit)) == (True, (), {"beyond_bound"})


def test_the_expected_significance_is_that_of_the_start_value():
    for start, signal in ((1e-9, 1e-9), (0.0, 1.0)):
        found = hp.significance(scaled(lambda x, signal=signal: x / signal, start, sys=False))
        assert (found.signal, found.expected**2) == pytest.approx((signal, deviance(BACKGROUND + SIGNAL, BACKGROUND)))


def test_a_blind_signal_region_is_not_left_out_in_silence():
    mu = hp.Parameter("mu", 1.0)
    channels = [
        hp.TemplateChannel(name, [100], [hp.Sample("s", [size], scale=mu), hp.Sample("b", [100])])
        for name, size in (("sr", 30), ("cr", 1))
    ]
    with pytest.raises(hp.ModelError, match=r"hp\.asimov"):
        hp.limit(hp.blind(hp.Model(channels, poi="mu"), "sr"), blind=True)


def test_results_with_pieces_are_saved_and_drawn(tmp_path):
    for limit in (hp.limit(coupling(-0.3)[0]), hp.limit(scaled(lambda x: 10**x, 0.0))):
        hp.save(limit, tmp_path / "limit.json")
        assert hp.load(tmp_path / "limit.json").expected_allowed == limit.expected_allowed
        low, high = hp.plot(limit).axes[0].get_xlim()
        assert low < min(limit.expected) < limit.observed < high


def test_an_envelope_may_start_at_any_function():
    m, slope = hp.Observable("m", 0, 10), hp.Parameter("slope", -0.1)
    envelope = hp.Envelope("shape", {"flat": hp.shapes.Uniform(m), "falling": hp.shapes.Exponential(m, slope)})
    components = [
        hp.Component("s", hp.shapes.Gaussian(m, 5, 0.5), hp.Parameter("s", 10.0)),
        hp.Component("b", envelope, hp.Parameter("b", 2000.0)),
    ]
    model = hp.Model([hp.BinnedChannel("c", 300 * np.exp(-0.08 * np.arange(10)), components)], poi="s")
    first, second = (hp.limit(model.with_parameter("shape", value=start)) for start in (0, 1))
    assert (second.method, second.observed) == ("asymptotic", pytest.approx(first.observed, rel=1e-3))


def test_an_interval_with_interference_has_the_island_that_chi_squared_misses():
    background, root = np.array([3000, 1500, 800, 300.0]), np.linspace(0, 4, 201)
    signal = np.sqrt(background) / 2
    cross = -signal * np.array([2.3, 4.1, 3.2, 2.7])
    means = root[:, None] ** 2 * signal + root[:, None] * cross + background
    data, random, critical = 0.81 * means[25] + 0.19 * means[140], np.random.default_rng(0), []
    for row, truth in enumerate(means):
        t = 2 * (means.sum(axis=1) - random.poisson(truth, (3000, 4)) @ np.log(means).T)
        critical.append(np.quantile(t[:, row] - t.min(axis=1), 0.6827))
    t = deviance(data, means)
    want = pieces_of(root, t - t.min() < np.convolve(critical, np.ones(5) / 5, "same"))
    found = hp.interval(scaled(lambda x: [x, hp.sqrt(x)], 1, (0, None), data, (signal, cross), background, sys=False))
    assert (found.method, len(found.profile), len(want)) == ("feldman-cousins", 1, 2)
    assert np.sqrt(found.intervals) == pytest.approx(want, abs=0.15)
