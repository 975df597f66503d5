"""dask.distributed as an executor: a scheduler that is already running, or one that we start with its workers."""

import importlib
import inspect
import ipaddress
import logging
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hepprof.batch.errors import WorkerError
from hepprof.batch.queues import queue_options
from hepprof.errors import ModelError, check_choice
from hepprof.files import PathLike
from hepprof.model.checks import whole_number

_LOOPBACK = "127.0.0.1"
_PRIVATE_PORT = f"{_LOOPBACK}:0"  # dask serves HTTP even without its dashboard, by default on every interface
_QUEUES = {"slurm": "SLURMCluster", "htcondor": "HTCondorCluster"}
_OURS = ("security", "protocol", "interface", "scheduler_options", "dashboard_address", "n_workers")


@contextmanager
def scheduler(
    address: str, *, ca: PathLike | None = None, certificate: PathLike | None = None, key: PathLike | None = None
) -> Iterator[Executor]:
    """Connect to a running dask scheduler, for a `with` block.

    Args:
        address: Such as `tls://HOST:8786`. Only one on this machine may start with `tcp://`.
        ca: The certificate authority's file for TLS; by default that of dask's own configuration.
        certificate: The client's certificate, with the same default.
        key: The client's private key, with the same default.

    Yields:
        An executor, to give as `executor=`.
    """
    files = {"tls_ca_file": ca, "tls_client_cert": certificate, "tls_client_key": key}
    encrypted, distributed = is_encrypted(address), _extra("distributed")
    with ExitStack() as stack:
        with _blamed(f"cannot connect to the dask scheduler at {address}"):
            given = {name: str(path) for name, path in files.items() if path is not None}
            security = distributed.Security(require_encryption=encrypted, **given)
            client = stack.enter_context(distributed.Client(address, security=security, set_as_default=False))
        yield client.get_executor(pure=False)


def is_encrypted(address: str) -> bool:
    """Refuses plain traffic that would leave this machine: whoever can read or alter it can run code."""
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        is_whole = parts.scheme in ("tcp", "tls") and parts.hostname and parts.port
    except ValueError:
        is_whole = False
    if not is_whole:
        raise ModelError(f"a scheduler's address is like tls://HOST:8786 or tcp://127.0.0.1:8786, not {address!r}")
    if parts.scheme == "tcp" and not _is_loopback(str(parts.hostname)):
        raise ModelError(f"{address} is not on this machine and not encrypted; use a tls:// scheduler or an SSH tunnel")
    return parts.scheme == "tls"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@contextmanager
def cluster(kind: str, jobs: int, *, host: str = _LOOPBACK, wait: float = 3600, **options: Any) -> Iterator[Executor]:
    """Start dask workers, for a `with` block. All traffic is encrypted with a key made for this run.

    Args:
        kind: "local" for processes on this machine, or "slurm" or "htcondor" for batch jobs.
        jobs: How many processes or jobs to start.
        host: Where the scheduler listens. For workers on other machines, give this machine's name.
        wait: How many seconds the first worker may take to start.
        **options: dask-jobqueue's, such as `memory="4GB"` or `walltime="02:00:00"`, or the batch system's own, such as
            `qos="long"` or `**{"+JobFlavour": "workday"}`.

    Yields:
        An executor, to give as `executor=`.
    """
    check_choice("kind of cluster", kind, ["local", *_QUEUES])
    whole_number(jobs, "jobs", least=1)
    for name in {name.lstrip("-").replace("-", "_") for name in options} & set(_OURS):
        raise ModelError(f"hepprof sets {name} itself, to keep the cluster private; give host= for other machines")
    if kind == "local" and options:
        raise ModelError(f"a local cluster takes no options, such as {min(options)!r}")
    distributed = _extra("distributed")
    _extra("cryptography")
    with ExitStack() as stack:
        with _blamed(f"cannot start the {kind} cluster"):
            private = {"security": True, "protocol": "tls://", "silence_logs": logging.ERROR}
            if kind == "local":
                running = stack.enter_context(distributed.LocalCluster(**_local_settings(jobs, host) | private))
            else:
                start = getattr(_extra("dask_jobqueue"), _QUEUES[kind])
                running = stack.enter_context(start(**_queue_settings(kind, host, options) | private))
                running.sync(_submit, running, jobs)
            client = stack.enter_context(distributed.Client(running, set_as_default=False))
            client.wait_for_workers(1, timeout=wait)
            if kind != "local":
                running.adapt(minimum_jobs=jobs, maximum_jobs=jobs)  # replaces jobs that end or are evicted
        yield client.get_executor(pure=False)


async def _submit(running: Any, jobs: int) -> None:
    """Left to itself, dask would only log that the batch system refused a job, and wait."""
    for _ in range(jobs):
        running.worker_spec.update(running.new_worker_spec())
    try:
        await running
    finally:
        for job in running._created:
            if job.job_id is None:  # or closing the cluster fails in its turn
                job.status = type(job.status).failed


def _local_settings(jobs: int, host: str) -> dict[str, Any]:
    ports = {"scheduler_port": 0, "dashboard_address": _PRIVATE_PORT, "worker_dashboard_address": _PRIVATE_PORT}
    return {"n_workers": jobs, "host": host, "threads_per_worker": 1, "memory_limit": None, **ports}


def _queue_settings(kind: str, host: str, given: dict[str, Any]) -> dict[str, Any]:
    jobqueue = _extra("dask_jobqueue")
    takers = (getattr(jobqueue, _QUEUES[kind]).job_cls, jobqueue.core.Job)
    known = {name for taker in takers for name in inspect.signature(taker).parameters} | {"shared_temp_directory"}
    options = queue_options(kind, given, known, _extra("dask").config.get("jobqueue.slurm.walltime", None))
    arguments = ["--no-dashboard", "--dashboard-address", _PRIVATE_PORT, *options.get("worker_extra_args", ())]
    return {
        "cores": 1,
        "processes": options.get("cores", 1),  # fits hold Python's lock, so threads would not help
        "memory": "2GB",
        "shared_temp_directory": str(Path.cwd()),  # for the workers' key, in files that only their owner can read
        **options,
        "scheduler_options": {"host": host, "dashboard": False, "dashboard_address": _PRIVATE_PORT},
        "worker_extra_args": [*arguments, *(["--host", host] if _is_loopback(host) else [])],
    }


def _extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise WorkerError(f"clusters need {module}, which the extra 'cluster' installs") from None


@contextmanager
def _blamed(action: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError, TypeError) as error:
        raise WorkerError(f"{action}: {' '.join(str(error).split())}") from error
