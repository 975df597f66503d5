"""Complex formulas, Dalitz plots against four-vectors, fit fractions, and the search in the phases."""

import numpy as np
import pytest
from scipy import integrate, optimize

import hepprof as hp
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.complex_numbers import parts
from hepprof.likelihood.evaluation import GRADIENT
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.likelihood.parametric.flat_events import thinned_toys

PARENT, MASSES, RADIUS = 1.865, np.array([0.494, 0.1396, 0.135]), 1.5
PLOT = hp.amplitudes.DalitzPlot(PARENT, MASSES, radius=RADIUS, parent_radius=5)
X = hp.Observable("x", -1, 1)


def value_of(formula, named):
    real, imag = Graph(parts(formula)).values(named)
    return real + 1j * imag


def model_of(shape, events):
    return hp.Model([hp.UnbinnedChannel("c", events, [hp.Component("s", shape, 1)], extended=False)])


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: (1 + 2j * x) / (x - 0.3j) - 1j,
        lambda m, x: m.exp(1j * x + 0.2) * m.sqrt(x + 0.1j) + m.log(x - 2j),
        lambda m, x: (x + 1j) ** 3 + (x + 1j) ** -2 + (x + 1j) ** 0.3 + 2 ** (1j * x),
        lambda m, x: abs(x + 1j) + abs(x - 2j) ** 2 * m.where(x > 0, 1j, -x) / x,
    ],
)
def test_complex_formulas_agree_with_numpy(function):
    x = np.linspace(-1, 1, 8)
    assert value_of(function(hp, X), {"x": x}) == pytest.approx(function(np, x), rel=1e-13)


def momentum(mass, first, second):
    return np.sqrt(abs((mass**2 - (first + second) ** 2) * (mass**2 - (first - second) ** 2))) / (2 * mass)


@pytest.mark.parametrize("pair", [(1, 2), (2, 1), (1, 3), (2, 3)])
@pytest.mark.parametrize("spin", [0, 1, 2])
def test_a_resonance_agrees_with_four_vectors(pair, spin):
    (i, j), k = (n - 1 for n in pair), 5 - sum(pair)
    m, cosine = np.linspace(0.7, 1.3, 7), np.linspace(-0.9, 0.8, 7)
    q, p = momentum(m, MASSES[i], MASSES[j]), momentum(PARENT, m, MASSES[k]) * PARENT / m
    direction = np.array([cosine, np.sqrt(1 - cosine**2)])
    vectors = {i: q * direction, j: -q * direction, k: p * np.array([[1], [0]])}
    energies = {n: np.sqrt(MASSES[n] ** 2 + (v**2).sum(axis=0)) for n, v in vectors.items()}
    named = {f"s1{n + 1}": (energies[0] + energies[n]) ** 2 - ((vectors[0] + vectors[n]) ** 2).sum(0) for n in (1, 2)}

    def barrier(z, at_pole):
        return np.sqrt(np.divide(*([1, 1 + y**2, 9 + 3 * y**2 + y**4][spin] for y in (at_pole, z))))

    q0, p0 = momentum(0.9, MASSES[i], MASSES[j]), momentum(PARENT, 0.9, MASSES[k]) * PARENT / 0.9
    own = barrier(RADIUS * q, RADIUS * q0)
    width = 0.05 * (q / q0) ** (2 * spin + 1) * 0.9 / m * own**2
    zemach = [1, -2 * p * q * cosine, 4 / 3 * (p * q) ** 2 * (3 * cosine**2 - 1)][spin]
    expected = own * barrier(5 * p, 5 * p0) * zemach / (0.81 - m**2 - 0.9j * width)
    assert value_of(PLOT.resonance(pair, 0.9, 0.05, spin), named) == pytest.approx(expected, rel=1e-10)


def test_flatte_continues_below_a_threshold():
    s = np.array([0.8, 0.95, 1.1])
    widths = sum(g * np.sqrt(1 - 4 * m**2 / s + 0j) for g, m in ((0.2, 0.14), (0.6, 0.494)))
    line = hp.amplitudes.flatte(X, 0.96, [0.2, 0.6], [[0.14, 0.14], [0.494, 0.494]])
    assert value_of(line, {"x": s}) == pytest.approx(1 / (0.96**2 - s - 0.96j * widths))


