"""The steps that span many files or many models."""

import glob
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hepprof.config.blinding import BlindSection, numbers_withheld
from hepprof.config.schema import Many, option
from hepprof.errors import HepprofError, InputError, ModelError
from hepprof.model.names import matches
from hepprof.workflow.step import Models, Step

if TYPE_CHECKING:
    from hepprof.config.document import Node
    from hepprof.inference.result import Result
    from hepprof.model.model import Model

Sources = dict[Any, Callable[[], "Model"]]


class Fill(Step):
    """Fill histograms from the config's ntuples, list what the options changed, and write them as a ROOT file."""

    has_plots = False

    def check(self, models: Models, at: "Node") -> None:
        self.run(models)

    def inputs(self, models: Models) -> object:
        return ()  # each file's histograms have a key of their own

    def run(self, models: Models) -> "Result":
        if models.config is None:
            raise ModelError("fill needs one config with 'ntuples'")
        filled = models.config.filled(self.mass, self.point)
        return filled.without(
            "data", [name for name in filled.regions if any(matches(name, one) for one in self.mask or ())]
        )


class Limits(Step):
    """Set upper limits for many models: at the config's masses or grid, in a list of files, or in a patchset."""

    function = "inference.limits.limit:limit"  # for its options, which `hp.limits` passes on
    spans_masses, can_ignore_data, arguments = True, True, ("files",)
    masses: Many[float] | None = option("The masses, if not all those of the config.")
    variables: Many[str] | None = option("The keys of the grid that place a point, if not all.")
    files: Many[str] | None = option("Files or patterns, each of which holds a model.")
    patchset: str | None = option("Every patch in this file, applied to the one workspace under `files`.")
    theory: Many[str] | None = option("The predicted value: one, one for each model, or the key of the grid with it.")

    def check(self, models: Models, at: "Node") -> None:
        self.check_against(_first(self._sources(models)[1].values()), at, models.hidden)

    def run(self, models: Models) -> "Result":
        from hepprof.workflow.model_sets import limits

        options, sources = self._sources(models)
        options |= self.under(models.hidden).keywords(
            _first(sources.values()), "masses", "variables", "files", "patchset", "theory"
        )
        self.check_blinding(models)
        if self.theory is not None and "theory" not in options:
            try:
                options["theory"] = [float(part) for text in self.theory for part in text.split(",")]
            except ValueError:
                raise ModelError(f"theory must be numbers or a key of the grid, not {self.theory}") from None
        return limits(options.pop("models", sources), **options, adjust=partial(self.prepared, hidden=models.hidden))

    def _sources(self, models: Models) -> tuple[dict[str, Any], Sources]:
        """Arguments for `hp.limits`, and what gives each model."""
        config = models.config
        is_grid = config is not None and config.grid.points and not self.files
        if self.masses and (self.files or is_grid):
            raise ModelError("'masses' cannot be used with 'files' or a grid")
        if self.point or (self.variables and not is_grid):
            raise ModelError("limits spans a whole grid: it takes no 'point', and 'variables' only with a grid")
        if self.files or self.patchset:
            return self._from_files(models)
        if config is not None:
            config.fill()  # a fault in the ntuples is no single model's
        if config is not None and (grid := config.grid).points:
            key = self.theory[0] if self.theory and self.theory[0] in grid.points[0] else None
            variables = self.variables or [name for name in grid.points[0] if name != key]
            points = {place: dict(zip(variables, place, strict=True)) for place in grid.places(variables)}
            if len(points) < len(grid.points):
                raise ModelError(f"two points of the grid are at the same {', '.join(variables)}")
            theory = {} if key is None else {"theory": [value for (value,) in grid.places([key])]}
            return {"variable": variables, **theory}, {at: _built(models, None, point) for at, point in points.items()}
        masses = self.masses or (models.masses() if self.mass is None else [self.mass])
        if not masses:
            raise ModelError(
                "limits needs 'masses', a 'grid', several 'files' or a 'patchset'; for one model use limit"
            )
        return {}, {mass: _built(models, mass, None) for mass in masses}

    def _from_files(self, models: Models) -> tuple[dict[str, Any], Sources]:
        from hepprof.config.sources import located
        from hepprof.io.pyhf.patches import PatchSet

        paths: dict[str, Path] = {}
        for pattern in self.files or ():
            is_pattern = not located(models.folder, pattern).exists() and set(pattern) & set("*?[")
            names = glob.glob(pattern, root_dir=models.folder, recursive=True) if is_pattern else [pattern]  # noqa: PTH207
            if not names:
                raise InputError(f"no file matches {models.folder / pattern}")
            paths |= {name: located(models.folder, name).absolute() for name in sorted(names)}
        if self.patchset is None:
            return {}, {name: partial(_read, path, models.reading, models.hidden) for name, path in paths.items()}
        if len(paths) != 1 or models.reading.keys() - {"measurement", "poi"}:
            raise ModelError("a patchset goes with exactly one workspace under 'files', and with no other patch")
        patchset = located(models.folder, self.patchset)
        patches = PatchSet(paths.popitem()[1], patchset, measurement=models.reading.get("measurement"))
        return {"models": patches}, {name: partial(patches.model, name) for name in patches.points}


def _read(path: Path, options: dict[str, Any], hidden: Sequence[BlindSection]) -> "Model":
    from hepprof.workflow.read import read

    with numbers_withheld(hidden):
        return read(path, **options)


def _built(models: Models, mass: float | None, point: dict[str, float] | None) -> Callable[[], "Model"]:
    """Built here, so that a worker needs neither the config nor its histograms."""
    try:
        return partial(_given, models.at(mass, point))
    except HepprofError as error:
        return partial(_given, error)


def _given(outcome: "Model | HepprofError") -> "Model":
    if isinstance(outcome, HepprofError):
        raise outcome
    return outcome


def _first(sources: Iterable[Callable[[], "Model"]]) -> "Model":
    """The first model that can be had."""
    errors = []
    for source in sources:
        try:
            return source()
        except HepprofError as error:
            errors.append(error)
    raise errors[0] if errors else ModelError("limits needs at least one model")
