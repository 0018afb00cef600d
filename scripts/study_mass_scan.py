"""Compare a parameterised model at a mass that it did not train on with a model that trained on only that mass."""

import tempfile

import numpy as np
import pandas as pd

import hepmva

MASSES = (200, 300, 400, 500, 600)
OMITTED_MASS = 400
METHODS = ("bdt", "mlp")
EVENT_COUNT = 4000


def generate_events(mass: int, resolution: float) -> pd.DataFrame:
    """Return a peak at `mass` with the relative `resolution`, or a falling background for a mass of 0."""
    rng, count = np.random.default_rng(mass), EVENT_COUNT * (1 if mass else 4)
    observed = rng.normal(mass, resolution * mass, count) if mass else 100 + rng.exponential(250, count)
    pt = observed * (rng.beta(4, 3, count) if mass else rng.beta(3, 3, count))
    return pd.DataFrame({"m": observed, "pt": pt, "angle": rng.normal(1 - mass / 300 if mass else 0, 1, count)})


def train_methods(masses: tuple[int, ...], resolution: float) -> dict[str, str]:
    """Return the AUC of each method at the omitted mass, after training with `masses` at `resolution`."""
    is_scan = len(masses) > 1
    samples = {
        f"h{mass}": {
            "class": "signal",
            "files": generate_events(mass, resolution),
            "hypothesis": {"mass": mass},
            "train": not is_scan or mass != OMITTED_MASS,
        }
        for mass in masses
    }
    config = {
        "samples": samples | {"background": generate_events(0, resolution)},
        "variables": ["m", "pt", "angle"],
        "methods": {name: {"type": name, "parameterised": is_scan} for name in METHODS},
        "report": {"figures": False},
    }
    with tempfile.TemporaryDirectory() as directory:
        entry = hepmva.train(config, directory).hypotheses[masses.index(OMITTED_MASS)]
    return {name: f"{method.auc:.4f} ± {method.auc_error:.4f}" for name, method in entry.methods.items()}


if __name__ == "__main__":
    for relative_width in (0.15, 0.03):
        print(f"resolution {relative_width}, dedicated:", train_methods((OMITTED_MASS,), relative_width))
        print(f"resolution {relative_width}, parameterised:", train_methods(MASSES, relative_width))
