"""The same numbers wherever tasks run, and whatever dies."""

import hashlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import psutil
import pytest
import uproot
from support.models import counting, gaussian_measurement, on_off, random_templates

import hepprof as hp
from hepprof.batch.cluster import is_encrypted
from hepprof.batch.keys import key_of
from hepprof.batch.records import read_record, write_record
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.io.saved import as_json

MODEL = counting([3, 6], [20, 9], [22, 12], [hp.NormSys("a", 1.1, 0.9)])


def peak(width=1.0):
    x, mu = hp.Observable("x", 0, 10), hp.Parameter("mu", 20.0)
    components = [
        hp.Component("s", hp.shapes.Gaussian(x, mu=5, sigma=width), mu),
        hp.Component("b", hp.shapes.Exponential(x, hp.Parameter("c", -0.1)), hp.Parameter("n", 150.0)),
    ]
    return hp.Model([hp.UnbinnedChannel("c", {"x": np.linspace(0.1, 3.1, 170) ** 2}, components)], poi="mu")


JOBS = {
    "toy limit": (hp.limit, MODEL, {"toys": 100, "quantiles": [0.5]}),
    "feldman-cousins": (hp.interval, gaussian_measurement(1.0), {"method": "feldman-cousins", "toys": 150}),
    "toy study": (hp.toy_study, MODEL, {"toys": 1500}),
    "scan": (hp.scan, random_templates(0), {}),
    "unbinned scan": (hp.scan, peak(), {"points": 15}),
    "scan2d": (hp.scan2d, MODEL, {"x": "mu", "y": "a", "points": 12}),
    "contour": (hp.contour, MODEL, {"x": "mu", "y": "a", "points": 10}),
    "limits": (hp.limits, {mass: counting([mass], [100], [105]) for mass in range(1, 6)}, {}),
    "unbinned limits": (hp.limits, {width: peak(width) for width in (0.5, 1, 2)}, {"method": "asymptotic"}),
    "impacts": (hp.impacts, MODEL, {}),
    "breakdown": (hp.breakdown, MODEL, {}),
    "goodness of fit": (hp.goodness_of_fit, MODEL, {"toys": 60}),
    "marginal": (hp.marginal, on_off(9, 12, 3), {"method": "importance", "precision": 0.1}),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(name, folder=None, **how):
    function, model, options = JOBS[name]
    return as_json(hp.Batch(folder, **how).run(function, model, **options))


def shard(name, folder, which):
    try:
        run(name, folder, shard=which, workers=1)
    except hp.Unfinished:
        return False
    return True


@pytest.mark.parametrize("name", JOBS)
def test_merged_shards_give_the_numbers_of_one_process(name):
    for _ in range(40):
        if all([shard(name, "state", f"{number}/3") for number in (2, 3, 1)]):  # noqa: C419
            break
    assert run(name, "state", merge=True) == run(name, workers=1)


def test_a_pool_and_threads_give_the_numbers_of_one_process():
    with ThreadPoolExecutor(2) as threads:
        for name in ("toy limit", "scan", "unbinned scan", "scan2d", "limits", "unbinned limits"):
            assert run(name, workers=2) == run(name, executor=threads) == run(name, workers=1), name


def test_a_merge_names_missing_shards_and_refuses_duplicates_and_strangers():
    for number in (1, 2, 3):
        shard("toy study", f"job{number}", f"{number}/3")
    with pytest.raises(hp.Unfinished, match="run shard 2 of 3") as caught:
        run("toy study", "a", merge=["job1", "job3"])
    assert caught.value.shards == (2,)
    shutil.copytree("job1", "again")
    with pytest.raises(hp.InputError, match="job1 and again both hold task 1"):
        run("toy study", "b", merge=["job1", "job2", "job3", "again"])
    with pytest.raises(hp.InputError, match="listed twice"):
        run("toy study", "b", merge=["job1", "./job1"])
    for model, options in [
        (counting([3, 6], [20, 9], [22, 13], [hp.NormSys("a", 1.1, 0.9)]), {}),
        (MODEL, {"seed": 1}),
    ]:
        with pytest.raises(hp.InputError, match=r"job1: .* another model, other data, other options"):
            hp.Batch("b", merge=["job1", "job2", "job3"]).run(hp.toy_study, model, toys=1500, **options)
    assert run("toy study", "a", merge=["job2"]) == run("toy study", workers=1)


def test_a_run_finishes_what_shards_began():
    shard("toy limit", "state", "1/2")
    assert run("toy limit", "state", workers=1) == run("toy limit", workers=1)


def test_a_series_reuses_the_models_that_did_not_change():
    batch, models = hp.Batch("state"), {mass: counting([mass], [100], [100]) for mass in (1, 2, 3)}
    batch.run(hp.limits, models)
    result = batch.run(hp.limits, models | {0.5: counting([0.5], [100], [100]), 2: counting([4], [100], [100])})
    assert len(list(Path("state").rglob("*.task"))) == 5
    assert result.observed == pytest.approx(20.9 / np.array([0.5, 1, 4, 3]), rel=1e-3)


def test_keys_follow_content_alone():
    def scaled(factor):
        return lambda x: factor * x

    used = peak()
    hp.fit(used)
    assert key_of(used, {"a", "b"}, scaled(2)) == key_of(peak(), {"b", "a"}, scaled(2))
    different = [peak(), peak(1 + 1e-15), peak().with_parameter("c", fixed=True), scaled(2), scaled(3), lambda x: x]
    assert len(set(map(key_of, different))) == len(different)
    script = "from test_batch import *; hp.ntuples.fill; print(key_of(peak(), random_templates(0).mask('sr', 'cr')))"
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    elsewhere = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": path}, text=True
    )
    assert elsewhere.strip() == key_of(used, random_templates(0).mask("cr", "sr"))


