"""Samples whose variations follow declared parameters, as all those of an imported model do."""

import pytest

import hepprof as hp

CARD = """bin a
observation 25
bin a a a
process sig top w
process 0 1 2
rate 6 12 5
xs lnN - 0.9/1.2 1.05
"""


@pytest.mark.parametrize(("xs", "expected"), [(1, 12 * 1.2 + 5 * 1.05), (-1, 12 * 0.9 + 5 / 1.05), (0, 17)])
def test_merged_processes_of_a_card_keep_their_sum(tmp_path, xs, expected):
    (card := tmp_path / "card.txt").write_text(CARD)
    merged = hp.read(card).merge_samples({"background": ["top", "w"]})
    assert hp.fit(merged, fix={"xs": xs}).values["r"] == pytest.approx((25 - expected) / 6, abs=1e-4)
