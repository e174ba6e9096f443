"""BESS sampling for knowledge-graph embeddings, with bess-kge's names. See `__init__.pyi`.

Making a step needs NumPy only. torch, Ray and PopTorch load in the methods that hand steps to them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
