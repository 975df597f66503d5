"""Writes classes.root and classes.json: RooFit's less usual classes and uses, and its -ln L for each. It needs ROOT.

A case builds the pdf `model` in a workspace. ROOT's default backend crashes on some, and misnormalises others; those
take its legacy one.
"""

import itertools
import json
import os
from types import SimpleNamespace

import numpy as np
import ROOT
from write import FALL, HERE, PEAK, X, differences, free

CASES = {}
OBSERVABLES = ("x", "y", "t", "dt", "tag", "mix", "charge", "passed", "region", "year")
T, TAG, TAU, DM = "t[-6,8]", "tag[B0=1,B0bar=-1]", "tau[1.5,0.5,3]", "dm[0.8,0.2,2]"
WIDE = "t[-30,30]"  # RooFit's integral of a decay through a RooGExpModel is wrong where the range cuts it
SMEAR = "GaussModel::smear(t,bias[0.1,-1,1],sigma[0.4,0.1,1])"
Y, OTHER = "y[0.5,2]", "Exponential::other(y,d[-1,-3,0])"
SUM = "SUM::{}(s[40,0,200]*peak,b[110,0,500]*fall)"


def case(*commands, name=None, variant=None, **options):
    """Registers factory commands; without a `name`, it decorates a function that does the rest."""

    def register(finish):
        CASES[name or finish.__name__ + (f"_{variant}" if variant is not None else "")] = commands, finish, options

    return register(lambda w: None) if name else register


def add(w, kind, name, *arguments):
    """Imports a new object. Text among the arguments is a name in the workspace, or a command that makes one."""

    def found(item):
        if isinstance(item, list):
            return ROOT.RooArgList([found(entry) for entry in item])
        if isinstance(item, str) and item[0].isdigit():
            return ROOT.RooFit.RooConst(float(item))
        return (w.arg(item) or w.factory(item)) if isinstance(item, str) else item

    w.Import(getattr(ROOT, kind)(name, "", *map(found, arguments)), RecycleConflictNodes=True, Silence=True)
    return w[name]


def filled(w, pdf, names, events=3000):
    return w[pdf].generateBinned([w[name] for name in names], events, Name=f"{pdf}_histogram")


for side in ("SingleSided", "DoubleSided", "Flipped"):
    case(
        T,
        SMEAR,
        "GaussModel::wide(t,0,broad[1.1,0.5,3])",
        "AddModel::both({smear,wide},{core[0.7,0,1]})",
        f"Decay::decay(t,{TAU},both,{side})",
        "SUM::model(f[0.3,0,1]*both,decay)",
        name=f"decay_{side}",
    )
    case(
        WIDE,
        "GExpModel::smear(t,sigma[0.4,0.1,1],tail[0.6,0.1,1.2])",
        f"Decay::decay(t,{TAU},smear,{side})",
        "SUM::model(f[0.3,0,1]*smear,decay)",
        name=f"tailed_resolution_{side}",
    )
