"""rabbit's fit with covariance of one large model, with its default minimiser. Prints a line of JSON.

usage: rabbit_tool.py precision|combination SYSTEMATICS
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import hist
import numpy as np
from bin.rabbit_fit import make_parser
from rabbit import fitter, inputdata, tensorwriter, tfhelpers

sys.path.insert(0, str(Path(__file__).parents[3] / "tests"))
from support import large_models


def write_input(regions, folder):
    writer = tensorwriter.TensorWriter(sparse=len(regions) > 1)
    for number, region in enumerate(regions):
        channel = f"region{number}"
        writer.add_channel([hist.axis.Regular(len(region.observed), 0, 1, name="x")], channel)
        writer.add_data(region.observed, channel)
        for sample, nominal in enumerate(region.nominal):
            writer.add_process(nominal, f"process{sample}", channel, signal=sample == 0)
        for which, where, effect in zip(region.which, region.where, region.effects, strict=True):
            varied = region.nominal[where] * np.exp(effect)
            writer.add_systematic(varied, f"nuisance{which}", f"process{where}", channel)
    writer.write(folder, "input.hdf5")
    return str(Path(folder) / "input.hdf5")


def main():
    regions = getattr(large_models, sys.argv[1])(int(sys.argv[2]))
    with tempfile.TemporaryDirectory() as folder:
        path = write_input(regions, folder)
        sys.argv[1:] = [path, "--noBinByBinStat", "--allowNegativePOI"]
        options, data = make_parser(), inputdata.FitInputData(path)
    start = time.perf_counter()
    fit = fitter.Fitter(data, options)
    fit.set_nobs(data.data_obs)
    fit.minimize()
    _, covariance = tfhelpers.edmval_cov(*fit.loss_val_grad_hess()[1:])
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(json.dumps({"fit": seconds, "memory": peak, "mu": float(fit.x[0]), "error": float(covariance[0, 0]) ** 0.5}))


if __name__ == "__main__":
    main()
