"""Features and regressors. Everything takes the *rows* of the core's `Encoder`.

Give an algorithm the settings `features: FeatureSettings = features_setting()` and, if it
regresses, `regressor: RegressorSettings = regressor_setting()`.

Features of a state, φ(s). They are `Part`s: name them in `remembers`.

    features = settings.features.build(encoder, rng)   # in the constructor; refuses what is too big
    features = features.fitted(rows)                   # scaled to data; the size stays
    features = features.fitted(survey(features, source, rng))   # or: let `survey` find some rows
    features(rows)                  # (n, size)
    features.sparse(rows)           # indices and values, each (n, active)
    features.matrix(rows)           # an array or a SciPy CSR array, whichever is cheaper
    features.linear(weights)        # a Function, for weights (size, outputs); a Table if tabular

Features of a state and a discrete action, φ(s, a): a copy per action, or `features.joint`.

    pairs = settings.features.build_pairs(spaces, rng)  # also has `fitted`, `size` and `active`
    pairs.matrix(rows, actions)     # (n, size)
    pairs.sparse(rows)              # indices and values for every action, (n, n_actions, active)
    pairs.linear(weights)           # a Function with an output per action, for weights (size,)

Regressors hold no state, so rebuild them after a resume. `prepare` does all that needs no targets.

    regressor = settings.regressor.build(encoder, settings.features, rng)
    fit = regressor.prepare(rows, weights=None)
    function = fit(targets, rng)    # targets (n,) or (n, outputs)

    regressor = settings.regressor.build_pairs(spaces, settings.features, rng)
    fit = regressor.prepare(rows, actions, weights=None)
    function = fit(targets, rng)    # an output per action

For continuous actions, regress on `pair_rows(rows, actions)` with `pair_encoder(spaces)`.
`Chunks` streams features through a cache of fixed size. `Probe` evaluates one function after
another on the same rows, and computes their shared features once.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
