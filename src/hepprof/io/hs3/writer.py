"""A model as HS3, with the likelihood that it has here."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hepprof.errors import InputError, ModelError
from hepprof.files import PathLike
from hepprof.formula.functions import exp, where
from hepprof.formula.nodes import Formula
from hepprof.io.hs3.functions import Functions
from hepprof.io.hs3.templates import Entry, TemplateWriter
from hepprof.io.text import write_text
from hepprof.model import shapes
from hepprof.model.blinding import hidden_bins
from hepprof.model.constraints import AsymmetricGaussian, Gaussian, LogNormal
from hepprof.model.model import Model, checked_model
from hepprof.model.observables import Category, Observable
from hepprof.model.parameters import Parameter
from hepprof.model.parametric.channel import BinnedChannel, Shaped
from hepprof.model.parametric.envelope import Envelope
from hepprof.model.parts import MultivariateGaussian, Part, Term
from hepprof.model.shapes import Shape
from hepprof.model.shapes.base import Univariate
from hepprof.model.templates.channel import TemplateChannel
from hepprof.version import __version__

# The type of a shape, and the keys of its observable and its arguments.
_TYPES: dict[type, str] = {
    shapes.Gaussian: "gaussian_dist x mean sigma",
    shapes.BifurcatedGaussian: "bifurkated_gaussian_dist x mean sigmaL sigmaR",
    shapes.CrystalBall: "crystalball_dist m m0 sigma alpha n",
    shapes.DoubleCrystalBall: "crystalball_doublesided_dist m m0 sigma_L sigma_R alpha_L n_L alpha_R n_R",
    shapes.Landau: "landau_dist x mean sigma",
    shapes.Argus: "ARGUS_dist mass resonance slope power",
    shapes.Chebyshev: "chebychev_dist x coefficients",
    shapes.Bernstein: "bernstein_poly_dist x coefficients",
}


def write_hs3(model: Model, path: PathLike) -> None:
    """Write a model as HS3, which ROOT reads with `RooJSONFactoryWSTool`.

    Names keep only letters, digits and underscores, so `staterror_sr[3]` becomes `staterror_sr_3`. Masked channels
    are left out.

    Args:
        model: The model. If HS3 cannot hold it, the error names every part at fault.
        path: The JSON file.
    """
    if checked_model(model).blind_parameters:
        raise InputError(f"{path}: HS3 would show the offset of a blind parameter; use hp.save")
    writer = _Writer(model)
    if writer.problems:
        raise InputError(f"{path}: HS3 cannot hold {'; '.join(writer.problems)}. hp.save writes any model")
    write_text(path, json.dumps(writer.document(), allow_nan=False) + "\n")


class _Writer:
    def __init__(self, model: Model) -> None:
        self._model, self._functions = model, Functions(model.parameters)
        self._distributions: list[Entry] = []
        self._data: list[Entry] = []
        self._channels: list[str] = []
        self._measured: list[str] = []
        self._shapes: dict[Shape, str] = {}
        self.problems: list[str] = []
        own = {name: self._constraint(p) for name, p in model.parameters.items() if p.constraint is not None}
        self._templates, self._auxiliary = TemplateWriter(model, self._functions, own), list(own.values())
        for part in model.parts:
            try:
                if part.name not in model.masked:
                    self._part(part)
            except ModelError as error:
                self.problems.append(f"{error} in {part.name!r}")
        if not (self._channels or self.problems):
            self.problems.append("a model without channels")

    def document(self) -> Entry:
        functions, model = self._functions, self._model
        pois = [functions.parameters[name] for name in model.pois]
        free = [own for name, own in functions.parameters.items() if not model.parameters[name].fixed]
        domains = {
            "default_domain": list(functions.ranges),
            "model_parameters_of_interest": pois,
            "model_nuisance_parameters": [name for name in free if name not in pois],
            "model_global_observables": self._measured,
        }
        domains = {name: members for name, members in domains.items() if members}
        likelihood = {
            "name": functions.name("likelihood"),
            "distributions": self._channels,
            "data": [d["name"] for d in self._data],
        }
        if auxiliary := [name for name in self._auxiliary if name not in self._templates.used]:
            likelihood["aux_distributions"] = auxiliary
        # What ROOT needs to make one pdf, one dataset and a ModelConfig of the channels.
        labels = [data["name"].removeprefix("obsData_") for data in self._data]
        index = {"index_cat": functions.name("channelCat"), "indices": list(range(len(labels))), "labels": labels}
        pdf = functions.name("simPdf")
        for_root = {
            "ModelConfigs": {"model": {"mcName": "ModelConfig", "pdfName": pdf}},
            "combined_datasets": {"obsData": index},
            "combined_distributions": {pdf: {**index, "distributions": self._channels}},
        }
        analysis = {"name": "model", "likelihood": likelihood["name"], "parameters_of_interest": pois}
        return {
            "metadata": {"hs3_version": "0.2", "packages": [{"name": "hepprof", "version": __version__}]},
            "analyses": [{**analysis, "domains": list(domains)[1:]}],
            "likelihoods": [likelihood],
            "distributions": self._distributions,
            "functions": functions.functions,
            "data": self._data,
            "domains": [
                {"name": name, "type": "product_domain", "axes": [functions.ranges[member] for member in members]}
                for name, members in domains.items()
            ],
            "misc": {"ROOT_internal": for_root},
            "parameter_points": [{"name": "default_values", "parameters": functions.values}],
        }

    def _add(self, wanted: str, kind: str, **keys: Any) -> str:
        self._distributions.append({"name": (name := self._functions.name(wanted)), "type": kind, **keys})
        return name

    def _global(self, parameter: str, value: float, low: float = -math.inf) -> str:
        self._measured.append(self._functions.variable(f"nom_{parameter}", value, low, math.inf, fixed=True))
        return self._measured[-1]

    def _constraint(self, parameter: Parameter) -> str:
        constraint, own = parameter.constraint, self._functions.parameters[parameter.name]
        name = f"{own}Constraint"
        if isinstance(constraint, Gaussian):
            return self._add(
                name, "gaussian_dist", x=self._global(own, constraint.mean), mean=own, sigma=constraint.sigma
            )
        if isinstance(constraint, AsymmetricGaussian):  # a parameter above its measurement is a measurement below it
            sides = {"sigmaL": constraint.up, "sigmaR": constraint.down}
            return self._add(name, "bifurkated_gaussian_dist", x=self._global(own, constraint.mean), mean=own, **sides)
        if isinstance(constraint, LogNormal):
            mean = self._functions.add(f"log_{own}", "generic_function", expression=f"log({own})")
            measured = self._global(own, math.log(constraint.median))
            return self._add(name, "gaussian_dist", x=measured, mean=mean, sigma=math.log(constraint.kappa))
        assert constraint is not None
        mean = self._functions.add(f"{own}_mean", "product", factors=[own, constraint.scale])
        return self._add(name, "poisson_dist", x=self._global(own, constraint.count, 0.0), mean=mean, integer=False)

    def _part(self, part: Part) -> None:
        functions = self._functions
        if isinstance(part, TemplateChannel):
            if hidden_bins(part).any():
                raise ModelError("the blind window")
            distribution, data = self._templates.channel(part)
            self._channel(part.name, self._add(f"model_{part.name}", distribution.pop("type"), **distribution), data)
        elif isinstance(part, Shaped):
            self._channel(part.name, self._mixture(part), self._events(part))
        elif isinstance(part, MultivariateGaussian):
            names = [functions.parameters[parameter.name] for parameter in part.parameters]
            measured = [self._global(name, value) for name, value in zip(names, part.mean.tolist(), strict=True)]
            keys = {"x": measured, "mean": names, "covariances": part.covariance.tolist()}
            self._auxiliary.append(self._add(part.name, "multivariate_normal_dist", **keys))
        elif isinstance(part, Term):
            self._auxiliary.append(self._add(part.name, "generic_dist", expression=functions.text(exp(-part.formula))))
        else:
            raise ModelError(f"the {type(part).__name__}")

    def _channel(self, name: str, distribution: str, data: Entry) -> None:
        self._channels.append(distribution)
        self._data.append({"name": self._functions.name(f"obsData_{name}"), **data})

    def _mixture(self, channel: Shaped) -> str:
        expectation = channel.expectation
        for is_there, what in (
            (expectation.ranges, "the fit ranges"),
            (expectation.conditional, "the conditional observables"),
            (any(isinstance(x, Category) for x in channel.observables), "the categories"),
            (channel.data.typical_weight, "the errors of weighted events"),
        ):
            if is_there:
                raise ModelError(what)
        summands = [
            self._shape(component.shape, f"{component.name}_{channel.name}") for component in channel.components
        ]
        if isinstance(channel, BinnedChannel) and not expectation.at_centres:
            if len(channel.observables) > 1:
                raise ModelError("shapes that are integrated over bins of several observables")
            keys = {"observable": self._functions.observable(channel.axes[0]), "epsilon": 1e-10}
            summands = [self._add(f"{name}_binned", "binsampling_dist", pdf=name, **keys) for name in summands]
        weights: Sequence[Formula] = [component.events for component in channel.components]
        if not expectation.extended:
            weights = [weight / sum(weights[1:], weights[0]) for weight in weights[:-1]]
        if not weights:
            return summands[0]
        coefficients = [self._functions.argument(weight, f"yield_{channel.name}") for weight in weights]
        keys = {"summands": summands, "coefficients": coefficients, "extended": expectation.extended}
        return self._add(f"model_{channel.name}", "mixture_dist", **keys)

    def _events(self, channel: Shaped) -> Entry:
        if isinstance(channel, BinnedChannel):
            if len(channel.axes) < len(channel.observables):
                raise ModelError("observables that are integrated out")
            edges = (
                e[np.append(kept, False) | np.append(False, kept)]
                for e, kept in zip(channel.edges, channel.fitted, strict=True)
            )
            axes = [self._axis(x, own) for x, own in zip(channel.axes, edges, strict=True)]
            return {"type": "binned", "axes": axes, "contents": channel.data.values.tolist()}
        events = channel.data
        rows = np.column_stack([events.columns[x.name] for x in channel.observables]).tolist()
        axes = [self._functions.ranges[self._functions.observable(x)] for x in channel.observables]
        weights = {} if events.weights is None else {"weights": events.weights.tolist()}
        return {"type": "unbinned", "axes": axes, "entries": rows, **weights}

    def _axis(self, x: Observable, edges: Any) -> Entry:
        name = self._functions.observable(x)
        if not np.allclose(edges, np.linspace(edges[0], edges[-1], len(edges)), rtol=1e-14, atol=0):
            return {"name": name, "edges": edges.tolist()}
        return {"name": name, "min": float(edges[0]), "max": float(edges[-1]), "nbins": len(edges) - 1}

    def _shape(self, shape: Shape, name: str) -> str:
        if shape not in self._shapes:
            kind, keys = self._described(shape, name)
            self._shapes[shape] = self._add(name, kind, **keys)
        return self._shapes[shape]

    def _described(self, shape: Shape, name: str) -> tuple[str, Entry]:
        functions = self._functions
        if isinstance(shape, Envelope):
            raise ModelError(f"the envelope {shape.name!r}")
        if shape.given:
            raise ModelError(f"the conditional density {shape!r}")
        x = functions.observable(shape.observables[0])
        if type(shape) in _TYPES:
            kind, first, *keys = _TYPES[type(shape)].split()
            return kind, {first: x, **dict(zip(keys, self._arguments(shape.arguments()[1:]), strict=True))}
        if isinstance(shape, shapes.Exponential):
            return "exponential_dist", {"x": x, "c": functions.argument(-shape.formulas[0], f"minus_{name}")}
        if isinstance(shape, shapes.Uniform) and shape.arguments()[1:] == (shape.x.lower, shape.x.upper):
            return "uniform_dist", {"x": [x]}
        if isinstance(shape, shapes.Histogram) and shape.is_plain:
            own, counts, edges = shape.arguments()
            if (edges[0], edges[-1]) == (own.lower, own.upper):
                return "histogram_dist", {"data": {"axes": [self._axis(own, edges)], "contents": counts.tolist()}}
        children = [self._shape(child, name) for child in shape.children]
        if isinstance(shape, shapes.Sum):
            return "mixture_dist", {"summands": children, "coefficients": list(self._arguments(shape.formulas))}
        if isinstance(shape, shapes.Product | shapes.Acceptance):
            efficiencies = [self._add(name, "generic_dist", expression=functions.text(f)) for f in shape.formulas]
            return "product_dist", {"factors": [*children, *efficiencies]}
        try:
            if isinstance(shape, shapes.Formula) and shape.simulation is None:
                inside = shape.formulas[0] if shape.region is None else where(shape.region, shape.formulas[0], 0)
                return "generic_dist", {"expression": functions.text(inside)}
            if isinstance(shape, Univariate):
                return "generic_dist", {"expression": functions.text(shape.unlevelled().curve().value)}
        except ModelError:
            pass
        raise ModelError(f"the shape {shape!r}")

    def _arguments(self, arguments: Sequence[Any]) -> Iterator[Any]:
        for item in arguments:
            yield list(self._arguments(item)) if isinstance(item, tuple) else self._functions.argument(item)
