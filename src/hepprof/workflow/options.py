"""Options that several steps share. Each is a key of the step in a config, and an option of its command."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field

import hepprof
from hepprof.errors import ModelError
from hepprof.io.config.blinding import BlindSection, blinded, for_expectations, without_hidden_data
from hepprof.io.config.schema import Bound, Many, NumberOrText, Section, option
from hepprof.io.inputs import Inputs
from hepprof.workflow.references import (
    CHANNELS,
    PARAMETERS,
    ParameterName,
    Refers,
    Values,
    ValuesOrStart,
    parameter_values,
)

if TYPE_CHECKING:
    from hepprof.inference.result import Result
    from hepprof.io.config.analysis import Analysis
    from hepprof.io.config.document import Node
    from hepprof.model.model import Model

STATE = "tasks"  # the folder for finished tasks, inside that for results


class ReadOptions(Section):
    """The options of `hp.read`."""

    patch: Many[str] | None = option("JSON patches, or a patchset, for a pyhf workspace.")
    patch_name: str | None = option("Which patch of the patchset.")
    measurement: str | None = option("Which measurement of a workspace or XML, if not the first.")
    mass: float | None = option("The signal mass of a config, or `$MASS` of a datacard.")
    basedir: str | None = option("Where relative paths inside XML or a datacard start.")
    signals: dict[str, str] | None = option("The parameter that scales each signal process of a datacard.")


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
    theory: Many[float] | None = option("The predicted value of a limited parameter: one, or one for each mass.")

    def style(self) -> dict[str, Any]:
        return self.given() | ({"theory": self.theory[0]} if self.theory and len(self.theory) == 1 else {})


class ModelOptions(Section):
    """Changes to the model, for one step or command."""

    poi: ParameterName = option("Another parameter of interest.")
    mask: Annotated[Many[str] | None, CHANNELS] = option("Channels to leave out of the fits.")
    bounds: Annotated[dict[str, tuple[Bound, Bound]] | None, PARAMETERS] = option("Other bounds for parameters.")
    asimov: ValuesOrStart = option("Replace the data by their expectation at these values, or at `start`.")

    def adjusted(self, model: "Model") -> "Model":
        if self.poi is not None:
            model = model.with_poi(self.poi)
        if self.bounds:
            model = model.with_parameters({name: {"bounds": pair} for name, pair in self.bounds.items()})
        if self.mask:
            model = model.mask(*self.mask)
        return model if self.asimov is None else hepprof.asimov(model, parameter_values(self.asimov, model))


@dataclass(frozen=True)
class Models:
    """Where steps get their model: `at(mass, point)`, with None for the defaults; and the masses that it lists.

    `analysis` is the config, if it is the only input. Further files are in `folder`, and `reading` has their options.
    The models are not blind yet: a step changes them first, and then takes out what is `hidden`.
    """

    at: Callable[[float | None, Mapping[str, float] | None], "Model"]
    masses: Callable[[], Sequence[float]]
    analysis: "Analysis | None" = None
    folder: Path = Path()
    reading: dict[str, Any] = field(default_factory=dict)
    hidden: Sequence[BlindSection] = ()
    inputs: Inputs = field(default_factory=Inputs)


class Step(ModelOptions):
    """Keys that every step takes."""

    function: ClassVar[str]  # the public function that does the work; it gets every further field that is set
    arguments: ClassVar[tuple[str, ...]] = ()  # fields that are positional on the command line
    has_plots: ClassVar[bool] = True
    spans_masses: ClassVar[bool] = False
    can_ignore_data: ClassVar[bool] = False  # with `blind`, its function looks at no data

    name: Annotated[str, Field(pattern=r"^\w[\w.+-]*$", max_length=80)] | None = option(
        "What its files are called, if not after the step."
    )
    mass: float | None = option("The signal mass, if not the default one.")
    point: dict[str, float] | None = option("The point of the config's grid, if not the default one.")
    plot: PlotOptions = option("Options of its plots.", PlotOptions())

    def run(self, models: Models) -> "Result":
        model = self.prepared(models.at(self.mass, self.point), models.hidden)
        self.check_blinding(models)
        return self.under(models.hidden).compute(model)

    def check_blinding(self, models: Models) -> None:
        """A model that arrives blind lacks the hidden regions, so its sensitivity is not that of the analysis."""
        arrives_blind = any(section not in models.hidden for section in models.inputs.hidden)
        if arrives_blind and self.can_ignore_data and self.given("blind").get("blind", True):
            raise ModelError(
                "an imported or combined config is blind, so its hidden regions would be left out; move its 'blind' to "
                "the outer config or the command line, or say 'blind: false' (--no-blind) to use what is visible"
            )

    def under(self, hidden: Sequence[BlindSection]) -> Self:
        """While anything is hidden, a step that can do without the data does so by default."""
        is_default = hidden and self.can_ignore_data and not self.given("blind")
        return self.model_copy(update={"blind": True}) if is_default else self

    def prepared(self, model: "Model", hidden: Sequence[BlindSection]) -> "Model":
        """The model with this step's changes, and then without what is hidden."""
        model = self.adjusted(model)
        if self.can_ignore_data and self.under(hidden).given("blind").get("blind"):
            return for_expectations(model, hidden)
        # A fit of Asimov data has a known answer, from which an offset could be read.
        return blinded(model, hidden) if self.asimov is None else without_hidden_data(model, hidden)

    def inputs(self, models: Models) -> object:
        """All that its result depends on."""
        given = self.under(models.hidden).given()
        options = {key: value for key, value in given.items() if key not in ("name", "plot", "workers")}
        return type(self), options, self.prepared(models.at(self.mass, self.point), models.hidden)

    def check(self, models: Models, at: "Node") -> None:
        """Refuse, at its own line, any option that names what the model does not have."""
        self.check_against(models.at(self.mass, self.point), at, models.hidden)

    def check_against(self, model: "Model", at: "Node", hidden: Sequence[BlindSection]) -> None:
        def check(keys: list[str], against: "Model") -> None:
            for key in keys:
                with at[key].blamed(f"{key}: "):
                    self._resolved(key, against)

        check([key for key in self.given() if key in Step.model_fields], model)
        own = [key for key in self.given() if key not in Step.model_fields]
        check(own, self.prepared(model, hidden) if hidden else model)

    def compute(self, model: "Model") -> "Result":
        result: Result = getattr(hepprof, self.function)(model, **self.keywords(model))
        return result

    def keywords(self, model: "Model", *without: str) -> dict[str, Any]:
        return {key: self._resolved(key, model) for key in self.given() if key not in (*Step.model_fields, *without)}

    def _resolved(self, key: str, model: "Model") -> Any:
        marks = [mark for mark in type(self).model_fields[key].metadata if isinstance(mark, Refers)]
        return marks[0].resolve(getattr(self, key), model) if marks else getattr(self, key)


