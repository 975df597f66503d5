"""The keys of a config's modifiers that give each bin a function of parameters."""

import numpy as np

from hepprof.config.context import Site
from hepprof.config.document import Node
from hepprof.config.schema import Section, option
from hepprof.config.sources import Sources
from hepprof.errors import check_choice
from hepprof.model.templates.modifiers import BinFactors, Modifier
from hepprof.model.templates.quadratic import Quadratic


class Benchmark(Section):
    """A sample's histogram at some values of the coefficients."""

    at: dict[str, float] = option("The coefficients that are not 0. One benchmark must have none.", {})
    histogram: Sources = option("The histogram there. May be given by channel.", ...)


class QuadraticKeys(Section):
    """Makes a sample's bins quadratic in some coefficients."""

    coefficients: list[str] = option("The coefficients: declared parameters, or formulas of them.", ...)
    terms: dict[str, Sources] | None = option(
        "Each bin's term over its nominal yield, under names such as `a`, `a*a` and `a*b`. May be given by channel."
    )
    benchmarks: list[Benchmark] | None = option("In place of `terms`: entries of `at` (the values) and `histogram`.")

    def build(self, name: str, site: Site, at: Node) -> Modifier:
        if bool(self.terms) == bool(self.benchmarks):
            at.fail("give either 'terms' or 'benchmarks'")
        coefficients = [site.context.names.formula(c, at["coefficients"][k]) for k, c in enumerate(self.coefficients)]
        if self.benchmarks:
            points, histograms = [], []
            for k, benchmark in enumerate(self.benchmarks):
                line = at["benchmarks"][k]
                self._places(list(benchmark.at), line["at"])
                points.append([benchmark.at.get(c, 0.0) for c in self.coefficients])
                histograms.append(site.read(*site.pick(benchmark.histogram, line["histogram"])))
            nominal = [histogram for point, histogram in zip(points, histograms, strict=True) if not any(point)]
            if not nominal:
                at["benchmarks"].fail("one benchmark must have all coefficients at 0: an entry without 'at'")
            return Quadratic.from_benchmarks(coefficients, nominal[0], points, histograms)
        matrices, size = None, len(coefficients) + 1
        for term, sources in (self.terms or {}).items():
            line = at["terms"][term]
            places = self._places([factor.strip() for factor in term.split("*")], line)
            values = site.read(*site.pick(sources, line)).values.ravel()
            matrices = np.zeros((len(values), size, size)) if matrices is None else matrices
            if len(places) > 2 or len(values) != len(matrices):
                line.fail(
                    f"a term is one coefficient or a product of two, with a number for each of {len(matrices)} bins"
                )
            row, column = [0, *places][-2:]
            matrices[:, 0, 0] = 1.0
            matrices[:, row, column] += values
        return Quadratic.from_matrices(coefficients, np.asarray(matrices))

    def _places(self, names: list[str], at: Node) -> list[int]:
        """The coefficients' rows in a bin's matrix."""
        with at.blamed():
            for name in names:
                check_choice("coefficient", name, self.coefficients)
        return [1 + self.coefficients.index(name) for name in names]


class BinFormulaKeys(Section):
    """Multiplies each bin by a formula of its own."""

    formulas: list[str] = option("A formula for each bin.", ...)

    def build(self, name: str, site: Site, at: Node) -> Modifier:
        return BinFactors(name, [site.context.names.formula(f, at["formulas"][k]) for k, f in enumerate(self.formulas)])
