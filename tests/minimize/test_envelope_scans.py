"""Scans of envelopes. Fits of each combination are the reference."""

import itertools

import numpy as np
import pytest

import hepprof as hp

M = hp.Observable("m", 110, 150)
MU = hp.Parameter("mu", 1.0)
PLAIN = [("exponential", 1), ("bernstein", 3), ("chebyshev", 2)]


def category(seed, tag="", families=PLAIN, events=2000, slope=-5.0, binned=True, systematics=False, choice=None):
    masses = hp.shapes.PowerLaw(M, slope).sample(events, np.random.default_rng(seed))["m"]
    functions = {f"{k}{n}": hp.family(k, M, n, name=f"{k}{n}{tag}", data=masses, energy=13000) for k, n in families}
    mean, signal = 125.0, events**0.5 * MU
    if systematics:
        mean, signal = mean * (1 + 0.02 * hp.Nuisance("scale")), signal * 1.3 ** hp.Nuisance("lumi")
    components = [
        hp.Component("signal", hp.shapes.Gaussian(M, mean, 4.0), signal),
        hp.Component("background", hp.Envelope(choice or f"family{tag}", functions), hp.Parameter(f"B{tag}", events)),
    ]
    if binned:
        return hp.BinnedChannel(f"gg{tag}", np.histogram(masses, 40, (110, 150))[0], components)
    return hp.UnbinnedChannel(f"gg{tag}", masses, components)


def assert_is_the_lowest_of_all_combinations(model, parameter="mu", values=(-0.5, 0, 0.6, 1.2, 2, 3), fix=None):
    scan, best = hp.scan(model, parameter, values, fix=fix), hp.fit(model, fix=fix)
    options = {name: [fix[name]] if name in (fix or ()) else choice.options for name, choice in model.choices.items()}
    every = [dict(zip(options, names, strict=True)) for names in itertools.product(*options.values())]
    for index, value in enumerate(values):
        rises = [2 * (hp.fit(model, fix={parameter: value, **chosen}).nll - best.nll) for chosen in every]
        assert scan.twice_delta_nll[index] == pytest.approx(min(rises), abs=2e-5)
        winner = every[np.argmin(rises)]
        assert {name: chosen[index] for name, chosen in scan.choices.items()} == winner
        for name, curves in scan.functions.items():
            for option, curve in curves.items():
                expected = rises[every.index(winner | {name: option})] if option in options[name] else np.inf
                assert curve[index] == pytest.approx(expected, rel=0.02, abs=0.02)
    return scan, best


@pytest.mark.parametrize("binned", [True, False])
@pytest.mark.parametrize("systematics", [False, True])
def test_one_category(binned, systematics):
    model = hp.Model([category(1, binned=binned, systematics=systematics)], poi="mu")
    scan, best = assert_is_the_lowest_of_all_combinations(model)
    others_fixed = [2 * (hp.nll(model, best.values | {"mu": value}) - best.nll) for value in scan.values]
    assert scan.fixed_nuisances == pytest.approx(others_fixed, abs=0.02)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("systematics", [False, True])
def test_several_categories(seed, systematics):
    channels = [category(10 * seed + i, f"_{i}", PLAIN[:2], systematics=systematics) for i in range(3)]
    assert_is_the_lowest_of_all_combinations(hp.Model(channels, poi="mu"))


def test_a_held_choice_and_a_parameter_of_one_category():
    model = hp.Model([category(i, f"_{i}") for i in range(2)], poi="mu")
    assert_is_the_lowest_of_all_combinations(model, "B_1", (1900, 1960, 2100), fix={"family_0": "chebyshev2"})


def test_channels_that_share_a_choice_pay_its_penalty_once():
    channels = [category(i, f"_{i}", choice="both") for i in range(2)]
    assert_is_the_lowest_of_all_combinations(hp.Model(channels, poi="mu"))


@pytest.mark.parametrize("binned", [True, False])
def test_functions_that_meet_a_bound_or_a_barrier(binned):
    model = hp.Model([category(2, events=40, slope=-16, binned=binned)], poi="mu")
    assert "zero_density" in [warning.code for warning in hp.fit(model, fix={"family": "chebyshev2", "mu": 1}).warnings]
    assert_is_the_lowest_of_all_combinations(model, values=(0, 0.5, 1, 2))


def test_functions_with_restarts_or_integrals():
    model = hp.Model([category(3, families=[("exponential", 1), ("exponential", 3), ("dijet", 2)])], poi="mu")
    assert_is_the_lowest_of_all_combinations(model)


def test_a_fit_of_many_categories():
    model = hp.Model([category(i, f"_{i}", PLAIN[:2], systematics=True) for i in range(5)], poi="mu")
    every = itertools.product(*(choice.options for choice in model.choices.values()))
    lowest = min(hp.fit(model, fix=dict(zip(model.choices, names, strict=True))).nll for names in every)
    assert hp.fit(model).nll == pytest.approx(lowest, abs=1e-5)
