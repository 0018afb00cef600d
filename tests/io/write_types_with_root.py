"""Run by ROOT's own Python: writes unusual types and friend trees, and ROOT's values in expected.json."""

import json
import os
import sys

HEADER = r"""
#include <TLorentzVector.h>
#include <Math/Vector4D.h>
#include <vector>

struct Packed {
    Float16_t plain;
    Double32_t single;
    Float16_t ranged; //[-50,50,12]
    Double32_t bits; //[0,0,10]
    Double32_t wide; //[0,0,20]
    Double32_t angle; //[-pi,pi]
    Double32_t turn; //[0,2*pi,18]
    Double32_t fixed[3]; //[-50,50,20]
    Float16_t grid[2][2];
    Double32_t singles[3]; // covariance [cm]
};
struct Base { float inherited; };
struct Holder : Base {
    int n;
    Double32_t *counted; //[n][-50,50,16]
    Float16_t *halves; //[n]
    Double32_t *singles; //[n]
    std::vector<Double32_t> doubles;
    std::vector<Float16_t> floats;
    Holder() : n(0), counted(new double[4]), halves(new float[4]), singles(new double[4]) {}
};
struct Track : TObject { float pt; Double32_t eta; //[-50,50,14]
    ClassDefOverride(Track, 1) };
struct Muon : Track { Float16_t iso; ClassDefOverride(Muon, 1) };

#ifdef __ROOTCLING__
#pragma link C++ class Packed+;
#pragma link C++ class Base+;
#pragma link C++ class Holder+;
#pragma link C++ class Track+;
#pragma link C++ class Muon+;
#pragma link C++ class std::vector<Packed>+;
#pragma link C++ class std::vector<Muon>+;
#pragma link C++ class std::vector<TLorentzVector>+;
#pragma link C++ class std::vector<ROOT::Math::PtEtaPhiMVector>+;
#pragma link C++ class std::vector<Double32_t>+;
#pragma link C++ class std::vector<Float16_t>+;
#endif
"""

