"""Run by a Python that has ROOT: FILE TREE ENTRIES, with a JSON list of expressions on stdin.

Prints, for each expression, its instances in each entry, or null if ROOT refuses it.
"""

import json
import sys

_EVALUATE = """
std::vector<double> evaluate(TTree* tree, const char* text, long entries) {
    TTreeFormula formula("formula", text, tree);
    std::vector<double> result;
    for (long entry = 0; formula.GetNdim() && entry < entries; ++entry) {
        tree->LoadTree(entry);
        int count = formula.GetNdata();
        result.push_back(count);
        for (int i = 0; i < count; ++i) result.push_back(formula.EvalInstance(i));
    }
    return result;
}
"""


def split_by_entry(counts_and_values):
    rows, start = [], 0
    while start < len(counts_and_values):
        stop = start + 1 + int(counts_and_values[start])
        rows.append(counts_and_values[start + 1 : stop])
        start = stop
    return rows or None


def main(path, tree_name, entries):
    import numpy as np
    import ROOT

    ROOT.gErrorIgnoreLevel = ROOT.kFatal
    ROOT.gInterpreter.Declare('#include "TTreeFormula.h"' + _EVALUATE)
    with ROOT.TFile.Open(path) as file:
        tree = file.Get(tree_name)
        results = [ROOT.evaluate(tree, text, int(entries)) for text in json.load(sys.stdin)]
        print(json.dumps([split_by_entry(np.asarray(result).tolist() if result.size() else []) for result in results]))


if __name__ == "__main__":
    main(*sys.argv[1:])
