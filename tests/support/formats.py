"""What the tests of other tools' formats share."""

import json

import boost_histogram as bh
import numpy as np
import pyhf
import uproot

import hepprof as hp


def save(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def write_histograms(path, histograms):
    """Each is a list of contents, or a pair of contents and errors. The bins have uneven widths."""
    with uproot.recreate(path) as file:
        for name, given in histograms.items():
            values, errors = given if isinstance(given, tuple) else (given, np.sqrt(np.abs(given)))
            histogram = bh.Histogram(bh.axis.Variable(np.arange(len(values) + 1) ** 2), storage=bh.storage.Weight())
            histogram[...] = np.column_stack([values, np.square(errors)])
            file[name] = histogram


def poisson(observed, expected):
    return float(np.sum(np.asarray(expected) - np.asarray(observed) * np.log(expected)))


def assert_same_rises(model, formula, points, tolerance=1e-7):
    """-ln L rises from the model's start to each point as the formula, whose defaults are the start, does."""
    for point in points:
        rise = hp.nll(model, point) - hp.nll(model, {})
        assert abs(rise - (formula(**point) - formula())) < tolerance, point


def modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def workspace(channels, observed, parameters=(), poi="mu"):
    """`channels` maps a name to a list of (sample name, yields, modifiers)."""
    return {
        "channels": [
            {"name": name, "samples": [{"name": n, "data": data, "modifiers": items} for n, data, items in samples]}
            for name, samples in channels.items()
        ],
        "observations": [{"name": name, "data": data} for name, data in observed.items()],
        "measurements": [{"name": "main", "config": {"poi": poi, "parameters": list(parameters)}}],
        "version": "1.0.0",
    }


def counting_workspace(signal=2.0, background=50.0, observed=80.0, extra=(), parameters=()):
    samples = [("signal", [signal], [modifier("mu", "normfactor")]), ("background", [background], list(extra))]
    return workspace({"sr": samples}, {"sr": [observed]}, parameters)


def random_workspace(seed):
    """All seven modifiers, with names shared between types, samples and channels, empty bins and settings."""
    random = np.random.default_rng(seed)
    shared_size, channels, observed = int(random.integers(1, 4)), {}, {}
    for channel, size in (("sr", shared_size), ("cr", shared_size), ("ar", int(random.integers(1, 5)))):
        channels[channel] = []
        for sample in ("signal", "top", "fakes"):
            nominal = random.uniform(5, 60, size) * (random.random(size) > 0.25 * (sample != "fakes"))
            errors = (random.uniform(0.5, 2, size) * (random.random(size) > 0.25)).tolist()
            items = [modifier("mu", "normfactor")] if sample == "signal" else []
            for name in ("jes", "pdf", "pileup"):
                if random.random() < 0.6:
                    items.append(
                        modifier(name, "normsys", {"hi": random.uniform(0.8, 1.4), "lo": random.uniform(0.7, 1.1)})
                    )
                if random.random() < 0.6:
                    high, low = (nominal * random.uniform(0.88, 1.12, (2, size))).tolist()
                    items.append(modifier(name, "histosys", {"hi_data": high, "lo_data": low}))
            if sample != "fakes":
                items.append(modifier("lumi", "lumi"))
                items.append(modifier("stat_sr" if channel == "sr" else "stat_rest", "staterror", errors))
            if sample == "top":
                items += [modifier(f"shape_{channel}", "shapesys", errors), modifier("k_top", "normfactor")]
            if sample == "fakes" and channel != "ar":
                items.append(modifier("free", "shapefactor"))
            channels[channel].append((sample, nominal.tolist(), items))
        observed[channel] = (random.poisson(70, size) * (random.random(size) > 0.2)).tolist()
    settings = [
        {"name": "lumi", "auxdata": [1.02], "sigmas": [0.03], "inits": [1.01], "bounds": [[0.5, 1.5]]},
        {"name": "k_top", "inits": [1.1], "bounds": [[0.1, 4]], "fixed": bool(seed % 2)},
        {"name": "jes", "auxdata": [0.3], "inits": [-0.2]},
    ]
    if seed % 3 == 0:
        counts = random.uniform(20, 90, (2, shared_size)).tolist()
        settings.append({"name": "shape_sr", "auxdata": counts[0], "factors": counts[1]})
        settings.append({"name": "stat_sr", "sigmas": [0.07] * shared_size, "auxdata": [0.95] * shared_size})
    return workspace(channels, observed, settings)


def assert_matches_pyhf(model, spec, seed=0, tolerance=1e-8):
    """The two likelihoods differ by a constant, at random values of the free parameters."""
    theirs = pyhf.Workspace(spec)
    reference, random, differences = theirs.model(), np.random.default_rng(seed), []
    for _ in range(5):
        point = {
            name: float(
                np.clip(p.value + (p.constraint.width if p.constraint else 0.2) * random.uniform(-1.6, 1.6), *p.limits)
            )
            for name, p in model.parameters.items()
            if not p.fixed
        }
        values = [
            point.get(name, start)
            for name, start in zip(reference.config.par_names, reference.config.suggested_init(), strict=True)
        ]
        differences.append(hp.nll(model, point) + reference.logpdf(values, theirs.data(reference))[0])
    assert np.ptp(differences) < tolerance
    return reference
