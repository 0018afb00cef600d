"""Toy B+ -> J/psi K+ candidates in a forward spectrometer: data, and a simulation that mismodels their production.

It needs only numpy and uproot. Run it as `python scripts/simulation/b_decays.py`.
"""

import argparse
from pathlib import Path

import numpy as np
import uproot

type Columns = dict[str, np.ndarray]

B_MASS, MASS_RANGE, BACKGROUND_SLOPE = 5279.4, (5100.0, 5700.0), 0.002
SIGNAL_EVENTS, BACKGROUND_EVENTS, SIMULATED_EVENTS = 6000, 21_000, 12_000
EXTRA_CANDIDATE_FRACTION = 0.03
# The mean pT in MeV and the mean track multiplicity. The simulation is too hard and its events too clean.
PRODUCTION = {"signal": (5400.0, 165.0), "simulation": (6400.0, 135.0), "background": (4300.0, 205.0)}


def generate_production(rng: np.random.Generator, kind: str, count: int) -> Columns:
    """Draw the B's kinematics and the event's multiplicity. Only these differ between data and simulation."""
    mean_pt, mean_tracks = PRODUCTION[kind]
    return {
        "B_PT": 500 + rng.gamma(2.5, (mean_pt - 500) / 2.5, count),
        "B_ETA": 2 + 3 * rng.beta(2.5, 3.0, count),
        "nTracks": 10 + rng.poisson(rng.gamma(5.0, (mean_tracks - 10) / 5.0, count)),
    }


def generate_masses(rng: np.random.Generator, is_signal: bool, count: int) -> np.ndarray:
    """Draw masses that are independent of all other branches, as sWeights require."""
    if is_signal:
        return rng.normal(B_MASS, np.where(rng.random(count) < 0.75, 12.0, 24.0))
    low, high = MASS_RANGE
    return low - np.log1p(rng.random(count) * np.expm1(-BACKGROUND_SLOPE * (high - low))) / BACKGROUND_SLOPE


def reconstruct_candidates(rng: np.random.Generator, production: Columns, is_signal: bool) -> Columns:
    """Add the reconstructed branches. Resolutions improve with pT, and degrade with the multiplicity."""
    pt, occupancy = production["B_PT"], production["nTracks"] / 150
    count = len(pt)
    decay_time = 0.2 + rng.exponential(1.64 if is_signal else 0.7, count)
    time_resolution = 0.045 * (5000 / pt) ** 0.25 * (0.75 + 0.25 * occupancy) * rng.lognormal(0, 0.2, count)
    flight_chi2 = (decay_time / time_resolution) ** 2
    impact_chi2 = rng.chisquare(2, count) * (0.8 + 0.2 * occupancy) * (1 if is_signal else rng.lognormal(1, 0.7, count))
    kaon_pt = 250 + pt * rng.beta(2.5, 6.0 if is_signal else 9.0, count)
    is_kaon = rng.random(count) < (0.97 if is_signal else 0.55)
    return production | {
        "B_M": generate_masses(rng, is_signal, count),
        "B_IPCHI2": impact_chi2,
        "B_FDCHI2": flight_chi2,
        "B_VTXCHI2": rng.chisquare(3, count) * (1 if is_signal else rng.lognormal(0.5, 0.5, count)),
        "B_ISOLATION": pt / (pt + rng.gamma(1.5, (1300 if is_signal else 1700) * occupancy)),
        "K_PT": kaon_pt,
        "K_IPCHI2": 4 + flight_chi2 * rng.beta(1.5, 5.0, count),
        "K_PIDK": rng.normal(np.where(is_kaon, 22 / (0.6 + 0.4 * occupancy), -2), 9),
        "isSignal": np.full(count, is_signal),
    }


def concatenate_columns(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def generate_data(rng: np.random.Generator) -> Columns:
    """Mix signal and background events. A few have a second, combinatorial candidate."""
    candidates = concatenate_columns(
        [
            reconstruct_candidates(rng, generate_production(rng, kind, count), kind == "signal")
            for kind, count in (("signal", SIGNAL_EVENTS), ("background", BACKGROUND_EVENTS))
        ]
    )
    candidates["eventNumber"] = 1 + rng.permutation(len(candidates["B_M"]))
    has_extra = rng.random(len(candidates["B_M"])) < EXTRA_CANDIDATE_FRACTION
    production = generate_production(rng, "background", has_extra.sum())
    production |= {name: candidates[name][has_extra] for name in ("nTracks", "eventNumber")}
    candidates = concatenate_columns([candidates, reconstruct_candidates(rng, production, False)])
    order = np.lexsort((rng.random(len(candidates["B_M"])), candidates["eventNumber"]))
    return {name: values[order] for name, values in candidates.items()}


def generate_simulation(rng: np.random.Generator) -> Columns:
    """Generate truth-matched signal candidates, one in each event."""
    candidates = reconstruct_candidates(rng, generate_production(rng, "simulation", SIMULATED_EVENTS), True)
    return candidates | {"eventNumber": 1_000_001 + np.arange(SIMULATED_EVENTS)}


def write_candidates(path: Path, candidates: Columns) -> None:
    """Write a tree whose floats have few significant bits, so that it compresses well."""
    columns = {}
    for name, values in candidates.items():
        if values.dtype.kind == "f":
            bits = 17 if name == "B_M" else 10
            fraction, exponent = np.frexp(values)
            values = np.ldexp(np.round(fraction * 2**bits), exponent - bits).astype(np.float32)
        columns[name] = values.astype(np.int32) if name == "nTracks" else values
    with uproot.recreate(path, compression=uproot.LZMA(9)) as file:
        file.mktree("DecayTree", {name: values.dtype for name, values in columns.items()}).extend(columns)
    print(f"{path}: {len(columns['B_M'])} candidates, {columns['isSignal'].sum()} of them signal")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parents[2] / "samples")
    output_directory = parser.parse_args().output
    output_directory.mkdir(parents=True, exist_ok=True)
    write_candidates(output_directory / "b_data.root", generate_data(np.random.default_rng(1)))
    write_candidates(output_directory / "b_simulation.root", generate_simulation(np.random.default_rng(2)))


if __name__ == "__main__":
    main()
