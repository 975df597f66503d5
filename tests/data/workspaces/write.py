"""Writes the workspaces in this folder, and what RooFit makes of them. It needs ROOT (6.38) and nothing else.

`expected.json` has, for each case, RooFit's -ln L at some points minus that at the stored values.
"""

import json
import os
import random
import tempfile
from pathlib import Path

import ROOT
from ROOT import RooFit

HERE = Path(__file__).resolve().parent
ROOT.RooMsgService.instance().setGlobalKillBelow(RooFit.ERROR)
for setting in ("setEpsAbs", "setEpsRel"):
    getattr(ROOT.RooAbsReal.defaultIntegratorConfig(), setting)(1e-10)
ROOT.RooAbsReal.defaultIntegratorConfig().method1D().setLabel("RooAdaptiveGaussKronrodIntegrator1D")

X, PEAK, FALL = "x[1,9]", "Gaussian::peak(x,mu[5,4,6],sigma[0.6,0.3,2])", "Exponential::fall(x,c[-0.3,-2,0])"
SUM = [X, PEAK, FALL, "SUM::model(s[40,0,200]*peak,b[110,0,500]*fall)"]
XY = [X, "y[0.5,2]"]
# For each workspace, the commands that build its pdf `model`.
CASES = {
    "extended_sum": SUM,
    "binned": SUM,
    "weighted": SUM,
    "sidebands": SUM,
    "snapshot": SUM,
    "fractions": [X, PEAK, FALL, "Uniform::flat(x)", "RSUM::model(f[0.3,0,1]*peak,g[0.6,0,1]*fall,flat)"],
    "extended_terms": [
        X,
        PEAK,
        FALL,
        "ExtendPdf::a(peak,s[40,0,200])",
        "ExtendPdf::z(fall,b[110,0,500])",
    ],
    "yield_in_range": [X, FALL, "n[70,0,500]"],
    "coefficients_in_range": SUM,
    "crystal_balls": [
        X,
        "CBShape::a(x,mu[5,4,6],sigma[0.6,0.3,2],alpha[-1.2,-3,-0.5],n[3,1.5,9])",
        "CrystalBall::z(x,mu,sigma,right[0.9,0.3,2],al[1,0.5,3],nl[2,1.5,9],ar[1.5,0.5,3],nr[4,1.5,9])",
        "BifurGauss::d(x,mu,sigma,right)",
        "SUM::model(f[0.3,0,1]*a,g[0.3,0,1]*z,d)",
    ],
    "resonances": [
        X,
        "Voigtian::a(x,mu[5,4,6],width[0.8,0.1,2],sigma[0.6,0.3,2])",
        "BreitWigner::z(x,mu,width)",
        "Landau::d(x,location[3,2,4],sigma)",
        "Johnson::e(x,mu,sigma,gamma[0.4,-1,1],delta[1.1,0.5,2])",
        "Novosibirsk::h(x,mu,sigma,tail[0.1,0.05,0.5])",
        "SUM::model(f[0.2,0,1]*a,g[0.2,0,1]*z,i[0.2,0,1]*d,j[0.2,0,1]*e,h)",
    ],
    "polynomials": [
        X,
        "Chebychev::a(x,{a1[0.2,-1,1],a2[-0.1,-1,1]})",
        "Bernstein::z(x,{1,b1[0.5,0,3],b2[2,0,3]})",
        "Polynomial::d(x,{p2[0.1,0,1],p3[0.01,0,1]},2)",
        "SUM::model(f[0.3,0,1]*a,g[0.3,0,1]*z,d)",
    ],
    "skewed": [
        X,
        "Gamma::a(x,shape[3,1,6],scale[1.2,0.5,3],0.5)",
        "Lognormal::z(x,median[4,2,6],k[1.5,1.1,3])",
        "ArgusBG::d(x,9.5,slope[-2,-9,-0.1])",
        "DstD0BG::e(x,0.5,rise[2,1,4],power[0.5,0,1],0.1)",
        "SUM::model(f[0.25,0,1]*a,g[0.25,0,1]*z,h[0.25,0,1]*d,e)",
    ],
    "formulas": [
        X,
        "expr::width('@0*(1+@1^2)+1/2',base[0.7,0.3,2],shift[0.3,-1,1])",
        "PolyVar::centre(shift,{4,2,0.5})",
        "EXPR::a('TMath::Exp(-pow((@0-centre)/width,2))+0.1*(@0>3)*TMath::Max(@0-6,0.)',x,centre,width)",
        "EXPR::z('TMath::Landau(@0,@1,@2)',x,centre,base)",
        "Gaussian::d(expr::logx('log(@0)',x),1.2,base)",
        "prod::signal(2,half[30,0,99])",
        "sum::others(40,rest[20,0,99])",
        "SUM::model(signal*a,others*z,third[30]*d)",
    ],
    "product_of_one_observable": [
        X,
        PEAK,
        FALL,
        "SUM::both(f[0.4,0,1]*peak,fall)",
        "Chebychev::turn(x,{a[0.3,-1,1]})",
        "PROD::model(both,turn)",
    ],
    "efficiency": [X, FALL, "EffProd::model(fall,expr::eff('0.5+0.5*TMath::Erf((x-edge)/1.5)',x,edge[3,1,5]))"],
    "pdf_in_formula": [X, PEAK, FALL, "EXPR::model('peak+w*fall',peak,fall,w[2,0.5,5])"],
    "amplitudes": [
        X,
        "expr::u('exp(-a*x)',x,a[0.3,0.1,1])",
        "expr::v('x*x',x)",
        "ASUM::model(cu[40,1,99]*u,cv[0.2,0,1]*v)",
    ],
    "integral": [X, PEAK, FALL, "Exponential::elsewhere(z[0,5],c)"],
    "two_observables": [
        *XY,
        PEAK,
        FALL,
        "Exponential::other(y,d[-1,-3,0])",
        "SUM::model(s[40,0,200]*PROD::a(peak,other),b[110,0,500]*fall)",
    ],
    "conditional_product": [
        *XY,
        "Gaussian::a(x,mu[5,4,6],prod::width(y,k[1.2,0.5,2]))",
        "Exponential::other(y,d[-1,-3,0])",
        "PROD::model(a|y,other)",
    ],
    "conditional_fit": [*XY, "Gaussian::model(x,mu[5,4,6],prod::width(y,k[1.2,0.5,2]))"],
    "joint": [*XY, "EXPR::model('1+a*x*y+b*x*x',x,y,a[0.5,0,2],b[0.1,0,1])"],
    "decay": [
        "x[-1,9]",
        "GaussModel::smear(x,bias[0.1,-1,1],sigma[0.4,0.1,1])",
        "Decay::model(x,tau[1.5,0.5,3],smear,SingleSided)",
    ],
    "convolution": [X, "BreitWigner::line(x,mu[5,4,6],width[0.8,0.3,2])", "Gaussian::smear(x,0,sigma[0.5,0.2,1])"],
    "convolution_mirrored": [
        "x[-4,6]",
        "Landau::line(x,mu[0,-1,1],width[0.8,0.3,2])",
        "Gaussian::smear(x,0,sigma[0.5,0.2,1])",
    ],
    "tables": [X, FALL],
    "histograms": [X, FALL, PEAK],
    "steps": [X],
    "simultaneous": [
        *SUM[:-1],
        "SUM::first(prod::s(r[1,0,5],40)*peak,b[110,0,500]*fall)",
        "SUM::second(prod::t(r,10)*peak,d[60,0,500]*Uniform::flat(x))",
        "SIMUL::model(region[one,two],one=first,two=second)",
    ],
    "nested": [
        *SUM,
        "SUM::other(t[20,0,99]*peak,d[60,0,500]*Uniform::flat(x))",
        "SIMUL::early(region[one,two],one=model,two=other)",
        "SIMUL::late(region,one=other,two=model)",
        "SIMUL::extended(year[old,new],old=early,new=late)",
    ],
    "counting": [
        "Poisson::signal(n[14,0,99],sum::total(prod::s(r[1,0,9],5,eff[1,0,2]),b[8,0,40]))",
        "Poisson::control(m[25,0,99],prod::scaled(3,b))",
        "Gaussian::known(eff0[1,-9,9],eff,0.1)",
        "PROD::model(signal,control,known)",
    ],
    "constraints": [
        X,
        "Gaussian::peak(x,sum::mu(5,shift[0,-1,1]),sigma[0.6,0.3,2])",
        FALL,
        "SUM::events(prod::s(r[1,0,5],40,k1[1,0.1,3],k2[1,0.1,3],k3[1,0.1,3])*peak,prod::b(110,k4[1,0.1,3],k5[1,0.1,3])*fall)",
        "BifurGauss::c0(shift,shift0[0,-9,9],0.1,0.2)",
        "Gaussian::c1(g1[1,0,10],k1,0.5)",
        "Poisson::c2(g2[20,0,1e4],prod::p2(20,k2))",
        "Lognormal::c3(g3[1,1e-3,1e3],k3,1.2)",
        "BreitWigner::c4(g4[1.1,0,3],k4,0.3)",
        "Gaussian::c5(g5[1,-9,9],prod::p5(k4,k5),0.2)",
        "Poisson::c6(g6[12,0,1e4],sum::p6(2,prod::q6(10,k5)))",
        "PROD::model(events,c0,c1,c2,c3,c4,c5,c6)",
    ],
    "correlated": [X, PEAK, FALL, "SUM::events(s[40,0,200]*peak,b[110,0,500]*fall)"],
    "own_class": [X, "mu[5,4,6]", "width[0.5]", FALL],
    "measured_in_formulas": [
        X,
        PEAK,
        FALL,
        "SUM::events(prod::s(r[1,0,5],40,k1[1,0.1,3])*peak,prod::b(110,k2[1,0.1,3])*fall)",
        "Gaussian::c0(prod::twice(2,g1[0.5,0,0.8]),k1,0.5)",
        "Gaussian::c1(expr::root('sqrt(@0)',g2[1,0.1,3]),k2,0.4)",
        "PROD::model(events,c0,c1)",
    ],
    "vanishing_variation": [X, PEAK, FALL, "alpha_all[-0.1,-5,5]", "alpha_code[-0.1,-5,5]"],
}
CASES["renumbered_states"] = CASES["simultaneous"]
# Those whose likelihood is not RooFit's, which the reader must say.
UNLIKE = {
    "cut_counts": ["Poisson::model(n[14,0,20],sum::total(prod::s(r[1,0,9],5),8))"],
    "unmeasured": [
        *SUM[:-1],
        "SUM::events(s[40,0,200]*peak,b[110,0,500]*fall)",
        "BreitWigner::c0(mu,centre[5,4,6],0.5)",
        "PROD::model(events,c0)",
    ],
}
OWN_CLASS = """
struct SechPdf : RooAbsPdf {
  RooRealProxy x, mean, width;
  SechPdf() {}
  SechPdf(const char *name, RooAbsReal &a, RooAbsReal &b, RooAbsReal &c)
    : RooAbsPdf(name, ""), x("x", "", this, a), mean("mean", "", this, b), width("width", "", this, c) {}
  SechPdf(const SechPdf &o, const char *name)
    : RooAbsPdf(o, name), x("x", this, o.x), mean("mean", this, o.mean), width("width", this, o.width) {}
  TObject *clone(const char *name) const override { return new SechPdf(*this, name); }
  double evaluate() const override { return 1 / std::cosh((x - mean) / width); }
  ClassDefInlineOverride(SechPdf, 1)
};
"""
GLOBALS = {
    "counting": ["eff0"],
    "constraints": ["shift0", "g1", "g2", "g3", "g4", "g5", "g6"],
    "correlated": ["mu0", "sigma0"],
    "measured_in_formulas": ["g1", "g2"],
}
OPTIONS = {"sidebands": {"fit_range": "low,high"}, "snapshot": {"snapshot": "moved"}}
AS_HS3 = [
    "extended_sum",
    "binned",
    "weighted",
    "extended_terms",
    "polynomials",
    "two_observables",
    "simultaneous",
    "counting",
    "correlated",
    "amplitudes",
    "crystal_balls",
]


