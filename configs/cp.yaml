# Time-dependent CP violation in tagged B0 decays, on simulated events: `hepprof demo DIR --example cp`.
# A fit to the mass gives sWeights, which take out the combinatorial background. What is left are the decays, and
# prompt candidates that peak in the mass too. The fit to the decay time tells those two apart, and measures S and C.

poi: [S, C]

blind:  # delete these lines to unblind
  offsets: {S: 0.2, C: 0.2}
  passphrase_file: inputs/passphrase.txt

observables:
  m: {range: [5200, 5360], unit: MeV}
  t: {range: [-2, 10], unit: ps}
  sigma_t: {range: [0.05, 1.2], unit: ps}
  tag: {values: [-1, 1]}

parameters:
  n_peak: {value: 7000}
  n_combinatorial: {value: 6000}
  peak_mass: {value: 5280, bounds: [5250, 5310]}
  peak_width: {value: 10, bounds: [3, 30]}
  slope: {value: -0.003}
  S: {value: 0.5}
  C: {value: 0}
  n_decays: {value: 5800}
  n_prompt: {value: 1500}
  tau: {value: 1.5, bounds: [0.5, 3]}
  mistag: {constraint: {type: gaussian, mean: 0.2, sigma: 0.005}}  # from a control channel
  delta_m: {constraint: {type: gaussian, mean: 0.5069, sigma: 0.0019}}
  median_decays: {value: 0.2, bounds: [0.1, 0.6]}
  median_prompt: {value: 0.35, bounds: [0.1, 0.6]}
  spread: {value: 0.3, bounds: [0.1, 1]}

formulas:
  diluted_tag: tag * (1 - 2 * mistag)

shapes:
  decay:
    type: decay
    observable: [t, tag]
    tau: tau
    bias: 0
    sigma: sigma_t  # each event's own resolution
    delta_m: delta_m
    sin: diluted_tag * S
    cos: -diluted_tag * C
    acceptance: {type: spline, observable: t, knots: [-2, 4, 10], coefficients: [1, 0.9, 0.7, 0.5, 0.4]}
  # The two components are measured differently well, so each needs its own density of the resolution (Punzi).
  errors_decays: {type: log_normal, observable: sigma_t, median: median_decays, sigma: spread}
  errors_prompt: {type: log_normal, observable: sigma_t, median: median_prompt, sigma: spread}
  at_zero: {type: gaussian, observable: t, mu: 0, sigma: sigma_t}
  any_tag: {type: uniform, observable: tag}

channels:
  mass:
    type: unbinned
    data: inputs/candidates.root
    components:
      peak: {shape: {type: gaussian, observable: m, mu: peak_mass, sigma: peak_width}, events: n_peak}
      combinatorial: {shape: {type: exponential, observable: m, c: slope}, events: n_combinatorial}
  time:
    type: unbinned
    sweights: {from: mass, component: peak}
    components:
      decays: {shape: {type: product, shapes: [decay, errors_decays]}, events: n_decays}
      prompt: {shape: {type: product, shapes: [at_zero, any_tag, errors_prompt]}, events: n_prompt}

output: results

plot:
  experiment: hepprof
  status: Simulation
  labels: {sigma_t: '$\sigma_t$', decays: '$B^0$ decays', prompt: Prompt, peak: Peak, combinatorial: Combinatorial}

steps:
  - postfit: {first_fit: true, name: mass_fit}
  - sweights: {first_fit: true}
  - fit  # its errors include those of the mass fit
  - project: {observable: t, bins: 60, band: true, plot: {log: true}}  # summed over the tags, it hides S and C
  - project: {observable: sigma_t, name: resolutions}
  - goodness_of_fit
  - punzi_check  # what the fit would give without the two densities
  - asymmetry: {tag: tag, observable: t, asimov: start, bins: 12, band: true}  # that of the data is withheld
  - toy_study: {toys: 100}  # with background, and the mass fit repeated
