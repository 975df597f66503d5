"""The job scripts that dask-jobqueue writes from options as users of Slurm and HTCondor give them."""

import dask_jobqueue
import pytest

import hepprof as hp
from hepprof.batch.cluster import _queue_settings
from hepprof.cli.batch import _cluster_options
from hepprof.cores import slot_cores


def script(kind, *texts, **options):
    settings = _queue_settings(kind, "127.0.0.1", _cluster_options(texts) | options)
    del settings["scheduler_options"], settings["shared_temp_directory"]
    job = {"slurm": dask_jobqueue.SLURMCluster, "htcondor": dask_jobqueue.HTCondorCluster}[kind].job_cls
    return job("tls://127.0.0.1:1", "name", **settings).job_script().splitlines()


@pytest.mark.parametrize(
    ("texts", "options"),
    [
        (["+JobFlavour=workday", "+MaxRuntime=7200"], {}),
        (['job_extra_directives=+JobFlavour = "workday"', "job_extra_directives=+MaxRuntime=7200"], {}),
        ([], {"job_extra_directives": {"+JobFlavour": '"workday"', "+MaxRuntime": 7200}}),
        ([], {"job_extra_directives": ["+JobFlavour = workday"], "+MaxRuntime": 7200}),
    ],
)
def test_htcondor_takes_its_own_directives(texts, options):
    lines = script("htcondor", *texts, request_memory="4GB", **options)
    assert {'+JobFlavour = "workday"', "+MaxRuntime = 7200", "MY.DaskWorkerMemory = 4000000000"} <= set(lines)


def test_slurm_has_a_time_limit_only_if_one_is_asked_for():
    assert not [line for line in script("slurm") if " -t " in line]
    lines = script("slurm", "time=02:00:00", "partition=short", "qos=long", "exclusive", "job_extra_directives=-C avx")
    assert {f"#SBATCH {flag}" for flag in ("-t 02:00:00", "-p short", "--qos=long", "--exclusive", "-C avx")} <= {
        *lines
    }


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("htcondor", {"memroy": "4GB"}, "did you mean 'memory'"),
        ("htcondor", {"job_extra_directives": "+JobFlavour"}, "directive is like"),
        ("slurm", {"memory": 4000}, "with its unit"),
        ("slurm", {"qos": "a\nrm x"}, "several lines"),
    ],
)
def test_mistakes_in_options_are_named(kind, options, message):
    with pytest.raises(hp.ModelError, match=message):
        script(kind, **options)


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "NSLOTS"])
def test_workers_keep_to_their_slot(variable, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv(variable, "3")
    assert slot_cores() == 3
