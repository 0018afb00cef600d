"""The number of CPUs allocated to this process, which in a batch slot is far below the host's."""

import functools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

_CPU_COUNT_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",  # The only one in a job that did not ask with -c.
    "OMP_NUM_THREADS",  # HTCondor sets this and the next two.
    "OMP_THREAD_LIMIT",
    "PYTHON_CPU_COUNT",
    "NCPUS",  # PBS Pro and OpenPBS
    "PBS_NUM_PPN",  # Torque
    "LSB_DJOB_NUMPROC",  # LSF
    "NSLOTS",  # Grid Engine
    "ATHENA_CORE_NUMBER",  # PanDA
    "ATHENA_PROC_NUMBER",
    "DIRAC_JOB_PROCESSORS",
)


@functools.cache
def get_available_cpu_count() -> int:
    """Return the minimum of the CPU affinity, the cgroup quotas and the scheduler's counts at the first call."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([affinity, *read_cgroup_quotas(Path("/proc/self")), *get_scheduler_cpu_counts(os.environ)])


def get_scheduler_cpu_counts(environment: Mapping[str, str]) -> list[int]:
    """Return the CPU counts that schedulers set in `environment`. Of an OpenMP list, the first counts.

    >>> get_scheduler_cpu_counts({"OMP_NUM_THREADS": "4,2", "NSLOTS": "0", "NCPUS": "all"})
    [4]
    """
    values = [environment.get(name, "") for name in _CPU_COUNT_VARIABLES]
    # A job's own environment can override HTCondor's variables, but not the slot's description.
    values += re.findall(r"(?im)^Cpus *=(.*)", _read_text_or_empty(Path(environment.get("_CONDOR_MACHINE_AD", ""))))
    counts = (re.fullmatch(r"\s*([1-9][0-9]{0,8})\s*(,.*)?", value) for value in values)
    return [int(count[1]) for count in counts if count]


def read_cgroup_quotas(process_directory: Path) -> Iterator[int]:
    """Yield the CPU quotas, rounded down, of the cgroups of `process_directory`, such as /proc/self."""
    for group in _find_cgroup_directories(process_directory):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")  # Version 2's file, then version 1's.
        if quota := re.fullmatch(
            r"(\d+)\s+([1-9]\d*)\s*", "".join(_read_text_or_empty(group / name) for name in names)
        ):
            yield max(int(quota[1]) // int(quota[2]), 1)


def _find_cgroup_directories(process_directory: Path) -> Iterator[Path]:
    """Yield the directories of the process's cgroups and of their ancestors, whose quotas also apply."""
    memberships = re.findall(
        r"(?m)^\d+:(|(?:.*,)?cpu(?:,.*?)?):(/.*)", _read_text_or_empty(process_directory / "cgroup")
    )
    mounts = re.findall(
        r"(?m)^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) ", _read_text_or_empty(process_directory / "mountinfo")
    )
    for controllers, group in memberships:
        for root, mount_point, filesystem_type in mounts:
            # A container mounts only its own part of the hierarchy.
            if (filesystem_type == "cgroup") == bool(controllers) and Path(group).is_relative_to(_unescape_path(root)):
                relative_path = Path(group).relative_to(_unescape_path(root))
                yield from (_unescape_path(mount_point) / level for level in (relative_path, *relative_path.parents))


def _unescape_path(path: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path))


def _read_text_or_empty(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
