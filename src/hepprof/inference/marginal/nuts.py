"""The marginal from nutpie's No-U-Turn sampler, for posteriors on which importance sampling fails."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

from hepprof.arrays import Floats
from hepprof.errors import FitError
from hepprof.inference.marginal.curve import Curve, NotConverged, resampling
from hepprof.likelihood.evaluation import GRADIENT
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.covariance import uncertainty
from hepprof.minimize.fitter import Fitter

_CHAINS = 4
_FIRST_DRAWS, _MOST_DRAWS = 1000, 16_000
_BATCHES = 10  # per chain, each long enough to count as independent
_BINS = 200


class _Unbounded:
    """The posterior over coordinates that have no bounds and roughly unit covariance."""

    def __init__(self, fitter: Fitter, posterior: Likelihood) -> None:
        best = fitter.minimize()
        self.likelihood, self.x, self.free = posterior, best.x, np.flatnonzero(~fitter.held)
        self.lower, self.upper = fitter.lower[self.free], fitter.upper[self.free]
        covariance = uncertainty(best).covariance.of([self.likelihood.names[index] for index in self.free])
        missing = covariance.diagonal() <= 0  # at a bound
        guess = np.minimum((self.upper - self.lower) / 4, np.maximum(abs(best.x[self.free]), 1.0))
        covariance += np.diag(np.where(missing, guess**2, 1e-9 * covariance.diagonal()))
        self.barrier_width = np.minimum(np.sqrt(covariance.diagonal()), (self.upper - self.lower) / 4)
        self.root = np.linalg.cholesky(covariance)
        self.none_profiled = np.zeros(len(best.x) - self.likelihood.outer, dtype=bool)

    def point(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        """The parameters, which follow a straight line that curves smoothly into each bound; and their first two
        derivatives along it."""
        line, barrier_width = self.x[self.free] + self.root @ z, self.barrier_width
        below, above = (self.lower - line) / barrier_width, (line - self.upper) / barrier_width
        x = self.x.copy()
        x[self.free] = line + barrier_width * (np.logaddexp(0, below) - np.logaddexp(0, above))
        low, high = expit(below), expit(above)
        return x, (1 - low - high).clip(1e-300), (low * (1 - low) - high * (1 - high)) / barrier_width

    def log_density(self, z: Floats) -> tuple[float, Floats]:
        x, slope, second = self.point(z)
        point = self.likelihood.evaluate(x, GRADIENT, self.none_profiled)
        return float(np.log(slope).sum() - point.value), (
            second / slope - point.gradient[self.free] * slope
        ) @ self.root


def nuts_curve(fitter: Fitter, posterior: Likelihood, index: int, cl: float, precision: float, seed: int) -> Curve:
    """Samples `posterior` around the fitter's minimum, with ever longer chains until they agree and are precise."""
    target, draws, acceptance = _Unbounded(fitter, posterior), _FIRST_DRAWS, 0.9
    while True:
        samples, diverged = _draw(target, index, draws, acceptance, seed)
        if diverged > 0.01 and acceptance < 0.99:
            acceptance = 0.99  # shorter steps
            continue
        curve = _histogram(samples, fitter.lower[index], fitter.upper[index], seed)
        halves = samples.reshape(2 * _CHAINS, -1)
        disagreement = math.sqrt(1 + halves.mean(axis=1).var(ddof=1) / halves.var(axis=1, ddof=1).mean())
        error = curve.relative_error(cl)
        if diverged > 0.01 or (draws >= _MOST_DRAWS and disagreement > 1.01):
            raise NotConverged(
                f"NUTS did not converge: R-hat is {disagreement:.3f}, and {diverged:.1%} of steps diverged"
            )
        if disagreement <= 1.01 and (error <= precision or draws >= _MOST_DRAWS):
            return curve
        draws = min(
            _BATCHES * 2 * math.ceil(draws * max(2, 1.2 * (error / precision) ** 2) / (2 * _BATCHES)), _MOST_DRAWS
        )


def _draw(target: _Unbounded, index: int, draws: int, acceptance: float, seed: int) -> tuple[Floats, float]:
    """The parameter's values by (chain, draw), and the share of draws that diverged."""

    def expand(*_: Any) -> Callable[[Floats], dict[str, Floats]]:
        return lambda z: {"value": target.point(z)[0][index : index + 1]}

    def start(chain_seed: int) -> Floats:
        return 0.3 * np.random.default_rng(chain_seed).standard_normal(len(target.free))

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # its dependencies announce changes to themselves
        try:
            import nutpie
            from nutpie.compiled_pyfunc import from_pyfunc
        except ImportError:
            raise FitError("NUTS needs the package nutpie, which the extra 'nuts' installs") from None
        compiled = from_pyfunc(
            len(target.free), lambda: target.log_density, expand, [np.dtype(float)], [(1,)], ["value"],
            make_initial_point_fn=start,
        )  # fmt: skip
        trace: Any = nutpie.sample(
            compiled, draws=draws, tune=400, chains=_CHAINS, cores=1, seed=seed, target_accept=acceptance,
            progress_bar=False, save_warmup=False,
        )  # fmt: skip
    return np.asarray(trace.posterior["value"])[..., 0], float(np.asarray(trace.sample_stats["diverging"]).mean())


def _histogram(samples: Floats, lower: float, upper: float, seed: int) -> Curve:
    """As steps of equal probability, with replicas from resampled batches of draws."""
    edges = np.unique(np.quantile(samples, np.sin(np.linspace(0, math.pi / 2, _BINS + 1)) ** 2))
    edges[0] = lower if edges[0] - lower < edges[10] - edges[0] else edges[0]
    edges[-1] = upper if upper - edges[-1] < edges[-1] - edges[-11] else edges[-1]
    batches = samples.reshape(_CHAINS * _BATCHES, -1)
    counts = np.array([np.histogram(batch, edges)[0] for batch in batches]).T
    densities = counts @ resampling(len(batches), seed) / np.diff(edges)[:, None]
    effective = samples.size * samples.var() / (batches.shape[1] * batches.mean(axis=1).var(ddof=1))
    return Curve(np.repeat(edges, 2)[1:-1], np.repeat(densities, 2, axis=0), float(effective))
