"""RooFit's side of the amplitudes benchmark: `python amplitudes_roofit.py CASE FOLDER SIZE...`.

Both densities are a RooRealSumPdf, whose terms RooFit computes once for each event and integrates once.
"""

import json
import sys
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import ROOT

# The plot is mapped on a square, (s12, position along its chord), so that RooFit integrates over a box.
DALITZ = """
#include <complex>
const double parent = 1.865, masses[3] = {0.494, 0.1396, 0.135}, radius = 1.5;
double momentum2(double s, double a, double b) { return (s - (a + b) * (a + b)) * (s - (a - b) * (a - b)) / (4 * s); }
double middle(double s, int i, int j, int k) {
  double a = masses[i] * masses[i], b = masses[j] * masses[j], c = masses[k] * masses[k];
  return a + c + (s + a - b) * (parent * parent - c - s) / (2 * s);
}
double half(double s) {
  return 2 * sqrt(fmax(momentum2(s, masses[0], masses[1]) * momentum2(s, parent, masses[2]), 0));
}
std::complex<double> vector_meson(double s, double other, int i, int j, int k, double mass, double width) {
  double q2 = fmax(momentum2(s, masses[i], masses[j]), 0), pole = momentum2(mass * mass, masses[i], masses[j]);
  double barrier = (1 + radius * radius * pole) / (1 + radius * radius * q2);
  double running = width * pow(q2 / pole, 1.5) * mass / sqrt(s) * barrier;
  return sqrt(barrier) * (other - middle(s, i, j, k)) / std::complex<double>(mass * mass - s, -mass * running);
}
double term(double s12, double along, int first, int second, int imaginary) {
  double s13 = middle(s12, 0, 1, 2) + half(s12) * along, s23 = parent * parent - s12 - s13;
  for (double mass : masses) s23 += mass * mass;
  auto amplitude = [&](int n) {
    return n == 0 ? vector_meson(s23, s12, 1, 2, 0, 0.775, 0.149)
         : n == 1 ? vector_meson(s13, s12, 0, 2, 1, 0.892, 0.051) : vector_meson(s12, s13, 0, 1, 2, 0.896, 0.047);
  };
  auto product = amplitude(first) * std::conj(amplitude(second));
  return half(s12) * (imaginary ? product.imag() : product.real());
}
"""


def angular(space, events):
    for line in ("cl[-1, 1]", "ck[-1, 1]", f"phi[{-np.pi}, {np.pi}]"):
        space.factory(line)
    odd = "sqrt(1 - ck*ck) * ck * sqrt(1 - cl*cl) * cos(phi)"
    terms = [
        ("1 - FL", "(1 - ck*ck) * (1 + cl*cl) / 2"),
        ("FL", "2 * ck*ck * (1 - cl*cl)"),
        ("S3", "(1 - ck*ck) * (1 - cl*cl) * cos(2*phi)"),
        ("S4", f"4 * cl * {odd}"),
        ("S5", f"2 * {odd}"),
        ("AFB", "4.0 / 3 * (1 - ck*ck) * cl"),
    ]
    efficiency = "(1 - 0.3*cl*cl) * (1 - 0.2*ck - 0.15*ck*ck) * (1 + 0.05*cos(2*phi)*cl*cl)"
    return [(coefficient, f"{function} * {efficiency}") for coefficient, function in terms], events


def dalitz(space, events):
    if not hasattr(ROOT, "vector_meson"):
        ROOT.gInterpreter.Declare(DALITZ)
    space.factory(f"s12[{(0.494 + 0.1396) ** 2}, {(1.865 - 0.135) ** 2}]")
    space.factory("along[-1, 1]")
    sizes, phases = ["1", "a1", "a2"], ["0", "phi1", "phi2"]
    terms = [(f"{size} * {size}", f"term(s12, along, {n}, {n}, 0)") for n, size in enumerate(sizes)]
    for i, j in combinations(range(3), 2):
        for part, factor in enumerate(("2 * cos", "-2 * sin")):
            coefficient = f"{factor}({phases[i]} - {phases[j]}) * {sizes[i]} * {sizes[j]}"
            terms.append((coefficient, f"term(s12, along, {i}, {j}, {part})"))
    return terms, {"s12": events["s12"], "along": events["along"]}


def timed(case, folder, size):
    starts, space = json.loads((folder / "starts.json").read_text()), ROOT.RooWorkspace()
    for name, start in starts.items():
        space.factory(f"{name}[{start}, -10, 10]")
    terms, columns = {"angular": angular, "dalitz": dalitz}[case](space, dict(np.load(folder / f"{size}.npz")))

    def formula(name, text):
        return ROOT.RooFormulaVar(name, text, [one for one in space.allVars() if one.GetName() in text])

    coefficients, functions = (
        [formula(f"{kind}{n}", term[k]) for n, term in enumerate(terms)] for k, kind in enumerate("cf")
    )
    model = ROOT.RooRealSumPdf("model", "", functions, coefficients)
    data = ROOT.RooDataSet.from_numpy(columns, [space[name] for name in columns])
    began = time.perf_counter()
    nll, times = model.createNLL(data, EvalBackend="cpu", Offset=True), []
    while len(times) < 2 or sum(times[1:]) < 0.3:
        for name, start in starts.items():
            space[name].setVal(start)
            space[name].setError(0.02)
        minimizer = ROOT.RooMinimizer(nll)
        minimizer.setPrintLevel(-1)
        minimizer.setPrintEvalErrors(-1)
        minimizer.minimize("Minuit2", "Migrad")
        minimizer.hesse()
        times.append(time.perf_counter() - began)
        began = time.perf_counter()
    found = {name: [space[name].getVal(), space[name].getError()] for name in starts}
    return {"again": min(times[1:]), "anew": times[0], "found": found}


if __name__ == "__main__":
    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
    case, folder, *sizes = sys.argv[1:]
    timed(case, Path(folder), min(sizes, key=int))  # compiles the formulas
    (Path(folder) / "roofit.json").write_text(json.dumps({size: timed(case, Path(folder), size) for size in sizes}))
