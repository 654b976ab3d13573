"""Reading and writing logs of decisions. `zoo_core.load_dataset` reads through this plugin.

Names are imported on first use, so that `zoo list` loads no numerical library.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
