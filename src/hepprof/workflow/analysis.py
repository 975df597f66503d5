"""A config's `steps`, as tasks in the order in which they run."""

from dataclasses import dataclass
from types import GenericAlias
from typing import Annotated, Any

from pydantic import PlainValidator, TypeAdapter

from hepprof.config.config_file import ConfigFile, validated
from hepprof.config.document import Node
from hepprof.config.schema import Many, Section, mass_label, mistake
from hepprof.errors import unknown_name
from hepprof.workflow.step import Models, Step
from hepprof.workflow.steps import STEPS


@dataclass(frozen=True)
class Task:
    """One step at one mass. `stem` names its files, and `at` is its line in the config."""

    stem: str
    step: Step
    style: dict[str, Any]
    at: Node

    def check(self, models: Models) -> None:
        """Refuse wrong names in its options, without running it."""
        options = next(iter(self.at.value.values())) if isinstance(self.at.value, dict) else self.at
        with self.at.blamed(f"step {self.stem}: "):
            self.step.check(models, options)


def _named_step(entry: Any) -> tuple[str, Step]:
    """`fit`, or `fit: {options}`."""
    entry = {entry: None} if isinstance(entry, str) else entry
    if not isinstance(entry, dict) or len(entry) != 1:
        raise mistake("a step is one name, such as '- fit' or '- limit: {cl: 0.9}'; indent its options beneath it")
    ((name, options),) = entry.items()
    if (kind := name.replace("-", "_")) not in STEPS:
        raise mistake(unknown_name("step", name, STEPS))
    by_name: Any = GenericAlias(dict, (str, STEPS[kind].with_options()))  # so that mistakes are placed under the name
    adapter = TypeAdapter[dict[str, Step]](by_name)
    return kind, adapter.validate_python({name: options})[name]


class _Steps(Section):
    steps: Many[Annotated[tuple[str, Step], PlainValidator(_named_step)]]


def tasks_of(config: ConfigFile) -> list[Task]:
    """The steps in order, each with a name of its own."""
    plan, lines, tasks = config.plan, config.root["steps"], dict[str, Task]()
    if not plan.steps:
        lines.fail("there is nothing to run; add for example 'steps: [fit, limit]'")
    for index, (kind, step) in enumerate(validated(_Steps, Node(lines.file, lines.line, {"steps": lines})).steps):
        at, style = lines[index], plan.plot.style() | step.plot.style()
        variants = {"": step}
        if len(plan.masses) > 1 and plan.mass is None and step.mass is None and not step.spans_masses:
            variants = {f"_m{mass_label(m)}": step.model_copy(update={"mass": m}) for m in plan.masses}
        for suffix, variant in variants.items():
            stem, repeat = f"{step.name or kind}{suffix}", 1
            while stem.lower() in tasks:
                if step.name is not None:
                    at.fail(f"an earlier step is already called {stem!r}")
                repeat += 1
                stem = f"{kind}_{repeat}{suffix}"
            tasks[stem.lower()] = Task(stem, variant, style, at)
    return list(tasks.values())
