"""Generate a process with Pythia 8, and write the events that pass a skim as a NanoAOD-like file."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pythia8
import uproot

# Above 2^53, where a float64 can no longer tell neighbouring event numbers apart.
FIRST_EVENT = 2**53
COMMON_SETTINGS = ("Beams:eCM = 13000", "PartonLevel:MPI = off", "Print:quiet = on", "Random:setSeed = on")


@dataclass(frozen=True)
class Process:
    name: str
    events: int
    settings: tuple[str, ...]
    reconstruct: Callable[[pythia8.Event, np.random.Generator], Any]
    """What the detector sees of an event, or None if it fails the skim."""
    branches: Callable[[list, np.random.Generator], dict]
    """The branches of the reconstructed events."""


def produce_sample(process: Process, seed: int, path: Path) -> None:
    events, cross_section = _simulate_events(process, seed)
    branches = {
        "run": np.ones(len(events), np.uint32),
        "event": np.array([FIRST_EVENT + seed * 10**7 + number for number in events], np.uint64),
        "genWeight": np.full(len(events), cross_section, np.float32),
        **process.branches(list(events.values()), np.random.default_rng([seed, 1])),
    }
    _write_ntuple(path, branches, process.events)
    print(f"{path}: {len(events)} of {process.events} events, {cross_section:.4g} pb")


def round_mantissa(values: object, bits: int = 11) -> np.ndarray:
    """As float32 with few significant bits, so that it compresses as NanoAOD does."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.round(fraction * 2**bits), exponent - bits).astype(np.float32)


def _simulate_events(process: Process, seed: int) -> tuple[dict[int, Any], float]:
    """The events that pass the skim, by number, and the cross section in pb of all that were generated."""
    pythia = pythia8.Pythia("", False)
    for setting in (*COMMON_SETTINGS, *process.settings, f"Random:seed = {seed}"):
        if not pythia.readString(setting):
            raise SystemExit(f"Pythia refused the setting '{setting}'.")
    if not pythia.init():
        raise SystemExit(f"Pythia could not set up {process.name}.")
    rng = np.random.default_rng(seed)
    events = {}
    for number in range(process.events):
        while not pythia.next():
            pass
        if (event := process.reconstruct(pythia.event, rng)) is not None:
            events[number] = event
    return events, pythia.infoPython().sigmaGen() * 1e9


def _write_ntuple(path: Path, events: dict, generated: int) -> None:
    weight = float(events["genWeight"][0])
    runs = {
        "run": np.ones(1, np.uint32),
        "genEventCount": np.array([generated]),
        "genEventSumw": np.array([generated * weight]),
        "genEventSumw2": np.array([generated * weight**2]),
    }
    with uproot.recreate(path, compression=uproot.LZMA(9)) as file:
        for name, columns in (("Events", events), ("Runs", runs)):
            file.mktree(name, {key: ak.type(values).content for key, values in columns.items()})
            file[name].extend(columns)
