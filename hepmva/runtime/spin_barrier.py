"""A spin barrier that distributes a kernel's work in phases too short for Python to schedule.

Each phase has one task for each shard of the work. A thread claims its own shard's task first, then
any unclaimed one, and the thread that finishes the last task advances the phase. No particular thread is
required, so a busy pool or an oversubscribed machine cannot stall them for long.
"""

import numpy as np
from numba import types

from hepmva.runtime.intrinsics import atomic_add, atomic_max, atomic_read
from hepmva.runtime.jit import subroutine
from hepmva.utils.arrays import Array

# Each counter has two cache lines to itself.
_STRIDE = 16
_PHASE, _FINISHED, _CLAIMS = 0, _STRIDE, 2 * _STRIDE
_CLOSED = 1 << 62
_SPINS_BEFORE_YIELDING = 20_000

_sched_yield = types.ExternalFunction("sched_yield", types.int32())


def make_counters(shard_count: int) -> Array:
    """Return the barrier's counters for `shard_count` shards, with the first phase open."""
    counters = np.zeros(_CLAIMS + shard_count * _STRIDE, np.int64)
    counters[_PHASE] = 1
    return counters


@subroutine
def claim_task(counters: Array, shard_count: int, thread_index: int) -> int:
    """Wait for an unclaimed task, and claim it.

    Args:
        counters: The barrier's counters.
        shard_count: The number of tasks per phase.
        thread_index: The shard to try first.

    Returns:
        The task's shard, or -1 once the barrier is closed.
    """
    while True:
        phase = atomic_read(counters, _PHASE)
        if phase >= _CLOSED:
            return -1
        for offset in range(shard_count):
            shard = (thread_index + offset) % shard_count
            last_claimed = _CLAIMS + shard * _STRIDE
            if atomic_read(counters, last_claimed) < phase and atomic_max(counters, last_claimed, phase) < phase:
                return shard
        spin_count = 0
        while atomic_read(counters, _PHASE) == phase:
            spin_count += 1
            if spin_count > _SPINS_BEFORE_YIELDING:
                _sched_yield()


@subroutine
def finish_task(counters: Array, shard_count: int) -> bool:
    """Count a finished task in `counters`, and return whether it was the last of the phase's `shard_count`.

    If so, the caller must advance the phase.
    """
    return bool((atomic_add(counters, _FINISHED, 1) + 1) % shard_count == 0)


@subroutine
def advance_phase(counters: Array, has_more: bool) -> None:
    """Advance the phase in `counters`, or mark the barrier closed if `has_more` is false."""
    atomic_add(counters, _PHASE, 1 if has_more else _CLOSED)