def test_the_area_of_a_dalitz_plot():
    def chord(s):
        return 4 * momentum(s**0.5, *MASSES[:2]) * momentum(PARENT, s**0.5, MASSES[2]) * PARENT / s**0.5

    flat = hp.shapes.CoherentSum(PLOT.observables, {"flat": PLOT.angular((1, 2), 0)})
    area = integrate.quad(chord, PLOT.s12.lower, PLOT.s12.upper, epsabs=1e-11)[0]
    assert flat.pdf({"s12": [1.0, 2.9], "s13": [1.5, 2.9]}) == pytest.approx([1 / area, 0], rel=1e-6)


def test_a_narrow_resonance_along_the_diagonal():
    """Its integral is one along its own mass, over the chords."""
    shape = hp.shapes.CoherentSum(PLOT.observables, {"omega": PLOT.resonance((2, 3), 0.783, 0.004)})
    line = hp.amplitudes.breit_wigner(X, 0.783, 0.004, MASSES[1:])

    def along(s):
        chord = 4 * momentum(s**0.5, *MASSES[1:]) * momentum(PARENT, s**0.5, MASSES[0]) * PARENT / s**0.5
        return chord * abs(value_of(line, {"x": s})[0]) ** 2

    ends = MASSES[1:].sum() ** 2, (PARENT - MASSES[0]) ** 2
    area = integrate.quad(along, *ends, points=[0.783**2], epsrel=1e-8, limit=200)[0]
    height = abs(value_of(line, {"x": PARENT**2 + MASSES @ MASSES - 2.5})[0]) ** 2
    assert shape.pdf({"s12": 1.0, "s13": 1.5}) == pytest.approx(height / area, rel=3e-6)


def test_fit_fractions_of_two_waves(tmp_path):
    a, phi = hp.Parameter("a", 1.2, bounds=(0, None)), hp.Parameter("phi", 0.7, bounds=(0, np.pi))
    waves = hp.shapes.CoherentSum(X, {"S": 1, "D": a * hp.exp(1j * phi) * X**2}, efficiency=2 + X**2)
    terms = np.array([1, 1.2**2 / 5, 2 * 1.2 * np.cos(0.7) / 3])
    formulas = [*waves.fit_fractions().values(), waves.interference_fractions()["S", "D"]]
    assert Graph(formulas).values({"a": 1.2, "phi": 0.7})[:, 0] == pytest.approx(terms / terms.sum(), rel=1e-10)
    hp.save(model_of(waves, waves.sample(3000, seed=1)), tmp_path / "waves.json")
    model = hp.read(tmp_path / "waves.json")
    by_hand = 1 / (1 + a**2 / 5 + 2 * a * hp.cos(phi) / 3)
    found, expected = (hp.interval(model, own, method="profile") for own in ("fraction(S)", by_hand))
    assert [found.lower, found.upper] == pytest.approx([expected.lower, expected.upper], rel=1e-4)


def bumps(centres, coefficients):
    return {f"r{i}": c / (centre - X - 0.08j) for i, (centre, c) in enumerate(zip(centres, coefficients, strict=True))}


@pytest.mark.parametrize(("seed", "is_polar"), [(1, True), (2, True), (3, False), (4, False)])
def test_the_search_finds_the_lowest_of_many_minima(seed, is_polar):
    random, centres = np.random.default_rng(seed), np.array([-0.6, -0.2, 0.15, 0.55])
    truth = np.append(1, random.uniform(0.4, 1.5, 3) * np.exp(2j * np.pi * random.random(3)))
    x = hp.shapes.CoherentSum(X, bumps(centres, truth.tolist())).sample(1500, seed=seed)["x"]
    pairs = [(hp.Parameter(f"a{i}", 1.0), hp.Parameter(f"b{i}", 0.0)) for i in range(3)]
    coefficients = [1, *(a * hp.exp(1j * b) if is_polar else a + 1j * b for a, b in pairs)]
    fit = hp.fit(model_of(hp.shapes.CoherentSum(X, bumps(centres, coefficients)), x))
    nodes, weights = np.polynomial.legendre.leggauss(400)
    at_events, at_nodes = (1 / (centres[:, None] - own - 0.08j) for own in (x, nodes))
    overlaps = (at_nodes * weights) @ at_nodes.conj().T

    def nll(p):
        c = np.append(1, p[:3] + 1j * p[3:])
        return len(x) * np.log((c @ overlaps @ c.conj()).real) - 2 * np.log(abs(c @ at_events)).sum()

    lowest = min(optimize.minimize(nll, random.normal(size=6)).fun for _ in range(20))
    a, b = (np.array([fit.values[f"{kind}{i}"] for i in range(3)]) for kind in "ab")
    assert nll(np.r_[a * np.cos(b), a * np.sin(b)] if is_polar else np.r_[a, b]) < lowest + 1e-3
    assert not is_polar or ((a > 0).all() and (abs(b) <= np.pi).all())


