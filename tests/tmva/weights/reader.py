"""Run by a Python that has ROOT: JOBS, a JSON file. It trains weight files, and evaluates them with TMVA::Reader.

Its "trainings" go through a TMVA::Factory, and its "edits" make more files from those. For each of its
"queries", a name and a weight file, `<name>.npz` gets rows of variables and spectators, and the responses.
"""

import json
import re
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np

_EXACT_TANH = Path(__file__).parents[2] / "support/exact_tanh.h"

_RESPOND = """
std::vector<double> respond(
    TMVA::Reader& reader, float* slots, const float* x, long rows, long width, int task
) {
    std::vector<double> result;
    const TString method = "method";
    for (long row = 0; row < rows; ++row) {
        std::copy_n(x + row * width, width, slots);
        if (task == 0) result.push_back(reader.EvaluateMVA(method));
        if (task == 1) for (float value : reader.EvaluateRegression(method)) result.push_back(value);
        if (task == 2) for (float value : reader.EvaluateMulticlass(method)) result.push_back(value);
    }
    return result;
}
"""
_TASKS = ["Classification", "Regression", "Multiclass"]
_ROWS = 1000


def train_methods(root, job):
    analysis = f"Silent:!V:!DrawProgressBar:!Correlations:Transformations=I:AnalysisType={job['task']}"
    with root.TFile.Open("events.root") as file, root.TFile.Open(f"{job['name']}.root", "recreate") as out:
        factory, loader = root.TMVA.Factory(job["name"], out, analysis), root.TMVA.DataLoader("trained")
        for variable in job["variables"]:
            if isinstance(variable, list):
                loader.AddVariablesArray(*variable)
            else:
                loader.AddVariable(variable, "I" if variable == "n" else "F")
        for spectator in job["spectators"]:
            loader.AddSpectator(spectator)
        for target in job["targets"]:
            loader.AddTarget(target)
        for name, tree in job["classes"].items():
            loader.AddTree(file.Get(tree), name)
        loader.PrepareTrainingAndTestTree(root.TCut(""), "SplitMode=Alternate:!V")
        for name, (method, options, *categories) in job["methods"].items():
            booked = factory.BookMethod(loader, method, name, options)
            for index, (cut, variables, kind, settings) in enumerate(categories):
                kind = root.TMVA.Types.Instance().GetMethodType(kind)
                booked.AddMethod(root.TCut(cut), variables, kind, f"{name}{index}", settings)
        factory.TrainAllMethods()
        if job["writes_test_tree"]:
            factory.TestAllMethods()
            factory.EvaluateAllMethods()


def _list_quantities(setup):
    return [*setup.iterfind("Variables/Variable"), *setup.iterfind("Spectators/Spectator[@Type='F']")]


def _get_task_index(setup):
    return _TASKS.index(setup.find("GeneralInfo/Info[@name='AnalysisType']").get("value"))


def generate_query_rows(setup):
    """Return rows in the centre of the training range, across and beyond it, and at and next to the cuts."""
    rng, columns = np.random.default_rng(0), []
    for index, node in enumerate(_list_quantities(setup)):
        low, high = float(node.get("Min")), float(node.get("Max"))
        fractions = np.concatenate([rng.beta(4, 4, _ROWS), rng.uniform(-0.05, 1.05, _ROWS), rng.random(_ROWS)])
        column = (low + (high - low) * fractions).astype(np.float32)
        if node.get("Type") == "I":
            column = column.round()
        if cuts := [cut_node.get("Cut") for cut_node in setup.iterfind(f".//Node[@IVar='{index}']")]:
            on_cut = rng.choice(np.array(cuts, float), _ROWS).astype(np.float32)
            column[-_ROWS:] = np.nextafter(on_cut, on_cut + rng.choice(np.float32([-1e30, 0, 1e30]), _ROWS))
        columns.append(column)
    x = np.stack(columns, axis=1)
    if _get_task_index(setup) == 0:
        x[0, 0] = np.nan
    return x


def book_reader(root, path, setup):
    """Return a function that maps rows to TMVA::Reader's responses."""
    nodes = _list_quantities(setup)
    reader, slots = root.TMVA.Reader("Silent"), np.zeros(len(nodes), np.float32)
    for slot, node in enumerate(nodes):
        add = reader.AddVariable if node.tag == "Variable" else reader.AddSpectator
        add(f"{node.get('Label')} := {node.get('Expression')}", slots[slot:])
    for node in setup.iterfind("Spectators/Spectator[@Type='C']"):
        reader.AddSpectator(f"{node.get('Label')} := {node.get('Expression')}", slots)
    root.use_exact_tanh(reader.BookMVA("method", str(path)))
    task = _get_task_index(setup)
    return lambda x: np.array(root.respond(reader, slots, x.ravel(), *x.shape, task)).reshape(len(x), -1)


def main(path):
    import ROOT

    ROOT.gInterpreter.Declare('#include "TMVA/Reader.h"\n' + _EXACT_TANH.read_text() + _RESPOND)
    jobs = json.loads(Path(path).read_text())
    for job in jobs["trainings"]:
        train_methods(ROOT, job)
    for path, (source, replacements) in jobs["edits"].items():
        text = Path(source).read_text()
        for pattern, replacement in replacements.items():
            text, count = re.subn(pattern, replacement, text, flags=re.DOTALL)
            assert count, pattern
        Path(path).write_text(text)
    for name, weights in jobs["queries"].items():
        setup = ET.fromstring(Path(weights).read_text().lstrip())
        x, labels = generate_query_rows(setup), [node.get("Label") for node in _list_quantities(setup)]
        np.savez(f"{name}.npz", x=x, labels=labels, responses=book_reader(ROOT, weights, setup)(x))


if __name__ == "__main__":
    main(*sys.argv[1:])
