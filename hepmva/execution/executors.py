"""Selecting the executor that runs a command's tasks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from hepmva.execution.cluster.options import BATCH_SYSTEMS, ClusterOptions, parse_cluster
from hepmva.runtime.executor import LOCAL_EXECUTOR, Executor
from hepmva.runtime.threads import limit_threads
from hepmva.utils.errors import InputError

type ClusterChoice = str | int | Mapping[str, Any] | None
"""The `cluster` argument of a command. None selects the config's cluster."""


def _require_dependencies(cluster: ClusterOptions) -> None:
    modules = ["distributed"]
    modules += [] if cluster.type == "address" else ["cryptography"]
    modules += ["dask_jobqueue"] if cluster.type in BATCH_SYSTEMS else []
    if missing := [name for name in modules if find_spec(name) is None]:
        raise InputError(f'a cluster requires {" and ".join(missing)}. Run: pip install ".[cluster]"')


@contextmanager
def open_executor(
    threads: int | None, choice: ClusterChoice, default: ClusterOptions | None = None
) -> Iterator[Executor]:
    """Limit the threads of this process, and yield a local or Dask executor.

    Args:
        threads: The maximum number of threads, or None for all available CPUs.
        choice: The cluster that the caller requested, as for `parse_cluster`.
        default: The config's cluster, which is used if `choice` is None.
    """
    cluster = default if choice is None else parse_cluster(choice)
    with limit_threads(threads):
        if cluster is None:
            yield LOCAL_EXECUTOR
            return
        _require_dependencies(cluster)
        # Dask is an optional dependency.
        from hepmva.execution.cluster.executor import open_dask_executor

        with open_dask_executor(cluster) as executor:
            yield executor
