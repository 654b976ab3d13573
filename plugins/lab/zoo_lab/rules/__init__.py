"""Policies that are a tree of a few rules, in the user's own columns and labels."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
