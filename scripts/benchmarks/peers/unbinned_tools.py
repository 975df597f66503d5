"""One tool's unbinned fit, timed: `unbinned_tools.py TOOL CASE SIZE FOLDER SECONDS`.

It reads FOLDER/events.npz and writes FOLDER/result.json. Each tool is imported only where it is used, because
ROOT lives in another Python.
"""

import json
import math
import sys
import time
from pathlib import Path

import numpy as np

MASS, TIME, RESOLUTION = (100.0, 150.0), (-1.0, 10.0), (0.05, 0.3)
WIDTH, RIGHT_ORDER, LEFT_ORDER = 2.5, 5.0, 3.0  # held, as from simulation or the PDG
# (truth, start, lower bound, upper bound)
_PEAK = {"mu": (125.0, 124.7, 120.0, 130.0), "sigma": (2.0, 2.3, 0.2, 8.0)}
_SLOPE = {"c": (-0.03, -0.02, -0.2, 0.2)}
CASES = {
    "gaussian": _PEAK | _SLOPE,
    "crystal-ball": _PEAK
    | {"alpha_l": (1.0, 1.2, 0.2, 5.0), "alpha_r": (1.3, 1.2, 0.2, 5.0)}
    | {"a1": (-0.3, -0.2, -0.58, 0.58), "a2": (0.1, 0.0, -0.4, 0.4)},
    "voigtian": _PEAK | _SLOPE,
    "decay": {"tau": (1.5, 1.3, 0.2, 5.0), "k": (1.1, 1.0, 0.3, 3.0)},
}


def parameters_of(case, size):
    yields = {"n_s": (0.4, 0.3, 0.0, 2.0), "n_b": (0.6, 0.7, 0.0, 2.0)}
    return {name: tuple(size * share for share in shares) for name, shares in yields.items()} | CASES[case]


def hepprof_shapes(case, p):
    """Signal, background and the conditional observables, for numbers or parameters by name."""
    import hepprof as hp
    from hepprof.model import shapes

    m = hp.Observable("x", *MASS)
    if case == "decay":
        t, error = hp.Observable("x", *TIME), hp.Observable("error", *RESOLUTION)
        return shapes.DecayGaussian(t, p["tau"], 0, p["k"] * error), shapes.Gaussian(t, 0, p["k"] * error), [error]
    if case == "crystal-ball":
        tails = p["alpha_l"], LEFT_ORDER, p["alpha_r"], RIGHT_ORDER
        peak = shapes.DoubleCrystalBall(m, p["mu"], p["sigma"], p["sigma"], *tails)
        return peak, shapes.Chebyshev(m, [p["a1"], p["a2"]]), []
    peak = (
        shapes.Voigtian(m, p["mu"], WIDTH, p["sigma"])
        if case == "voigtian"
        else shapes.Gaussian(m, p["mu"], p["sigma"])
    )
    return peak, shapes.Exponential(m, p["c"]), []


def with_hepprof(case, parameters, events, folder, is_new=True):
    import hepprof as hp

    p = {name: hp.Parameter(name, start, bounds=(low, high)) for name, (_, start, low, high) in parameters.items()}
    signal, background, conditional = hepprof_shapes(case, p)
    components = [hp.Component("signal", signal, p["n_s"]), hp.Component("background", background, p["n_b"])]
    channel = hp.UnbinnedChannel("events", events, components, conditional=conditional)
    model = hp.Model([channel])

    def fit():
        result = hp.fit(hp.Model([channel]) if is_new else model)
        return result.values, result.errors

    return fit


