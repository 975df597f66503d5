"""The marginal under envelopes: a sum over their functions.

Flat priors on different functions' parameters cannot be compared, so the volume does not decide between
functions. Each one's marginal curve is scaled to peak at its penalised maximum likelihood, times its prior weight.
"""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import product

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError, ZeroLikelihoodError, check_choice
from hepprof.inference.marginal.curve import REPLICAS, Curve
from hepprof.inference.marginal.priors import Pole
from hepprof.minimize.fitter import Fitter
from hepprof.model.checks import dict_of, finite
from hepprof.model.model import Model

Weights = Mapping[str, Mapping[str, float]]
Combination = dict[str, str]
_MOST_COMBINATIONS = 64
_NEGLIGIBLE = 1e-4  # beside the heaviest combination


def weighted_combinations(
    model: Model, fitter: Fitter, weights: Weights | None, seed: int
) -> tuple[list[Combination], Floats]:
    """The combinations of free choices that matter, and their weights by (combination, replica).

    If there are too many they are a random sample, and the replicas scatter accordingly.
    """
    likelihood, best = fitter.likelihood, fitter.minimize()
    priors = _priors(model, weights)
    free = [name for name in likelihood.choices(best.x) if not fitter.held[likelihood.position[name]]]
    positions, sizes = [likelihood.position[name] for name in free], [len(priors[name]) for name in free]
    random = np.random.default_rng([seed, 3])
    if sampled := math.prod(sizes) > _MOST_COMBINATIONS:
        chances, rises = [], dict(zip(likelihood.choices(best.x), best.by_function() - best.nll, strict=True))
        for name, size in zip(free, sizes, strict=True):
            chance = priors[name] * np.exp(-np.minimum(rises[name][:size], 20.0))
            chances.append(chance / chance.sum())
        draws = Counter(zip(*(random.choice(len(p), _MOST_COMBINATIONS, p=p).tolist() for p in chances), strict=True))
        shares = {key: n / math.prod(p[i] for p, i in zip(chances, key, strict=True)) for key, n in draws.items()}
    else:
        shares = dict.fromkeys(product(*map(range, sizes)), 1.0)
    heights = {}
    for key, share in shares.items():
        prior = math.prod(priors[name][option] for name, option in zip(free, key, strict=True))
        with suppress(ZeroLikelihoodError):
            nll = fitter.minimize(dict(zip(positions, map(float, key), strict=True)), [best.x]).nll
            heights[key] = share * prior * math.exp(best.nll - nll)
    kept = [key for key, height in heights.items() if height > _NEGLIGIBLE * max(heights.values())]
    table = np.tile([[heights[key]] for key in kept], 1 + REPLICAS)
    if sampled:
        table[:, 1:] *= np.array([random.gamma(draws[key], 1 / draws[key], REPLICAS) for key in kept])
    options = [model.choices[name].options for name in free]
    return [{name: names[i] for name, names, i in zip(free, options, key, strict=True)} for key in kept], table


def _priors(model: Model, weights: Weights | None) -> dict[str, Floats]:
    priors = {name: np.ones(len(choice.options)) for name, choice in model.choices.items()}
    for name, given in dict_of(weights, "weights").items():
        check_choice("envelope", name, priors)
        for function, weight in dict_of(given, f"the weights of envelope {name!r}").items():
            priors[name][model.choices[name].position(function)] = finite(weight, f"the weight of {function!r}")
        if priors[name].min() < 0 or not priors[name].any():
            raise ModelError(f"the weights of envelope {name!r} cannot be negative, or all 0")
    return priors


def mixed(curves: list[Curve], heights: Floats, name: str, pole: Pole | None) -> tuple[Curve, Floats]:
    """The sum of curves that peak at these heights, and the probability that each one holds.

    `pole` is that of the prior of the curves' parameter `name`.
    """
    values = np.unique(
        np.concatenate([curve.values[:: 1 + len(curves) // 2] for curve in curves] + [c.values[-1:] for c in curves])
    )
    total, masses = np.zeros((len(values), 1 + REPLICAS)), []
    for curve, height in zip(curves, heights, strict=True):
        peak = np.interp(curve.mode(), curve.values, curve.densities[:, 0]) / curve.densities[:, 0].sum()
        shapes = (curve.densities / curve.densities.sum(axis=0) / peak).T
        part = np.array([np.interp(values, curve.values, shape, left=0, right=0) for shape in shapes]).T * height
        total += part
        own = Curve(values, part[:, :1]).with_pole(name, pole)
        masses.append(np.trapezoid(own.densities[:, 0], own.values))
    effective = min((curve.effective_samples for curve in curves if curve.effective_samples > 0), default=math.nan)
    return Curve(values, total, effective).with_pole(name, pole), np.array(masses) / sum(masses)