@pytest.mark.parametrize(
    ("waves", "held"),
    [
        ([(-0.1, 0.6, 2.8), (0.4, 1.1, -2.1, 0.5, 1.2, 0.3, -0.8), (0.1, 0.7, -2.0, 0.7, -2.5, 1.4, 1.6)], []),
        ([(-0.5, 0.5, 2.3), (-0.4, 0.8, -2.7, 1.5, -2.9, 1.6, 0.8), (-0.1, 0.7, -2.2, 1.6, 0.3, 1.0, -2.9)], ["a1"]),
    ],
)
def test_overlapping_amplitudes_fit_no_worse_than_the_truth(waves, held):
    """A wave has a centre, a width and a wave number; then its true magnitude and phase, and their starts."""
    x, amplitudes, truth = hp.Observable("x", -1, 1), {}, {}
    for tag, (centre, width, number, *own) in enumerate(waves):
        amplitudes[f"r{tag}"] = hp.exp(-(((x - centre) / width) ** 2) + 1j * number * x)
        if own:
            truth |= {f"a{tag}": own[0], f"p{tag}": own[1]}
            amplitudes[f"r{tag}"] *= hp.Parameter(f"a{tag}", own[2]) * hp.exp(1j * hp.Parameter(f"p{tag}", own[3]))
    shape = hp.shapes.CoherentSum(x, amplitudes)
    channel = hp.UnbinnedChannel("c", shape.sample(8000, 1, truth), [hp.Component("all", shape, 1)], extended=False)
    model = hp.Model([channel])
    assert hp.fit(model, fix={name: truth[name] for name in held}).nll <= hp.nll(model, truth)


