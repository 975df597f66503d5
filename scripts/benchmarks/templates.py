"""Time hepprof beside other tools on a folder of pyhf workspaces, and check that the answers agree.

Each tool runs in its own process, on one core, with its library loaded. "file" is the time from the workspace on disk
to its fit with covariance. The other jobs are refits: they start from a model that is already built and compiled. A
workspace that needs a signal patch takes the first of a patch or patchset file beside it.
"""

import argparse
import json
import math
import os
import queue
import statistics
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import jsonpatch
import numpy as np

import hepprof as hp

WORKER = Path(__file__).parent / "peers" / "template_tools.py"
TITLES = {
    "file": "File to fit",
    "fit": "Refit with covariance",
    "scan": "21-point scan, built model",
    "limit": "Limit with bands, built model",
    "toys": "One toy, built model",
    "ranking": "Ranking, built model",
}
PEERS = {
    "file": ["NextStat", "RooFit cpu", "pyhf + JAX"],
    "fit": ["NextStat", "RooFit codegen", "RooFit cpu", "pyhf + JAX"],
    "scan": ["RooFit codegen", "NextStat", "RooFit cpu", "pyhf + JAX"],
    "limit": ["NextStat", "pyhf + JAX", "RooFit cpu"],
    "toys": ["NextStat"],
    "ranking": ["NextStat", "cabinetry"],
}
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], "1")
LARGE = 50  # parameters from which a model enters the means
SET_UP_SECONDS = 180
TOLERANCE = 0.01  # in -ln L: ten times the distance from the minimum at which ROOT's Minuit stops by default


def workspaces(folder):
    """(name, workspace) for each JSON file with channels."""
    files = {path: json.loads(path.read_text()) for path in sorted(folder.rglob("*.json"))}
    for path, workspace in files.items():
        if not (isinstance(workspace, dict) and "channels" in workspace):
            continue
        poi = workspace["measurements"][0]["config"]["poi"]
        if f'"{poi}"' not in json.dumps(workspace["channels"]):
            patches = [found for other, found in files.items() if other.parent == path.parent and "patch" in other.name]
            patch = patches[0]["patches"][0]["patch"] if isinstance(patches[0], dict) else patches[0]
            workspace = jsonpatch.apply_patch(workspace, patch)
        yield path.stem if path.parent == folder else path.parent.name, workspace


def prepare(workspace, scratch, options):
    """The task that all tools get, and the number of parameters."""
    scratch.mkdir()
    config = workspace["measurements"][0]["config"]
    used = {m["name"] for channel in workspace["channels"] for s in channel["samples"] for m in s["modifiers"]}
    config["parameters"] = [setting for setting in config["parameters"] if setting["name"] in used]
    if not any(setting["name"] == config["poi"] for setting in config["parameters"]):
        config["parameters"].append({"name": config["poi"]})
    setting = next(setting for setting in config["parameters"] if setting["name"] == config["poi"])
    ((lower, upper),) = setting.setdefault("bounds", [[0.0, 10.0]])
    path = scratch / "workspace.json"
    path.write_text(json.dumps(workspace))
    model = hp.read(path)
    best, reach = hp.fit(model), hp.interval(model, cl=0.9973, method="profile")
    task = {"path": str(path), "limit_path": str(scratch / "wide.json"), "xml": str(scratch), "toys": 10}
    task["values"] = np.linspace(max(reach.lower, lower), min(reach.upper, upper), 21).tolist()
    task["sigma"], task["tested"] = (reach.upper - best.values[model.poi]) / 3, max(reach.upper, 0.0) * 0.8
    # A measurement many sigma from zero has no use for a limit.
    task["has_limit"] = best.values[model.poi] < 8 * task["sigma"]
    limit = hp.limit(model, method="asymptotic") if task["has_limit"] else None
    task["highest"] = 4 * max(limit.observed, *limit.expected) if limit else 2 * reach.upper
    if options.root_python:
        from pyhf import writexml

        for folder in ("config", "data"):
            (scratch / folder).mkdir()
        xml = writexml.writexml(workspace, scratch / "config", scratch / "data", "FitConfig")
        (scratch / "FitConfig.xml").write_bytes(xml)
    setting["bounds"] = [[0.0, task["highest"]]]
    Path(task["limit_path"]).write_text(json.dumps(workspace))
    return task, len(model.parameters)