case(
    WIDE,
    "GExpModel::smear(t,sigma[0.4,0.1,1],tail[0.6,0.1,1.2],false,Flipped)",
    f"BDecay::model(t,{TAU},dg[0.2,-0.6,0.6],1,A[-0.3,-1,1],C[0.3,-1,1],S[0.5,-1,1],{DM},smear,DoubleSided)",
    name="tailed_b_decay",
)
case(
    T,
    SMEAR,
    "AddModel::both({smear,TruthModel::truth(t)},{core[0.7,0,1]})",
    f"Decay::model(t,{TAU},both,SingleSided)",
    name="partly_true_decay",
)
case(T, "TruthModel::truth(t)", f"Decay::model(t,{TAU},truth,DoubleSided)", name="true_decay")
case(
    T,
    "GaussModel::smear(t,bias[0.1,-1,1],scale[1.1,0.5,2],dt[0.1,1])",
    f"Decay::decay(t,{TAU},smear,SingleSided)",
    "PROD::model(decay|dt,Gamma::errors(dt,k[4,2,9],0.1,0))",
    name="per_event_errors",
)
case(
    T,
    TAG,
    SMEAR,
    "prod::odd(1,A[-0.3,-1,1])",  # of a bare variable, RooFit would keep a stale sum over the tag
    "expr::cosine('tag*C',tag,C[0.3,-1,1])",
    "expr::sine('tag*S',tag,S[0.5,-1,1])",
    f"BDecay::model(t,{TAU},dg[0.2,-0.6,0.6],1,odd,cosine,sine,{DM},smear,DoubleSided)",
    name="b_decay",
)
case(
    T,
    "TruthModel::truth(t)",
    f"BDecay::decay(t,{TAU},dg[0.2,-0.6,0.6],1,A[-0.3,-1,1],C[0.3,-1,1],S[0.5,-1,1],{DM},truth,SingleSided)",
    "EffProd::model(decay,expr::acceptance('1-0.5*exp(-rise*t*t)',t,rise[1,0.2,3]))",
    name="true_b_decay",
)
MISTAG = "omega[0.2,0,0.5],dw[0.05,-0.2,0.2]"
case(
    T,
    SMEAR,
    f"BMixDecay::model(t,mix[mixed=-1,unmixed=1],{TAG},{TAU},{DM},{MISTAG},smear,DoubleSided)",
    name="mixing",
)
case(
    T,
    SMEAR,
    f"BCPEffDecay::model(t,{TAG},{TAU},{DM},omega[0.2,0,0.5],-1,size[0.9,0.5,1.5],phase[0.6,-1,1],ratio[1.1,0.5,2],"
    "dw[0.05,-0.2,0.2],smear,DoubleSided)",
    name="cp_eigenstate",
    unused=["ratio"],
)
case(
    T,
    SMEAR,
    f"BCPGenDecay::model(t,{TAG},{TAU},{DM},omega[0.2,0,0.5],C[0.3,-1,1],S[0.5,-1,1],dw[0.05,-0.2,0.2],"
    "asymmetry[0.05,-0.2,0.2],smear,DoubleSided)",
    name="cp_general",
)
case(
    X,
    "passed[accept=1,reject=0]",
    "expr::eff('top/(1+exp(edge-x))',x,top[0.8,0.5,0.95],edge[4,2,6])",
    "Efficiency::chance(eff,passed,'accept')",
    FALL,
    "PROD::model(chance|x,fall)",
    name="efficiency_and_spectrum",
)
case(
    X,
    "passed[accept=1,reject=0]",
    "expr::eff('top/(1+exp(edge-x))',x,top[0.8,0.5,0.95],edge[4,2,6])",
    "Efficiency::model(eff,passed,'accept')",
    name="efficiency_given_x",
    conditional=["x"],
)
case(
    X,
    TAG,
    PEAK,
    "EXPR::sides('1+a*tag',tag,a[0.2,-1,1])",
    "PROD::model(peak,sides)",
    name="category_in_formula",
    backend="legacy",
)
for label, (power, zeta, beta) in {"general": (-2.5, 0.7, 0.1), "power_law": (-2.5, 0, 0)}.items():
    case(
        X,
        f"Hypatia2::model(x,power[{power},-6,-1.2],{f'zeta[{zeta},0.1,3]' if zeta else 0},{beta},sigma[0.6,0.3,2],"
        "mu[5,4,6],al[1.5,0.5,4],nl[2,1,6],ar[2,0.5,4],nr[3,1,6])",
        name=f"hypatia_{label}",
    )
case(X, "BukinPdf::model(x,mu[5,4,6],sigma[0.8,0.3,2],xi[0.15,0.05,0.5],r1[-0.1,-1,0],r2[-0.2,-1,0])", name="bukin")
case(
    X,
    "GaussExpTails::a(x,mu[5,4,6],sigma[0.6,0.3,2],kl[1,0.3,3],kh[1.5,0.3,3])",
    "ChiSquarePdf::z(x,ndof[4,2,9])",
    "LegacyExpPoly::e(x,{e1[0.3,-1,1],e2[-0.05,-0.2,0]})",
    "SUM::model(f[0.3,0,1]*a,g[0.3,0,1]*z,e)",
    name="further_shapes",
)
case(X, "Novosibirsk::model(x,mu[5,4,6],sigma[0.6,0.3,2],tail[-0.2,-0.5,-0.05])", name="novosibirsk")


