"""Which of a result's figures a report draws. Its tables and saved results hold everything."""

import re
from collections.abc import Collection, Sequence

import numpy as np
from scipy.special import chdtrc

from hepprof.inference.yields.prediction import ChannelPrediction, Prediction
from hepprof.plotting.stack import significances
from hepprof.reporting.checklist import Outcome

MOST_CHANNELS = 100
_MOST_PAGES = {"impacts": 2, "fit": 5}
_PAGE = re.compile(r"(?:pulls_|parameters_|)(\d+)")


def channels_to_draw(outcomes: Sequence[Outcome]) -> list[str] | None:
    """If there are many template channels, those that the prediction describes worst; None for all."""
    predictions = [o.result for o in outcomes if o.part != "result" and isinstance(o.result, Prediction)]
    if not predictions:
        return None
    channels = max(predictions, key=lambda prediction: prediction.post_fit).channels
    names = [name for name, channel in channels.items() if len(channel.total) > 1]
    return (
        sorted(names, key=lambda name: _p_value(channels[name]))[:MOST_CHANNELS] if len(names) > MOST_CHANNELS else None
    )


def _p_value(channel: ChannelPrediction) -> float:
    """A rough one, which takes the bins as independent. A channel without visible data comes first."""
    residuals = significances(channel.data, channel.total, channel.errors)
    count = np.isfinite(residuals).sum()
    return float(chdtrc(count, np.nansum(residuals**2))) if count else 0.0


def views_to_draw(outcome: Outcome, views: Sequence[str], channels: Collection[str] | None) -> list[str]:
    if outcome.part in ("background_fit", "closure"):  # the main fit has the other kinds
        return [view for view in views if view in (views[0], "parameters")]
    if isinstance(outcome.result, Prediction) and outcome.part != "result" and channels is not None:
        return [view for view in views if view in channels or view not in outcome.result.channels]
    if (most := _MOST_PAGES.get(outcome.part)) is None:
        return list(views)
    return [view for view in views if not (page := _PAGE.fullmatch(view)) or int(page[1]) <= most]
