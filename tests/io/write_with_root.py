"""Run by ROOT's own Python: writes files that uproot cannot write to the directory in argv[1]."""

import os
import sys

CODE = r"""
#include <ROOT/RNTupleModel.hxx>
#include <ROOT/RNTupleWriter.hxx>
#include <ROOT/TIOFeatures.hxx>

const int N = 3000;

void tree(const char *path, int compression, bool offsetMap, bool flush) {
    TFile file(path, "recreate", "", compression);
    TTree t("Events", "");
    if (offsetMap) {
        ROOT::TIOFeatures features;
        features.Set(ROOT::Experimental::EIOFeatures::kGenerateOffsetMap);
        t.SetIOFeatures(features);
    }
    int n; float pt[4]; double grid[2][3]; short pairs[4][2]; ULong64_t id; bool flag; char word[9];
    std::vector<float> v; std::vector<char> bytes; std::vector<std::vector<float>> nested;
    t.Branch("n", &n, "n/I", 1000);
    t.Branch("pt", pt, "pt[n]/F", 1500);
    t.Branch("grid", grid, "grid[2][3]/D", 4000);
    t.Branch("pairs", pairs, "pairs[n][2]/S", 4000);
    t.Branch("id", &id, "event/l", 3000);
    t.Branch("flag", &flag, "flag/O");
    if (!offsetMap) {
        t.Branch("word", word, "word/C");
        t.Branch("v", &v, 2000);
        t.Branch("bytes", &bytes, 2000);
        t.Branch("nested", &nested);
    }
    t.SetAlias("twice", "2*n");
    for (int i = 0; i < N; i++) {
        n = i % 4; id = (1ULL << 63) + i; flag = i % 3 == 0;
        snprintf(word, 9, "w%d", i);
        v.clear(); bytes.clear(); nested.clear();
        for (int j = 0; j < n; j++) {
            pt[j] = i + j / 4.; pairs[j][0] = i; pairs[j][1] = -j;
            v.push_back(pt[j]); bytes.push_back(j); nested.emplace_back(j, i);
        }
        for (int j = 0; j < 6; j++) grid[j / 3][j % 3] = i * j;
        t.Fill();
    }
    if (flush) t.Write(); else t.AutoSave("SaveSelf");
}

void ntuple(const char *path, int compression) {
    auto model = ROOT::RNTupleModel::Create();
    auto n = model->MakeField<int>("n");
    auto id = model->MakeField<std::uint64_t>("id");
    auto flag = model->MakeField<bool>("flag");
    auto word = model->MakeField<std::string>("word");
    auto pt = model->MakeField<ROOT::RVec<float>>("pt");
    auto grid = model->MakeField<std::array<std::array<double, 3>, 2>>("grid");
    auto nested = model->MakeField<std::vector<std::vector<int>>>("nested");
    auto negative = model->MakeField<std::int64_t>("negative");
    auto maybe = model->MakeField<std::optional<float>>("maybe");
    auto bits = model->MakeField<std::bitset<3>>("bits");
    auto pair = model->MakeField<std::pair<int, float>>("pair");
    auto either = model->MakeField<std::variant<int, float>>("either");
    for (std::string name : {"half", "truncated", "quantised"}) {
        auto field = std::make_unique<ROOT::RField<float>>(name);
        if (name == "half") field->SetHalfPrecision();
        if (name == "truncated") field->SetTruncated(19);
        if (name == "quantised") field->SetQuantized(11, {-1000., 1047.});
        model->AddField(std::move(field));
    }
    ROOT::RNTupleWriteOptions options;
    options.SetCompression(compression);
    options.SetMaxUnzippedPageSize(1024);
    auto writer = ROOT::RNTupleWriter::Recreate(std::move(model), "Events", path, options);
    for (int i = 0; i < N; i++) {
        if (i == 1500) {
            auto updater = writer->CreateModelUpdater();
            updater->BeginUpdate();
            updater->MakeField<float>("late");
            updater->MakeField<std::vector<int>>("late_list");
            updater->CommitUpdate();
        }
        auto &entry = writer->GetModel().GetDefaultEntry();
        *n = i % 4; *id = (1ULL << 63) + i; *flag = i % 3 == 0; *word = "w" + std::to_string(i);
        *negative = -i; *bits = i % 8; *pair = {i, i / 2.};
        if (i % 2) *maybe = i; else maybe->reset();
        pt->clear(); nested->clear();
        for (int j = 0; j < *n; j++) { pt->push_back(i + j / 4.); nested->emplace_back(j, i); }
        for (int j = 0; j < 6; j++) (*grid)[j / 3][j % 3] = i * j;
        for (auto name : {"half", "truncated", "quantised"}) *entry.GetPtr<float>(name) = i % 1000 - 500;
        if (i >= 1500) {
            *entry.GetPtr<float>("late") = i;
            *entry.GetPtr<std::vector<int>>("late_list") = {i};
        }
        writer->Fill();
        if (i % 1100 == 1099) writer->CommitCluster();
    }
}

TTree *counting(const char *name, const char *branch, int entries, int factor, bool indexed = false) {
    auto t = new TTree(name, "");
    int value;
    t->Branch(branch, &value);
    for (int i = 0; i < entries; i++) { value = factor * i; t->Fill(); }
    if (indexed) t->BuildIndex(branch);
    t->ResetBranchAddresses();
    return t;
}

void friends() {
    for (auto path : {"other.root", "gone.root"}) {
        TFile file(path, "recreate");
        counting("far", "z", 5, 3)->Write();
    }
    TFile file("friends.root", "recreate");
    auto near = counting("near", "y", 5, 2), indexed = counting("indexed", "key", 5, 7, true);
    near->Write(); indexed->Write();
    counting("longer", "long_y", 6, 1)->Write();
    auto t = counting("main", "x", 5, 1);
    t->AddFriend("near"); t->AddFriend("nick=far", "other.root"); t->AddFriend("indexed");
    t->AddFriend("longer");
    t->Write();
    auto orphan = counting("orphan", "x", 5, 1);
    orphan->AddFriend("far", "gone.root");
    orphan->Write();
    gSystem->Unlink("gone.root");
}

void histograms() {
    TFile file("numbers.root", "recreate");
    TH1D flow("flow", "", 4, 0, 4);
    for (int bin = 0; bin < 6; bin++) flow.SetBinContent(bin, 10 * bin + 1);
    flow.GetXaxis()->SetBinLabel(3, "sum of weights");
    flow.Write();
    TParameter<double>("real", 2.5).Write();
    TParameter<Long64_t>("whole", 12345678901).Write();
    TNtuple t("t", "", "a:b");
    t.Fill(1, 2); t.Write(); t.Fill(3, 4); t.Write();
}

void all() {
    tree("zlib.root", 101, false, true); tree("lzma.root", 201, false, true);
    tree("lz4.root", 404, false, true); tree("zstd.root", 505, false, true);
    tree("plain.root", 0, false, true); tree("unflushed.root", 101, false, false);
    tree("offset_map.root", 101, true, true);
    ntuple("ntuple.root", 505); ntuple("plain_ntuple.root", 0);
    friends(); histograms();
}
"""

if __name__ == "__main__":
    import ROOT

    os.chdir(sys.argv[1])
    if not ROOT.gInterpreter.Declare(CODE):
        sys.exit("the C++ does not compile")
    ROOT.all()
