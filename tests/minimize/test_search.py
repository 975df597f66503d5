"""The lowest minimum: a named model for each kind of coordinate that hides one. The truth is known by construction."""

import math
from unittest import mock

import numpy as np
import pytest
from scipy import optimize, special
from support.hard_models import hard_model
from support.models import codes
from support.search_models import effective_theory, floating_peaks, mirrored, renamed

import hepprof as hp
from hepprof.minimize.fitter import Fitter

M = hp.Observable("m", 105, 160)
RANDOM = np.random.default_rng(1)
FALLING = hp.shapes.Exponential(M, -1 / 30).sample(3000, RANDOM)["m"]
MASSES = np.append(FALLING, RANDOM.normal(125, 1.5, 300))


def spectrum(peaks, masses=MASSES, binned=True, rest=None):
    rest = hp.Component("b", rest or hp.shapes.Exponential(M, hp.Parameter("c", -0.02)), hp.Parameter("b", len(masses)))
    components = [hp.Component(name, shape, hp.Parameter(name, 100)) for name, shape in peaks.items()] + [rest]
    if binned:
        return hp.Model([hp.BinnedChannel("c", np.histogram(masses, 110, (105, 160))[0], components)], poi="s")
    return hp.Model([hp.UnbinnedChannel("c", masses, components)], poi="s")


def counts(observed, scales, poi):
    samples = [hp.Sample(f"s{i}", np.eye(len(scales))[i], scale=scale) for i, scale in enumerate(scales)]
    return hp.Model([hp.TemplateChannel("c", observed, samples)], poi=poi)


def bell(x, mean):
    return np.exp(-0.5 * ((x - mean) / 1.5) ** 2)


PEAKS = {
    "gaussian": lambda mass: hp.shapes.Gaussian(M, mass, 1.5),
    "free width": lambda mass: hp.shapes.Gaussian(M, mass, hp.Parameter("width", 0.7, bounds=(0.1, None))),
    "relative width": lambda mass: hp.shapes.Gaussian(M, mass * (1 + 0.001 * hp.Nuisance("scale")), 0.012 * mass),
    "acceptance": lambda mass: (1 + 0.001 * M) * hp.shapes.Gaussian(M, mass, 1.5),
    "formula": lambda mass: hp.shapes.Formula(M, hp.exp(-0.5 * ((M - mass) / 1.5) ** 2)),
    "function": lambda mass: hp.shapes.Function(M, bell, mean=mass),
}


@pytest.mark.parametrize("kind", PEAKS)
@pytest.mark.parametrize(("binned", "bounds"), [(True, (110, 155)), (False, (None, None))])
def test_a_peak_is_found_from_any_start(kind, binned, bounds):
    for start in (112, 129, 150):
        model = spectrum({"s": PEAKS[kind](hp.Parameter("mass", start, bounds=bounds))}, binned=binned)
        assert hp.fit(model).values["mass"] == pytest.approx(125, abs=0.6)


def test_a_peak_is_found_among_events_of_tiny_weight():
    (channel,) = spectrum({"s": PEAKS["gaussian"](hp.Parameter("mass", 150))}, binned=False).parts
    model = hp.Model([channel.with_data(MASSES, np.full(len(MASSES), 1e-6))])
    assert hp.fit(model).values["mass"] == pytest.approx(125, abs=0.6)


def test_a_local_fit_stays_near_its_start():
    model = spectrum({"s": PEAKS["gaussian"](hp.Parameter("mass", 150, bounds=(110, 155)))})
    assert hp.fit(model, minimizer="local").values["mass"] > 135
    assert hp.fit(model, minimizer="migrad").values["mass"] == pytest.approx(125, abs=0.6)