def finish(name, w):
    """What the factory's language cannot say."""
    x = w["x"] if w.var("x") else None
    if name.startswith("convolution"):
        x.setBins(200, "cache")
        pdf = ROOT.RooFFTConvPdf("model", "", x, w["line"], w["smear"])
        pdf.setBufferFraction(0.3)
        if name == "convolution_mirrored":
            pdf.setBufferStrategy(ROOT.RooFFTConvPdf.Mirror)
        w.Import(pdf)
    if name == "own_class":
        ROOT.gInterpreter.Declare(OWN_CLASS)
        w.Import(ROOT.SechPdf("odd", x, w["mu"], w["width"]), RecycleConflictNodes=True)
        w.factory("SUM::model(f[0.4,0,1]*odd,fall)")
    if name == "extended_terms":
        w.Import(ROOT.RooAddPdf("model", "", ROOT.RooArgList(w["a"], w["z"])), RecycleConflictNodes=True)
    if name == "yield_in_range":
        w.Import(ROOT.RooExtendPdf("model", "", w["fall"], w["n"], "low"), RecycleConflictNodes=True)
    if name == "coefficients_in_range":
        w["model"].fixCoefNormalization([x])
        w["model"].fixCoefRange("low")
    if name == "amplitudes":
        w.Import(
            ROOT.RooRealSumPdf("extended", "", [w["u"], w["v"]], [w["cu"], w["cv"]], True), RecycleConflictNodes=True
        )
    if name == "integral":
        w["z"].setRange("low", 0, 2)
        share = w["elsewhere"].createIntegral([w["z"]], NormSet=[w["z"]], Range="low")
        share.SetName("share")
        w.Import(share, RecycleConflictNodes=True)
        w.factory("SUM::model(prod::s(share,n[90,0,500])*peak,b[110,0,500]*fall)")
    if name in ("tables", "histograms"):
        x.setBins(8)
        sample = w["fall"].generate([x], 300)
        histogram = sample.binnedClone("control")
        w.Import(ROOT.RooHistPdf("flat", "", [x], histogram))
    if name == "tables":
        w.Import(ROOT.RooHistPdf("sloped", "", [x], histogram, 1), RecycleConflictNodes=True)
        w.Import(ROOT.RooKeysPdf("keys", "", x, sample))
        w.factory("SUM::model(f[0.2,0,1]*flat,g[0.2,0,1]*sloped,h[0.3,0,1]*keys,fall)")
    if name == "histograms":
        x.setBins(4)
        w.Import(ROOT.RooHistPdf("coarse", "", [x], w["peak"].generateBinned([x], 300)))
        w.factory("SUM::model(s[40,0,200]*coarse,b[110,0,500]*flat)")
    if name == "steps":
        heights, limits = [w.factory("h0[0.1,0,0.2]"), w.factory("h1[0.15,0,0.2]")], ROOT.TArrayD(4)
        for index, edge in enumerate([1, 3, 6, 9]):
            limits[index] = edge
        w.Import(ROOT.RooParametricStepFunction("model", "", x, heights, limits, 3), RecycleConflictNodes=True)
    if name == "vanishing_variation":
        sides = (ROOT.std.vector["double"](side) for side in ([0.0, 0.8], [2.0, 0.0]))
        factor = ROOT.RooStats.HistFactory.FlexibleInterpVar("factor", "", [w["alpha_all"], w["alpha_code"]], 1, *sides)
        factor.setInterpCode(w["alpha_all"], 4)
        factor.setInterpCode(w["alpha_code"], 1)
        w.Import(factor, RecycleConflictNodes=True)
        w.factory("SUM::model(prod::s(r[1,0,5],40,factor)*peak,b[110,0,500]*fall)")
    if name == "correlated":
        matrix = ROOT.TMatrixDSym(2)
        matrix[0][0], matrix[0][1], matrix[1][0], matrix[1][1] = 0.04, 0.01, 0.01, 0.01
        measured = [w.factory("mu0[5.1,-99,99]"), w.factory("sigma0[0.7,-99,99]")]
        w.Import(
            ROOT.RooMultiVarGaussian("both", "", measured, [w["mu"], w["sigma"]], matrix), RecycleConflictNodes=True
        )
        w.factory("PROD::model(events,both)")


