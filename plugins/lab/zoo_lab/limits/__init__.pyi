from .fitting import limit_policy as limit_policy
from .occupancy import own_shares as own_shares
from .parsing import parse_limits as parse_limits
from .policy import Limited as Limited
