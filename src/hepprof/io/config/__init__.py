"""The YAML config: a model over histograms, and the steps to run on it.

Imported lazily, because the command line needs `steps` for its help and nothing else.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
