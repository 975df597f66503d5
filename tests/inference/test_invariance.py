"""Limits, significances and intervals do not depend on how one and the same likelihood is written down."""

import math
from functools import cache

import numpy as np
import pytest

import hepprof as hp

NAMES = ("mu", "k", "rate", "shape", "efficiency")
# Monotonic maps: the strength as a formula of the new parameter, its bounds, and the way back to the strength.
MAPS = {
    "in other units": (lambda p: 1e6 * p, (0, None), lambda mu: mu / 1e6),
    "a square": (lambda p: p**2, (0, None), math.sqrt),
    "a root": (hp.sqrt, (0, None), lambda mu: mu**2),
    "a logarithm": (lambda p: hp.log(1 + p), (0, None), math.expm1),
    "an exponential": (lambda p: 10**p, (None, None), math.log10),
    "a falling power": (lambda p: p**-4, (1e-3, None), lambda mu: mu**-0.25),
}


def templates(seed, names=NAMES, reverse=False, unit=1.0, signal_unit=1.0, start=0.0, split=False, mapped=None):
    """An excess of about three standard deviations, with a free background, systematics and MC statistics."""
    random = np.random.default_rng(seed)
    top, rest = random.uniform(100, 400, (2, 4))
    signal, tilt = np.array([5, 20, 45, 90]) * random.uniform(0.8, 1.2, 4), random.normal(0, 0.04, (2, 4))
    data, control = random.poisson(2.0 * signal + 1.1 * top + rest), random.poisson(1.1 * 2000)
    formula, bounds, inverse = MAPS[mapped] if mapped else (lambda p: p, (0, None), lambda mu: mu)
    poi = hp.Parameter(names[0], inverse(1 + 3 * start) / signal_unit, bounds=bounds)
    k = hp.Parameter(names[1], (1 + start) / unit, bounds=(0, None))
    rate, shape, efficiency = (
        hp.Nuisance(name, side * start) for name, side in zip(names[2:], (1, -1, 1), strict=True)
    )
    order = slice(None, None, -1 if reverse else 1)

    def channel(name, bins):
        def sample(name, counts, error, **options):
            return hp.Sample(name, counts[bins][order], variances=(error * counts[bins][order]) ** 2, **options)

        up, down = (rest * (1 + tilt[0]))[bins][order], (rest * (1 - tilt[0] + tilt[1] / 4))[bins][order]
        systematics = [hp.NormSys(rate, 1.08, 0.95), hp.HistoSys(shape, up=up, down=down)]
        samples = [
            sample("signal", signal_unit * signal, 0.03, scale=formula(poi), systematics=[hp.NormSys(efficiency, 1.1)]),
            sample("top", unit * top, 0.08, scale=k),
            sample("rest", rest, 0.05, systematics=systematics[order]),
        ]
        return hp.TemplateChannel(name, data[bins][order], samples[order])

    parts = [channel("low", slice(1)), channel("high", slice(1, 4))] if split else [channel("sr", slice(4))]
    parts.append(hp.TemplateChannel("zr" if reverse else "cr", [control], [hp.Sample("top", [unit * 2000], scale=k)]))
    return hp.Model(parts[order], poi=poi)


def shapes(seed, names=NAMES, reverse=False, unit=1.0, signal_unit=1.0, start=0.0, split=False, mapped=None):
    """The same for an unbinned peak on an exponential."""
    random = np.random.default_rng(seed)
    masses = np.concatenate([random.normal(5, 0.5, 80), random.exponential(6, 2000)])
    formula, bounds, inverse = MAPS[mapped] if mapped else (lambda p: p, (0, None), lambda mu: mu)
    poi = hp.Parameter(names[0], inverse(1 + 3 * start) / signal_unit, bounds=bounds)
    k, slope = hp.Parameter(names[1], (1 + start) / unit), hp.Parameter(names[2], -0.15 + start / 5)
    scale, efficiency = hp.Nuisance(names[3], -start), hp.Nuisance(names[4], start)
    m, order = hp.Observable("m", 0, 10), slice(None, None, -1 if reverse else 1)
    components = [
        hp.Component(
            "s", hp.shapes.Gaussian(m, 5 + 0.05 * scale, 0.5), 40 * signal_unit * formula(poi) * 1.1**efficiency
        ),
        hp.Component("b", hp.shapes.Exponential(m, slope), 1600 * unit * k),
    ]
    ranges = {"low": [(0, 4.5)], "high": [(4.5, 10)]} if split else {"all": None}
    parts = [hp.UnbinnedChannel(name, masses[order], components[order], ranges=r) for name, r in ranges.items()]
    return hp.Model(parts, poi=poi)


