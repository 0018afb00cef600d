"""Toys whose likelihood ratio is known, and real problems."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pandas as pd
import uproot
from scipy.special import expit


@dataclass(frozen=True)
class Events:
    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    truth: np.ndarray | None = None
    """For a toy, something that rises with the true likelihood ratio."""

    def __getitem__(self, rows: np.ndarray | slice) -> Events:
        truth = None if self.truth is None else self.truth[rows]
        return Events(self.x[rows], self.y[rows], self.weight[rows], truth)

    def balance_classes(self) -> Events:
        scale = len(self.y) / 2 / np.bincount(self.y, self.weight)
        return Events(self.x, self.y, self.weight * scale[self.y], self.truth)


def _draw_labels(x: np.ndarray, logit: np.ndarray, rng: np.random.Generator) -> Events:
    y = (rng.random(len(x)) < expit(logit)).astype(np.int8)
    # One class after the other, as from files.
    return Events(x.astype(np.float32, copy=False), y, np.ones(len(y)), logit)[np.argsort(y, kind="stable")]


def generate_collider(events: int, variables: int, seed: int) -> Events:
    """Correlated variables, a third with long tails, and a ratio with slopes, a peak and interactions."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(variables)
    z = rng.standard_normal((events, variables), np.float32)
    a, b, c, d, e, f = (z[:, index % variables] for index in range(6))
    slopes = (fixed.normal(size=variables) / np.sqrt(variables)).astype(np.float32)
    logit = z @ slopes + 0.8 * a * b + 2 * np.exp(-4 * (c - 0.4) ** 2) + np.tanh(2 * d) * (e > 0) - 0.4 * f**2
    x = z @ (np.eye(variables) + 0.3 * fixed.normal(size=(variables, variables)) / np.sqrt(variables)).astype(
        np.float32
    )
    x[:, ::3] = np.exp(0.6 * x[:, ::3])
    return _draw_labels(x, logit, rng)


def generate_gaussians(events: int, variables: int, seed: int) -> Events:
    """Two shifted unit Gaussians. All variables matter equally, which leaves searches no short cut."""
    rng = np.random.default_rng(seed)
    y = (np.arange(events) >= events // 2).astype(np.int8)
    x = rng.standard_normal((events, variables), np.float32) + np.float32(1.5 / np.sqrt(variables)) * y[:, None]
    return Events(x, y, np.ones(events), x.sum(axis=1))


def generate_checkerboard(events: int, variables: int, seed: int) -> Events:
    """A pattern in two variables that no one-dimensional projection shows. The others are noise."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (events, variables))
    return _draw_labels(x, 4 * np.sin(np.pi * x[:, 0]) * np.sin(np.pi * x[:, 1]), rng)


def generate_resonance(events: int, variables: int, seed: int) -> Events:
    """A peak in the mass of two particles, given only their pT, eta and phi. The others are noise."""
    rng = np.random.default_rng(seed)
    pt, eta, phi = (
        20 + rng.exponential(30, (events, 2)),
        rng.normal(0, 1.2, (events, 2)),
        rng.uniform(-np.pi, np.pi, (events, 2)),
    )
    mass = np.sqrt(2 * pt.prod(axis=1) * (np.cosh(eta[:, 0] - eta[:, 1]) - np.cos(phi[:, 0] - phi[:, 1])))
    x = np.hstack([pt, eta, phi, rng.normal(size=(events, variables - 6))])
    return _draw_labels(x, 5 * np.exp(-(((mass - 91) / 30) ** 2)) - 2, rng)


Toy = Callable[[int, int, int], Events]

# Signal, background, the weight, and the patterns of the variables and of those to leave out.
REAL_PROBLEMS = {
    "higgs": ("tmva_tutorial/Higgs_data.root:sig_tree", "tmva_tutorial/Higgs_data.root:bkg_tree", None, "*", "Type"),
    "hzz4l": (
        "cmsdas_hzz4l/sig_HZZ4l_8TeV.root:Analysis",
        "cmsdas_hzz4l/bkg_ZZ4l_8TeV.root:Analysis",
        "f_weight",
        "*",
        "f_mass4l",
    ),
    "higgsml": ("higgsml/train_sml_sig.csv", "higgsml/train_sml_bg.csv", "Weight", "DER_* PRI_*", ""),
    "ttv": (
        "cms_ttv/MC13TeV_2017_TTWJetsToLNu.root:TreeInput",
        "cms_ttv/MC13TeV_2017_TTZToLLNuNu.root:TreeInput",
        "t_weight",
        "Cvs* t_m_lep_jet1 t_HT t_dphi_ll t_pt_* t_eta_* t_met",
        "",
    ),
}


def _read_sample(file: str, weight: str | None, included: str, excluded: str) -> tuple[np.ndarray, np.ndarray]:
    def is_variable(name: str) -> bool:
        return name not in (weight, excluded) and any(fnmatch(name, pattern) for pattern in included.split())

    path = str(Path(os.environ["HEPMVA_TEST_DATA"], file))
    if file.endswith(".csv"):
        columns = dict(pd.read_csv(path).items())
    else:
        columns = uproot.open(path).arrays(filter_name=lambda name: name == weight or is_variable(name), library="np")
    x = np.column_stack([columns[name] for name in filter(is_variable, columns)]).astype(np.float32)
    return x, np.asarray(columns[weight], float) if weight else np.ones(len(x))


def load_real_problem(name: str) -> Events:
    signal, background, *choices = REAL_PROBLEMS[name]
    x, weight = zip(_read_sample(signal, *choices), _read_sample(background, *choices), strict=True)
    return Events(np.concatenate(x), np.repeat(np.int8([1, 0]), list(map(len, x))), np.concatenate(weight))
