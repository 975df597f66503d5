"""The variables, functions, distributions and data of an HS3 document, as the nodes of a workspace."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from hepprof.errors import InputError, ModelError, unknown_name
from hepprof.io.rooworkspace.graph import CONSTANT, VARIABLE, Binning, Data, Lazy, Node, histogram_data
from hepprof.io.rooworkspace.scope import NodeError
from hepprof.model.checks import finite
from hepprof.model.histograms import checked_edges, float_array

Entry = Mapping[str, Any]
# For each type that only renames a class of RooFit's: the class, and its members. `key:member` renames one.
RENAMED = {
    "gaussian_dist": "RooGaussian x mean sigma",
    "normal_dist": "RooGaussian x mean sigma",
    "exponential_dist": "RooExponential x c",
    "poisson_dist": "RooPoisson x mean",
    "lognormal_dist": "RooLognormal x mu:m0 sigma:k",
    "gamma_dist": "RooGamma x gamma beta mu",
    "landau_dist": "RooLandau x mean sigma",
    "uniform_dist": "RooUniform x",
    "argus_dist": "RooArgusBG mass:m resonance:m0 slope:c power:p",
    "bernstein_poly_dist": "RooBernstein x:_x coefficients:_coefList",
    "bernstein_dist": "RooBernstein x:_x coefficients:_coefList",
    "chebychev_dist": "RooChebychev x:_x coefficients:_coefList",
    "polynomial_dist": "RooPolynomial x:_x coefficients:_coefList",
    "polynomial": "RooPolyVar x:_x coefficients:_coefList",
    "power_sum_dist": "RooPowerSum x:_x coefficients:_coefList exponents:_expList",
    "bifurkated_gaussian_dist": "RooBifurGauss x mean sigmaL sigmaR",
    "crystalball_dist": "RooCBShape m m0 sigma alpha n",
    "crystalball_doublesided_dist": (
        "RooCrystalBall m:x_ m0:x0_ sigma_L:sigmaL_ sigma_R:sigmaR_ alpha_L:alphaL_ n_L:nL_ alpha_R:alphaR_ n_R:nR_"
    ),
    "multivariate_normal_dist": "RooMultiVarGaussian x:_x mean:_mu",
    "mixture_dist": "RooAddPdf summands:_pdfList coefficients:_coefList",
    "product_dist": "RooProdPdf factors:_pdfList",
    "extend_pdf": "RooExtendPdf pdf:_pdf norm:_n",
    "rate_extended_dist": "RooExtendPdf distribution:_pdf rate:_n",
    "efficiency_product_pdf_dist": "RooEffProd pdf:_pdf eff:_eff",
    "binsampling_dist": "RooBinSamplingPdf pdf:_pdf",
    "weighted_sum_dist": "RooRealSumPdf samples:_funcList coefficients:_coefList",
    "weighted_sum": "RooRealSumFunc samples:_funcList coefficients:_coefList",
    "product": "RooProduct factors:_compRSet",
    "sum": "RooAddition summands:_set",
    "step": "ParamHistFunc variables:_dataVars parameters:_paramSet",
    "binwidth": "RooBinWidthFunction histogram:_histFunc",
    "interpolation": "PiecewiseInterpolation vars:_paramSet nom:_nominal low:_lowSet high:_highSet",
    "interpolation0d": "FlexibleInterpVar vars:_paramList",
    "decay_dist": "RooDecay t:_t tau:_tau resolutionModel:_model",
    "gauss_model_function": "RooGaussModel x mean sigma",
    "truth_model_function": "RooTruthModel x",
}
_NAME = re.compile(r"(?<![\w.])(?<!::)[A-Za-z_]\w*(?![\w(]|::)")
_CONSTANTS = {"PI": math.pi, "EULER": math.e}


@contextmanager
def within(entry: Entry) -> Iterator[None]:
    """Names the entry in whatever is wrong with it."""
    what = f"{entry.get('type', 'entry')} {entry.get('name')!r}"
    try:
        yield
    except NodeError:
        raise
    except KeyError as error:
        raise NodeError(f"{what} lacks the key {error}") from None
    except (InputError, ModelError, TypeError, ValueError, AttributeError) as error:
        raise NodeError(f"{what}: {error}") from None


def named(entries: Any, what: str) -> dict[str, Entry]:
    """A list of objects by name."""
    found: dict[str, Entry] = {}
    if not isinstance(entries, list | None):
        raise InputError(f"{what} must be a list")
    for entry in entries or ():
        if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
            raise InputError(f"each of the {what} must be an object with a name")
        if found.setdefault(entry["name"], entry) != entry:
            raise InputError(f"the {what} have {entry['name']!r} twice")
    return found


def constant(value: float) -> Node:
    return Node(repr(value), CONSTANT, {"value": value})


def binning_of(axis: Entry) -> Binning:
    if "edges" in axis:
        edges = checked_edges(axis["edges"], f"axis {axis['name']!r}")
        return Binning(float(edges[0]), float(edges[-1]), edges)
    low, high = (axis.get(end) for end in ("min", "max"))
    ends = (-math.inf if low is None else float(low), math.inf if high is None else float(high))
    return Binning(*ends, int(axis.get("nbins", 100)))


def binned_data(name: str, axes: Sequence[Entry], entry: Entry) -> Data:
    variances = float_array(entry["errors"], "its errors") ** 2 if "errors" in entry else None
    contents = float_array(entry["contents"], "its contents").ravel()
    return histogram_data(name, {axis["name"]: binning_of(axis) for axis in axes}, contents, variances)


def data_of(entry: Entry) -> Data:
    with within(entry):
        if entry["type"] == "binned":
            return binned_data(entry["name"], entry["axes"], entry)
        if entry["type"] != "unbinned":
            raise InputError("only binned and unbinned data can be read")
        axes, entries = entry["axes"], entry["entries"]
        rows = (
            float_array(entries, "its entries").reshape(len(entries), len(axes))
            if entries
            else np.zeros((0, len(axes)))
        )
        weights = float_array(entry["weights"], "its weights").reshape(len(rows)) if entry.get("weights") else None
        columns = {axis["name"]: rows[:, index].copy() for index, axis in enumerate(axes)}
        return Data(entry["name"], columns, weights, {axis["name"]: binning_of(axis) for axis in axes})


class Document:
    """`nodes` are made on use. `builders` make those of further types."""

    def __init__(self, content: Entry, builders: Mapping[str, Any]) -> None:
        self._builders = builders
        self.distributions = named(content.get("distributions"), "distributions")
        self.entries = named(content.get("functions"), "functions") | self.distributions
        points, domains = (named(content.get(key), key) for key in ("parameter_points", "domains"))
        self.points = {
            name: named(point.get("parameters"), f"parameters of {name!r}") for name, point in points.items()
        }
        self.domains = {name: named(domain.get("axes"), f"axes of {name!r}") for name, domain in domains.items()}
        self._start = self.points.get("default_values") or next(iter(self.points.values()), {})
        holders = (*named(content.get("data"), "data").values(), *self.distributions.values())
        axes = [named(holder.get("axes"), f"axes of {holder['name']!r}") for holder in holders]
        # Of several ranges of a variable, the last one counts.
        self._axes: dict[str, dict[str, Any]] = {}
        for listed in (*reversed(self.domains.values()), *axes, self._start, self.domains.get("default_domain", {})):
            for name, axis in listed.items():
                self._axes.setdefault(name, {}).update(axis)
        self._variables: dict[str, Node] = {}
        self.nodes: Mapping[str, Node] = Lazy({name: name for name in (*self._axes, *self.entries)}, self._node)

    def variable(self, name: str, value: float = 1.0, binning: Binning | None = None, fixed: bool = False) -> Node:
        """The document's variable of that name, with the given settings where the document has none."""
        if name not in self._variables:
            stated, binning = self._axes.get(name, {}), binning or Binning()
            members = {
                "value": finite(stated.get("value", value), f"the value of {name!r}"),
                "constant": bool(stated.get("const", fixed)),
                "binning": binning_of(stated) if stated.keys() & {"min", "max", "edges"} else binning,
                "ranges": {key: binning_of(axes[name]) for key, axes in self.domains.items() if name in axes},
                "unit": "",
            }
            self._variables[name] = Node(name, VARIABLE, members)
        return self._variables[name]

    def argument(self, value: Any) -> Any:
        """The node that a name or a number stands for; a list of them for a list."""
        if isinstance(value, list):
            return [self.argument(item) for item in value]
        if isinstance(value, str) and value in self.nodes:
            return self.nodes[value]
        try:
            return constant(float(value))
        except ValueError:
            raise InputError(unknown_name("variable or function", value, self.nodes)) from None

    def _node(self, name: str) -> Node:
        if name not in self.entries:
            return self.variable(name)
        with within(entry := self.entries[name]):
            kind = entry["type"].lower()
            if kind in self._builders:
                made: Node = self._builders[kind](self, entry)
                return made
            return Node(
                name,
                *self._members("crystalball_doublesided_dist" if "n_R" in entry else kind, entry),
                name in self.distributions,
            )

    def _members(self, kind: str, entry: Entry) -> tuple[str, dict[str, Any]]:
        if kind in ("generic_dist", "generic_function"):
            names = dict.fromkeys(_NAME.findall(entry["expression"]))
            arguments = [self.nodes[name] for name in names if name in self.nodes]
            arguments += [
                Node(n, CONSTANT, {"value": v}) for n, v in _CONSTANTS.items() if n in names and n not in self.nodes
            ]
            return "RooFormulaVar", {"_formExpr": entry["expression"], "_actualVars": arguments}
        if kind in ("histogram", "histogram_dist"):
            data = binned_data(entry["name"], entry["data"]["axes"], entry["data"])
            variables = [self.variable(name, binning=binning) for name, binning in data.binnings.items()]
            return histogram_members(data, variables, kind == "histogram_dist")
        if kind not in RENAMED:  # a user can define it
            return entry["type"], {
                key: self._maybe_argument(value) for key, value in entry.items() if key not in ("name", "type")
            }
        roofit, *pairs = (word.split(":") for word in RENAMED[kind].split())
        given = {"coefficients": [], **entry} if kind == "mixture_dist" else entry
        members = {pair[-1]: self.argument(given[pair[0]]) for pair in pairs}
        if kind == "uniform_dist" and not isinstance(members["x"], list):
            members["x"] = [members["x"]]
        return roofit[0], _settings(kind, entry) | members

    def _maybe_argument(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._maybe_argument(item) for item in value]
        return self.nodes[value] if isinstance(value, str) and value in self.nodes else value


