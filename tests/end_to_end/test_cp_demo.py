import shutil
from pathlib import Path

import pytest

import hepprof as hp
from hepprof.cli.examples import EXAMPLES, cp


def test_the_cp_example_is_blind_and_finds_the_truth(tmp_path):
    EXAMPLES["cp"].write_inputs(tmp_path / "inputs")
    config = Path(shutil.copy(Path(__file__).parents[2] / "configs" / "cp.yaml", tmp_path))
    assert hp.read(config).pois == ("S_blind", "C_blind")
    config.write_text(config.read_text().replace("\nblind:", "\nx-blind:"))
    fit = hp.fit(hp.read(config))
    assert not fit.warnings
    for name, truth in {"S": cp.S, "C": cp.C, "tau": cp.LIFETIME, "median_prompt": 0.35}.items():
        assert fit.values[name] == pytest.approx(truth, abs=3 * fit.errors[name])
