"""The config's reference in Markdown, from its schema. `python -m hepprof.workflow.reference` prints it."""

from collections.abc import Iterator, Mapping

from pydantic.fields import FieldInfo

from hepprof.config.blinding import BlindSection
from hepprof.config.channels import ntuples
from hepprof.config.channels.events import EventsSection
from hepprof.config.channels.parametric import ComponentSection, ObservableSection
from hepprof.config.channels.shapes import SHAPES, ShapeSection
from hepprof.config.channels.systematics import SYSTEMATICS, Systematic
from hepprof.config.channels.templates import MorphingSection, MorphSection, SampleSection
from hepprof.config.channels.weights import WeightsSection
from hepprof.config.context import ChannelSection
from hepprof.config.edits import EditSection
from hepprof.config.options import PlotOptions
from hepprof.config.parameters import CONSTRAINTS, ParameterSection
from hepprof.config.schema import Section
from hepprof.config.sections import CHANNELS, Config, CorrelatedSection, ImportSection, ToySection
from hepprof.config.sources import Patterns
from hepprof.workflow.step import Step
from hepprof.workflow.steps import STEPS

# A title, the keys that all its kinds share, and the kinds.
_PARTS: list[tuple[str, type[Section], Mapping[str, type[Section]]]] = [
    ("Top level", Config, {}),
    ("`histograms`", Patterns, {}),
    ("`ntuples`", ntuples.NtuplesSection, {}),
    ("`regions` of the ntuples", ntuples.RegionSection, {}),
    ("`samples` of the ntuples", ntuples.EventSampleSection, {}),
    ("`truth` of a sample of the ntuples", ntuples.TruthSection, {}),
    ("`systematics` of the ntuples", ntuples.EventSystematicSection, {}),
    ("`up` and `down` in the ntuples", ntuples.SideSection, {}),
    ("`channels`", ChannelSection, CHANNELS),
    ("`observables`", ObservableSection, {}),
    ("`components` of a channel", ComponentSection, {}),
    ("Events", EventsSection, {}),
    ("`sweights` of a channel", WeightsSection, {}),
    ("`shapes`", ShapeSection, SHAPES),
    ("`samples`", SampleSection, {}),
    ("`morph` of a sample", MorphSection, {}),
    ("`morphing` of a sample", MorphingSection, {}),
    ("`systematics`", Systematic, SYSTEMATICS),
    ("`parameters`", ParameterSection, {}),
    ("`constraint` of a parameter", Section, CONSTRAINTS),
    ("`correlated`", CorrelatedSection, {}),
    ("`import`", ImportSection, {}),
    ("`edits`", EditSection, {}),
    ("`toy`", ToySection, {}),
    ("`blind`", BlindSection, {}),
    ("`plot`", PlotOptions, {}),
    ("`steps`", Step, {name: kind.with_options() for name, kind in STEPS.items()}),
]


def reference() -> str:
    return "\n\n".join(_blocks()) + "\n"


def _blocks() -> Iterator[str]:
    for title, shared, kinds in _PARTS:
        yield f"### {title}"
        if shared is ShapeSection:
            yield from (f"{shared.__doc__} Keys in brackets can be left out.", _shape_table())
            continue
        if shared.model_fields:
            yield from (shared.__doc__ or "", _table(shared.model_fields))
        for name, kind in kinds.items():
            yield f"**`{name if shared is Step else f'type: {name}'}`**. {kind.__doc__}"
            if own := {key: field for key, field in kind.model_fields.items() if key not in shared.model_fields}:
                yield _table(own)


def _table(fields: Mapping[str, FieldInfo]) -> str:
    rows = [f"| `{field.alias or key}` | {field.description}{_default(field)} |" for key, field in fields.items()]
    return "\n".join(["| Key | Meaning |", "|---|---|", *rows])


def _shape_table() -> str:
    rows = ["| `type` | Keys | Meaning |", "|---|---|---|"]
    for name, kind in sorted(SHAPES.items()):
        keys = (f"`{key}`" if field.is_required() else f"[`{key}`]" for key, field in kind.model_fields.items())
        meaning = (kind.__doc__ or "").replace("|", r"\|")
        rows.append(f"| `{name}` | {', '.join(keys)} | {meaning} |")
    return "\n".join(rows)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return " Required."
    if isinstance(field.default, bool):
        return f" Default: `{str(field.default).lower()}`."
    return f" Default: `{field.default}`." if field.default and isinstance(field.default, str) else ""


if __name__ == "__main__":
    print(reference(), end="")
