"""How many cores this process may use."""

import os

# What OpenMP's users and the batch systems (HTCondor sets the first) say a job's slot holds.
_SLOT_VARIABLES = ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "NSLOTS", "LSB_DJOB_NUMPROC", "PBS_NUM_PPN", "NCPUS")


def slot_cores() -> int:
    """The fewest that the processor's affinity and any of a batch slot's variables allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    settings = (os.environ.get(name, "").partition(",")[0].strip() for name in _SLOT_VARIABLES)
    return min([cores, *(int(setting) for setting in settings if setting.isdecimal() and int(setting) > 0)])
