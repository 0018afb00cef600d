"""Helpers for the tests of the readers."""

import awkward as ak
import numpy as np
import uproot

from hepmva.io import Location, open_source
from hepmva.runtime import threads


def write_tree(path, columns, name="t", basket_entries=None, **options):
    """Write `columns` as the tree `name` with `basket_entries` per basket, and return its location."""
    entries = len(next(iter(columns.values())))
    with uproot.recreate(path, **options) as file:
        file.mktree(name, {key: ak.Array(values).type.content for key, values in columns.items()})
        for part in threads.split_into_blocks(entries, basket_entries or entries):
            file[name].extend({key: values[part] for key, values in columns.items()})
    return Location(str(path))


def read_source(source, columns=None):
    """Return entire columns, read in parallel chunks as the loader reads them."""
    columns = source.distinct_columns if columns is None else columns
    parts = list(threads.parallel_imap(lambda chunk: source.read(columns, *chunk), source.get_chunk_ranges(columns)))
    for name in columns:
        assert len({str(ak.type(part[name]).content) for part in [*parts, source.read([name], 0, 0)]}) == 1
    return {name: ak.concatenate([part[name] for part in parts]) for name in columns}


def read_file(path, columns=None, tree=None):
    """Return entire columns as Python lists."""
    with open_source(Location(str(path), tree)) as source:
        return {name: values.tolist() for name, values in read_source(source, columns).items()}


def assert_same(actual, expected):
    assert ak.array_equal(
        actual,
        expected,
        equal_nan=True,
        dtype_exact=False,
        same_content_types=False,
        check_regular=False,
        check_parameters=False,
    )


def assert_ranges_match(source, expected, range_count=12):
    """Assert that random ranges read in parallel equal `expected`, with flat numbers as native NumPy arrays."""
    rng = np.random.default_rng(0)
    entries = len(next(iter(expected.values())))
    ranges = [(0, entries), *np.sort(rng.integers(0, entries + 1, (range_count, 2))).tolist()]
    results = threads.parallel_imap(lambda part: source.read(list(expected), *part), ranges)
    for (start, stop), actual in zip(ranges, results, strict=True):
        for name, values in expected.items():
            assert_same(actual[name], values[start:stop])
            is_flat = isinstance(values, np.ndarray) and values.ndim == 1
            assert not is_flat or (type(actual[name]) is np.ndarray and actual[name].dtype.isnative)
    assert source.entry_count == entries
