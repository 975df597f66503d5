"""RooFit's side of `flavour_shapes`: run by ROOT's Python with a folder that holds the events and the task."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import ROOT

MODELS = {
    "convolution": [
        "m[70, 110]",
        "RooBreitWigner::true(m, mass, 2.4952)",
        "RooCBShape::resolution(m, 0, sigma, alpha, 4)",
        "FCONV::peak(m, true, resolution)",
        "SUM::model(f * peak, RooExponential::rest(m, c))",
    ],
    "template": [
        "RooGaussian::resolution(m, shift, sigma)",
        "FCONV::peak(m, true, resolution)",
        "SUM::model(f * peak, RooExponential::rest(m, c))",
    ],
    "decay": [
        "t[-0.5, 15]",
        "RooGaussModel::resolution(t, 0, k, 1, error[0.01, 0.15])",
        "expr::dilution('@0 * (1 - 2 * @1)', q[minus=-1, plus=1], eta[0, 0.5])",
        "RooBDecay::model(t, tau, dg, 1, -0.6, prod::cosine(C, dilution), prod::sine(S, dilution), dm, resolution,"
        " SingleSided)",
    ],
}


def main():
    folder = Path(sys.argv[1])
    task, events = json.loads((folder / "task.json").read_text()), dict(np.load(folder / "events.npz"))
    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
    space = ROOT.RooWorkspace()
    for name, (_, start, lower, upper) in task["parameters"].items():
        space.factory(f"{name}[{start}, {lower}, {upper}]")
    if task["case"] == "template":
        counts, edges = np.array(task["counts"]), task["edges"]
        wide = space.factory(f"wide[{edges[0]}, {edges[-1]}]")
        histogram = ROOT.RooDataHist.from_numpy(counts, [wide], bins=[len(counts)], ranges=[(edges[0], edges[-1])])
        space.Import(ROOT.RooHistPdf("true", "", [space.factory("m[70, 110]")], [wide], histogram, 0))
    for line in MODELS[task["case"]]:
        space.factory(line)
    options = {}
    if task["case"] == "decay":
        events["q"] = events["q"].astype(np.int32)
        options["ConditionalObservables"] = {space["error"], space["eta"]}
    else:
        space["m"].setBins(10_000, "cache")  # as RooFit's manual advises
        space["peak"].setBufferFraction(0.5)  # less lets the tails wrap around
        space["peak"].setShift(0, 90.002)  # on a bin's centre; on an edge, RooFit moves the peak by half a bin
    data = ROOT.RooDataSet.from_numpy(events, [space[name] for name in events])
    times = []
    while sum(times) < task["seconds"] or (len(times) < 2 and times[0] < 5):
        for name, (_, start, *_) in task["parameters"].items():
            space[name].setVal(start)
            space[name].setError(0)
        began = time.process_time()
        space["model"].fitTo(data, PrintLevel=-1, PrintEvalErrors=-1, Offset=True, **options)
        times.append(time.process_time() - began)
    values = {name: space[name].getVal() for name in task["parameters"]}
    errors = {name: space[name].getError() for name in task["parameters"]}
    (folder / "result.json").write_text(json.dumps({"seconds": min(times), "values": values, "errors": errors}))


if __name__ == "__main__":
    main()
