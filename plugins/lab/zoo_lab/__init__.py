"""Comparison, tuning, off-policy evaluation, diagnosis and reports."""

from typing import TYPE_CHECKING

from zoo_core.lazy import exports

if TYPE_CHECKING:
    from zoo_lab.comparison.api import compare as compare
    from zoo_lab.playing import play as play
    from zoo_lab.reporting.api import report as report
    from zoo_lab.tuning.api import tune as tune

exports(
    __name__,
    {
        "comparison.api": "compare",
        "playing": "play",
        "reporting.api": "report",
        "tuning.api": "tune",
    },
)
