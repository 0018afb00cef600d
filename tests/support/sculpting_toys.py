"""Seeded toy data sets in which a plain classifier sculpts a spectator. Class labels alternate between rows."""

import numpy as np


def generate_dijets(event_count, seed=0):
    """Return float32 `x`, `y` and the jet mass: a falling background, and a signal that peaks at 80.

    Three of the five variables reveal the mass, and three separate the classes at a fixed mass.
    """
    rng = np.random.default_rng(seed)
    y = np.arange(event_count) % 2
    mass = np.where(y, rng.normal(80, 8, event_count), 40 + rng.exponential(55, event_count))
    pt = 300 + rng.exponential(120, event_count)
    log_mass = np.log(mass / 80)
    noise = rng.normal(size=(4, event_count))
    width = mass / pt * np.exp(0.11 * noise[0])
    tau21 = 1 / (1 + np.exp(0.9 * log_mass + 0.62 * y - 0.6 * noise[1] - 0.4))
    track_count = np.round(np.exp(3.1 + 0.35 * log_mass - 0.15 * y + 0.25 * noise[2]))
    d2 = np.exp(0.5 - 0.3 * log_mass - 0.33 * y + (0.4 - 0.1 * y) * noise[3])
    return np.column_stack([pt, width, tau21, track_count, d2]).astype(np.float32), y, mass


def generate_dalitz(event_count, seed=0):
    """Return float32 `x`, `y` and two squared masses, which fill a triangle. The background lies near its corners."""
    rng = np.random.default_rng(seed)
    y = np.arange(event_count) % 2
    fractions = np.where(y[:, None], rng.dirichlet([1, 1, 1], event_count), rng.dirichlet([0.5] * 3, event_count))
    noise = rng.normal(size=(event_count, 5))
    momenta = np.log(1.05 - fractions) + 0.15 * noise[:, :3]
    vertex = noise[:, 3] + y * (0.8 + 1.5 * fractions[:, 0])
    return np.column_stack([momenta, vertex, noise[:, 4] + y]).astype(np.float32), y, 25 * fractions[:, :2]


def generate_decays(event_count, seed=0):
    """Return float32 `x`, `y` and the decay time. The background is prompt, so a cut removes short-lived signal."""
    rng = np.random.default_rng(seed)
    y = np.arange(event_count) % 2
    time = rng.exponential(np.where(y, 1.5, 0.4))
    noise = rng.normal(size=(3, event_count))
    flight = np.log(time + 0.02) + 0.4 * noise[0]
    return np.column_stack([flight, noise[1] + 1.2 * y, noise[2] * (1.5 - 0.7 * y)]).astype(np.float32), y, time