def dataset(name, w, pdf, observables):
    if name in ("counting", "cut_counts"):
        data = ROOT.RooDataSet("data", "", observables)
        data.add(observables)
        return data
    if name == "binned":
        w["x"].setBins(16)
        return pdf.generateBinned(observables, 150)
    data = pdf.generate(observables, 150)
    if name == "renumbered_states":
        region = ROOT.RooCategory("region", "", {"one": 1, "two": 0})
        own = ROOT.RooDataSet("data", "", [w["x"], region])
        for row in map(data.get, range(data.numEntries())):
            region.setLabel(row["region"].getLabel())
            w["x"].setVal(row["x"].getVal())
            own.add([w["x"], region])
        return own
    if name != "weighted":
        return data
    weighted = ROOT.RooDataSet("data", "", observables, WeightVar="weight")
    for row in range(data.numEntries()):
        weighted.add(data.get(row), 0.5 + row % 3 * 0.4)
    return weighted


def differences(nll, parameters, count=3):
    start, values, generator = nll.getVal(), {p.GetName(): p.getVal() for p in parameters}, random.Random(1)
    points = []
    for _ in range(count):
        for p in parameters:
            reach = 0.3 if p.GetName().startswith("alpha_") else 0.02
            p.setVal(values[p.GetName()] + generator.uniform(-reach, reach) * min(p.getMax() - p.getMin(), 50))
        points.append({"values": {p.GetName(): p.getVal() for p in parameters}, "nll": nll.getVal() - start})
    for p in parameters:
        p.setVal(values[p.GetName()])
    return points


