"""One workspace, as pyhf and as hepprof see it."""

import json

import numpy as np
import pyhf

import hepprof as hp


def workspace_pair(folder):
    """(our model, pyhf's model, pyhf's data) for two channels with shape, rate and MC uncertainties."""

    def modifier(name, kind, data=None):
        return {"name": name, "type": kind, "data": data}

    def channel(name, signal, top, other):
        top, other, tilt = np.array(top), np.array(other), np.linspace(-0.04, 0.06, len(top))
        shape = {"hi_data": (top * (1 + tilt)).tolist(), "lo_data": (top * (1 - tilt)).tolist()}
        samples = {
            "signal": (signal, [modifier("mu", "normfactor"), modifier("eff", "normsys", {"hi": 1.05, "lo": 0.95})]),
            "top": (top.tolist(), [modifier("k", "normfactor"), modifier("jes", "histosys", shape)]),
            "other": (
                other.tolist(),
                [
                    modifier("xsec", "normsys", {"hi": 1.1, "lo": 0.9}),
                    modifier(f"staterror_{name}", "staterror", (0.05 * other).tolist()),
                ],
            ),
        }
        return {"name": name, "samples": [{"name": n, "data": d, "modifiers": m} for n, (d, m) in samples.items()]}

    spec = {
        "channels": [
            channel("cr", [1.0, 1.0], [900.0, 700.0], [100.0, 200.0]),
            channel("sr", [10.0, 40.0, 60.0], [200.0, 100.0, 30.0], [150.0, 100.0, 70.0]),
        ],
        "observations": [{"name": "cr", "data": [1080, 900]}, {"name": "sr", "data": [350, 275, 170]}],
        "measurements": [{"name": "fit", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    (folder / "workspace.json").write_text(json.dumps(spec))
    workspace = pyhf.Workspace(spec)
    theirs = workspace.model()
    return hp.read(folder / "workspace.json"), theirs, workspace.data(theirs)
