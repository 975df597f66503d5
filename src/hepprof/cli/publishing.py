"""The commands that take saved results to a paper's figures and to HEPData."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import hepprof
from hepprof.cli.arguments import section_from, with_options
from hepprof.cli.output import note
from hepprof.config.options import PlotOptions
from hepprof.config.schema import Many, Section, option

if TYPE_CHECKING:
    from hepprof.inference.result import Result

SavedResults = Annotated[
    list[str],
    typer.Argument(metavar="[LABEL=]RESULT...", help="Saved results; a label is the file's stem unless given."),
]


class _Record(Section):
    comment: str | None = option("The abstract of the record.")
    descriptions: dict[str, str] | None = option("The caption of a result, by its label.")
    keywords: dict[str, Many[str]] | None = option("HEPData's keywords, such as `cmenergies=13000`.")


@with_options(PlotOptions)
def plot(
    results: SavedResults,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .pdf, .png or .svg to write.")],
    view: Annotated[str | None, typer.Option(help="Which of a result's figures, if not the first.")] = None,
    **given: Any,
) -> None:
    """Draw a saved result, or overlay several."""
    loaded = _loaded(results)
    drawn = loaded if len(loaded) > 1 else loaded.popitem()[1]
    hepprof.plot(drawn, output, view=view, **section_from(PlotOptions, given).style())
    note(f"wrote {output}")


@with_options(_Record, PlotOptions)
def hepdata(
    results: SavedResults,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The submission's folder.")],
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="A model to attach.", readable=False)] = None,
    mass: Annotated[float | None, typer.Option(help="The model's signal mass.")] = None,
    **given: Any,
) -> None:
    """Write saved results as a HEPData submission."""
    attached = None if model is None else hepprof.read(model, mass=mass)
    options = section_from(_Record, given).given() | section_from(PlotOptions, given).style()
    note(f"wrote {hepprof.write_hepdata(_loaded(results), output, model=attached, **options)}")


def _loaded(texts: Sequence[str]) -> dict[str, "Result"]:
    loaded = {}
    for text in texts:
        label, _, file = ("", "", text) if Path(text).exists() else text.rpartition("=")
        if (label := label or Path(file).name.removesuffix(".gz").removesuffix(".json")) in loaded:
            raise typer.BadParameter(f"two results are called {label!r}; label them, as in Observed={file}")
        loaded[label] = hepprof.load(file)
    return loaded
