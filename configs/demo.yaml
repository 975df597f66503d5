# A search for a heavy resonance in simulated data: one signal region and two control regions.
# `hepprof demo DIR` writes this file beside its inputs; `hepprof run DIR/demo.yaml` runs it again.

poi: mu
masses: [400, 450, 500, 550, 600, 650, 700, 750, 800, 850, 900, 950, 1000]
mass: 700  # for the steps that look at one signal

histograms:
  file: inputs/backgrounds.root
  data: "inputs/data.root:{channel}"
  nominal: "{channel}/{sample}"
  up: "{nominal}_{systematic}Up"
  down: "{nominal}_{systematic}Down"

channels:
  signal_region: {label: "Reconstructed mass [GeV]"}
  top_region: {label: "Reconstructed mass [GeV]"}
  w_region: {label: "Reconstructed mass [GeV]"}

samples:
  diboson:
  wjets: {scale: k_w}
  ttbar: {scale: k_top}
  signal:
    channels: signal_region
    histogram: "inputs/signals.root:{channel}/signal_m{mass}"
    scale: mu

parameters:
  mu: {value: 1}
  k_top: {value: 1, bounds: [0, null]}
  k_w: {value: 1, bounds: [0, null]}

systematics:
  lumi: {type: normsys, up: 1.017, samples: [signal, diboson], group: experimental}
  jes: {type: histosys, group: experimental}
  jer: {type: histosys, samples: signal, group: experimental}
  btag:
    type: normsys
    up: {signal_region: 1.03, top_region: 1.05, w_region: 0.98}
    samples: [signal, ttbar]
    group: experimental
  top_generator: {type: histosys, one_sided: up, samples: ttbar, group: theory}
  w_scale: {type: histosys, samples: wjets, group: theory}
  w_extrapolation: {type: normsys, up: 1.08, samples: wjets, channels: signal_region, group: theory}
  diboson_xsec: {type: normsys, up: 1.10, down: 0.92, samples: diboson, group: theory}

output: results

plot:
  experiment: hepprof
  status: Simulation
  luminosity: 140
  energy: 13
  labels:
    mu: '$\mu$'
    mass: "Resonance mass [GeV]"
    signal: "Signal, 700 GeV"
    ttbar: '$t\bar{t}$'
    wjets: "$W$ + jets"
    diboson: Diboson
    signal_region: Signal region
    top_region: Top control region
    w_region: "$W$ control region"

steps:
  - inspect
  - prefit
  - fit
  - postfit
  - scan
  - significance
  - cls_scan
  - limits
