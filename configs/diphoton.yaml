# A search for a narrow peak in the mass of two photons, on simulated events. The background's function is chosen
# among those that describe the sidebands. `hepprof demo DIR --example diphoton` writes the trees and runs this.

poi: mu

# To look only at the sidebands and at expected results, give `project` a `fix: {mu: 0}`, drop `scan`, and add:
# blind: {windows: {diphoton: [120, 130]}}

observables:
  m: {range: [110, 150], label: '$m_{\gamma\gamma}$', unit: GeV}

parameters:
  mu: {value: 1}
  m_peak: {value: 125, fixed: true}
  n_background: {value: 17000, bounds: [0, null]}
  efficiency: {constraint: {type: gaussian}}

x-selection: &selection
  families: [bernstein, exponential, laurent]
  max_order: 3
  ranges: [[110, 120], [130, 150]]

channels:
  diphoton:
    type: binned
    bins: 80
    data:
      file: [inputs/run1.root, inputs/run2.root]
      columns: {m: m_gg}
      selection: lead_pt / m_gg > 0.35 && photon_id > 0.5 && m_gg > 110 && m_gg < 150
    components:
      signal:
        shape: {type: gaussian, mu: m_peak, sigma: 0.012 * m_peak}
        events: 300 * mu * 1.05**efficiency
      background:
        shape: {type: selected_envelope, name: family, <<: *selection}
        events: n_background

output: results

plot:
  experiment: hepprof
  status: Simulation
  labels: {m_peak: '$m_X$ [GeV]', mu: '$\mu$', signal: Signal, background: Background}

steps:
  - select_orders: *selection  # the table and the plot behind the envelope
  - bias_study: {blind: true, toys: 100, seed: 1}  # toys from the sideband fits; use thousands for a real search
  - project
  - scan
  - mass_scan:
      variable: m_peak
      values: [115, 116, 117, 118, 119, 120, 121, 122, 123, 124, 125, 126, 127, 128, 129, 130,
               131, 132, 133, 134, 135, 136, 137, 138, 139, 140, 141, 142, 143, 144, 145]
      global_toys: 30
      seed: 1
