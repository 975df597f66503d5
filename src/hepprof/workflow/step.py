"""A step: one public function called on a model, from a config or from the command line."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field, create_model

from hepprof.config.blinding import BlindSection, blinded, for_expectations, without_hidden_data
from hepprof.config.options import PlotOptions
from hepprof.config.references import (
    CHANNEL_PATTERNS,
    PARAMETERS,
    ParameterName,
    Refers,
    ValuesOrStart,
    parameter_values,
)
from hepprof.config.schema import Bound, Many, Section, option
from hepprof.errors import ModelError
from hepprof.io.inputs import Inputs

if TYPE_CHECKING:
    from hepprof.config.config_file import ConfigFile
    from hepprof.config.document import Node
    from hepprof.inference.result import Result
    from hepprof.model.model import Model


class ModelOptions(Section):
    """Changes to the model, for one step or command."""

    poi: ParameterName = option("Another parameter of interest.")
    mask: Annotated[Many[str] | None, CHANNEL_PATTERNS] = option(
        "Channels to leave out of the fits: names or patterns."
    )
    bounds: Annotated[dict[str, tuple[Bound, Bound]] | None, PARAMETERS] = option("Other bounds for parameters.")
    asimov: ValuesOrStart = option("Replace the data by their expectation at these values, or at `start`.")

    def adjusted(self, model: "Model") -> "Model":
        if self.poi is not None:
            model = model.with_poi(self.poi)
        if self.bounds:
            model = model.with_parameters({name: {"bounds": pair} for name, pair in self.bounds.items()})
        if self.mask:
            model = model.mask(*self.mask)
        if self.asimov is None:
            return model
        from hepprof.inference.fits.asimov import asimov

        return asimov(model, parameter_values(self.asimov, model))


@dataclass(frozen=True)
class Models:
    """Where steps get their model: `at(mass, point)`, with None for the defaults; and the masses that it lists.

    `config` is the config, if it is the only input. Further files are in `folder`, and `reading` has their options.
    The models are not blind yet: a step changes them first, and then takes out what is `hidden`.
    """

    at: Callable[[float | None, Mapping[str, float] | None], "Model"]
    masses: Callable[[], Sequence[float]]
    config: "ConfigFile | None" = None
    folder: Path = Path()
    reading: dict[str, Any] = field(default_factory=dict)
    hidden: Sequence[BlindSection] = ()
    inputs: Inputs = field(default_factory=Inputs)

    @classmethod
    def of(cls, config: "ConfigFile") -> Self:
        return cls(
            config.unblinded, lambda: config.plan.masses, config, config.folder, {}, config.hidden, config.inputs
        )


class Step(ModelOptions):
    """Keys that every step takes."""

    # The function whose arguments are the step's further keys, as "module:name". Only a step in use imports its own.
    function: ClassVar[str | None] = None
    withheld: ClassVar[tuple[str, ...]] = ()  # arguments that the step supplies itself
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

    @classmethod
    @cache
    def with_options(cls) -> type[Self]:
        """This step, with a key for each argument of its function that it does not declare itself."""
        from hepprof.workflow.signatures import options_of

        derived = {} if cls.function is None else options_of(cls.callee(), {*cls.model_fields, *cls.withheld})
        return create_model(cls.__name__, __base__=cls, __doc__=cls.__doc__, __module__=cls.__module__, **derived)

    @classmethod
    def callee(cls) -> Callable[..., Any]:
        function: Callable[..., Any] = pkgutil.resolve_name(f"hepprof.{cls.function}")
        return function

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker derives the class again, since a pickle cannot name it."""
        return _step, (type(self).__base__, self.given())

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
        result: Result = self.callee()(model, **self.keywords(model))
        return result

    def keywords(self, model: "Model", *without: str) -> dict[str, Any]:
        return {key: self._resolved(key, model) for key in self.given() if key not in (*Step.model_fields, *without)}

    def _resolved(self, key: str, model: "Model") -> Any:
        marks = [mark for mark in type(self).model_fields[key].metadata if isinstance(mark, Refers)]
        return marks[0].resolve(getattr(self, key), model) if marks else getattr(self, key)


class EitherFit(Step):
    """A step that can also look at the fit that a config's sWeights come from."""

    first_fit: bool | None = option("Take the channels that the config's sWeights come from, in place of its model.")

    def run(self, models: Models) -> "Result":
        return super().run(self._chosen(models))

    def inputs(self, models: Models) -> object:
        return super().inputs(self._chosen(models))

    def check(self, models: Models, at: "Node") -> None:
        super().check(self._chosen(models), at)

    def keywords(self, model: "Model", *without: str) -> dict[str, Any]:
        return super().keywords(model, "first_fit", *without)

    def _chosen(self, models: Models) -> Models:
        if not self.first_fit:
            return models
        if models.config is None or (first := models.config.first_model(self.mass, self.point)) is None:
            raise ModelError("first_fit needs one config, in which a channel has 'sweights'")
        if any(one.channels or one.windows or first.parameters.keys() & (one.offsets or {}) for one in models.hidden):
            raise ModelError("the first fit is withheld, since it has events or parameters that are hidden")
        return replace(models, at=lambda *_: first, hidden=())


def _step(kind: type[Step], options: dict[str, Any]) -> Step:
    return kind.with_options().model_construct(**options)
