"""The conformance kit behind `zoo check`, and the same checks for pytest."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