@case("x[-1,1]", "y[-3.141592653589793,3.141592653589793]", backend="legacy")
def angular(w):
    add(w, "RooLegendre", "p2", "x", 2, 0)
    add(w, "RooLegendre", "p21", "x", 2, 1, 1, 1)
    add(w, "RooSpHarmonic", "y21", "x", "y", 2, 1)
    add(w, "RooSpHarmonic", "y22", "x", "y", 2, -2, 1, 0)
    w.factory("EXPR::model('1+a*p2+b*p21+c*y21+d*y22',p2,p21,y21,y22,a[0.3,-1,1],b[0.1,-1,1],c[0.4,-1,1],d[0.5,-1,1])")


@case(X, Y)
def joint_gaussian(w):
    matrix = ROOT.TMatrixDSym(2)
    matrix[0][0], matrix[0][1], matrix[1][0], matrix[1][1] = 0.25, 0.02, 0.02, 0.01
    add(w, "RooMultiVarGaussian", "model", ["x", "y"], ["mx[5,4,6]", "my[1.25,1.1,1.4]"], matrix)


@case(X, FALL)
def step_functions(w):
    add(w, "RooStepFunction", "steps", "x", ["h0[1,0.2,3]", "h1[2,0.2,3]", "1.5"], ["1", "3", "6", "9"], False)
    add(w, "RooStepFunction", "slopes", "x", ["h1", "h0", "0.5"], ["1", "3", "6", "9"], True)
    add(w, "RooEffProd", "a", "fall", "steps")
    add(w, "RooEffProd", "z", "fall", "slopes")
    w.factory("SUM::model(f[0.4,0,1]*a,z)")


@case(X, "m[2.4,1,5]")
def splines(w):
    knots, values = (ROOT.std.vector["double"](row) for row in ([1, 2, 3.5, 5], [4.0, 4.6, 5.5, 5.8]))
    add(w, "RooSpline", "mean", "m", knots, values, 3)
    add(w, "RooSpline", "width", "m", knots, ROOT.std.vector["double"]([0.5, 0.6, 0.9, 1]), 3, False, True)
    w.factory("Gaussian::model(x,mean,width)")


@case(X, "u[0.5,0,1]", "v[1.2,0.5,2]")
def polynomials_of_parameters(w):
    polynomial = ROOT.RooPolyFunc("mean", "", ROOT.RooArgList(w["u"], w["v"]))
    polynomial.addTerm(4)
    polynomial.addTerm(0.5, w["u"], 2, w["v"], 1)
    polynomial.addTerm(0.3, w["v"], 2)
    w.Import(polynomial, RecycleConflictNodes=True)
    w.factory("Gaussian::model(x,mean,0.8)")


@case(X, PEAK, FALL, "SUM::both(f[0.4,0,1]*peak,fall)", "ExtendedTerm::count(n[140,0,500])")
def extended_term(w):
    add(w, "RooProdPdf", "model", ["both", "count"])


@case(
    X,
    Y,
    OTHER,
    "Gaussian::a(x,prod::mean(y,k[4,3,5]),sigma[0.8,0.3,2])",
    "PROD::joint(a|y,other)",
    hidden=["y"],
    backend="legacy",
)
def projection(w):
    projected = w["joint"].createProjection([w["y"]])
    projected.SetName("model")
    w.Import(projected, RecycleConflictNodes=True)


@case("x[-6,6]", "BreitWigner::line(x,mu[0,-1,1],width[0.8,0.3,2])", "Gaussian::smear(x,0,sigma[0.5,0.2,1])")
def numerical_convolution(w):
    add(w, "RooNumConvPdf", "model", "x", "line", "smear")


@case(X, PEAK, FALL, "CBShape::smear(x,0,sigma,alpha[1.2,0.5,3],3)")
def convolved_histogram(w):
    w["x"].setBins(40)
    add(w, "RooHistPdf", "line", ["x"], filled(w, "peak", "x"))
    w["x"].setBins(400, "cache")
    add(w, "RooFFTConvPdf", "signal", "x", "line", "smear")
    w.factory("SUM::model(s[40,0,200]*signal,b[110,0,500]*fall)")


def plane(w, order):
    w["x"].setBins(6)
    w["y"].setBins(4)
    w.factory("EXPR::source('1+x*y*y',x,y)")
    return add(w, "RooHistPdf", "table", ["x", "y"], filled(w, "source", "xy"), order)