@pytest.mark.parametrize(
    "source", ["settings.inner.WIDTH", "__import__('os').environ['WIDTH']", "open('width').read()"]
)
def test_the_key_of_a_function_follows_what_it_returns(source, monkeypatch):
    settings = ModuleType("settings")
    settings.inner = ModuleType("settings.inner")
    function = eval(
        f"lambda x, mean: 1 / (1 + ((x - mean) / float({source})) ** 2)",
        {"settings": settings, "open": lambda name: io.StringIO(Path(name).read_text())},
    )
    shape = hp.shapes.Function(hp.Observable("x", 0, 10), function, mean=hp.Parameter("mean", 5.0))

    def key(width):
        settings.inner.WIDTH = width
        monkeypatch.setenv("WIDTH", width)
        Path("width").write_text(width)
        return key_of(shape)

    assert key("1.5") != key("1.501") == key("1.501")


def test_a_task_that_dask_blames_for_anothers_death_runs_again():
    class KilledWorker(Exception):
        pass

    class Blaming(Executor):
        """Loses the first three tasks together, and then one of them each time."""

        calls = 0

        def submit(self, function, *arguments):
            self.calls, future, results = self.calls + 1, Future(), function(*arguments)
            future.set_exception(KilledWorker()) if self.calls <= 3 or results == [1] else future.set_result(results)
            return future

    assert run_tasks(lambda _, task: task, None, range(4), Workers(None, Blaming()), if_lost=str) == [0, "1", 2, 3]


def test_a_saved_task_is_exact_and_holds_only_data():
    path, value = Path("k.task"), {(1, "a"): [0.1, float("inf"), None, hp.Notice("c", "m")]}
    write_record(path, value)
    assert read_record(path) == (value,)
    header, body = path.read_bytes().split(b"\n")
    for damaged in (header + b"\n" + body[:-3], header.replace(b'"format": 2', b'"format": 3') + b"\n" + body, b""):
        path.write_bytes(damaged)
        assert read_record(path) is None
    body = json.dumps(["record", "os", "mkdir", "made"]).encode()
    header = {"format": 1, "sha256": hashlib.sha256(b"k.task" + body).hexdigest()}
    path.write_bytes(json.dumps(header).encode() + b"\n" + body)
    assert read_record(path) is None
    assert not Path("made").exists()


def killers(folder):
    """Models of which one kills the first worker that builds it. They travel by value."""

    def build(mass):
        if mass == 3 and not (mark := folder / "killed").exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return models[mass]

    models = JOBS["limits"][1]
    return {mass: partial(build, mass) for mass in models}


