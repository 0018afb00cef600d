"""Dividing a command's tasks among jobs that share only a directory."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hepmva.utils.errors import InputError


@dataclass(frozen=True)
class Shard:
    """One of several jobs that divide a list of tasks.

    Attributes:
        index: The index of this job, from 0.
        count: The number of jobs.
        tasks_digest: If not empty, the `ShardStatus.tasks_digest` that the task list must still have.
    """

    index: int = 0
    count: int = 1
    tasks_digest: str = ""

    def select_tasks[Task](self, tasks: Sequence[Task]) -> Sequence[Task]:
        """Return the elements of `tasks` that belong to this shard.

        >>> parse_shard("1/3").select_tasks(range(8))
        range(1, 8, 3)
        """
        return tasks[self.index :: self.count]


def parse_shard(text: str) -> Shard:
    """Parse `text` of the form `I/N`, optionally followed by `@` and a digest of the task list."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})(@\w+)?\s*", str(text))
    if not match or not int(match[2]):
        raise InputError(f"shard '{text}': write I/N for job I of N, as in 0/4.")
    index, count = int(match[1]), int(match[2])
    if index >= count:
        raise InputError(f"shard '{text}': shards count from 0, so give one from 0/{count} to {count - 1}/{count}.")
    return Shard(index, count, match[3] or "")


@dataclass(frozen=True)
class ShardStatus:
    """The progress of a command, as determined without reading events.

    Attributes:
        output_directory: The directory that the command writes to.
        finished: Whether each task, which is a fit or a file, is complete.
        needs_gathering: Whether a final job must combine the tasks' results.
        tasks_digest: The suffix of `I/N` for commands without a gathering job. It lets a shard detect that the task
            list has changed, which would otherwise skip files.
    """

    output_directory: Path
    finished: Sequence[bool]
    needs_gathering: bool = False
    tasks_digest: str = ""

    @property
    def task_count(self) -> int:
        """The number of fits or files."""
        return len(self.finished)

    def find_unfinished(self, shard_count: int) -> list[int]:
        """Return the indices of the shards, out of `shard_count`, that have incomplete tasks."""
        return [index for index in range(shard_count) if not all(Shard(index, shard_count).select_tasks(self.finished))]
