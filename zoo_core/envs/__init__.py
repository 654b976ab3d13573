"""Gymnasium environments as MDPs, loading them by name, and playing policies in them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
