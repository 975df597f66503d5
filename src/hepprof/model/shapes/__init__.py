"""Probability densities of observables: `hp.shapes`."""

from hepprof.model.shapes.base import Acceptance, Product, Shape
from hepprof.model.shapes.combined import Sum
from hepprof.model.shapes.continua import Argus, Bernstein, Chebyshev, Exponential, PowerLaw, Uniform
from hepprof.model.shapes.custom import Formula, Function
from hepprof.model.shapes.joint.coherent import CoherentSum
from hepprof.model.shapes.joint.cuts import Restricted, Truncated
from hepprof.model.shapes.peaks.gaussians import (
    BifurcatedGaussian,
    CrystalBall,
    DecayGaussian,
    DoubleCrystalBall,
    Gaussian,
    JohnsonSU,
)
from hepprof.model.shapes.peaks.hypatia import Hypatia
from hepprof.model.shapes.peaks.resonances import BreitWigner, Landau, RelativisticBreitWigner, Voigtian
from hepprof.model.shapes.peaks.skewed import (
    Cruijff,
    ErfcExponential,
    Gamma,
    GaussianExpTails,
    LogNormal,
    Novosibirsk,
    StudentT,
)
from hepprof.model.shapes.smearing.convolution import Convolution
from hepprof.model.shapes.smearing.decay import Decay
from hepprof.model.shapes.tabulated import Histogram, KernelDensity, Steps
from hepprof.model.shapes.tabulated.morphing import Morph
from hepprof.model.shapes.tabulated.spline import Spline

__all__ = [
    "Acceptance",
    "Argus",
    "Bernstein",
    "BifurcatedGaussian",
    "BreitWigner",
    "Chebyshev",
    "CoherentSum",
    "Convolution",
    "Cruijff",
    "CrystalBall",
    "Decay",
    "DecayGaussian",
    "DoubleCrystalBall",
    "ErfcExponential",
    "Exponential",
    "Formula",
    "Function",
    "Gamma",
    "Gaussian",
    "GaussianExpTails",
    "Histogram",
    "Hypatia",
    "JohnsonSU",
    "KernelDensity",
    "Landau",
    "LogNormal",
    "Morph",
    "Novosibirsk",
    "PowerLaw",
    "Product",
    "RelativisticBreitWigner",
    "Restricted",
    "Shape",
    "Spline",
    "Steps",
    "StudentT",
    "Sum",
    "Truncated",
    "Uniform",
    "Voigtian",
]
