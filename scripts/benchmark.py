"""Run hepmva and its peers in turn, on the same data and cores, and print ratios and AUC.

It needs the `benchmark` extra, and `deep` for those cases. TMVA runs where HEPMVA_TEST_ROOT names a conda
environment with ROOT, and the real problems where HEPMVA_TEST_DATA names the directory of public files.
"""

import argparse
import os
import sys
from fnmatch import fnmatch
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["bdt/1M-*"], help="names or patterns, such as 'knn/*'")
    parser.add_argument("--list", action="store_true", help="print the names of all cases")
    parser.add_argument(
        "--cache", type=Path, help="a directory that keeps the peers' scores in separation and flatness cases"
    )
    arguments = parser.parse_args()

    # These hold BLAS to old kernels, and are read when it loads.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    sys.path.append(str(Path(__file__).parents[1]))  # For tests.support.
    from benchmarks import (
        classical,
        commands,
        deep,
        fits,
        flatness,
        imported,
        reweighting,
        scaling,
        separation,
        systematics,
        tutorial,
    )

    cases = separation.get_cases(arguments.cache) | flatness.get_cases(arguments.cache)
    for suite in (fits, classical, deep, commands, scaling, imported, reweighting, systematics, tutorial):
        cases |= suite.get_cases()
    if arguments.list:
        print("\n".join(cases))
        return
    for pattern in arguments.cases:
        selected = [name for name in cases if fnmatch(name, pattern)]
        if not selected:
            parser.error(f"no case matches '{pattern}'; see --list")
        for name in selected:
            print(f"\n{name}", flush=True)
            cases[name]()


if __name__ == "__main__":
    main()
