"""Workers as batch jobs, through dask-jobqueue's cluster classes."""

import asyncio
import errno
import os
import pkgutil
import shlex
import shutil
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask
from distributed.utils import get_ip_interface

from hepmva.execution.batch.htcondor import HTCondor
from hepmva.execution.batch.lsf import Lsf
from hepmva.execution.batch.pbs import Pbs
from hepmva.execution.batch.scheduler import WORKER_JOB_NAME, BatchSystem, WorkerJob
from hepmva.execution.batch.script import NEEDED_VARIABLES
from hepmva.execution.batch.site_directives import parse_site_directive
from hepmva.execution.batch.slurm import Slurm
from hepmva.execution.cluster import servers
from hepmva.execution.cluster.connection import ClusterError
from hepmva.execution.cluster.options import ClusterOptions, parse_port_range
from hepmva.utils.errors import InputError
from hepmva.utils.paths import expand_user

_SYSTEMS: dict[str, BatchSystem] = {"slurm": Slurm(), "htcondor": HTCondor(), "pbs": Pbs(), "lsf": Lsf()}
_DEFAULT_DIRECTORY = "hepmva-workers"
_DEFAULT_MEBIBYTES_PER_CORE = 2000
_CONNECT_TIMEOUT_SECONDS = 120
_JOB_FILE = "worker.job"
_LAUNCHER_FILE = "python.sh"
_PROXY_FILE = "proxy.pem"


def _create_run_directory(system: BatchSystem, name: str | None) -> Path:
    """Create a directory for one run's job files, accessible only to its owner."""
    parent = system.get_job_directory(expand_user(name or _DEFAULT_DIRECTORY).absolute())
    remedy = "Set 'folder' to a writable directory that the jobs can access."
    if not str(parent).isprintable() or "\\" in str(parent):
        raise InputError(f"cluster: job files cannot contain the path {str(parent)!r}. {remedy}")
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))
    except OSError as error:
        raise InputError(f"cluster: cannot write to '{parent}' ({error.strerror}). {remedy}") from None


def _get_scheduler_host(cluster: ClusterOptions) -> str:
    try:
        return cluster.host or (get_ip_interface(cluster.interface) if cluster.interface else socket.gethostname())
    except ValueError as error:
        raise InputError(f"cluster.interface: {error}") from None


def _find_free_port(host: str, ports: str | None) -> int:
    """Dask's scheduler takes no port range."""
    for port in parse_port_range(ports) if ports else [0]:
        try:
            with socket.create_server((socket.gethostbyname(host), port)) as server:
                return int(server.getsockname()[1])
        except (OSError, UnicodeError) as error:
            if getattr(error, "errno", None) not in (errno.EADDRINUSE, errno.EACCES):
                raise InputError(
                    f"cluster: the scheduler cannot listen on '{host}' ({error}). Set 'host' to a name or "
                    "address of this machine that the jobs can reach."
                ) from None
    raise InputError(f"cluster.ports: no port in {ports} is free on {host}. Use a wider range.")


def _format_launcher(cluster: ClusterOptions, key_path: Path) -> str:
    """A script that starts Python: HTCondor and PBS pass no environment, and Dask quotes no arguments."""
    variables = {name: value for name, value in os.environ.items() if NEEDED_VARIABLES.fullmatch(name)}
    variables |= servers.get_server_environment(cluster.cores)
    # These follow dask-jobqueue's options of `dask worker`, and so override them.
    options = ["--nthreads=1", "--memory-limit=0", "--no-dashboard"]
    options += [f"--worker-class={servers.__name__}.{servers.NoHttpWorker.__name__}"]
    options += [f"--tls-{name}={key_path}" for name in ("ca-file", "cert", "key")]
    if cluster.worker_ports:
        ports = parse_port_range(cluster.worker_ports)
        options += [f"--worker-port={ports[0]}" + (f":{ports[-1]}" if len(ports) > 1 else "")]
    lines = [
        f"test -e {shlex.quote(str(key_path))} || {{ echo 'The cluster has stopped.' >&2; exit 1; }}",
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        f"cd {shlex.quote(str(Path.cwd()))} || exit",
        f'exec {shlex.join(servers.PYTHON_COMMAND)} "$@" {shlex.join(options)}\n',
    ]
    return "\n".join(lines)


