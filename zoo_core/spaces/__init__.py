"""Spaces are handled here once, so that no algorithm sees offsets, keys, labels or bounds."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
