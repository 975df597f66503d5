"""Writes `workspace.root` with ROOT: the inputs of a parametric datacard."""

import os
from pathlib import Path

import ROOT

w = ROOT.RooWorkspace("w")
w.factory("x[0,4]").setBins(4)
w.factory("Gaussian::sig(x, expr::mean('MH/62.5+@1', MH[125,120,130], shift[0]), 0.8)")
w.factory("Exponential::bkg(x, slope[-0.3,-2,0])")
w.factory("bkg_norm[90,0,1000]")
w.factory("expr::efficiency('1+0.1*@0', tuning[0.5,-1,1])")
for name, counts in {
    "data_obs": [40, 33, 25, 12],
    "top": [8, 6, 4, 2],
    "top_jesUp": [9, 7, 4, 2],
    "top_jesDown": [7, 5.5, 4, 2.5],
}.items():
    histogram = ROOT.TH1D(name, "", 4, 0, 4)
    for index, count in enumerate(counts):
        histogram.SetBinContent(index + 1, count)
    w.Import(ROOT.RooDataHist(name, "", [w["x"]], histogram))
os.chdir(Path(__file__).parent)  # a ROOT file records the path that it was opened with
w.writeToFile("workspace.root")
