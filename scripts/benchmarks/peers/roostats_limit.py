"""Asymptotic CLs limits of workspaces by RooStats. Run by a Python that has ROOT.

Each line of its input is a JSON object with the arguments of `limit`, and is answered by one that starts `{"seconds"`.
"""

import json
import sys
import time

import ROOT
from ROOT import RooStats

ROOT.gSystem.ResetSignals()  # it crashes on classes that it lacks, and would wait for a debugger
ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
ROOT.Math.MinimizerOptions.SetDefaultMinimizer("Minuit2")
ROOT.Math.MinimizerOptions.SetDefaultPrintLevel(-1)
RooStats.AsymptoticCalculator.SetPrintLevel(-1)


def opened(path, workspace):
    with ROOT.TFile(path) as file:
        w = file.Get(workspace)
    return w, next(item for item in w.allGenericObjects() if item.ClassName() == "RooStats::ModelConfig")


def limit(path, workspace, data, points):
    """RooStats' usual scan of the parameter of interest, at the given `points`."""
    w, signal = opened(path, workspace)
    poi = signal.GetParametersOfInterest().first()
    poi.setRange(0, max(poi.getMax(), 2 * points[-1]))
    null = signal.Clone("background")
    for config, value in ((null, 0), (signal, points[len(points) // 2])):
        poi.setVal(value)
        config.SetSnapshot(ROOT.RooArgSet(poi))
    calculator = RooStats.AsymptoticCalculator(w.data(data), null, signal)
    calculator.SetOneSided(True)
    inverter = RooStats.HypoTestInverter(calculator)
    inverter.SetConfidenceLevel(0.95)
    inverter.UseCLs(True)
    inverter.SetFixedScan(len(points), points[0], points[-1])
    return inverter.GetInterval().UpperLimit()


def has_wrong_asimov_set(path, workspace):
    """RooStats leaves a constraint's global observables as they are if it has several, yet takes the null for the
    best fit to that Asimov set. For a pdf that is not extended it makes none, and returns the end of the range."""
    w, config = opened(path, workspace)
    if not RooStats.AsymptoticCalculator.GenerateAsimovData(config.GetPdf(), config.GetObservables()):
        return True
    measured = config.GetGlobalObservables()
    constraints = [pdf for pdf in w.allPdfs() if measured and not pdf.dependsOn(config.GetObservables())]
    return any(pdf.ClassName() != "RooProdPdf" and len(pdf.getObservables(measured)) > 1 for pdf in constraints)


def main():
    for line in sys.stdin:
        job = json.loads(line)
        limit(**{**job, "points": job["points"][:: len(job["points"]) - 1]})  # loads the libraries and the bindings
        start = time.process_time()
        observed = limit(**job)
        answer = {"seconds": time.process_time() - start, "observed": observed}
        answer["is_wrong"] = not observed > 0 or has_wrong_asimov_set(job["path"], job["workspace"])
        print("\n" + json.dumps(answer), flush=True)


main()
