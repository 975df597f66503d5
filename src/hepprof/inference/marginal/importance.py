"""The integral over the nuisance parameters at one value of the parameter of interest, by importance sampling.

The proposal starts as the Gaussian at the mode. Most of its directions are *soft*: held by constraints. In
the few *stiff* ones, which the data hold, the density is a thin curved sheet, so each sample is moved onto it
by Newton steps. Those depend on the soft coordinates alone, and so keep volumes.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import chdtri, gammaln

from hepprof.arrays import Floats
from hepprof.inference.marginal.laplace import conditional_covariance
from hepprof.inference.marginal.posterior import Posterior
from hepprof.likelihood.evaluation import GRADIENT, VALUE
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.local.many import fit_many

_PAIRS = 25  # of opposite samples in a block, the unit of random streams and of the error estimate
_STIFF = 0.3  # a direction is stiff if its constraints give less than this share of its curvature
_ROUNDS, _TUNING_PAIRS, _PACE = 4, 30, 0.6
_SEPARATE = 4.0  # standard deviations between two modes that one Gaussian cannot cover
_NEGLIGIBLE_MODE = 6.0  # in -ln L
_SHEET_STEPS = 6
_GOOD_FIT = 0.5  # the scatter of ln (density / Gaussian) below which tuning has nothing to gain
_STRAIGHT = 0.1  # the mean squared distance of samples from the sheet below which they are not moved onto it
_CLOSE = 4.0  # the squared distance from the sheet at which one more step is trusted without a look


class Side(NamedTuple):
    """A half-space: where `sign * (x[parameter] - divide)` is positive."""

    parameter: int
    divide: float
    sign: float


@dataclass(frozen=True, eq=False)
class Proposal:
    """Coordinates `mean + root @ z` around the mode `x`, for the part of the space within all its `sides`.

    The first `stiff` components of z are the stiff ones. Samples are moved onto the sheet if it is `curved`.
    """

    x: Floats
    mean: Floats
    root: Floats
    stiff: int
    sides: tuple[Side, ...]
    curved: bool = True


def proposals(posterior: Posterior, minimum: Minimum) -> list[Proposal]:
    """The Gaussian at each well separated mode. Together they cover the space once."""
    errors = np.sqrt(conditional_covariance(posterior, minimum).variances())
    regions: list[tuple[Minimum, tuple[Side, ...]]] = []
    home: tuple[Side, ...] = ()
    for other in posterior.fitter.other_minima(minimum, _NEGLIGIBLE_MODE, thorough=True):
        if not all(side.sign * (other.x[side.parameter] - side.divide) > 0 for side in home):
            continue  # it lies in the region of a mode before it
        index = int(posterior.free[(abs(other.x - minimum.x)[posterior.free] / errors[posterior.free]).argmax()])
        here, there = minimum.x[index], other.x[index]
        if abs(there - here) > _SEPARATE * errors[index]:
            away = Side(index, (here + there) / 2, math.copysign(1.0, there - here))
            regions.append((other, (*home, away)))
            home = (*home, away._replace(sign=-away.sign))
    return [_at_mode(posterior, mode, sides) for mode, sides in [(minimum, home), *regions]]


def _at_mode(posterior: Posterior, minimum: Minimum, sides: tuple[Side, ...]) -> Proposal:
    free, likelihood = posterior.free, posterior.fitter.likelihood
    mean = posterior.coordinates(minimum.x[free])
    stretch = posterior.stretch(mean)
    covariance = conditional_covariance(posterior, minimum).of([likelihood.names[index] for index in free])
    root = np.linalg.cholesky(covariance / stretch / stretch[:, None])
    widths = np.full(len(minimum.x), math.inf)
    widths[likelihood.constraints.constrained] = likelihood.constraints.widths
    in_widths = root * (stretch / widths[free])[:, None]
    shares, directions = _rough_eigh(in_widths.T @ in_widths)
    stiff, wide = int(np.count_nonzero(shares < _STIFF)), shares > 1.01
    # Wider than its constraints, a direction is so only near the mode.
    root = root + (root @ directions[:, wide] * (shares[wide] ** -0.5 - 1)) @ directions[:, wide].T
    # Of the many bases of the stiff directions, take one that changes little between modes; reflections leave the
    # other coordinates nearly as they are.
    reference = np.random.default_rng(0).standard_normal((len(shares), stiff))
    left, _, right = np.linalg.svd(directions[:, :stiff].T @ reference)
    basis, lengths = np.linalg.qr(directions[:, :stiff] @ left @ right, mode="complete")
    basis[:, :stiff] *= np.sign(lengths.diagonal())
    root = root @ basis
    return Proposal(minimum.x, mean, root, stiff, sides)


def _rough_eigh(matrix: Floats) -> tuple[Floats, Floats]:
    """In single precision, which is twice as fast. The weights make up for any flaw of the proposal."""
    values, axes = scipy.linalg.eigh(matrix.astype(np.float32), driver="evd")
    return values.astype(np.float64), axes.astype(np.float64)


def tuned(posterior: Posterior, proposal: Proposal, seed: int, stage: int) -> Proposal:
    """Moves and reshapes the Gaussian until, averaged over it, the density has no slope and unit curvature.

    Each later `stage` goes on from the one before, with twice the samples.
    """
    size, stiff = len(proposal.mean), proposal.stiff
    random = np.random.default_rng([seed, 0, stage])
    proposal = replace(proposal, curved=True)
    for _ in range(_ROUNDS if stiff < size else 0):
        z: Floats = random.standard_normal((_TUNING_PAIRS * 2**stage, size))
        z = np.stack([z, -z], axis=1).reshape(-1, size)
        shift = _shift_onto_sheet(posterior, proposal, z)
        heights, slopes = _evaluated(posterior, proposal, z + shift, GRADIENT)
        misfit = heights - (z**2).sum(axis=1) / 2
        kept = np.isfinite(misfit)
        if kept.sum() < 16:
            break
        if kept.all() and misfit.std() < _GOOD_FIT:
            return replace(proposal, curved=bool((shift**2).sum(axis=1).mean() > _STRAIGHT))
        kept &= misfit < np.median(misfit[kept]) + 15  # those that missed the sheet would drown the rest
        excess: Floats = (slopes - z)[kept]
        z, shift = z[kept], shift[kept, :stiff]
        # Next to a bound the slope has no variance to speak of, so each parameter's is cut at its bulk.
        inverse = np.asarray(np.linalg.inv(proposal.root), dtype=np.float64)
        excess[:, :stiff] = 0.0
        by_parameter = excess @ inverse
        limits = 6 * np.quantile(abs(by_parameter), 0.8, axis=0)
        excess = by_parameter.clip(-limits, limits) @ proposal.root
        excess[:, :stiff] = (slopes[kept] - z)[:, :stiff]
        mean_slope = excess.mean(axis=0)
        values, axes = _rough_eigh(
            np.eye(size) + _PACE * _excess_curvature(proposal, inverse, z - z.mean(axis=0), excess - mean_slope)
        )
        reshape = axes / np.sqrt(values.clip(0.6, 3.0)) @ axes.T
        move = -_PACE * (reshape @ reshape @ mean_slope).clip(-1, 1)
        move[:stiff] = shift.mean(axis=0)  # the sheet's offset leaves less to the Newton steps
        proposal = replace(proposal, mean=proposal.mean + proposal.root @ move, root=proposal.root @ reshape)
    return proposal


def _excess_curvature(proposal: Proposal, inverse: Floats, z: Floats, excess: Floats) -> Floats:
    """The mean curvature beyond the Gaussian's own, from how the `excess` slope follows z."""
    stiff, root = proposal.stiff, proposal.root[:, proposal.stiff :]
    # Most of it is each parameter's own, and that much can be told from few samples.
    steps = z[:, stiff:] @ root.T
    own = (excess[:, stiff:] @ inverse[stiff:] * steps).sum(axis=0) / (steps**2).sum(axis=0).clip(1e-300)
    own *= (root**2).sum(axis=1) > 0.5 * (proposal.root**2).sum(axis=1)
    curvature = np.zeros((z.shape[1], z.shape[1]))
    curvature[stiff:, stiff:] = root.T * own @ root
    rest, middle = excess - z @ curvature, len(z) // 4 * 2
    for block in (slice(0, stiff), slice(stiff, None)):
        # Of the rest, keep the share on which the two halves of the samples agree.
        first, second = (rest[half, block].T @ z[half, block] / middle for half in (slice(middle), slice(middle, None)))
        first, second = first + first.T, second + second.T
        mean = (first + second) / 2
        curvature[block, block] += mean / 2 * max((first * second).sum(), 0.0) / max((mean**2).sum(), 1e-300)
    return curvature