for order in (0, 1):

    @case(X, Y, PEAK, OTHER, "PROD::smooth(peak,other)", variant=order)
    def histogram_2d(w, order=order):
        plane(w, order)
        w.factory("SUM::model(s[40,0,200]*smooth,b[110,0,500]*table)")


@case(X, Y, PEAK, FALL, OTHER)
def conditional_histogram(w):
    plane(w, 0)
    w.factory("SUM::model(s[40,0,200]*PROD::a(table|x,peak),b[110,0,500]*PROD::z(fall,other))")


@case(X, Y, PEAK, OTHER, "PROD::smooth(peak,other)", binned=True)
def binned_2d(w):
    plane(w, 0)
    w.factory("SUM::model(s[40,0,200]*smooth,b[110,0,500]*table)")


@case(X, PEAK, FALL)
def shifted_histogram(w):
    w["x"].setBins(16)
    moved = w.factory("expr::moved('x-shift',x,shift[0.1,-0.5,0.5])")
    add(w, "RooHistPdf", "table", [moved], ["x"], filled(w, "peak", "x"), 1)
    w.factory("SUM::model(f[0.4,0,1]*table,fall)")


@case(X, PEAK, FALL, binned=True)
def uneven_bins(w):
    w["x"].setBinning(ROOT.RooBinning(5, np.array([1, 2, 4, 4.5, 6, 9.0])))
    add(w, "RooHistPdf", "table", ["x"], filled(w, "peak", "x"))
    w.factory("SUM::model(s[40,0,200]*table,b[110,0,500]*fall)")


@case(X, PEAK, FALL, binned=True)
def barlow_beeston(w):
    w["x"].setBins(4)
    for name in ("peak", "fall"):
        histogram = filled(w, name, "x", 400)
        histogram.add(filled(w, "fall", "x", 100))
        add(w, "RooParamHistFunc", f"{name}_bins", histogram, "x")
        add(w, "RooHistConstraint", f"{name}_known", ROOT.RooArgSet(w[f"{name}_bins"]))
    add(w, "RooRealSumPdf", "events", ["peak_bins", "fall_bins"], ["s[0.05,0,1]", "b[0.1,0,1]"], True)
    w.factory("PROD::model(events,peak_known,fall_known)")


for setting in ("Linear", "NonLinear", "NonLinearPosFractions", "NonLinearLinFractions", "SineLinear"):

    @case(
        X,
        "Gaussian::a(x,4,0.5)",
        "CBShape::z(x,5,0.7,1.5,3)",
        "Gaussian::e(x,5.5,width[0.9,0.5,1.2])",
        FALL,
        source="z",
        variant=setting,
        backend="legacy",
    )
    def moment_morph(w, setting=setting):
        points, kind = ROOT.TVectorD(3, np.array([1.0, 2, 4])), getattr(ROOT.RooMomentMorph, setting)
        add(w, "RooMomentMorph", "signal", "m[2.6,1,4]", ["x"], ["a", "z", "e"], points, kind)
        w.factory("SUM::model(f[0.6,0,1]*signal,fall)")


@case(X, "Gaussian::a(x,4,0.6)", "Gaussian::z(x,5.5,0.9)", FALL, source="z", backend="legacy")
def vertical_moment_morph(w):
    w["x"].setBins(16)
    tables = [add(w, "RooHistPdf", f"{name}_table", ["x"], filled(w, name, "x")) for name in "az"]
    points = ROOT.TVectorD(2, np.array([0.0, 1]))
    add(w, "RooMomentMorph", "signal", "m[0.4,0,1]", ["x"], tables, points, ROOT.RooMomentMorph.Linear)
    w["signal"].useHorizontalMorphing(False)
    w.factory("SUM::model(f[0.6,0,1]*signal,fall)")


for label, order in {"histograms": 1, "steps": 0, "sums": None}.items():

    @case(X, "Gaussian::a(x,4,0.6)", "Gaussian::z(x,5.5,0.9)", FALL, source="z", variant=label, backend="legacy")
    def moment_morph_of(w, order=order):
        w["x"].setBins(16)
        if order is None:
            parts = ["SUM::both(0.7*a,Gaussian::wide(x,4.3,1.5))", "z"]
        else:
            # RooFit keeps integrals by name, even across workspaces.
            parts = [add(w, "RooHistPdf", f"{name}_order{order}", ["x"], filled(w, name, "x"), order) for name in "az"]
        points = ROOT.TVectorD(2, np.array([0.0, 1]))
        add(w, "RooMomentMorph", "signal", "m[0.4,0,1]", ["x"], parts, points, ROOT.RooMomentMorph.Linear)
        w.factory("SUM::model(f[0.6,0,1]*signal,fall)")


