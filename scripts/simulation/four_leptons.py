"""H -> ZZ* -> 4l and its ZZ background: showered partons, smeared and skimmed to four leptons."""

import itertools
import math
from dataclasses import dataclass

import awkward as ak
import numpy as np
import pythia8

from .production import Process, round_mantissa

Z_MASS = 91.1876
ELECTRON, MUON = 11, 13
JET_RADIUS = 0.4

SETTINGS = ("HadronLevel:all = off", "23:mMin = 10", "23:onMode = off", "23:onIfAny = 11 13")
HIGGS_TO_ZZ = ("25:m0 = 125", "25:onMode = off", "25:onIfMatch = 23 23")


def get_processes() -> list[Process]:
    def process(name: str, events: int, *settings: str) -> Process:
        return Process(name, events, (*SETTINGS, *settings), reconstruct_event, build_branches)

    return [
        process("ggh", 17_000, "HiggsSM:gg2H = on", *HIGGS_TO_ZZ),
        process("vbf", 5_000, "HiggsSM:ff2Hff(t:ZZ) = on", "HiggsSM:ff2Hff(t:WW) = on", *HIGGS_TO_ZZ),
        process(
            "zz", 85_000, "WeakDoubleBoson:ffbar2gmZgmZ = on", "PhaseSpace:mHatMin = 100", "PhaseSpace:mHatMax = 160"
        ),
    ]


@dataclass(frozen=True)
class Particle:
    """A reconstructed lepton or jet."""

    pt: float
    eta: float
    phi: float
    mass: float
    pdg_id: int = 0

    @property
    def charge(self) -> int:
        return -int(np.sign(self.pdg_id))

    @property
    def momentum(self) -> np.ndarray:
        """(E, px, py, pz)."""
        px, py, pz = self.pt * math.cos(self.phi), self.pt * math.sin(self.phi), self.pt * math.sinh(self.eta)
        return np.array([math.hypot(px, py, pz, self.mass), px, py, pz])

    def distance(self, other: Particle) -> float:
        return math.hypot(self.eta - other.eta, math.remainder(self.phi - other.phi, math.tau))


@dataclass(frozen=True)
class Acceptance:
    pt: float
    eta: float
    efficiency: float
    resolution: float
    """Of pT, as a fraction of it."""


LEPTON_ACCEPTANCE = {ELECTRON: Acceptance(7.0, 2.5, 0.92, 0.025), MUON: Acceptance(5.0, 2.4, 0.97, 0.015)}


def pair_mass(pair: tuple[Particle, Particle]) -> float:
    energy, *momentum = pair[0].momentum + pair[1].momentum
    return math.sqrt(max(energy**2 - math.hypot(*momentum) ** 2, 0.0))


def detect_leptons(event: pythia8.Event, rng: np.random.Generator) -> list[Particle]:
    leptons = []
    for index in range(event.size()):
        true = event[index]
        if not (true.isFinal() and (acceptance := LEPTON_ACCEPTANCE.get(true.idAbs()))):
            continue
        pt = true.pT() * rng.normal(1.0, acceptance.resolution)
        if pt > acceptance.pt and abs(true.eta()) < acceptance.eta and rng.random() < acceptance.efficiency:
            leptons.append(Particle(pt, true.eta(), true.phi(), true.m(), true.id()))
    return sorted(leptons, key=lambda lepton: -lepton.pt)


def detect_jets(jet_finder: pythia8.SlowJet, leptons: list[Particle], rng: np.random.Generator) -> list[Particle]:
    """Jets above 25 GeV that are not a lepton. The pT resolution is 1 / sqrt(pT) and 5% in quadrature."""
    jets = []
    for index in range(jet_finder.sizeJet()):
        true = jet_finder.p(index)
        response = rng.normal(1.0, math.sqrt(1 / true.pT() + 0.05**2))
        jet = Particle(true.pT() * response, true.eta(), true.phi(), max(true.mCalc(), 0.0) * response)
        if jet.pt > 25 and all(jet.distance(lepton) > JET_RADIUS for lepton in leptons):
            jets.append(jet)
    return sorted(jets, key=lambda jet: -jet.pt)


def find_z_candidates(leptons: list[Particle]) -> list[Particle]:
    """Four leptons as (l-, l+) of the pair nearest the Z mass, then (l-, l+) of another. Or else none."""
    pairs = [(a, b) for a, b in itertools.permutations(leptons, 2) if a.pdg_id == -b.pdg_id > 0]
    pairs.sort(key=lambda pair: abs(pair_mass(pair) - Z_MASS))
    for first, second in itertools.combinations(pairs, 2):
        if not set(first) & set(second):
            return [*first, *second]
    return []


def reconstruct_event(event: pythia8.Event, rng: np.random.Generator) -> dict | None:
    leptons = detect_leptons(event, rng)
    if not (candidates := find_z_candidates(leptons)):
        return None
    anti_kt = pythia8.SlowJet(-1, JET_RADIUS, 15.0, 4.7)
    anti_kt.analyze(event)
    return {"leptons": leptons, "candidates": candidates, "jets": detect_jets(anti_kt, leptons, rng)}


def build_collection(lists: list[list[Particle]], **integers: str) -> ak.Array:
    """Each event's momenta, and integer branches given as branch="attribute"."""
    flat = list(itertools.chain.from_iterable(lists))
    columns = {name: round_mantissa([getattr(item, name) for item in flat]) for name in ("pt", "eta", "phi", "mass")}
    for name, attribute in integers.items():
        columns[name] = np.array([getattr(item, attribute) for item in flat], np.int32)
    return ak.unflatten(ak.zip(columns), [len(items) for items in lists])


def build_branches(events: list[dict], rng: np.random.Generator) -> dict:
    count = len(events)

    def flavour(pdg_id: int) -> list[list[Particle]]:
        return [[lepton for lepton in event["leptons"] if abs(lepton.pdg_id) == pdg_id] for event in events]

    vertices = rng.poisson(30, count)
    # No neutrinos are made, so the missing momentum is all mismeasurement.
    jet_sum = np.array([sum(jet.pt for jet in event["jets"]) for event in events])
    missing = rng.normal(size=(2, count)) * np.sqrt(6.0 * vertices + jet_sum)
    return {
        # The ratio of Poisson distributions of means 32 and 30.
        "puWeight": round_mantissa(np.exp(vertices * math.log(32 / 30) - 2)),
        "PV_npvs": vertices.astype(np.int32),
        "Muon": build_collection(flavour(MUON), charge="charge"),
        "Electron": build_collection(flavour(ELECTRON), charge="charge"),
        "Lepton": build_collection([event["candidates"] for event in events], pdgId="pdg_id"),
        "Jet": build_collection([event["jets"] for event in events]),
        "MET_pt": round_mantissa(np.hypot(*missing)),
        "MET_phi": round_mantissa(np.arctan2(missing[1], missing[0])),
    }
