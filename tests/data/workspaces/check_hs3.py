"""Prints ROOT's -ln L for HS3 files. It needs ROOT, and takes a JSON object of points by file name on its input."""

import json
import sys

import ROOT

ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
for setting in ("setEpsAbs", "setEpsRel"):
    getattr(ROOT.RooAbsReal.defaultIntegratorConfig(), setting)(1e-10)

for path, points in json.load(sys.stdin).items():
    try:
        w = ROOT.RooWorkspace()
        ROOT.RooJSONFactoryWSTool(w).importJSON(path)
        nll, values = w["ModelConfig"].createNLL(w["obsData"]), []
        for point in points:
            for name, value in point.items():
                w[name].setVal(value)
            values.append(nll.getVal())
        print(json.dumps({path: values}), flush=True)
    except Exception as error:
        print(path, str(error)[-300:], [d.GetName() for d in w.allData()], [o.GetName() for o in w.allGenericObjects()])
