site_name: hepprof
site_description: Fast profile-likelihood fits, scans and limits with systematics for particle physics
use_directory_urls: false  # so that the pages also open straight from a folder

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

hooks: [scripts/site_configs.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Quick start: index.md
  - Models:
      - templates.md
      - unbinned.md
      - shapes.md
      - envelope.md
      - punzi.md
      - flavour.md
      - cp-violation.md
      - amplitudes.md
      - points.md
      - morphing.md
      - ntuples.md
      - importing.md
      - workspaces.md
      - diphoton-card.md
      - editing.md
      - large-models.md
  - Inference:
      - fits.md
      - limits.md
      - measurements.md
      - unfolding.md
      - eft.md
      - marginal.md
      - checks.md
      - blinding.md
  - Output:
      - plots.md
      - projections.md
      - report.md
      - saving.md
      - model-files.md
  - Running:
      - command-line.md
      - batch.md
  - Other tools:
      - from-pyhf.md
      - from-combine.md
      - from-roofit.md
  - Reference:
      - conventions.md
      - refusals.md
      - calibration.md
      - config.md
      - api.md
      - performance.md
      - architecture.md
