"""The steps that measure several quantities."""

from typing import TYPE_CHECKING, Any

from hepprof.config.schema import Many, option
from hepprof.errors import ModelError
from hepprof.model.names import in_natural_order
from hepprof.workflow.step import Models, Step

if TYPE_CHECKING:
    from hepprof.inference.result import Result
    from hepprof.model.model import Model


class Measure(Step):
    """Measure several quantities, with their parts, their covariance and the p-value of a prediction."""

    function, arguments = "inference.measurement.measure:measure", ("quantities",)
    formulas: dict[str, str] | None = option("Further quantities: formulas of parameters and yields, by name.")

    def compute(self, model: "Model") -> "Result":
        options = self.keywords(model, "formulas")
        if self.formulas:
            names = in_natural_order(options.get("quantities", model.pois), model.parameters, "parameter")
            options["quantities"] = {name: model.parameters[name] for name in names} | self.formulas
        result: Result = self.callee()(model, **options)
        return result


class Unfold(Step):
    """Unfold a spectrum, and test its regularisation."""

    function, arguments = "inference.unfolding.unfold:unfold", ("generated",)
    generated: Many[float] | None = option(
        "The generator-level spectrum when all strengths are 1; by default that of the ntuples' sample with `truth`."
    )
    parameters: Many[str] | None = option("The strengths in the order of the bins, or a pattern, if not the `poi`.")

    def run(self, models: Models) -> "Result":
        if self.generated is not None:
            return super().run(models)
        config = models.config
        has_ntuples = config is not None and config.root["ntuples"] is not config.root
        spectra = config.filled(self.mass, self.point).generated.values() if config and has_ntuples else ()
        known = models.at(self.mass, self.point).parameters
        wanted = self.parameters and tuple(in_natural_order(self.parameters, known, "parameter"))
        found = [spectrum for spectrum in spectra if wanted in (None, spectrum.strengths)]
        if len({spectrum.strengths for spectrum in found}) != 1:
            raise ModelError("give the 'generated' spectrum, or the 'parameters' of one sample that has a 'truth'")
        filled: dict[str, Any] = {
            "generated": sum(one.values for one in found),
            "edges": found[0].edges,
            "parameters": found[0].strengths,
        }
        return self.model_copy(update={key: list(one) for key, one in filled.items()} | self.given("edges")).run(models)
