"""Writes `histograms.root` with ROOT, and in `histograms.json` what ROOT reads back from it."""

import json
import os
from pathlib import Path

import numpy as np
import ROOT

os.chdir(Path(__file__).parent)  # a ROOT file records the path that it was opened with
random = np.random.default_rng(1)
file = ROOT.TFile("histograms.root", "recreate")
file.mkdir("a/b")
made = {
    "plain": ROOT.TH1D("plain", "a title;m [GeV]", 3, 0, 3),
    "floats": ROOT.TH1F("floats", "t" * 300, 3, np.array([0.0, 1, 2.5, 3])),
    "integers": ROOT.TH1I("integers", "", 3, 0, 3),
    "labelled": ROOT.TH1D("labelled", "", 3, 0, 3),
    "buffered": ROOT.TH1D("buffered", "", 3, 0, 3),
    "buffered_2d": ROOT.TH2D("buffered_2d", "", 3, 0, 3, 2, 0, 3),
    "emptied": ROOT.TH1D("emptied", "", 3, 0, 3),
    "two_dimensions": ROOT.TH2F("two_dimensions", "", 3, 0, 3, 2, 0, 3),
    "a/b/zstd": ROOT.TH1D("zstd", "", 3, 0, 3),
    "a/b/lzma": ROOT.TH1D("lzma", "", 3, 0, 3),
    "automatic": ROOT.TH1D("automatic", "", 3, 0, 0),
    "no_error": ROOT.TH1D("no_error", "", 3, 0, 3),
}
for name, histogram in made.items():
    if name.startswith(("buffered", "emptied")):
        histogram.SetBuffer(100)
    for *point, weight in random.uniform(-0.5, 3.5, (30, histogram.GetDimension() + 1)):
        histogram.Fill(*point, 1.0 if name in ("plain", "integers") else weight)
for index, label in enumerate("xyz"):
    made["labelled"].GetXaxis().SetBinLabel(index + 1, label)
made["emptied"].BufferEmpty(0)
made["no_error"].SetBinError(2, float("nan"))
for name, histogram in made.items():
    file.SetCompressionSettings({"zstd": 505, "lzma": 205}.get(histogram.GetName(), 101))
    file.GetDirectory(name.rpartition("/")[0]).WriteTObject(histogram)
file.Close()

file, read = ROOT.TFile("histograms.root"), {}
for name in list(made)[:-2]:
    histogram = file.Get(name)
    bins = [(i + 1, j + 1)[: histogram.GetDimension()] for i in range(3) for j in range(histogram.GetNbinsY())]
    read[name] = [[histogram.GetBinContent(*at) for at in bins], [histogram.GetBinError(*at) for at in bins]]
Path("histograms.json").write_text(json.dumps(read) + "\n")