def test_thinned_toys_hold_whole_events_that_stand_for_all():
    y = hp.Observable("y", 0, 1)
    shape = hp.shapes.CoherentSum([X, y], {"S": 1, "P": hp.Parameter("a", 1.0) * 1j * X * y})
    channel = hp.UnbinnedChannel("c", shape.sample(60, 0), [hp.Component("s", shape, hp.Parameter("n", 60.0))])
    likelihood = likelihood_of(hp.Model([channel]))
    (toys,) = likelihood.batch_sampler(likelihood.start)(np.random.default_rng(0), 20).parts
    few, steps = thinned_toys(toys, ["x", "y"], 30, seed=1)
    assert set(steps) == {1, 2}
    for index, step in enumerate(steps):
        whole, part = (set(zip(*batch[index].columns.values(), strict=True)) for batch in (toys, few))
        assert part <= whole
        assert (len(part), few[index].total) == pytest.approx((len(whole) // step, len(whole)))


@pytest.mark.parametrize("is_binned", [False, True])
def test_a_narrow_resonance_is_found_far_from_its_start(is_binned):
    m, line = hp.Observable("m", 3.8, 4.6), hp.amplitudes.breit_wigner
    mass, width = hp.Parameter("mass", 3.9), hp.Parameter("width", 0.01, bounds=(0.002, 0.03))
    narrow = hp.Parameter("a", 0.02) * hp.exp(1j * hp.Parameter("phi", 0.0)) * line(m**2, mass, width)
    shape = hp.shapes.CoherentSum(m, {"wide": line(m**2, 4.2, 0.6), "narrow": narrow})
    for seed, true_mass in enumerate([4.13, 4.41, 4.55]):
        events = shape.sample(4000, seed, {"mass": true_mass, "width": 0.008, "a": 0.015, "phi": 2.0 * seed})
        model = model_of(shape, events)
        if is_binned:
            counts = np.histogram(events["m"], 160, (3.8, 4.6))[0]
            model = hp.Model([hp.BinnedChannel("c", counts, [hp.Component("s", shape, 1)], extended=False)])
        assert abs(hp.fit(model, minimizer="local").values["mass"] - true_mass) > 0.05
        assert hp.fit(model).values["mass"] == pytest.approx(true_mass, abs=0.004)


def test_an_integral_is_smooth_where_its_grid_is_replaced():
    x, y, place = hp.Observable("x", 0, 1), hp.Observable("y", 0, 1), hp.Parameter("place", 0.5)
    shape = hp.shapes.Formula([x, y], 1 / ((x + 0.3 * y - place) ** 2 + 0.01**2))
    likelihood, places = likelihood_of(model_of(shape, {"x": [0.1], "y": [0.5]})), np.linspace(0.565, 0.57, 13)
    for _ in range(3):  # closing in on where the slopes explain the change worst
        points = [likelihood.evaluate(np.array([value]), GRADIENT) for value in places]
        values, slopes = np.array([(point.value, *point.gradient) for point in points]).T
        misses = abs(np.diff(values) - np.diff(places) * (slopes[1:] + slopes[:-1]) / 2)
        places = np.linspace(*places[misses.argmax() :][:2], 13)
    assert misses.max() < 1e-8


def test_a_floating_mass_and_width_are_recovered():
    mass, width = hp.Parameter("mass", 0.9), hp.Parameter("width", 0.06, bounds=(0.01, 0.3))
    c = hp.Parameter("x", 0.3) + 1j * hp.Parameter("y", 0.0)
    amplitudes = {"rho": PLOT.resonance((2, 3), 0.775, 0.149, 1), "K": c * PLOT.resonance((1, 3), mass, width, 1)}
    shape, truth = (
        hp.shapes.CoherentSum(PLOT.observables, amplitudes),
        {"mass": 0.892, "width": 0.05, "x": -0.4, "y": 0.2},
    )
    fit = hp.fit(model_of(shape, shape.sample(20_000, seed=1, values=truth)))
    assert all(abs(fit.values[name] - value) < 3 * fit.errors[name] for name, value in truth.items())
    assert not fit.warnings


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hp.shapes.Formula(X, 1 + 1j * X), "is complex"),
        (lambda: hp.shapes.Formula(X, abs(hp.sin(1j * X))), "'sin' takes no complex number"),
        (lambda: PLOT.resonance((1, 1), 0.9, 0.05), "two of the numbers 1, 2 and 3"),
        (lambda: PLOT.resonance((1, 2), 0.5, 0.05), "not above its daughters'"),
        (lambda: hp.amplitudes.DalitzPlot(PARENT, MASSES).resonance((1, 2), 0.9, 0.05, 1), "needs a radius"),
        (lambda: hp.amplitudes.DalitzPlot(0.5, MASSES), "not heavier"),
        (lambda: hp.shapes.CoherentSum(X, {"S": 1}, simulation=[0.1]).fit_fractions(), "before the selection"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(hp.HepprofError, match=message):
        build()


def test_a_hidden_magnitude_is_not_given_away():
    """Its mirror image would show where 0 is, and a fit fraction its size."""
    c = hp.Parameter("a", 1.0) * hp.exp(1j * hp.Parameter("phi", 0.0))
    shape = hp.shapes.CoherentSum(X, bumps([-0.2, 0.2], [1, c]))
    model = model_of(shape, shape.sample(2000, seed=1, values={"a": 0.6, "phi": 2.8}))
    for passphrase in "abc":
        blind = hp.blind(model, offsets={"a": 0.2}, passphrase=passphrase)
        fit, plain = hp.fit(blind), hp.fit(model)
        assert fit.values["phi"] == pytest.approx(plain.values["phi"], abs=1e-3)
        assert len(fit.other_minima) == len(plain.other_minima)
    with pytest.raises(hp.ModelError, match="withheld"):
        hp.interval(blind, "fraction(r1)")