@case(X, Y, FALL, OTHER, "PROD::events(fall,other)")
def yield_from_a_joint_integral(w):
    terms = ["expr::u('exp(-k*x*y)',k[0.1,0,1],x,y)", "expr::v('x*y',x,y)"]
    add(w, "RooRealSumPdf", "model", terms, ["s[10,0,100]", "b[1,0,10]"], True)


@case(X, PEAK)
def pdf_inside_a_term(w):
    add(w, "RooRealSumPdf", "model", ["prod::u(peak,k[1,0,3])", "expr::v('x',x)"], ["s[40,0,200]", "b[2,0,20]"], True)


@case(X, Y, PEAK)
def histogram_2d_times_a_peak(w):
    plane(w, 0)
    w.factory("PROD::model(table,peak)")


@case(X, PEAK, FALL)
def mirrored_kernels(w):
    add(w, "RooKeysPdf", "keys", "x", w["fall"].generate([w["x"]], 100), ROOT.RooKeysPdf.MirrorBoth, 2.0)
    w.factory("SUM::model(f[0.4,0,1]*peak,keys)")


REGIONS = (X, PEAK, FALL, SUM.format("first"), "SUM::second(t0[20,0,99]*peak,d[60,0,500]*Uniform::flat(x))")


@case(*REGIONS, "SIMUL::model(region[one,two],one=first,two=second)", binned=True)
def binned_simultaneous(w):
    w["x"].setBins(10)


case(
    *REGIONS,
    "SIMUL::model(region[one,two],one=first,two=second)",
    name="simultaneous_sidebands",
    range="low,high",
    backend="legacy",
)
case(
    X,
    PEAK,
    FALL,
    "SIMUL::model(region[one,two],one=peak,two=fall)",
    "PROD::events(peak,EXPR::both('1+region',region))",
    name="simultaneous_shapes",
)
case(
    *REGIONS,
    "SIMUL::both(region[one,two],one=first,two=second)",
    "PROD::model(both,Gaussian::known(mu,5.1,0.2))",
    name="constrained_simultaneous",
    backend="legacy",
)


case(X, PEAK, FALL, "SUM::model(f[0.4,0,1]*peak,fall)", name="fractions_in_sidebands", range="low,high")
case(X, "Chebychev::model(x,{a[0.2,-1,1],a2[-0.1,-1,1]})", name="polynomial_in_range", range="low")


for label, weights in {"extended": "s[40,0,200]*a,b[110,0,500]*z", "fractions": "f[0.3,0,1]*a,z"}.items():

    @case(
        X,
        Y,
        PEAK,
        FALL,
        OTHER,
        "PROD::a(peak,other)",
        "PROD::z(fall,other)",
        f"SUM::model({weights})",
        variant=label,
        backend="legacy",
        range="low,high",
    )
    def boxes(w):
        w["y"].setRange("low", 0.5, 1.2)
        w["y"].setRange("high", 1, 2)


@case(X, PEAK, FALL, "SUM::model(f[0.4,0,1]*peak,fall)")
def after_a_fit_in_a_range(w):
    w["model"].fitTo(w["model"].generate([w["x"]], 500), Range="low,high", PrintLevel=-1)
    for name, value in (("f", 0.4), ("mu", 5), ("sigma", 0.6)):
        w[name].setVal(value)


@case(X, FALL)
def normalisation_range(w):
    w["fall"].setNormRange("low")
    w["fall"].SetName("model")


@case(X, PEAK, FALL, SUM.format("inner"), "Uniform::flat(x)", "ExtendPdf::rest(flat,n[30,0,99])")
def nested_extended(w):
    add(w, "RooAddPdf", "model", ["inner", "rest"])


@case(X, PEAK, FALL, "pick[a=0,z=1]")
def function_by_index(w):
    w["pick"].setIndex(1)
    w["pick"].setConstant()
    add(w, "RooMultiReal", "mean", "pick", ["4", "expr::moved('mu+0.2',mu)"])
    w.factory("Gaussian::model(x,mean,sigma)")


