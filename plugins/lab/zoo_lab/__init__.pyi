from .comparison.api import compare as compare
from .playing import play as play
from .reporting.api import report as report
from .tuning.api import tune as tune
