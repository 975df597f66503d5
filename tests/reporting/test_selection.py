"""Which figures a report of many channels draws."""

import numpy as np

import hepprof as hp
from hepprof.reporting.checklist import Outcome
from hepprof.reporting.selection import channels_to_draw, views_to_draw


def test_of_many_channels_the_worst_and_the_blind_are_drawn():
    channels = [hp.TemplateChannel(f"c{k}", [100 + k / 4, 100], [hp.Sample("b", np.full(2, 100))]) for k in range(130)]
    outcome = Outcome("prefit", "", "done", hp.predict(hp.Model(channels), blind=["c3"]))
    chosen = channels_to_draw([outcome])
    assert chosen == ["c3", *(f"c{k}" for k in range(129, 30, -1))]
    assert views_to_draw(outcome, ["summary", "c0", "c129"], chosen) == ["summary", "c129"]
    assert channels_to_draw([outcome._replace(result=hp.predict(hp.Model(channels[:100])))]) is None