@case(X, "expr::u('exp(-a*x)',x,a[0.3,0.1,1])", "expr::v('x*x/50',x)")
def amplitude_fractions(w):
    add(w, "RooRealSumPdf", "model", ["u", "v"], ["f[0.6,0,1]"])


case(
    X,
    Y,
    "Gaussian::a(x,prod::mean(y,k[4,3,5]),sigma[0.8,0.3,2])",
    OTHER,
    "PROD::model(a,other)",
    name="plain_product",
    backend="legacy",
)
case(X, Y, "Gaussian::model(x,prod::mean(y,k[4,3,5]),sigma[0.8,0.3,2])", name="gaussian_of_two")
case(
    X,
    Y,
    FALL,
    "Gaussian::a(x,mu[5,4,6],prod::width(y,k[0.6,0.3,2]))",
    "SUM::model(s[40,0,200]*a,b[110,0,500]*fall)",
    name="extended_conditional",
    conditional=["y"],
)


@case(
    X,
    PEAK,
    FALL,
    "ExtendPdf::a(peak,s[40,0,200])",
    "ExtendPdf::z(fall,b[110,0,500])",
    range="low,high",
    backend="legacy",
)
def extended_terms_in_sidebands(w):
    add(w, "RooAddPdf", "model", ["a", "z"])


case(X, PEAK, FALL, SUM.format("inner"), "ExtendPdf::model(inner,scale[0.9,0,5])", name="extended_twice")
case(
    X,
    Y,
    PEAK,
    FALL,
    "expr::share('f*y/2',f[0.6,0,1],y)",
    "SUM::model(share*peak,fall)",
    "PROD::events(peak,Uniform::even(y))",
    name="per_event_fractions",
    conditional=["y"],
)
case(
    X,
    TAG,
    "Gaussian::model(x,expr::mean('mu+(tag==tag::B0)*d',mu[5,4,6],tag,d[0.5,0,1]),0.8)",
    name="named_state",
    backend="legacy",
)


@case(*REGIONS, "SIMUL::model(region[one,two],one=first,two=second)", range="early", unused=["d", "t0"])
def range_of_states(w):
    w["region"].setRange("early", "one")


@case(X, Y, "year[a1=1,a2=2,z=3]", backend="legacy", conditional=["y", "year"])
def derived_categories(w):
    period, side = (
        ROOT.RooMappedCategory("period", "", w["year"], "late", 0),
        ROOT.RooThresholdCategory("side", "", w["y"], "above", 0),
    )
    period.map("a*", "early", 1)
    side.addThreshold(1.25, "below", 1)
    w["y"].setBins(2, "halves")
    for category in (period, side, ROOT.RooBinningCategory("half", "", w["y"], "halves")):
        w.Import(category, RecycleConflictNodes=True)
    w.factory("expr::mean('4+a*period+d*side+e*half',a[0.5,0,1],period,d[0.3,0,1],side,e[0.7,0,1],half)")
    w.factory("Gaussian::model(x,mean,0.8)")


@case(T, TAG, SMEAR, "charge[plus=1,minus=-1]")
def two_charges(w):
    tagging = "omega[0.2,0,0.5]", "dw[0.05,-0.2,0.2]", "charge", "1", "wrong[0.1,0,0.3]", "acp[0.1,-1,1]"
    terms = "C[0.3,-1,1]", "dC[0.1,-1,1]", "S[0.4,-1,1]", "dS[-0.1,-1,1]"
    add(w, "RooNonCPEigenDecay", "model", "t", "tag", TAU, DM, *tagging, *terms, "smear")


case(
    WIDE,
    SMEAR,
    "GExpModel::tailed(t,broad[0.7,0.3,2],tail[0.6,0.1,1.2])",
    "AddModel::both({smear,tailed},{core[0.7,0,1]})",
    f"Decay::model(t,{TAU},both,SingleSided)",
    name="partly_tailed_decay",
)
PEAKS = "Gaussian::a(x,4,0.5)", "CBShape::z(x,5,0.7,1.5,3)", "Gaussian::events(x,5,1.2)"