def few_events(seed, names=NAMES, reverse=False, unit=1.0, signal_unit=1.0, start=0.0, split=False, mapped=None):
    """Two bins of a few events and a control region, where the defaults draw toys."""
    random = np.random.default_rng(seed)
    signal, background, order = (
        np.array([1.0, 2.0]),
        random.uniform(0.5, 1.5, 2),
        slice(None, None, -1 if reverse else 1),
    )
    data = np.array([3, 5])
    formula, bounds, inverse = MAPS[mapped] if mapped else (lambda p: p, (0, None), lambda mu: mu)
    poi = hp.Parameter(names[0], inverse(1 + 3 * start) / signal_unit, bounds=bounds)
    k = hp.Parameter(names[1], (1 + start) / unit, bounds=(0, None))

    def channel(name, bins):
        samples = [
            hp.Sample("s", signal_unit * signal[bins][order], scale=formula(poi)),
            hp.Sample("b", unit * background[bins][order], scale=k),
        ]
        return hp.TemplateChannel(name, data[bins][order], samples[order])

    parts = [channel("low", slice(1)), channel("high", slice(1, 2))] if split else [channel("sr", slice(2))]
    parts.append(hp.TemplateChannel("cr", [6], [hp.Sample("b", [5 * unit], scale=k)]))
    return hp.Model(parts[order], poi=poi)


def numbers(model, strength=lambda value: value):
    """The default results as signal strengths, and the methods that gave them."""
    limit, interval = hp.limit(model, workers=1), hp.interval(model, workers=1)
    significance = hp.significance(model, workers=1)
    values = [
        strength(limit.observed),
        *sorted(map(strength, limit.expected)),
        *sorted(map(strength, (interval.lower, interval.upper))),
        significance.observed,
    ]
    return np.array(values), (limit.method, interval.method, significance.method)


@cache
def plain(build, seed):
    return numbers(build(seed))


CHANGES = {
    "renamed": {"names": ("z", "y", "c", "b", "a")},
    "reordered": {"reverse": True},
    "background rescaled": {"unit": 1e-3},
    "signal rescaled": {"signal_unit": 1e4},
    "start moved": {"start": 1.5},
    "channel split": {"split": True},
    **{f"mapped to {name}": {"mapped": name} for name in MAPS},
}


def changed(build, seed, change):
    options = CHANGES[change]

    def strength(value):
        if "mapped" not in options:
            return value * options.get("signal_unit", 1.0)
        term = hp.Model([hp.Term("strength", MAPS[options["mapped"]][0](hp.Parameter("p", 1.0)))])
        return hp.nll(term, {"p": value})

    return numbers(build(seed, **options), strength)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("build", "seed"), [(templates, 0), (templates, 1), (templates, 2), (shapes, 0)])
def test_asymptotic_results(build, seed, change):
    (expected, methods), (found, used) = plain(build, seed), changed(build, seed, change)
    assert used == methods
    assert found == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("change", ["renamed", "signal rescaled", "start moved", "channel split", "mapped to a square"])
def test_results_from_toys(change):
    """The toys differ, so these agree within their MC errors, and the band's steps."""
    (expected, methods), (found, used) = plain(few_events, 0), changed(few_events, 0, change)
    assert used == methods
    assert methods[0] == "toys"
    assert found == pytest.approx(expected, rel=0.12)
