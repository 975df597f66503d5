"""The combinations of envelopes' functions that matter to a marginal, with their weights and profiles."""

import math
from collections.abc import Mapping
from itertools import product

import numpy as np
import scipy

from hepprof.arrays import Floats, Indices
from hepprof.errors import ModelError, check_choice
from hepprof.inference.marginal.curve import REPLICAS
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.many import fit_many
from hepprof.model.checks import dict_of, finite
from hepprof.model.model import Model

Weights = Mapping[str, Mapping[str, float]]
_FIRST_DRAWS, _MOST_DRAWS = 64, 1024
_NEGLIGIBLE = 1e-4  # beside the heaviest combination
_ROUGH = 0.02  # the estimated fall in -ln L at which a fit ends, and takes that fall on trust
_IMPOSSIBLE = 50.0  # a rise of -ln L that stands for an infinite one


class Combinations:
    """All combinations of the free choices or, if there are too many, a random sample that can grow.

    Row i of `chosen` has the position of each envelope's function. Row i of `heights` has its prior weight times its
    penalised maximum likelihood, then replicas of that, which scatter as the sample does.
    """

    def __init__(self, model: Model, fitter: Fitter, weights: Weights | None, seed: int) -> None:
        self._fitter, self._best, self._random = fitter, fitter.minimize(), np.random.default_rng([seed, 3])
        likelihood, priors = fitter.likelihood, _priors(model, weights)
        rises = dict(zip(likelihood.choices(self._best.x), self._best.by_function() - self._best.nll, strict=True))
        self.options = {n: model.choices[n].options for n in rises if not fitter.held[likelihood.position[n]]}
        self._positions = [likelihood.position[name] for name in self.options]
        self._priors = [priors[name] for name in self.options]
        self._chances = [priors[n] * np.exp(-rises[n][: len(own)].clip(max=20.0)) for n, own in self.options.items()]
        self._drawn: Indices = np.zeros((0, len(self.options)), np.intp)
        self._count = math.prod(map(len, self._priors))
        self.extend()

    @property
    def can_extend(self) -> bool:
        return 0 < len(self._drawn) < _MOST_DRAWS

    def extend(self) -> None:
        """Takes four times as many draws, or every combination if those are fewer."""
        wanted, random = max(4 * len(self._drawn), _FIRST_DRAWS), self._random
        if self._count <= wanted:
            chosen = np.array(list(product(*(range(len(prior)) for prior in self._priors))), np.intp)
            self._drawn, shares = self._drawn[:0], np.ones((len(chosen), 1 + REPLICAS))
        else:
            more = [random.choice(len(p), wanted - len(self._drawn), p=p / p.sum()) for p in self._chances]
            self._drawn = np.vstack([self._drawn, np.transpose(more)])
            chosen, counts = np.unique(self._drawn, axis=0, return_counts=True)
            shares = np.column_stack([counts, random.gamma(counts[:, None], size=(len(counts), REPLICAS))])
            shares /= _products(self._chances, chosen)[:, None]
        starts = np.tile(self._best.x, (len(chosen), 1))  # which has every function at its own lowest minimum
        starts[:, self._positions] = chosen
        x, nll = self._fit(starts, [])
        heights = shares * (_products(self._priors, chosen) * np.exp(self._best.nll - nll))[:, None]
        kept = heights[:, 0] > _NEGLIGIBLE * heights[:, 0].max()
        self.chosen, self.heights, self.x, self._nll = chosen[kept], heights[kept], x[kept], nll[kept]

    def named(self, row: int) -> dict[str, str]:
        return {name: own[i] for (name, own), i in zip(self.options.items(), self.chosen[row], strict=True)}

    def profiles(self, index: int, nodes: Floats, values: Floats) -> Floats:
        """The profile likelihood ratio by (value, combination), interpolated between fits at the nodes."""
        count, middle = len(self.x), int(abs(nodes - self._best.x[index]).argmin())
        outwards = np.r_[middle : len(nodes), middle - 1 : -1 : -1] if middle else np.arange(len(nodes))
        starts = np.tile(self.x, (len(nodes), 1))
        starts[:, index] = nodes[outwards].repeat(count)
        after = np.where((outwards == middle - 1).repeat(count), -1, np.arange(len(starts)) - count).clip(-1)
        rises = self._fit(starts, [index], after)[1].reshape(len(nodes), count)[outwards.argsort()] - self._nll
        return np.exp(-scipy.interpolate.Akima1DInterpolator(nodes, rises.clip(max=_IMPOSSIBLE))(values))

    def _fit(self, starts: Floats, also_held: list[int], after: Indices | None = None) -> tuple[Floats, Floats]:
        fitter, held = self._fitter, self._fitter.held.copy()
        held[also_held] = True
        bounds = fitter.lower, fitter.upper
        fits = fit_many(fitter.likelihood, starts, held, *bounds, after=after, tolerance=_ROUGH, guide=self._best)
        return fits.x, fits.nll - np.where(fits.converged, fits.edm, 0.0)


def _products(factors: list[Floats], chosen: Indices) -> Floats:
    return math.prod((own[i] for own, i in zip(factors, chosen.T, strict=True)), start=np.ones(len(chosen)))


def _priors(model: Model, weights: Weights | None) -> dict[str, Floats]:
    priors = {name: np.ones(len(choice.options)) for name, choice in model.choices.items()}
    for name, given in dict_of(weights, "weights").items():
        check_choice("envelope", name, priors)
        for function, weight in dict_of(given, f"the weights of envelope {name!r}").items():
            priors[name][model.choices[name].position(function)] = finite(weight, f"the weight of {function!r}")
        if priors[name].min() < 0 or not priors[name].any():
            raise ModelError(f"the weights of envelope {name!r} cannot be negative, or all 0")
    return priors
