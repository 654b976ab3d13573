"""Features and regressors. Everything takes the *rows* of the core's `Encoder`.

Give an algorithm the settings `features: FeatureSettings = features_setting()` and, if it
regresses, `regressor: RegressorSettings = regressor_setting()`.

Features are `Part`s: name them in `remembers`. Regressors hold no state, so rebuild them after a
resume.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
