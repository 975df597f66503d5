# Punzi's example (arXiv:physics/0401045) with overlapping resolutions, on simulated events.
# A third of the events are at x = 0 and the rest at x = 1, each measured with its own resolution sigma.
# Class A is measured better. A fit that ignores this finds a fraction of about 0.51; one with a density
# of sigma for each class finds 1/3. Run it with `hepprof run punzi.yaml`; it needs no other file.

poi: fraction
toy: {seed: 1}  # the data: one pseudo-experiment at the start values

observables:
  x: {range: [-15, 15]}
  sigma: {range: [1, 3], label: '$\sigma$'}

parameters:
  fraction: {value: 0.33333, bounds: [0, 1]}
  events: {value: 15000, bounds: [0, null]}

shapes:
  peak_a: {type: gaussian, observable: x, mu: 0, sigma: sigma}
  peak_b: {type: gaussian, observable: x, mu: 1, sigma: sigma}
  # With real data these would be a `histogram` from a control sample, or free `steps`.
  resolution_a: {type: uniform, observable: sigma, lower: 1, upper: 2}
  resolution_b: {type: uniform, observable: sigma, lower: 1.5, upper: 3}

channels:
  sample:
    type: unbinned
    components:
      a: {shape: {type: product, shapes: [peak_a, resolution_a]}, events: events * fraction}
      b: {shape: {type: product, shapes: [peak_b, resolution_b]}, events: events * (1 - fraction)}

output: results

plot:
  experiment: hepprof
  status: Simulation
  labels: {a: Class A, b: Class B}

steps:
  - punzi_check: {bins: [1, 1.5, 2, 3]}  # the bias: the same fit without the two densities, and with them
  - postfit
  - toy_study: {truth: {fraction: 0.33333, events: 150}, toys: 200}  # the cure also holds for small samples
