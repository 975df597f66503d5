"""Running the checks, drawing them, and putting the page together."""

import base64
import math
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from hepprof.batch.tasks import Workers, run_tasks
from hepprof.errors import ModelError
from hepprof.files import PathLike, file_hash
from hepprof.inference.arguments import fitting
from hepprof.inference.checks.compatibility import CompatibilityResult
from hepprof.inference.checks.goodness_of_fit import GoodnessOfFit
from hepprof.inference.checks.validation import ValidationResult
from hepprof.inference.measurement.result import MeasureResult
from hepprof.inference.result import Notice, Result
from hepprof.inference.systematics.breakdown import BreakdownResult
from hepprof.inference.systematics.impacts import ImpactsResult
from hepprof.inference.yields.prediction import Prediction
from hepprof.io.saved import as_json
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.model.checks import checked_name, tuple_of, whole_number
from hepprof.model.model import Model
from hepprof.model.names import Names, grouped, selected
from hepprof.plotting.dispatch import file_names, views_of
from hepprof.plotting.files import as_files
from hepprof.plotting.style import Style
from hepprof.plotting.text import measurement
from hepprof.progress import track
from hepprof.reporting.attention import Concern, ReportResult, concerns
from hepprof.reporting.checklist import PARTS, Checklist, Outcome, cause_of
from hepprof.reporting.folder import INDEX, SUMMARY, Folder
from hepprof.reporting.provenance import fingerprints, versions
from hepprof.reporting.selection import MOST_CHANNELS, channels_to_draw, views_to_draw
from hepprof.tables import Table, listing, number, printable

_DPI, _PIXELS_PER_INCH = 110, 68  # drawn finer than shown, for dense screens
_MOST_UNFOLDED = 6


class _Picture(NamedTuple):
    pdf: bytes
    png: bytes
    inches: tuple[float, float]


class _Figure(NamedTuple):
    """`folded` ones are out of sight until the reader asks for them."""

    stem: str
    image: str
    pixels: list[int]
    folded: bool


@dataclass
class _Entry:
    """An outcome on the page. `lost` says which of its plots failed."""

    outcome: Outcome
    stem: str
    table: Table | None = None
    figures: list[_Figure] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)


@fitting
def report(
    model: Model,
    directory: PathLike,
    *,
    heading: str = "Review of the fit",
    parts: Names = "*",
    skip: Names = (),
    results: Mapping[str, Result] | None = None,
    inputs: PathLike | Sequence[PathLike] = (),
    channels: Names | None = None,
    fix: Fix | None = None,
    groups: Mapping[str, Names] | None = None,
    top: int | None = None,
    toys: int | None = None,
    seed: int = 0,
    minimizer: Minimizer = "newton+migrad",
    workers: int | None = None,
    executor: Executor | None = None,
    **style: Any,
) -> ReportResult:
    """Run the checks of a review, and write them as one page with its plots, tables and results.

    Args:
        model: The model to review.
        directory: The folder for `index.html` and its files.
        heading: The page's title.
        parts: The checks to run, if not all: names or patterns.
        skip: Checks to leave out.
        results: Further results to show, such as a limit, by title.
        inputs: Files whose hashes are recorded.
        channels: The template channels whose stacks are drawn: names or patterns. By default all, or of more than 100
            the 100 that are described worst. The summary and the tables always hold all.
        fix: Parameters to hold at these values, and envelopes at these functions.
        groups: For the breakdown: each group's parameters, if not by their own `group`.
        top: Keep only so many impacts.
        toys: The number of pseudo-experiments for the goodness of fit.
        seed: The seed of the random numbers.
        minimizer: How the minima are found, as in `fit`.
        workers: The number of processes. The result does not depend on it.
        executor: Where the fits run, in place of local processes.
        **style: The look of the plots, as in `plot`.

    Returns:
        What needs attention, and how the report was made.
    """
    # Mistakes in the arguments are errors; afterwards they would pass for parts that do not apply.
    Fitter.of(model, fix, minimizer)
    Workers(workers, executor)
    checked_name(heading, "report")
    look, unwanted = Style.of(style), selected(skip, PARTS, "part")
    wanted = [part for part in selected(parts, PARTS, "part") if part not in unwanted]
    grouped({} if groups is None else groups, model.parameters, "parameter")
    for value, name, least in ((seed, "seed", 0), (top, "top", 1), (toys, "toys", 1)):
        whole_number(least if value is None else value, name, least)
    added, stacks = _added(results), None if channels is None else selected(channels, model.channels, "channel")
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    hashes = {str(path): file_hash(path) for path in tuple_of(paths, str | os.PathLike, "inputs")}  # type: ignore[arg-type]
    folder = Folder(directory)

    settings: dict[str, Any] = {
        "fix": fix,
        "groups": groups,
        "top": top,
        "toys": toys,
        "seed": seed,
        "minimizer": minimizer,
    }
    checklist = Checklist(model=model, workers=workers, executor=executor, **settings)
    outcomes = [*added, *(o for part in track(wanted, "checking", len(wanted)) for o in checklist.outcomes(part))]
    stems = file_names(f"{outcome.part}_{outcome.subject}" for outcome in outcomes)
    entries = list(map(_Entry, outcomes, stems))
    worst = channels_to_draw(outcomes) if stacks is None else None
    files = _numbers(entries, look) | _figures(entries, worst or stacks, look, Workers(workers))
    moved = folder.set_aside([*files, SUMMARY, INDEX])
    lost = [Concern("problem", entry.outcome.part, message) for entry in entries for message in entry.lost]
    fewer = f"stacks are drawn for the {MOST_CHANNELS} channels that are described worst; channels='*' draws all"
    left_out = [Concern("note", "postfit" if "postfit" in wanted else "prefit", fewer)] * bool(worst)
    summary = ReportResult(
        index=str(Path(directory, INDEX)),
        created=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        attention=(*lost, *concerns(outcomes), *left_out),
        status={entry.stem: "failed" if entry.lost else entry.outcome.status for entry in entries},
        settings={name: str(value) for name, value in settings.items() if value is not None},
        versions=versions(),
        hashes=hashes,
        fingerprints=fingerprints(model),
        warnings=tuple(Notice("kept", f"your own {old} is now {new}") for old, new in moved.items()),
    )
    page = _page(heading, model, entries, summary)
    folder.write(files | {SUMMARY: as_json(summary).encode(), INDEX: page.encode()})
    return summary