@case(X, *PEAKS, "Gaussian::e(x,5.5,width[0.9,0.5,1.2])", backend="legacy")
def moment_morph_function(w):
    points = ROOT.TVectorD(3, np.array([1.0, 2, 4]))
    add(w, "RooMomentMorphFunc", "signal", "m[2.6,1,4]", ["x"], ["a", "z", "e"], points)
    add(w, "RooRealSumPdf", "model", ["signal", "expr::slope('x/5',x)"], ["s[20,0,100]", "b[5,0,50]"], True)


for setting in ("Linear", "NonLinear", "NonLinearPosFractions"):

    @case(X, FALL, PEAKS[-1], variant=setting, backend="legacy")
    def moment_morph_grid(w, setting=setting):
        """The second parameter lies beyond the grid of the function, whose shapes are not normalised."""
        kind, is_pdf = ROOT.RooMomentMorphFuncND, setting != "Linear"
        grid = kind.Grid2(ROOT.RooBinning(2, np.array([0, 1, 3.0])), ROOT.RooBinning(1, 0, 2.0))
        for i, j in np.ndindex(3, 2):
            grid.addPdf(w.factory(f"Gaussian::g{i}{j}(x,{4 + i / 2 + i * j / 4},{0.5 + i / 8 + j / 4})"), i, j)
        parameters = ["u[1.4,0,3]", "v[0.7,0,3]" if is_pdf else "v[2.2,0,3]"]
        add(w, "RooMomentMorphFuncND", "morph", parameters, ["x"], grid, getattr(kind, setting)).setPdfMode(is_pdf)
        add(w, "RooWrapperPdf", "signal", "morph", is_pdf)
        w.factory("SUM::model(f[0.6,0,1]*signal,fall)")


@case(X, FALL, *PEAKS, tolerance=0.02)  # RooFit interpolates between the quantiles that it finds
def quantile_morph(w):
    w["x"].setBins(5000, "cache")
    add(w, "RooIntegralMorph", "signal", "a", "z", "x", "alpha[0.4,0,1]")
    w.factory("SUM::model(f[0.6,0,1]*signal,fall)")


for label, (names, options) in {"line": ("x", "am"), "plane": ("xy", "a"), "fixed_widths": ("xy", "m")}.items():

    @case(X, Y, PEAK, OTHER, "PROD::events(peak,other)", variant=label, on_grid=names, tolerance=3e-3)
    def joint_kernels(w, names=names, options=options):
        source = w.factory("PROD::source(Gaussian::band(x,prod::middle(y,4),1)|y,other)").generate([w["x"], w["y"]], 60)
        keys = ROOT.RooNDKeysPdf("keys", "", ROOT.RooArgList([w[name] for name in names]), source, options)
        ROOT.SetOwnership(keys, False)  # its copies point into it
        w.Import(keys, RecycleConflictNodes=True)
        w.factory(f"SUM::model(f[0.4,0,1]*{'peak' if names == 'x' else 'events'},keys)")


@case(X, Y, "dt[0,1]", "PROD::events(Uniform::u(x),Uniform::v(y),Uniform::r(dt))")
def signed_histograms(w):
    random = np.random.default_rng(1)
    for name, bins in (("x", 4), ("y", 3), ("dt", 2)):
        w[name].setBins(bins)
    for name, lowest in (("a", 1), ("z", 1), ("e", -1)):
        histogram = ROOT.RooDataHist(f"{name}_bins", "", [w["x"], w["y"], w["dt"]])
        for index in range(24):
            histogram.set(index, random.uniform(lowest, lowest + 2), 0)
        add(w, "RooHistFunc", name, ["x", "y", "dt"], histogram)
    add(w, "RooRealSumPdf", "model", list("aze"), ["expr::ca('1-f',f[0.3,0,1])", "f", "expr::ce('sqrt(f*(1-f))',f)"])


case(
    *REGIONS,
    Y,
    "Exponential::other(y,k[-1,-3,0])",
    "SIMUL::both(region[one,two],one=first,two=second)",
    "PROD::model(both,other)",
    name="simultaneous_factor",
    backend="legacy",
)


