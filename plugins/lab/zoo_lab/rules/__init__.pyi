from .fitting import distil as distil
from .fitting import fit_tree as fit_tree
from .tree import Rules as Rules
from .tree import tree_of as tree_of
from .wording import describe as describe
