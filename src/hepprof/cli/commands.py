"""The commands that read a model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import hepprof
from hepprof.cli.arguments import section_from, with_options
from hepprof.cli.output import note, print_json, write_files
from hepprof.errors import InputError
from hepprof.io import config
from hepprof.io.config.options import ModelOptions, Models, ReadOptions, Step
from hepprof.io.config.schema import matching

if TYPE_CHECKING:
    from hepprof.model.model import Model

ModelFile = Annotated[
    Path,
    typer.Argument(help="A config (.yaml), pyhf workspace (.json), HistFactory XML or datacard.", readable=False),
]
MoreFiles = Annotated[
    list[Path] | None,
    typer.Option("--combine", metavar="MODEL", help="Another model to combine with it. Repeatable.", readable=False),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
Folder = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="DIR", help="Write JSON, and plots as PDF and PNG, here.")
]


def step_command(name: str, kind: type[Step]) -> Callable[..., None]:
    """The command that does one step of a config to any model."""

    @with_options(kind, ReadOptions)
    def command(
        model: ModelFile, json: Json = False, output: Folder = None, combine: MoreFiles = None, **given: Any
    ) -> None:
        step, options = section_from(kind, given), section_from(ReadOptions, given)
        files, stem = [model, *(combine or ())], step.name or name
        if output is not None:
            _refuse_overwriting(output / f"{stem}.json", files, options)
        from hepprof.io.config.events import events_kept_in

        with events_kept_in({}):
            result = step.run(_models(files, options, step))
        if json:
            print_json(result)
        else:
            print(result)
        if output is not None:
            write_files(result, output, stem, step.plot.style() if step.has_plots else None)

    return command


def run(
    config_file: Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML config with steps.", readable=False)],
    json: Json = False,
    output: Folder = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only the steps of this name or pattern. Repeatable.")
    ] = None,
) -> None:
    """Do every step that a config lists."""
    analysis = config.Analysis(config_file)
    tasks, folder, results = analysis.tasks(), output or analysis.output, {}
    chosen = matching(only or ["*"], [task.stem for task in tasks], "step")
    tasks = [task for task in tasks if task.stem in chosen]
    for task in tasks:
        task.check(analysis.models)
    for task in tasks:
        with task.at.blamed(f"step {task.stem}: "):
            results[task.stem] = result = task.step.run(analysis.models)
            if not json:
                print(f"== {task.stem} ==\n{result}\n", flush=True)
            if folder is not None:
                write_files(result, folder, task.stem, task.style if task.step.has_plots else None)
    if json:
        print_json(results)


@with_options(ModelOptions, ReadOptions)
def convert(
    model: ModelFile,
    target: Annotated[Path, typer.Argument(help="The pyhf workspace to write (.json).")],
    combine: MoreFiles = None,
    **given: Any,
) -> None:
    """Write a model as a pyhf workspace."""
    changes, options = section_from(ModelOptions, given), section_from(ReadOptions, given)
    files = [model, *(combine or ())]
    if not target.name.lower().endswith((".json", ".json.gz")):
        raise InputError(f"{target}: the name of the workspace to write must end in .json; --combine adds a model")
    _refuse_overwriting(target, files, options)
    hepprof.write_pyhf(changes.adjusted(_models(files, options, changes).at(None)), target)
    note(f"wrote {target}")


def _models(files: Sequence[Path], options: ReadOptions, changes: ModelOptions) -> Models:
    def at(mass: float | None) -> "Model":
        keywords: dict[str, Any] = options.given() | changes.given("poi") | ({} if mass is None else {"mass": mass})
        return hepprof.read(files, **keywords)

    def masses() -> list[float]:
        configs = (config.Analysis(file) for file in files if file.suffix.lower() in (".yaml", ".yml"))
        return next((analysis.plan.masses for analysis in configs), [])

    return Models(at, masses)


def _refuse_overwriting(target: Path, files: Sequence[Path], options: ReadOptions) -> None:
    if target.resolve() in [Path(file).resolve() for file in (*files, *(options.patch or ()))]:
        raise InputError(f"{target} is an input, and would be overwritten; write somewhere else")