CODE = r"""
#include <ROOT/RNTupleModel.hxx>
#include <ROOT/RNTupleWriter.hxx>
#include <Math/Vector4D.h>

Packed makePacked(double x) {
    return {float(x), x, float(x), x, x, x / 20, std::abs(x) / 10, {x, -x, x / 3},
            {{float(x), 1.f}, {-2.f, float(x / 7)}}, {x, x / 9, 3}};
}

void writeTypes() {
    TFile file("types.root", "recreate");
    TTree t("t", "");
    int n; Float16_t f[4][3]; Double32_t d[4][3];
    t.Branch("n", &n, "n/I");
    for (auto leaf : {"f0/f", "f1/f[-50,50,12]", "f2[3]/f", "f3[n]/f", "f4[n][3]/f", "f5[2][3]/f[-50,50]",
                      "f6[n]/f[0,0,8]", "f7[n][3]/f[-50,50,30]", "f8[3]/f[0,0,20]",
                      "d0/d", "d1/d[-50,50,12]", "d2[3]/d[-50,50,20]", "d3[n]/d", "d4[n][3]/d[-50,50]",
                      "d5[2][3]/d", "d6[n]/d[0,0,8]", "d7[3]/d[0,0,20]", "d8[n]/d[-pi,pi,16]"})
        t.Branch(std::string(leaf, 2).c_str(), leaf[0] == 'f' ? (void *)f : (void *)d, leaf, 400);
    struct { float q; int k; float px[4]; } list;
    t.Branch("list", &list, "q/F:k/I:px[k]/F", 400);
    struct { Double32_t u; Float16_t v; int w; } mixed;
    t.Branch("mixed", &mixed, "u/d[-50,50,16]:v/f:w/I");
    Packed one, whole; std::vector<Packed> many, unsplit; Holder holder; Muon muon, flat;
    TClonesArray muons("Muon");
    ROOT::Math::PtEtaPhiMVector p; std::vector<ROOT::Math::PtEtaPhiMVector> ps; std::vector<Muon> derived;
    std::vector<TLorentzVector> vectors; TLorentzVector vector;
    t.Branch("vectors", &vectors); t.Branch("vector", &vector, 32000, 0);
    Base base; Muon undotted;
    t.Branch("ps", &ps, 32000, 0); t.Branch("derived", &derived, 32000, 0);
    t.Branch("base", &base, 32000, 0); t.Branch("opaque", &holder, 32000, 0);
    t.Branch("undotted", &undotted);
    t.Branch("one.", &one); t.Branch("many", &many, 600); t.Branch("holder.", &holder);
    t.Branch("muon.", &muon); t.Branch("muons", &muons);
    t.Branch("whole", &whole, 32000, 0); t.Branch("unsplit", &unsplit, 32000, 0);
    t.Branch("flat", &flat, 32000, 0); t.Branch("p", &p, 32000, 0);
    for (int i = 0; i < 60; i++) {
        double x = 1.37 * i - 40.1;
        list.k = holder.n = n = i % 4; list.q = mixed.u = mixed.v = x; mixed.w = i;
        one = whole = makePacked(x); p.SetCoordinates(30 + i, 1, 2, 3);
        holder.inherited = muon.pt = muon.eta = muon.iso = x; flat = muon;
        many.clear(); muons.Clear(); holder.doubles.clear(); holder.floats.clear();
        for (int j = 0; j < 12; j++) f[j / 3][j % 3] = d[j / 3][j % 3] = x + j / 7.;
        for (int j = 0; j < n; j++) {
            list.px[j] = holder.counted[j] = holder.halves[j] = holder.singles[j] = x + j;
            many.push_back(makePacked(x + j));
            holder.doubles.push_back(x + j); holder.floats.push_back(x + j);
            *(Muon *)muons.ConstructedAt(j) = muon;
        }
        vector.SetXYZT(x, 1, 2, i); vectors.assign(n, vector);
        unsplit = many; ps.assign(n, p); derived.assign(n, muon); base = holder; undotted = muon;
        for (int j = 0; j < n; j++) { ps[j].SetPt(j); derived[j].pt = j; }
        t.Fill();
    }
    t.Write();
}

std::vector<std::vector<double>> evaluate(const char *path, const char *name, const char *expression) {
    TFile file(path);
    auto tree = file.Get<TTree>(name);
    TTreeFormula formula("", expression, tree);
    std::vector<std::vector<double>> values(tree->GetEntries());
    for (size_t i = 0; i < values.size(); i++) {
        tree->LoadTree(i);
        for (int j = 0, n = formula.GetNdata(); j < n; j++) values[i].push_back(formula.EvalInstance(j));
    }
    return values;
}

void writeNTuple() {
    using ROOT::ENTupleColumnType;
    auto model = ROOT::RNTupleModel::Create();
    auto letter = model->MakeField<char>("letter");
    auto letters = model->MakeField<std::vector<char>>("letters");
    auto byte = model->MakeField<std::uint8_t>("byte");
    auto small = model->MakeField<std::int8_t>("small");
    auto packed = model->MakeField<std::vector<Base>>("objects");
    auto single = std::make_unique<ROOT::RField<double>>("single");
    single->SetDouble32();
    model->AddField(std::move(single));
    auto quantised = std::make_unique<ROOT::RField<double>>("quantised");
    quantised->SetQuantized(32, {0., 4294967295.});
    model->AddField(std::move(quantised));
    auto real = std::make_unique<ROOT::RField<float>>("real");
    real->SetColumnRepresentatives({{ENTupleColumnType::kReal32}, {ENTupleColumnType::kReal16}});
    model->AddField(std::move(real));
    auto text = std::make_unique<ROOT::RField<std::string>>("text");
    text->SetColumnRepresentatives({{ENTupleColumnType::kIndex32, ENTupleColumnType::kChar},
                                    {ENTupleColumnType::kSplitIndex64, ENTupleColumnType::kChar}});
    model->AddField(std::move(text));
    auto writer = ROOT::RNTupleWriter::Recreate(std::move(model), "t", "ntuple_types.root");
    for (int i = 0; i < 60; i++) {
        if (i == 25) {
            auto updater = writer->CreateModelUpdater();
            updater->BeginUpdate();
            auto late = std::make_unique<ROOT::RField<float>>("late");
            late->SetColumnRepresentatives({{ENTupleColumnType::kReal32}, {ENTupleColumnType::kReal16}});
            updater->AddField(std::move(late));
            updater->MakeField<std::array<int, 2>>("late_array");
            updater->CommitUpdate();
        }
        auto &entry = writer->GetModel().GetDefaultEntry();
        if (i == 10 || i == 20 || i == 40 || i == 50) {
            writer->CommitCluster();
            for (std::string name : {"real", "text", "late"})
                if (name != "late" || i > 25)
                    ROOT::Internal::RFieldRepresentationModifier::SetPrimaryColumnRepresentation(
                        const_cast<ROOT::RFieldBase &>(writer->GetModel().GetConstField(name)),
                        i == 10 || i == 40);
        }
        *letter = *small = i - 30; *byte = 190 + i; *letters = {char(-i), char(i)};
        *packed = std::vector<Base>(i % 3, {float(i)});
        *entry.GetPtr<double>("single") = *entry.GetPtr<float>("real") = i;
        *entry.GetPtr<double>("quantised") = 4000000001. + i;
        *entry.GetPtr<std::string>("text") = std::to_string(i);
        if (i >= 25) {
            *entry.GetPtr<float>("late") = i;
            *entry.GetPtr<std::array<int, 2>>("late_array") = {i, -i};
        }
        writer->Fill();
    }
}

TTree *makeTree(const char *name, const char *value, std::vector<int> ids) {
    auto t = new TTree(name, "");
    int run, id; float x; std::vector<float> v;
    t->Branch("run", &run); t->Branch("id", &id); t->Branch(value, &x);
    t->Branch((std::string(value) + "s").c_str(), &v);
    for (int i : ids) { run = i / 10; id = i % 10; x = i; v.assign(i % 3, i); t->Fill(); }
    t->ResetBranchAddresses();
    return t;
}

void writeTrees() {
    TFile file("trees.root", "recreate");
    makeTree("main", "x", {1, 2, 11, 12, 23})->Write();
    for (auto [name, ids] : std::map<std::string, std::vector<int>>{{"indexed", {23, 5, 12, 11, 2, 1}},
             {"incomplete", {23, 1, 2}}, {"repeated", {1, 2, 2, 11, 12, 23}}}) {
        auto t = makeTree(name.c_str(), "y", ids);
        t->BuildIndex("run", "id");
        t->SetBit(TTree::kEntriesReshuffled);
        t->Write();
    }
    auto t = makeTree("reshuffled", "y", {2, 1, 11, 12, 23});
    t->SetBit(TTree::kEntriesReshuffled);
    t->Write();
    t = makeTree("weighted", "x", {1, 2, 3});
    t->SetWeight(0.25);
    t->Write();
    TTree clash("clash", "");
    float a[2] = {1, 2}, b = 3, c = 4, d = 5;
    clash.Branch("first", a, "pt/F:eta/F"); clash.Branch("pt", &b, "pt/F");
    clash.Branch("other", &c, "mass/F"); clash.Branch("mass", &d, "m/F");
    clash.Branch("early", &b, "e/F"); clash.Branch("late", &c, "early/F");
    clash.Branch("own", &c, "own/F"); clash.Branch("typo", &d, "own/F");
    clash.Fill(); clash.Write();
}
"""