def _added(results: Mapping[str, Result] | None) -> list[Outcome]:
    if not isinstance(results, Mapping | None):
        raise ModelError("results must be a dict by title, such as {'Limit': hp.limit(model)}")
    tuple_of((results or {}).values(), Result, "results")
    return [Outcome("result", checked_name(title, "result"), "done", r) for title, r in (results or {}).items()]


def _numbers(entries: list[_Entry], style: Style) -> dict[str, bytes]:
    files = {}
    for entry in entries:
        if (result := entry.outcome.result) is not None:
            entry.table = result.table(style.labels) if isinstance(result, Prediction) else result.table()
            whole = result.table(len(result.findings)) if isinstance(result, ValidationResult) else entry.table
            files[f"results/{entry.stem}.json"] = as_json(result).encode()
            files[f"tables/{entry.stem}.csv"] = whole.as_csv().encode()
            files[f"tables/{entry.stem}.tex"] = entry.table.as_latex().encode()
    return files


def _figures(entries: list[_Entry], channels: Sequence[str] | None, style: Style, workers: Workers) -> dict[str, bytes]:
    results, tasks = [entry.outcome.result for entry in entries], []
    for position, result in enumerate(results):
        try:
            names = list(views_of(result, style, optional=True))
        except Exception as error:
            entries[position].lost.append(f"its plots failed: {cause_of(error)}")
            continue
        tasks += [(position, name) for name in views_to_draw(entries[position].outcome, names, channels)]
    stems = file_names(f"{entries[position].stem}_{view}" for position, view in tasks)
    pictures, files = run_tasks(_picture, (results, style), tasks, workers, "drawing"), {}
    for (position, view), stem, picture in zip(tasks, stems, pictures, strict=True):
        if isinstance(picture, str):
            entries[position].lost.append(f"the plot {stem} failed: {picture}")
            continue
        files[f"plots/{stem}.pdf"] = picture.pdf
        size = [round(_PIXELS_PER_INCH * length) for length in picture.inches]
        entry = entries[position]
        # Pages of all pulls follow one of the largest.
        all_pulls = view.startswith("pulls") and (position, "largest_pulls") in tasks
        folded = all_pulls or sum(not figure.folded for figure in entry.figures) >= _MOST_UNFOLDED
        entry.figures.append(_Figure(stem, base64.b64encode(picture.png).decode(), size, folded))
    return files


def _picture(shared: tuple[list[Result | None], Style], task: tuple[int, str]) -> _Picture | str:
    """One figure in both formats, or why it could not be drawn."""
    try:
        (pdf, png), inches = as_files(views_of(shared[0][task[0]], shared[1])[task[1]], [("pdf", None), ("png", _DPI)])
        return _Picture(pdf, png, inches)
    except Exception as error:
        return cause_of(error)


def _headlines(outcomes: Sequence[Outcome]) -> dict[str, str]:
    found = {}
    own = sorted((outcome for outcome in outcomes if outcome.part in PARTS), key=lambda o: o.part != "breakdown")
    for result in (outcome.result for outcome in own):
        if isinstance(result, BreakdownResult):
            best, total = result.best_fit, result.total
            found[f"{result.parameter}, 68% CL"] = measurement(best, best - total.down, best + total.up)
        if isinstance(result, MeasureResult) and not math.isnan(result.p_value):
            found["The start values, jointly"] = f"p = {number(result.p_value, 2)}"
        if isinstance(result, ImpactsResult) and result.impacts:
            found["Largest impact"] = next(iter(result.impacts))
        if isinstance(result, GoodnessOfFit | CompatibilityResult) and not math.isnan(result.p_value):
            label = PARTS["goodness_of_fit" if isinstance(result, GoodnessOfFit) else "compatibility"]
            found[label] = f"p = {number(result.p_value, 2)}"
    return found


def _page(heading: str, model: Model, entries: list[_Entry], summary: ReportResult) -> str:
    sections: dict[str, list[_Entry]] = {}
    for entry in entries:
        sections.setdefault(entry.outcome.part, []).append(entry)
    states = (
        ("Blind channels", sorted(model.blind_channels)),
        ("Hidden by an offset", model.blind_parameters),
        ("Not in the fit", sorted(model.masked - model.blind_channels)),
    )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template("page.html").render(
        heading=heading,
        size=f"{len(model.channels)} channel(s), {len(model.parameters)} parameter(s)",
        states=[f"{label}: {listing(names)}" for label, names in states if names],
        headlines=_headlines([entry.outcome for entry in entries]),
        titles={"result": "Results", **PARTS},
        sections=sections,
        summary=summary,
    )
