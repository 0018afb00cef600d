"""LSF, for Dask workers."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, override

from hepmva.execution.batch.scheduler import BatchSystem, WorkerJob, run_query


class Lsf(BatchSystem):
    """The LSF batch system."""

    submit_program = "bsub"
    dask_cluster_name = "LSFCluster"
    # bsub reads directives only from stdin, and dask-jobqueue's `use_stdin` discards its error messages.
    dask_job_attributes: ClassVar = {
        "submit_command": """/bin/sh -c 'bsub < "$0"'""",
        "job_id_regexp": r"Job <(?P<job_id>\d+)>",
    }

    @override
    def get_dask_options(self, job: WorkerJob) -> dict[str, Any]:
        minutes = math.ceil((job.resources.seconds or 0) / 60)
        return {
            "queue": job.resources.queue,
            "walltime": f"{minutes // 60:02}:{minutes % 60:02}" if minutes else None,
            "job_extra_directives": job.merge_directives([]),
            "use_stdin": False,
        }

    @override
    def query_job_states(self, job_ids: Sequence[str]) -> list[str] | None:
        output = run_query(["bjobs", "-noheader", "-o", "stat", *job_ids], "is not found")
        if output is None:
            return None
        return [state for state in output.split() if state not in ("DONE", "EXIT", "ZOMBI")]
