"""The kinds of model. Each function draws one at random, and its docstring is its row's label.

The expectations are written out by hand. hepprof appears only where an outcome becomes the model that a user would
write. Signals are normalised to about one standard deviation at `mu` = 1.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

import hepprof as hp
from calibration.experiments import Experiment, Floats

Random = np.random.Generator
FREE, STRENGTH = hp.Parameter("mu", 1.0), hp.Parameter("mu", 1.0, bounds=(0, None))


def _log_uniform(random: Random, low: float, high: float, size: int = 1) -> Floats:
    return np.exp(random.uniform(np.log(low), np.log(high), size))


def _measured(name: str, centre: float) -> hp.Parameter:
    return hp.Parameter(name, 0.0, constraint=hp.constraints.Gaussian(float(centre), 1.0))


def _templates(counts: Floats, *samples: hp.Sample) -> hp.Model:
    return hp.Model([hp.TemplateChannel("sr", counts, samples)], poi="mu")


def _signal_for(background: Floats, random: Random) -> Floats:
    shape = random.uniform(0.1, 1, len(background))
    return np.asarray(shape * np.sqrt(1 + background) / np.linalg.norm(shape))


def one_count(random: Random) -> Experiment:
    """One bin, 0.1 to 10 known background events"""
    b = _log_uniform(random, 0.1, 10)
    s = _signal_for(b, random)
    return Experiment(
        np.zeros(1),
        lambda x: x[0] * s + b,
        lambda n, _: _templates(n, hp.Sample("s", s, scale=STRENGTH), hp.Sample("b", b)),
    )


def _with_systematic(b: Floats, kappa: float, random: Random) -> Experiment:
    s = _signal_for(b, random)

    def model(n: Floats, measured: Floats) -> hp.Model:
        scale = kappa ** _measured("norm", measured[0])
        return _templates(n, hp.Sample("s", s, scale=STRENGTH), hp.Sample("b", b, scale=scale))

    return Experiment(np.zeros(2), lambda x: x[0] * s + b * kappa ** x[1], model, lambda x: x[1:], largest=50)


def few_events(random: Random) -> Experiment:
    """1 to 3 bins of 0.3 to 8 events, known to 10 to 40%"""
    return _with_systematic(_log_uniform(random, 0.3, 8, int(random.integers(1, 4))), random.uniform(1.1, 1.4), random)


def tens_of_events(random: Random) -> Experiment:
    """1 to 3 bins of 10 to 60 events, known to 3 to 20%"""
    return _with_systematic(_log_uniform(random, 10, 60, int(random.integers(1, 4))), random.uniform(1.03, 1.2), random)


def control_region(random: Random) -> Experiment:
    """2 to 40 background events, from a control region with 1 to 10"""
    b, off = _log_uniform(random, 2, 40), _log_uniform(random, 1, 10)
    s, k = np.sqrt(b + b**2 / off), hp.Parameter("k", 1.0, bounds=(0, None))

    def model(n: Floats, _: Floats) -> hp.Model:
        on = hp.TemplateChannel("sr", n[:1], [hp.Sample("s", s, scale=STRENGTH), hp.Sample("b", b, scale=k)])
        return hp.Model([on, hp.TemplateChannel("cr", n[1:], [hp.Sample("b", off, scale=k)])], poi="mu")

    return Experiment(np.r_[0.0, 1], lambda x: np.r_[x[0] * s + x[1] * b, x[1] * off], model, largest=50, positive=[1])


def many_events(random: Random) -> Experiment:
    """3 to 6 bins of 100 to 10,000 events, with shape and rate systematics"""
    b = _log_uniform(random, 100, 1e4, int(random.integers(3, 7)))
    s, tilt = _signal_for(b, random), b * random.normal(0, 0.05, len(b))
    rate, efficiency = random.uniform(1.02, 1.2, 2)

    def model(n: Floats, measured: Floats) -> hp.Model:
        shape = hp.HistoSys(_measured("shape", measured[2]), up=b + tilt, down=b - tilt)
        signal = hp.Sample("s", s, scale=FREE * efficiency ** _measured("efficiency", measured[0]))
        return _templates(
            n, signal, hp.Sample("b", b, scale=rate ** _measured("rate", measured[1]), systematics=[shape])
        )

    return Experiment(
        np.zeros(4),
        lambda x: x[0] * s * efficiency ** x[1] + rate ** x[2] * (b + x[3] * tilt),
        model,
        lambda x: x[1:],
        largest=50,
    )


def bounds(random: Random) -> Experiment:
    """Many events; the signal and a similar background are both near a bound of 0"""
    b = _log_uniform(random, 100, 1000, 3)
    s = _signal_for(b, random)
    similar, k = s * random.uniform(0.3, 1.7, 3), hp.Parameter("k", 1.0, bounds=(0, None))

    def model(n: Floats, _: Floats) -> hp.Model:
        samples = hp.Sample("s", s, scale=STRENGTH), hp.Sample("similar", similar, scale=k), hp.Sample("b", b)
        return _templates(n, *samples)

    null = np.r_[0, random.uniform(0, 2)]
    return Experiment(null, lambda x: x[0] * s + x[1] * similar + b, model, largest=50, positive=[1])


def deficit(random: Random) -> Experiment:
    """A signal that removes a fraction of 5 to 60 events"""
    b, lost = _log_uniform(random, 5, 60), hp.Parameter("mu", 0.5, bounds=(0, 1))
    return Experiment(
        np.zeros(1), lambda x: (1 - x[0]) * b, lambda n, _: _templates(n, hp.Sample("b", b, scale=1 - lost)), largest=1
    )


def interference(random: Random) -> Experiment:
    """μ S + √μ I + B with destructive interference"""
    b = _log_uniform(random, 200, 4000, 4)
    s = _signal_for(b, random)
    cross = -s * random.uniform(1.2, 2.4, 4)

    def model(n: Floats, _: Floats) -> hp.Model:
        signal = hp.Sample("s", s, scale=STRENGTH), hp.Sample("i", cross, scale=hp.sqrt(STRENGTH))
        return _templates(n, *signal, hp.Sample("b", b))

    return Experiment(np.zeros(1), lambda x: x[0] * s + np.sqrt(x[0]) * cross + b, model, largest=50)


def few_mc_events(random: Random) -> Experiment:
    """3 bins of 5 to 100 events, each predicted by 2 to 12 MC events"""
    simulated = _log_uniform(random, 2, 12, 3)
    weight = random.uniform(2.5, 8)
    s = _signal_for(weight * (1 + weight) * simulated, random)

    def model(n: Floats, _: Floats) -> hp.Model:
        background = hp.Sample("b", weight * n[3:], variances=weight**2 * n[3:])
        return _templates(n[:3], hp.Sample("s", s, scale=STRENGTH), background)

    return Experiment(
        np.r_[0, simulated], lambda x: np.r_[x[0] * s + weight * x[1:], x[1:]], model, largest=50, positive=[1, 2, 3]
    )


def _peak(edges: Floats, mass: float, width: float) -> Floats:
    shares = np.diff(stats.norm.cdf(edges, mass, width))
    return np.asarray(shares / shares.sum())


def envelope(random: Random) -> Experiment:
    """A peak on 1,000 to 10,000 events, under an envelope of three functions"""
    m, edges = hp.Observable("m", 100, 180), np.linspace(100, 180, 21)
    events, mass, width = _log_uniform(random, 1e3, 1e4)[0], random.uniform(115, 150), random.uniform(2, 6)
    s, is_power_law = np.sqrt(events * width / 15), random.random() < 0.5

    def counts(x: Floats) -> Floats:
        shares = np.diff(edges ** (1 - 4 * x[2]) if is_power_law else np.exp(-0.03 * x[2] * edges))
        return np.asarray(x[0] * s * _peak(edges, mass, width) + x[1] * events * shares / shares.sum())

    functions = {
        "exponential": hp.shapes.Exponential(m, hp.Parameter("slope", -0.03)),
        "power_law": hp.shapes.PowerLaw(m, hp.Parameter("power", -4.0)),
        "cubic": hp.shapes.Chebyshev(m, [hp.Parameter(f"c{i}", start) for i, start in enumerate([-1.0, 0.3, -0.05])]),
    }
    components = [
        hp.Component("s", hp.shapes.Gaussian(m, mass, width), s * FREE),
        hp.Component("b", hp.Envelope("family", functions), hp.Parameter("events", events)),
    ]
    return Experiment(
        np.r_[0.0, 1, 1], counts, lambda n, _: hp.Model([hp.BinnedChannel("c", n, components)], poi="mu"), largest=50
    )


def _unbinned(random: Random, events: float, weights: Floats) -> Experiment:
    """A peak on a flat background. Events sit at the centres of 40 cells, in equal shares for each of the weights."""
    m, edges, width = hp.Observable("m", 0, 10), np.linspace(0, 10, 41), random.uniform(0.6, 1.2)
    centres, s = (edges[1:] + edges[:-1]) / 2, np.sqrt(1 + events * width / 3)
    components = [
        hp.Component("s", hp.shapes.Gaussian(m, 5, width), s * STRENGTH),
        hp.Component("b", hp.shapes.Uniform(m), hp.Parameter("events", events, bounds=(0, None))),
    ]

    def model(n: Floats, _: Floats) -> Any:
        rows = np.repeat(np.arange(len(n)), n.astype(int))
        channel = hp.UnbinnedChannel("c", centres[rows % 40], components, weights=weights[rows // 40])
        return hp.Model([channel], poi="mu")

    def counts(x: Floats) -> Floats:
        return np.tile(x[0] * s * _peak(edges, 5, width) + x[1] * events / 40, len(weights)) / weights.sum()

    return Experiment(np.r_[0.0, 1], counts, model, largest=50, positive=[1])


def unbinned(random: Random) -> Experiment:
    """An unbinned peak on 5 to 50 events"""
    return _unbinned(random, _log_uniform(random, 5, 50)[0], np.ones(1))


def few_weighted_events(random: Random) -> Experiment:
    """The same, with weights that differ by a factor of 1.5 to 4"""
    return _unbinned(random, _log_uniform(random, 5, 50)[0], np.array([0.6, 0.6 * random.uniform(1.5, 4)]))


def many_weighted_events(random: Random) -> Experiment:
    """A peak on 500 to 2,000 events, with weights that differ by a factor of 2 to 10"""
    return _unbinned(random, _log_uniform(random, 500, 2000)[0], np.array([0.5, 0.5 * random.uniform(2, 10)]))


def tags(random: Random) -> Experiment:
    """An oscillating asymmetry in 100 to 1,000 tagged decays"""
    t, q, edges = hp.Observable("t", 0, 8), hp.Category("q", [-1, 1]), np.linspace(0, 8, 81)
    times, signs = np.tile((edges[1:] + edges[:-1]) / 2, 2), np.repeat([-1.0, 1.0], 80)
    events, frequency, dilution = _log_uniform(random, 100, 1000)[0], random.uniform(0.5, 1.5), random.uniform(0.6, 0.9)
    mu = hp.Parameter("mu", 0.3, bounds=(0, 1))
    decay = hp.shapes.Formula(
        [t, q], hp.exp(-t / hp.Parameter("tau", 1.5)) * (1 + dilution * mu * q * hp.sin(frequency * t))
    )
    components = [hp.Component("s", decay, hp.Parameter("events", events))]

    def counts(x: Floats) -> Floats:
        rate = np.exp(-times / (1.5 * x[2])) * (1 + dilution * x[0] * signs * np.sin(frequency * times))
        return np.asarray(x[1] * events * rate / rate.sum())

    def model(n: Floats, _: Floats) -> hp.Model:
        columns = {"t": times.repeat(n.astype(int)), "q": signs.repeat(n.astype(int))}
        return hp.Model([hp.UnbinnedChannel("c", columns, components)], poi="mu")

    return Experiment(np.r_[0.0, 1, 1], counts, model, largest=1, positive=[1, 2])


def convolution(random: Random) -> Experiment:
    """A Breit-Wigner convolved with a resolution known to 10%, on 500 to 5,000 events"""
    m, edges, events = hp.Observable("m", 0, 10), np.linspace(0, 10, 21), _log_uniform(random, 500, 5000)[0]
    width, sigma, fine = random.uniform(0.1, 0.4), random.uniform(0.3, 0.6), np.linspace(0.025, 9.975, 200)
    s = np.sqrt(events / 4)

    def counts(x: Floats) -> Floats:
        peak = special.voigt_profile(fine - 5, sigma * 1.1 ** x[2], width / 2).reshape(20, -1).sum(axis=1)
        return np.asarray(x[0] * s * peak / peak.sum() + x[1] * events / 20)

    def model(n: Floats, measured: Floats) -> hp.Model:
        resolution = hp.shapes.Gaussian(m, 0, sigma * 1.1 ** _measured("resolution", measured[0]))
        components = [
            hp.Component("s", hp.shapes.Convolution(hp.shapes.BreitWigner(m, 5, width), resolution), s * FREE),
            hp.Component("b", hp.shapes.Uniform(m), hp.Parameter("events", events)),
        ]
        return hp.Model([hp.BinnedChannel("c", (n, edges), components)], poi="mu")

    return Experiment(np.r_[0.0, 1, 0], counts, model, lambda x: x[2:], largest=50)


def efficiency(random: Random) -> Experiment:
    """An inefficiency, from 3 samples of 10 to 200 events that also lose a known 2 to 10%"""
    totals, lost, slopes = _log_uniform(random, 10, 200, 3), random.uniform(0.02, 0.1), np.array([0.3, 0.6, 0.9])
    x, mu = hp.Observable("x", 0, 1), hp.Parameter("mu", 0.2, bounds=(0, 1))

    def counts(p: Floats) -> Floats:
        passing = (1 - lost) * (1 - p[0] * slopes)
        return np.r_[totals * passing, totals * (1 - passing)]

    def model(n: Floats, _: Floats) -> hp.Model:
        channel = hp.EfficiencyChannel("c", n[:3], (1 - lost) * (1 - mu * x), total=n[:3] + n[3:], at=slopes)
        return hp.Model([channel], poi="mu")

    return Experiment(np.zeros(1), counts, model, largest=1)


def several_signals(random: Random) -> Experiment:
    """Three signals that migrate between 4 bins of 30 to 1,000 events, with a curvature penalty"""
    b, response = _log_uniform(random, 30, 1000, 4), np.eye(3, 4) + np.eye(3, 4, 1) * random.uniform(0.2, 0.6, (3, 1))
    response, strengths = response * np.sqrt(b), [FREE, hp.Parameter("second", 1.0), hp.Parameter("third", 1.0)]
    samples = [hp.Sample(f"s{i}", response[i], scale=strength) for i, strength in enumerate(strengths)]
    penalty = hp.Penalty("curvature", 0.005 * (strengths[0] - 2 * strengths[1] + strengths[2]) ** 2)

    def model(n: Floats, _: Floats) -> hp.Model:
        return hp.Model([hp.TemplateChannel("sr", n, [*samples, hp.Sample("b", b)]), penalty], poi=strengths)

    return Experiment(np.r_[0.0, 1, 1], lambda x: x @ response + b, model, largest=50)


# With the number of outcomes in a batch: many where they repeat or are quick, and few where each one needs toys.
KINDS: dict[Callable[[Random], Experiment], int] = {
    one_count: 1024,
    few_events: 32,
    tens_of_events: 64,
    control_region: 32,
    many_events: 128,
    bounds: 64,
    deficit: 1024,
    interference: 16,
    few_mc_events: 64,
    envelope: 64,
    unbinned: 32,
    few_weighted_events: 16,
    many_weighted_events: 64,
    tags: 32,
    convolution: 32,
    efficiency: 32,
    several_signals: 64,
}
