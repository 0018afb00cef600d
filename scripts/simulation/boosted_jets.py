"""Jets of hadronic top quarks and of QCD in one pT window, with the calorimeter towers that make them up."""

import math
from dataclasses import dataclass

import awkward as ak
import numpy as np
import pythia8

from .production import Process, round_mantissa

RADIUS = 0.8
MIN_PT, MAX_PT, MAX_ETA = 550.0, 650.0, 2.0
TOWER_SIZE = math.tau / 128
TOWER_THRESHOLD = 1.0
TOP = 6
# Where Pythia's event record keeps the two products of the hard process.
OUTGOING = (5, 6)

HARD_PT = ("PhaseSpace:pTHatMin = 500", "PhaseSpace:pTHatMax = 700")
HADRONIC_TOPS = ("Top:gg2ttbar = on", "Top:qqbar2ttbar = on", "24:onMode = off", "24:onIfAny = 1 2 3 4 5")


def get_processes() -> list[Process]:
    return [
        Process("jets_top", 30_000, (*HARD_PT, *HADRONIC_TOPS), reconstruct_jet, build_branches),
        Process("jets_qcd", 30_000, (*HARD_PT, "HardQCD:all = on"), reconstruct_jet, build_branches),
    ]


@dataclass(frozen=True)
class Jet:
    pt: float
    eta: float
    phi: float
    mass: float
    towers: np.ndarray
    """Rows of pT, and of eta and phi from the jet's axis, in falling order of pT."""


def reconstruct_jet(event: pythia8.Event, rng: np.random.Generator) -> Jet | None:
    """The hardest jet that is measured in the window. In an event with top quarks it must hold one."""
    anti_kt = pythia8.SlowJet(-1, RADIUS, 0.8 * MIN_PT, MAX_ETA + 2 * RADIUS)
    anti_kt.analyze(event)
    tops = [event[event[index].iBotCopyId()].p() for index in OUTGOING if event[index].idAbs() == TOP]
    for index in range(anti_kt.sizeJet()):
        if tops and all(pythia8.REtaPhi(top, anti_kt.p(index)) > RADIUS for top in tops):
            continue
        particles = [event[member] for member in anti_kt.constituents(index)]
        jet = sum_towers(*detect_towers(particles, rng))
        if MIN_PT < jet.pt < MAX_PT and abs(jet.eta) < MAX_ETA:
            return jet
    return None


def detect_towers(particles: list[pythia8.Particle], rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The pT, eta and phi of the towers hit. The energy resolution is 0.5 / sqrt(E) and 3% in quadrature."""
    energy, eta, phi = np.array([(particle.e(), particle.eta(), particle.phi()) for particle in particles]).T
    cells, cell = np.unique(np.floor(np.column_stack([eta, phi]) / TOWER_SIZE), axis=0, return_inverse=True)
    eta, phi = (cells.T + 0.5) * TOWER_SIZE
    energy = np.bincount(cell, energy)
    pt = energy * rng.normal(1.0, np.sqrt(0.5**2 / energy + 0.03**2)) / np.cosh(eta)
    seen = pt > TOWER_THRESHOLD
    return pt[seen], eta[seen], phi[seen]


def sum_towers(pt: np.ndarray, eta: np.ndarray, phi: np.ndarray) -> Jet:
    """The sum of massless towers."""
    total = pythia8.Vec4(*(np.array([np.cos(phi), np.sin(phi), np.sinh(eta), np.cosh(eta)]) @ pt))
    towers = np.column_stack([pt, eta - total.eta(), (phi - total.phi() + math.pi) % math.tau - math.pi])
    return Jet(total.pT(), total.eta(), total.phi(), max(total.mCalc(), 0.0), towers[np.argsort(-pt)])


def build_branches(jets: list[Jet], rng: np.random.Generator) -> dict:
    pt, deta, dphi = np.concatenate([jet.towers for jet in jets]).T
    # The towers fill the file, so they keep little more precision than the calorimeter has.
    towers = {"pt": round_mantissa(pt, bits=5), "deta": _quantise_angles(deta), "dphi": _quantise_angles(dphi)}
    return {
        **{
            f"Jet_{name}": round_mantissa([getattr(jet, name) for jet in jets]) for name in ("pt", "eta", "phi", "mass")
        },
        "Constituent": ak.unflatten(ak.zip(towers), [len(jet.towers) for jet in jets]),
    }


def _quantise_angles(angles: np.ndarray) -> np.ndarray:
    return (np.rint(angles * 64).astype(int) / 64).astype(np.float32)
