#!/usr/bin/env python3
"""Simulate the ntuples in samples/ with Pythia 8: H -> ZZ* -> 4l against ZZ, and top against QCD jets.

It needs pythia8, uproot and awkward, but not hepmva.
"""

import argparse
from pathlib import Path

from simulation import boosted_jets, four_leptons
from simulation.production import produce_sample


def main() -> None:
    # A process's seed is its place in this list, so add new ones at the end.
    processes = [*four_leptons.get_processes(), *boosted_jets.get_processes()]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[process.name for process in processes], help="make one sample")
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parent.parent / "samples")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    for seed, process in enumerate(processes, start=1):
        if arguments.only in (None, process.name):
            produce_sample(process, seed, arguments.output / f"{process.name}.root")


if __name__ == "__main__":
    main()
