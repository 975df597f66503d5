"""Limits for many models, however they are given."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

from hepprof.batch.tasks import Workers
from hepprof.errors import ModelError
from hepprof.files import PathLike
from hepprof.inference.limits.exclusion import Theory
from hepprof.inference.limits.limit_series import LimitSeries, Point, limit_series, place_name
from hepprof.io.pyhf.patches import PatchSet
from hepprof.model.checks import finite
from hepprof.model.model import Model
from hepprof.workflow.read import read

Source = Model | PathLike | Callable[[], Model]


def limits(
    models: Mapping[Any, Source] | Sequence[PathLike] | PatchSet,
    *,
    variable: str | Sequence[str] = "mass",
    theory: Theory | None = None,
    adjust: Callable[[Model], Model] | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> LimitSeries:
    """Compute the limit of each of many models, such as the points of a signal grid.

    Args:
        models: A list of files, a whole `PatchSet`, or a dict of models, files, or functions that return a model.
            The dict's keys are names, values of `variable`, or tuples of values if that is several names.
        variable: The name of what the keys are values of, or several names.
        theory: The predicted value of the parameter of interest: one number, one for each model, or a dict by place.
        adjust: A function that changes each model first.
        workers: The number of processes. By default all cores, if the job is long.
        executor: An executor for the models, such as a cluster's, in place of `workers`.
        **options: Passed on to `limit`.

    Returns:
        The limits, with where they cross the theory. A model that fails is listed in `failures`.

    Examples:
        >>> def search(events):
        ...     samples = [hp.Sample("signal", [events], scale=hp.Parameter("mu", 1)), hp.Sample("background", [100])]
        ...     return hp.Model([hp.TemplateChannel("sr", [100], samples)], poi="mu")
        >>> hp.limits({300: search(40), 400: search(10)}, workers=1).observed.round(2).tolist()
        [0.52, 2.09]
    """
    load: Callable[[Any], Model] = _loaded
    if isinstance(models, PatchSet):
        points, load = _patches(models), models.model
    elif isinstance(models, Mapping):
        variables = [variable] if isinstance(variable, str) else list(variable)
        points = [_point(key, variables, source) for key, source in models.items()]
        if len({len(point.place) for point in points}) > 1:
            raise ModelError("the keys of the models must be all names or all numbers")
    elif isinstance(models, Sequence) and not isinstance(models, str) and all(map(_is_path, models)):
        points = [Point(str(path), {}, _anchored(path)) for path in models]
    else:
        raise ModelError("limits takes a dict of models by mass or name, a list of files, or a PatchSet")
    load = load if adjust is None else partial(_adjusted, adjust, load)
    return limit_series(points, load, theory, Workers(workers, executor), options)


def _point(key: Any, variables: list[str], source: Source) -> Point:
    if not (isinstance(source, Model) or callable(source) or _is_path(source)):
        raise ModelError(f"{key!r} must be a model, a file or a function that returns a model, not {source!r:.40}")
    if isinstance(key, str):
        return Point(key, {}, _anchored(source))
    values = key if isinstance(key, tuple) else (key,)
    if len(values) != len(set(variables)):
        raise ModelError(f"the key {key!r} has {len(values)} value(s); name as many with variable=, not {variables}")
    place = {name: finite(value, f"a value of {name}") for name, value in zip(variables, values, strict=True)}
    return Point(place_name(place), place, _anchored(source))


def _patches(patchset: PatchSet) -> list[Point]:
    """Placed by their values, if those are numbers that tell them apart."""
    rows = [tuple(values.values()) for values in patchset.points.values()]
    are_placed = all(type(value) in (int, float) for row in rows for value in row) and len(set(rows)) == len(rows)
    return [
        Point(name, {label: float(value) for label, value in values.items()} if are_placed else {}, name)
        for name, values in patchset.points.items()
    ]


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _anchored(source: Any) -> Any:
    """A worker may have another working directory."""
    return os.path.abspath(source) if _is_path(source) else source  # noqa: PTH100


def _loaded(source: Source) -> Model:
    return source if isinstance(source, Model) else source() if callable(source) else read(source)


def _adjusted(adjust: Callable[[Model], Model], load: Callable[[Any], Model], source: Any) -> Model:
    return adjust(load(source))
