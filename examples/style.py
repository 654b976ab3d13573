"""The look of every picture in the manual. A colour means the same in all of them."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

FAULT = "#d55e00"
"""A method with no guard against distribution shift, where that fails."""
CURE, OTHER_CURE = "#0072b2", "#56b4e9"
"""Methods that have one."""
PLAIN, OTHER_PLAIN, THIRD_PLAIN = "#00684a", "#22ab82", "#8fd3b8"
"""What was learned, where no fault is set against its cure."""
TRUTH = "0.4"
"""Exact values, optima and what the theory predicts."""
DOTS_AN_INCH = 200

mpl.rcParams.update(
    {
        "figure.constrained_layout.use": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 11,
        "legend.frameon": False,
        "legend.fontsize": 9,
    }
)


def save(figure: Figure, script: str) -> None:
    """Write a PNG in the working folder, named after the script."""
    figure.savefig(Path(script).with_suffix(".png").name, dpi=DOTS_AN_INCH)
