"""From a RooWorkspace to its asymptotic limit, beside RooStats' AsymptoticCalculator.

Every workspace in the folder that has a ModelConfig with a parameter of interest is read and its limit set, in CPU
seconds with the libraries loaded: once with its formulas still to compile, and then with them compiled. RooStats scans
a grid around hepprof's band, which a user would first have to find.
"""

import argparse
import json
import multiprocessing
import shlex
import signal
import statistics
import subprocess
import sys
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import hepprof as hp
from hepprof.formula.compile import native
from hepprof.io.root.files import RootFiles
from hepprof.io.rooworkspace.decoding import WorkspaceFile

PEER = Path(__file__).parent / "peers" / "roostats_limit.py"
CASES = Path(__file__).parents[2] / "tests" / "data" / "workspaces" / "cases.root"
TOLERANCE = 0.03  # RooStats interpolates between the points of its scan


def jobs(paths):
    for path in paths:
        with RootFiles() as files:
            file = WorkspaceFile(files, path)
            for workspace in map(file.workspace, file.names):
                data = next((name for name in workspace.data if "asimov" not in name.lower()), None)
                if data and any(setup.pois for setup in workspace.setups.values()):
                    yield {"path": str(path), "workspace": workspace.name, "data": data}


def give_up(*_):
    raise TimeoutError("given up")


@contextmanager
def at_most(seconds):
    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def once(job):
    start = time.process_time()
    model = hp.read(job["path"], workspace=job["workspace"], data=job["data"])
    read = time.process_time() - start
    limit = hp.limit(model.with_parameter(model.poi, bounds=(0, None)), method="asymptotic")
    return read, time.process_time() - start, [limit.observed, *limit.expected]


def ours(job, timeout):
    """In a copy of this process that has never seen the workspace's formulas, and may not look for them on disk."""
    native.cached = lambda source, make: make()
    with at_most(timeout):
        return once(job)[1], *min(once(job), once(job), key=lambda result: result[1])


class RooStats:
    """One ROOT process for all workspaces, and a new one after each that it crashes on."""

    def __init__(self, command):
        self.command, self.process = [*shlex.split(command), str(PEER)], None

    def limit(self, job, timeout):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = self.process or subprocess.Popen(self.command, text=True, errors="replace", **pipes)
        try:
            with at_most(timeout):
                print(json.dumps(job), file=self.process.stdin, flush=True)
                return json.loads(next(line for line in self.process.stdout if line.startswith('{"seconds"')))
        except (OSError, StopIteration):
            self.close()
            return None

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[CASES], help="ROOT files, or folders of them")
    parser.add_argument("--root-python", metavar="COMMAND", help="a Python that can import ROOT")
    parser.add_argument("--most", type=int, default=8, help="how many workspaces to take, evenly from all")
    parser.add_argument("--points", type=int, default=20, help="the points of RooStats' scan")
    parser.add_argument("--timeout", type=float, default=60, help="seconds after which either tool is given up")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    found = list(jobs(file for path in options.paths for file in (sorted(path.glob("*.root")) or [path])))
    found = [found[i] for i in np.unique(np.linspace(0, len(found) - 1, options.most).round().astype(int))]
    for name in ("counting", "histfactory", "integral"):  # loads the library
        once(next(job for job in jobs([CASES]) if job["workspace"] == name))
    print("| Workspace | Read, s | To the limit, s | With new formulas, s | RooStats, s | Ratio | Limit | RooStats' |")
    print("|---" * 8 + "|")
    reads, ratios, differing, peer = [], [], [], options.root_python and RooStats(options.root_python)
    for job in found:
        name = f"{Path(job['path']).stem[:40]}: {job['workspace']}"
        try:
            with multiprocessing.get_context("fork").Pool(1) as pool:
                first, read, seconds, band = pool.apply(ours, (job, options.timeout))
        except (hp.HepprofError, TimeoutError) as error:
            print(f"| {name} | {str(error)[-80:]} |")
            continue
        reads.append(read)
        cells, points = ["-", "-", f"{band[0]:.4g}", "-"], np.linspace(0.8 * min(band), 1.2 * max(band), options.points)
        if peer and (theirs := peer.limit({**job, "points": points.tolist()}, options.timeout)):
            cells = [
                f"{theirs['seconds']:.3f}",
                f"{theirs['seconds'] / seconds:.1f}",
                cells[2],
                f"{theirs['observed']:.4g}",
            ]
            if abs(theirs["observed"] / band[0] - 1) < TOLERANCE:
                ratios.append((theirs["seconds"] / seconds, theirs["seconds"] / first))
            elif theirs["is_wrong"]:
                cells[-1] += " (failed, or from a wrong Asimov set)"
            else:
                differing.append(name)
        print(f"| {name} | {read:.3f} | {seconds:.3f} | {first:.3f} | {' | '.join(cells)} |", flush=True)
    if peer:
        peer.close()
    print(f"\nMedian time to read: {statistics.median(reads):.3f} s.")
    if ratios:
        cached, new = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print(f"Geometric mean of the ratio over {len(ratios)} workspaces: {cached:.1f}; with new formulas {new:.1f}.")
    if differing:
        sys.exit(f"The limits differ by over {TOLERANCE:.0%}, so these are not in the mean: {', '.join(differing)}")


if __name__ == "__main__":
    main()