class BatchWorkers:
    """A dask-jobqueue cluster with one worker per job.

    It changes the working directory and the environment, so it is for use in the host process only.

    Args:
        cluster: A `cluster` section whose type is a batch system, with `workers` set.
        proxy: The grid proxy to copy for the jobs, if any.
    """

    def __init__(self, cluster: ClusterOptions, proxy: Path | None) -> None:
        self._cluster, self._proxy, self._system = cluster, proxy, _SYSTEMS[cluster.type]
        if not shutil.which(self._system.submit_program):
            raise InputError(
                f"cluster: there is no {self._system.submit_program} on the PATH. Run this on a "
                f"{cluster.type} submit host, or choose another cluster type."
            )
        self._directory = _create_run_directory(self._system, cluster.folder)
        self._jobs: dict[str, Any] = {}
        self.key_path = self._directory / servers.KEY_FILE

    def _create_dask_cluster(self) -> Any:
        cluster, system = self._cluster, self._system
        host = _get_scheduler_host(cluster)
        port = _find_free_port(host, cluster.ports)
        cluster_class = pkgutil.resolve_name(f"dask_jobqueue:{system.dask_cluster_name}")
        # Without `time`, the queue's limit applies instead of dask-jobqueue's 30 minutes.
        dask.config.set({f"jobqueue.{cluster.type}.walltime": None})
        memory = f"{cluster.mebibytes or _DEFAULT_MEBIBYTES_PER_CORE * cluster.cores}MiB"
        extra = tuple(parse_site_directive(cluster.type, line) for line in cluster.extra)
        job = WorkerJob(
            resources=cluster.model_copy(update={"memory": memory, "extra": extra}),
            directory=self._directory,
            proxy_name=_PROXY_FILE if self._proxy else None,
            get_setting=lambda key: dask.config.get(f"jobqueue.{cluster.type}.{key}", None),
        )
        environment = system.get_submit_environment(job)
        os.environ.clear()
        os.environ.update(environment)
        # HTCondor would expand $(...) even inside quotes.
        launcher = shlex.quote(str(self._directory / _LAUNCHER_FILE)).replace("$", "$''")
        return cluster_class(
            name=WORKER_JOB_NAME,
            job_name=WORKER_JOB_NAME,
            job_cls=type("Job", (cluster_class.job_cls,), system.dask_job_attributes),
            cores=cluster.cores,
            processes=1,
            memory=memory,
            interface=cluster.interface,
            python=f"exec /bin/sh {launcher}",
            death_timeout=_CONNECT_TIMEOUT_SECONDS,
            security=servers.load_key_file(Path(servers.KEY_FILE)),
            protocol="tls",
            scheduler_cls=servers.NoHttpScheduler,
            scheduler_options={
                "host": host,
                "port": port,
                "contact_address": f"tls://{host}:{port}",
                "dashboard": False,
            },
            asynchronous=True,
            **{"log_directory": ".", **system.get_dask_options(job)},
        )

    async def start(self, is_needed: Callable[[], bool]) -> str:
        """Start the scheduler and submit the jobs.

        Args:
            is_needed: Called before each submission. No more jobs are submitted once it returns false.

        Returns:
            The scheduler's address.
        """
        servers.write_key_file(self.key_path)
        launcher = _format_launcher(self._cluster, self.key_path)
        # Jobs are submitted from their directory, so that no directive contains its path.
        os.chdir(self._directory)
        os.environ["PWD"] = str(self._directory)
        Path(_LAUNCHER_FILE).write_bytes(os.fsencode(launcher))
        os.environ.pop("X509_USER_PROXY", None)
        if self._proxy:
            # The original is usually in this machine's /tmp, which jobs cannot access.
            Path(_PROXY_FILE).touch(0o600)
            shutil.copyfile(self._proxy, _PROXY_FILE)
            os.environ["X509_USER_PROXY"] = str(self._directory / _PROXY_FILE)
        dask_cluster = await self._create_dask_cluster()
        Path(_JOB_FILE).write_bytes(os.fsencode(dask_cluster.job_script()))
        self._jobs = dask_cluster.workers
        # One at a time, because Dask would run all submit commands concurrently.
        while (job_count := len(self._jobs)) < (self._cluster.workers or 0) and is_needed():
            try:
                dask_cluster.scale(job_count + 1)
                await dask_cluster
            except (RuntimeError, ValueError) as error:
                raise InputError(
                    f"cluster: {self._system.submit_program} rejected job {job_count + 1} of "
                    f"{self._cluster.workers}. Check the requests in '{self._directory / _JOB_FILE}'.\n"
                    f"{str(error).strip()}"
                ) from None
        return str(dask_cluster.scheduler_address)

    async def describe_pending(self) -> str:
        """Query the batch system, and raise `ClusterError` if no job is queued or running.

        Returns:
            The number of jobs in each state, as text.
        """
        job_ids = [job.job_id for job in self._jobs.values()]
        states = await asyncio.to_thread(self._system.query_job_states, job_ids) if job_ids else []
        subject = f"the {self._cluster.type} jobs"
        if states is None:
            return f"{subject}, whose state query failed. Their logs are in '{self._directory}'."
        if states:
            return f"{subject}: " + ", ".join(f"{count} {state}" for state, count in Counter(states).items())
        raise ClusterError(
            f"all of {subject} have ended or are held, and no worker is left. Their logs are in "
            f"'{self._directory}'. If they could not reach the scheduler, set 'host', 'interface' or "
            "'ports'. If they exceeded a limit, increase 'time' or 'memory'."
        )

    async def close(self) -> None:
        """Cancel the jobs and delete the credentials. A job that starts later finds no key and exits."""
        try:
            for job in list(self._jobs.values()):
                await job.close()
        finally:
            self.key_path.unlink(missing_ok=True)
            (self._directory / _PROXY_FILE).unlink(missing_ok=True)
