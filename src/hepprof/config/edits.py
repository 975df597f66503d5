"""The `edits` of a config: a list whose entries each name one edit of the model."""

from typing import Any

from pydantic import model_validator

from hepprof.config.schema import Many, Section, mistake, option
from hepprof.model.model import Model
from hepprof.model.templates.modifiers import NormSys


class EditSection(Section):
    """One edit, with the options that it takes."""

    rename: dict[str, str] | None = option("The new name of each parameter or pattern; one name correlates them.")
    decorrelate: Many[str] | None = option("Parameters to split into independent copies.")
    drop: Many[str] | None = option("Parameters to remove from samples.")
    add_systematic: str | None = option("The name of an uncertainty on the rate to add, with `up` or `down`.")
    add_factor: str | None = option("The name of a factor to multiply samples by: a new free one, unless it exists.")
    prune: float | None = option("Drop each variation that moves no bin of its sample by more than this fraction.")
    smooth: Many[str] | None = option("Systematics whose varied histograms are smoothed.")
    symmetrise: Many[str] | None = option("Systematics whose two sides are made equal in size.")
    rebin: Many[float] | None = option("How many bins become one, or the edges to keep.")
    merge_samples: dict[str, Many[str]] | None = option("For each new sample, those that it replaces.")
    channels: Many[str] | None = option("The channels to edit, if not all.")
    samples: Many[str] | None = option("The samples to edit, if not all.")
    by: str | dict[str, Many[str]] | None = option("For `decorrelate`: `channel`, `sample`, or groups of channels.")
    names: Many[str] | None = option("For `prune`: the systematics, if not all.")
    passes: int | None = option("For `smooth`: how often bins are averaged with their neighbours.")
    up: float | None = option("For `add_systematic`: the factor at +1.")
    down: float | None = option("For `add_systematic`: the factor at -1.")

    @model_validator(mode="after")
    def _one_edit(self) -> "EditSection":
        if len(edits := list(self.given(*_OPTIONS))) != 1:
            raise mistake(f"each entry needs exactly one of {', '.join(_OPTIONS)}")
        for key in self.given().keys() - {edits[0], *_OPTIONS[edits[0]]}:
            raise mistake(f"{key!r} does not apply to {edits[0]!r}", key)
        return self

    def applied_to(self, model: Model) -> Model:
        ((edit, subject),) = self.given(*_OPTIONS).items()
        options: dict[str, Any] = {key: value for key, value in self.given().items() if key != edit}
        if edit == "add_systematic":
            subject = NormSys(subject, options.pop("up", None), options.pop("down", None))
        elif edit == "rebin" and len(subject) == 1 and subject[0].is_integer():
            subject = int(subject[0])
        edited: Model = getattr(model, edit)(subject, **options)
        return edited


_PLACES = ("channels", "samples")
_OPTIONS = {
    "rename": (),
    "decorrelate": ("by",),
    "drop": _PLACES,
    "add_systematic": (*_PLACES, "up", "down"),
    "add_factor": _PLACES,
    "prune": (*_PLACES, "names"),
    "smooth": (*_PLACES, "passes"),
    "symmetrise": _PLACES,
    "rebin": ("channels",),
    "merge_samples": ("channels",),
}