def log_weights(posterior: Posterior, proposal: Proposal, seed: int, blocks: range) -> Floats:
    """ln (density / proposal), one row per block. Every value of the parameter of interest gets the same
    random numbers, so that most of the noise cancels in the shape of the curve."""
    rows = []
    for block in blocks:
        z, log_proposal = _drawn(posterior, proposal, np.random.default_rng([seed, 1, block]))
        heights = _evaluated(posterior, proposal, z + _shift_onto_sheet(posterior, proposal, z), VALUE)[0]
        rows.append(-heights - log_proposal)
    weights: Floats = np.array(rows) + float(np.linalg.slogdet(proposal.root)[1])
    return weights


def _drawn(posterior: Posterior, proposal: Proposal, random: np.random.Generator) -> tuple[Floats, Floats]:
    """One block of z, and ln of its density, in units of the peak of a unit Gaussian."""
    size, stiff, roaming = len(proposal.mean), proposal.stiff, posterior.roaming
    # Heavy tails where no constraint bounds the density; in many dimensions they would cost too much.
    dof = float(max(stiff, 1)) if len(roaming) else max(5.0, 3.0 * stiff)
    z: Floats = random.standard_normal((_PAIRS, size))
    z[:, stiff:] = z[:, stiff:][:, ::-1].copy()  # from the end, so that another `stiff` changes few
    z[:, :stiff] *= np.sqrt(dof / chdtri(dof, (np.arange(_PAIRS) + random.random(_PAIRS)) / _PAIRS))[:, None]
    z = np.vstack([z, -z])

    def around_mode(z: Floats) -> Floats:
        peak = gammaln((dof + stiff) / 2) - gammaln(dof / 2) - stiff / 2 * math.log(dof / 2)
        tails = (dof + stiff) / 2 * np.log1p((z[:, :stiff] ** 2).sum(axis=1) / dof)
        return np.asarray(peak - tails - (z[:, stiff:] ** 2).sum(axis=1) / 2)

    if not len(roaming):
        return z, around_mode(z)

    # As many samples again have their roaming angles spread evenly, and the other coordinates from the Gaussian.
    def angles(z: Floats) -> Floats:
        return proposal.mean[roaming] + z @ proposal.root[roaming].T

    moves = np.linalg.solve(proposal.root, np.eye(size)[:, roaming])  # each changes one angle alone, by 1
    strata = random.permuted(np.tile(np.arange(len(z)), (len(roaming), 1)), axis=1).T
    wanted, spread = math.pi * (strata + random.random(strata.shape)) / len(z), random.standard_normal(z.shape)
    z = np.vstack([z, spread + (wanted - angles(spread)) @ moves.T])
    axes, lengths = np.linalg.qr(moves)
    others = ((z - z @ axes @ axes.T) ** 2).sum(axis=1) / 2
    even = np.log(math.sqrt(2 / math.pi) / abs(lengths.diagonal())).sum() - others
    inside = (abs(angles(z) - math.pi / 2) <= math.pi / 2).all(axis=1)
    return z, np.logaddexp(around_mode(z), np.where(inside, even, -math.inf)) - math.log(2)


