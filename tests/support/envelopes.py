"""A peak on a falling spectrum, under an envelope of three functions."""

import numpy as np

import hepprof as hp

M = hp.Observable("m", 100, 180)
EDGES = np.linspace(100, 180, 41)
MU = hp.Parameter("mu", 1.0)


def functions(tag=""):
    def free(name, value):
        return hp.Parameter(f"{name}{tag}", value)

    return {
        "exp": hp.shapes.Exponential(M, free("a", -0.02)),
        "power": hp.shapes.PowerLaw(M, free("p", -3.0)),
        "cubic": hp.shapes.Chebyshev(M, coefficients=[free("c1", -0.7), free("c2", 0.15), free("c3", 0.0)]),
    }


def channel(seed, tag="", penalty=1, binned=True, events=3000, width=5.0):
    random = np.random.default_rng(seed)
    truth = hp.shapes.Sum([hp.shapes.Exponential(M, -0.01), hp.shapes.PowerLaw(M, -5.0)], [random.uniform()])
    masses = truth.sample(events, random)["m"]
    peak = hp.shapes.Gaussian(M, 125 * (1 + 0.005 * hp.Nuisance("scale")), width)
    components = [
        hp.Component("signal", peak, 40 * MU * 1.05 ** hp.Nuisance("lumi")),
        hp.Component(
            "background", hp.Envelope(f"family{tag}", functions(tag), penalty), hp.Parameter(f"B{tag}", events)
        ),
    ]
    if binned:
        return hp.BinnedChannel(f"gg{tag}", np.histogram(masses, EDGES)[0], components)
    return hp.UnbinnedChannel(f"gg{tag}", masses, components)


def single(seed, **options):
    return hp.Model([channel(seed, **options)], poi="mu")


def alone(model, name):
    """The model with one function and no envelope, so no penalty."""
    (only,) = model.parts
    envelope = only.components[1].shape
    return model.with_parts([only.replacing(envelope, envelope.functions[name])])


FREE = {"exp": 1, "power": 1, "cubic": 3}
