"""Nodes as the decoder gives them, for the classes that ROOT alone cannot write."""

import numpy as np
import pytest

import hepprof as hp
from hepprof.io.rooworkspace.assembly import model_of, variables_for
from hepprof.io.rooworkspace.graph import CONSTANT, VARIABLE, Binning, Data, Node, Setup, Workspace
from hepprof.io.rooworkspace.options import WorkspaceOptions
from hepprof.io.rooworkspace.scope import Scope, observable

EDGES, COUNTS = np.arange(5.0), np.array([31.0, 22, 9, 4])
NOMINAL, ERRORS = np.array([20.0, 14, 6, 2]), np.array([2.0, 1.5, 1, 0.8])
UP, DOWN = np.array([24.0, 14, 4, 0.5]), np.array([18.0, 15, 6.5, 2.5])


def variable(name, value, low=-50.0, high=50.0):
    members = {"value": value, "constant": False, "binning": Binning(low, high), "ranges": {}, "unit": ""}
    return Node(name, VARIABLE, members)


def number(value):
    return Node(str(value), CONSTANT, {"value": value})


def node(kind, is_pdf=True, **members):
    return Node(
        kind, kind, {k: number(v) if type(v) is float and k[-1] != "_" else v for k, v in members.items()}, is_pdf
    )


X, THETA, N = variable("x", 1, 0, 4), variable("theta", 0), variable("n", 60, 0, 500)


def template(values):
    return {"size_": 4, "values_": np.append(values, [0, 0]), "binEdges_": np.arange(7.0)}


def smooth(theta, up, down, width=1.0):
    t = np.clip(theta / width, -1, 1)
    return theta * (up - down + t * (15 - 10 * t**2 + 3 * t**4) / 8 * (up + down)) / 2


def scope(*observables):
    return Scope(variables_for(WorkspaceOptions()), {x.name: observable(x) for x in observables})


def histogram(storage, **members):
    common = {"x_": X, "cache_": template(NOMINAL), "binerrors_": template(ERRORS), "vsmooth_par_": 1.0, "vtype_": 0}
    return Node("h", "CMSHistFunc", common | {"storage_": storage, "vmorphs_": []} | members)


def summed(function):
    return node("RooRealSumPdf", _funcList=[function], _coefList=[variable("r", 1)], _extended=True)


def model_with(pdf):
    data = Data("data_obs", {"x": EDGES[:-1] + 0.5}, COUNTS, {})
    return model_of(Workspace("w", {"pdf": pdf}, {"data_obs": data}, {"m": Setup("pdf")}, {}), WorkspaceOptions())


def check(pdf, expected, points):
    model = model_with(pdf)
    found = np.array([hp.nll(model, point) for point in points])
    wanted = np.array(
        [np.sum(expected(**p) - COUNTS * np.log(expected(**p))) + p.get("pooled", 0) ** 2 / 2 for p in points]
    )
    assert found - found[0] == pytest.approx(wanted - wanted[0], abs=1e-7)
    return model
