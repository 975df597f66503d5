"""From a RooWorkspace to its asymptotic limit, beside RooStats' AsymptoticCalculator.

Every workspace in the folder that has a ModelConfig with a parameter of interest is read and its limit set, in CPU
seconds with the libraries loaded and the kernels cached. RooStats scans a grid around hepprof's band, which a user
would first have to find.
"""

import argparse
import json
import shlex
import signal
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import hepprof as hp
from hepprof.io.root.files import RootFiles
from hepprof.io.rooworkspace.decoding import WorkspaceFile

PEER = Path(__file__).parent / "peers" / "roostats_limit.py"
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


def ours(job):
    start = time.process_time()
    model = hp.read(job["path"], workspace=job["workspace"], data=job["data"])
    read = time.process_time() - start
    limit = hp.limit(model.with_parameter(model.poi, bounds=(0, None)), method="asymptotic")
    return read, time.process_time() - start, limit


def theirs(job, limit, options):
    band = [limit.observed, *limit.expected]
    points = np.linspace(0.8 * min(band), 1.2 * max(band), options.points).tolist()
    command = [*shlex.split(options.root_python), str(PEER), json.dumps({**job, "points": points})]
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=options.timeout, check=True).stdout
        return json.loads(next(line for line in output.splitlines() if line.startswith('{"seconds"')))
    except (subprocess.SubprocessError, StopIteration):
        return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parents[2] / "tests" / "data" / "workspaces"
    parser.add_argument("paths", nargs="*", type=Path, default=[default], help="ROOT files, or folders of them")
    parser.add_argument("--root-python", metavar="COMMAND", help="a Python that can import ROOT")
    parser.add_argument("--most", type=int, default=8, help="how many workspaces to take, evenly from all")
    parser.add_argument("--points", type=int, default=20, help="the points of RooStats' scan")
    parser.add_argument("--timeout", type=float, default=60, help="seconds after which either tool is given up")
    options = parser.parse_args()
    signal.signal(signal.SIGALRM, give_up)
    warnings.simplefilter("ignore")
    found = list(jobs(file for path in options.paths for file in (sorted(path.glob("*.root")) or [path])))
    found = [found[i] for i in np.unique(np.linspace(0, len(found) - 1, options.most).round().astype(int))]
    print(
        "| Workspace | Read, s | To the limit, s | RooStats, s | Ratio | Limit | RooStats' limit |\n" + "|---" * 7 + "|"
    )
    reads, ratios, differing = [], [], []
    for job in found:
        name = f"{Path(job['path']).stem[:40]}: {job['workspace']}"
        try:
            signal.setitimer(signal.ITIMER_REAL, options.timeout)
            ours(job)  # compiles its kernels
            read, seconds, limit = ours(job)
        except (hp.HepprofError, TimeoutError) as error:
            print(f"| {name} | {str(error)[-80:]} |")
            continue
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        reads.append(read)
        cells = ["-", "-", f"{limit.observed:.4g}", "-"]
        if options.root_python and (peer := theirs(job, limit, options)):
            agrees = abs(peer["observed"] / limit.observed - 1) < TOLERANCE
            (ratios if agrees else differing).append(peer["seconds"] / seconds if agrees else name)
            cells = [f"{peer['seconds']:.3f}", f"{peer['seconds'] / seconds:.1f}", cells[2], f"{peer['observed']:.4g}"]
        print(f"| {name} | {read:.3f} | {seconds:.3f} | {' | '.join(cells)} |", flush=True)
    print(f"\nMedian time to read: {statistics.median(reads):.3f} s.")
    if ratios:
        print(f"Geometric mean of the ratio over {len(ratios)} workspaces: {statistics.geometric_mean(ratios):.1f}.")
    if differing:
        sys.exit(f"The limits differ by over {TOLERANCE:.0%}, so these are not in the mean: {', '.join(differing)}")


if __name__ == "__main__":
    main()
