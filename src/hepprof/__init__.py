"""Likelihood fits with systematics for particle physics.

`__init__.pyi` lists the public names. Each is imported on first use, which keeps `import hepprof` quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