def free(pdf, data):
    return [
        p
        for p in pdf.getParameters(data)
        if isinstance(p, ROOT.RooRealVar) and not p.isConstant() and p.GetName() != "z"
    ]


def export(w, name):
    tool = ROOT.RooJSONFactoryWSTool(w)
    (HERE / "hs3").mkdir(exist_ok=True)
    (HERE / "hs3" / f"{name}.json").write_text(json.dumps(json.loads(tool.exportJSONtoString())) + "\n")


def plain_case(name, commands):
    ROOT.RooRandom.randomGenerator().SetSeed(1)
    w = ROOT.RooWorkspace(name)
    for command in commands:
        w.factory(command)
        if command == X:
            w["x"].setRange("low", 1, 4)
            w["x"].setRange("high", 6, 9)
    finish(name, w)
    pdf = w.pdf("extended") or w["model"]
    names = [key for key in (("x", "y", "region", "year") if w.var("x") else ("n", "m")) if w.arg(key)]
    observables = ROOT.RooArgSet([w[key] for key in names])
    measured = ROOT.RooArgSet([w[key] for key in GLOBALS.get(name, [])])
    for variable in measured:
        variable.setConstant()
    for constraint in (w.pdf(key) for key in ("c2", "c6")):
        if constraint:
            constraint.setNoRounding()
    data = dataset(name, w, w.pdf("events") or pdf, observables)
    data.SetName("data")
    w.Import(data)
    if name in AS_HS3:  # before there is a ModelConfig, on which ROOT's exporter can crash
        export(w, name)
    config, arguments = ROOT.RooStats.ModelConfig("ModelConfig", w), {}
    config.SetPdf(pdf)
    config.SetObservables(observables)
    config.SetParametersOfInterest([w[key] for key in ("r", "b") if w.var(key)][: 2 if name == "simultaneous" else 1])
    if len(measured):
        config.SetGlobalObservables(measured)
        arguments["GlobalObservables"] = measured
    if name == "conditional_fit":
        config.SetConditionalObservables([w["y"]])
        arguments["ConditionalObservables"] = [w["y"]]
    if name in ("polynomials", "pdf_in_formula", "coefficients_in_range"):  # the default backend misnormalises these
        arguments["EvalBackend"] = "legacy"
    if name == "sidebands":
        arguments["Range"] = "low,high"
    w.Import(config)
    if name == "snapshot":
        w["mu"].setVal(5.5)
        w["sigma"].setConstant()
        w.saveSnapshot("moved", [w["mu"], w["sigma"]])
    points = differences(pdf.createNLL(data, **arguments), free(pdf, data))
    if name == "snapshot":
        w["mu"].setVal(5)
        w["sigma"].setConstant(False)
    return w, points