def with_roofit(case, parameters, events, backend):
    import ROOT

    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
    space = ROOT.RooWorkspace()
    space.factory("x[{}, {}]".format(*(TIME if case == "decay" else MASS)))
    space.factory("error[{}, {}]".format(*RESOLUTION))
    for name, (_, start, low, high) in parameters.items():
        space.factory(f"{name}[{start}, {low}, {high}]")
    for line in {
        "gaussian": ["Gaussian::s(x, mu, sigma)", "Exponential::b(x, c)"],
        "crystal-ball": [
            f"CrystalBall::s(x, mu, sigma, alpha_l, n_l[{LEFT_ORDER}], alpha_r, n_r[{RIGHT_ORDER}])",
            "Chebychev::b(x, {a1, a2})",
        ],
        "voigtian": [f"Voigtian::s(x, mu, width[{WIDTH}], sigma)", "Exponential::b(x, c)"],
        "decay": [
            "GaussModel::smearing(x, bias[0], k, error)",
            "Decay::s(x, tau, smearing, RooDecay::SingleSided)",
            "Gaussian::b(x, bias, prod::scaled(k, error))",
        ],
    }[case]:
        space.factory(line)
    model = space.factory("SUM::model(n_s * s, n_b * b)")
    data = ROOT.RooDataSet.from_numpy(events, [space[name] for name in events])
    options = {"ConditionalObservables": ROOT.RooArgSet(space["error"])} if case == "decay" else {}
    nll = model.createNLL(data, EvalBackend=backend, Extended=True, Offset=backend == "cpu", **options)

    def fit(keep=(space, data)):
        for name, (_, start, _, _) in parameters.items():
            space[name].setVal(start)
            space[name].removeError()
        minimizer = ROOT.RooMinimizer(nll)
        minimizer.setPrintLevel(-1)
        minimizer.minimize("Minuit2", "Migrad")
        minimizer.hesse()
        return {n: space[n].getVal() for n in parameters}, {n: space[n].getError() for n in parameters}

    return fit


def with_nextstat(case, parameters, events, folder):
    if case == "decay":
        return None
    import nextstat
    import uproot

    with uproot.recreate(folder / "events.root") as file:
        file.mktree("events", {"x": "f8"}).extend(events)
    signal, background, held = {
        "gaussian": (("gaussian", "mu", "sigma"), ("exponential", "c"), {}),
        "crystal-ball": (
            ("double_crystal_ball", "mu", "sigma", "alpha_l", "n_l", "alpha_r", "n_r"),
            ("chebyshev", "a1", "a2"),
            {"n_l": LEFT_ORDER, "n_r": RIGHT_ORDER},
        ),
        "voigtian": (("voigtian", "mu", "sigma", "width"), ("exponential", "c"), {"width": WIDTH}),
    }[case]
    declared = parameters | {name: (value,) * 4 for name, value in held.items()}
    processes = [
        {
            "name": n,
            "pdf": {"type": kind, "observable": "x", "params": names},
            "yield": {"type": "parameter", "name": n},
        }
        for n, (kind, *names) in (("n_s", signal), ("n_b", background))
    ]
    data = {"file": str(folder / "events.root"), "tree": "events"}
    spec = {
        "schema_version": "nextstat_unbinned_spec_v0",
        "model": {
            "parameters": [{"name": n, "init": start, "bounds": ends} for n, (_, start, *ends) in declared.items()]
        },
        "channels": [
            {"name": "c", "data": data, "observables": [{"name": "x", "bounds": MASS}], "processes": processes}
        ],
    }
    (folder / "spec.json").write_text(json.dumps(spec))
    model = nextstat.UnbinnedModel.from_config(str(folder / "spec.json"))

    def fit():
        result, names = nextstat.fit(model), model.parameter_names()
        return dict(zip(names, result.parameters, strict=True)), dict(zip(names, result.uncertainties, strict=True))

    return fit


