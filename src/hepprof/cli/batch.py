"""The options that say where a command's tasks run and are saved, and steps run under them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hepprof
from hepprof.cli.output import note
from hepprof.config.schema import Many, Section, option
from hepprof.errors import FitError, ModelError
from hepprof.tables import listing
from hepprof.workflow.searches import Report
from hepprof.workflow.series import Limits
from hepprof.workflow.step import Models, Step

if TYPE_CHECKING:
    from hepprof.batch.tasks import Batch
    from hepprof.inference.result import Result


class BatchOptions(Section):
    """Only on the command line: a config must not be able to submit jobs or reach other machines."""

    workers: int | None = option("The number of processes. The result does not depend on it.")
    state: str | None = option("The folder for finished tasks, if not `tasks` in the output folder.")
    shard: str | None = option("I/N: run only this share of the tasks, for a job array. I counts from 1.")
    scheduler: str | None = option("The address of a running dask scheduler.")
    cluster: str | None = option("Start dask workers: `slurm`, `htcondor` or `local`.")
    jobs: int | None = option("How many workers to start with --cluster.")
    cluster_option: Many[str] | None = option("Such as `memory=4GB`, `+JobFlavour=workday` or `host=THIS_MACHINE`.")

    @contextmanager
    def runner(self, output: Path | None, merge: bool | Sequence[Path]) -> Iterator["Runner"]:
        """At the end, fails if a merge lacks results or a model of a series failed."""
        from hepprof.batch.tasks import STATE

        folder = self.state or (output and output / STATE)
        if not folder and (self.shard is not None or merge is not False):
            raise ModelError("shards and merges need a folder for the finished tasks; give -o or --state")
        if (self.cluster is None) != (self.jobs is None) or (self.cluster_option and self.cluster is None):
            raise ModelError("--cluster and --jobs go together, and --cluster-option needs both")
        if len(self.given("workers", "scheduler", "cluster")) > 1:
            raise ModelError("give only one of --workers, --scheduler and --cluster")
        with ExitStack() as stack:
            executor = None if self.scheduler is None else stack.enter_context(hepprof.scheduler(self.scheduler))
            if self.cluster is not None and self.jobs is not None:
                options = _cluster_options(self.cluster_option or [])
                executor = stack.enter_context(hepprof.cluster(self.cluster, self.jobs, **options))
            batch = hepprof.Batch(folder, shard=self.shard, merge=merge, workers=self.workers, executor=executor)
            runner = Runner(batch, hepprof.Batch(None, workers=self.workers, executor=executor), self.shard is not None)
            yield runner
        runner.finish()


def _cluster_options(texts: Sequence[str]) -> dict[str, Any]:
    """An option that is given several times is a list."""
    values: dict[str, list[Any]] = {}
    for name, _, text in (text.partition("=") for text in texts):
        values.setdefault(name.strip(), []).append(int(text) if text.isdecimal() else text.strip())
    for name, given in values.items():
        if len(given) > 1 and not name.endswith(("directives", "prologue", "skip", "args", "extra")):
            raise ModelError(f"the cluster option {name!r} is given twice")
    return {name: given[0] if len(given) == 1 else given for name, given in values.items()}


class Runner:
    def __init__(self, batch: "Batch", unsaved: "Batch", is_shard: bool) -> None:
        self._batch, self._unsaved, self._is_shard = batch, unsaved, is_shard
        self.waiting: list[str] = []
        self._failed: list[str] = []
        self._failed_checks: list[str] = []

    @contextmanager
    def job(self, name: str, inputs: Any = tuple) -> Iterator[None]:
        """The block is left early if it must wait for other shards."""
        try:
            with self._batch.job(name, inputs):
                yield
        except hepprof.Unfinished as unfinished:
            self.waiting.append(str(unfinished))

    def run(self, name: str, step: Step, models: Models) -> "Result | None":
        """None unless there is a result to show, which for a shard is left to the merge."""
        with self.job(name, lambda: step.inputs(models)):
            result = step.run(models)
            self._failed += result.failures if isinstance(step, Limits) else ()  # type: ignore[attr-defined]
            return None if self._is_shard else result
        return None

    def report(self, step: Report, models: Models, directory: Path, style: dict[str, Any]) -> "Result | None":
        """A report is written whole, so shards leave it to the merge."""
        if self._is_shard:
            return None
        with self._unsaved.job("report", tuple):
            result = step.write(models, directory, style)
        self._failed_checks += result.failed
        return result

    def finish(self) -> None:
        if self._is_shard:
            for message in self.waiting or ["every task is done; merge the results"]:
                note(message)
        elif self.waiting:
            raise hepprof.Unfinished(". ".join(self.waiting))
        elif self._failed:
            raise FitError(f"no limit for {listing(self._failed)}; the other results are kept")
        elif self._failed_checks:
            raise FitError(f"the report is written, but these parts of it failed: {listing(self._failed_checks)}")
