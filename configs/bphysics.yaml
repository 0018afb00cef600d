# B+ -> J/psi K+ against combinatorial background, on the toy ntuples in samples/.
#
#     scripts/run train configs/bphysics.yaml
#
# Then open results/bphysics/report.html.

samples:
  # A fit of the mass peak gives each data candidate an sWeight, which subtracts the background statistically.
  sweighted:
    class: data
    files: ../samples/b_data.root
    weight: sweight_signal
    splot: {variable: B_M, range: [5100, 5700], signal: double_gaussian, background: exponential}
  # The simulation's pT spectrum is too hard and its multiplicity too low, so it is matched to the sWeighted data.
  simulation:
    class: signal
    files: ../samples/b_simulation.root
    reweight: {to: sweighted, variables: [B_PT, nTracks]}
    yield: 6000                       # the signal yield of the mass fit
  # The upper sideband trains as the background, and predicts the background yield under the peak.
  sideband:
    class: background
    files: ../samples/b_data.root
    is_data: true
    cut: B_M > 5380
    weight: 1
    extrapolate: {variable: B_M, shape: exponential}

variables:
  - {name: B_PT, label: "$p_T(B)$ [MeV]"}
  - {name: log_ipchi2, expr: log(B_IPCHI2), label: "$\\ln \\chi^2_{IP}(B)$"}
  - {name: log_fdchi2, expr: log(B_FDCHI2), label: "$\\ln \\chi^2_{FD}(B)$"}
  - {name: B_VTXCHI2, label: "$\\chi^2_{vertex}(B)$"}
  - {name: B_ISOLATION, label: "cone isolation"}
  - {name: K_PT, label: "$p_T(K)$ [MeV]"}
  - {name: log_kaon_ipchi2, expr: log(K_IPCHI2), label: "$\\ln \\chi^2_{IP}(K)$"}
  - {name: K_PIDK, label: "$\\Delta\\ln L(K - \\pi)$"}

spectators:
  - {name: B_M, label: "$m(J/\\psi K)$ [MeV]"}

# Yields and significances refer to this window, and to one candidate in each event.
signal_region: abs(B_M - 5280) < 40
best_candidate: score

# With folds, every candidate is scored by a model that never saw its event.
split: {folds: 3, event_id: eventNumber}

methods: [fisher, bdt, mlp]

working_points:
  - signal_efficiency: 90%
  - best: s_over_sqrt_s_plus_b
