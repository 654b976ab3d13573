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

from typing import TYPE_CHECKING

from zoo_core.lazy import exports

if TYPE_CHECKING:
    from zoo_approx.bases import Gaussians as Gaussians
    from zoo_approx.bases import Polynomial as Polynomial
    from zoo_approx.bases import Scaler as Scaler
    from zoo_approx.bases import Tiles as Tiles
    from zoo_approx.bases import Waves as Waves
    from zoo_approx.chunks import Chunks as Chunks
    from zoo_approx.chunks import Probe as Probe
    from zoo_approx.feature_settings import FeatureSettings as FeatureSettings
    from zoo_approx.feature_settings import features_setting as features_setting
    from zoo_approx.features import Features as Features
    from zoo_approx.features import Linear as Linear
    from zoo_approx.features import Matrix as Matrix
    from zoo_approx.features import Stack as Stack
    from zoo_approx.features import Tabular as Tabular
    from zoo_approx.features import UserFeatures as UserFeatures
    from zoo_approx.pairs import Joint as Joint
    from zoo_approx.pairs import PairFeatures as PairFeatures
    from zoo_approx.pairs import PerAction as PerAction
    from zoo_approx.pairs import pair_encoder as pair_encoder
    from zoo_approx.pairs import pair_rows as pair_rows
    from zoo_approx.regressor_settings import RegressorSettings as RegressorSettings
    from zoo_approx.regressor_settings import regressor_setting as regressor_setting
    from zoo_approx.regressors import Fit as Fit
    from zoo_approx.regressors import PairRegressor as PairRegressor
    from zoo_approx.regressors import Regressor as Regressor
    from zoo_approx.surveying import survey as survey

exports(
    __name__,
    {
        "bases": "Gaussians Polynomial Scaler Tiles Waves",
        "chunks": "Chunks Probe",
        "feature_settings": "FeatureSettings features_setting",
        "features": "Features Linear Matrix Stack Tabular UserFeatures",
        "pairs": "Joint PairFeatures PerAction pair_encoder pair_rows",
        "regressor_settings": "RegressorSettings regressor_setting",
        "regressors": "Fit PairRegressor Regressor",
        "surveying": "survey",
    },
)
