"""Writes the trees in this folder. Run it there, with ROOT's Python."""

import numpy as np
import ROOT

ENTRIES = 4
LISTS = {"pt": [[5, 6], [], [7], [8, 9, 1]], "q": [[1], [1, 0], [], [2, 0, 1]]}


def flat_tree(name, **columns):
    tree, buffers = ROOT.TTree(name, name), {key: np.zeros(1) for key in columns}
    for key, buffer in buffers.items():
        tree.Branch(key, buffer, f"{key}/D")
    for row in zip(*columns.values(), strict=True):
        for buffer, value in zip(buffers.values(), row, strict=True):
            buffer[0] = value
        tree.Fill()
    return tree


with ROOT.TFile("friend.root", "recreate"):
    flat_tree("scores", score=[0.1, 0.9, 0.5, 0.7], x=[10, 20, 30, 40]).Write()

with ROOT.TFile("events.root", "recreate"):
    tree = ROOT.TTree("events", "events")
    n, pt, matrix, pair = np.zeros(1, "i4"), np.zeros(5), np.zeros(6), np.zeros(2, "f4")
    x, number, q = np.zeros(1), np.zeros(1, "i4"), ROOT.std.vector("int")()
    leaves = {"n/I": n, "x/D": x, "number/I": number, "pt[n]/D": pt, "m[2][3]/D": matrix}
    for leaf, buffer in leaves.items():
        tree.Branch(leaf.split("/")[0].split("[")[0], buffer, leaf)
    tree.Branch("vertex", pair, "r/F:z/F")
    tree.Branch("q", q)
    for entry in range(ENTRIES):
        n[0], x[0], number[0] = len(LISTS["pt"][entry]), [2.5, -2.5, 0.5, 12][entry], 100 + entry
        pt[: n[0]], matrix[:], pair[:] = LISTS["pt"][entry], 10 * entry + np.arange(6), [entry, -2 * entry]
        q.assign(LISTS["q"][entry])
        tree.Fill()
    tree.SetAlias("ht", "Sum$(pt)")
    tree.SetAlias("hard", "ht > 8 && x > 0")
    tree.SetAlias("momenta", "pt")
    tree.SetAlias("endless", "endless + 1")
    shuffled = flat_tree("shuffled", number=[102, 100, 999, 103, 101], truth=[3, 1, 0, 4, 2])
    shuffled.BuildIndex("number")
    shuffled.Write()
    flat_tree("short", cut_off=[1, 2]).Write()
    for friend in (("bdt=scores", "friend.root"), ("shuffled",), ("short",)):
        tree.AddFriend(*friend)
    tree.Write()
    weighted = flat_tree("weighted", x=[0.5, 0.5, 1.5])
    weighted.SetWeight(0.25)
    weighted.Write()
    ROOT.TTree("bare", "bare").Write()
