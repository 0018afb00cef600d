"""The executor's interface to a cluster, whoever started it."""

from collections.abc import Callable
from dataclasses import dataclass

from distributed import Client


class ClusterError(OSError):
    """The cluster failed for a reason other than invalid input."""


@dataclass(frozen=True)
class Connection:
    """An open connection to a Dask scheduler.

    Attributes:
        client: The Dask client. It is never Dask's default client.
        describe_pending_workers: Describes the workers that can still connect, or raises `ClusterError`
            if there are none.
    """

    client: Client
    describe_pending_workers: Callable[[], str]
