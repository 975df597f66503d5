"""The top level of a config."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from hepprof.config.blinding import BlindSection
from hepprof.config.channels.ntuples import NtuplesSection
from hepprof.config.channels.parametric import BinnedSection, ObservableSection, ShapedSection, UnbinnedSection
from hepprof.config.channels.points import CurveSection, EfficiencySection, PointsSection
from hepprof.config.channels.shapes import AnyShape
from hepprof.config.channels.systematics import AnySystematic
from hepprof.config.channels.templates import SampleSection, TemplateSection
from hepprof.config.edits import EditSection
from hepprof.config.options import PlotOptions, ReadOptions
from hepprof.config.parameters import ParameterSection
from hepprof.config.references import ValuesOrStart
from hepprof.config.schema import Many, Named, Section, mistake, one_of, option
from hepprof.config.sources import Patterns

CHANNELS: dict[str, type[Section]] = {
    "template": TemplateSection,
    "unbinned": UnbinnedSection,
    "binned": BinnedSection,
    "points": PointsSection,
    "efficiency": EfficiencySection,
}


class ImportSection(ReadOptions):
    """A model from another file. A plain file name will do. Its texts may hold `{mass}`."""

    file: str = option("Anything that `hp.read` opens.", ...)
    mass: str | None = option('The mass of a config or datacard; `"{mass}"` passes on this config\'s.')  # type: ignore[assignment]
    prefix: str = option("A name to put before those of its channels.", "")


class CorrelatedSection(Section):
    """One Gaussian measurement of several parameters."""

    parameters: list[str] = option("Declared parameters without a constraint of their own.", ...)
    covariance: list[list[float]] = option("Their covariance matrix.", ...)
    mean: list[float] | None = option("The measured values, if not their start values.")


class ToySection(Section):
    """One pseudo-experiment as the data: that of `hp.toy` with `blind=True`."""

    truth: ValuesOrStart = option("The true values, if not the start values.")
    seed: int | None = option("The seed; 0 if left out.")
    index: int | None = option("Which toy of that seed; 0 if left out.")


def _bare_names(value: Any) -> Any:
    """`[a, b]` for entries that need no keys."""
    if not (isinstance(value, list) and all(isinstance(name, str) for name in value)):
        return value
    if len(set(value)) < len(value):
        raise mistake("a name is listed twice")
    return dict.fromkeys(value)


_Channel = Annotated[TemplateSection | ShapedSection | CurveSection, one_of(CHANNELS, "template")]
_OR_BARE = BeforeValidator(_bare_names)
_Import = Annotated[ImportSection, BeforeValidator(lambda value: {"file": value} if isinstance(value, str) else value)]


class Plan(Section):
    """The keys that are the same at every mass."""

    masses: Many[float] = option("The signal masses.", [])
    mass: float | None = option("The default mass. Without one, each step runs at every mass.")
    grid: list[dict[str, str]] = option("Signal points, such as `{m1: 400, m2: 50}`; each fills in `{m1}`, `{m2}`.", [])
    point: dict[str, float] | None = option("The default point of the grid.")
    blind: BlindSection | None = option("Data and values to hide.")
    steps: Many[Any] = option("What `hepprof run` does, in order.", [])
    output: str | None = option("The folder for results and plots, relative to the config.")
    plot: PlotOptions = option("Options of all plots.", PlotOptions())


class ModelSections(Section):
    """The keys that declare the model."""

    poi: Many[str] | None = option("The parameter of interest, or a list of several names or patterns.")
    histograms: Patterns = option("How the histograms in ROOT files are named.", Patterns())
    ntuples: NtuplesSection | None = option("Histograms to fill from trees of events.")
    channels: Annotated[Named[_Channel], _OR_BARE] = option("The regions, by name, or just a list of names.", {})
    samples: Annotated[Named[SampleSection], _OR_BARE] = option("The processes, by name.", {})
    observables: Named[ObservableSection] = option("What the channels of shapes measure, by name.", {})
    shapes: Named[AnyShape] = option("Names for shapes, to use in components and in other shapes.", {})
    systematics: Named[Many[AnySystematic]] = option("Each has one entry, or a list that shares its parameter.", {})
    parameters: Annotated[Named[ParameterSection], _OR_BARE] = option("By name, or by a pattern with `*` and `?`.", {})
    formulas: Named[str] = option("Names for formulas and constants, to use in other formulas.", {})
    terms: Named[str] = option("Formulas that are added to -ln L, by name.", {})
    penalties: Named[str] = option("The same for formulas that measure nothing, such as a regularisation.", {})
    correlated: Named[CorrelatedSection] = option("Correlated measurements of parameters, by name.", {})
    imports: Many[_Import] = option("Models from other files. Parameters of one name are the same.", [], alias="import")
    edits: list[EditSection] = option("Edits of the model, in order, such as `- rename: {lumi_*: lumi}`.", [])
    asimov: ValuesOrStart = option("In place of the data, the expectation at these values, or at `start`.")
    toy: ToySection | None = option("In place of the data, a pseudo-experiment.")

    @property
    def is_simulated(self) -> bool:
        return self.asimov is not None or self.toy is not None


class Config(Plan, ModelSections):
    """The whole file."""
