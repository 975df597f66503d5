# Three operators of an effective field theory in a spectrum of transverse momentum, with invented numbers.
# Run it with `hepprof run eft.yaml`; it needs no other file.

poi: [c_g, c_q, c_u]

parameters:
  c_g: {value: 0}
  c_q: {value: 0}
  c_u: {value: 0}

channels:
  top_pt:
    data: [41150, 19420, 8110, 2930, 1046, 331]
    edges: [0, 100, 200, 300, 400, 600, 1000]
    label: pT [GeV]

samples:
  top: {histogram: [38000, 18000, 7400, 2700, 930, 300], variances: [3800, 1800, 740, 270, 93, 30]}
  other: {histogram: [3000, 1500, 650, 260, 100, 40]}

systematics:
  operators:  # each term over the bin's yield without the operators
    type: quadratic
    samples: top
    coefficients: [c_g, c_q, c_u]
    terms:
      c_g: [0.28, 0.27, 0.26, 0.25, 0.24, 0.23]
      c_q: [0.010, 0.020, 0.040, 0.070, 0.120, 0.200]
      c_u: [0.002, 0.015, 0.035, 0.050, 0.060, 0.065]
      c_g*c_g: [0.03, 0.04, 0.05, 0.07, 0.10, 0.15]
      c_q*c_q: [0.001, 0.003, 0.008, 0.020, 0.060, 0.200]
      c_u*c_u: [0.001, 0.003, 0.008, 0.020, 0.050, 0.150]
      c_g*c_q: [0.002, 0.004, 0.007, 0.012, 0.020, 0.035]
  luminosity: {type: normsys, up: 1.017}
  other_rate: {type: normsys, samples: other, up: 1.1}
  scale: {type: histosys, samples: top, up: [38400, 18250, 7530, 2760, 956, 310]}

output: results

plot:
  experiment: hepprof
  status: Simulation
  labels: {c_g: '$c_g$', c_q: '$c_q$', c_u: '$c_u$', top: Top pairs, other: Other, 'pT [GeV]': '$p_T$ [GeV]'}

steps:
  - eft
  - postfit
