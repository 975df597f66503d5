"""Time filling histograms from ntuples, beside uproot's bare reading of the same branches and beside cabinetry.

The job has 3 regions and 20 weight variations. Each tool runs in its own process on one core, with the files in
the page cache and its imports left out. hepprof's histograms are checked against cabinetry's. To show that memory
does not grow with the events, hepprof also runs on a quarter of the files.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import uproot

SELECTIONS = {"sr": "(met > 100) & (n_jets >= 3)", "top": "(met <= 100) & (n_jets >= 3)", "w": "n_jets < 3"}
EDGES = np.linspace(0, 500, 21)
SYSTEMATICS = [f"s{index}" for index in range(10)]
WEIGHTS = ["weight", *(f"{name}_{side}" for name in SYSTEMATICS for side in ("up", "down"))]
BRANCHES = ["mass", "met", "n_jets", *WEIGHTS]
COMPRESSIONS = {"zlib": uproot.ZLIB(1), "zstd": uproot.ZSTD(5), "none": None}
BASKET = 100_000


def write_file(path, events, seed, compression):
    random = np.random.default_rng(seed)
    with uproot.recreate(path, compression=COMPRESSIONS[compression]) as file:
        tree = file.mktree("events", {name: "i4" if name == "n_jets" else "f4" for name in BRANCHES})
        for first in range(0, events, BASKET):
            size = min(BASKET, events - first)
            columns = {name: random.normal(1, 0.1, size) for name in WEIGHTS}
            columns |= {"mass": random.gamma(3, 60, size), "met": random.exponential(80, size)}
            tree.extend(columns | {"n_jets": random.poisson(3, size)})


def with_uproot(files, folder):
    def read():
        for path in files:
            with uproot.open(path) as file:
                file["events"].arrays(BRANCHES, library="np")

    return read, dict


def with_uproot_and_isal(files, folder):
    """The bare reading with the inflation that hepprof uses, which shows what the filling itself costs."""
    from hepprof.io.ntuples.reading import quick_inflation

    return quick_inflation()(with_uproot(files, folder)[0]), dict


def with_hepprof(files, folder):
    import scipy.linalg  # noqa: F401  (an import that the first task would make)

    from hepprof.io.ntuples import Region, Sample, Systematic, Variation, fill

    regions = [Region(name, "mass", selection=text, edges=EDGES) for name, text in SELECTIONS.items()]
    sample = Sample("mc", files, tree="events", weight="weight")
    systematics = [Systematic(s, Variation(weight=f"{s}_up"), Variation(weight=f"{s}_down")) for s in SYSTEMATICS]
    filled = []

    def histograms():
        templates = {name: region.samples["mc"] for name, region in filled[0].regions.items()}
        return {name: [t.values.tolist(), t.systematics["s9"].down.tolist()] for name, t in templates.items()}

    return lambda: filled.append(fill(regions, [sample], systematics, cache=folder, workers=1)), histograms


def with_cabinetry(files, folder):
    import cabinetry

    config = {
        "General": {"Measurement": "m", "POI": "", "HistogramFolder": folder, "InputPath": "{SamplePath}"},
        "Regions": [
            {"Name": name, "Variable": "mass", "Filter": text, "Binning": EDGES.tolist()}
            for name, text in SELECTIONS.items()
        ],
        "Samples": [{"Name": "mc", "Tree": "events", "SamplePath": files, "Weight": "weight"}],
        "Systematics": [
            {"Name": s, "Type": "NormPlusShape", "Up": {"Weight": f"{s}_up"}, "Down": {"Weight": f"{s}_down"}}
            for s in SYSTEMATICS
        ],
    }

    def histograms():
        return {
            name: [np.load(Path(folder, f"{name}_mc{end}.npz"))["yields"].tolist() for end in ("", "_s9_Down")]
            for name in SELECTIONS
        }

    return lambda: cabinetry.templates.build(config, method="uproot"), histograms


TOOLS = {
    "uproot": with_uproot,
    "uproot + isal": with_uproot_and_isal,
    "hepprof": with_hepprof,
    "cabinetry": with_cabinetry,
}


def measure_here(tool, files):
    with tempfile.TemporaryDirectory() as folder:
        work, histograms = TOOLS[tool](files, folder)
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        times = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        print(json.dumps(times | {"peak": peak, "histograms": histograms()}))


def measured(tool, files, repeats):
    command = [sys.executable, __file__, "--measure", tool, *files]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    runs = [json.loads(subprocess.check_output(command, env=environment)) for _ in range(repeats)]
    return min(runs, key=lambda run: run["wall"])


def compare(options, folder):
    each = options.events // options.files
    paths = [Path(folder, f"{options.compression}_{each}_{index}.root") for index in range(options.files)]
    for index, path in enumerate(paths):
        if not path.exists():
            write_file(path.with_suffix(".partial"), each, index, options.compression)
            path.with_suffix(".partial").rename(path)
    files, results = list(map(str, paths)), {}
    size = sum(path.stat().st_size for path in paths) / 1e9
    print(f"{each * len(files):,} events in {len(files)} files, {size:.2f} GB, compression {options.compression}\n")
    print("| Tool | Events | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|---|")
    jobs = [
        ("hepprof", files[: max(len(files) // 4, 1)]),
        ("uproot", files),
        ("uproot + isal", files),
        ("hepprof", files),
    ]
    for tool, chosen in jobs + [("cabinetry", files)] * (not options.no_cabinetry):
        results[tool] = run = measured(tool, chosen, 1 if tool == "cabinetry" else options.repeats)
        print(
            f"| {tool} | {each * len(chosen):,} | {run['wall']:.2f} | {run['cpu']:.2f} | {run['peak']:.0f} |",
            flush=True,
        )
    ours = results.pop("hepprof")
    for tool, run in results.items():
        wall, cpu = (ours[clock] / run[clock] for clock in ("wall", "cpu"))
        print(f"\nhepprof takes {wall:.3f} times as long as {tool} ({cpu:.3f} in CPU time).")
        for region, histograms in run["histograms"].items():
            np.testing.assert_allclose(ours["histograms"][region], histograms, rtol=1e-6)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=lambda text: int(float(text)), default=20_000_000, help="in all files")
    parser.add_argument("--files", type=int, default=40)
    parser.add_argument("--compression", choices=COMPRESSIONS, default="zlib")
    parser.add_argument("--repeats", type=int, default=3, help="the best is shown; cabinetry runs once")
    parser.add_argument("--folder", type=Path, help="keep the generated files here for further runs")
    parser.add_argument("--no-cabinetry", action="store_true")
    parser.add_argument("--measure", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure_here(options.measure[0], options.measure[1:])
    with tempfile.TemporaryDirectory() as scratch:
        compare(options, (options.folder or Path(scratch)).absolute())


if __name__ == "__main__":
    main()
