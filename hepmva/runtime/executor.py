"""The interface that runs a command's tasks, and its local implementation."""

from collections.abc import Callable, Generator, Iterable
from typing import Any

from hepmva.utils.progress import Progress, ignore_progress


class Executor:
    """Runs one task at a time in this process, on all its cores. Subclasses run tasks on a cluster."""

    def get_slot_count(self) -> int:
        """Return the number of tasks that can run concurrently in other processes."""
        return 0

    def call[Result](
        self, task: Callable[..., Result], shared: Any, *arguments: Any, progress: Progress = ignore_progress
    ) -> Result:
        """Run `task(shared, *arguments, progress)`. Everything must be picklable.

        Args:
            task: An idempotent function, since it may be retried.
            shared: Data that many tasks need. It may be large, as it is sent to each worker once.
            *arguments: The arguments specific to this task.
            progress: Receives the completed fraction.

        Returns:
            The task's result.
        """
        return task(shared, *arguments, progress)

    def map[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result]:
        """Yield `function(item)` for `items` in order, computed locally in enough threads to fill all slots."""
        yield from map(function, items)


LOCAL_EXECUTOR = Executor()
