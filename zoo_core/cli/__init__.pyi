from .app import main as main
from .options import add_run_options as add_run_options
from .options import parse_pairs as parse_pairs
from .options import parse_value as parse_value
from .options import run_options as run_options
from .output import Output as Output
from .output import table as table
