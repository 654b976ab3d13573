from .checks import Check as Check
from .checks import checks_for as checks_for
from .trial import CheckFailed as CheckFailed
from .trial import Trial as Trial
