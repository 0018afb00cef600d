"""The bookings of ROOT's TMVAClassification tutorial, in TMVA and in hepmva, on the same events."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.measures import print_row
from tests.support.tmva_tutorial import compare_auc, read_bookings, run_tmva


def _compare_bookings() -> None:
    root, data = (Path(os.environ[name]) for name in ("HEPMVA_TEST_ROOT", "HEPMVA_TEST_DATA"))
    print_row("AUC", "TMVA", "hepmva", "difference", "its error")
    for name, booking in read_bookings(root).items():
        with tempfile.TemporaryDirectory() as directory:
            result = compare_auc(run_tmva(root, data, {name: booking}, Path(directory)), name, *booking)
        difference = result.hepmva - result.tmva
        print_row(name, f"{result.tmva:.4f}", f"{result.hepmva:.4f}", f"{difference:+.4f}", f"{result.error:.4f}")


def get_cases() -> dict[str, Callable[[], None]]:
    return {"tutorial/bookings": _compare_bookings}