def test_a_peak_is_found_under_an_envelope_of_several_categories():
    mass, s, channels = hp.Parameter("mass", 150, bounds=(110, 155)), hp.Parameter("s", 10), []
    for tag, masses in enumerate(np.array_split(np.random.default_rng(0).permutation(MASSES), 3)):
        functions = {k: hp.family(k, M, 1, name=f"{k}{tag}", data=masses) for k in ("power_law", "exponential")}
        rest = hp.Component("b", hp.Envelope(f"family{tag}", functions), hp.Parameter(f"b{tag}", 1000))
        peak = hp.Component("s", hp.shapes.Gaussian(M, mass, 1.5), s)
        channels.append(hp.BinnedChannel(f"c{tag}", np.histogram(masses, 55, (105, 160))[0], [peak, rest]))
    for parts in (channels[:1], channels):
        assert hp.fit(hp.Model(parts, poi="s")).values["mass"] == pytest.approx(125, abs=0.8)


def test_a_peak_whose_yield_is_held_goes_to_the_excess():
    rest = hp.shapes.Chebyshev(M, [hp.Parameter("c0", 0.0), hp.Parameter("c1", 0.0)])
    model = spectrum({"s": PEAKS["gaussian"](hp.Parameter("mass", 110, bounds=(106, 159)))}, rest=rest)
    assert hp.fit(model, fix={"s": 500}).values["mass"] == pytest.approx(125, abs=0.6)


def test_a_peak_that_only_a_second_observable_shows():
    t, mass = hp.Observable("t", 0, 10), hp.Parameter("mass", 150, bounds=(110, 155))
    signal = hp.Component("s", hp.shapes.Gaussian(M, mass, 1.0) * hp.shapes.Uniform(t), hp.Parameter("s", 10))
    prompt = hp.Component("b", hp.shapes.Uniform(M) * hp.shapes.Exponential(t, -5), hp.Parameter("b", 5000))
    late = hp.Component("late", hp.shapes.Uniform(M) * hp.shapes.Uniform(t), hp.Parameter("late", 30))
    model = hp.Model([hp.UnbinnedChannel("c", {"m": [], "t": []}, [signal, prompt, late])], poi="s")
    for seed in range(3):
        toy = hp.toy(model, {"mass": 121, "s": 20}, seed=seed, blind=True)
        assert hp.fit(toy).values["mass"] == pytest.approx(121, abs=1)


def test_a_peak_that_is_twenty_thousand_times_narrower_than_the_range():
    masses = np.append(FALLING, np.random.default_rng(4).normal(133.333, 0.003, 40))
    model = spectrum({"s": hp.shapes.Gaussian(M, hp.Parameter("mass", 120), 0.003)}, masses, binned=False)
    assert hp.fit(model.with_parameter("s", value=10, bounds=(0, None))).values["mass"] == pytest.approx(
        133.333, abs=0.002
    )


def test_a_position_with_a_wide_constraint_is_searched():
    model = spectrum({"s": hp.shapes.Gaussian(M, 137 + 6 * hp.Nuisance("shift"), 1.5)})
    assert hp.fit(model).values["shift"] == pytest.approx(-2, abs=0.1)


def test_a_peak_written_as_a_formula_for_each_bin():
    mass, centres = hp.Parameter("mass", 150, bounds=(110, 155)), np.arange(110.0, 156)
    scales = [100 + hp.Parameter("s", 10) * hp.exp(-0.5 * ((centre - mass) / 1.5) ** 2) for centre in centres]
    assert hp.fit(counts(100 + 50 * bell(centres, 121), scales, "s")).values["mass"] == pytest.approx(121, abs=1e-3)


@pytest.mark.parametrize("starts", [(110, 150), (150, 110), (131, 133), (133, 131)])
def test_two_like_peaks_keep_the_order_of_their_starts(starts):
    masses = np.append(MASSES, np.random.default_rng(2).normal(140, 1.5, 200))
    peaks = {
        name: PEAKS["gaussian"](hp.Parameter(f"m_{name}", x, bounds=(106, 159)))
        for name, x in zip("st", starts, strict=True)
    }
    fit = hp.fit(spectrum(peaks, masses))
    expected = (125, 140) if starts[0] < starts[1] else (140, 125)
    assert (fit.values["m_s"], fit.values["m_t"]) == pytest.approx(expected, abs=0.6)
    assert not fit.other_minima


