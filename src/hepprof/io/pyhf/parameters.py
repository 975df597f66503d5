"""The parameters of a pyhf workspace: each modifier type's defaults, and a measurement's changes to them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.io.pyhf.schema import at, each, name_of, numbers, of_kind, record
from hepprof.model.checks import refuse_repeats
from hepprof.model.constraints import Constraint, Gaussian, Poisson
from hepprof.model.parameters import Parameter

VARIATION_BOUNDS = (-5.0, 5.0)
BIN_BOUNDS = (1e-10, 10.0)
FREE_BOUNDS = (0.0, None)  # pyhf's unstated cap of 10 would cut fits and limits short
_LISTS = ("inits", "auxdata", "sigmas", "factors")


def bin_factors(
    name: str, yields: Floats, errors: Floats, *, poisson: bool, group: str | None = None
) -> list[Parameter]:
    """Constrained factors `name[i]`. A bin with no error or no positive yield keeps one, fixed at 1."""
    valid = (yields > 0) & (errors > 0)
    with np.errstate(all="ignore"):  # an infinite number is refused by its constraint
        widths = np.where(valid, errors / yields, 1.0)
        counts = widths**-2
    constraints: list[Constraint] = [
        Poisson(count, count) if poisson else Gaussian(1.0, width)
        for width, count in zip(widths.tolist(), counts.tolist(), strict=True)
    ]
    return [
        Parameter(f"{name}[{i}]", 1.0, bounds=BIN_BOUNDS, fixed=not is_valid, constraint=constraint, group=group)
        for i, (constraint, is_valid) in enumerate(zip(constraints, valid.tolist(), strict=True))
    ]


class Measurement:
    """One entry of a workspace's `measurements`: the first, unless it is named."""

    def __init__(self, workspace: dict[str, Any], name: str | None) -> None:
        names = each(workspace, "measurements", _checked_measurement)
        refuse_repeats(names, "measurement", "the workspace")
        if not names:
            raise ModelError("the workspace has no measurements")
        if name is not None:
            check_choice("measurement", name, names)
        index = 0 if name is None else names.index(name)
        config = workspace["measurements"][index]["config"]
        self.poi: str = config["poi"]
        # Published workspaces keep settings for parameters that only a patch brings in, so unused ones are no fault.
        self._settings = {
            entry["name"]: (f"measurements/{index}/config/parameters/{position}", entry)
            for position, entry in enumerate(config["parameters"])
        }

    def states(self, name: str, setting: str) -> bool:
        return name in self._settings and setting in self._settings[name][1]

    def configured(self, name: str, defaults: Sequence[Parameter]) -> Sequence[Parameter]:
        """The parameters of one modifier name, with this measurement's settings."""
        if name not in self._settings:
            return defaults
        place, entry = self._settings[name]
        with at(place):
            for key in (*_LISTS, "bounds"):
                if key in entry and len(entry[key]) != len(defaults):
                    raise ModelError(f"{key!r} of {name!r} has {len(entry[key])} entries, but needs {len(defaults)}")
            return [
                _configured(default, {key: entry[key][i] for key in (*_LISTS, "bounds") if key in entry}, entry)
                for i, default in enumerate(defaults)
            ]


def _checked_measurement(item: object) -> str:
    measurement = record(item, "a measurement", {"name", "config"})
    with at("config"):
        config = record(measurement["config"], "a measurement's config", {"poi", "parameters"})
        of_kind(config["poi"], str, "'poi'")
        refuse_repeats(each(config, "parameters", _checked_settings), "settings for parameter", "the measurement")
    return name_of(measurement)


def _checked_settings(item: object) -> str:
    entry = record(item, "a parameter's settings", {"name"}, (*_LISTS, "bounds", "fixed"))
    for key in _LISTS:
        if key in entry:
            numbers(entry[key], repr(key))
    if "bounds" in entry:
        each(entry, "bounds", lambda pair: numbers(pair, "a pair of bounds", 2))
    of_kind(entry.get("fixed", False), bool, "'fixed'")
    return name_of(entry)


def _configured(default: Parameter, stated: dict[str, Any], entry: dict[str, Any]) -> Parameter:
    # A bin without an error has a placeholder of 100% as its constraint, which `"fixed": false` must not release.
    has_no_width = default.fixed and not stated.keys() & {"sigmas", "factors"}
    fixed = has_no_width or entry.get("fixed", default.fixed)
    value, (lower, upper) = stated.get("inits", default.value), stated.get("bounds", default.limits)
    if lower <= upper and not lower <= value <= upper:
        if fixed:
            lower, upper = min(lower, value), max(upper, value)
        elif "inits" not in stated:
            value = min(max(value, lower), upper)
    constraint = _constraint(default, stated)
    if (value, (lower, upper), fixed, constraint) == (default.value, default.limits, default.fixed, default.constraint):
        return default
    return Parameter(
        default.name, value, bounds=(lower, upper), fixed=fixed, constraint=constraint, group=default.group
    )


def _constraint(default: Parameter, stated: dict[str, Any]) -> Constraint | None:
    constraint, used = default.constraint, set()
    if isinstance(constraint, Gaussian):
        used = {"auxdata", "sigmas"}
        constraint = Gaussian(stated.get("auxdata", constraint.mean), stated.get("sigmas", constraint.sigma))
    elif isinstance(constraint, Poisson):
        used = {"auxdata", "factors"}
        constraint = Poisson(stated.get("auxdata", constraint.count), stated.get("factors", constraint.scale))
    if unused := stated.keys() - used - {"inits", "bounds"}:
        kind = "no" if constraint is None else f"a {type(constraint).__name__}"
        raise ModelError(f"{default.name!r} has {kind} constraint, so {min(unused)!r} does not apply to it")
    return constraint
