"""A `histfactory_dist` as the graph that HistFactory builds, with the constraints that its modifiers imply."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError, check_choice
from hepprof.io.hs3.document import Document, Entry, binned_data, binning_of, constant, histogram_members, within
from hepprof.io.rooworkspace.graph import VARIABLE, Binning, Node
from hepprof.model.histograms import float_array

_MODIFIERS = ("normfactor", "normsys", "histosys", "shapesys", "staterror", "shapefactor", "custom")
_CONSTRAINTS = ("Gauss", "Gaussian", "Poisson", "Const")
_ALPHA, _MEASURED_ALPHA = Binning(-5.0, 5.0), Binning(-10.0, 10.0)
IMPLIED = "nom_"  # goes before a parameter's name to give that of its global observable


def histfactory_node(document: Document, entry: Entry) -> Node:
    return _Channel(document, entry).node()


def _product(name: str, factors: list[Node]) -> Node:
    return Node(name, "RooProduct", {"_compRSet": factors, "_compCSet": []})


class _Channel:
    def __init__(self, document: Document, entry: Entry) -> None:
        self._document, self._entry, self._name = document, entry, entry["name"].removeprefix("model_")
        self._observables = [
            Node(axis["name"], VARIABLE, {**document.variable(axis["name"]).members, "binning": binning_of(axis)})
            for axis in entry["axes"]
        ]
        self._size = math.prod(len(x["binning"].edges) - 1 for x in self._observables)
        self._constraints: dict[str, Node] = {}
        self._stat_error: Node | None = None

    def node(self) -> Node:
        samples = [self._sample(sample) for sample in self._entry["samples"]]
        members = {"_funcList": samples, "_coefList": [constant(1.0)] * len(samples), "_extended": True}
        factors = [Node(f"{self._name}_model", "RooRealSumPdf", members, True), *self._constraints.values()]
        return Node(self._entry["name"], "RooProdPdf", {"_pdfList": factors}, True)

    def _histogram(self, name: str, contents: Entry) -> Node:
        return Node(name, *histogram_members(binned_data(name, self._entry["axes"], contents), self._observables))

    def _sample(self, sample: Entry) -> Node:
        with within({"type": "sample", "name": f"{self._name}/{sample.get('name')}"}):
            name = sample["name"]
            nominal = self._histogram(name, sample["data"])
            factors = [Node(name, "RooBinWidthFunction", {"_histFunc": nominal, "_divideByBinWidth": True})]
            variations: list[tuple[Node, Node, Node]] = []
            for modifier in sample.get("modifiers", ()):
                check_choice("type of modifier", modifier["type"], _MODIFIERS)
                if modifier["type"] == "histosys":
                    high, low = (self._histogram(name, modifier["data"][side]) for side in ("hi", "lo"))
                    variations.append((self._alpha(modifier), high, low))
                else:
                    factors.append(self._factor(modifier))
            if variations:
                members = dict(
                    zip(("_paramSet", "_highSet", "_lowSet"), map(list, zip(*variations, strict=True)), strict=True)
                )
                settings = {"_nominal": nominal, "_interpCode": [4] * len(variations), "_positiveDefinite": True}
                nominal = Node(name, "PiecewiseInterpolation", {**members, **settings})
            return _product(name, [nominal, *factors])

    def _factor(self, modifier: Entry) -> Node:
        kind, document = modifier["type"], self._document
        if kind == "custom":
            function: Node = document.argument(modifier["name"])
            return function
        if kind == "normfactor":
            self._named_constraint(modifier)
            name = modifier.get("parameter") or modifier["name"]
            return document.nodes[name] if name in document.entries else document.variable(name)
        if kind == "normsys":
            sides = {
                f"_{own}": np.array([float(modifier["data"][key])]) for own, key in (("high", "hi"), ("low", "lo"))
            }
            members = {"_paramList": [self._alpha(modifier)], "_interpCode": [modifier.get("interpolation", 4)]}
            # As in ROOT, a factor that the exponential cannot reach becomes a tiny one.
            sides = {key: np.where(side > 0, side, np.finfo(float).eps) for key, side in sides.items()}
            return Node(modifier["name"], "FlexibleInterpVar", {"_nominal": 1.0, **members, **sides})
        if kind == "staterror":
            self._stat_error = self._stat_error or self._mc_statistics(modifier)
            return self._stat_error
        widths = float_array(modifier["data"]["vals"], "its uncertainties") if kind == "shapesys" else None
        return self._gammas(modifier, f"gamma_{modifier['name']}", widths, self._form(modifier, "Gauss"))

    def _form(self, modifier: Entry, default: str) -> str:
        form: str = modifier.get("constraint_type") or modifier.get("constraint") or default
        check_choice("constraint", form, _CONSTRAINTS)
        return form

    def _named_constraint(self, modifier: Entry) -> bool:
        name = modifier.get("constraint_name")
        name = (
            modifier.get("constraint")
            if name is None and modifier.get("constraint") in self._document.entries
            else name
        )
        if name is not None:
            self._constraints[name] = self._document.argument(name)
        return name is not None

    def _alpha(self, modifier: Entry) -> Node:
        name = modifier.get("parameter") or f"alpha_{modifier['name']}"
        if self._named_constraint(modifier):
            return self._document.variable(name, 0.0, _ALPHA)
        if (form := self._form(modifier, "Gauss")) == "Poisson":
            raise InputError(f"{modifier['type']} {modifier['name']!r} cannot have a Poisson constraint")
        alpha = self._document.variable(name, 0.0, _ALPHA, form == "Const")
        self._constrain(alpha, "RooGaussian", 0.0, _MEASURED_ALPHA, mean=alpha, sigma=constant(1.0))
        return alpha

    def _constrain(self, parameter: Node, kind: str, measured: float, binning: Binning, **members: Any) -> None:
        name, x = (
            f"{parameter.name}Constraint",
            self._document.variable(IMPLIED + parameter.name, measured, binning, True),
        )
        self._constraints[name] = Node(name, kind, {"x": x, **members}, True)

    def _mc_statistics(self, modifier: Entry) -> Node:
        samples = (s for s in self._entry["samples"] if any(m["type"] == "staterror" for m in s.get("modifiers", ())))
        data = [sample["data"] for sample in samples]
        total = sum(float_array(each["contents"], "its contents") for each in data)
        variance = sum(float_array(each["errors"], "its errors") ** 2 for each in data)
        widths = np.divide(np.sqrt(variance), total, out=np.zeros(self._size), where=total > 0)
        older = self._entry.get("statError", {})
        form = self._form({**older, **modifier}, "Poisson")
        return self._gammas(modifier, f"gamma_stat_{self._name}", widths, form, older.get("relThreshold", 0.0))

    def _gammas(self, modifier: Entry, stem: str, widths: Floats | None, form: str, threshold: float = 0.0) -> Node:
        """A factor for each bin, which is free without `widths`."""
        names: Sequence[str] = modifier.get("parameters") or [f"{stem}_bin_{i}" for i in range(self._size)]
        if len(names) != self._size or (widths is not None and widths.shape != (self._size,)):
            raise InputError(
                f"{modifier['type']} {modifier.get('name')!r} needs one entry for each of {self._size} bins"
            )
        gammas = []
        for name, width in zip(names, [math.inf] * self._size if widths is None else widths.tolist(), strict=True):
            is_fixed = width <= 0 or width < threshold or form == "Const"
            gamma = self._document.variable(name, 1.0, Binning(0.0, 1 + 5 * max(width, 0)), is_fixed)
            gammas.append(constant(gamma["value"]) if is_fixed else gamma)
            if is_fixed or widths is None:
                continue
            if form == "Poisson":
                mean = _product(f"{name}_poisMean", [gamma, constant(width**-2)])
                self._constrain(gamma, "RooPoisson", width**-2, Binning(0.0), mean=mean, _noRounding=True)
            else:
                reach = Binning(0.0, max(10.0, gamma["binning"].high))
                self._constrain(gamma, "RooGaussian", 1.0, reach, mean=gamma, sigma=constant(width))
        return Node(stem, "ParamHistFunc", {"_dataVars": self._observables, "_paramSet": gammas})
