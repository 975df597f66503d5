"""One tool on one workspace. `templates.py` runs this in a process of its own.

usage: template_tools.py TOOL TASK.json

For each job named on standard input it prints "ready" once warm, a line of JSON for each run, and "done".
"""

import json
import math
import os
import sys
import time
from functools import cache, cached_property
from pathlib import Path


class Tool:
    def warm_up(self, job):
        self.fit()

    def file(self):
        """From the workspace on disk to its fit."""
        return type(self)(self.task).fit()


class Hepprof(Tool):
    def __init__(self, task):
        import hepprof

        self.hp, self.task, self.model = hepprof, task, hepprof.read(task["path"])

    def fit(self):
        fit = self.hp.fit(self.model)
        return [fit.values[self.model.poi], fit.errors[self.model.poi]]

    def scan(self):
        return self.hp.scan(self.model, values=self.task["values"]).twice_delta_nll.tolist()

    def limit(self):
        limit = self.hp.limit(self.model, method="asymptotic")
        return [limit.observed, *limit.expected]

    def toys(self):
        """Two fits for each toy, as in a hypothesis test."""

        test = self.hp.hypotest(self.model, self.task["tested"], toys=self.task["toys"] * 10, workers=1)
        return {"count": test.toys, "failed": test.failed_toys}

    def ranking(self):
        return {"count": 1, "entries": len(self.hp.impacts(self.model, workers=1).table().rows)}


class NextStat(Tool):
    def __init__(self, task):
        import nextstat

        nextstat.set_threads(1)
        self.ns, self.task = nextstat, task
        self.model = nextstat.from_pyhf(Path(task["path"]).read_text())

    @cached_property
    def wide(self):
        return self.ns.from_pyhf(Path(self.task["limit_path"]).read_text())

    def fit(self):
        fit, index = self.ns.fit(self.model), self.model.poi_index()
        return [fit.parameters[index], fit.uncertainties[index]]

    def scan(self):
        return list(self.ns.profile_scan(self.model, self.task["values"], return_curve=True)["twice_delta_nll"])

    def limit(self):
        observed, expected = self.ns.upper_limit(self.wide, method="root")
        return [observed, *sorted(expected)]

    def toys(self):
        self.ns.hypotest_toys(self.task["tested"], self.wide, n_toys=self.task["toys"])
        return {"count": 2 * self.task["toys"]}

    def ranking(self):
        return {"count": 1, "entries": len(self.ns.ranking(self.model))}


class PyhfJax(Tool):
    def __init__(self, task):
        import jax
        import pyhf

        pyhf.set_backend("jax", precision="64b")
        self.pyhf, self.task = pyhf, task
        workspace = pyhf.Workspace(json.loads(Path(task["path"]).read_text()))
        self.model = model = workspace.model()
        self.data = data = pyhf.tensorlib.astensor(workspace.data(model))
        self.hessian = jax.jit(jax.hessian(lambda x: -model.logpdf(x, data)[0]))

    def warm_up(self, job):
        """The first calls compile."""
        if job == "fit":
            self.fit()
        elif job != "file":
            self.pyhf.infer.mle.fit(self.data, self.model)
            self.pyhf.infer.mle.fixed_poi_fit(self.task["values"][1], self.data, self.model)

    def fit(self):
        import numpy as np

        best, config = self.pyhf.infer.mle.fit(self.data, self.model), self.model.config
        free = np.flatnonzero(np.logical_not(config.suggested_fixed()))
        variances = np.linalg.inv(np.asarray(self.hessian(best))[np.ix_(free, free)]).diagonal()
        return [float(best[config.poi_index]), math.sqrt(abs(variances[list(free).index(config.poi_index)]))]

    def scan(self):
        mle = self.pyhf.infer.mle
        start, lowest = mle.fit(self.data, self.model, return_fitted_val=True)
        curve = []
        for value in self.task["values"]:
            start, here = mle.fixed_poi_fit(value, self.data, self.model, start.tolist(), return_fitted_val=True)
            curve.append(float(here - lowest))
        return curve

    def limit(self):
        # pyhf's own upper_limit fails with this backend; this is the same search.
        from scipy.optimize import brentq

        bounds, top = self.model.config.suggested_bounds(), self.task["highest"]
        bounds[self.model.config.poi_index] = (0, top)

        @cache
        def curves(value):
            observed, expected = self.pyhf.infer.hypotest(
                value, self.data, self.model, par_bounds=bounds, return_expected_set=True
            )
            return [float(observed), *map(float, expected)]

        return [brentq(lambda value, i=i: curves(value)[i] - 0.05, top / 100, top / 2, rtol=1e-3) for i in range(6)]