_MEMBERS = ["plain", "single", "ranged", "bits", "wide", "angle", "turn", "fixed", "grid", "singles"]
COLUMNS = [
    *(f"{kind}{number}" for kind in "fd" for number in range(9)),
    *("list.q", "list.k", "list.px", "mixed.u", "mixed.v", "mixed.w", "p.fCoordinates.fPt"),
    *("ps.fCoordinates.fPt", "ps.fCoordinates.fM", "base.inherited"),
    *("vectors.fP.fX", "vectors.fE", "vector.fP.fX", "vector.fE"),
    *(f"{name}.{member}" for name in ("one", "many", "whole", "unsplit") for member in _MEMBERS),
    *(f"holder.{member}" for member in ("inherited", "counted", "halves", "singles", "doubles", "floats")),
    *(
        f"{name}.{member}"
        for name in ("muon", "muons", "flat", "derived", "undotted")
        for member in ("pt", "eta", "iso")
    ),
]

if __name__ == "__main__":
    from pathlib import Path

    import ROOT

    os.chdir(sys.argv[1])
    Path("classes.h").write_text(HEADER)
    if not ROOT.gSystem.CompileMacro("classes.h", "ksg") or not ROOT.gInterpreter.Declare(CODE):
        sys.exit("the C++ does not compile")
    ROOT.writeTypes()
    ROOT.writeNTuple()
    ROOT.writeTrees()
    values = {name: [list(entry) for entry in ROOT.evaluate("types.root", "t", name)] for name in COLUMNS}
    Path("expected.json").write_text(json.dumps(values))
