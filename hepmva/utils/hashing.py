"""Seeded hashes of event identities. Every random choice of events comes from these.

A selection by key does not depend on the order of events, and never separates the rows of one event.
"""

import hashlib

import numpy as np

from hepmva.utils.arrays import Bools, Floats, Ints, Keys


def hash_integers(values: Ints, salt: int | str) -> Keys:
    """Hash `values` with SplitMix64's finaliser. Each `salt` gives independent hashes."""
    offset = int.from_bytes(hashlib.blake2b(str(salt).encode(), digest_size=8).digest(), "little")
    keys = values.astype(np.uint64)
    keys += np.uint64(offset)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    keys ^= keys >> np.uint64(31)
    return keys


def hash_to_uniform(keys: Keys, purpose: str) -> Floats:
    """Return a number in [0, 1) for each of `keys`, independent of those for any other `purpose`."""
    return (hash_integers(keys, purpose) >> np.uint64(11)) * 2.0**-53


def find_indices(values: Ints, table: Ints) -> Ints:
    """Look up integers in a sorted table.

    Args:
        values: The integers to look up.
        table: Sorted integers of the same type.

    Returns:
        The index of each value in `table`, or -1 where it is absent.

    >>> find_indices(np.array([7, 4, 9]), np.array([2, 7])).tolist()
    [1, -1, -1]
    """
    # A bitmap of the low bits rejects most absent values without a binary search.
    mask = (1 << min(16 * len(table), 2**25).bit_length()) - 1
    bitmap, indices = np.zeros(mask + 1, np.bool_), np.full(len(values), -1)
    bitmap[table & mask] = True
    candidates = np.flatnonzero(bitmap[values & mask])
    nearest = np.minimum(np.searchsorted(table, values[candidates]), len(table) - 1)
    indices[candidates] = np.where(table[nearest] == values[candidates], nearest, -1)
    return indices


def exceeds_chance(observed: Ints | int, expected: Floats | float) -> Bools:
    """Test whether there are too many equal hashes for the values to be independent.

    Args:
        observed: Numbers of matches.
        expected: Approximate mean numbers of chance matches.

    Returns:
        True where `observed` exceeds three times `expected`, with a Poisson probability below about 0.001.
    """
    count, mean = np.maximum(observed, 1e-9), np.maximum(expected, 1e-300)
    return np.asarray((count > np.maximum(3 * mean, 0.5)) & (count * np.log(count / mean) - count + mean > 6))
