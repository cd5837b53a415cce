"""Simulate and fit trial-by-trial reinforcement-learning models of behaviour."""

import lazy_loader

__version__ = "0.3.0"

# The names in __init__.pyi load on first use, so that `rlmaps --help` need not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