class Fixing(Section):
    fix: Values = option("Parameters to hold at these values, and envelopes at these functions.")


class Fitting(Fixing):
    minimizer: str | None = option("`newton+migrad`, or `migrad` alone as a cross-check.")


class Parallel(Section):
    workers: int | None = option("The number of processes. The result does not depend on it.")


class Seeded(Parallel):
    seed: int | None = option("The seed of the random numbers.")


class Toys(Seeded):
    toys: int | None = option("The number of pseudo-experiments for each hypothesis.")
    nuisances: str | None = option("The nuisance parameters of the toys: `fitted` or `prior`.")


class Testing(Toys, Fitting):
    method: str | None = option("`auto`, `asymptotic` or `toys`.")
    blind: bool | None = option("Only expected results, without looking at the data.")


class Excluding(Testing):
    statistic: str | None = option("The test statistic, such as `qtilde` or `q`.")


class Level(Section):
    cl: float | None = option("The confidence level: 0.95 for 95%.")


class Bands(Section):
    quantiles: Many[float] | None = option("The quantiles of the expected results, if not -2 to +2 sigma.")


class Grid(Section):
    values: Many[float] | None = option("The values to try, if not an automatic range.")
    points: int | None = option("The number of values in an automatic range.")


class OneParameter(Section):
    parameter: ParameterName = option("The parameter, if not that of interest.")


class TwoParameters(Section):
    x: Annotated[str, PARAMETERS] = option("The first parameter.", ...)
    y: Annotated[str, PARAMETERS] = option("The second parameter.", ...)
