"""A quick pass through every dependency, for an environment with the lowest versions and no test tools."""

import math
import subprocess
import sys

import numpy as np
import uproot

import hepprof as hp


def main():
    samples = [hp.Sample("s", [2], scale=hp.Parameter("mu", 1.0)), hp.Sample("b", [50])]
    model = hp.Model([hp.TemplateChannel("sr", [80], samples)], poi="mu")
    assert math.isclose(hp.fit(model).errors["mu"], math.sqrt(80) / 2, rel_tol=1e-3)

    values = np.random.default_rng(0).normal(size=500)
    with uproot.recreate("events.root") as file:
        file.mktree("events", {"x": values})
    peak = hp.shapes.Gaussian(hp.Observable("x", -9, 9), hp.Parameter("mean", 0.3), 1)
    channel = hp.UnbinnedChannel("c", hp.read_events("events.root", ["x"]), [hp.Component("s", peak, 500)])
    assert math.isclose(hp.fit(hp.Model([channel])).values["mean"], values.mean(), abs_tol=1e-3)

    hp.write_pyhf(model, "model.json")
    for arguments, status in ((["--help"], 0), (["limit", "model.json", "--json"], 0), (["fit"], 2)):
        done = subprocess.run([sys.executable, "-m", "hepprof", *arguments], capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    with hp.cluster("local", 1) as executor:
        assert executor.submit(abs, -1).result() == 1


if __name__ == "__main__":
    main()
