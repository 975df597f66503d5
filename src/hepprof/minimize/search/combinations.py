"""Choosing one quadratic from each of many lists, so that their sum has the lowest minimum."""

from dataclasses import dataclass

import numpy as np

from hepprof.arrays import Floats, Indices

_DISTANCES = (-3.0, -1.5, -0.5, 0.5, 1.5, 3.0)  # standard deviations along a direction, as starts
_DIRECTIONS = 3
_REACH = 10.0  # standard deviations; a sum that is nearly singular would step out of all sense
_TRUSTED = 3.0  # standard deviations; a longer step may lead anywhere, so its combination is also tried without it
_DISTRUST = 0.3  # the share of what a step gains that the quadratics may have got wrong
_SLACK = 1e-4  # and what their values may have
_MOST_PROMISING = 6


@dataclass(frozen=True, eq=False)
class Quadratics:
    """A base quadratic in a step, and by (list, option) the change that each option makes to that.

    Option 0 is the present one, and changes nothing. Steps stay between `lower` and `upper`.
    """

    gradient: Floats
    curvature: Floats
    values: Floats
    slopes: Floats
    curvatures: Floats
    lower: Floats
    upper: Floats

    @property
    def present(self) -> Indices:
        return np.zeros(len(self.values), dtype=np.intp)

    def best_at(self, step: Floats) -> Indices:
        chosen: Indices = (self.values + (self.slopes + self.curvatures @ step / 2) @ step).argmin(axis=1)
        return chosen

    def single_changes(self, chosen: Indices) -> tuple[Floats, Floats, Floats]:
        """By (list, option) swapped into the combination: the minimum, the step to it, and what that gained."""
        own = np.arange(len(chosen)), chosen
        value, gradient, curvature = (
            base + terms[own].sum(axis=0) + terms - terms[own][:, None]
            for base, terms in ((0.0, self.values), (self.gradient, self.slopes), (self.curvature, self.curvatures))
        )
        size = len(self.gradient)
        matrix = curvature + np.diag(1e-9 * abs(self.curvature.diagonal()) + 1e-300)
        steps = -np.linalg.solve(matrix, gradient[..., None])[..., 0]
        if (blocked := (steps < self.lower) | (steps > self.upper)).any():  # hold those, and solve again
            system = np.where(blocked[..., None], np.eye(size), matrix)
            steps = np.linalg.solve(system, np.where(blocked, steps.clip(self.lower, self.upper), -gradient)[..., None])
            steps = steps[..., 0].clip(self.lower, self.upper)
        lengths = np.sqrt(abs((steps @ self.curvature * steps).sum(axis=-1, keepdims=True)))
        steps = steps / np.maximum(lengths / _REACH, 1)
        gains = abs((steps * (gradient + (curvature @ steps[..., None])[..., 0] / 2)).sum(axis=-1))
        return value - gains, steps, gains


def promising_combinations(quadratics: Quadratics) -> list[tuple[tuple[int, ...], Floats]]:
    """Those that may be lower than the present one, the likeliest first, each with the step to its minimum."""
    scale = 1 / np.sqrt(abs(quadratics.curvature.diagonal()) + 1e-300)
    values, axes = np.linalg.eigh(quadratics.curvature * scale * scale[:, None])
    root = scale[:, None] * axes / np.sqrt(abs(values).clip(1e-9))  # its columns are steps of a standard deviation
    seen: set[tuple[int, ...]] = set()
    found: dict[tuple[int, ...], tuple[float, float, Floats]] = {}
    for chosen in _starts(quadratics, root):
        while tuple(chosen.tolist()) not in seen:
            seen.add(tuple(chosen.tolist()))
            minima, steps, gains = quadratics.single_changes(chosen)
            for row, option in np.argwhere(minima < _DISTRUST * gains + _SLACK).tolist():
                changed = (*chosen[:row].tolist(), option, *chosen[row + 1 :].tolist())
                found[changed] = minima[row, option], _DISTRUST * gains[row, option] + _SLACK, steps[row, option]
            row, option = divmod(int(minima.argmin()), minima.shape[1])
            chosen = quadratics.best_at(steps[row, option])
    found.pop(tuple(quadratics.present.tolist()), None)
    ranked = sorted(found.items(), key=lambda entry: entry[1][0])[:_MOST_PROMISING]
    ceiling = min((value + error for value, error, _ in found.values()), default=0.0)
    kept = [(combination, step) for combination, (value, error, step) in ranked if value - error <= ceiling]
    return kept + [(one, 0 * step) for one, step in kept if abs(step @ quadratics.curvature @ step) > _TRUSTED**2]


def _starts(quadratics: Quadratics, root: Floats) -> list[Indices]:
    """The present combination, and the best ones along the directions in which the options disagree most."""
    starts = [quadratics.present]
    if len(root):
        disagreement = np.linalg.svd(quadratics.slopes.reshape(-1, len(root)) @ root, full_matrices=False)[2]
        steps = [distance * root @ direction for direction in disagreement[:_DIRECTIONS] for distance in _DISTANCES]
        starts += [quadratics.best_at(step.clip(quadratics.lower, quadratics.upper)) for step in steps]
    return starts