def histogram(name, contents, errors=None, form=None):
    made = ROOT.TH2D(name, "", 2, 0, 2, 3, 0, 6) if form else ROOT.TH1D(name, "", len(contents), 0, 2 * len(contents))
    ROOT.SetOwnership(made, False)
    for index, content in enumerate(contents):
        place = made.GetBin(index % 2 + 1, index // 2 + 1) if form else index + 1
        made.SetBinContent(place, content)
        made.SetBinError(place, errors[index] if errors else 0)
    return made


def histfactory(name):
    factory = ROOT.RooStats.HistFactory
    measurement = factory.Measurement("measurement", "")
    measurement.SetPOI("mu")
    measurement.SetLumi(1.0)
    measurement.SetLumiRelErr(0.03)
    for label, form in (("line", False), ("plane", True)):

        def filled(title, contents, errors=None, label=label, form=form):
            return histogram(f"{name}_{label}_{title}", contents, errors, form)

        channel = factory.Channel(label)
        channel.SetData(filled("data", [61, 48, 47, 30, 33, 14]))
        channel.SetStatErrorConfig(0.0, "Poisson" if form else "Gaussian")
        signal, background, fakes = (factory.Sample(title) for title in ("signal", "background", "fakes"))
        signal.SetHisto(filled("signal", [1, 3, 8, 9, 4, 1]))
        signal.AddNormFactor("mu", 1, 0, 10)
        signal.AddOverallSys("theory", 0.9, 1.2)
        background.SetHisto(filled("background", [50, 42, 30, 22, 15, 9], [3, 2, 2, 2, 1, 3]))
        background.ActivateStatError()
        background.AddOverallSys("jes", 0.95, 1.03)
        for title, low, high in (
            ("jes", [46, 41, 30, 23, 17, 9], [55, 44, 30, 20, 14, 7]),
            ("tilt", [48] * 6, [51, 42, 30, 22, 15, 12]),
        ):
            variation = factory.HistoSys()
            variation.SetName(title)
            variation.SetHistoLow(filled(f"{title}_low", low if title == "jes" else [49, 42, 30, 22, 15, 8]))
            variation.SetHistoHigh(filled(f"{title}_high", high))
            background.AddHistoSys(variation)
        fakes.SetHisto(filled("fakes", [6, 5, 4, 3, 3, 2]))
        fakes.SetNormalizeByTheory(False)
        spread = factory.ShapeSys()
        spread.SetName(f"fakes_{label}")
        spread.SetErrorHist(filled("spread", [0.1, 0.2, 0.15, 0.3, 0.25, 0.12]))
        spread.SetConstraintType(factory.Constraint.Poisson)
        fakes.AddShapeSys(spread)
        for sample in (signal, background, fakes):
            channel.AddSample(sample)
        measurement.AddChannel(channel)
    w = factory.HistoToWorkspaceFactoryFast.MakeCombinedModel(measurement)
    w.SetName(name)
    for node in w.components():
        if name == "histfactory_codes" and node.ClassName() == "PiecewiseInterpolation":
            for parameter, code in zip(node.paramList(), (5, 1) if "line" in node.GetName() else (0, 2), strict=True):
                node.setInterpCode(parameter, code)
        if name == "histfactory_codes" and node.ClassName().endswith("FlexibleInterpVar"):
            node.setAllInterpCodes(0 if "line" in node.GetName() else 1)
    config, data = w["ModelConfig"], w["obsData"]
    nll = config.GetPdf().createNLL(data, GlobalObservables=config.GetGlobalObservables())
    points = differences(nll, free(config.GetPdf(), data))
    if name == "histfactory":
        export(w, name)
    return w, points


def diphoton():
    """The inputs of a card with an envelope in each of two categories, and -ln L for each choice."""
    ROOT.RooRandom.randomGenerator().SetSeed(3)
    signals, backgrounds, likelihoods = ROOT.RooWorkspace("wsig"), ROOT.RooWorkspace("multipdf"), []
    for w in (signals, backgrounds):
        w.factory("mgg[100,180]").setBins(160)
    signals.factory("expr::peak('@0*(1+@1)',MH[125,120,130],energy_scale[0,-1,1])")
    signals["energy_scale"].setConstant()
    for category, width, events, expected in (("cat0", 1.2, 900, 18), ("cat1", 2.0, 4000, 35)):
        signals.factory(f"Gaussian::ggH_{category}(mgg,peak,{width})")
        signals.factory(f"expr::ggH_{category}_norm('{expected}*(1-0.01*(@0-125))',MH)")
        w = ROOT.RooWorkspace()
        w.Import(backgrounds["mgg"])
        w.Import(signals[f"ggH_{category}"], RecycleConflictNodes=True)
        w.factory(f"Exponential::exponential_{category}(mgg,slope_{category}[-0.03,-0.2,0])")
        w.factory(f"EXPR::power_{category}('pow(@0,@1)',mgg,exponent_{category}[-4,-12,0])")
        w.factory(f"Bernstein::bernstein_{category}(mgg,{{1,b1_{category}[0.2,0,2],b2_{category}[0.1,0,2]}})")
        data = w.factory(f"SUM::truth({expected}*ggH_{category},{events}*power_{category})").generateBinned([w["mgg"]])
        data.SetName(f"data_{category}")
        functions = ROOT.RooArgList([w[f"{kind}_{category}"] for kind in ("exponential", "power", "bernstein")])
        index = ROOT.RooCategory(f"index_{category}", "")
        envelope = ROOT.RooMultiPdf(f"background_{category}", "", index, functions)
        backgrounds.Import(envelope, RecycleConflictNodes=True)
        backgrounds.Import(data)
        backgrounds.factory(f"background_{category}_norm[{events},0,{3 * events}]")
        values = []
        for choice, function in enumerate(functions):
            index.setIndex(choice)
            pdf = w.factory(f"SUM::with_{choice}({expected}*ggH_{category},{events}*{function.GetName()})")
            values.append(pdf.createNLL(data).getVal() + envelope.getCorrection())
        likelihoods.append([value - values[0] for value in values])
    signals.writeToFile("diphoton_signal.root")
    backgrounds.writeToFile("diphoton_background.root")
    return likelihoods


def main():
    os.chdir(tempfile.mkdtemp())
    made = {name: plain_case(name, commands) for name, commands in CASES.items()}
    made |= {name: histfactory(name) for name in ("histfactory", "histfactory_codes")}
    unlike = {name: plain_case(name, commands) for name, commands in UNLIKE.items()}
    os.chdir(HERE)  # a ROOT file records the path that it was opened with
    with ROOT.TFile("cases.root", "RECREATE") as file:
        for name, (w, _) in (made | unlike).items():
            file.WriteObject(w, name)
    cases = {name: {"options": OPTIONS.get(name, {}), "points": points} for name, (_, points) in made.items()}
    (HERE / "expected.json").write_text(json.dumps({"cases": cases, "diphoton": diphoton()}) + "\n")


if __name__ == "__main__":
    main()
