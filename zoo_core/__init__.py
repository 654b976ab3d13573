"""Reinforcement learning that you can trust.

Start at the four interfaces: mdp.py, policy.py, critic.py and learner.py. Each `__init__.pyi` lists
its package's public names, which load on first use so that `zoo list` imports no numerical library.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
