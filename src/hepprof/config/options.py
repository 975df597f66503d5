"""Options for reading and for plots, which a config and the command line share."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from hepprof.config.schema import Bound, Many, NumberOrText, Section, option

_SPLIT = BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)  # on the command line
_Range = Annotated[tuple[Bound, Bound] | None, _SPLIT]


class ReadOptions(Section):
    """The options of `hp.read`."""

    patch: Many[str] | None = option("JSON patches, or a patchset, for a pyhf workspace.")
    patch_name: str | None = option("Which patch of the patchset.")
    measurement: str | None = option("Which measurement of a workspace or XML, if not the first.")
    mass: float | None = option("The signal mass of a config, or `$MASS` of a datacard.")
    basedir: str | None = option("Where relative paths inside XML or a datacard start.")
    signals: dict[str, str] | None = option("The parameter or formula that scales each signal process of a datacard.")
    keywords: dict[str, str] | None = option("Values for further `$KEYWORD`s in a datacard's `shapes` lines.")
    defaults: str | None = option("Whose values stand for what XML leaves out: `root` (the default) or `pyhf`.")
    strict: bool | None = option("`false` reads slips in XML and datacards as their own tools do, and lists them.")
    workspace: str | None = option("The RooWorkspace, if the file has several.")
    pdf: str | None = option("The pdf, ModelConfig or HS3 likelihood, if the file leaves that open.")
    data: str | None = option("The dataset of a workspace, if not the observed one.")
    snapshot: str | None = option("A workspace's snapshot, whose values and constant flags replace the stored ones.")
    fit_range: str | None = option("A named range of a workspace's observables; several are separated by commas.")
    floating: Many[str] | None = option("Constant variables of a workspace that become free parameters.")
    integrate_bins: bool | None = option(
        "Integrate a workspace's pdfs over the bins, where RooFit takes their centres."
    )


class PlotOptions(Section):
    """The look of the plots. Texts may hold mathtext."""

    experiment: str | None = option("The name at the top, such as `ATLAS`.")
    status: str | None = option("What follows it, such as `Preliminary`.")
    luminosity: NumberOrText = option("In inverse femtobarns, or any text.")
    energy: NumberOrText = option("In TeV, or any text.")
    title: str | None = option("A title.")
    xlabel: str | None = option("The title of the horizontal axis.")
    ylabel: str | None = option("The title of the vertical axis.")
    labels: dict[str, str] | None = option("What to show for the names of samples, channels and parameters.")
    colors: dict[str, str] | None = option("Colours, by the same names.")
    log: bool | None = option("Whether the vertical axis is logarithmic.")
    density: bool | None = option("Whether bins are divided by their width.")
    xlim: _Range = option("The range of the horizontal axis, as `[low, high]`.")
    ylim: _Range = option("The range of the vertical axis.")
    ratio_lim: _Range = option("The range of the lower panel.")
    logx: bool | None = option("Whether the horizontal axis is logarithmic.")
    equal_bins: bool | None = option("Give bins of different widths the same room.")
    order: Annotated[list[str] | None, _SPLIT] = option("Samples from the bottom of a stack up; the others follow.")
    panel: str | None = option("Under a stack: `ratio` or `significance`.")
    theory: Many[float] | None = option("The predicted value of a limited parameter: one, or one for each mass.")

    def style(self) -> dict[str, Any]:
        return self.given() | ({"theory": self.theory[0]} if self.theory and len(self.theory) == 1 else {})
