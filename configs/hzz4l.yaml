# H -> ZZ* -> 4l against ZZ, on the simulated ntuples in samples/.
#
#     scripts/run train configs/hzz4l.yaml
#
# Then open results/hzz4l/report.html.

luminosity: 139 /fb

# A sample's events are weighted by luminosity * cross_section * weight / sum_weights.
# The files are skimmed, so the sum of generator weights comes from their Runs trees.
samples:
  ggh:
    class: signal
    files: ../samples/ggh.root        # relative to this file; a glob, a URL or a list also works
    tree: Events
    weight: genWeight * puWeight
    cross_section: 3.051 fb
    sum_weights: {tree: Runs, expr: genEventSumw}
  vbf:
    class: signal                     # samples of one class are mixed by their yields
    files: ../samples/vbf.root
    tree: Events
    weight: genWeight * puWeight
    cross_section: 0.421 fb
    sum_weights: {tree: Runs, expr: genEventSumw}
  zz:
    class: background
    files: ../samples/zz.root
    tree: Events
    weight: genWeight * puWeight
    cross_section: 12.02 fb
    sum_weights: {tree: Runs, expr: genEventSumw}

# Names that any other expression may use. Leptons 0 and 1 are the pair nearest the Z mass.
define:
  m4l: mass(Lepton_pt, Lepton_eta, Lepton_phi, Lepton_mass)        # of a whole list
  mZ1: mass(Lepton_pt[0], Lepton_eta[0], Lepton_phi[0], Lepton_mass[0],
            Lepton_pt[1], Lepton_eta[1], Lepton_phi[1], Lepton_mass[1])
  mZ2: mass(Lepton_pt[2], Lepton_eta[2], Lepton_phi[2], Lepton_mass[2],
            Lepton_pt[3], Lepton_eta[3], Lepton_phi[3], Lepton_mass[3])
  px4l: Sum$(Lepton_pt * cos(Lepton_phi))
  py4l: Sum$(Lepton_pt * sin(Lepton_phi))
  good_jet: Jet_pt > 30

# ROOT's TTreeFormula language, as in TTree::Draw and TMVA.
cut: Max$(Lepton_pt) > 20 && mZ1 > 40 && mZ2 > 12 && m4l > 110 && m4l < 140

variables:
  - {name: mZ1, label: "$m_{Z_1}$ [GeV]"}
  - {name: mZ2, label: "$m_{Z_2}$ [GeV]"}
  - {name: pt4l, expr: "hypot(px4l, py4l)", label: "$p_T^{4\\ell}$ [GeV]"}
  - {name: max_eta, expr: "Max$(abs(Lepton_eta))", label: "largest lepton $|\\eta|$"}
  - "dR_Z1 := deltaR(Lepton_eta[0], Lepton_phi[0], Lepton_eta[1], Lepton_phi[1])"     # TMVA's spelling
  - "dR_Z2 := deltaR(Lepton_eta[2], Lepton_phi[2], Lepton_eta[3], Lepton_phi[3])"
  - "dphi_ll := abs(deltaPhi(Lepton_phi[0], Lepton_phi[2]))"
  - "jets := Sum$(good_jet)"
  # These two are missing in events with too few jets. The events stay, and each method allows for it.
  - {name: jet_pt, expr: "Jet_pt[good_jet][0]", label: "leading jet $p_T$ [GeV]"}
  - {name: deta_jj, expr: "abs(Jet_eta[good_jet][0] - Jet_eta[good_jet][1])", label: "$|\\Delta\\eta_{jj}|$"}

# Saved and plotted, never trained on. The mass peak is left for the fit, and the report shows how
# much a cut on each score sculpts it.
spectators:
  - {name: m4l, label: "$m_{4\\ell}$ [GeV]"}
  - MET_pt

# Hashing the event number keeps each event on its side when files are added or reordered.
# With {folds: 5, event_id: event}, every event is tested by a model that never saw it.
split: {test_fraction: 0.5, event_id: event}

methods:
  likelihood:
  fisher:
  quadratic_fisher: {type: fisher, transform: [gaussianise, {polynomial: 2}]}     # a name of its own needs a type
  knn:
  kde:
  bdt:
  mlp:
  flat_mlp: {type: mlp, uniform_in: {m4l: background}}     # its cuts leave the shape of m4l unchanged

working_points:
  - signal_efficiency: 80%
  - rejection_factor: 10
  - best: asimov

# With systematics, methods are ranked by the expected significance of a pyhf fit. Each name is a nuisance parameter.
systematics:
  luminosity: {norm: 1.7%}
  zz_theory: {norm: 10%, samples: [zz]}
  lepton_scale: {vary: {up: {Lepton_pt: Lepton_pt * 1.003}, down: {Lepton_pt: Lepton_pt * 0.997}}}

# The fit is to the mass, in three ranges of each method's score.
templates: {channels: 3, observable: {m4l: [110, 121, 124, 127, 140]}}