def test_two_peaks_that_cancel_each_other_are_not_taken_for_strong_ones():
    """From nearly one place, their yields can grow to plus and minus thousands to describe a wiggle there."""
    centres = np.arange(105.25, 160, 0.5)
    wiggle = 60 * (centres - 136) * bell(centres, 136)
    observed = 5000 + wiggle + 250 * bell(centres, 121) - 200 * bell(centres, 149)
    peaks = [
        hp.Component(
            name, hp.shapes.Gaussian(M, hp.Parameter(f"m_{name}", x, bounds=(106, 159)), 1.5), hp.Parameter(name, size)
        )
        for name, x, size in (("s", 136.01, 1e5), ("t", 135.99, -1e5))
    ]
    rest = hp.Component("b", hp.shapes.Uniform(M), hp.Parameter("b", 5e5))
    fit = hp.fit(hp.Model([hp.BinnedChannel("c", observed, [*peaks, rest])]))
    assert sorted([fit.values["m_s"], fit.values["m_t"]]) == pytest.approx([121, 149], abs=0.05)


def test_a_spike_on_a_faint_bump_is_found_from_a_broad_start():
    centres, width = np.arange(105.25, 160, 0.5), hp.Parameter("width", 4.0, bounds=(0.25, 5))
    observed = (
        100
        + 6 * np.exp(-0.5 * ((centres - 130) / 4) ** 2)
        + 36 * (centres == 127.25)
        - 9 * (abs(centres - 127.25) == 1)
    )
    peak = hp.Component(
        "s", hp.shapes.Gaussian(M, hp.Parameter("mass", 130, bounds=(110, 155)), width), hp.Parameter("s", 100)
    )
    model = hp.Model(
        [hp.BinnedChannel("c", observed, [peak, hp.Component("b", hp.shapes.Uniform(M), hp.Parameter("b", 1e4))])]
    )
    assert hp.fit(model, minimizer="local").values["width"] > 1
    assert hp.fit(model).values["width"] < 0.4


def test_a_faint_component_is_tried_in_another_role():
    """Beside the bulk the data have a few long decays and more short ones. The free lifetime starts long."""
    t, edges, slope = hp.Observable("t", 0, 10), np.linspace(0, 10, 101), hp.Parameter("c", -0.1, bounds=(-30, -0.01))
    bulk = hp.Component("bulk", hp.shapes.Exponential(t, -1), hp.Parameter("n", 20_000))
    rest = hp.Component("rest", hp.shapes.Exponential(t, slope), hp.Parameter("k", 50, bounds=(0, None)))
    observed = -np.diff(20_000 * np.exp(-edges) + 250 * np.exp(-20 * edges) + 40 * np.exp(-0.1 * edges))
    model = hp.Model([hp.BinnedChannel("c", observed, [bulk, rest])])
    assert hp.fit(model).values["c"] < -10 < -1 < hp.fit(model, minimizer="local").values["c"]


def test_a_width_that_collapses_onto_one_event_is_no_minimum():
    random = np.random.default_rng(3)
    masses = np.append(random.uniform(105, 160, 30), random.normal(130, 2, 12))
    for start in (masses[0], 112, 150):
        peak = hp.shapes.Gaussian(M, hp.Parameter("mass", start), hp.Parameter("width", 0.5, bounds=(1e-9, 5)))
        model = spectrum({"s": peak}, masses, binned=False).with_parameter("s", value=1, bounds=(0, None))
        fit = hp.fit(model)
        assert fit.values["mass"] == pytest.approx(130, abs=2.5)
        assert fit.values["width"] > 0.3


def test_a_width_that_collapses_onto_the_centre_of_a_bin_is_no_minimum():
    observed = 100 + 15 * bell(np.arange(105.5, 160), 130) + 25 * (np.arange(55) == 40)
    peak = hp.shapes.Gaussian(M, hp.Parameter("mass", 130, bounds=(110, 155)), hp.Parameter("width", 2, bounds=(0, 5)))
    components = [hp.Component("s", peak, hp.Parameter("s", 50)), hp.Component("b", hp.shapes.Uniform(M), 5500)]
    assert hp.fit(hp.Model([hp.BinnedChannel("c", observed, components, at_centres=True)])).values["width"] > 0.1


