"""The figures of every channel of a model."""

from hepprof.inference.yields.overview import Overview
from hepprof.plotting.style import Style
from hepprof.plotting.views import Views, views


@views.register
def _overview(result: Overview, style: Style) -> Views:
    figures = {} if result.prediction is None else dict(views(result.prediction, style))
    for channel, by_observable in result.projections.items():
        for observable, projection in by_observable.items():
            for view, draw in views(projection, style).items():
                name = "_".join(filter(None, [channel, observable, view]))
                while name in figures:
                    name += "_"
                figures[name] = draw
    return figures
