"""Check the errors and tests of hepmva.evaluation on toys whose true values are known.

    python scripts/calibrate.py coverage|overtraining|gain [--toys N] [--events N] [--scenario NAME]
    python scripts/calibrate.py detection [--toys N] [--events N]

The tests run small versions of the same studies.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))

from tests.support import toy_studies
from tests.support.toy_scores import SCENARIOS


def main():
    studies = {
        "coverage": toy_studies.measure_coverage,
        "overtraining": toy_studies.measure_false_alarms,
        "gain": toy_studies.measure_false_gains,
        "detection": toy_studies.measure_detection_rate,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--toys", type=int, default=1000)
    parser.add_argument("--events", type=int, default=6000, help="in each sample, before the split")
    parser.add_argument("--scenario", choices=SCENARIOS, action="append")
    arguments = parser.parse_args()
    names = arguments.scenario or list(SCENARIOS)
    columns = [studies[arguments.study](SCENARIOS[name], arguments.toys, arguments.events) for name in names]
    print(f"| | {' | '.join(names)} |\n|---|{'---|' * len(names)}")
    for figure in columns[0]:
        print(f"| {figure} | {' | '.join(f'{column.get(figure, np.nan):.1%}' for column in columns)} |")


if __name__ == "__main__":
    main()
