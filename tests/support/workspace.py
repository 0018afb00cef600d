"""A temporary working directory for end-to-end tests of the commands."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import awkward as ak
import numpy as np
import uproot
import yaml
from click.testing import CliRunner

from hepmva.cli import main


@dataclass
class Workspace:
    """A directory in which tests write ntuples and configs, run commands and read their outputs."""

    directory: Path

    @staticmethod
    def generate_events(shift, event_count=600, seed=0, first_id=0):
        rng = np.random.default_rng([seed, first_id, int(10 * abs(shift))])
        jet_counts = rng.integers(0, 4, event_count)
        return {
            "event": np.arange(first_id, first_id + event_count, dtype=np.uint64),
            "x": rng.normal(shift, 1, event_count).astype(np.float32),
            "y": rng.normal(-shift, 1, event_count).astype(np.float32),
            "w": rng.uniform(0.5, 1.5, event_count),
            "Jet_pt": ak.unflatten(rng.exponential(30 + 20 * shift, jet_counts.sum()).astype(np.float32), jet_counts),
            "Jet_eta": ak.unflatten(rng.normal(0, 2 - shift, jet_counts.sum()).astype(np.float32), jet_counts),
        }

    def write_ntuple(self, name, columns, **other_trees):
        with uproot.recreate(self.directory / name) as file:
            for tree, branches in {"Events": columns, **other_trees}.items():
                types = {key: ak.Array(value).type.content for key, value in branches.items()}
                file.mktree(tree, types).extend(branches)

    def write_samples(self, signal_shift=0.5):
        self.signal = self.generate_events(signal_shift)
        self.background = self.generate_events(0.0, first_id=1000)
        self.write_ntuple("s.root", self.signal)
        self.write_ntuple("b.root", self.background)

    def write_config(self, name="c.yaml", signal=(), background=(), more=(), **keys):
        samples = {
            "signal": {"files": "s.root", **dict(signal)},
            "background": {"files": "b.root", **dict(background)},
            **dict(more),
        }
        values = {"samples": samples, "variables": ["x", "y"], "methods": ["fisher"], **keys}
        values["report"] = {"figures": False} | keys.get("report", {})
        (self.directory / name).write_text(yaml.safe_dump(values, sort_keys=False))
        return name

    def run_command(self, *arguments, exit_code=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    def run_invalid_command(self, *arguments):
        """Assert that the command exits with code 2, and return its stderr."""
        result = self.run_command(*arguments, exit_code=2)
        assert not result.stdout
        return result.stderr

    def train(self, output="out", **keys):
        self.run_command("train", self.write_config(**keys), "-o", output)
        return json.loads((self.directory / output / "results.json").read_text())

    def read_tree(self, path, tree="Events"):
        with uproot.open(self.directory / path) as file:
            return file[tree].arrays()

    def read_scores(self, sample="signal", output="out"):
        with uproot.open(self.directory / output / "scores.root") as file:
            return file[sample].arrays(library="np")

    def read_outputs(self, output="out"):
        """Return the results, scores and model files, without timestamps, durations and the config text."""

        def drop_volatile_keys(pairs):
            return {key: value for key, value in pairs if not re.search("seconds|created|^config$", key)}

        directory = self.directory / output
        results = json.loads((directory / "results.json").read_text(), object_pairs_hook=drop_volatile_keys)
        scores = {
            (sample, branch): column.tobytes()
            for sample in results["samples"]
            for branch, column in self.read_scores(sample, output).items()
        }
        return results, scores, {path.name: path.read_bytes() for path in (directory / "models").iterdir()}

    def run_and_list_fits(self, *arguments):
        """Run a command, and return the names of the fits that it did not load from the cache."""
        return re.findall(r"Training (.*)", self.run_command(*arguments).stderr)

    def read_files(self, output="out"):
        paths = (path for path in (self.directory / output).rglob("*") if path.is_file())
        return {str(path): path.read_bytes() for path in paths if ".hepmva" not in path.parts}