def histogram_members(data: Data, variables: list[Node], is_pdf: bool = False) -> tuple[str, dict[str, Any]]:
    members = {"_pdfObsList" if is_pdf else "_depList": variables, "_dataHist": data, "_intOrder": 0}
    return "RooHistPdf" if is_pdf else "RooHistFunc", members


def _settings(kind: str, entry: Entry) -> dict[str, Any]:
    """The members of a renamed class that are no nodes, or that the standard fixes."""
    match kind:
        case "exponential_dist":
            return {"_negateCoefficient": True}
        case "poisson_dist":
            return {"_noRounding": not entry.get("integer", False)}
        case "lognormal_dist":
            return {"_useStandardParametrization": True}
        case "polynomial_dist" | "polynomial":
            return {"_lowestOrder": 0}
        case "multivariate_normal_dist":
            return {"_cov": float_array(entry["covariances"], "its covariances")}
        case "weighted_sum_dist":
            return {"_extended": entry.get("extended", False)}
        case "product":
            return {"_compCSet": []}
        case "binwidth":
            return {"_divideByBinWidth": entry["divideByBinWidth"]}
        case "decay_dist":
            return {"_type": entry["decayType"]}
        case "gauss_model_function":
            return {"msf": constant(1.0), "ssf": constant(1.0)}
        case "interpolation":
            codes = entry.get("interpolationCodes", [0] * len(entry["vars"]))
            return {"_interpCode": codes, "_positiveDefinite": entry.get("positiveDefinite", False)}
        case "interpolation0d":
            sides = {f"_{side}": np.array(entry[side], dtype=np.float64) for side in ("low", "high")}
            codes = entry.get("interpolationCodes", [0] * len(entry["vars"]))
            return {"_nominal": float(entry["nom"]), "_interpCode": codes, **sides}
    return {}