class Cabinetry(PyhfJax):
    def ranking(self):
        import cabinetry

        return {"count": 1, "entries": len(cabinetry.fit.ranking(self.model, self.data.tolist()).labels)}


class RooFit(Tool):
    backend = "cpu"

    def __init__(self, task):
        import ROOT

        ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
        ROOT.gErrorIgnoreLevel = ROOT.kFatal
        self.root, self.task = ROOT, task
        os.chdir(task["xml"])
        factory = ROOT.RooStats.HistFactory
        (measurement,) = factory.ConfigParser().GetMeasurementsFromXML("FitConfig.xml")
        for channel in measurement.GetChannels():
            channel.SetStatErrorConfig(0.0, "Gaussian")  # as in pyhf
        measurement.CollectHistograms()
        self.workspace = factory.HistoToWorkspaceFactoryFast.MakeCombinedModel(measurement)
        self.config, self.data = self.workspace["ModelConfig"], self.workspace["obsData"]
        self.poi = self.config.GetParametersOfInterest().first()
        pdf, given = self.config.GetPdf(), self.config.GetGlobalObservables()
        self.nll = pdf.createNLL(self.data, GlobalObservables=given, EvalBackend=self.backend)
        self.parameters = self.nll.getParameters(ROOT.RooArgSet())
        self.start = self.parameters.snapshot()

    def minimizer(self):
        self.parameters.assign(self.start)
        minimizer = self.root.RooMinimizer(self.nll)
        minimizer.setPrintLevel(-1)
        minimizer.setPrintEvalErrors(-1)
        minimizer.setStrategy(0)
        minimizer.setEps(0.1)
        minimizer.minimize("Minuit2", "migrad")
        return minimizer

    def fit(self):
        self.minimizer().hesse()
        return [self.poi.getVal(), self.poi.getError()]

    def scan(self):
        minimizer = self.minimizer()
        lowest, best, rises = self.nll.getVal(), self.parameters.snapshot(), {}
        for side in (1, -1):
            self.parameters.assign(best)
            estimate = self.poi.getVal()
            self.poi.setConstant(True)
            for value in [value for value in self.task["values"][::side] if side * (value - estimate) >= 0]:
                self.poi.setVal(value)
                minimizer.minimize("Minuit2", "migrad")
                rises[value] = 2 * (self.nll.getVal() - lowest)
        return [rises[value] for value in self.task["values"]]

    def limit(self):
        stats, top = self.root.RooStats, self.task["highest"]
        self.parameters.assign(self.start)
        self.root.Math.MinimizerOptions.SetDefaultStrategy(0)
        self.poi.setRange(0, top)
        signal, background = self.config.Clone("signal"), self.config.Clone("background")
        for config, value in ((signal, 1.0), (background, 0.0)):
            self.poi.setVal(value)
            config.SetSnapshot(self.root.RooArgSet(self.poi))
        stats.AsymptoticCalculator.SetPrintLevel(-1)
        calculator = stats.AsymptoticCalculator(self.data, background, signal)
        calculator.SetOneSided(True)
        inverter = stats.HypoTestInverter(calculator)
        inverter.SetConfidenceLevel(0.95)
        inverter.UseCLs(True)
        inverter.SetFixedScan(30, top / 100, top / 3.5, True)
        result = inverter.GetInterval()
        return [result.UpperLimit(), *(result.GetExpectedUpperLimit(sigmas) for sigmas in range(-2, 3))]


class RooFitCodegen(RooFit):
    backend = "codegen"
    limit = None  # RooStats would compile again for every fit


TOOLS = {
    "hepprof": Hepprof,
    "NextStat": NextStat,
    "RooFit codegen": RooFitCodegen,
    "RooFit cpu": RooFit,
    "pyhf + JAX": PyhfJax,
    "cabinetry": Cabinetry,
}


def main():
    task = json.loads(Path(sys.argv[2]).read_text())
    report = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the tools' own chatter
    tool = TOOLS[sys.argv[1]](task)
    for job in map(str.strip, sys.stdin):
        tool.warm_up(job)
        print("ready", file=report)
        spent = 0.0
        for _ in range(10):
            start = time.perf_counter()
            answer = getattr(tool, job)()
            seconds = time.perf_counter() - start
            print(json.dumps({"seconds": seconds, "answer": answer}), file=report)
            if (spent := spent + seconds) > 1.0:
                break
        print("done", file=report)
    os._exit(0)  # ROOT can crash while tidying up


if __name__ == "__main__":
    main()
