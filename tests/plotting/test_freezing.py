"""A figure that is only written looks like the one that matplotlib's own axes give."""

import numpy as np
import pytest

import hepprof as hp
from hepprof.plotting.dispatch import views_of
from hepprof.plotting.style import Style, house_style

SAMPLES = [hp.Sample("signal", [1, 5, 2], scale=hp.Parameter("mu", 1.0)), hp.Sample("top", [3e7, 900, 4])]
STACK = hp.predict(hp.Model([hp.TemplateChannel("sr", [3e7, 950, 7], SAMPLES, edges=[1, 2, 10, 100])], poi="mu"))


@pytest.mark.parametrize("options", [{}, {"log": False, "equal_bins": True}, {"logx": True, "ylim": (20, 70)}])
def test_the_pixels_are_the_same(options):
    images = []
    for frozen in (False, True):
        with house_style():
            figure = views_of(STACK, Style.of(options))["sr"]()
            figure.set_size_inches(8, 8)
            for frame, place in zip(figure.axes, [(0.2, 0.4, 0.6, 0.5), (0.2, 0.2, 0.6, 0.15)], strict=True):
                frame.set_position(place)
            figure._fit_around = lambda: None  # the two may differ in a sliver of margin
            figure.finish(frozen).canvas.draw()
        images.append(np.array(figure.canvas.buffer_rgba(), dtype=int))
    assert np.count_nonzero(abs(images[0] - images[1]).max(axis=2) > 60) < 10
