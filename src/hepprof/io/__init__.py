"""Files in and out: models of other tools, the YAML config, ROOT histograms, saved results."""
