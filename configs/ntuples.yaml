# From ntuples to an exclusion plot. `hepprof demo DIR --example ntuples` writes simulated inputs and runs this.
poi: mu
output: results

# The signal points. Each fills in {m1}, {m2} and {cross_section}, which is in fb.
grid:
  - {m1: 400, m2: 0, cross_section: 6}
  - {m1: 400, m2: 150, cross_section: 6}
  - {m1: 400, m2: 300, cross_section: 6}
  - {m1: 600, m2: 0, cross_section: 0.9}
  - {m1: 600, m2: 150, cross_section: 0.9}
  - {m1: 600, m2: 300, cross_section: 0.9}
  - {m1: 600, m2: 450, cross_section: 0.9}
  - {m1: 800, m2: 0, cross_section: 0.18}
  - {m1: 800, m2: 150, cross_section: 0.18}
  - {m1: 800, m2: 300, cross_section: 0.18}
  - {m1: 800, m2: 450, cross_section: 0.18}
  - {m1: 800, m2: 600, cross_section: 0.18}
  - {m1: 1000, m2: 0, cross_section: 0.04}
  - {m1: 1000, m2: 150, cross_section: 0.04}
  - {m1: 1000, m2: 300, cross_section: 0.04}
  - {m1: 1000, m2: 450, cross_section: 0.04}
  - {m1: 1000, m2: 600, cross_section: 0.04}
point: {m1: 600, m2: 150}  # for the steps that need a single model

ntuples:
  tree: events
  regions:
    signal_region:
      selection: n_leptons == 0 && jet_pt[0] > 100 && met > 150
      observable: met
      bins: [18, 150, 600]
      rebin: [150, 200, 250, 300, 375, 450, 600]
      flow: fold
      label: Missing momentum [GeV]
    top_control:
      selection: n_leptons == 1 and jet_pt[0] > 100 and met > 150
      observable: met
      edges: [150, 200, 300]
      flow: fold
      label: Missing momentum [GeV]
  samples:
    data: {files: inputs/data_*.root}
    top: {files: inputs/top_*.root, weight: weight, normalisation: 6000, sum_of_weights: weight}
    zjets: {files: inputs/zjets_*.root, weight: weight, normalisation: 2500, sum_of_weights: weight}
    signal:
      files: inputs/signal_{m1}_{m2}.root
      weight: weight
      normalisation: 140 * {cross_section}
      sum_of_weights: weight
  systematics:
    jet_energy:
      up: {branches: {met: met_jes_up}}
      down: {branches: {met: met_jes_down}}
      smooth: 1
      symmetrise: true
    pileup: {up: {factor: pileup_up}}
    top_scale: {samples: top, up: {factor: scale_up}, down: {factor: scale_down}}
  prune: 0.005

samples:
  signal: {scale: mu}
  top: {scale: k_top}
systematics:
  zjets_rate: {type: normsys, samples: zjets, up: 1.1}
parameters:
  mu: {bounds: [0, null]}
  k_top: {}

plot:
  status: Simulation
  luminosity: 140
  labels: {m1: "$m_1$ [GeV]", m2: "$m_2$ [GeV]", mu: "$\\mu$"}

steps:
  - fill
  - postfit
  - limits: {variables: [m1, m2], method: asymptotic}
