"""Read large datacards, the first time and again, and run `hepprof limit` on a small one; beside another version.

Each time is that of a new process. Reading is timed with `hepprof.read` imported, and includes its own imports.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

PROCESSES, BINS = 12, 20
SOURCE = Path(__file__).parents[2] / "src"


def write_card(folder, channels, shapes=0, log_normals=0, processes=PROCESSES):
    """A card with autoMCStats if it has shapes, and otherwise of counting channels. Every line acts on every column."""
    import uproot
    from uproot.writing.identify import to_TAxis, to_TH1x

    folder.mkdir(exist_ok=True)
    random, axis = np.random.default_rng(1), to_TAxis("xaxis", "", BINS, 0.0, 1.0)
    nominal = random.uniform(20, 60, (channels, processes, BINS))
    data = random.poisson(nominal.sum(axis=1))

    def th1(values):
        cells = np.pad(values, 1).astype(">f8")
        return to_TH1x(None, "", cells, 1.0, 1.0, 1.0, 1.0, 1.0, 0.1 * cells, axis)

    with uproot.recreate(folder / "shapes.root") as file:
        for c in range(channels if shapes else 0):
            histograms = {f"c{c}/data_obs": th1(data[c])}
            for p, values in enumerate(nominal[c]):
                histograms[f"c{c}/p{p}"] = th1(values)
                for s, shift in enumerate(0.01 * values * random.normal(0.3, 1, (shapes, BINS))):
                    histograms |= {f"c{c}/p{p}_s{s}Up": th1(values + shift), f"c{c}/p{p}_s{s}Down": th1(values - shift)}
            file.update(histograms)
    columns = [(c, p) for c in range(channels) for p in range(processes)]
    rows = [
        ["shapes * * shapes.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC"] * bool(shapes),
        ["bin", *(f"c{c}" for c in range(channels))],
        ["observation", *data.sum(axis=1)],
        ["bin", *(f"c{c}" for c, _ in columns)],
        ["process", *(f"p{p}" for _, p in columns)],
        ["process", *(p for _, p in columns)],
        ["rate", *nominal.sum(axis=2).ravel()],
        *([f"s{s} shape", *[1] * len(columns)] for s in range(shapes)),
        *([f"n{n} lnN", *random.normal(1, 0.002, len(columns)).round(4)] for n in range(log_normals)),
        ["* autoMCStats 10"] * bool(shapes),
    ]
    (folder / "card.txt").write_text("\n".join(" ".join(map(str, row)) for row in rows))
    return folder / "card.txt"


def read_and_report(card, with_fit):
    import hepprof as hp

    read, start = hp.read, time.perf_counter()
    model = read(card)
    found = {"read": time.perf_counter() - start}
    found["check"] = hp.nll(model, dict.fromkeys(sorted(model.parameters)[-5:], 0.5)) - hp.nll(model, {})
    if with_fit:
        hp.fit(read(write_card(Path(card).parent / "small", 2, log_normals=3)))  # loads the kernels
        start = time.perf_counter()
        hp.fit(read(card))
        found["read and fit"] = time.perf_counter() - start
    print(json.dumps(found))


def run(source, *arguments):
    """The output of Python on that source, and its seconds."""
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1"}
    ran = subprocess.run([sys.executable, *map(str, arguments)], env=environment, stdout=subprocess.PIPE, check=True)
    return ran.stdout, time.perf_counter() - start


def measure(source, card, *flags):
    return json.loads(run(source, __file__, "--read", card, *flags)[0])


def row(job, ours, theirs):
    print(f"| {job} | {ours:.2f} s | " + (f"{theirs:.2f} s | {theirs / ours:.1f}x |" if theirs else "| |"), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--baseline", type=Path, help="the src folder of another version")
    parser.add_argument("--channels", type=int, default=20, help="each has 2,400 varied histograms")
    parser.add_argument("--limit", help="a card and its options for `hepprof limit`, in place of a made-up one")
    parser.add_argument("--read", help=argparse.SUPPRESS)
    parser.add_argument("--fit", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.read:
        return read_and_report(options.read, options.fit)
    other = options.baseline
    print("| Job | hepprof | baseline | ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        card = write_card(Path(scratch, "shapes"), options.channels, shapes=100)  # a new file, so nothing is cached
        first, again, theirs = measure(SOURCE, card), measure(SOURCE, card), measure(other, card) if other else {}
        assert all(np.isclose(item["check"], first["check"], rtol=1e-9) for item in (again, theirs) if item)
        row(f"{options.channels * PROCESSES * 200:,} histograms, read", first["read"], theirs.get("read"))
        row("the same, again", again["read"], theirs.get("read"))
        for lines in (200, 2000):
            card = write_card(Path(scratch, f"lnN{lines}"), options.channels, log_normals=lines)
            ours, theirs = measure(SOURCE, card, "--fit"), measure(other, card, "--fit") if other else {}
            assert not theirs or np.isclose(ours["check"], theirs["check"], rtol=1e-9)
            for job in ("read", "read and fit"):
                row(f"{lines:,} lnN lines, {job}", ours[job], theirs.get(job))
        small = shlex.split(options.limit) if options.limit else [write_card(Path(scratch, "small"), 5, 10, 20, 6)]
        command = ["-m", "hepprof", "limit", *small, "--method", "asymptotic"]
        ours, theirs = (source and min(run(source, *command)[1] for _ in range(3)) for source in (SOURCE, other))
        row("`hepprof limit`, whole process", ours, theirs)
    return None


if __name__ == "__main__":
    main()
