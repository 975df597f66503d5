"""Punzi's example (physics/0401045): a third of the events from N(0, σ), the rest from N(1, σ)."""

import numpy as np
import pytest

import hepprof as hp
from hepprof.inference.fits.fit import describe
from hepprof.minimize.fitter import Fitter
from hepprof.model import shapes
from hepprof.model.parametric.events import Events

X, SIGMA = hp.Observable("x", None, None), hp.Observable("sigma", 0.5, 3.5)
A, B = shapes.Gaussian(X, 0, SIGMA), shapes.Gaussian(X, 1, SIGMA)
FRACTION = hp.Parameter("f", 0.4, bounds=(0, 1))


def events(random, sizes, first, second):
    sigma = np.concatenate([random.uniform(*first, sizes[0]), random.uniform(*second, sizes[1])])
    return {"x": random.normal(np.repeat([0, 1], sizes), sigma), "sigma": sigma}


def model_of(data, a=A, b=B, **options):
    components = [hp.Component("A", a, FRACTION), hp.Component("B", b, 1 - FRACTION)]
    return hp.Model([hp.UnbinnedChannel("c", data, components, extended=False, **options)], poi="f")


def density(ends):
    return shapes.Uniform(SIGMA, ends[0] - 1e-6, ends[1] + 1e-6)


def described(model):
    """The fit without its shifts, which take the most time."""
    fitter = Fitter.of(model)
    return describe(model, fitter, fitter.minimize())


def warned(result):
    return "punzi" in [warning.code for warning in result.warnings]


@pytest.mark.parametrize(
    ("first", "second", "without", "complete"),
    [
        ((1, 1), (1, 1), (0.333, 0.080), (0.333, 0.080)),
        ((1, 1), (1.1, 1.1), (0.371, 0.085), (0.333, 0)),
        ((1, 1), (2, 2), (0.640, 0.121), (0.333, 0)),
        ((1, 2), (1.5, 3), (0.514, 0.148), (0.334, 0.032)),
    ],
)
def test_the_table_of_biases(first, second, without, complete):
    """Mean and spread of the fraction for 50 + 100 events, from 40,000 toys solved by bisection."""
    random = np.random.default_rng(1)
    toys = [events(random, (50, 100), first, second) for _ in range(500)]
    models = model_of(toys[0], conditional=[SIGMA]), model_of(toys[0], A * density(first), B * density(second))
    for model, (mean, spread) in zip(models, (without, complete), strict=True):
        fitter = Fitter.of(model)
        datasets = (fitter.likelihood.data._replace(parts=(Events(toy),)) for toy in toys)
        fitted = [fitter.with_data(data, "a toy").minimize().x[0] for data in datasets]
        assert np.mean(fitted) == pytest.approx(mean, abs=1e-3 + 3 * spread / np.sqrt(len(toys)))
        assert np.std(fitted) == pytest.approx(spread, rel=0.1, abs=1e-4)


def test_the_bias_stays_in_a_large_sample_and_the_check_cures_it():
    data = events(np.random.default_rng(2), (30_000, 70_000), (0.8, 1.6), (1.2, 2.8))
    conditional = model_of(data, conditional=["sigma"])
    result = hp.fit(conditional)
    assert result.values["f"] == pytest.approx(0.504, abs=3 * result.errors["f"])
    assert warned(result)
    complete = model_of(data, A * density((0.8, 1.6)), B * shapes.Histogram(SIGMA, [1], [1.2, 2.8]))
    for model in (conditional, complete):
        check = hp.punzi_check(model, bins=[0.8, 1.2, 1.6, 2.8])
        assert check.conditional.values["f"] == pytest.approx(result.values["f"], abs=1e-5)
        assert check.complete.values["f"] == pytest.approx(0.3, abs=3 * check.complete.errors["f"])
        assert check.shifts["f"] > 30
        assert warned(check)
        assert not warned(check.complete)
        (found,) = check.densities
        assert found.densities["A"] == pytest.approx([1.25, 1.25, 0], abs=0.05)
        assert (abs(found.densities["B"] - [0, 0.625, 0.625]) <= 4 * found.errors["B"] + 1e-2).all()
    assert "shift" in repr(check)


def test_the_default_steps_take_out_nearly_all_of_the_bias():
    data = events(np.random.default_rng(3), (3000, 7000), (0.8, 1.6), (1.2, 2.8))
    check = hp.punzi_check(model_of(data, conditional=[SIGMA]))
    assert check.complete.values["f"] == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_shared_density_is_seldom_doubted(weighted):
    random, alarms = np.random.default_rng(4), 0
    for _ in range(300):
        first = random.binomial(400, 1 / 3)
        data = events(random, (first, 400 - first), (0.5, 2), (0.5, 2))
        alarms += warned(
            described(model_of(data, conditional=[SIGMA], weights=random.uniform(0, 5, 400) if weighted else None))
        )
    assert alarms <= 9  # 3 are expected


def test_fractions_within_one_component_are_tested_too():
    data = events(np.random.default_rng(5), (1000, 2000), (0.8, 1.6), (1.2, 2.8))
    components = [hp.Component("all", shapes.Sum([A, B], [FRACTION]), 1)]
    model = hp.Model([hp.UnbinnedChannel("c", data, components, extended=False, conditional=[SIGMA])])
    assert warned(hp.fit(model))
    check = hp.punzi_check(model)
    assert check.complete.values["f"] == pytest.approx(1 / 3, abs=0.06)


def test_the_wrong_likelihood_is_hard_to_write():
    data = {"x": [0.0, 1.0], "sigma": [1.0, 2.0]}
    with pytest.raises(hp.ModelError, match=r"(?s)'A' has no density.*Punzi.*Steps.*Histogram.*conditional=\[sigma\]"):
        model_of(data)
    with pytest.raises(hp.ModelError, match=r"'B' has no density.*Punzi"):
        model_of(data, A * density((1, 2)))
    with pytest.raises(hp.ModelError, match="cannot also be conditional"):
        model_of(data, A * density((1, 2)), conditional=[SIGMA])
    with pytest.raises(hp.ModelError, match="no Punzi effect"):
        hp.punzi_check(model_of(data, shapes.Gaussian(X, 0, 1), shapes.Gaussian(X, 1, 1)))


def test_a_conditional_fit_carries_the_shift_to_the_complete_one():
    data = events(np.random.default_rng(3), (3000, 7000), (0.8, 1.6), (1.2, 2.8))
    result = hp.fit(model_of(data, conditional=[SIGMA]))
    shift, error = result.punzi_shifts["f"]
    assert result.values["f"] + shift == pytest.approx(0.3, abs=0.03)
    assert shift < -5 * error
    assert "in place of conditional=: f -0." in str(result)
    assert not hp.fit(model_of(data, A * density((0.8, 1.6)), B * density((1.2, 2.8)))).punzi_shifts


@pytest.mark.parametrize(("first", "second"), [((1, 2), (1.5, 3)), ((1, 2), (1, 2))])
def test_the_error_of_that_shift_is_its_scatter(first, second):
    random = np.random.default_rng(6)
    toys = [events(random, random.multinomial(600, [1 / 3, 2 / 3]), first, second) for _ in range(50)]
    shifts, errors = np.array([hp.fit(model_of(toy, conditional=[SIGMA])).punzi_shifts["f"] for toy in toys]).T
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(shifts.std(), rel=0.35)
