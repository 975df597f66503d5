"""Cards whose shapes and parameters are in a RooWorkspace, against their likelihoods, written out."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support.formats import assert_same_rises, poisson, save, write_histograms

import hepprof as hp

FOLDER = Path(__file__).parents[2] / "data/root"
DATA, TOP, CENTRES = np.array([[40, 33, 25, 12], [8, 6, 4, 2], [0.5, 1.5, 2.5, 3.5]])
HEAD = """shapes * * workspace.root w:$PROCESS w:$PROCESS_$SYSTEMATIC
bin a
observation 110
bin a a a
process sig bkg top
process 0 1 2
rate 5 1 -1
"""
NORM = "shapeBkg_bkg_a__norm"


@pytest.fixture
def read(tmp_path):
    return lambda lines, head=HEAD: hp.read(save(tmp_path / "card.txt", head + lines), mass=125, basedir=FOLDER)


def test_pdfs_beside_a_template(read):
    model = read(
        """lumi lnN 1.1 - 0.9/1.2
        shift param 0 0.1
        efficiency rateParam a sig workspace.root:w
        bkg_norm flatParam
        free group = bkg_norm slope
        nuisance edit rename shift scale"""
    )

    def nll(r=1, lumi=0, scale=0, slope=-0.3, tuning=0.5, **norm):
        """Binned data are events at the bin centres."""
        signal = stats.truncnorm.pdf(CENTRES, (-2 - scale) / 0.8, (2 - scale) / 0.8, 2 + scale, 0.8)
        background = slope * np.exp(slope * CENTRES) / np.expm1(4 * slope)
        yields = [5 * r * 1.1**lumi * (1 + 0.1 * tuning), norm.get(NORM, 90), 20 * 1.2**lumi]
        density = yields @ np.array([signal, background, TOP / 20])
        return sum(yields) - DATA @ np.log(density) + lumi**2 / 2 + 50 * scale**2

    assert_same_rises(model, nll, [{"r": 2, "lumi": 0.7, "scale": 0.2, "slope": -0.5, "tuning": -0.3, NORM: 80}], 1e-6)
    assert model.groups == {"free": (NORM, "slope")}
    assert read("bkg_norm flatParam\nnuisance edit freeze bkg_.*").parameters[NORM].fixed


def test_data_hists_are_read_like_histograms(read, tmp_path):
    head = "bin a\nobservation -1\nbin a\nprocess top\nprocess 0\nrate -1\njes shape 1\n"
    contents = {"data_obs": DATA, "top": TOP, "top_jesUp": [9, 7, 4, 2], "top_jesDown": [7, 5.5, 4, 2.5]}
    write_histograms(tmp_path / "h.root", contents)
    plain = hp.read(save(tmp_path / "plain.txt", "shapes * * h.root $PROCESS $PROCESS_$SYSTEMATIC\n" + head))
    model = read(head, HEAD.splitlines(keepends=True)[0])
    assert_same_rises(model, lambda r=1, jes=0: hp.nll(plain, {"r": r, "jes": jes}), [{"r": 4, "jes": -0.6}])
    assert hp.nll(model, {"jes": 1}) - hp.nll(model, {}) == pytest.approx(
        poisson(DATA, [9, 7, 4, 2]) + 0.5 - poisson(DATA, TOP)
    )


def test_a_formula_may_use_a_variable_of_a_workspace(read):
    head = "bin a\nobservation 9\nbin a a\nprocess s b\nprocess 0 1\nrate 2 5\n"
    model = read("tuning extArg workspace.root:w\nk rateParam a b 2*@0 tuning", head)
    assert_same_rises(model, lambda tuning=0.5: poisson(9, 2 + 10 * tuning), [{"tuning": 0.8}])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("jes shape 1 - -", "line 8: .*is a pdf"),
        ("a autoMCStats 0", "autoMCStats needs histograms"),
        ("k extArg workspace.root:w", "line 8: .*unknown object 'k'"),
        ("slope rateParam a top 2*@0 r", "line 8: .*a variable in a workspace"),
    ],
)
def test_faults(read, lines, message):
    with pytest.raises(hp.InputError, match=message):
        read(lines)