def numba_density(case):
    """The model as a compiled function of the events and the parameters, in the order of `parameters_of`."""
    import numba
    from numba_stats import crystalball_ex, norm, truncexpon, truncnorm, voigt

    low, high = MASS
    ends = np.array(MASS)
    nodes, weights = np.polynomial.legendre.leggauss(200)
    nodes, weights = low + (high - low) * (nodes + 1) / 2, weights * (high - low) / 2

    def gaussian(x, n_s, n_b, mu, sigma, c):
        return n_s * truncnorm.pdf(x, low, high, mu, sigma) + n_b * truncexpon.pdf(x, low, high, low, -1 / c)

    def crystal_ball(x, n_s, n_b, mu, sigma, alpha_l, alpha_r, a1, a2):
        inside = crystalball_ex.cdf(ends, alpha_l, LEFT_ORDER, sigma, alpha_r, RIGHT_ORDER, sigma, mu)
        peak = crystalball_ex.pdf(x, alpha_l, LEFT_ORDER, sigma, alpha_r, RIGHT_ORDER, sigma, mu)
        y = (2 * x - low - high) / (high - low)
        return n_s / (inside[1] - inside[0]) * peak + n_b / (high - low) / (1 - a2 / 3) * (
            1 + a1 * y + a2 * (2 * y * y - 1)
        )

    def voigtian(x, n_s, n_b, mu, sigma, c):
        inside = np.sum(voigt.pdf(nodes, WIDTH / 2, mu, sigma) * weights)
        return n_s / inside * voigt.pdf(x, WIDTH / 2, mu, sigma) + n_b * truncexpon.pdf(x, low, high, low, -1 / c)

    @numba.njit(fastmath=True)
    def smeared(t, tau, sigma):
        return 0.5 * math.exp(0.5 * (sigma / tau) ** 2 - t / tau) * math.erfc((sigma / tau - t / sigma) * 0.5**0.5)

    def decay(x, n_s, n_b, tau, k):
        # numba-stats takes no array of widths, so this part is written by hand.
        density = norm.pdf(x[0] / (k * x[1]), 0.0, 1.0)
        for i in range(len(density)):
            sigma = k * x[1, i]
            prompt = 0.5 * (math.erf(TIME[1] / sigma * 0.5**0.5) - math.erf(TIME[0] / sigma * 0.5**0.5))
            late = prompt + smeared(TIME[0], tau, sigma) - smeared(TIME[1], tau, sigma)
            density[i] = n_s * smeared(x[0, i], tau, sigma) / (tau * late) + n_b * density[i] / (sigma * prompt)
        return density

    functions = {"gaussian": gaussian, "crystal-ball": crystal_ball, "voigtian": voigtian, "decay": decay}
    return numba.njit(fastmath=True)(functions[case])


def with_iminuit(case, parameters, events, folder):
    from iminuit import Minuit, cost

    density = numba_density(case)
    data = np.array([events["x"], events["error"]]) if case == "decay" else events["x"]
    nll = cost.ExtendedUnbinnedNLL(data, lambda x, *p: (p[0] + p[1], density(x, *p)), name=list(parameters))

    def fit():
        minuit = Minuit(nll, **{name: start for name, (_, start, _, _) in parameters.items()})
        # The slope is kept below 0 because numba-stats takes its inverse.
        minuit.limits = [(low, -1e-4 if name == "c" else high) for name, (_, _, low, high) in parameters.items()]
        minuit.migrad().hesse()
        return minuit.values.to_dict(), minuit.errors.to_dict()

    return fit


TOOLS = {
    "hepprof": with_hepprof,
    "hepprof refit": lambda *arguments: with_hepprof(*arguments, is_new=False),
    "RooFit cpu": lambda case, parameters, events, folder: with_roofit(case, parameters, events, "cpu"),
    "RooFit codegen": lambda case, parameters, events, folder: with_roofit(case, parameters, events, "codegen"),
    "NextStat": with_nextstat,
    "iminuit": with_iminuit,
}


def fastest(fit, seconds):
    """The shortest of at least six fits, or of two slow ones: any of the first few may stop to compile."""
    times = []
    while len(times) < 2 or len(times) * min(times) < seconds or (len(times) < 6 and min(times) < 0.5):
        start = time.perf_counter()
        values, errors = fit()
        times.append(time.perf_counter() - start)
    return {"seconds": min(times), "values": values, "errors": errors}


def main(tool, case, size, folder, seconds):
    events = dict(np.load(Path(folder) / "events.npz"))
    fit = TOOLS[tool](case, parameters_of(case, int(size)), events, Path(folder))
    result = "cannot express it" if fit is None else fastest(fit, float(seconds))
    (Path(folder) / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