def _shift_onto_sheet(posterior: Posterior, proposal: Proposal, z: Floats) -> Floats:
    """For each row, a step in the stiff coordinates to the density's peak at the row's soft ones."""
    stiff, place = proposal.stiff, z.copy()
    if not (proposal.curved and 0 < stiff < z.shape[1]):
        return np.zeros(z.shape)
    place[:, :stiff] = 0.0
    heights, slopes = _evaluated(posterior, proposal, place, GRADIENT, stiff)
    slopes, pace = np.nan_to_num(slopes), np.ones((len(z), 1))
    for _ in range(_SHEET_STEPS):
        if not len(far := np.flatnonzero((slopes**2).sum(axis=1) > _CLOSE + stiff)):
            break
        trial, step = place[far], -pace[far] * slopes[far]
        trial[:, :stiff] += step
        new_heights, new_slopes = _evaluated(posterior, proposal, trial, GRADIENT, stiff)
        lower = new_heights < heights[far]
        curvature = (step * (new_slopes - slopes[far])).sum(axis=1) / (step**2).sum(axis=1)
        pace[far, 0] = np.where(lower, 1 / curvature.clip(0.3), pace[far, 0] / 3)
        moved = far[lower]
        place[moved], heights[moved], slopes[moved] = trial[lower], new_heights[lower], new_slopes[lower]
    place[:, :stiff] -= pace * slopes
    place[:, stiff:] = 0.0
    return place


def _evaluated(
    posterior: Posterior, proposal: Proposal, z: Floats, order: int, components: int | None = None
) -> tuple[Floats, Floats]:
    """-ln density at each row of z, and its gradient by z's first components; infinite and NaN outside the
    proposal's region."""
    fitter, free = posterior.fitter, posterior.free
    y = proposal.mean + z @ proposal.root.T
    points = np.tile(proposal.x, (len(z), 1))
    points[:, free] = values = posterior.values(y)
    inside = ((values >= fitter.lower[free]) & (values <= fitter.upper[free])).all(axis=1)
    for side in proposal.sides:
        inside &= side.sign * (points[:, side.parameter] - side.divide) > 0
    heights, slopes = np.full(len(z), math.inf), np.full(points.shape, math.nan)
    if inside.any():  # with everything held, each row is one pass
        held = np.ones(len(proposal.x), dtype=bool)
        found = fit_many(fitter.likelihood, points[inside], held, fitter.lower, fitter.upper)
        heights[inside], slopes[inside] = found.nll, np.where(found.nll[:, None] < math.inf, found.gradient, math.nan)
    if order == VALUE:  # the gradients only shape the proposal, and do without the poles
        possible = heights < math.inf
        heights[possible] -= posterior.log_pole_ratio(points[possible])
        return heights, slopes
    return heights, (slopes[:, free] * posterior.stretch(y)) @ proposal.root[:, :components]
