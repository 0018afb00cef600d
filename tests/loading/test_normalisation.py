"""Which runs count as normalised, and which figure of merit a working point shows."""

import re

import pytest

SCALED = {"scale": 0.1}


@pytest.mark.parametrize(
    ("keys", "unnormalised"),
    [
        ({"background": SCALED}, ["signal"]),
        ({"signal": {"weight": "w"}}, ["background"]),
        ({"signal": SCALED, "background": {"weight": 1}}, []),
        (
            {"signal": SCALED, "background": SCALED, "more": {"other": {"class": "background", "files": "o.root"}}},
            ["background"],
        ),
        ({"signal": SCALED, "background": SCALED, "more": {"data": "o.root"}}, []),
        (
            {"signal": SCALED, "more": {"other": "o.root"}, "classes": ["signal", "background", "other"]},
            ["background", "other"],
        ),
    ],
)
def test_normalisation_is_decided_per_class(workspace, keys, unnormalised):
    workspace.write_ntuple("o.root", workspace.generate_events(0.2, first_id=5000))
    results = workspace.train(**keys)
    assert results["run"]["normalised"] == (not unnormalised)
    findings = [finding["subjects"] for finding in results["findings"] if finding["topic"] == "not normalised"]
    assert findings == ([unnormalised] if unnormalised else [])


@pytest.mark.parametrize(("background", "heading"), [(SCALED, "Punzi figure"), ({}, "Punzi figure, unnormalised")])
def test_punzi_point_is_headed_with_punzi_figure(workspace, background, heading):
    config = workspace.write_config(background=background, working_points=[{"best": "punzi"}])
    printed = workspace.run_command("train", config, "-o", "out").stdout
    page = (workspace.directory / "out/report.html").read_text()
    match = re.search(rf'<dt>{heading}</dt>\s*<dd class="answer">([\d.]+)\s±\s([\d.]+)', page)
    point = workspace.read_outputs()[0]["methods"]["fisher"]["working_points"][0]
    expected = point["signal_efficiency"] / (1.5 + point["background_yield"] ** 0.5)
    assert float(match[1]) == pytest.approx(expected, rel=0.1)
    assert "<dt>Significance" not in page
    assert re.search(r"Working point .* Punzi figure", printed)
    assert f"{match[1]}±{match[2]}" in printed
