"""Unfolding from trees of events, some of which are generated outside the measured bins or not reconstructed."""

import numpy as np
import pytest
import uproot

import hepprof as hp
from hepprof.cli import main
from hepprof.io.ntuples import Region, Sample, Systematic, Truth, Variation

EDGES, RECO = [20.0, 40, 70, 120], [20, 30, 40, 55, 70, 95, 120]
STRENGTHS = np.array([0.8, 1.0, 1.3])


@pytest.fixture
def events(tmp_path, monkeypatch):
    """The data are the simulation itself, with other weights in the fiducial bins. Returns their true spectrum."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    gen_pt, gen_eta = random.exponential(50, 60_000), random.uniform(-3, 3, 60_000)
    columns = {"gen_pt": gen_pt, "gen_eta": gen_eta, "pt": gen_pt * random.normal(1, 0.15, len(gen_pt))}
    columns["found"] = (random.random(len(gen_pt)) < 0.7) & (abs(gen_eta + random.normal(0, 0.2, len(gen_pt))) < 2.5)
    fiducial = abs(gen_eta) < 2.5
    weight = np.where(fiducial, np.array([1, *STRENGTHS, 1])[np.digitize(gen_pt, EDGES)], 1)
    with uproot.recreate("events.root") as file:
        file.mktree("events", columns | {"in_data": weight, "sf": np.full(len(weight), 0.9)})
    return np.histogram(gen_pt[fiducial], EDGES, weights=weight[fiducial])[0]


def test_in_python(events):
    truth = Truth("gen_pt", EDGES, selection="abs(gen_eta) < 2.5", weight="1")
    samples = [
        Sample("data", "events.root", weight="in_data * sf"),
        Sample("z", "events.root", weight="sf", truth=truth),
    ]
    systematics = [
        Systematic("efficiency", Variation(factor="1.05"), samples=["z"]),
        Systematic(
            "scale", Variation(factor="1 + 0.5 * (gen_pt > 70 && gen_pt < 120 && abs(gen_eta) < 2.5)"), theory=True
        ),
    ]
    filled = hp.ntuples.fill([Region("sr", "pt", selection="found", edges=RECO)], samples, systematics, workers=1)
    pieces, generated = filled.response_samples("sr", "z"), filled.generated["z"]
    assert [sample.name for sample in pieces] == ["z_0", "z_1", "z_2", "z_outside"]
    assert pieces[-1].nominal.sum() > 0.1 * pieces[0].nominal.sum()
    channel = hp.TemplateChannel("sr", filled.histogram("sr", "data").values, pieces, mc_stat=False)
    result = hp.unfold(hp.Model([channel], poi="r*"), generated.values, edges=generated.edges)
    assert result.values == pytest.approx(events, rel=1e-4)
    # A weight that only rescales a generated bin is no uncertainty of the measurement; an efficiency is.
    effects = filled.regions["sr"].samples["z_2"].systematics
    assert effects["scale"].up == pytest.approx(pieces[2].nominal)
    assert effects["efficiency"].up == pytest.approx(1.05 * pieces[2].nominal)


def test_from_a_config(events, tmp_path):
    (tmp_path / "c.yaml").write_text(
        f"""
output: out
ntuples:
  regions: {{sr: {{selection: found, observable: pt, edges: {RECO}}}}}
  samples:
    data: {{files: events.root, weight: in_data}}
    z:
      files: events.root
      truth: {{observable: gen_pt, edges: {EDGES}, selection: abs(gen_eta) < 2.5, luminosity: 10}}
channels: {{sr: {{data_errors: poisson}}}}
systematics: {{acceptance: {{type: normsys, up: 1.1, samples: z_outside}}}}
steps: [unfold]
"""
    )
    with pytest.raises(SystemExit, match="0"):
        main(["run", "c.yaml"])
    result = hp.load("out/unfold.json")
    assert result.edges.tolist() == EDGES
    assert result.values == pytest.approx(events / 10, rel=1e-4)


def test_a_pattern_takes_the_strengths_in_the_order_of_their_numbers():
    counts = 1000.0 * np.arange(1, 13)
    model = hp.Model([hp.TemplateChannel("sr", counts, hp.response_samples(1000 * np.eye(12)))], poi="r*")
    assert hp.unfold(model, np.full(12, 1000)).values == pytest.approx(counts, rel=1e-4)
