"""Hold `hp.read_events` against ROOT's TTreeFormula on random expressions over a random tree.

Each expression must give ROOT's values for every entry that both evaluate, or be refused.
"""

import argparse
import json
import random
import subprocess
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

import hepprof as hp

ENTRIES = 12
IN_ROOT = """
import json, sys, ROOT
ROOT.gErrorIgnoreLevel = ROOT.kFatal
file = ROOT.TFile(sys.argv[1])
tree, results = file.Get("t"), []
for text in json.load(sys.stdin):
    formula, values = ROOT.TTreeFormula("f", text, tree), []
    for entry in range(tree.GetEntries() if formula.GetNdim() else 0):
        tree.LoadTree(entry)
        values.append(formula.EvalInstance(0) if formula.GetNdata() else None)
    results.append(values)
json.dump(results, open(sys.argv[2], "w"))
"""
ATOMS = ["x", "y", "i", "flags", "2", "3", "0.5", "1e1", "0x6", "pi", "npt", "m[1][0]", "Entry$"]
ELEMENTS = ["pt[0]", "pt[1]", "pt[npt-1]", "Alt$(pt[2],-1)", "Length$(pt)", "Sum$(m[][1])"]
OPERATORS = [*"+-*/+-*/<>&|^", "<=", ">=", "==", "!=", "&&", "||", "&&", "||"]
UNARY = [
    "abs",
    "sqrt",
    "sq",
    "int",
    "log",
    "cos",
    "atan",
    "tanh",
    "sign",
    "TMath::Abs",
    "TMath::Nint",
    "floor",
    "-",
    "!",
]
BINARY = ["min", "max", "fmod", "atan2", "TMath::Hypot", "TMath::Sign", "TMath::Max"]


def expression(rng, depth, atoms):
    def inner(among=atoms):
        text = expression(rng, depth - 1, among)
        return f"({text})" if rng.random() < 0.4 or "?" in text else text

    if depth <= 0:
        return rng.choice(atoms)
    listed = [*ATOMS[:8], "pt", "pt", "eta"]
    forms = {
        lambda: f"{inner()}{rng.choice(OPERATORS)}{inner()}": 10,
        lambda: f"{inner()}{rng.choice(['<<', '>>'])}{rng.choice('235')}": 1,
        lambda: f"({inner()}%{rng.choice('235')})": 1,  # in brackets, since ROOT crashes on i%2/3
        lambda: f"{rng.choice(UNARY)}({inner()})": 3,
        lambda: f"{rng.choice('-!')}{rng.choice(atoms)}": 1,
        lambda: f"{rng.choice(BINARY)}({inner()},{inner()})": 2,
        lambda: f"{inner()}?{inner()}:{inner()}": 1,
        lambda: f"{rng.choice(['Sum$', 'Max$', 'Min$'])}({inner(listed)})": 2,
        lambda: f"{rng.choice(['MaxIf$', 'MinIf$'])}(pt,eta>{rng.choice(ATOMS[:4])})": 0.5,
        lambda: rng.choice(atoms): 3,
    }
    return rng.choices(list(forms), list(forms.values()))[0]()


def write_tree(path, rng):
    counts = rng.integers(0, 4, ENTRIES)
    columns = {
        "x": rng.normal(1, 3, ENTRIES),
        "y": rng.uniform(0.1, 4, ENTRIES).astype("f4"),
        "i": rng.integers(-5, 6, ENTRIES, dtype="i4"),
        "flags": rng.integers(0, 16, ENTRIES, dtype="u4"),
        "m": rng.normal(size=(ENTRIES, 2, 3)),
        "pt": ak.unflatten(rng.exponential(3, counts.sum()), counts),
        "eta": ak.unflatten(rng.normal(size=counts.sum()), counts),
    }
    with uproot.recreate(path) as file:
        file.mktree("t", columns)


def verdict(path, text, theirs):
    """Compares the entries for which ROOT has a finite value."""
    entries = [entry for entry, value in enumerate(theirs) if value is not None and np.isfinite(value)]
    if not entries:
        return "not read by ROOT"
    for skipped in [entry for entry, value in enumerate(theirs) if value is None][:1]:
        with suppress(hp.InputError):
            hp.read_events(path, {"value": text}, selection=f"Entry$=={skipped}")
            print(f"{text}\n  ROOT skips entry {skipped}")
            return "different"
    try:
        ours = hp.read_events(path, {"value": text}, selection="||".join(f"Entry$=={entry}" for entry in entries))
    except hp.InputError:
        return "refused"
    if np.allclose(ours["value"], [theirs[entry] for entry in entries], rtol=1e-7, atol=1e-9):
        return "same"
    print(f"{text}\n  hepprof {ours['value']}\n  ROOT    {np.array([theirs[entry] for entry in entries])}")
    return "different"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root-python", nargs="+", required=True, help="the command of a Python that has ROOT")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    texts = [expression(rng, rng.randint(1, 3), ATOMS + ELEMENTS) for _ in range(options.count)]
    with tempfile.TemporaryDirectory() as folder:
        path, answers = Path(folder, "t.root"), Path(folder, "answers.json")
        write_tree(path, np.random.default_rng(options.seed))
        command = [*options.root_python, "-c", IN_ROOT, path, answers]
        subprocess.run(command, input=json.dumps(texts), text=True, check=True)
        counts = Counter(verdict(path, *pair) for pair in zip(texts, json.loads(answers.read_text()), strict=True))
    print(", ".join(f"{count} {name}" for name, count in counts.most_common()))
    return counts["different"] > 0


if __name__ == "__main__":
    raise SystemExit(main())
