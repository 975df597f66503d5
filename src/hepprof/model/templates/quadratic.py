"""Samples whose bins are quadratic in some coefficients, as in an effective field theory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.nodes import Formula
from hepprof.model.checks import copy_with, settle, tuple_of
from hepprof.model.histograms import HistogramLike, as_histogram, float_array
from hepprof.model.parameters import only_parameters
from hepprof.model.templates.modifiers import Modifier


@dataclass(frozen=True, eq=False, init=False)
class Quadratic(Modifier):
    """Multiplies bin b of a sample by `1 + linear[b] @ c + c @ quadratic[b] @ c`, for coefficients c.

    It goes in the sample's `systematics`. The others there, and the relative MC error, apply to the product.

    Args:
        coefficients: The parameters, or formulas of parameters.
        linear: The interference terms over the nominal yield, by bin and coefficient.
        quadratic: The squared terms over the nominal yield, by bin and two coefficients. The term of c[i] c[j] is the
            sum of the entries (i, j) and (j, i), so a triangular matrix will do. None for a linear sample.

    Examples:
        >>> c = hp.Parameter("c", 0.0)
        >>> top = hp.Sample("top", [100, 10], systematics=[hp.Quadratic([c], [[0.1], [0.5]], [[[0.0]], [[0.25]]])])
        >>> model = hp.Model([hp.TemplateChannel("sr", [100, 10], [top])])
        >>> hp.predict(model, {"c": 2}).channels["sr"].total.round(6).tolist()
        [120.0, 30.0]
    """

    coefficients: tuple[Formula, ...]
    linear: Floats
    quadratic: Floats | None

    def __init__(self, coefficients: Sequence[Formula], linear: ArrayLike, quadratic: ArrayLike | None = None) -> None:
        coefficients = _checked(coefficients)
        count, first = len(coefficients), float_array(linear, "the linear terms")
        if first.ndim < 2 or first.shape[-1] != count:
            raise ModelError(f"the linear terms need {count} number(s) for each bin, but have the shape {first.shape}")
        second = None if quadratic is None else float_array(quadratic, "the quadratic terms", copy=False)
        if second is not None:
            if second.shape != (wanted := (*first.shape, count)):
                raise ModelError(f"the quadratic terms need the shape {wanted}, but have {second.shape}")
            second = (second + second.swapaxes(-1, -2)).reshape(-1, count, count)
            second *= 0.5
        settle(self, name="quadratic", coefficients=coefficients, linear=first.reshape(-1, count), quadratic=second)

    @classmethod
    def from_matrices(cls, coefficients: Sequence[Formula], matrices: ArrayLike) -> Self:
        """Make one from a matrix M for each bin, whose yield is `v @ M @ v` with v = (1, c[0], c[1], ...).

        Args:
            coefficients: The parameters c.
            matrices: The matrices, by bin. `M[0, 0]` is the yield at c = 0, which is the sample's histogram.

        Returns:
            The modifier.
        """
        given, size = float_array(matrices, "the matrices", copy=False), len(_checked(coefficients)) + 1
        if given.ndim < 3 or given.shape[-2:] != (size, size):
            raise ModelError(f"each bin needs a {size}x{size} matrix, but the matrices have the shape {given.shape}")
        given = given.reshape(-1, size, size)
        nominal = given[:, :1, :1]
        for index in np.flatnonzero((nominal.ravel() == 0) & given.any(axis=(1, 2))):
            raise ModelError(f"bin {index} depends on the coefficients but has no yield at 0 to scale; merge it")
        # Not through the constructor, whose copies of the matrices would take longer than a fit.
        units, second = np.where(nominal == 0, 1, nominal), given[:, 1:, 1:] + given[:, 1:, 1:].swapaxes(1, 2)
        second /= 2 * units
        return copy_with(cls(coefficients, (given[:, 0, 1:] + given[:, 1:, 0]) / units[:, 0]), quadratic=second)

    @classmethod
    def from_benchmarks(
        cls,
        coefficients: Sequence[Formula],
        nominal: HistogramLike,
        points: ArrayLike,
        histograms: Sequence[HistogramLike],
    ) -> Self:
        """Make one from histograms at benchmark points; by least squares if there are more than it needs.

        Args:
            coefficients: The parameters c. For n of them it needs n (n + 3) / 2 points.
            nominal: The histogram at c = 0, which is the sample's.
            points: The values of the coefficients, by benchmark.
            histograms: The histogram at each benchmark.

        Returns:
            The modifier.
        """
        count, base = len(_checked(coefficients)), as_histogram(nominal, "the nominal histogram").values
        at = float_array(points, "the benchmark points")
        if at.shape != (len(histograms), count):
            raise ModelError(f"{len(histograms)} histograms need as many points of {count} value(s), not {at.shape}")
        changes = []
        for number, histogram in enumerate(histograms):
            if (values := as_histogram(histogram, f"benchmark {number}").values).shape != base.shape:
                raise ModelError(
                    f"benchmark {number} has {values.size} bins, but the nominal histogram has {base.size}"
                )
            changes.append((values - base).ravel())
        rows, columns = (indices[1:] for indices in np.triu_indices(count + 1))
        vectors = np.column_stack([np.ones(len(at)), at])
        design = vectors[:, rows] * vectors[:, columns]
        norms = np.linalg.norm(design, axis=0) + 1e-300  # so that the coefficients' units do not decide the rank
        terms, _, rank, _ = np.linalg.lstsq(design / norms, np.array(changes), rcond=1e-10)
        if rank < len(rows):
            raise ModelError(
                f"the benchmarks determine only {rank} of the {len(rows)} terms; each coefficient needs two values "
                "besides 0, and each pair a point at which both are on"
            )
        matrices = np.zeros((base.size, count + 1, count + 1))
        matrices[:, 0, 0], matrices[:, rows, columns] = base.ravel(), terms.T / norms
        return cls.from_matrices(coefficients, matrices)

    def terms(self) -> list[Formula]:
        """Each coefficient, with its square if it has one: formulas that depend on them as the bins do."""
        if self.quadratic is None:
            return list(self.coefficients)
        squared = np.ravel(self.quadratic.any(axis=0).any(axis=0))
        return [c + c * c if has else c for c, has in zip(self.coefficients, squared, strict=True)]


def _checked(coefficients: Sequence[Formula]) -> tuple[Formula, ...]:
    if not (given := tuple_of(coefficients, Formula, "the coefficients")):
        raise ModelError("a Quadratic needs at least one coefficient")
    return tuple(only_parameters(coefficient, "a coefficient") for coefficient in given)
