"""Probability densities of observables: `hp.shapes`."""

from hepprof.model.shapes.base import Acceptance, Product, Shape
from hepprof.model.shapes.combined import Sum
from hepprof.model.shapes.continua import Argus, Bernstein, Chebyshev, Exponential, PowerLaw, Uniform
from hepprof.model.shapes.custom import Formula, Function
from hepprof.model.shapes.gaussians import (
    BifurcatedGaussian,
    CrystalBall,
    DecayGaussian,
    DoubleCrystalBall,
    Gaussian,
    JohnsonSU,
)
from hepprof.model.shapes.resonances import BreitWigner, Landau, RelativisticBreitWigner, Voigtian
from hepprof.model.shapes.tabulated import Histogram, KernelDensity, Steps

__all__ = [
    "Acceptance",
    "Argus",
    "Bernstein",
    "BifurcatedGaussian",
    "BreitWigner",
    "Chebyshev",
    "CrystalBall",
    "DecayGaussian",
    "DoubleCrystalBall",
    "Exponential",
    "Formula",
    "Function",
    "Gaussian",
    "Histogram",
    "JohnsonSU",
    "KernelDensity",
    "Landau",
    "PowerLaw",
    "Product",
    "RelativisticBreitWigner",
    "Shape",
    "Steps",
    "Sum",
    "Uniform",
    "Voigtian",
]
