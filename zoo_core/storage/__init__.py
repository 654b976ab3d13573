"""Storable parts, their files and migrations, and references to the user's code."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