def test_a_tail_comes_back_from_its_plateau():
    def model(alpha):
        return spectrum({"s": hp.shapes.CrystalBall(M, 135, 1.5, hp.Parameter("alpha", alpha, bounds=(0.3, 30)), 3)})

    asimov = hp.asimov(model(25), {"alpha": 1.0, "s": 3000, "b": 3000, "c": -0.02})
    assert hp.fit(asimov.with_parameter("alpha", value=25)).values["alpha"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("start", [0.3, 6, 8])
def test_a_frequency_is_found_from_any_start(start):
    energies, depth = np.linspace(0.3, 3, 20), hp.Parameter("depth", 0.5, bounds=(0, 1))
    flux, dm = 200 * np.exp(-((energies - 1.2) ** 2)), hp.Parameter("dm", start, bounds=(0, 10))
    scales = [size * (1 - depth * hp.sin(dm / energy) ** 2) for size, energy in zip(flux, energies, strict=True)]
    model = counts(flux * (1 - 0.9 * np.sin(2.5 / energies) ** 2), scales, "dm")
    assert hp.fit(model).values["dm"] == pytest.approx(2.5, abs=1e-3)


@pytest.mark.parametrize(("start", "size"), [(0.5, 1000), (3.0, 30_000)])
def test_a_frequency_without_an_upper_bound_is_found_far_from_its_start(start, size):
    t, dm = hp.Observable("t", 0, 6), hp.Parameter("dm", start, bounds=(0, None))
    shape = hp.shapes.Formula(t, hp.exp(-t / 3) * (1 + hp.Parameter("a", 0.3, bounds=(-1, 1)) * hp.cos(dm * t)))
    observed = np.histogram(shape.sample(size, 1, {"dm": 17.8, "a": 0.6})["t"], 100, (0, 6))[0]
    model = hp.Model([hp.BinnedChannel("c", observed, [hp.Component("all", shape, hp.Parameter("n", size))])])
    assert hp.fit(model).values["dm"] == pytest.approx(17.8, abs=0.15)


def test_a_period_and_a_phase_in_a_density():
    t, period = hp.Observable("t", 0, 10), hp.Parameter("period", 3.0, bounds=(0.4, 5))
    shape = hp.shapes.Formula(
        t, 1 + hp.Parameter("a", 0.1, bounds=(0, 1)) * hp.cos(math.tau * t / period + hp.Parameter("phase", 0.0))
    )
    events = shape.sample(1500, 1, {"period": 0.7, "a": 0.5, "phase": 1.5})
    fit = hp.fit(hp.Model([hp.UnbinnedChannel("c", events, [hp.Component("all", shape, 1)], extended=False)]))
    assert math.sin(fit.values["phase"]) > 0.9
    assert fit.values["period"] == pytest.approx(0.7, abs=0.01)


def test_a_phase_without_bounds_has_the_solutions_of_one_period():
    phase = hp.Parameter("phase", 0.0)
    model = counts([80, 120], [100 + 30 * hp.sin(phase), 100 - 30 * hp.sin(phase)], "phase")
    fit, solution = hp.fit(model), math.asin(-2 / 3)
    found = [one.values["phase"] for one in (fit, *fit.other_minima)]
    assert found == pytest.approx([solution, -math.pi - solution], abs=1e-4)
    assert len(hp.interval(model, method="profile").intervals) == 2


def test_a_product_of_factors_that_both_need_the_other_sign():
    a, b = hp.Parameter("a", 1.0), hp.Parameter("b", 1.0)
    assert hp.fit(counts([30, 20], [10 * a * b + 20, 10 * a + 30], "a")).values == pytest.approx(
        {"a": -1, "b": -1}, abs=1e-3
    )


def lowest_by_scipy(model, *held):
    (channel,) = model.parts
    size = len(model.parameters)
    form = np.zeros((len(channel.counts), size + 1, size + 1))
    for sample in channel.samples:
        form[:, *map(int, sample.name[1:].split("_"))] = sample.nominal
    form = (form + form.swapaxes(1, 2)) / 2

    def nll(free):
        c = np.r_[1, held, free]
        means = form @ c @ c
        return special.kl_div(channel.counts, means).sum(), 2 * ((1 - channel.counts / means) @ (form @ c))[
            1 + len(held) :
        ]

    starts = np.random.default_rng(0).normal(size=(25, size - len(held)))
    return min(optimize.minimize(nll, start, jac=True).fun for start in starts)


@pytest.mark.parametrize("seed", range(3))
def test_an_effective_theory_under_any_names_and_at_its_intervals_ends(seed):
    model, _ = effective_theory(seed, size=8)
    fit, other, interval = hp.fit(model), hp.fit(renamed(model)), hp.interval(model, cl=0.95, method="profile")
    assert fit.nll <= lowest_by_scipy(model) + 1e-4
    assert {mirrored(name): value for name, value in fit.values.items()} == pytest.approx(other.values, abs=1e-2)
    for end in (interval.lower, interval.upper):
        assert 2 * (lowest_by_scipy(model, end) - fit.nll) == pytest.approx(3.841, abs=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_many_coefficients_in_few_bins_reach_the_exact_solution(seed):
    """Each bin is the square of one complex amplitude, which gives dozens of minima. The truth has -ln L = 0."""
    random, size, bins = np.random.default_rng(seed), 12, 26
    amplitudes = random.normal(0, 0.3, (bins, size + 1, 2))
    amplitudes[:, 0] = 1, 0
    form, true = 300 * amplitudes @ amplitudes.swapaxes(1, 2), np.append(1, random.normal(0, 1.5, size))
    terms = hp.Quadratic.from_matrices([hp.Parameter(f"c{index}", 0.0) for index in range(size)], form)
    sample = hp.Sample("all", form[:, 0, 0], systematics=[terms])
    assert hp.fit(hp.Model([hp.TemplateChannel("c", form @ true @ true, [sample])])).nll == pytest.approx(0, abs=1e-5)


def cancelling(seed, size, bins, turned):
    """By bin and rank, amplitudes in `size` coefficients; and a point at which the first `turned` ranks have nearly
    the opposite sign, thousands of errors from 0."""
    random = np.random.default_rng(seed)
    slopes, far = random.normal(0, 0.3, (bins, 2, size)), random.normal(0, 3, size)
    wanted = np.where(np.arange(2) < turned, -2 * random.normal(1, 3e-3, (bins, 2)), 0.0)
    slopes += (wanted - slopes @ far)[..., None] * far / (far @ far)
    return np.concatenate([np.ones((bins, 2, 1)), slopes], axis=2) * random.uniform(300, 1500, (bins, 1, 1)), far


@pytest.mark.parametrize("turned", [1, 2])
@pytest.mark.parametrize("size", [1, 3, 10])
def test_a_precise_measurement_finds_the_solution_with_the_other_sign(size, turned):
    amplitudes, far = cancelling(size, size, 8 * size, turned)
    form, true = amplitudes.swapaxes(1, 2) @ amplitudes, np.append(1, far)
    terms = hp.Quadratic.from_matrices([hp.Parameter(f"c{index}", 0.0) for index in range(size)], form)
    sample = hp.Sample("all", form[:, 0, 0], systematics=[terms])
    fit = hp.fit(hp.Model([hp.TemplateChannel("c", form @ true @ true, [sample])]))
    assert list(fit.values.values()) == pytest.approx(far, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_precise_points_find_the_solution_with_the_other_sign(seed):
    amplitudes, far = cancelling(seed, 3, 12, 2)
    c = [1.0, *(hp.Parameter(f"c{index}", 0.0) for index in range(3))]
    squares = [sum(sum(a * x for a, x in zip(rank, c, strict=True)) ** 2 for rank in own) for own in amplitudes]
    measured = ((amplitudes @ np.append(1, far)) ** 2).sum(axis=1)
    fit = hp.fit(hp.Model([hp.PointsChannel("p", measured, squares, errors=np.sqrt(measured))]))
    assert list(fit.values.values()) == pytest.approx(far, abs=1e-4)


@pytest.mark.parametrize("size", [0.3, 2.7])
@pytest.mark.parametrize("phase", [-2.1, 0.9, 3.0])
def test_an_amplitude_beside_a_larger_or_a_smaller_one(size, phase):
    """Over a narrow range of phases, a small amplitude and a large one that overturns the first look alike."""
    a, p, angles = hp.Parameter("a", 1.0), hp.Parameter("p", 0.0), np.linspace(0, 0.6, 10)
    own = np.linspace(0.7, 0.9, 10) * np.exp(1j * angles)
    terms = [
        (1, np.full(10, 1.01)),
        (a * a, abs(own) ** 2),
        (2 * a * hp.cos(p), own.real),
        (2 * a * hp.sin(p), own.imag),
    ]
    samples = [hp.Sample(f"s{k}", 1e6 * shape, scale=scale) for k, (scale, shape) in enumerate(terms)]
    data = 1e6 * (0.01 + abs(1 + size * np.exp(-1j * phase) * own) ** 2)
    assert Fitter.of(hp.Model([hp.TemplateChannel("c", data, samples)])).minimize().nll == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("held", range(3))
def test_a_held_yield_takes_the_exponential_that_it_fits(held):
    """All three components are precise in any role, so only the poor fit tells that the roles are wrong."""
    x, edges = hp.Observable("x", 0, 10), np.linspace(0, 10, 81)
    slopes, yields = np.array([-4.0, -1.0, -0.1]), np.array([2e6, 6e6, 1.1e7])
    shares = np.diff(np.exp(slopes[:, None] * edges)) / np.expm1(10 * slopes[:, None])
    shapes = (hp.shapes.Exponential(x, hp.Parameter(f"k{k}", start)) for k, start in enumerate([-2.0, -0.3, -1.2]))
    components = [hp.Component(f"e{k}", shape, hp.Parameter(f"n{k}", 5e6)) for k, shape in enumerate(shapes)]
    model = hp.Model([hp.BinnedChannel("c", yields @ shares, components, edges=edges)])
    assert hp.fit(model, fix={"n0": yields[held]}).values["k0"] == pytest.approx(slopes[held], abs=1e-3)


@pytest.mark.parametrize("events", [30, 3e3, 3e6])
def test_a_dip_to_half_the_yield_has_its_second_solution(events):
    """Far beyond it, -ln L is by chance the same parabola as at the first."""
    c = hp.Parameter("c", 0.0)
    sample = hp.Sample("all", [events], systematics=[hp.Quadratic([c], [[2.0]], [[[2.0]]])])
    pieces = hp.interval(hp.Model([hp.TemplateChannel("c", [events], [sample])], poi="c"), method="profile").intervals
    assert np.mean(pieces, axis=1) == pytest.approx([-1, 0], abs=0.01)


@pytest.mark.parametrize("true", [0.3, -0.02])
def test_a_fraction_leaves_the_cusp_at_which_it_starts(true):
    f, shapes = hp.Parameter("f", 0.0, bounds=(-1, 1)), np.array([[900, 400, 300], [200, 500, 900], [300, -100, 50]])
    scales = [1 - abs(f), abs(f), hp.where(f < 0, -1, 1) * hp.sqrt(abs(f) * (1 - abs(f)))]
    data = [1 - abs(true), abs(true), np.sign(true) * np.sqrt(abs(true) - true**2)] @ shapes
    samples = [
        hp.Sample(f"s{k}", shape, scale=scale) for k, (shape, scale) in enumerate(zip(shapes, scales, strict=True))
    ]
    assert hp.fit(hp.Model([hp.TemplateChannel("c", data, samples)])).values["f"] == pytest.approx(true, abs=1e-4)


@pytest.mark.parametrize(
    "build", [lambda seed: floating_peaks(seed)[0], hard_model, lambda seed: effective_theory(seed, 5)[0]]
)
def test_names_and_order_change_no_minimum(build):
    for model in map(build, range(100, 105)):
        assert Fitter.of(renamed(model)).minimize().nll == pytest.approx(Fitter.of(model).minimize().nll, abs=1e-4)


def test_a_chi_squared_and_factors_that_never_turn_back_take_no_further_starts():
    a, b, pull = hp.Parameter("a", 1.0), hp.Parameter("b", 1.0), hp.Nuisance("pull")
    (channel,) = counts([30, 20], [25 * a * (1 + 0.1 * pull) * (1 + 0.05 * pull), 25 * b], "a").parts
    with mock.patch("hepprof.minimize.search.pool.fit_many") as trials:
        assert Fitter.of(hp.Model([channel, hp.Penalty("smooth", (a - b) ** 2 / 8)])).minimize().valid
    assert not trials.called


def test_fits_that_hold_different_parameters_are_searched_together_as_one_by_one():
    fitter = Fitter.of(hard_model(3))
    best = fitter.minimize()
    values = np.where(np.arange(len(best.x)) < fitter.likelihood.outer, 1.0, 0.99 * best.x)
    fixes = [{index: values[index]} for index in np.flatnonzero(fitter.likelihood.constraints.constrained).tolist()]
    together = fitter.searched([fitter.nearest(fix, [best.x], best) for fix in fixes], best)
    assert len(fixes) > 1
    assert [one.x[index] for one, (index,) in zip(together, fixes, strict=True)] == [values[i] for (i,) in fixes]
    assert [one.nll for one in together] == pytest.approx([fitter.minimize(fix).nll for fix in fixes], abs=1e-4)


def test_tightly_measured_variations_change_sides_together():
    """Each moves its first bin up on either side, and only both together leave the last bin as it is."""
    nominal = np.full(5, 1e4)
    up, down = ([[300, 60, 0, 0, 300], [0, 0, 300, 60, -300]], [[300, -20, 0, 0, -300], [0, 0, 300, -20, 300]])
    shifts = [hp.HistoSys(name, nominal + u, nominal + d) for name, u, d in zip("ab", up, down, strict=True)]
    model = hp.Model([hp.TemplateChannel("c", nominal, [hp.Sample("b", nominal, systematics=shifts)])])
    observed = hp.predict(model, {"a": -1.2, "b": -1.2}).channels["c"].total
    model = hp.Model([model.parts[0].with_data(observed)]).with_parameters({name: {"value": 1.0} for name in "ab"})
    assert hp.fit(model).values["a"] < 0 < hp.fit(model, minimizer="local").values["a"]


def test_a_conditional_fit_takes_the_better_side_of_a_one_sided_variation():
    """Both directions raise the first bin. The slope at 0 leads down, where the second bin forbids going far."""
    shifts = hp.HistoSys("scale", [112, 100], [116, 88])
    samples = [hp.Sample("s", [1, 0], scale=hp.Parameter("mu", 1.0)), hp.Sample("b", [100, 100], systematics=[shifts])]
    model = hp.Model([hp.TemplateChannel("c", [140, 102], samples)], poi="mu")
    pulls = np.linspace(-4, 4, 401)
    curve = [hp.nll(model, {"mu": 0, "scale": pull}) for pull in pulls]
    assert hp.fit(model, fix={"mu": 0}, minimizer="local").values["scale"] < 0 < pulls[np.argmin(curve)]
    assert hp.fit(model, fix={"mu": 0}).nll == pytest.approx(min(curve), abs=1e-3)


def test_of_two_like_samples_the_one_with_the_uncertainty_takes_over():
    free = [hp.Parameter(name, start, bounds=(0, None)) for name, start in (("j", 1.0), ("k", 0.0))]
    tilt = hp.HistoSys("tilt", [120, 80], [80, 120])
    samples = [hp.Sample("a", [101, 99], scale=free[0]), hp.Sample("b", [100, 100], scale=free[1], systematics=[tilt])]
    model = hp.Model([hp.TemplateChannel("c", [1200, 800], samples)], poi="j")
    assert hp.fit(model).nll <= hp.nll(model, {"j": 0, "k": 10, "tilt": 1})


def test_a_sum_of_exponentials_finds_a_small_steep_term():
    shape = hp.family("exponential", M, 3, name="f", data=FALLING)
    truth = hp.shapes.Sum([hp.shapes.Exponential(M, -0.7), hp.shapes.Exponential(M, -0.02)], [0.003])
    observed = 1e6 * np.diff(truth.cdf(np.linspace(105, 160, 56)))
    model = hp.Model([hp.BinnedChannel("c", observed, [hp.Component("b", shape, hp.Parameter("n", 1e6))])])
    assert hp.fit(model).nll == pytest.approx(0, abs=1e-4)


def test_toys_are_searched_like_data():
    peak = hp.shapes.Gaussian(M, hp.Parameter("mass", 125, bounds=(110, 155)), hp.Parameter("w", 1.5, bounds=(0.5, 4)))
    model = spectrum({"s": peak}).with_parameter("s", bounds=(0, None))
    fitter = Fitter.of(model)
    likelihood, truth = fitter.likelihood, fitter.likelihood.vector({"s": 0})
    toys = likelihood.batch_sampler(truth)(np.random.default_rng(0), 30)
    together = fitter.minimize_many(toys, truth)
    alone = [fitter.with_data(toys[index], "a toy").minimize().nll for index in range(30)]
    assert together.nll == pytest.approx(alone, abs=1e-4)
    assert fitter.minimize_many(toys.take(np.array([7])), truth).nll == pytest.approx(together.nll[7], abs=1e-9)


def test_two_equal_minima_are_in_the_fit_the_scan_and_the_contour():
    a, b = hp.Parameter("a", 0.5), hp.Parameter("b", 0.5)
    model = counts([400, 100], [100 * (1 + a) ** 2, 100 * (1 + b)], "a")
    fit, scan, contour = hp.fit(model), hp.scan(model, workers=1), hp.contour(model, "a", "b", cl=0.95, workers=1)
    assert [fit.values["a"], *(other.values["a"] for other in fit.other_minima)] == pytest.approx([1, -3], abs=1e-4)

    def ends(rise):
        roots = [optimize.brentq(lambda n: 2 * special.kl_div(400, n) - rise, 400, far) for far in (100, 900)]
        low, high = np.sqrt(roots) / 10
        return [-1 - high, -1 - low, -1 + low, -1 + high]

    assert np.ravel(scan.intervals) == pytest.approx(ends(1), abs=1e-4)
    assert np.count_nonzero(scan.twice_delta_nll < 1) > 8
    extents = sorted(end for island in contour.islands[0] for end in (island[:, 0].min(), island[:, 0].max()))
    assert extents == pytest.approx(ends(5.9915), abs=1e-3)
    assert "disjoint" in codes(scan) & codes(contour)


@pytest.mark.parametrize("starts", [(8, -1), (-5, 0), (0, -3)])
def test_a_start_is_found_where_the_density_is_negative(starts):
    x, (a, b) = (
        hp.Observable("x", -12, 12),
        (hp.Parameter(name, start) for name, start in zip("ab", starts, strict=True)),
    )
    shape = hp.shapes.Formula(x, 1 + a * x + b * x**2 + 0.01 * x**3)
    events = shape.sample(3000, 1, {"a": -0.3, "b": 0.2})
    fit = hp.fit(hp.Model([hp.UnbinnedChannel("c", events, [hp.Component("all", shape, 1)], extended=False)]))
    assert fit.values == pytest.approx({"a": -0.3, "b": 0.2}, abs=0.1)


def test_a_start_is_found_where_a_yield_is_negative():
    c = hp.Parameter("c", 0.0)
    assert hp.fit(counts([30, 5], [10 * c - 200, c - 18], "c")).values["c"] == pytest.approx(23, abs=1e-3)
