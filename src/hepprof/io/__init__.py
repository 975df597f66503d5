"""Files in and out: models of other tools, the YAML config, ROOT histograms, saved results."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["ntuples"])
