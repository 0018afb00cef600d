"""Progress reporting for commands."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("hepmva")

_LOG_INTERVAL_SECONDS = 30.0


class Monitor:
    """Reports progress as plain lines on the `hepmva` logger."""

    @contextmanager
    def track_step(self, description: str) -> Iterator[Progress]:
        """Log the step `description`, and yield the callback that reports its completed fraction."""
        log.info("%s", description)
        last_log_time = time.monotonic()

        def report_progress(fraction: float) -> None:
            nonlocal last_log_time
            if time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
                last_log_time = time.monotonic()
                log.info("%s: %.0f%%", description, 100 * fraction)

        yield report_progress


Progress = Callable[[float], None]
"""A callback that periodically receives the completed fraction of a task."""


def ignore_progress(fraction: float) -> None:
    """Discard the completed `fraction` of a task."""


def scale_progress(progress: Progress, index: int, part_count: int) -> Progress:
    """Return a callback that reports to `progress` as part `index` of `part_count` equal parts."""
    return lambda fraction: progress((index + fraction) / part_count)
