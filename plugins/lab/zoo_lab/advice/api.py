"""`advise`."""

from collections.abc import Mapping
from typing import Any

from zoo_core import Run, train


def advise(dataset: object = None, **options: Any) -> Run:
    """Choose among the policies that suit a log, and say whether the best beats its decisions.

    `dataset` is a file, a DataFrame or a `Dataset`. `options` are those of `zoo_core.train`, such
    as `columns`, `gamma` and `out`, and the settings `limit`, `learners` and `jobs`. The run's
    `estimates["advice"]` has the choice, and `estimates["off-policy"]` the verdict on it.
    """
    if isinstance(limit := options.get("limit"), Mapping):
        options["limit"] = [f"{label}={share}" for label, share in limit.items()]
    return train("advise", dataset=dataset, **options)
