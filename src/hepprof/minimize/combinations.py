"""Choosing one quadratic from each of many lists, so that their sum has the lowest minimum."""

from collections.abc import Sequence

import numpy as np

from hepprof.arrays import Floats, Indices

# A combination, its height above the present one (or a cautious estimate of that), and the step to its minimum.
Scored = tuple[tuple[int, ...], float, Floats]
_DISTANCES = (-3.0, -1.5, -0.5, 0.5, 1.5, 3.0)  # standard deviations along a direction, as starts
_DIRECTIONS = 3
_DISTRUST = 0.3  # the share of what a step gains that the quadratics may have got wrong
_MOST_PROMISING = 6


class Quadratics:
    """A base quadratic in a step, and for each list the change that each of its options makes to that.

    Option 0 is the present one, and changes nothing. Steps stay between `lower` and `upper`.
    """

    def __init__(
        self,
        gradient: Floats,
        curvature: Floats,
        terms: Sequence[Sequence[tuple[float, Floats, Floats]]],
        lower: Floats,
        upper: Floats,
    ) -> None:
        self.gradient, self.curvature, self.lower, self.upper = gradient, curvature, lower, upper
        shape = len(terms), max(map(len, terms))
        self.values = np.full(shape, np.inf)
        self.slopes, self.bends = np.zeros((*shape, *gradient.shape)), np.zeros((*shape, *curvature.shape))
        for row, options in enumerate(terms):
            for column, option in enumerate(options):
                self.values[row, column], self.slopes[row, column], self.bends[row, column] = option
        self.rows = np.arange(len(terms))

    def best_at(self, step: Floats) -> Indices:
        chosen: Indices = (self.values + (self.slopes + self.bends @ step / 2) @ step).argmin(axis=1)
        return chosen

    def single_changes(self, chosen: Indices) -> tuple[Floats, Floats, Floats]:
        """By (list, option) swapped into the combination: the minimum, the step to it, and what that gained."""
        value, gradient, curvature = (
            base + terms[self.rows, chosen].sum(axis=0) + terms - terms[self.rows, chosen][:, None]
            for base, terms in ((0.0, self.values), (self.gradient, self.slopes), (self.curvature, self.bends))
        )
        size = len(self.gradient)
        matrix = curvature + np.diag(1e-9 * abs(self.curvature.diagonal()) + 1e-300)
        steps = -np.linalg.solve(matrix, gradient[..., None])[..., 0]
        if (blocked := (steps < self.lower) | (steps > self.upper)).any():  # hold those, and solve again
            system = np.where(blocked[..., None], np.eye(size), matrix)
            steps = np.linalg.solve(system, np.where(blocked, steps.clip(self.lower, self.upper), -gradient)[..., None])
            steps = steps[..., 0].clip(self.lower, self.upper)
        gains = abs((steps * (gradient + (curvature @ steps[..., None])[..., 0] / 2)).sum(axis=-1))
        return value - gains, steps, gains


def promising_combinations(quadratics: Quadratics) -> tuple[list[Scored], list[Scored]]:
    """The present combination with each single change; and those that may be lower, the likeliest first."""
    seen: set[tuple[int, ...]] = set()
    found: dict[tuple[int, ...], tuple[float, float, Floats]] = {}
    neighbours: list[Scored] = []
    for chosen in _starts(quadratics):
        while tuple(chosen.tolist()) not in seen:
            minima, steps, gains = quadratics.single_changes(chosen)
            bounds = minima - _DISTRUST * gains - 1e-4
            for row, option in np.argwhere(np.isfinite(minima) & ((bounds < 0) | (not seen))).tolist():
                changed = (*chosen[:row].tolist(), option, *chosen[row + 1 :].tolist())
                found[changed] = minima[row, option], bounds[row, option], steps[row, option]
            if not seen:
                neighbours = [(combination, rise, step) for combination, (rise, _, step) in found.items()]
            seen.add(tuple(chosen.tolist()))
            row, option = divmod(int(minima.argmin()), minima.shape[1])
            chosen = quadratics.best_at(steps[row, option])
    ranked = sorted((entry for entry in found.items() if entry[1][1] < 0), key=lambda entry: entry[1][0])
    return neighbours, [(combination, bound, step) for combination, (_, bound, step) in ranked[:_MOST_PROMISING]]


def _starts(quadratics: Quadratics) -> list[Indices]:
    """The present combination, and the best ones along the directions in which the options disagree most."""
    starts = [np.zeros(len(quadratics.rows), dtype=np.intp)]
    if len(quadratics.gradient):
        scale = 1 / np.sqrt(abs(quadratics.curvature.diagonal()) + 1e-300)
        values, axes = np.linalg.eigh(quadratics.curvature * scale * scale[:, None])
        root = scale[:, None] * axes / np.sqrt(abs(values).clip(1e-9))
        disagreement = np.linalg.svd(quadratics.slopes.reshape(-1, len(scale)) @ root, full_matrices=False)[2]
        steps = [distance * root @ direction for direction in disagreement[:_DIRECTIONS] for distance in _DISTANCES]
        starts += [quadratics.best_at(step.clip(quadratics.lower, quadratics.upper)) for step in steps]
    return starts