case(
    X,
    PEAK,
    "SUM::smear(f[0.5,0,1]*Gaussian::core(x,0,0.3),Gaussian::wide(x,0,broad[0.8,0.1,2]))",
    "FCONV::model(x,peak,smear)",
    name="convolved_with_two_gaussians",
)
case(
    X,
    "Voigtian::a(x,mu[5,4,6],width[-0.8,-2,-0.3],sigma[-0.5,-2,-0.2])",
    "SUM::model(f[0.3,0,1]*a,g[0.3,0,1]*Voigtian::e(x,4,width,0),BreitWigner::z(x,6,width))",
    name="negative_widths",
    backend="legacy",
)
for label, command in {
    "sum": "SUM::model(s[30,0,99]*peak,b[100,0,500]*fall)",
    "product": "PROD::model(fall|y,other)",
}.items():

    @case(X, Y, PEAK, FALL, OTHER, "PROD::events(Gaussian::late(x,5,0.9),other)", command, variant=label)
    def moving_end(w):
        w["x"].setRange(w["y"], ROOT.RooFit.RooConst(9))


def summed(pdf, data):
    """In place of `createNLL`, which takes the density of a variable that is integrated out for a constraint."""
    observables = pdf.getObservables(data)

    def term(row):
        observables.assign(data.get(row))
        return -np.log(pdf.getVal(observables))

    return SimpleNamespace(getVal=lambda: sum(map(term, range(data.numEntries()))))


def with_true_kernel_integral(w, data, names):
    """In place of `createNLL`, whose integral of a RooNDKeysPdf is off by some per cent."""
    observables, signal = ROOT.RooArgSet([w[name] for name in names]), w["model"].pdfList()[0]

    def kernels(point):
        for name, value in zip(names, point, strict=True):
            w[name].setVal(value)
        return w["keys"].getVal()

    grids = [w[name].getMin() + (w[name].getMax() - w[name].getMin()) * np.arange(0.5, 300) / 300 for name in names]
    area = sum(map(kernels, itertools.product(*grids))) * np.prod([grid[1] - grid[0] for grid in grids])
    events = [[data.get(row)[name].getVal() for name in names] for row in range(data.numEntries())]

    def term(point):
        return -np.log((1 - w["f"].getVal()) * kernels(point) / area + w["f"].getVal() * signal.getVal(observables))

    return SimpleNamespace(getVal=lambda: sum(map(term, events)))


def written(name):
    """The workspace of a case, and its entry in classes.json."""
    commands, finish, options = CASES[name]
    ROOT.RooRandom.randomGenerator().SetSeed(1)
    w = ROOT.RooWorkspace(name)
    for command in commands:
        w.factory(command)
        if command == X:
            w["x"].setRange("low", 1, 4)
            w["x"].setRange("high", 6, 9)
    finish(w)
    pdf = w["model"]
    observables = [w[key] for key in OBSERVABLES if w.arg(key) and key not in options.get("hidden", ())]
    data = (w.pdf(options.get("source", "events")) or pdf).generate(observables, 120)
    data = data.binnedClone() if options.get("binned") else data
    data.SetName("data")
    w.Import(data)
    config, arguments = ROOT.RooStats.ModelConfig("ModelConfig", w), {"EvalBackend": options.get("backend", "cpu")}
    config.SetPdf(pdf)
    if "conditional" in options:
        arguments["ConditionalObservables"] = [w[key] for key in options["conditional"]]
        config.SetConditionalObservables(arguments["ConditionalObservables"])
    if "range" in options:
        arguments["Range"] = options["range"]
    w.Import(config)
    stored = ROOT.RooWorkspace(w)  # a likelihood leaves its range on the pdf
    parameters = [p for p in free(pdf, data) if p.GetName() not in OBSERVABLES]
    parameters = [p for p in parameters if p.GetName() not in options.get("unused", ())]
    if "on_grid" in options:
        nll = with_true_kernel_integral(w, data, options["on_grid"])
    else:
        nll = summed(pdf, data) if "hidden" in options else pdf.createNLL(data, **arguments)
    entry = {"options": {"fit_range": options["range"]} if "range" in options else {}}
    return stored, entry | {"points": differences(nll, parameters, 2), "tolerance": options.get("tolerance", 1e-5)}


def main():
    made = {name: written(name) for name in CASES}
    os.chdir(HERE)  # a ROOT file records the path that it was opened with
    with ROOT.TFile("classes.root", "RECREATE") as file:
        for name, (w, _) in made.items():
            file.WriteObject(w, name)
    (HERE / "classes.json").write_text(json.dumps({name: entry for name, (_, entry) in made.items()}) + "\n")


if __name__ == "__main__":
    main()
