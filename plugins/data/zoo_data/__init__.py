"""Reading and writing logs of decisions. `zoo_core.load_dataset` reads through this plugin.

Names are imported on first use, so that `zoo list` loads no numerical library.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zoo_data.collecting import collect as collect
    from zoo_data.describing import describe as describe
    from zoo_data.predicting import predict as predict
    from zoo_data.writing import save_dataset as save_dataset
else:
    _HOMES = {
        "collect": "collecting",
        "describe": "describing",
        "predict": "predicting",
        "save_dataset": "writing",
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'zoo_data' has no attribute {name!r}")
        return getattr(importlib.import_module(f"zoo_data.{_HOMES[name]}"), name)
