"""Limits for many signal hypotheses: one table, with what it excludes."""

import csv
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.batch.keys import key_of
from hepprof.batch.tasks import DEATH, OwnKeys, Workers, run_tasks
from hepprof.errors import FitError, HepprofError, ModelError
from hepprof.files import PathLike, replacing
from hepprof.inference.arguments import band_labels
from hepprof.inference.limits.exclusion import Theory, contours, crossings, theory_at, theory_curve
from hepprof.inference.limits.limit import LimitResult, limit, limit_kind
from hepprof.inference.result import Notice, Result
from hepprof.model.checks import refuse_repeats, settle
from hepprof.model.model import Model
from hepprof.tables import Table, number, percent


class Point(NamedTuple):
    """One hypothesis: its name, its place by variable, and what gives its model."""

    name: str
    place: dict[str, float]
    source: Any


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LimitSeries(Result):
    """Limits for a series of models.

    Attributes:
        variable: The first variable that places the models, or "model".
        values: Its value for each model, or the models' numbers.
        parameter: The name of the parameter of interest.
        cl: The confidence level.
        observed: Each model's observed limit; NaN when blind, or if it is in `failures`.
        expected: The expected limits, with a row for each of `quantiles`.
        quantiles: The quantiles of `expected`.
        methods: The method used for each model.
        names: The models' names.
        points: The models' places, by variable.
        failures: The cause of each failure, by the model's name.
        theory: The prediction, as rows of a place and the value there.
        alternative: "less" if these are lower limits; see `LimitResult`.
    """

    variable: str
    values: Floats
    parameter: str
    cl: float
    observed: Floats
    expected: Floats
    quantiles: tuple[float, ...]
    methods: tuple[str, ...]
    names: tuple[str, ...] = ()
    points: dict[str, Floats] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    theory: Floats | None = None
    alternative: str = "greater"

    def __post_init__(self) -> None:
        if not self.names:
            names = tuple(place_name({self.variable: value}) for value in self.values)
            settle(self, names=names, points={self.variable: self.values})

    def curves(self) -> dict[str, Floats]:
        """The limits by label: "observed", "expected -2σ", and so on.

        Returns:
            An array for each label, with a limit for each model.
        """
        return {"observed": self.observed, **dict(zip(band_labels(self.quantiles), self.expected, strict=True))}

    def crossings(self, theory: Theory | None = None) -> dict[str, list[float]]:
        """Find where each curve crosses the theory, for models placed in one variable.

        Args:
            theory: The predicted value of the parameter: one number, one for each model, or a dict by place. By
                default the stored one, or else 1.

        Returns:
            The values of the variable, by the label of the curve.
        """
        places, prediction = self._against(theory, 1, "crossings")
        return {label: crossings(places[:, 0], curve, prediction) for label, curve in self.curves().items()}

    def contours(self, theory: Theory | None = None) -> dict[str, list[Floats]]:
        """Find the edges of the excluded region, for models placed in two variables.

        Args:
            theory: The prediction, as for `crossings`.

        Returns:
            The lines, each as rows of (x, y), by the label of the curve.
        """
        places, prediction = self._against(theory, 2, "contours")
        return {
            label: contours(places, curve / theory_at(prediction, places)) for label, curve in self.curves().items()
        }

    def places(self) -> Floats:
        """Give the places of the models.

        Returns:
            A row for each model, and a column for each variable.
        """
        return np.column_stack(list(self.points.values()) or [self.values])

    def prediction(self, theory: Theory | None = None) -> Floats:
        """Give the theory as a table.

        Args:
            theory: The prediction, as for `crossings`.

        Returns:
            Rows of a place and the value there.
        """
        if theory is None and self.theory is not None:
            return self.theory
        return theory_curve(1.0 if theory is None else theory, self.places())

    def write_csv(self, path: PathLike) -> None:
        """Write the table in full precision. Numbers that do not exist are left empty.

        Args:
            path: The file to write.
        """
        columns = self._columns()
        with replacing(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(
                ["name", *(_inert(label.replace("σ", " sigma")) for label, _ in columns), "method", "error"]
            )
            for row, (name, method) in enumerate(zip(self.names, self.methods, strict=True)):
                numbers = ("" if math.isnan(column[row]) else float(column[row]) for _, column in columns)
                writer.writerow([_inert(name), *numbers, method, _inert(self.failures.get(name, ""))])

    def table(self) -> Table:
        labels, columns = zip(*self._columns(), strict=True)
        digits = [8 if column < len(self.points) else 4 for column in range(len(columns))]
        rows = zip(self.names, np.column_stack(columns), self.methods, strict=True)
        first, notes = int(bool(self.points)), []  # places say more than names
        cells = [[name, *map(number, row, digits), method][first:] for name, row, method in rows]
        if self.theory is not None and len(self.points) == 1:
            for label, found in self.crossings().items():
                where = ", ".join(map(number, found))
                notes += [f"{label} limit crosses the theory at {self.variable} = {where}"] * bool(found)
        title = f"{percent(self.cl)} CLs {limit_kind(self.alternative)} limits on {self.parameter}"
        return self._table(title, ["model", *labels, "method"][first:], cells, notes)

    def _columns(self) -> list[tuple[str, Floats]]:
        theory = [] if self.theory is None else [("theory", theory_at(self.theory, self.places()))]
        return [*self.points.items(), *self.curves().items(), *theory]

    def _against(self, theory: Theory | None, variables: int, what: str) -> tuple[Floats, Floats]:
        if len(self.points) != variables:
            raise ModelError(f"{what} need models placed in {variables} variable(s), not {len(self.points)}")
        return self.places(), self.prediction(theory)


def place_name(place: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {value:.12g}" for name, value in place.items())


def _inert(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def limit_series(
    points: Sequence[Point],
    load: Callable[[Any], Model],
    theory: Theory | None,
    workers: Workers,
    options: Mapping[str, Any],
) -> LimitSeries:
    """`limit(load(point.source), **options)` for each point. Models are loaded where they are used."""
    if not points:
        raise ModelError("limits needs at least one model")
    inspect.signature(limit).bind(None, **options)
    refuse_repeats((point.name for point in points), "model", "the series")
    variables, options = list(points[0].place), dict(sorted(options.items()))
    places = np.array([list(point.place.values()) or [row] for row, point in enumerate(points)], dtype=float)
    if len(np.unique(places, axis=0)) < len(points):
        raise ModelError(f"two models are at the same {', '.join(variables)}")
    prediction = None if theory is None else theory_curve(theory, places)
    order = np.lexsort(places.T[::-1])
    points, places = [points[row] for row in order], places[order]

    keys = OwnKeys("limits", lambda point: key_of(_attempt(load, point.source), options), seen=lambda done: done[0])
    shared = (load, options, keys.store is not None)
    done = run_tasks(_limit_at, shared, points, workers, "limits", keys=keys, if_lost=lambda _: ("", DEATH))
    outcomes = [outcome for _, outcome in done]
    named = list(zip((point.name for point in points), outcomes, strict=True))
    failures = {name: outcome for name, outcome in named if isinstance(outcome, str)}
    found = {name: outcome for name, outcome in named if not isinstance(outcome, str)}
    if not found:
        raise FitError(f"every model failed; {points[0].name}: {outcomes[0]}")
    first = next(iter(found.values()))
    if len({limit_kind(result.alternative) for result in found.values()}) > 1:
        raise ModelError("some models have an upper limit and some a lower one, which do not belong in one series")
    table = np.full((len(points), 1 + len(first.quantiles)), math.nan)
    table[[name in found for name, _ in named]] = [[result.observed, *result.expected] for result in found.values()]
    notices = [(name, Notice("failed_point", message)) for name, message in failures.items()]
    notices += [(name, notice) for name, result in found.items() for notice in result.warnings]
    return LimitSeries(
        variable=variables[0] if variables else "model",
        values=places[:, 0],
        parameter=" or ".join(dict.fromkeys(result.parameter for result in found.values())),
        cl=first.cl,
        observed=table[:, 0],
        expected=table[:, 1:].T,
        quantiles=first.quantiles,
        methods=tuple(found[name].method if name in found else "failed" for name, _ in named),
        names=tuple(name for name, _ in named),
        points=dict(zip(variables, places.T, strict=False)),
        failures=failures,
        theory=prediction,
        alternative=first.alternative,
        warnings=tuple(Notice(notice.code, f"at {name}: {notice.message}") for name, notice in notices),
    )


def _attempt(function: Callable[[Any], Any], argument: Any) -> Any:
    """The result, or else the reason that there is none."""
    try:
        return function(argument)
    except (HepprofError, ArithmeticError, np.linalg.LinAlgError) as error:
        return str(error)


def _limit_at(
    shared: tuple[Callable[[Any], Model], dict[str, Any], bool], point: Point
) -> tuple[str, LimitResult | str]:
    load, options, is_saved = shared
    model = _attempt(load, point.source)
    key = key_of(model, options) if is_saved else ""
    return key, model if isinstance(model, str) else _attempt(lambda m: limit(m, **options), model)
