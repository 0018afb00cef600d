import json

import numpy as np
import pandas as pd
import pytest

import hepmva
from hepmva.expressions import EventBatch, Namespace


def generate_frame(shift):
    rng = np.random.default_rng(shift)
    a, tag = rng.normal(shift, 1, (2, 2000))
    return pd.DataFrame({"a": np.where(rng.random(2000) < 0.2, -999, a), "jet_b-tag": tag})


def train_cuts(output_directory, expression):
    samples = {"signal": generate_frame(1), "background": generate_frame(0)}
    variables = [{"name": "v", "expr": expression, "missing": -999}, "jet_b-tag"]
    hepmva.train(
        {
            "output": str(output_directory),
            "samples": samples,
            "variables": variables,
            "methods": ["cuts"],
            "report": {"figures": False},
        }
    )
    return json.loads((output_directory / "results.json").read_text())["methods"]["cuts"]["diagnostics"]


def test_cut_strings_match_scores_with_sentinels_and_quoted_branch_names(tmp_path):
    strings = train_cuts(tmp_path, "2 * a")["cut_strings"]
    events = generate_frame(2)
    scores = hepmva.load(tmp_path / "models" / "cuts.hepmva").predict(events)
    columns = {name: column.to_numpy() for name, column in events.items()}
    assert len(strings) > 100
    for item in strings:
        values = EventBatch(columns, 0, 2000, 2000).evaluate_per_event(Namespace(columns).compile(item["text"]))
        assert np.array_equal(values.to_cut_masks()[0], scores >= item["score_cut"]), item["text"]


@pytest.mark.slow
def test_cut_strings_are_omitted_if_sentinels_cannot_be_expressed(tmp_path):
    actual = train_cuts(tmp_path, "Alt$(a, 0)")
    assert not actual["cut_strings"]
    assert "no cut strings" in actual["notes"][0]
