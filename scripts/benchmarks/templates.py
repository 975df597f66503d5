"""Time hepprof beside other tools on a folder of pyhf workspaces, and check that the answers agree.

Each tool runs warm, in its own process, on one core; set-up and compilation are left out. A workspace that
needs a signal patch takes the first of a patch or patchset file beside it. Datacards are timed too, for
hepprof alone.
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
import time
import timeit
from functools import partial
from pathlib import Path

import jsonpatch
import numpy as np
from pyhf import writexml

import hepprof as hp

WORKER = Path(__file__).parent / "peers" / "template_tools.py"
PEERS = {
    "fit": ["NextStat", "RooFit codegen", "RooFit cpu", "pyhf + JAX"],
    "scan": ["RooFit codegen", "NextStat", "RooFit cpu", "pyhf + JAX"],
    "limit": ["NextStat", "pyhf + JAX", "RooFit cpu"],
    "toys": ["NextStat"],
    "ranking": ["NextStat", "cabinetry"],
}
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], "1")
LARGE = 50  # parameters from which a model enters the means
SET_UP_SECONDS = 180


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


def prepare(workspace, scratch):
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
    best, reach = hp.fit(model), hp.interval(model, cl=0.9973)
    task = {"path": str(path), "limit_path": str(scratch / "wide.json"), "xml": str(scratch), "toys": 10}
    task["values"] = np.linspace(max(reach.lower, lower), min(reach.upper, upper), 21).tolist()
    task["sigma"], task["tested"] = (reach.upper - best.values[model.poi]) / 3, max(reach.upper, 0.0) * 0.8
    # A measurement many sigma from zero has no use for a limit.
    task["has_limit"] = best.values[model.poi] < 8 * task["sigma"]
    limit = hp.limit(model, method="asymptotic") if task["has_limit"] else None
    task["highest"] = 4 * max(limit.observed, *limit.expected) if limit else 2 * reach.upper
    for folder in ("config", "data"):
        (scratch / folder).mkdir()
    (scratch / "FitConfig.xml").write_bytes(
        writexml.writexml(workspace, scratch / "config", scratch / "data", "FitConfig")
    )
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
    """Within what would show in a paper. Toys and rankings are compared in the tests instead."""
    if task["job"] == "fit":
        same_error = math.isnan(ours[1]) or abs(theirs[1] / ours[1] - 1) < 0.05
        return abs(theirs[0] - ours[0]) < 0.05 * task["sigma"] and same_error
    if task["job"] == "scan":
        return np.allclose(theirs, ours, rtol=0.01, atol=0.05)
    return task["job"] != "limit" or np.allclose(theirs, ours, rtol=0.02)


def compare(workers, task, options):
    """Our time over that of the fastest peer that agrees, and over the fastest that answers at all."""
    seconds, ours = run(workers, "hepprof", task, sys.executable, 600)
    if ours is None:
        sys.exit("hepprof failed")
    right, fastest, cells = math.inf, math.inf, []
    for peer in PEERS[task["job"]]:
        python = options.root_python if peer.startswith("RooFit") else sys.executable
        if python is not None:
            taken, theirs = run(workers, peer, task, python, min(options.patience, max(right, 3)))
            verdict = (
                "failed"
                if taken == math.inf
                else "over"
                if theirs is None
                else ""
                if agrees(task, ours, theirs)
                else "differs"
            )
            cells.append(f"{peer} {verdict}" + (f" {taken:.3g} s" if taken < math.inf else ""))
            right = min(right, taken) if verdict in ("", "over") else right
            fastest = min(fastest, taken)
    lost = f" ({ours['failed']} of {ours['count']} failed)" if task["job"] == "toys" else ""
    print(f"  {task['job']:8}{seconds * 1e3:8.2f} ms{lost} {right / seconds:7.0f}x   {'; '.join(cells)}", flush=True)
    return right / seconds, fastest / seconds


def time_datacards(folder, masses):
    for path in sorted(folder.rglob("*.txt")):
        for mass in masses:
            start = time.perf_counter()
            try:
                model = hp.read(path, mass=mass)
            except hp.HepprofError:
                continue
            read = time.perf_counter() - start
            limit = min(timeit.repeat(partial(hp.limit, model, method="asymptotic"), number=1, repeat=3))
            size = len(model.parameters)
            print(f"{path.name}: {size} parameters, read {read * 1e3:.0f} ms, limit {limit * 1e3:.1f} ms")
            break


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=list(PEERS), default=["fit", "scan", "limit"])
    parser.add_argument("--only", nargs="+", default=[""], help="only models whose name has one of these")
    parser.add_argument("--root-python", help="a Python that can import ROOT")
    parser.add_argument("--patience", type=float, default=30, help="seconds after which a peer is stopped")
    parser.add_argument("--masses", nargs="+", type=float, default=[125, 200, 800], help="to try for datacards")
    parser.add_argument("--core", type=int, default=0)
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {options.core})
    ratios = {job: [] for job in options.jobs}
    with tempfile.TemporaryDirectory() as scratch:
        for number, (name, workspace) in enumerate(workspaces(options.folder)):
            if any(part in name for part in options.only):
                task, size = prepare(workspace, Path(scratch) / str(number))
                print(f"{name}: {size} parameters", flush=True)
                workers = {}
                for job in options.jobs:
                    if job != "limit" or task["has_limit"]:
                        ratio = compare(workers, task | {"job": job}, options)
                        ratios[job] += [ratio] * (size >= LARGE)
                for worker in workers.values():
                    worker.stop()
    for job, found in ratios.items():
        for label, column in zip(("that agrees", "of any"), zip(*found, strict=True), strict=False):
            if known := [ratio for ratio in column if ratio < math.inf]:
                mean = statistics.geometric_mean(known)
                print(
                    f"{job}, fastest peer {label}: geometric mean {mean:.0f}x of {len(known)}, least {min(known):.0f}x"
                )
    time_datacards(options.folder, options.masses)


if __name__ == "__main__":
    main()
