"""A test that, within each component, a control observable does not depend on the fitted ones.

If it does not, the mean of any function of it, at given fitted observables, is the sum over the components of their
probability there times a constant. The test asks whether those constants drift, as a score test of a regression.
"""

from collections.abc import Sequence

import numpy as np

from hepprof.arrays import Floats


def independence_p_value(
    control: Floats, fitted: Sequence[Floats], probabilities: Floats, shifts: Sequence[Floats], weights: Floats
) -> float:
    """The p-value of independence.

    Args:
        control: The control observable of each event.
        fitted: The columns of the fit.
        probabilities: The probability of each component, as (component, event).
        shifts: How much those change along each independent standard deviation of the fit.
        weights: The weights that the events had in the fit.
    """
    from scipy.special import chdtrc

    weighted = probabilities * weights

    def coefficients(rows: Floats) -> Floats:
        return np.asarray(np.linalg.lstsq(weighted @ probabilities.T, weighted @ rows.T)[0].T)

    # Ranks among a component's own events resolve a narrow peak as well as a broad background.
    drifts = np.vstack([own * _trends(column, own * abs(weights)) for own in probabilities for column in fitted])
    drifts -= coefficients(drifts) @ probabilities
    responses = _trends(control, abs(weights))
    means = coefficients(responses)
    residuals = responses - means @ probabilities
    scores = (residuals[:, None] * drifts * weights).reshape(-1, len(control))
    moved = np.array([((means @ shift * weights) @ drifts.T).ravel() for shift in shifts]).reshape(-1, len(scores))
    variances, axes = np.linalg.eigh(scores @ scores.T + moved.T @ moved)
    kept = variances > 1e-9 * max(variances[-1], 1e-9 * float(weights @ weights))
    statistic = np.sum((scores.sum(axis=1) @ axes[:, kept]) ** 2 / variances[kept])
    return float(chdtrc(kept.sum(), statistic)) if kept.any() else 1.0


def _trends(column: Floats, weights: Floats) -> Floats:
    """The weighted rank between -1 and 1, and its square. Ties share a rank."""
    which = np.unique(column, return_inverse=True)[1]
    masses = np.bincount(which, weights)
    ranks = ((2 * masses.cumsum() - masses) / masses.sum() - 1)[which]
    return np.array([ranks, ranks**2])
