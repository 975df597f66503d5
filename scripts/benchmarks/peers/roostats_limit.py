"""The asymptotic CLs limit of a workspace by RooStats, as one line of JSON. Run by a Python that has ROOT.

Its argument is a JSON object with the arguments of `limit`.
"""

import json
import sys
import time

import ROOT
from ROOT import RooStats

ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
ROOT.Math.MinimizerOptions.SetDefaultMinimizer("Minuit2")
ROOT.Math.MinimizerOptions.SetDefaultPrintLevel(-1)
RooStats.AsymptoticCalculator.SetPrintLevel(-1)


def limit(path, workspace, data, points):
    """RooStats' usual scan of the parameter of interest, at the given `points`."""
    with ROOT.TFile(path) as file:
        w = file.Get(workspace)
    signal = next(item for item in w.allGenericObjects() if item.ClassName() == "RooStats::ModelConfig")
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
    result = inverter.GetInterval()
    return result.UpperLimit(), result.GetExpectedUpperLimit(0)


def main():
    job = json.loads(sys.argv[1])
    limit(**{**job, "points": job["points"][:: len(job["points"]) - 1]})  # loads the libraries and the bindings
    start = time.process_time()
    observed, expected = limit(**job)
    print(json.dumps({"seconds": time.process_time() - start, "observed": observed, "expected": expected}))


main()
