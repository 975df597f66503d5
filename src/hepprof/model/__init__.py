"""What the analyst declares, as immutable, picklable data."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["amplitudes", "constraints", "shapes"])
