"""Toy data with a mass peak on a falling background, and inputs that are independent of the mass."""

import numpy as np
import pandas as pd
from scipy import stats

RANGE = (5100.0, 5600.0)
SPLOT = {"variable": "mass", "range": list(RANGE)}
GAUSSIAN = stats.norm(5280, 15)
EXPONENTIAL = stats.truncexpon(500 / 400, 5100, 400)


def generate_peak(seed, signal_count=2000, background_count=6000, signal=GAUSSIAN, background=EXPONENTIAL):
    """Return shuffled events. In signal, the unit Gaussians `x` and `y` are shifted by 1 and 0.5."""
    rng = np.random.default_rng(seed)
    is_signal = rng.permutation(signal_count + background_count) < signal_count
    mass = np.where(is_signal, *(shape.rvs(size=len(is_signal), random_state=rng) for shape in (signal, background)))
    x, y = rng.normal(np.outer([1, 0.5], is_signal))
    return pd.DataFrame({"mass": mass, "x": x, "y": y, "is_signal": is_signal, "id": np.arange(len(mass))})
