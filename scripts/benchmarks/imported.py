"""The speed of scoring imported weight files, against TMVA::Reader in a compiled loop."""

import gzip
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import problems, tmva
from benchmarks.measures import print_row
from hepmva.runtime import threads
from hepmva.tmva.weights import read_weight_file
from hepmva.tmva.weights.document import parse_weight_file
from hepmva.tmva.weights.header import Header

QUERIES = 200_000
READER_QUERIES = 10_000
"""The Reader scores only this many, and its time is scaled up."""

_LOOP = """
#pragma cling optimize(3)
#include <chrono>
#include <fstream>
#include "TMVA/Reader.h"

void loop(int rows, bool multiclass) {
    std::vector<std::string> names;
    std::ifstream list("names.txt");
    for (std::string name; std::getline(list, name);) names.push_back(name);
    std::vector<float> slots(names.size());
    TMVA::Reader reader("Silent");
    for (size_t i = 0; i < names.size(); ++i) {
        if (names[i][0] == 'V') reader.AddVariable(names[i].substr(1), &slots[i]);
        else reader.AddSpectator(names[i].substr(1), &slots[i]);
    }
    const TString method = "method";
    reader.BookMVA(method, "weights.xml");
    const size_t width = reader.DataInfo().GetNVariables();
    std::vector<float> x(rows * width);
    std::ifstream("x.bin", std::ios::binary).read((char*)x.data(), x.size() * sizeof(float));
    std::vector<double> out(rows + 1);
    const auto start = std::chrono::steady_clock::now();
    for (int row = 0; row < rows; ++row) {
        std::copy_n(&x[row * width], width, slots.begin());
        out[row] = multiclass ? reader.EvaluateMulticlass(method)[0] : reader.EvaluateMVA(method);
    }
    out[rows] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    std::ofstream("out.bin", std::ios::binary).write((char*)out.data(), out.size() * sizeof(double));
}
"""


def _run_reader(directory: Path, x: np.ndarray) -> tuple[np.ndarray, float]:
    """The Reader's first output for each row, and the seconds that its loop took."""
    header = Header.from_element(parse_weight_file(directory / "weights.xml"))
    kinds = {"V": header.variables, "S": header.spectators}
    names = (f"{kind}{item.label} := {item.expression}\n" for kind in kinds for item in kinds[kind])
    (directory / "names.txt").write_text("".join(names))
    (directory / "loop.C").write_text(_LOOP)
    x.tofile(directory / "x.bin")
    macro = f"loop.C({len(x)}, {int(header.task == 'multiclass')})"
    tmva.run_program(directory, tmva.get_program_path("root"), "-l", "-b", "-q", macro)
    out = np.fromfile(directory / "out.bin")
    return out[:-1], out[-1]


def _time_call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _compare_with_reader(directory: Path, x: np.ndarray) -> None:
    path = directory / "weights.xml"
    theirs, seconds = _run_reader(directory, x[:READER_QUERIES])
    seconds *= len(x) / len(theirs)
    model = read_weight_file(path)
    columns = {variable.expr: x[:, index].copy() for index, variable in enumerate(model.input_spec.variables)}
    ours = model.predict(columns).reshape(len(x), -1)[: len(theirs), 0]
    print_row(
        "file [MB], load [s]", f"{path.stat().st_size / 1e6:.1f}", f"{_time_call(partial(read_weight_file, path)):.2f}"
    )
    print_row("largest difference", f"{np.abs(ours - theirs).max():.0e}")
    print_row("TMVA::Reader [us/event]", f"{seconds / len(x) * 1e6:.2f}")
    for count in sorted({1, threads.get_thread_count()}):
        with threads.limit_threads(count):
            best = min(_time_call(partial(model.predict, columns)) for _ in range(3))
        print_row(f"hepmva, {count} thread(s)", f"{best / len(x) * 1e6:.2f}", f"{seconds / best:.1f}x")


def _time_trained_model(method: str, variables: int = 28) -> None:
    events = problems.generate_collider(4000, variables, 1)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        kinds = ("Background", "Signal")
        for label, kind in enumerate(kinds):
            tmva.write_tree(directory / f"{kind}.root", events, np.flatnonzero(events.y == label))
        tmva.run_tmva(directory, [[f"{kind}.root", "Events", kind, ""] for kind in kinds[::-1]], variables, [method])
        next(directory.rglob("*.weights.xml")).rename(directory / "weights.xml")
        _compare_with_reader(
            directory, np.random.default_rng(0).permutation(problems.generate_collider(QUERIES, variables, 2).x)
        )


def _time_public_model(name: str) -> None:
    """An experiment's file, on values drawn from its own cuts, so that events spread over the leaves."""
    path = Path(os.environ["HEPMVA_TEST_DATA"], "tmva_weights", name)
    setup, rng = parse_weight_file(path), np.random.default_rng(0)
    cuts = [
        [float(node.attrib["Cut"]) for node in setup.iterfind(f".//Node[@IVar='{index}']")] or [0.0]
        for index in range(len(Header.from_element(setup).variables))
    ]
    with tempfile.TemporaryDirectory() as directory:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        Path(directory, "weights.xml").write_bytes(content)
        _compare_with_reader(
            Path(directory), np.stack([rng.choice(item, QUERIES) for item in cuts], axis=1).astype(np.float32)
        )


def get_cases() -> dict[str, Callable[[], None]]:
    return {
        "imported/AdaBoost": partial(_time_trained_model, "AdaBoost"),
        "imported/BDTG": partial(_time_trained_model, "BDTG"),
        "imported/cms-electron-id": partial(_time_public_model, "cms_eid_phys14_BDTG.weights.xml.gz"),
        "imported/cms-multiclass": partial(_time_public_model, "cms_hhbbgg_multiclass_BDTG.weights.xml"),
        "imported/lhcb-decorrelated": partial(_time_public_model, "lhcb_lb_BDTD.weights.xml"),
    }