def test_a_pool_outlives_a_killed_worker(tmp_path):
    assert as_json(hp.limits(killers(tmp_path), workers=2)) == run("limits", workers=1)
    assert (tmp_path / "killed").exists()


def test_a_task_that_always_kills_its_worker_is_named(monkeypatch):
    monkeypatch.setattr("hepprof.batch.workers._TRIES_TOGETHER", 1)
    monkeypatch.setattr("hepprof.batch.workers._TRIES_ALONE", 1)
    work = lambda _, task: os._exit(1) if task == 1 else task  # noqa: E731
    assert run_tasks(work, None, range(4), Workers(2), if_lost=lambda task: -task) == [0, -1, 2, 3]


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_dask_cluster_on_loopback_gives_the_same_numbers_though_a_worker_is_killed(tmp_path):
    for index in range(3):
        with uproot.recreate(f"{index}.root") as file:
            file.mktree("t", {"x": np.random.default_rng(index).normal(size=100)})
    booking = [hp.ntuples.Region("r", "x", bins=(4, -2, 2))], [hp.ntuples.Sample("s", "*.root", weight="x")]
    with hp.cluster("local", 2) as executor:
        for name in ("toy limit", "scan"):
            assert run(name, executor=executor) == run(name, workers=1)
        assert as_json(hp.ntuples.fill(*booking, executor=executor)) == as_json(hp.ntuples.fill(*booking, workers=1))
        ours = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = [c for p in ours if p.status() != "zombie" for c in p.net_connections() if c.status == "LISTEN"]
        assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
        assert executor._client.scheduler.address.startswith("tls://127.0.0.1:")
        assert as_json(hp.limits(killers(tmp_path), executor=executor)) == run("limits", workers=1)
    assert (tmp_path / "killed").exists()


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_running_scheduler_is_reached_by_its_address():
    from distributed import LocalCluster

    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=1, processes=False, protocol="tcp://", **private)
    with cluster, hp.scheduler(cluster.scheduler_address) as executor:
        assert run("limits", executor=executor) == run("limits", workers=1)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_job_that_the_batch_system_refuses_is_an_error(tmp_path, monkeypatch):
    Path("sbatch").write_text("#!/bin/sh\ncp $1 job.sh; echo no such partition >&2; exit 1\n")
    Path("sbatch").chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with pytest.raises(hp.WorkerError, match="no such partition"), hp.cluster("slurm", 1, queue="q", wait=5):
        pass
    assert all(words in Path("job.sh").read_text() for words in ("-p q", "tls://127.0.0.1:", "--host 127.0.0.1"))


def test_plain_traffic_stays_on_loopback():
    """Only the text of an address is judged; nothing is looked up or contacted."""
    assert [is_encrypted(text) for text in ("localhost:1", "tcp://[::1]:1", "tls://127.0.0.1:1")] == [
        False,
        False,
        True,
    ]
    for text in ("tcp://elsewhere.invalid:1", "127.0.0.1.invalid:1", "127.0.0.1", "ws://127.0.0.1:1"):
        with pytest.raises(hp.ModelError):
            is_encrypted(text)


def test_a_killed_run_resumes():
    hp.write_pyhf(MODEL, "m.json")
    command = [sys.executable, "-m", "hepprof", "toy-study", "m.json", "--toys", "1500", "--workers", "1", "--json"]
    with subprocess.Popen([*command, "--state", "state"], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and len(list(Path().glob("state/*/1/[!.]*"))) < 3:
            time.sleep(0.005)
        process.kill()
    saved = {path: path.stat().st_mtime_ns for path in Path().glob("state/*/1/[!.]*")}
    assert 3 <= len(saved) < 60
    resumed = subprocess.check_output([*command, "--state", "state"], text=True)
    assert resumed.strip() == as_json(hp.toy_study(hp.read("m.json"), toys=1500, workers=1))
    assert saved == {path: path.stat().st_mtime_ns for path in saved}


@pytest.mark.parametrize("text", ["0/3", "4/3", "1", "a/b", "1/0"])
def test_bad_shards(text):
    with pytest.raises(hp.ModelError, match="I from 1 to N"):
        hp.Batch("state", shard=text)