class Worker:
    """A tool's process, which keeps its model between jobs."""

    def __init__(self, tool, task, python):
        path = Path(task["xml"]) / "task.json"
        path.write_text(json.dumps(task))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        self.process = subprocess.Popen([python, WORKER, tool, path], env=os.environ | ONE_THREAD, **pipes)
        self.lines = queue.Queue()
        threading.Thread(target=self._pump, daemon=True).start()

    def _pump(self):
        for line in self.process.stdout:
            self.lines.put(line.strip())
        self.lines.put("")

    def run(self, job, patience):
        """The best time and the answer; None for the answer if it took longer than `patience`, or failed."""
        runs, waited = [], math.inf
        try:
            print(job, file=self.process.stdin, flush=True)
            if self.lines.get(timeout=SET_UP_SECONDS):
                waited = patience
                while (line := self.lines.get(timeout=patience + 0.5)) not in ("", "done"):
                    runs.append(json.loads(line))
                waited = math.inf
        except (queue.Empty, BrokenPipeError):
            self.stop()
        best = min(runs, key=lambda run: run["seconds"], default={"seconds": waited, "answer": None})
        return best["seconds"], best["answer"]

    def stop(self):
        self.process.kill()
        self.process.wait()


def run(workers, tool, task, python, patience):
    """The seconds for the job, or for each toy, and the answer."""
    if tool not in workers or workers[tool].process.poll() is not None:
        workers[tool] = Worker(tool, task, python)
    seconds, answer = workers[tool].run(task["job"], patience)
    return seconds / (1 if task["job"] != "toys" else answer["count"] if answer else 2 * task["toys"]), answer


def agrees(task, ours, theirs):
    """Whether a peer's minimum is ours, to its own tolerance. Toys and rankings are compared in the tests instead."""
    if task["job"] in ("file", "fit"):
        return 0.5 * ((theirs[0] - ours[0]) / task["sigma"]) ** 2 < TOLERANCE
    if task["job"] == "scan":
        return np.allclose(theirs, ours, rtol=0.01, atol=0.05)
    return task["job"] != "limit" or np.allclose(theirs, ours, rtol=0.02)


def compare(workers, task, options):
    """Our seconds, and the time and name of the fastest peer that agrees. The details go to standard error."""
    seconds, ours = run(workers, "hepprof", task, sys.executable, 600)
    if ours is None:
        sys.exit("hepprof failed")
    fastest, name = math.inf, ""
    for peer in PEERS[task["job"]]:
        python = options.root_python if peer.startswith("RooFit") else sys.executable
        if python is not None and (options.all_peers or peer.startswith(("NextStat", "RooFit"))):
            taken, theirs = run(workers, peer, task, python, min(options.patience, max(fastest, 3)))
            counts = theirs is None or agrees(task, ours, theirs)
            print(f"  {task['job']}, {peer}: {taken:.3g} s, {theirs} against {ours}"[:200], file=sys.stderr)
            if counts and taken < fastest:
                fastest, name = taken, peer + " (stopped)" * (theirs is None)
    return seconds, fastest, name


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=list(PEERS), default=["file", "fit"])
    parser.add_argument("--only", nargs="+", default=[""], help="only models whose name has one of these")
    parser.add_argument("--root-python", help="a Python that can import ROOT, to add RooFit")
    parser.add_argument("--all-peers", action="store_true", help="add pyhf with JAX, and cabinetry")
    parser.add_argument("--patience", type=float, default=30, help="seconds after which a peer is stopped")
    parser.add_argument("--core", type=int, default=0)
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {options.core})
    ratios = {job: [] for job in options.jobs}
    print("Each cell has our time in ms, and the ratio to the fastest peer that agrees.\n")
    print(f"| Model | Parameters | {' | '.join(map(TITLES.get, ratios))} |\n{'|---' * (2 + len(ratios))}|")
    with tempfile.TemporaryDirectory() as scratch:
        for number, (name, workspace) in enumerate(workspaces(options.folder)):
            if not any(part in name for part in options.only):
                continue
            (task, size), workers, cells = prepare(workspace, Path(scratch) / str(number), options), {}, []
            for job in options.jobs:
                cells.append("")
                if job != "limit" or task["has_limit"]:
                    seconds, theirs, peer = compare(workers, task | {"job": job}, options)
                    cells[-1] = f"{seconds * 1e3:.3g}" + f", {theirs / seconds:.3g}× {peer}" * bool(peer)
                    ratios[job] += [theirs / seconds] * (size >= LARGE and bool(peer))
            for worker in workers.values():
                worker.stop()
            print(f"| {name} | {size} | {' | '.join(cells)} |", flush=True)
    for label, summary in (("Geometric mean", statistics.geometric_mean), ("Least", min)):
        cells = [f"**{summary(found):.3g}×**" if found else "" for found in ratios.values()]
        print(f"| **{label}**, from {LARGE} parameters | | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
