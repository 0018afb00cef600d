"""PBS Professional and OpenPBS, for Dask workers."""

import math
import re
from collections.abc import Sequence
from typing import Any, ClassVar, override

from hepmva.execution.batch.scheduler import BatchSystem, WorkerJob, run_query


class Pbs(BatchSystem):
    """The PBS batch system."""

    submit_program = "qsub"
    dask_cluster_name = "PBSCluster"
    dask_job_attributes: ClassVar = {"job_id_regexp": r"(?m)^(?P<job_id>\d+(?:\.\S+)?)\s*$"}

    @override
    def get_dask_options(self, job: WorkerJob) -> dict[str, Any]:
        minutes = math.ceil((job.resources.seconds or 0) / 60)
        return {
            "queue": job.resources.queue,
            "walltime": f"{minutes // 60:02}:{minutes % 60:02}:00" if minutes else None,
            "job_extra_directives": job.merge_directives(["-v X509_USER_PROXY"] if job.proxy_name else []),
        }

    @override
    def query_job_states(self, job_ids: Sequence[str]) -> list[str] | None:
        output = run_query(["qstat", "-f", *job_ids], "Unknown Job Id", "Job has finished")
        return None if output is None else re.findall(r"job_(state = (?![CFX])\w)", output)
