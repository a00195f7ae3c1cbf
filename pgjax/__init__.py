"""Fast, seed-parallel policy gradients in JAX."""

import lazy_loader

# `__init__.pyi` lists the public names. Each loads on first use, so `pgjax --help` imports no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
