"""The commands that read a model."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import hepprof
from hepprof.cli.arguments import section_from, with_options
from hepprof.cli.batch import BatchOptions
from hepprof.cli.blinding import BlindOptions
from hepprof.cli.output import note, print_json, refuse_overwriting, write_files
from hepprof.config.blinding import BlindSection, blinded, numbers_withheld
from hepprof.config.options import ReadOptions
from hepprof.errors import InputError, check_choice
from hepprof.io.inputs import Inputs, current_inputs
from hepprof.model.names import selected
from hepprof.tables import printable
from hepprof.workflow.searches import Report
from hepprof.workflow.step import ModelOptions, Models, Step

if TYPE_CHECKING:
    from hepprof.config.config_file import ConfigFile
    from hepprof.model.model import Model

_JSON = (".json", ".json.gz")
_WRITERS = {
    "pyhf": ("write_pyhf", _JSON),
    "hepprof": ("save", _JSON),
    "hs3": ("write_hs3", _JSON),
    "datacard": ("write_datacard", (".txt",)),
}  # each format's function and suffixes

ModelFile = Annotated[
    Path,
    typer.Argument(help="A config, or a model of pyhf, HistFactory, Combine, RooFit or hepprof.", readable=False),
]
MoreFiles = Annotated[
    list[Path] | None,
    typer.Option("--combine", metavar="MODEL", help="Another model to combine with it. Repeatable.", readable=False),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
Folder = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="DIR", help="Write JSON, and plots as PDF and PNG, here.")
]


ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML config with steps.", readable=False)]
Only = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Only the steps of this name or pattern. Repeatable.")
]


def step_command(name: str, kind: type[Step]) -> Callable[..., None]:
    """The command that does one step of a config to any model."""

    @with_options(kind, ReadOptions, BlindOptions, BatchOptions)
    def command(
        model: ModelFile,
        json: Json = False,
        output: Folder = None,
        combine: MoreFiles = None,
        merge: Annotated[bool, typer.Option("--merge", help="Run no tasks; use those that shards have saved.")] = False,
        **given: Any,
    ) -> None:
        if given.get("files") or given.get("patchset"):
            if combine:
                raise typer.BadParameter("it cannot be used with several files or a patchset", param_hint="--combine")
            given["files"] = [str(model), *(given["files"] or ())]
        step, options = section_from(kind, given), section_from(ReadOptions, given)
        files, stem, batch = [model, *(combine or ())], step.name or name, section_from(BatchOptions, given)
        if output is not None:
            series = filter(None, [*(given.get("files") or ()), given.get("patchset")])
            refuse_overwriting(output / f"{stem}.json", [*files, *series, *(options.patch or ())])
        elif isinstance(step, Report):
            raise typer.BadParameter("a report needs a folder", param_hint="--output")
        hidden = section_from(BlindOptions, given).hidden()
        if name == "inspect" and not (json or hidden or _lists_a_model(files, options)):
            return
        with Inputs().shared(), batch.runner(output, merge) as runner:
            models = _models(files, options, step, hidden)
            if isinstance(step, Report) and output is not None:
                result = runner.report(step, models, output, step.plot.style())
            else:
                result = runner.run(stem, step, models)
            if result is None:
                return
            if json:
                print_json(result)
            else:
                print(result)
            if output is not None and not isinstance(step, Report):
                plots = step.plot.style() | batch.given("workers") if step.has_plots else None
                write_files(result, output, stem, plots, models.inputs.files)

    return command


def _lists_a_model(files: Sequence[Path], options: ReadOptions) -> bool:
    """Prints what a workspace holds, which is of most use where that leaves open which model is meant."""
    from hepprof.workflow.read import workspace_contents

    if len(files) > 1 or (contents := workspace_contents(files[0])) is None:
        return True
    print("\n".join(map(printable, contents.splitlines())), end="\n\n")
    try:
        hepprof.read(files[0], **options.given())
    except InputError as error:
        note(f"hepprof: note: {error}")
        return False
    return True


@with_options(BlindOptions, BatchOptions)
def run(config_file: ConfigPath, json: Json = False, output: Folder = None, only: Only = None, **given: Any) -> None:
    """Do every step that a config lists. Finished tasks are saved, so running it again resumes."""
    _run_steps(
        config_file, json, output, only, section_from(BatchOptions, given), False, section_from(BlindOptions, given)
    )


@with_options(BlindOptions)
def merge(
    config_file: ConfigPath,
    folders: Annotated[list[Path] | None, typer.Argument(help="Further folders in which shards saved tasks.")] = None,
    json: Json = False,
    output: Folder = None,
    only: Only = None,
    state: Annotated[str | None, typer.Option(metavar="DIR", help="As given to the shards.")] = None,
    **given: Any,
) -> None:
    """Put together the results of 'run --shard I/N', or say which shards must still run."""
    _run_steps(
        config_file, json, output, only, BatchOptions(state=state), folders or True, section_from(BlindOptions, given)
    )


def _run_steps(
    config_file: Path,
    json: bool,
    output: Path | None,
    only: list[str] | None,
    batch: BatchOptions,
    merge: bool | Sequence[Path],
    blind: BlindOptions,
) -> None:
    from hepprof.workflow.analysis import tasks_of

    config = _opened(config_file, blind.hidden())
    tasks, models, folder, results = tasks_of(config), Models.of(config), output or config.output, {}
    chosen = selected(only or ["*"], [task.stem for task in tasks], "step")
    tasks = [task for task in tasks if task.stem in chosen]
    for task in tasks:
        if isinstance(task.step, Report) and folder is None:
            task.at.fail("a report needs a folder; give 'output' or -o")
    with batch.runner(folder, merge) as runner:
        with runner.job("checks"):  # these build the models, and so fill any histograms
            for task in tasks:
                task.check(models)
        for task in [] if runner.waiting else tasks:
            with task.at.blamed(f"step {task.stem}: "):
                if isinstance(task.step, Report) and folder is not None:
                    result = runner.report(task.step, models, folder / task.stem, task.style)
                else:
                    result = runner.run(task.stem, task.step, models)
                if result is None:
                    continue
                results[task.stem] = result
                if not json:
                    print(f"== {task.stem} ==\n{result}\n", flush=True)
                if folder is not None:
                    plots = task.style | batch.given("workers") if task.step.has_plots else None
                    write_files(result, folder, task.stem, plots, models.inputs.files)
        if json and len(results) == len(tasks):
            print_json(results)


@with_options(ModelOptions, ReadOptions)
def convert(
    model: ModelFile,
    target: Annotated[Path, typer.Argument(help="The file to write.")],
    to: Annotated[
        str | None,
        typer.Option(metavar="FORMAT", help=f"One of {', '.join(_WRITERS)}; by default the first that fits the name."),
    ] = None,
    combine: MoreFiles = None,
    **given: Any,
) -> None:
    """Write a model in another format."""
    changes, options = section_from(ModelOptions, given), section_from(ReadOptions, given)
    files = [model, *(combine or ())]
    if to is not None:
        check_choice("format", to, _WRITERS)
    allowed = {name: _WRITERS[name][1] for name in ([to] if to else _WRITERS)}
    if (to := next((name for name, ends in allowed.items() if target.name.lower().endswith(ends)), None)) is None:
        ends = " or ".join(dict.fromkeys(ends[0] for ends in allowed.values()))
        raise InputError(f"{target}: the name of the file to write must end in {ends}; --combine adds a model")
    refuse_overwriting(target, [*files, *(options.patch or ())])
    if to == "pyhf" and options.defaults is None and any(file.suffix.lower() == ".xml" for file in files):
        options = options.model_copy(update={"defaults": "pyhf"})  # the format lacks ROOT's constraints and clipping
        note("reading the XML with pyhf's defaults, as pyhf xml2json does; '--to hepprof' keeps ROOT's")
    with (inputs := Inputs()).shared():
        models = _models(files, options, changes, [])
        found = changes.adjusted(models.at(None, None))
    if inputs.hidden and to != "hepprof":
        raise InputError("the model is blind, and only --to hepprof can hide data or values")
    getattr(hepprof, _WRITERS[to][0])(blinded(found, models.hidden), target)
    note(f"wrote {target}")


def _opened(path: Path, hidden: Sequence[BlindSection]) -> "ConfigFile":
    from hepprof.config.config_file import ConfigFile

    return ConfigFile(path, hepprof.read, hidden)


def _models(files: Sequence[Path], options: ReadOptions, changes: ModelOptions, hidden: list[BlindSection]) -> Models:
    reading, inputs = options.given() | changes.given("poi"), current_inputs()
    inputs.files.update(dict.fromkeys(map(Path, (*files, *(options.patch or ())))))
    inputs.hidden.extend(hidden)
    configs = [_opened(file, hidden) for file in files if file.suffix.lower() in (".yaml", ".yml")]
    is_alone = configs and len(files) == 1 and options.given().keys() <= {"mass"}
    alone = configs[0] if is_alone else None

    @cache
    def read(mass: float | None) -> "Model":
        keywords: dict[str, Any] = reading | {"mass": mass}
        with numbers_withheld(hidden):
            return hepprof.read(files, **keywords)

    def at(mass: float | None, point: Mapping[str, float] | None) -> "Model":
        mass = options.mass if mass is None else mass
        if alone is not None:
            return alone.unblinded(mass, point)
        if point:
            raise InputError("--point chooses from the grid of a config, which must be the only input")
        return read(mass)

    # Other configs than a lone one come from `read`, which has blinded them.
    to_hide = alone.hidden if alone and not changes.model_fields_set & {"files"} else hidden
    return Models(at, lambda: configs[0].plan.masses if configs else [], alone, Path(), reading, to_hide, inputs)
