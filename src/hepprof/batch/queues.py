"""Options for Slurm and HTCondor, as their users write them, turned into dask-jobqueue's."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from hepprof.errors import ModelError, unknown_name

# The batch systems' own names for what dask-jobqueue must know too.
_SYNONYMS = {
    **dict.fromkeys(("mem", "request_memory"), "memory"),
    **dict.fromkeys(("cpus_per_task", "request_cpus"), "cores"),
    "request_disk": "disk",
    "partition": "queue",
    "time": "walltime",
}
_LISTS = ("job_script_prologue", "job_directives_skip", "worker_extra_args", "submit_command_extra")
_CLASSAD = re.compile(r"(\+|MY\.)\w+", re.IGNORECASE)
_SUBMIT_COMMAND = re.compile(r"request_\w+|accounting_group\w*|requirements|rank|getenv|environment|priority|universe")
_BARE_WORD = re.compile(r"(?!(true|false|undefined)$|MY\.|TARGET\.)[a-z_/][\w./:-]*", re.IGNORECASE)
_DASKS_WALLTIME = "00:30:00"


def queue_options(kind: str, given: Mapping[str, Any], known: Collection[str], walltime: object) -> dict[str, Any]:
    """dask-jobqueue's arguments. `known` are their names, and `walltime` is that of dask's configuration."""
    options: dict[str, Any] = {}
    directives = _lines(given.get("job_extra_directives", ()), kind)
    for written, value in given.items():
        name = written.removeprefix("--").replace("-", "_")
        if (name := _SYNONYMS.get(name, name)) == "job_extra_directives":
            continue
        if name in known:
            options[name] = [value] if name in _LISTS and isinstance(value, str) else value
        elif kind == "slurm" or _CLASSAD.fullmatch(name) or _SUBMIT_COMMAND.fullmatch(name):
            directives += _lines({written: value}, kind)
        else:
            raise ModelError(f"{unknown_name('HTCondor option', written, known)} (or write one such as +MaxRuntime)")
    for name in ("memory", "disk"):
        if str(options.get(name, "")).isdecimal() and int(options[name]) < 10**8:
            raise ModelError(f"give {name} with its unit, such as '{options[name]}MB'; dask would take it as bytes")
    if kind == "htcondor":
        return {"disk": "1GB", **options} | (
            {"job_extra_directives": dict(map(_command, directives))} if directives else {}
        )
    if "walltime" not in options and walltime == _DASKS_WALLTIME:  # the partition's own limit then holds
        options["job_directives_skip"] = [*options.get("job_directives_skip", ()), "#SBATCH -t "]
    return options | ({"job_extra_directives": directives} if directives else {})


def _lines(directives: Any, kind: str) -> list[str]:
    """Directives, given as one line, several or a dict, as the lines of a submit file."""
    if isinstance(directives, Mapping) and kind == "slurm":
        flags = {
            name if name.startswith("-") else f"--{name.replace('_', '-')}": value for name, value in directives.items()
        }
        directives = [
            flag if value in (None, "") or value is True else f"{flag}{'=' if flag[1] == '-' else ' '}{value}"
            for flag, value in flags.items()
        ]
    elif isinstance(directives, Mapping):
        directives = [f"{name} = {value}" for name, value in directives.items()]
    lines = [
        str(line).removeprefix("#SBATCH").strip()
        for line in ([directives] if isinstance(directives, str) else directives)
    ]
    for line in lines:
        if "\n" in line:
            raise ModelError(f"the directive {line!r:.60} has several lines; give each by itself")
    return lines


def _command(line: str) -> tuple[str, str]:
    """A shell drops the quotes of +JobFlavour="workday", without which HTCondor would take the value as undefined."""
    name, equals, value = (part.strip() for part in line.partition("="))
    if not equals:
        raise ModelError(f"an HTCondor directive is like '+JobFlavour = \"workday\"', not {line!r:.60}")
    return name, f'"{value}"' if _CLASSAD.fullmatch(name) and _BARE_WORD.fullmatch(value) else value
