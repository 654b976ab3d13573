"""Reading and writing logs of decisions. `zoo_core.load_dataset` reads through this plugin.

Names are imported on first use, so that `zoo list` loads no numerical library.
"""

from typing import TYPE_CHECKING

from zoo_core.lazy import exports

if TYPE_CHECKING:
    from zoo_data.collecting import collect as collect
    from zoo_data.describing import describe as describe
    from zoo_data.predicting import predict as predict
    from zoo_data.writing import save_dataset as save_dataset

exports(
    __name__,
    {
        "collecting": "collect",
        "describing": "describe",
        "predicting": "predict",
        "writing": "save_dataset",
    },
)
