from .advice.api import advise as advise
from .comparison.api import compare as compare
from .explanation.api import explain as explain
from .playing import play as play
from .reporting.api import report as report
from .tuning.api import tune as tune
