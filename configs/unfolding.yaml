# A transverse-momentum spectrum, unfolded from 12 reconstructed bins to 6 at generator level, on simulated data.
# Each generator-level bin is a sample with its own strength; together they are the response matrix.
# The data follow the "Harder" prediction. Run it with `hepprof run unfolding.yaml`; it needs no other file.

output: results
poi: r*
parameters: [r0, r1, r2, r3, r4, r5]

channels:
  reco:
    label: Reconstructed pT [GeV]
    edges: [0, 10, 20, 30, 40, 55, 70, 90, 110, 135, 160, 200, 250]
    data: [1370, 1593, 1312, 1115, 1216, 829, 750, 492, 431, 261, 276, 183]

samples:
  gen0: {scale: r0, histogram: [1156.4, 1000.6, 410, 74.3, 5.3, 0, 0, 0, 0, 0, 0, 0]}
  gen1: {scale: r1, histogram: [96.2, 409.7, 751.9, 691.1, 441.4, 58.4, 2.3, 0, 0, 0, 0, 0]}
  gen2: {scale: r2, histogram: [2.6, 20.2, 89.4, 232.3, 586.1, 529.4, 295.2, 42.5, 2, 0, 0, 0]}
  gen3: {scale: r3, histogram: [0, 0.3, 1.7, 7.5, 48.2, 142.3, 326.9, 296.6, 164.8, 29.6, 2.1, 0]}
  gen4: {scale: r4, histogram: [0, 0, 0, 0.1, 0.9, 4.5, 26.1, 73.9, 154, 141.6, 92.5, 10.3]}
  gen5: {scale: r5, histogram: [0, 0, 0, 0, 0, 0.1, 0.5, 2.4, 11.8, 30.9, 86.3, 97.8]}
  beyond_250: {histogram: [0, 0, 0, 0, 0, 0, 0, 0, 0.2, 1, 6, 28]}  # generated outside the measured range
  background: {histogram: [260, 202, 158, 123, 96, 74, 58, 45, 35, 27, 21, 17]}

systematics:
  lumi: {type: normsys, up: 1.02}
  background_rate: {type: normsys, up: 1.1, samples: background}
  acceptance: {type: normsys, up: 1.3, samples: beyond_250}

steps:
  - postfit
  - unfold: &spectrum
      generated: [52, 41, 30, 17, 8.4, 4.6]  # pb
      edges: [0, 20, 40, 70, 110, 160, 250]
      plot: {xlabel: '$p_T$ [GeV]'}
      predictions: {Harder: [48.4, 40.2, 30.9, 18.7, 10.1, 6]}
  - unfold: {<<: *spectrum, name: regularised, regularisation: curvature}
